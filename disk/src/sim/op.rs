//! Operations: the calls that are counted, logged, hooked and made to fail.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::fs::{Fs, Ino};

/// What an operation does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum OpKind {
    /// Opens a file that must exist, or a directory.
    Open,
    /// Opens a file that may be, or must be, new.
    Create,
    /// Makes a directory.
    CreateDir,
    /// Lists a directory.
    List,
    /// Describes a path or an open file.
    Metadata,
    /// Renames.
    Rename,
    /// Swaps two names.
    Exchange,
    /// Makes a hard link.
    Link,
    /// Removes a file's name.
    RemoveFile,
    /// Removes a directory.
    RemoveDir,
    /// Syncs a directory.
    SyncDir,
    /// Asks for the free space.
    FreeSpace,
    /// Reads from a file.
    Read,
    /// Writes to a file. A started write is an operation when it lands.
    Write,
    /// Syncs a file. A write that asks for a sync is two operations, and so is a write-through,
    /// whose sync has a range.
    Sync,
    /// Reserves space.
    Allocate,
    /// Cuts or grows a file.
    SetLen,
    /// Maps a file.
    Map,
    /// Loads a part of a map.
    Populate,
    /// Tries to lock a range.
    Lock,
    /// Unlocks a range.
    Unlock,
    /// Looks for a lock.
    FindLock,
}

impl OpKind {
    pub(super) const COUNT: usize = Self::FindLock as usize + 1;

    /// The kinds that can change what is stored, or what of it is durable.
    pub const CHANGES: &[Self] = &[
        Self::Create,
        Self::CreateDir,
        Self::Rename,
        Self::Exchange,
        Self::Link,
        Self::RemoveFile,
        Self::RemoveDir,
        Self::SyncDir,
        Self::Write,
        Self::Sync,
        Self::Allocate,
        Self::SetLen,
    ];
}

/// One operation, as a hook or the log sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Op {
    /// The number of the process that called it.
    pub process: u32,
    /// What it does.
    pub kind: OpKind,
    /// What it acts on, from the root. An open file goes by its present name.
    pub path: PathBuf,
    /// The second path of a rename, an exchange or a link.
    pub to: Option<PathBuf>,
    /// The bytes that it reads, writes, maps or locks; `0..len` for a new length; else empty.
    pub range: Range<u64>,
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}: {:?} {}", self.process, self.kind, self.path.display())?;
        match &self.to {
            Some(to) => write!(f, " to {}", to.display()),
            None if self.range.is_empty() => Ok(()),
            None => write!(f, " {:?}", self.range),
        }
    }
}

/// An operation whose paths are worked out only if someone asks.
pub(super) struct Call<'a> {
    pub(super) process: u32,
    pub(super) kind: OpKind,
    pub(super) target: Target<'a>,
    pub(super) range: Range<u64>,
}

#[derive(Clone, Copy)]
pub(super) enum Target<'a> {
    Path(&'a Path, Option<&'a Path>),
    File(Ino),
    /// The directory that the process has entered, and so has open.
    Entered(&'a Path),
}

impl Call<'_> {
    pub(super) fn describe(&self, fs: &Fs) -> Op {
        let rooted = |path: &Path| Path::new("/").join(path).components().collect();
        let (path, to) = match self.target {
            Target::Path(path, to) => (rooted(path), to.map(rooted)),
            Target::Entered(path) => (rooted(path), None),
            Target::File(ino) => (fs.path_of(ino), None),
        };
        Op { process: self.process, kind: self.kind, path, to, range: self.range.clone() }
    }
}

/// The range of `len` bytes at `offset`.
pub(super) fn span(offset: u64, len: usize) -> Range<u64> {
    offset..offset.saturating_add(len as u64)
}

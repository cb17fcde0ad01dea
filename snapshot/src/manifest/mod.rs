//! The manifest: what a snapshot covers, and the name, size and checksums of each file.
//!
//! It is kept in memory as it is on disk, with a small table of where each file's field lies.

mod names;
mod parse;
mod write;

use std::ffi::OsStr;
use std::fmt;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bytes::Bytes;
use cairnlog_base::internal::tagged::REQUIRED;
pub(crate) use names::check_path;
pub(crate) use write::{Listing, Sums};

use crate::{Covers, Digest, SnapshotId};

/// Each stretch of a file this long has its own CRC32C.
pub(crate) const BLOCK: u64 = 1 << 20;

const MAGIC: &[u8; 8] = b"CAIRNSNP";
const COVERS: u16 = REQUIRED | 1;
const LABEL: u16 = REQUIRED | 2;
const METADATA: u16 = REQUIRED | 3;
const DIRECTORY: u16 = REQUIRED | 4;
const FILE: u16 = REQUIRED | 5;

/// A manifest that has passed every check of its format.
pub(crate) struct Manifest {
    pub(crate) bytes: Bytes,
    pub(crate) hash: Digest,
    pub(crate) covers: Covers,
    pub(crate) label: String,
    /// The bytes of all files.
    pub(crate) size: u64,
    directories: Vec<Range<u32>>,
    files: Vec<Slot>,
}

struct Slot {
    /// The bytes of all files before this one.
    start: u64,
    /// Where the hash, the CRCs and the name lie in the manifest.
    field: Range<u32>,
}

/// One file of a manifest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Listed<'a> {
    pub(crate) name: &'a Path,
    /// Where it starts in a transfer, which is the manifest and then each file.
    pub(crate) start: u64,
    pub(crate) size: u64,
    pub(crate) hash: Digest,
    crcs: &'a [[u8; 4]],
}

/// What one CRC32C covers: a MiB of a file, or the rest of it.
#[derive(Clone, Debug)]
pub(crate) struct Block {
    pub(crate) file: usize,
    /// Where it starts in its file.
    pub(crate) offset: u64,
    /// Where it lies in a transfer.
    pub(crate) range: Range<u64>,
}

impl Listed<'_> {
    /// The length of the block that starts at `offset`.
    pub(crate) fn block_len(&self, offset: u64) -> usize {
        (self.size - offset).min(BLOCK) as usize
    }

    /// The CRC32C of the block that holds `offset`.
    pub(crate) fn crc_at(&self, offset: u64) -> u32 {
        u32::from_le_bytes(self.crcs[(offset / BLOCK) as usize])
    }

    pub(crate) fn sums(&self) -> Sums {
        Sums { size: self.size, hash: self.hash, crcs: self.crcs.to_vec() }
    }
}

impl Manifest {
    pub(crate) fn id(&self) -> SnapshotId {
        self.covers.id()
    }

    /// Parents come before their children.
    pub(crate) fn directories(&self) -> impl ExactSizeIterator<Item = &Path> {
        self.directories.iter().map(|name| as_path(self.slice(name)))
    }

    pub(crate) fn file_count(&self) -> usize {
        self.files.len()
    }

    pub(crate) fn files(&self) -> impl ExactSizeIterator<Item = Listed<'_>> {
        (0..self.files.len()).map(|number| self.file(number))
    }

    pub(crate) fn file(&self, number: usize) -> Listed<'_> {
        let slot = &self.files[number];
        let size = self.files.get(number + 1).map_or(self.size, |next| next.start) - slot.start;
        let (hash, rest) = self.slice(&slot.field).split_first_chunk().expect("parsed");
        let (crcs, name) = rest.split_at(size.div_ceil(BLOCK) as usize * 4);
        let start = self.bytes.len() as u64 + slot.start;
        Listed {
            name: as_path(name),
            start,
            size,
            hash: Digest::from(*hash),
            crcs: crcs.as_chunks().0,
        }
    }

    /// The length of a transfer.
    pub(crate) fn total(&self) -> u64 {
        self.bytes.len() as u64 + self.size
    }

    /// The block that holds byte `at` of a transfer, which lies past the manifest.
    pub(crate) fn block_at(&self, at: u64) -> Block {
        let within = at - self.bytes.len() as u64;
        let number = self.files.partition_point(|slot| slot.start <= within) - 1;
        let file = self.file(number);
        let offset = (at - file.start) / BLOCK * BLOCK;
        let start = file.start + offset;
        Block { file: number, offset, range: start..start + file.block_len(offset) as u64 }
    }

    /// Splits `range` of a transfer, which lies past the manifest, into parts of one block each.
    pub(crate) fn parts(&self, mut range: Range<u64>) -> impl Iterator<Item = (Block, Range<u64>)> {
        std::iter::from_fn(move || {
            let block = (!range.is_empty()).then(|| self.block_at(range.start))?;
            let part = range.start..range.end.min(block.range.end);
            range.start = part.end;
            Some((block, part))
        })
    }

    fn slice(&self, range: &Range<u32>) -> &[u8] {
        &self.bytes[range.start as usize..range.end as usize]
    }
}

impl fmt::Debug for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Manifest").field("id", &self.id()).field("hash", &self.hash).finish()
    }
}

fn as_path(name: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(name))
}

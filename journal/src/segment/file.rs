//! Opening, locking and reading the journal's files.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::internal::try_resize;
use cairnlog_disk::{Disk, File, Lock, Open};

use super::{Directory, Scanner};
use crate::format::header::{self, Header};
use crate::format::name::Name;
use crate::format::state::StoredState;
use crate::format::{JournalId, Seq};

/// The byte of a segment or spare that is locked by the descriptor that writes to it.
const WRITING: Range<u64> = 0..1;
/// The byte of a segment that readers share, and that recycling needs alone.
pub(crate) const READING: Range<u64> = 1..2;

/// Opens a file that may be absent.
pub(crate) fn open_if_present(
    disk: &Disk,
    path: &Path,
    how: Open,
) -> Result<Option<Arc<dyn File>>> {
    match disk.open(path, how) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).at("open", path),
    }
}

/// Takes the writer's lock on a file. The kernel finishes a killed process's writes after its
/// death and keeps this lock until then, so it is worth a short wait.
pub(crate) fn lock_for_writing(disk: &Disk, file: &dyn File, path: &Path) -> Result<()> {
    if retry_briefly(disk, || file.try_lock(WRITING, Lock::Exclusive).at("lock", path))? {
        return Ok(());
    }
    let message = format!("another process is still writing to {}", path.display());
    Err(Error::new(ErrorKind::Locked, message))
}

/// Repeats `attempt` until it succeeds, for up to five seconds.
pub(crate) fn retry_briefly(
    disk: &Disk,
    mut attempt: impl FnMut() -> Result<bool>,
) -> Result<bool> {
    for _ in 0..1000 {
        if attempt()? {
            return Ok(true);
        }
        disk.sleep(Duration::from_millis(5));
    }
    Ok(false)
}

/// The bytes of `range`, or as many as the file has.
pub(crate) fn read_range(file: &dyn File, path: &Path, range: Range<u64>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    try_resize(&mut bytes, range.end.saturating_sub(range.start) as usize).at("read", path)?;
    let len = file.read_full_at(&mut bytes, range.start).at("read", path)?;
    bytes.truncate(len);
    Ok(bytes)
}

pub(crate) fn missing(path: &Path) -> Damage {
    Damage::new(path, 0, "the file is missing")
}

/// An open segment whose header is known to be sound.
#[derive(Debug)]
pub(crate) struct SegmentFile {
    pub(crate) header: Header,
    pub(crate) scanner: Scanner,
}

impl SegmentFile {
    /// Opens segment `seq` of `journal`, if the file is there.
    pub(crate) fn open(
        dir: &Directory,
        journal: JournalId,
        seq: Seq,
        how: Open,
    ) -> Result<Option<Self>> {
        let path = dir.path_of(Name::Segment(seq));
        let Some(file) = open_if_present(&dir.disk, &path, how)? else { return Ok(None) };
        let mut scanner = Scanner::new(file, &path)?;
        let header = scanner.header()?.or_error(&path, 0)?;
        if header.journal != journal {
            return Err(Damage::new(path, 0, "it belongs to another journal").into());
        } else if header.seq != seq {
            return Err(Damage::new(path, 0, format!("it holds segment {}", header.seq.0)).into());
        }
        Ok(Some(Self { header, scanner }))
    }

    pub(crate) fn path(&self) -> &Path {
        self.scanner.path()
    }

    /// The journal's state as the segment began.
    pub(crate) fn state(&mut self) -> Result<StoredState> {
        self.scanner.state(&self.header)?.or_error(self.path(), header::FIXED as u64)
    }
}

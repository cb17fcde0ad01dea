//! Opening, locking and reading the journal's files.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::{Damage, Error, ErrorKind, IoContext, Result};
use cairnlog_disk::{Disk, File, Lock, Open, try_resize};

use crate::format::footer::{self, Summary};
use crate::format::header::{self, Header, Link};
use crate::format::name::Name;
use crate::format::{Flaw, JournalId, Seq, block_end};
use crate::log::{Mark, State};

/// The byte of a segment or spare that is locked by the descriptor that writes to it.
pub(crate) const WRITING: Range<u64> = 0..1;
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
    pub(crate) file: Arc<dyn File>,
    pub(crate) path: PathBuf,
    pub(crate) header: Header,
    pub(crate) len: u64,
}

impl SegmentFile {
    /// Opens segment `seq` of `journal`, if the file is there.
    pub(crate) fn open(
        disk: &Disk,
        dir: &Path,
        journal: JournalId,
        seq: Seq,
        how: Open,
    ) -> Result<Option<Self>> {
        let path = Name::Segment(seq).within(dir);
        let Some(file) = open_if_present(disk, &path, how)? else { return Ok(None) };
        let bytes = read_range(&*file, &path, 0..header::FIXED as u64)?;
        let header = Header::parse(&bytes).map_err(|flaw| flaw.into_error(&path, 0, None))?;
        if header.journal != journal {
            return Err(Damage::new(path, 0, "it belongs to another journal").into());
        } else if header.seq != seq {
            return Err(Damage::new(path, 0, format!("it holds segment {}", header.seq.0)).into());
        }
        Self::new(file, path, header).map(Some)
    }

    pub(crate) fn new(file: Arc<dyn File>, path: PathBuf, header: Header) -> Result<Self> {
        let len = file.metadata().at("inspect", &path)?.len;
        Ok(Self { file, path, header, len })
    }

    /// The bytes of `range`, or as many as the file has. A length read from the file can thus
    /// never allocate more than the file holds.
    pub(crate) fn read(&self, range: Range<u64>) -> Result<Vec<u8>> {
        read_range(&*self.file, &self.path, range.start..range.end.min(self.len))
    }

    /// The journal's state as the segment began.
    pub(crate) fn state(&self) -> Result<State> {
        let start = header::FIXED as u64;
        let bytes = self.read(start..start + self.header.state_len() as u64)?;
        let state = self.header.parse_state(&bytes);
        state.map_err(|flaw| flaw.into_error(&self.path, start, None))
    }

    /// The head of the footer, given where the frames end.
    pub(crate) fn footer(&self, end: u32) -> Result<Result<footer::Head, Flaw>> {
        let bytes = self.read(block_end(end)..block_end(end) + footer::HEAD as u64)?;
        let head = footer::Head::parse(&bytes, Link { salt: self.header.salt, end });
        Ok(head.and_then(|head| match head.marks_range().end <= self.len {
            true => Ok(head),
            false => Err(Flaw::Broken("the footer is cut short")),
        }))
    }

    /// The footer without its marks, whose size follows the number of records.
    pub(crate) fn summary(&self, end: u32) -> Result<Result<Summary, Flaw>> {
        Ok(match self.footer(end)? {
            Ok(head) => head.parse_summary(&self.read(head.summary_range())?),
            Err(flaw) => Err(flaw),
        })
    }

    pub(crate) fn whole_footer(&self, end: u32) -> Result<Result<(Summary, Vec<Mark>), Flaw>> {
        let head = match self.footer(end)? {
            Ok(head) => head,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let (summary, marks) = (self.read(head.summary_range())?, self.read(head.marks_range())?);
        let summary = head.parse_summary(&summary);
        Ok(summary.and_then(|summary| Ok((summary, head.parse_marks(&marks)?.to_vec()))))
    }
}

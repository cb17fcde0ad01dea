//! Sealing the active segment and putting the next in place. All of it blocks.

use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_base::{Error, Result};
use cairnlog_disk::{File, FileId, Open};

use super::{Spare, Tip};
use crate::format::footer::Footer;
use crate::format::header::Rollover;
use crate::format::name::Name;
use crate::segment::Directory;

/// Why a step in the background did not succeed.
#[derive(Debug)]
pub(crate) enum Setback {
    /// Nothing is lost or in doubt, so the step can be tried again.
    Passing(Error),
    /// The journal must stop.
    Fatal(Error),
}

impl Setback {
    /// For an error in opening a file, which has changed nothing.
    pub(super) fn unless_gone(error: Error) -> Self {
        if error.is_gone() { Self::Fatal(error) } else { Self::Passing(error) }
    }

    /// For an error in changing something that can be changed again.
    fn unless_short(error: Error) -> Self {
        if error.shortage().is_some() { Self::Passing(error) } else { Self::Fatal(error) }
    }
}

impl From<Setback> for Error {
    fn from((Setback::Passing(error) | Setback::Fatal(error)): Setback) -> Self {
        error
    }
}

/// A footer is a cache and shares no block with a frame, so failing to write it loses nothing.
/// Says whether it is durable.
pub(super) fn write_footer(file: &dyn File, Footer { offset, blocks }: Footer, trim: bool) -> bool {
    let written = file.write_all_at(&blocks, offset).and_then(|()| {
        // A file that is nearly full keeps its length, so that it can be recycled.
        let end = offset + blocks.len() as u64;
        if trim && end < file.metadata()?.len / 4 * 3 {
            file.set_len(end)?;
        }
        file.sync_data()
    });
    if let Err(error) = &written {
        tracing::warn!(%error, "cannot write a footer, so the next open will scan its segment");
    }
    written.is_ok()
}

#[derive(Debug)]
pub(crate) struct Roll {
    spare: Spare,
    bytes: Rollover,
}

/// A new segment, locked for writing.
#[derive(Debug)]
pub(crate) struct Begun {
    pub(crate) file: Arc<dyn File>,
    pub(super) id: FileId,
}

impl Roll {
    pub(crate) fn new(spare: Spare, bytes: Rollover) -> Self {
        Self { spare, bytes }
    }

    /// The new segment.
    pub(crate) fn tip(&self) -> Tip {
        Tip::empty(self.bytes.header, self.spare.len())
    }

    /// Writes the footer of `old`, all of whose frames must be durable. False if that fails.
    pub(crate) fn seal(&mut self, old: &dyn File) -> bool {
        self.bytes.footer.take().is_none_or(|footer| write_footer(old, footer, true))
    }

    /// Puts the new segment in place. After a passing setback it can be called again.
    pub(crate) fn perform(&self, dir: &Directory, direct: bool) -> Result<Begun, Setback> {
        let dir = dir.entered().map_err(Setback::unless_gone)?;
        let from = dir.path_of(self.spare.name());
        let to = dir.path_of(Name::Segment(self.bytes.header.seq));
        let open = || {
            let file = match dir.open_for_writing(&from, Open::WRITE.direct(direct)) {
                // A spare holds nothing, so one that was cleared away is no loss.
                Err(error) if error.is_gone() => {
                    dir.open_for_writing(&from, Open::CREATE.direct(direct))?
                }
                opened => opened?,
            };
            let found = file.metadata().at("inspect", &from)?;
            if found.len < self.spare.len() {
                file.allocate(self.spare.len()).at("allocate", &from)?;
            }
            Ok(Begun { file, id: found.id() })
        };
        let begun = open().map_err(Setback::unless_gone)?;
        let publish = || {
            begun.file.write_all_at(&self.bytes.blocks, 0).at("write", &from)?;
            begun.file.sync_data().at("sync", &from)?;
            dir.disk.rename(&from, &to).at("rename", &from)
        };
        publish().map_err(Setback::unless_short)?;
        dir.sync().map_err(Setback::Fatal)?;
        tracing::debug!(segment = %to.display(), "began a segment");
        Ok(begun)
    }
}

//! Sealing the active segment and putting the next in place.

use std::path::Path;
use std::sync::Arc;

use cairnlog_base::{IoContext, Result};
use cairnlog_disk::{AlignedBuf, Disk, File, FileId, Open};

use super::Spare;
use super::failure::Setback;
use crate::Options;
use crate::file::lock_for_writing;
use crate::format::header::Header;
use crate::format::name::Name;
use crate::format::{Salt, Seq, block_end, footer};
use crate::log::Log;
use crate::segment::{Maker, Segment};

/// The active segment's footer, ready to be written.
#[derive(Debug)]
pub(super) struct Footer {
    offset: u64,
    blocks: AlignedBuf,
}

impl Footer {
    pub(super) fn of(log: &Log) -> Self {
        let blocks = footer::encode(log.active.link(), &log.summary(), log.active_marks());
        Self { offset: block_end(log.active.end), blocks }
    }

    /// A footer is a cache and shares no block with a frame, so failing to write it loses nothing.
    /// Says whether it is durable.
    pub(super) fn write(&self, file: &dyn File, trim: bool) -> bool {
        let written = file.write_all_at(&self.blocks, self.offset).and_then(|()| {
            // A file that is nearly full keeps its length, so that it can be recycled.
            let end = self.offset + self.blocks.len() as u64;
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
}

#[derive(Debug)]
pub(crate) struct Roll {
    /// Absent if there is no old segment, or it has no frames and is replaced.
    footer: Option<Footer>,
    spare: Spare,
    header: Header,
    blocks: AlignedBuf,
}

/// A new segment, locked for writing.
#[derive(Debug)]
pub(crate) struct Begun {
    pub(crate) file: Arc<dyn File>,
    pub(super) id: FileId,
}

impl Roll {
    pub(crate) fn first(spare: Spare, header: Header, blocks: AlignedBuf) -> Self {
        Self { footer: None, spare, header, blocks }
    }

    /// Makes `spare` the active segment of `log`, in memory. Also returns the segments that the
    /// new header declares garbage.
    pub(crate) fn plan(
        disk: &Disk,
        dir: &Path,
        log: &mut Log,
        spare: Spare,
    ) -> (Self, Vec<Arc<Segment>>) {
        let old = *log.active.header();
        let footer = log.active.has_frames().then(|| Footer::of(log));
        let (seq, previous) = match footer {
            Some(_) => (old.seq.next(), log.active.link()),
            None => (old.seq, old.previous),
        };
        if footer.is_some() && log.state.first == log.state.next {
            log.state.first_segment = seq;
        }
        let salt = Salt(disk.random());
        let (header, blocks) = Header::encode(old.journal, seq, salt, previous, &log.state);
        log.roll(Segment::new(dir, header, Maker::ThisWriter));
        let garbage = log.trim_to_first_segment();
        (Self { footer, spare, header, blocks }, garbage)
    }

    pub(super) fn seq(&self) -> Seq {
        self.header.seq
    }

    /// Writes the footer of `old`, all of whose frames must be durable. False if that fails.
    pub(crate) fn seal(&mut self, old: &dyn File) -> bool {
        self.footer.take().is_none_or(|footer| footer.write(old, true))
    }

    /// Puts the new segment in place. After a passing setback it can be called again.
    pub(crate) fn perform(
        &self,
        disk: &Disk,
        dir: &Path,
        options: &Options,
    ) -> Result<Begun, Setback> {
        // With the directory open, no step can reach another that has taken its name, and its sync
        // needs no descriptor.
        let disk = &disk.enter(dir).at("open", dir).map_err(Setback::unless_gone)?;
        let (from, to) = (self.spare.name.within(dir), Name::Segment(self.header.seq).within(dir));
        let open = || {
            let file = match disk.open(&from, Open::WRITE.direct(options.direct_io)) {
                // A spare holds nothing, so one that was cleared away is no loss.
                Err(error) if error.kind() == std::io::ErrorKind::NotFound => {
                    disk.open(&from, Open::CREATE.direct(options.direct_io))
                }
                opened => opened,
            };
            let file = file.at("open", &from)?;
            lock_for_writing(disk, &*file, &from)?;
            let found = file.metadata().at("inspect", &from)?;
            if found.len < self.spare.len {
                file.allocate(self.spare.len).at("allocate", &from)?;
            }
            Ok(Begun { file, id: found.id() })
        };
        let begun = open().map_err(Setback::unless_gone)?;
        let publish = || {
            begun.file.write_all_at(&self.blocks, 0).at("write", &from)?;
            begun.file.sync_data().at("sync", &from)?;
            disk.rename(&from, &to).at("rename", &from)
        };
        publish().map_err(Setback::unless_short)?;
        disk.sync_dir(dir).at("sync", dir).map_err(Setback::Fatal)?;
        tracing::debug!(segment = %to.display(), "began a segment");
        Ok(begun)
    }
}

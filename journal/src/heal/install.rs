//! Puts a patched copy of a segment in its place, in one step. All of it blocks.
//!
//! A segment that may be mapped never changes, so the copy is made beside it. Intact frames keep
//! their offsets, and readers that know the old file find them in the new one.

use std::ops::Range;

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::{File, Open};

use super::patch::{Patch, Whole};
use crate::format::footer::{self, Summary};
use crate::format::header::Header;
use crate::format::name::Name;
use crate::recovery::rescan;
use crate::segment::{Directory, PAST_THE_CACHE, Pins, Scanner, SegmentFile};

/// How much is copied at a time.
const STEP: u64 = 1 << 20;

#[derive(Debug)]
pub(crate) enum Installed {
    /// The caller must sync the directory. It has the new header and footer, if there are both.
    Done(Option<Box<(Header, Summary)>>),
    /// Nothing was changed.
    Busy,
}

impl Patch {
    pub(crate) fn install(&self, dir: &Directory, pins: &Pins) -> Result<Installed> {
        let (disk, path) = (&dir.disk, dir.path_of(Name::Segment(self.seq)));
        let mut old = Scanner::open_to_check(disk, &path)?;
        let found = old.as_ref().map(|it| it.file().metadata().at("inspect", &path)).transpose()?;
        if found.map(|it| it.id()) != self.file
            || self.misleads_readers && pins.is_pinned(self.seq)?
        {
            return Ok(Installed::Busy);
        }
        let name = Name::Spare(disk.random());
        let mut replace = || {
            let sealed = self.write_copy(dir, name, old.as_mut())?;
            disk.rename(&dir.path_of(name), &path).at("replace", &path)?;
            tracing::warn!("healed {}", path.display());
            Ok(Installed::Done(sealed.map(Box::new)))
        };
        replace().inspect_err(|_| dir.discard(name))
    }

    fn write_copy(
        &self,
        dir: &Directory,
        name: Name,
        mut old: Option<&mut Scanner>,
    ) -> Result<Option<(Header, Summary)>> {
        let path = &dir.path_of(name);
        let file = dir.disk.open(path, Open::CREATE_NEW).at("create", path)?;
        let write = |bytes: &[u8], offset: u64| {
            file.write_all_at(bytes, offset).at("write", path)?;
            file.start_writeback(offset..offset + bytes.len() as u64);
            Result::<()>::Ok(())
        };
        let old_len = old.as_ref().map_or(0, |it| it.len());
        let mut copy = |Range { start, end }: Range<u64>| {
            let Some(old) = &mut old else { return Ok(()) };
            let mut starts = (start..end.min(old_len)).step_by(STEP as usize);
            starts.try_for_each(|at| write(old.read(at..end.min(at + STEP))?, at))
        };
        let mut at = 0;
        for (offsets, bytes) in &self.writes {
            copy(at..offsets.start)?;
            write(bytes, offsets.start)?;
            at = offsets.end;
        }
        let end = self.whole.as_ref().map_or(0, |whole| u64::from(whole.end));
        let is_sealed = self.whole.as_ref().is_some_and(|whole| whole.sealed_with.is_some());
        let len = if is_sealed { end } else { old_len.max(end) };
        copy(at..len)?;
        file.set_len(len).and_then(|()| file.sync_data()).at("write", path)?;
        self.whole.as_ref().map_or(Ok(None), |whole| seal(dir, name, &*file, whole))
    }
}

/// Reads the copy back from the device as an open would, and gives it its footer.
fn seal(
    dir: &Directory,
    name: Name,
    file: &dyn File,
    whole: &Whole,
) -> Result<Option<(Header, Summary)>> {
    let (path, Whole { header, end, sealed_with }) = (&dir.path_of(name), whole);
    let scanner = Scanner::new(dir.disk.open(path, PAST_THE_CACHE).at("open", path)?, path)?;
    let unsound = |cause: Error| cause.wrap(ErrorKind::Io, "cannot heal, as the copy is unsound");
    let (log, damage) =
        rescan(&mut SegmentFile { header: *header, scanner }, *end).map_err(unsound)?;
    damage.map_or(Ok(()), |damage| Err(unsound(damage)))?;
    let Some(state) = sealed_with else { return Ok(None) };
    if state.next != log.state().next {
        return Err(unsound(Error::new(ErrorKind::Io, "it ends at another index")));
    }
    let summary = Summary { state: state.stored(), ..log.summary() };
    let footer =
        footer::encode(header.link(*end), &summary, log.active_marks(), log.active_times().index());
    file.write_all_at(&footer.blocks, footer.offset)
        .and_then(|()| file.sync_data())
        .at("write", path)?;
    Ok(Some((*header, summary)))
}

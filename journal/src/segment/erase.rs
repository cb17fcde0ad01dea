//! Taking what is left of compacted records out of a sealed segment. All of it blocks.
//!
//! A segment that may be mapped never changes. So a copy takes its name, in which each compacted
//! record keeps its place and has zeros for data. To all who read the others, the two are the same.

use std::ops::Range;

use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::{Open, zeros};

use super::{Directory, Pins, RawFrame, Scanner, Segment};
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::record;
use crate::status::Status;

/// How much is read or written at a time.
const STEP: u64 = 1 << 20;

/// The error for files that a reader keeps as they are.
pub(crate) fn pinned(dir: &Directory) -> Error {
    let dir = dir.path.display();
    Error::new(
        ErrorKind::Locked,
        format!("a reader or a backup still uses compacted records in {dir}"),
    )
}

/// A sealed segment whose frames end at `end`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Erasable<'a> {
    pub(crate) dir: &'a Directory,
    pub(crate) segment: &'a Segment,
    pub(crate) end: u32,
}

impl Erasable<'_> {
    /// Zeroes what an earlier life of the file has left behind the footer, where no map reaches.
    pub(crate) fn clear_tail(self) -> Result<()> {
        let (file, path) = (self.segment.open(&self.dir.disk, Open::WRITE)?, &self.segment.path);
        let mut scanner = Scanner::new(file.clone(), path)?;
        let (used, len) = (scanner.used_len(self.segment.header.link(self.end))?, scanner.len());
        let mut has_changed = false;
        for at in (used..len).step_by(zeros().len()) {
            let bytes = scanner.read(at..len.min(at + zeros().len() as u64))?;
            if bytes != &zeros()[..bytes.len()] {
                file.write_all_at(&zeros()[..bytes.len()], at).at("write", path)?;
                has_changed = true;
            }
        }
        if has_changed { file.sync_data().at("sync", path) } else { Ok(()) }
    }

    /// Erases the records before `first`, whose compaction is durable. The caller must sync the
    /// directory. It gives up when the journal's `status` says so.
    pub(crate) fn erase_before(self, first: u64, pins: &Pins, status: &Status) -> Result<()> {
        let (disk, path) = (&self.dir.disk, &self.segment.path);
        let mut scanner = self.segment.scan(disk, Open::READ)?.scanner;
        let (mut at, mut frame, mut is_clean) = (self.segment.header.start(), Vec::new(), true);
        while is_clean && at < self.end {
            frame.clear();
            (at, is_clean) = self.blank_frame(&mut scanner, at, first, &mut frame)?;
        }
        if is_clean {
            return Ok(());
        } else if pins.is_pinned(self.segment.header.seq)? {
            // Its reader may be behind the compaction, and would take the zeros for data.
            return Err(pinned(self.dir));
        }
        let name = Name::Spare(disk.random());
        let mut replace = || {
            self.copy(&mut scanner, name, first, status)?;
            disk.rename(&self.dir.path_of(name), path).at("replace", path)
        };
        replace().inspect_err(|_| self.dir.discard(name))?;
        self.segment.close();
        Ok(())
    }

    fn copy(self, scanner: &mut Scanner, to: Name, first: u64, status: &Status) -> Result<()> {
        let (path, header) = (self.dir.path_of(to), self.segment.header);
        let file = self.dir.disk.open(&path, Open::CREATE_NEW).at("create", &path)?;
        let mut written = 0;
        let mut write = |bytes: &[u8]| {
            status.check()?;
            file.write_all_at(bytes, written).at("write", &path)?;
            file.start_writeback(written..written + bytes.len() as u64);
            written += bytes.len() as u64;
            Result::<()>::Ok(())
        };
        let (mut at, mut bytes) =
            (header.start(), scanner.read(0..header.start().into())?.to_vec());
        while at < self.end {
            (at, _) = self.blank_frame(scanner, at, first, &mut bytes)?;
            if bytes.len() as u64 >= STEP {
                write(&std::mem::take(&mut bytes))?;
            }
        }
        write(&bytes)?;
        let used = scanner.used_len(header.link(self.end))?;
        write(scanner.read(at.into()..used.max(at.into()))?)?;
        file.sync_data().at("sync", &path)
    }

    /// Adds the frame `at` some offset to `out`, with the records before `first` blank. Says where
    /// the next frame is, and whether they were blank already.
    fn blank_frame(
        self,
        scanner: &mut Scanner,
        at: u32,
        first: u64,
        out: &mut Vec<u8>,
    ) -> Result<(u32, bool)> {
        let salt = self.segment.header.salt;
        let (header, Range { start, end }, ops) = match scanner.frame(salt, at)? {
            RawFrame::Whole { header, records, ops } => (header, records, ops),
            RawFrame::BadBody(_, flaw) | RawFrame::BadHeader(flaw) => {
                return Err(flaw.into_error(scanner.path(), at.into(), None));
            }
        };
        let (origin, next, mut was_blank) = (out.len(), header.next().min(self.end), true);
        let bytes = scanner.read(at.into()..u64::from(at) + header.len() as u64)?;
        out.extend_from_slice(bytes);
        let place = |offset: u64| origin + (offset - u64::from(at)) as usize;
        let mut records = &mut out[place(start)..place(end)];
        for index in ops.iter().filter_map(Op::appended).flatten() {
            let slot = record::slot_at(records, 0).filter(|slot| slot.data.end <= records.len());
            // A wrong length would have others' data zeroed.
            let Some(slot) = slot.filter(|it| index >= first || it.is_intact(records, salt, index))
            else {
                let damage = Damage::new(scanner.path(), start, "a record fails its checksum");
                return Err(damage.affecting(index..index + 1).into());
            };
            let record;
            (record, records) = records.split_at_mut(slot.data.end);
            if index < first && record[slot.data.clone()].iter().any(|&byte| byte != 0) {
                record::blank(record, &slot, salt, index);
                was_blank = false;
            }
        }
        out.resize(origin + (next - at) as usize, 0);
        Ok((next, was_blank))
    }
}

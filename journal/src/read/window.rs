//! Records that are in memory and can be walked without a lock or any I/O.

use std::ops::{ControlFlow, Range};
use std::sync::Weak;

use bytes::Bytes;
use cairnlog_disk::internal::prefetch;

use super::{Record, RecordRef};
use crate::format::record::{self, Slot};
use crate::format::time::Time;
use crate::format::{Salt, frame};
use crate::log::{Dates, Piece, Watch};
use crate::segment::Sealed;

/// How far ahead of a scan memory is asked for. The processor's own guesses stop at each page.
const PREFETCH: usize = 2 << 10;

/// How far a walk through some bytes has come.
#[derive(Clone, Copy, Debug)]
pub(super) struct Walk {
    /// The offset of the bytes in their segment.
    pub(super) origin: usize,
    /// Where in the bytes to look for record `index`.
    pub(super) at: usize,
    pub(super) index: u64,
    /// The highest position before `index`.
    pub(super) position: Option<u64>,
    /// Absent for records that have never left memory, whose checksums are not yet bound.
    pub(super) salt: Option<Salt>,
}

/// Why a walk cannot take the next record.
#[derive(Clone, Copy, Debug)]
pub(super) enum Halt {
    /// It lies at `at`, and the bytes would have to be `len` long.
    Short { at: usize, len: usize },
    /// What lies at `at` is not that record.
    Bad { at: usize },
}

impl Walk {
    /// Steps over the next record, checking it only if asked to.
    #[inline(always)]
    pub(super) fn step(&mut self, bytes: &[u8], check: bool) -> Result<Slot, Halt> {
        /// Enough for the head of any item.
        const HEAD: usize = 16;
        let slot = frame::next_slot(bytes, self.origin, self.at).map_err(|at| match at + HEAD {
            len if len > bytes.len() => Halt::Short { at, len },
            _ => Halt::Bad { at },
        })?;
        if slot.data.end > bytes.len() {
            return Err(Halt::Short { at: slot.start, len: slot.data.end });
        }
        if check && self.salt.is_some_and(|salt| !slot.is_intact(bytes, salt, self.index)) {
            return Err(Halt::Bad { at: slot.start });
        }
        self.pass(&slot);
        Ok(slot)
    }

    #[inline(always)]
    fn pass(&mut self, slot: &Slot) {
        (self.at, self.index) = (slot.data.end, self.index + 1);
        self.position = slot.position.or(self.position);
    }

    /// Walks on to record `index`, and takes it from the first `ready` of `bytes`.
    #[inline(always)]
    pub(super) fn take(
        &mut self,
        bytes: &Bytes,
        ready: usize,
        index: u64,
        (term, time): (u64, Time),
        check_all: bool,
    ) -> Result<Record, Halt> {
        let usable = &bytes[..ready.min(bytes.len())];
        while self.index < index {
            self.step(usable, check_all)?;
        }
        let slot = self.step(usable, true)?;
        Ok(Record { index, term, position: slot.position, time, data: bytes.slice(slot.data) })
    }
}

#[derive(Debug)]
pub(super) enum Source {
    Copy(Bytes),
    /// Weak, so that an idle reader does not keep a compacted segment on the disk. The bytes
    /// before `ready` have been loaded.
    Map {
        sealed: Weak<Sealed>,
        ready: usize,
    },
}

/// The records from `walk.index` up to `end`, all in one term.
#[derive(Debug)]
pub(super) struct Window {
    pub(super) source: Source,
    pub(super) walk: Walk,
    pub(super) end: u64,
    pub(super) term: u64,
    pub(super) dates: Dates,
}

impl Window {
    /// The first of `wanted`, from a piece of the tail, and the window after it.
    pub(super) fn in_tail(piece: Piece, wanted: Range<u64>, term: u64) -> (Record, Self) {
        let Piece { indexes, records, position_before, dates, .. } = piece;
        let wanted = wanted.start..wanted.end.min(indexes.end);
        let found = Self::over(records, (indexes.start, position_before), wanted, (term, dates));
        found.expect("a piece holds the records that it names")
    }

    /// The same for `records` that lie end to end and need no check. They start at `first`, before
    /// which positions had come to `position`.
    pub(super) fn over(
        records: Bytes,
        (first, position): (u64, Option<u64>),
        Range { start: index, end }: Range<u64>,
        (term, mut dates): (u64, Dates),
    ) -> Option<(Record, Self)> {
        let mut walk = Walk { origin: 0, at: 0, index: first, position, salt: None };
        let record = walk.take(&records, usize::MAX, index, (term, dates.of(index)), false).ok()?;
        Some((record, Self { source: Source::Copy(records), walk, end, term, dates }))
    }

    /// The next record. Nothing if that takes I/O, or a closer look.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Option<Record> {
        let index = self.walk.index;
        if index >= self.end {
            return None;
        }
        let known = (self.term, self.dates.of(index));
        match &self.source {
            Source::Copy(bytes) => self.walk.take(bytes, usize::MAX, index, known, false).ok(),
            Source::Map { sealed, ready } => {
                let (sealed, from) = (sealed.upgrade()?, self.walk.at);
                let bytes = &sealed.map.as_ref()?.bytes;
                let record = self.walk.take(bytes, *ready, index, known, false).ok();
                prefetch_past(bytes, from..self.walk.at);
                record
            }
        }
    }

    /// Has it end before its first [blank](is_blank) record.
    pub(super) fn end_before_blanks(&mut self) {
        let held;
        let bytes = match &self.source {
            Source::Copy(bytes) => &bytes[..],
            Source::Map { sealed, ready } => {
                held = sealed.upgrade();
                let map = held.as_ref().and_then(|sealed| sealed.map.as_ref());
                map.map_or(&[][..], |map| &map.bytes[..map.bytes.len().min(*ready)])
            }
        };
        let (mut walk, mut end) = (self.walk, self.walk.index);
        while end < self.end && walk.step(bytes, false).is_ok_and(|it| !is_blank(&bytes[it.data])) {
            end += 1;
        }
        self.end = end;
    }

    /// Lends `visitor` the records that [`next`](Self::next) would give, until `watch` tells of a
    /// change, and counts them in `next`. The map is held throughout, so a record costs no atomic
    /// write.
    #[inline(always)]
    pub(super) fn visit<B>(
        &mut self,
        watch: &Watch,
        next: &mut u64,
        visitor: &mut impl FnMut(RecordRef<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        let held;
        let (bytes, ready) = match &self.source {
            Source::Copy(bytes) => (&bytes[..], bytes.len()),
            Source::Map { sealed, ready } => {
                held = sealed.upgrade();
                let map = held.as_ref().and_then(|sealed| sealed.map.as_ref());
                (map.map_or(&[][..], |map| &map.bytes), *ready)
            }
        };
        let usable = &bytes[..ready.min(bytes.len())];
        let Self { walk, end, term, dates, .. } = self;
        let mut lend = |index, Slot { position, data, .. }| {
            *next += 1;
            let (term, time) = (*term, dates.of(index));
            visitor(RecordRef { index, term, position, time, data: &usable[data] })
        };
        while walk.index < *end && !watch.has_changed() {
            let Walk { at, index, salt, .. } = *walk;
            // Three checksums side by side take less time than one after another.
            if let Some(salt) = salt.filter(|_| *end - index >= 3)
                && let Some(three) = record::three_intact(usable, at, salt, index)
            {
                prefetch_past(bytes, at..three[2].data.end);
                for slot in three.into_iter().take_while(|_| !watch.has_changed()) {
                    walk.pass(&slot);
                    lend(walk.index - 1, slot)?;
                }
            } else if let Ok(slot) = walk.step(usable, true) {
                prefetch_past(bytes, at..walk.at);
                lend(index, slot)?;
            } else {
                break;
            }
        }
        ControlFlow::Continue(())
    }
}

/// Whether `data` is like that of a record which was erased, or for which healing has put a stand-in.
pub(super) fn is_blank(data: &[u8]) -> bool {
    data.iter().all(|&byte| byte == 0)
}

/// Asks for as much memory ahead as a walk has just passed.
#[inline(always)]
fn prefetch_past(bytes: &[u8], walked: Range<usize>) {
    let coming = (walked.start + PREFETCH).max(walked.end)..walked.end + PREFETCH;
    prefetch(bytes.get(coming).unwrap_or_default());
}

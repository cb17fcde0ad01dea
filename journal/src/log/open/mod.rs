//! The log of a running journal.

mod member;

use std::collections::VecDeque;
use std::ops::{Deref, Range};
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::{Error, ErrorKind, Result};

use super::resolve::resolve;
use super::tail::{Start, Tail};
use super::unsaved::Unsaved;
use super::watch::Watches;
use super::{
    Addresses, Frozen, Home, InShared, Location, Log, Lookups, Resolved, State, ValueHistory,
    Visibility, Watch,
};
use crate::format::footer::Summary;
use crate::format::frame::{Draft, Frame};
use crate::format::header::{Header, Rollover};
use crate::format::op::Op;
use crate::format::set::Sequence;
use crate::format::time::Time;
use crate::format::{Flaw, Place, Salt, Seq};
use crate::options::{CommitBy, Options};
use crate::ticket::{SharedTicket, Ticket};

/// Everything that was accepted, durable or not. It can be read as a [`Log`].
#[derive(Debug)]
pub(crate) struct OpenLog<F> {
    log: Log<F>,
    tail: Tail,
    addresses: Addresses,
    watches: Watches,
    unsaved: Unsaved,
    /// The records before this are durable.
    durable_end: u64,
    /// The batches that are not yet durable, each with what `durable_end` will then be.
    queued: VecDeque<(Ticket, u64)>,
    /// The first record that a store's snapshots do not cover.
    compaction_floor: Option<u64>,
    bytes_appended: u64,
    bytes_replayed: u64,
    /// Boxed, since few logs have one.
    value_history: Option<Box<ValueHistory>>,
    /// For a set's member: its last change, and the set's last durable batch. A commit tells no
    /// member, since there may be thousands in it.
    sequence: Sequence,
    set_durable: Option<Arc<SharedTicket>>,
}

impl<F> Deref for OpenLog<F> {
    type Target = Log<F>;

    fn deref(&self) -> &Log<F> {
        &self.log
    }
}

/// For readers.
impl<F: Clone> OpenLog<F> {
    /// All of `log` must be durable.
    pub(crate) fn new(mut log: Log<F>, options: &Options) -> Self {
        log.hide_compacted();
        let (watches, unsaved, queued, compaction_floor, bytes_appended) = Default::default();
        let (tail, durable_end) = (Tail::new(options), log.state().next);
        let (addresses, sequence, set_durable) = Default::default();
        let records_values = options.records_values && !options.is_shared;
        let value_history = records_values.then(|| Box::new(ValueHistory::after(log.state())));
        Self {
            log,
            tail,
            addresses,
            watches,
            unsaved,
            durable_end,
            queued,
            compaction_floor,
            bytes_appended,
            bytes_replayed: 0,
            value_history,
            sequence,
            set_durable,
        }
    }

    pub(crate) fn visible(&self, visibility: Visibility) -> Range<u64> {
        let state = self.state();
        let end = match (visibility, state.named.identity.commit_by) {
            (Visibility::Accepted, _) => state.next,
            (Visibility::Committed, CommitBy::Caller) => self.durable_end().min(state.commit_end),
            _ => self.durable_end(),
        };
        state.first..end.max(state.first)
    }

    fn durable_end(&self) -> u64 {
        let Some(durable) = self.set_durable.as_ref().map(|it| it.get()) else {
            return self.durable_end;
        };
        let count = self.queued.partition_point(|&(ticket, _)| ticket <= durable);
        count.checked_sub(1).map_or(self.durable_end, |last| self.queued[last].1)
    }

    /// Locates the first of `wanted`, which is in the log, reaching for the rest.
    pub(crate) fn locate(&self, wanted: Range<u64>) -> Location<F> {
        match self.addresses.of(wanted.start) {
            Some((address, end)) => {
                let (term, _) =
                    self.terms().at(wanted.start).expect("only sealed terms are thinned");
                let indexes = wanted.start..wanted.end.min(end);
                let dates =
                    self.active_times().index().dates(indexes.clone(), Bytes::copy_from_slice);
                Location { indexes, home: Home::Shared(InShared { address, term, dates }) }
            }
            None => Location::find(&self.log, &self.tail, wanted),
        }
    }

    /// An index in the tail, or among the addresses, before which no record reaches `position`.
    pub(crate) fn seek_in_tail(&self, position: u64) -> Option<u64> {
        self.tail.seek(position).or_else(|| self.addresses.seek(position))
    }

    /// The error for a record before the first.
    pub(crate) fn compacted(&self, index: u64) -> Error {
        let first = self.state().first;
        let message = format!("record {index} is not in the log, whose first index is {first}");
        self.state().refusal(ErrorKind::Compacted, index, message)
    }

    /// Starts watching for a reader that needs no record before `at`.
    pub(crate) fn watch(&self, at: u64) -> Arc<Watch> {
        self.watches.add(at)
    }

    /// The first record that some reader still needs.
    pub(crate) fn lowest_reader(&self) -> Option<u64> {
        self.watches.lowest()
    }

    /// Has all readers drop what they have read ahead.
    pub(crate) fn interrupt_readers(&mut self) {
        self.watches.change(|_| ());
    }

    pub(crate) fn cached_bytes(&self) -> usize {
        self.tail.bytes()
    }

    /// The bytes of the records that were accepted since the open.
    pub(crate) fn bytes_appended(&self) -> u64 {
        self.bytes_appended
    }
}

/// For the writer.
impl<F: Clone> OpenLog<F> {
    /// Checks `batch` against the log, and changes nothing. Gives nothing if the record that
    /// `lookups` then wants must be read first.
    pub(crate) fn resolve(
        &self,
        batch: &Frozen,
        lookups: &mut Lookups,
        now: Time,
    ) -> Result<Option<Resolved>> {
        resolve(batch, &self.log, lookups, self.compaction_floor, now)
    }

    /// Has `batch` also save the rises of the commit index and of holds.
    pub(crate) fn add_unsaved(&mut self, batch: &mut Resolved) {
        if !self.unsaved.is_empty() {
            batch.ops.splice(..0, self.unsaved.ops(self.state()).map(|op| (op, Bytes::new())));
        }
        if batch.ops.is_empty() {
            self.unsaved.clear();
        }
    }

    /// Carries out `batch`, and adds it to `frame`, which will lie at `offset` of the active
    /// segment. Returns the segments that it makes garbage.
    pub(crate) fn accept(
        &mut self,
        batch: Resolved,
        ticket: Ticket,
        frame: &mut Draft,
        offset: u32,
    ) -> Vec<F> {
        self.unsaved.clear();
        // While it shares the values, changing one would copy all.
        drop(batch.state);
        let mut only_appends = true;
        for (op, records) in batch.ops {
            let records = self.tail.adopt(records);
            let position = self.state().last.position;
            let (at, marked) = (offset as usize + frame.records_end(), self.active_marks().len());
            self.apply(&op, &records, at);
            match op.appended().zip(op.times()) {
                Some((indexes, times)) => {
                    // Marking has just walked the records, so the tail need not.
                    let floor = self.log.active().floor;
                    let starts = self.log.active_marks()[marked..].iter().map(|mark| Start {
                        index: floor + mark.rank(),
                        offset: mark.offset() - at,
                        position_before: mark.position_before(),
                    });
                    let batch = (ticket, batch.allocated);
                    self.tail.push(indexes, (&records, times), position, starts, batch);
                }
                None => only_appends = false,
            }
            self.bytes_appended += records.len() as u64;
            frame.push(op, records);
        }
        let garbage = if only_appends { Vec::new() } else { self.log.trim(self.state().first) };
        let segment = self.oldest().header.seq;
        if !only_appends && segment > self.state().first_segment {
            self.log.apply(&Op::Retain { segment }, &[], 0);
            frame.push(Op::Retain { segment }, Bytes::new());
        }
        frame.cuts = self.state().cuts;
        self.log.extend_to(offset + frame.len() as u32);
        self.queued.push_back((ticket, self.state().next));
        garbage
    }

    /// Works like [`Log::apply`], and tells readers what the operation drops.
    fn apply(&mut self, op: &Op, records: &[u8], offset: usize) -> usize {
        let kept = match *op {
            Op::Cut { next, .. } => Some(next),
            Op::Reset { .. } => Some(0),
            Op::Compact { first, .. } if first > self.state().next => Some(0),
            _ => None,
        };
        if let Some(kept) = kept {
            self.durable_end = self.durable_end.min(kept);
            self.queued.iter_mut().for_each(|(_, end)| *end = kept.min(*end));
            self.tail.cut(kept);
        }
        self.watches.tell(op);
        if let Some(history) = &mut self.value_history {
            history.note(op, self.log.state().next);
        }
        self.log.apply(op, records, offset)
    }

    /// Notes that the batches through `ticket` are durable, in frames that reach `place`.
    pub(crate) fn durable(&mut self, ticket: Ticket, place: Place) {
        self.durable_through(ticket);
        if place.segment == self.active().header.seq {
            self.log.extend_to(place.offset);
        }
        self.tail.evict(ticket);
    }

    /// Notes that the batches through `ticket` are durable.
    fn durable_through(&mut self, ticket: Ticket) {
        while let Some((_, end)) = self.queued.pop_front_if(|(queued, _)| *queued <= ticket) {
            self.durable_end = end;
        }
    }

    /// Frees the memory of the batches through `durable`. Says whether that was all.
    pub(crate) fn drop_cache(&mut self, durable: Ticket) -> bool {
        self.tail.evict_all(durable);
        self.queued.shrink_to_fit();
        self.tail.is_empty()
    }

    /// Ends the active segment at `end`, and then works like [`Log::roll`].
    pub(crate) fn roll(
        &mut self,
        end: u32,
        salt: Salt,
        name: impl FnOnce(Header) -> F,
    ) -> (Rollover, Vec<F>) {
        self.log.extend_to(end);
        self.log.roll(salt, name)
    }

    pub(crate) fn sealed(&mut self, seq: Seq) {
        self.log.sealed(seq);
    }

    /// Works like [`Log::replace`].
    pub(crate) fn replace(&mut self, seq: Seq, new: Option<(Header, F, Summary)>) -> Option<F> {
        self.log.replace(seq, new)
    }

    /// Keeps compaction that is not forced from dropping the records from `index` on.
    pub(crate) fn set_compaction_floor(&mut self, index: u64) {
        self.compaction_floor = Some(index);
    }

    /// Raises the commit index, to be saved later. Says whether it has risen.
    pub(crate) fn advance_commit(&mut self, through: u64) -> Result<bool> {
        let op = self.unsaved.commit(self.log.state(), through)?;
        Ok(op.map(|op| self.log.apply(&op, &[], 0)).is_some())
    }

    /// Raises a hold, to be saved later. Says whether it has risen.
    pub(crate) fn advance_hold(&mut self, name: &str, from: u64) -> Result<bool> {
        let op = self.unsaved.hold(self.log.state(), name, from)?;
        Ok(op.map(|op| self.log.apply(&op, &[], 0)).is_some())
    }

    pub(crate) fn has_unsaved(&self) -> bool {
        !self.unsaved.is_empty()
    }

    /// Has [`advance_commit`](Self::advance_commit) only note what it is asked for.
    pub(crate) fn defer_commits(&mut self) {
        self.unsaved.defer_commits(self.log.rewinds());
    }

    /// Gives the commit index that was asked for meanwhile, if it still means the same record.
    pub(crate) fn resume_commits(&mut self) -> Option<u64> {
        self.unsaved.resume_commits(self.log.rewinds())
    }
}

/// For a journal that follows another process's writer.
impl<F: Clone> OpenLog<F> {
    /// Carries out a durable frame that was read from the active segment.
    pub(crate) fn replay(&mut self, frame: &Frame<'_>) -> Result<(), Flaw> {
        self.state().check(&frame.ops)?;
        frame.each_op(|op, records, offset| self.apply(op, records, offset));
        self.log.extend_to(frame.header.next());
        self.durable_end = self.state().next;
        self.bytes_replayed += u64::from(frame.header.next() - frame.offset);
        Ok(())
    }

    /// The bytes of the frames that were replayed since the open.
    pub(crate) fn bytes_replayed(&self) -> u64 {
        self.bytes_replayed
    }

    /// What is remembered of the values, if it goes back to record `index`.
    pub(crate) fn value_history(&self, index: u64) -> Option<ValueHistory> {
        self.value_history.as_deref().filter(|it| it.indexes.start <= index).cloned()
    }

    /// A member keeps those of its records in the shared journal, which are costly to find again.
    pub(crate) fn forget_values_before(&mut self, index: u64) {
        let shared_from = self.set_durable.as_ref().map(|_| self.active().indexes.start);
        let index = shared_from.map_or(index, |from| from.min(index));
        self.value_history.iter_mut().for_each(|history| history.forget_before(index));
    }

    /// Works like [`Log::enter`], for a segment that the writer has put in place.
    pub(crate) fn enter(&mut self, file: F, header: Header, state: State) {
        let old = self.active().header.seq;
        self.log.enter(file, header, state);
        self.log.sealed(old);
    }

    /// Forgets the compacted records that no reader needs, and returns their segments.
    pub(crate) fn trim_behind_readers(&mut self) -> Vec<F> {
        self.trim(self.lowest_reader().unwrap_or(u64::MAX).min(self.state().first))
    }

    /// Forgets the records before `first`, and returns the segments that are left without any.
    fn trim(&mut self, first: u64) -> Vec<F> {
        let garbage = self.log.trim(first);
        self.addresses.trim(self.readable_from(), self.log.state().next);
        garbage
    }
}

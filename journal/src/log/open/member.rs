//! The log of a set's member. Its active part has no file: those records have addresses instead.

use std::sync::Arc;

use cairnlog_disk::internal::prefetch_next;

use super::OpenLog;
use crate::format::header::Header;
use crate::format::op::Op;
use crate::format::set::Sequence;
use crate::format::time::Time;
use crate::log::{Addresses, Log, SharedAt};
use crate::log::{Frozen, Request, resolve};
use crate::options::Options;
use crate::ticket::{SharedTicket, Ticket};

impl<F: Clone> OpenLog<F> {
    /// The log after the change `sequence`. `durable` is to have the set's last durable batch.
    pub(crate) fn of_member(
        log: Log<F>,
        sequence: Sequence,
        durable: &Arc<SharedTicket>,
        options: &Options,
    ) -> Self {
        Self { sequence, set_durable: Some(Arc::clone(durable)), ..Self::new(log, options) }
    }

    /// Its last change.
    pub(crate) fn sequence(&self) -> Sequence {
        self.sequence
    }

    /// The batches that may not be durable yet.
    pub(crate) fn queued(&self) -> impl Iterator<Item = Ticket> {
        self.queued.iter().map(|&(ticket, _)| ticket)
    }

    /// The append and the commit of `batch`, if it does no more, and no hold is to be saved with it.
    /// Most batches are like that, Raft's too, and this checks one without allocating.
    #[inline]
    pub(crate) fn plain_append(&self, batch: &Frozen, now: Time) -> Option<(Op, Option<Op>)> {
        let (state, mut requests) = (self.state(), &batch.requests[..]);
        while let [
            Request::TruncateFrom { index }
            | Request::Expect { index }
            | Request::StartAt { index },
            rest @ ..,
        ] = requests
            && *index == state.next
        {
            requests = rest;
        }
        let (run, end) = match requests {
            [Request::Append(run)] => (run, 0),
            [Request::Append(run), Request::Commit { through }] => (run, through.checked_add(1)?),
            _ => return None,
        };
        let append = resolve::append(state, run, now).ok()?;
        let must_commit = end > state.commit_end || !self.unsaved.is_empty();
        let commit = must_commit.then(|| Op::Commit { end: end.max(state.commit_end) });
        (end <= state.next + run.count && !self.unsaved.has_holds()).then_some((append, commit))
    }

    pub(crate) fn addresses(&self) -> &Addresses {
        &self.addresses
    }

    /// Whether it still needs any record from before its addresses. Once it does not, only a
    /// [rebase](Self::rebase) can change that.
    pub(crate) fn needs_own_segments(&self) -> bool {
        self.active().indexes.start > self.state().first
    }

    /// Asks for the memory to which the next change adds.
    #[inline]
    pub(crate) fn prefetch_ends(&self) {
        self.addresses.prefetch_end();
        prefetch_next(self.active_times().index().steps.last());
        prefetch_next(self.queued.back());
    }

    /// Carries out a change that was just accepted.
    #[inline]
    pub(crate) fn accept_change(&mut self, ops: &[(Op, impl AsRef<[u8]>)], at: SharedAt) {
        for (op, records) in ops {
            self.apply_at(op, at);
            self.bytes_appended += records.as_ref().len() as u64;
        }
        self.sequence = self.sequence.next();
    }

    /// Ends the changes of the batch `ticket`.
    #[inline]
    pub(crate) fn end_batch(&mut self, ticket: Ticket) {
        if !self.unsaved.is_empty() {
            self.unsaved.clear();
        }
        self.durable_through(self.set_durable.as_ref().map_or(Ticket::default(), |it| it.get()));
        self.queued.push_back((ticket, self.state().next));
    }

    /// Carries out a durable change that the state admits.
    pub(crate) fn replay_change(&mut self, ops: &[Op], at: SharedAt) {
        ops.iter().for_each(|op| self.apply_at(op, at));
        (self.durable_end, self.sequence) = (self.state().next, self.sequence.next());
    }

    fn apply_at(&mut self, op: &Op, at: SharedAt) {
        self.addresses.apply(op, self.log.state(), at);
        self.apply(op, &[], 0);
    }

    /// Forgets the compacted records, and returns the segments that held only those.
    pub(crate) fn trim_compacted(&mut self) -> Vec<F> {
        self.trim(self.state().first)
    }

    /// Notes that the changes before the shared record `cut` have left their places: the last of
    /// them are `carried`, and the others are in segments that `successor` would follow. `own` has
    /// those that are new or have grown, unless the log is unloaded. Returns the files that it drops.
    pub(crate) fn rebase(
        &mut self,
        cut: u64,
        carried: Addresses,
        successor: Header,
        own: Option<Log<F>>,
    ) -> Vec<F> {
        let (next, last) = (self.state().next, self.state().last);
        self.addresses.rebase(cut, carried, next);
        let front = self.addresses.front().map(|first| (first.first, first.position_before()));
        let (start, position) = front.unwrap_or((next, last.position));
        let mut dropped = self.log.rebase(successor, start, position, own);
        dropped.extend(self.trim(0));
        dropped
    }

    /// Adds the member's own segments, for a handle that is being opened.
    pub(crate) fn load(&mut self, own: Log<F>) {
        let (header, start) = (self.active().header, self.active().indexes.start);
        self.log.rebase(header, start, self.active().position_before, Some(own));
        self.trim_compacted();
        (self.compaction_floor, self.bytes_appended) = Default::default();
    }

    /// Forgets them again, and returns them.
    pub(crate) fn unload(&mut self) -> Vec<F> {
        self.log.unload()
    }
}

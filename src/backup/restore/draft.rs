//! One store on its way back: which batches its journal is to get. No I/O.
//!
//! The journal may have some of the records already, from a restore that was interrupted.

use std::collections::BTreeMap;
use std::sync::Arc;

use cairnlog_journal::internal::{NO_TIME, broken_hold};

use super::plan::Stop;
use crate::backup::format::records::{Decoded, Decoder, Values, changes};
use crate::backup::format::saved::{Saved, SavedHold};
use crate::{Batch, CommitBy, Error, ErrorKind, Journal, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Limits {
    pub(super) stop: Option<Stop>,
    /// No stop comes before the record that ends here.
    pub(super) least_end: u64,
    pub(super) batch_bytes: usize,
}

#[derive(Debug)]
pub(super) struct Draft {
    /// What the journal has once it has taken all batches.
    first: u64,
    next: u64,
    values: Values,
    holds: BTreeMap<String, SavedHold>,
    commits_all: bool,
    /// The values that it is to have, unless another record comes first.
    wanted: Option<Values>,
    /// Has the holds and the commit index that it is yet to get.
    unsettled: Option<Arc<Saved>>,
    /// Whether it has come to the stop.
    is_done: bool,
    decoder: Option<Decoder>,
    batch: Batch,
    batches: Vec<Batch>,
}

impl Draft {
    /// For a journal that has at least its start.
    pub(super) fn of(journal: &Journal) -> Self {
        let now = journal.overview();
        let hold = |it: crate::Hold| {
            (it.name.clone(), SavedHold { name: it.name, from: it.from, broken: it.broken })
        };
        Self {
            first: now.indexes.start,
            next: now.next_index,
            values: now.values.into_iter().collect(),
            holds: now.holds.into_iter().map(hold).collect(),
            commits_all: journal.commit_by() == CommitBy::Caller,
            wanted: None,
            unsettled: None,
            is_done: false,
            decoder: None,
            batch: Batch::new(),
            batches: Vec::new(),
        }
    }

    pub(super) fn next(&self) -> u64 {
        self.next
    }

    pub(super) fn is_done(&self) -> bool {
        self.is_done
    }

    /// Has the next piece begin at the record `next`. The one before it had this time, and the
    /// `values`, or else those that the journal has.
    pub(super) fn begin_stream(&mut self, next: u64, time: i64, values: Option<Values>) {
        self.decoder =
            Some(Decoder::after(next, time, values.unwrap_or_else(|| self.values.clone())));
    }

    /// Takes a piece of the stream that begins at `first`, which completes the records before `next`.
    pub(super) fn read(
        &mut self,
        first: u64,
        piece: &[u8],
        next: u64,
        limits: Limits,
    ) -> Result<()> {
        if self.is_done {
            return Ok(());
        } else if self.decoder.is_none() && first > self.next {
            return Err(Error::new(ErrorKind::InvalidInput, "its records leave a gap"));
        }
        let mut decoder = self.decoder.take().unwrap_or_else(|| Decoder::new(first));
        let room = piece.len().min(limits.batch_bytes) / 8 * 9;
        decoder.read(piece, next, |record| self.take(record, limits, room))?;
        self.decoder = Some(decoder);
        Ok(())
    }

    #[inline]
    fn take(&mut self, record: Decoded<'_>, limits: Limits, room: usize) {
        let (is_beyond, is_last) = match limits.stop {
            None => (false, false),
            Some(Stop::Index(index)) => (record.index > index, record.index >= index),
            Some(Stop::Position(at)) => (record.position > Some(at), record.position >= Some(at)),
            Some(Stop::Time(time)) => (record.time > time, false),
        };
        self.is_done |= is_beyond && record.index >= limits.least_end;
        if self.is_done {
            return;
        }
        self.is_done = is_last && record.index + 1 >= limits.least_end;
        if record.index < self.next {
            self.wanted = if record.has_new_values {
                Some(record.values.clone())
            } else {
                self.wanted.take()
            };
            return;
        }
        if self.wanted.take().is_some() || record.has_new_values {
            self.change_values(record.values);
        }
        if self.batch.data_bytes() + self.batch.record_count() as usize * 16 >= limits.batch_bytes {
            self.end_batch();
        }
        if self.batch.is_empty() {
            self.batch = Batch::with_capacity(0, room);
        }
        self.batch.push(record.entry);
        self.next += 1;
    }

    /// A batch's values count from its first record on, so the records before need one of their own.
    fn change_values(&mut self, to: &Values) {
        let changes = changes(&self.values, to);
        if changes.is_empty() {
            return;
        }
        self.end_batch();
        self.batch = changes.into_iter().fold(Batch::new(), |batch, (name, value)| match value {
            Some(value) => batch.set_value(name, value),
            None => batch.remove_value(name),
        });
        self.values = to.clone();
    }

    fn end_batch(&mut self) {
        self.batches
            .extend(Some(std::mem::take(&mut self.batch)).filter(|batch| !batch.is_empty()));
    }

    /// Ends a stream with its store as that was at the cut of `time`. A backup's own holds and
    /// commit index count even after the stop, since there are no earlier ones.
    pub(super) fn end_stream(
        &mut self,
        saved: &Arc<Saved>,
        time: i64,
        stop: Option<Stop>,
        is_backup: bool,
    ) -> Result<()> {
        let decoder = self.decoder.take();
        if !self.is_done {
            decoder
                .unwrap_or_else(|| Decoder::new(saved.indexes.start))
                .finish(saved.indexes.end)?;
        }
        let is_before_stop = match stop {
            Some(Stop::Time(stop)) => time != NO_TIME && time <= stop,
            stop => stop.is_none(),
        };
        // Without a record, a backup has no other values.
        let has_no_others = is_backup && (saved.indexes.is_empty() || self.next == self.first);
        if (is_before_stop && !self.is_done) || has_no_others {
            self.wanted = Some(saved.values.clone());
        }
        if is_backup || !self.is_done {
            self.unsettled = Some(Arc::clone(saved));
        }
        // With an empty log, the stop may be the snapshot's last record.
        self.is_done |= stop == Some(Stop::Index(saved.indexes.end.wrapping_sub(1)));
        Ok(())
    }

    /// Adds a batch for the values, the holds and the commit index that are still owed.
    pub(super) fn settle(&mut self) {
        self.wanted.take().into_iter().for_each(|wanted| self.change_values(&wanted));
        let (saved, indexes) = (self.unsettled.take(), self.first..self.next);
        let mut batch = std::mem::take(&mut self.batch);
        let commit_end =
            if self.commits_all { self.next } else { saved.as_ref().map_or(0, |it| it.commit_end) };
        if commit_end.min(self.next) > self.first {
            batch = batch.commit_through(commit_end.min(self.next) - 1);
        }
        if let Some(saved) = saved {
            let holds =
                saved.holds.iter().map(|hold| (hold.name.clone(), hold.clone().within(&indexes)));
            let old = std::mem::replace(&mut self.holds, holds.collect());
            let gone = old.keys().filter(|name| !self.holds.contains_key(*name));
            batch = gone.fold(batch, Batch::release_hold);
            for hold in self.holds.values().filter(|hold| old.get(&hold.name) != Some(hold)) {
                batch = match hold.broken {
                    true => batch.then(broken_hold(&hold.name, hold.from)),
                    false => batch.hold_from(&hold.name, hold.from),
                };
            }
        }
        self.batch = batch;
    }

    /// The batches that the journal has yet to get.
    pub(super) fn batches(&mut self) -> Vec<Batch> {
        self.end_batch();
        std::mem::take(&mut self.batches)
    }
}

//! What a journal can say without I/O. Unless said otherwise, accepted batches count.

use std::ops::Range;
use std::path::Path;

use bytes::Bytes;
use cairnlog_disk::DriverKind;

use super::Journal;
use crate::histogram::Histogram;
use crate::log::{Base, HoldState, STATELESS, State};
use crate::options::CommitBy;
use crate::recovery::OpenReport;

/// A durable cursor that keeps compaction back.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Hold {
    /// Its name.
    pub name: String,
    /// The first record that it keeps.
    pub from: u64,
    /// Whether a reset or a forced compaction has passed it. It then keeps nothing back.
    pub broken: bool,
    /// The index of its record, if it is a [checkpoint](crate::Batch::checkpoint).
    pub checkpoint: Option<u64>,
}

/// A journal's figures. Totals count since it was opened.
///
/// A *commit* here is one write of the batches that had gathered, and has nothing to do with the
/// [commit index](Journal::commit_index). For a set's member, the figures of commits and of the
/// queue are those of the whole set.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Stats {
    /// The driver that it writes through.
    pub driver: DriverKind,
    /// The segments that the log needs.
    pub segments: usize,
    /// The bytes of those that are in use.
    pub log_bytes: u64,
    /// The batches that are accepted and not yet durable.
    pub queued_batches: u64,
    /// The memory of those batches.
    pub queued_bytes: usize,
    /// The memory of the records kept at the end of the log, queued ones included.
    pub cached_bytes: usize,
    /// For each commit, the microseconds from its first batch being accepted to its being durable.
    pub commit_micros: Histogram,
    /// For each commit, how many batches it held.
    pub commit_batches: Histogram,
    /// For each commit, its size in bytes.
    pub commit_bytes: Histogram,
    /// Syncs of commits. One may cover several.
    pub syncs: u64,
    /// Bytes written for commits, in whole blocks.
    pub bytes_written: u64,
}

/// A journal's bounds, values and holds at one moment. Each field is what the [`Journal`]'s method
/// of that name gives.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overview {
    /// The visible records.
    pub indexes: Range<u64>,
    /// The index that the next record appended will get.
    pub next_index: u64,
    /// The highest position so far.
    pub last_position: Option<u64>,
    /// The record that the log goes on from.
    pub base: Option<Base>,
    /// The stored commit index.
    pub commit_index: Option<u64>,
    /// The named values, by name.
    pub values: Vec<(String, Bytes)>,
    /// The holds, by name.
    pub holds: Vec<Hold>,
}

impl Journal {
    /// All that other calls tell one by one, with no batch in between.
    pub fn overview(&self) -> Overview {
        let log = self.view().log();
        let (indexes, state) = (log.visible(self.visibility), log.state().clone());
        drop(log);
        Overview {
            indexes,
            next_index: state.next,
            last_position: state.last.position,
            base: base(&state),
            commit_index: commit_index(&state),
            values: values(&state),
            holds: state.named.holds.iter().map(Hold::of).collect(),
        }
    }

    /// The indexes of the visible records. If there are none, it still starts where they will.
    pub fn indexes(&self) -> Range<u64> {
        self.view().log().visible(self.visibility)
    }

    /// The index of the first visible record.
    pub fn first_index(&self) -> Option<u64> {
        self.indexes().next()
    }

    /// The index of the last visible record.
    pub fn last_index(&self) -> Option<u64> {
        self.indexes().next_back()
    }

    /// The index that the next record appended will get.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn next_index(&self) -> u64 {
        self.view().log().state().next
    }

    /// The highest position so far, which the next must exceed.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn last_position(&self) -> Option<u64> {
        self.view().log().state().last.position
    }

    /// The record that the log goes on from. Absent while the log is whole.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn base(&self) -> Option<Base> {
        base(self.view().log().state())
    }

    /// The term of record `index`, if that is visible or is the base.
    ///
    /// This needs no I/O unless the term changes over 256 times within the record's segment. It
    /// may then block on the disk, and if that fails it logs the error and gives nothing, where
    /// [`get`](Self::get) would return the error.
    pub fn term(&self, index: u64) -> Option<u64> {
        let term = self.read_term(index);
        term.inspect_err(|error| tracing::error!(%error, index, "cannot read a term")).ok()?
    }

    /// The stored commit index: no truncation removes a record at or below it.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn commit_index(&self) -> Option<u64> {
        commit_index(self.view().log().state())
    }

    /// A named value.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn value(&self, name: &str) -> Option<Bytes> {
        self.view().log().state().named.values.get(name).cloned()
    }

    /// All named values, by name.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn values(&self) -> Vec<(String, Bytes)> {
        values(self.view().log().state())
    }

    /// A hold.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn hold(&self, name: &str) -> Option<Hold> {
        self.view().log().state().named.holds.get_key_value(name).map(Hold::of)
    }

    /// All holds, by name.
    ///
    /// It shows what was accepted, which may not be durable yet.
    pub fn holds(&self) -> Vec<Hold> {
        self.view().log().state().named.holds.iter().map(Hold::of).collect()
    }

    /// The label that it was created with, which may be empty.
    pub fn label(&self) -> String {
        self.view().log().state().named.identity.label.clone()
    }

    /// Who commits.
    pub fn commit_by(&self) -> CommitBy {
        self.view().log().state().named.identity.commit_by
    }

    /// Its directory, as the absolute path at which it was opened. The journal keeps to that
    /// directory even if it is moved.
    pub fn dir(&self) -> &Path {
        &self.parts.absolute_dir
    }

    /// What the open found and did.
    pub fn open_report(&self) -> &OpenReport {
        &self.parts.report
    }

    /// Its figures.
    pub fn stats(&self) -> Stats {
        let of_writer = self.writer().ok().map(|writer| {
            let committer = writer.committer();
            committer.inspect(|it| (it.queued_batches(), it.queued_bytes(), it.totals().clone()))
        });
        let (queued_batches, queued_bytes, totals) = of_writer.unwrap_or_default();
        let log = self.view().log();
        // A member's active part stands for its records in the shared journal.
        let files =
            || log.parts().take(log.parts().count() - usize::from(self.membership().is_some()));
        Stats {
            driver: self.view().disk().kind(),
            segments: files().count(),
            log_bytes: files().map(|part| u64::from(part.end)).sum::<u64>()
                + log.addresses().bytes(),
            queued_batches,
            queued_bytes,
            cached_bytes: log.cached_bytes(),
            commit_micros: totals.commit_micros,
            commit_batches: totals.commit_batches,
            commit_bytes: totals.commit_bytes,
            syncs: totals.syncs,
            bytes_written: totals.bytes_written,
        }
    }
}

impl Hold {
    pub(crate) fn of(
        (name, &HoldState { from, broken, checkpoint }): (&String, &HoldState),
    ) -> Self {
        Self { name: name.clone(), from, broken, checkpoint }
    }
}

fn base(state: &State) -> Option<Base> {
    state.base.map(|base| Base::new(state.first - 1, base.term).with_position(base.position))
}

fn commit_index(state: &State) -> Option<u64> {
    state.has_committed().then(|| state.commit_end - 1)
}

fn values(state: &State) -> Vec<(String, Bytes)> {
    state.named.values.clone().into_iter().filter(|(name, _)| name != STATELESS).collect()
}

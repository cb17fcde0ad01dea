//! Every state that the journal has been in, and how far back a crash may take it.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{CommitBy, Error, ErrorKind, Journal, Record};

use crate::model::{Change, Log, Outline};

/// The log after one batch or one lazy change.
pub(super) struct Version {
    pub(super) log: Log,
    pub(super) changes: Vec<Change>,
    pub(super) lazy: bool,
}

/// The oldest versions that recovery may yield.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Floors {
    /// After a crash.
    pub(super) durable: usize,
    /// After a crash and a flipped bit, since a later frame vouches for it.
    pub(super) vouched: usize,
    /// After a crash and any damage, since the watermark vouches for it.
    pub(super) marked: usize,
}

/// A call that tells nothing until its batch is durable. The batch has records, so that the
/// journal's count of appended bytes shows when it is accepted.
#[derive(Clone)]
pub(super) enum Blind {
    /// With the last version that was acknowledged before the call.
    Waiting(Vec<Change>, usize),
    Accepted(Receipt),
}

/// What the model knows of a batch as it is accepted.
#[derive(Clone, Debug)]
pub(super) struct Receipt {
    pub(super) version: usize,
    /// The version that its frame vouches for.
    vouches: usize,
}

#[derive(Clone)]
pub(super) struct Timeline {
    pub(super) versions: Vec<Arc<Version>>,
    pub(super) floors: Floors,
    pub(super) blind: Option<Blind>,
    /// The journal's count of appended bytes, as of the last version.
    appended: u64,
    /// The last version whose own commit was acknowledged.
    acknowledged: usize,
    /// Errors that the model does not explain, and that the machine must.
    pub(super) errors: Vec<Error>,
}

impl Timeline {
    pub(super) fn new(commit_by: CommitBy) -> Self {
        let empty = Version { log: Log::new(commit_by), changes: Vec::new(), lazy: false };
        let (floors, blind, appended, acknowledged, errors) = Default::default();
        Self { versions: vec![Arc::new(empty)], floors, blind, appended, acknowledged, errors }
    }

    pub(super) fn now(&self) -> usize {
        self.versions.len() - 1
    }

    pub(super) fn log(&self) -> &Log {
        &self.versions[self.now()].log
    }

    pub(super) fn logs_since(&self, version: usize) -> impl Iterator<Item = &Log> {
        self.versions[version..].iter().map(|version| &version.log)
    }

    /// The same, with the states in the middle of each batch.
    pub(super) fn moments_since(&self, version: usize) -> impl Iterator<Item = Log> {
        let moments = (version + 1..=self.now()).flat_map(|born| {
            let mut log = self.versions[born - 1].log.clone();
            self.versions[born].changes.iter().map(move |change| {
                log.apply(change, born).unwrap();
                log.clone()
            })
        });
        std::iter::once(self.versions[version].log.clone()).chain(moments)
    }

    pub(super) fn predict(&self, changes: &[Change]) -> Result<Log, ErrorKind> {
        let mut log = self.log().clone();
        changes.iter().try_for_each(|change| log.apply(change, self.versions.len())).map(|()| log)
    }

    /// Notes that `journal` has just accepted `changes`.
    pub(super) fn accept(&mut self, journal: &Journal, changes: &[Change], lazy: bool) -> Receipt {
        note!("version {}: {changes:?}", self.versions.len());
        let log = self.predict(changes).unwrap_or_else(|kind| panic!("accepted despite {kind:?}"));
        assert_eq!(Outline::of(journal), log.outline);
        // A batch that changes nothing may have no frame.
        let vouches = if log.outline == self.log().outline { 0 } else { self.acknowledged };
        self.versions.push(Arc::new(Version { log, changes: changes.to_vec(), lazy }));
        self.appended = journal.bytes_appended();
        Receipt { version: self.now(), vouches }
    }

    /// Notes that `changes` were just refused.
    pub(super) fn refuse(&mut self, changes: &[Change], error: Error) {
        note!("refused {changes:?}: {error:?}");
        match self.predict(changes) {
            // Positions within a batch are checked before all else.
            Err(kind) if error.kind() == kind || error.kind() == ErrorKind::InvalidInput => {}
            _ => self.errors.push(error),
        }
    }

    pub(super) fn begin_blind(&mut self, changes: &[Change]) {
        self.blind = Some(Blind::Waiting(changes.to_vec(), self.acknowledged));
    }

    /// Notes it if the blind call's batch was accepted since the last version.
    pub(super) fn catch_up(&mut self, journal: &Journal) {
        if journal.bytes_appended() != self.appended {
            let Some(Blind::Waiting(changes, acknowledged)) = self.blind.take() else {
                panic!("a batch that was refused or dropped has left records");
            };
            let receipt = self.accept(journal, &changes, false);
            let vouches = receipt.vouches.min(acknowledged);
            self.blind = Some(Blind::Accepted(Receipt { vouches, ..receipt }));
        }
    }

    pub(super) fn acknowledge(&mut self, receipt: &Receipt) {
        note!("version {} is acknowledged", receipt.version);
        self.acknowledged = self.acknowledged.max(receipt.version);
        self.floors.vouched = self.floors.vouched.max(receipt.vouches);
        self.promise(receipt.version);
    }

    /// Notes that the journal has shown `version` as durable.
    pub(super) fn promise(&mut self, version: usize) {
        self.floors.durable = self.floors.durable.max(version);
    }

    /// Notes that `version` is durable and that the watermark says so.
    pub(super) fn mark(&mut self, version: usize) {
        self.promise(version);
        self.floors.vouched = self.floors.vouched.max(version);
        self.floors.marked = self.floors.marked.max(version);
    }

    /// The versions from `oldest` on that look like this.
    pub(super) fn matches(&self, oldest: usize, outline: &Outline, seen: &[Record]) -> Vec<usize> {
        let fits = |log: &Log| log.outline == *outline && seen.iter().all(|it| log.has(it));
        let found: Vec<_> =
            (oldest..=self.now()).filter(|&n| fits(&self.versions[n].log)).collect();
        if found.is_empty() {
            let older = (0..oldest).rfind(|&n| fits(&self.versions[n].log));
            let (floor, now) = (&self.versions[oldest].log.outline, self.now());
            panic!(
                "the journal shows {outline:?}, which is none of the versions {oldest} to {now} \
                 (an older that fits: {older:?}); version {oldest} is {floor:?}"
            );
        }
        found
    }

    /// Starts a new run from `version`, and returns the batches that were lost.
    pub(super) fn resume(&mut self, version: usize) -> Vec<Vec<Change>> {
        (self.appended, self.acknowledged) = (0, version);
        self.mark(version);
        self.versions.drain(version + 1..).map(|lost| lost.changes.clone()).collect()
    }

    /// Goes on with a new handle on a set's member, which shows all that the last did.
    pub(super) fn reopen(&mut self, journal: &Journal) {
        assert_eq!(Outline::of(journal), self.log().outline);
        self.appended = 0;
        self.promise(self.versions.iter().rposition(|version| !version.lazy).unwrap());
    }

    /// Whether something since `version` gives a reader that is at `index` an error of `kind`.
    pub(super) fn explains(&self, kind: ErrorKind, version: usize, index: u64) -> bool {
        let mut changes = self.versions[version + 1..].iter().flat_map(|it| &it.changes);
        match kind {
            ErrorKind::Compacted => self.logs_since(version).any(|log| index < log.indexes().start),
            ErrorKind::Truncated => changes.any(|change| match *change {
                Change::TruncateFrom(from) => from <= index,
                // A read that a reset overtakes finds only that its segment is gone.
                Change::Reset(_) => true,
                _ => false,
            }),
            ErrorKind::Reset => changes.any(|change| matches!(change, Change::Reset(_))),
            _ => false,
        }
    }

    /// The records that were acknowledged and were not dropped since.
    pub(super) fn standing(&self) -> Range<u64> {
        let log = self.log();
        let count = log.records.partition_point(|rec| rec.born <= self.acknowledged);
        log.indexes().start..log.indexes().start + count as u64
    }
}

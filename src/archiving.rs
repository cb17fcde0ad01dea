//! What a store or a set knows of its archivers: what they have yet to send, and how they fare.
#![cfg_attr(not(feature = "backup"), allow(dead_code, reason = "there can be no archiver"))]

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::{Signal, lock};

use crate::Error;

/// How an archiver fares. Totals count since it was started.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ArchiverStats {
    /// The time since the location last had all that was committed. While all is well, that is up
    /// to the archiver's interval and the time to send.
    pub lag: Duration,
    /// About how many bytes have been written to the log since then.
    pub backlog_bytes: u64,
    /// The bytes that it has written to the location.
    pub bytes_sent: u64,
    /// How often the log has not gone on from what the location had, so that it began again with a
    /// new backup.
    pub gaps: u64,
    /// Why its last attempt failed, if it did. It goes on trying.
    pub last_error: Option<Error>,
}

/// What one archiver has last said.
#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The one member of the set that it follows, if not all.
    pub(crate) only: Option<String>,
    /// By member, the first record that is not sent; one that is not here has all its records to
    /// send. Absent while nothing is to be kept for this archiver.
    pub(crate) unsent: Option<BTreeMap<String, u64>>,
    /// The disk's time when the location last had everything.
    pub(crate) level_at: Duration,
    /// All but the lag.
    pub(crate) stats: ArchiverStats,
}

impl Report {
    pub(crate) fn stats(&self, now: Duration) -> ArchiverStats {
        ArchiverStats { lag: now.saturating_sub(self.level_at), ..self.stats.clone() }
    }

    fn follows(&self, member: &str) -> bool {
        self.only.as_ref().is_none_or(|only| only == member)
    }

    fn unsent(&self, member: &str) -> Option<u64> {
        let unsent = self.unsent.as_ref().filter(|_| self.follows(member))?;
        // To an archiver of one member, that is a lone store, whose name is empty.
        Some(unsent.get(if self.only.is_some() { "" } else { member }).copied().unwrap_or(0))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Archivers {
    reports: Mutex<Vec<Arc<Mutex<Report>>>>,
    /// Notified when one has moved on, or has gone.
    moved: Signal,
}

impl Archivers {
    pub(crate) fn join(self: &Arc<Self>, report: Report) -> Seat {
        let report = Arc::new(Mutex::new(report));
        lock(&self.reports).push(Arc::clone(&report));
        Seat { archivers: Arc::clone(self), report }
    }

    /// The first record of `member` that one of them has yet to send.
    pub(crate) fn unarchived(&self, member: &str) -> Option<u64> {
        lock(&self.reports).iter().filter_map(|report| lock(report).unsent(member)).min()
    }

    /// Resolves once none of them needs the record `index` of `member`.
    pub(crate) async fn passed(&self, member: &str, index: u64) {
        self.moved
            .until(|| self.unarchived(member).is_none_or(|it| it > index).then_some(()))
            .await;
    }

    pub(crate) fn slowest(&self, member: &str, now: Duration) -> Option<ArchiverStats> {
        let reports = lock(&self.reports);
        let own = reports.iter().map(|report| lock(report)).filter(|it| it.follows(member));
        own.map(|report| report.stats(now)).max_by_key(|stats| stats.lag)
    }
}

/// An archiver's place among them.
#[derive(Debug)]
pub(crate) struct Seat {
    archivers: Arc<Archivers>,
    report: Arc<Mutex<Report>>,
}

impl Seat {
    pub(crate) fn report<T>(&self, with: impl FnOnce(&mut Report) -> T) -> T {
        with(&mut lock(&self.report))
    }

    /// Changes what compaction must keep.
    pub(crate) fn keep(&self, change: impl FnOnce(&mut Option<BTreeMap<String, u64>>)) {
        self.report(|report| change(&mut report.unsent));
        self.archivers.moved.notify();
    }

    /// From now on the store neither waits for it nor tells of it.
    pub(crate) fn leave(&self) {
        lock(&self.archivers.reports).retain(|report| !Arc::ptr_eq(report, &self.report));
        self.archivers.moved.notify();
    }
}

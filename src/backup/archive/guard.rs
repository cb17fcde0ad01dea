//! Keeps a location that is down or slow from filling the store's disk.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::Snapshots;
use futures_lite::future;

use super::handle::Control;
use crate::Disk;
use crate::backup::job::Job;
use crate::backup::source::View;

/// How often the backlog is measured while the location is waited for.
const TICK: Duration = Duration::from_secs(1);

/// What work on the location earns against the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Credit {
    None,
    /// The bytes that it moves, so that a location which is faster than the writer can catch up.
    Sent,
    /// All that is written while it gets anywhere. A backup may be far larger than the limit.
    All,
}

/// Its numbers are the view's count of the bytes that it has met in the log.
#[derive(Debug)]
pub(super) struct Guard {
    control: Arc<Control>,
    disk: Disk,
    limit: u64,
    /// The count at the last cut that the location has, if that was made through this view.
    level: Option<u64>,
    /// The count from which the limit is reckoned.
    mark: u64,
    /// What the round under way has moved, which counts only if that succeeds.
    sent: u64,
    /// The snapshots that a backup under way keeps from being deleted.
    pub(super) looks: Vec<Snapshots>,
    /// Whether the backlog has passed the limit, so that nothing is kept any more.
    has_let_go: bool,
}

impl Guard {
    pub(super) fn new(control: Arc<Control>, disk: Disk, limit: u64) -> Self {
        Self {
            control,
            disk,
            limit,
            level: None,
            mark: 0,
            sent: 0,
            looks: Vec::new(),
            has_let_go: false,
        }
    }

    pub(super) fn has_let_go(&self) -> bool {
        self.has_let_go
    }

    /// Begins to count for a new view.
    pub(super) fn begin(&mut self) {
        (self.level, self.mark, self.sent, self.has_let_go) = (None, 0, 0, false);
    }

    /// Whether the location has all that there was at `count`.
    pub(super) fn is_level(&self, count: u64) -> bool {
        self.level == Some(count)
    }

    /// Notes that it has, and that it was so at the disk's time `at`.
    pub(super) fn level(&mut self, count: u64, at: Duration) {
        let mark = self.mark + std::mem::take(&mut self.sent);
        (self.level, self.mark) = (Some(count), mark.max(count));
        self.control.seat.report(|report| (report.level_at, report.stats.backlog_bytes) = (at, 0));
    }

    /// Awaits `work` on the location. Meanwhile it closes `view` if the backlog passes the limit,
    /// and stops `job` if the archiver is stopped.
    pub(super) async fn beside<T>(
        &mut self,
        view: Option<&View>,
        job: &Job,
        credit: Credit,
        work: impl Future<Output = T>,
    ) -> T {
        let control = Arc::clone(&self.control);
        let watch = async {
            let mut paced = job.paced();
            let overflow = async {
                while let Some(view) = view.filter(|_| !self.has_let_go) {
                    self.disk.delay(TICK).await;
                    let before = std::mem::replace(&mut paced, job.paced());
                    self.measure(view, credit, paced - before).await;
                }
                future::pending().await
            };
            future::or(control.stopping(), overflow).await;
            job.stop();
            if let Some(view) = view {
                self.let_go(view).await;
            }
            future::pending().await
        };
        future::or(work, watch).await
    }

    /// Notes that an attempt has failed.
    pub(super) async fn failed(&mut self, view: &View) {
        self.sent = 0;
        self.measure(view, Credit::None, 0).await;
    }

    /// Looks how much has been written, and lets go if that is too much.
    async fn measure(&mut self, view: &View, credit: Credit, moved: u64) {
        // An attempt reports it, if this fails.
        _ = view.commits.refresh().await;
        let count = view.commits.bytes_replayed();
        let backlog = count - self.level.unwrap_or(0);
        self.control.seat.report(|report| report.stats.backlog_bytes = backlog);
        match credit {
            Credit::Sent => self.sent = (self.sent + moved).min(count - self.mark),
            Credit::All if moved > 0 => (self.mark, self.sent) = (count, 0),
            _ => {}
        }
        if count - self.mark - self.sent > self.limit && !self.has_let_go {
            tracing::warn!(
                dir = %view.subject.dir.display(),
                backlog,
                "the archiver is too far behind, and no longer keeps records from being freed"
            );
            self.let_go(view).await;
        }
    }

    /// Frees all that is kept for the archiver. It goes on if the future is dropped.
    pub(super) async fn let_go(&mut self, view: &View) {
        self.has_let_go = true;
        self.control.seat.keep(|unsent| *unsent = None);
        let (closing, looks) = (view.closing(), std::mem::take(&mut self.looks));
        let close = async move {
            closing.await;
            for snapshots in looks {
                // They have nothing to save.
                _ = snapshots.close().await;
            }
        };
        self.disk.spawn_task(close).await;
    }
}

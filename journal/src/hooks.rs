//! What the `cairnlog` crate needs to tie snapshots to a journal. Not for applications.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::{Error, Result};
use cairnlog_disk::Disk;
use event_listener::EventListener;

use crate::batch::Request;
pub use crate::check::{Checked, Plan, Repair, Scrub, check_live};
use crate::log::HoldState;
use crate::read::Watch;
pub use crate::write::{Exclusive, panic_error};
use crate::{Batch, Bytes, Journal};

/// Whether `dir` holds a journal. Blocks.
pub fn exists(disk: &Disk, dir: &Path) -> Result<bool> {
    Ok(crate::recovery::survey(disk, dir)?.is_some())
}

/// Remembers which records were dropped from the end of the log since it was made.
#[derive(Clone, Debug)]
pub struct History(Arc<Watch>);

impl History {
    /// Whether record `index` and those before it are the ones that they were.
    pub fn stands_through(&self, index: u64) -> bool {
        self.0.stands_through(index)
    }
}

#[doc(hidden)]
impl Batch {
    /// Fails the batch with `Aborted` unless `history` stands through `index`.
    pub fn expect_history(self, history: &History, index: u64) -> Self {
        self.with(Request::Stands { watch: Arc::clone(&history.0), through: index })
    }

    /// Records that a log which starts after `index` is not the whole history.
    pub fn go_on_from(self, index: u64, term: u64) -> Self {
        self.with(Request::GoOnFrom { index, term })
    }

    /// Makes a hold that is broken from the start.
    pub fn broken_hold(self, name: &str, from: u64) -> Self {
        let hold = HoldState { from, broken: true, checkpoint: None };
        self.with(Request::Resolved(hold.op(name), Bytes::new()))
    }
}

#[doc(hidden)]
impl Journal {
    pub fn disk(&self) -> &Disk {
        &self.shared.disk
    }

    pub fn is_read_only(&self) -> bool {
        self.shared.options.read_only
    }

    pub fn history(&self) -> History {
        History(self.shared.core().watches.add(u64::MAX))
    }

    /// The highest position among the accepted records through `index`, which may be the base.
    /// Blocks.
    pub fn position_through(&self, index: u64) -> Result<Option<u64>> {
        match self.base() {
            Some(base) if base.index == index => Ok(base.position),
            _ if self.last_position().is_none() => Ok(None),
            _ => self.shared.stamp_of(index).map(|stamp| stamp.position),
        }
    }

    /// A handle whose writes, paged reads and terms wait out a shortage of descriptors or memory,
    /// for a Raft library, which takes any error for its end.
    #[must_use]
    pub fn patient(mut self) -> Self {
        self.patient = true;
        self
    }

    /// Like [`term`](Self::term), with the error if there is one.
    pub fn try_term(&self, index: u64) -> Result<Option<u64>> {
        self.waiting_out(|| self.shared.term(index, self.visibility))
    }

    /// The named values as the batch of the durable record `index` left them. Blocks, and reads
    /// that record's segment up to there.
    pub fn values_at(&self, index: u64) -> Result<Vec<(String, Bytes)>> {
        self.shared.values_at(index)
    }

    /// Keeps compaction that is not forced from dropping the records from `index` on.
    pub fn limit_compaction(&self, index: u64) {
        self.shared.core().writer.compaction_limit = Some(index);
    }

    /// Gives spare segments back, since something else has found the disk full.
    pub fn release_spares(&self) {
        self.shared.release_spares();
    }

    /// Stops the journal as a failed sync of its own would.
    pub fn fail(&self, cause: Error) {
        self.shared.guarded(|| {
            let mut core = self.shared.core();
            self.shared.fail(&mut core, cause);
            self.shared.settle(core);
        });
    }

    /// Resolves at the next of the changes that [`wait_until`](Self::wait_until) wakes for.
    pub fn changes(&self) -> EventListener {
        self.shared.visible.listen()
    }

    /// Waits until `ready` gives something. It is asked again whenever the log, its commit index
    /// or a hold has changed, or the journal has failed or begun to close.
    pub async fn wait_until<T>(&self, mut ready: impl FnMut(&Self) -> Option<T>) -> Result<T> {
        loop {
            let changed = self.shared.visible.listen();
            if let Some(outcome) = ready(self) {
                return Ok(outcome);
            }
            {
                let core = self.shared.core();
                core.check_open().and_then(|()| core.check_sound())?;
            }
            changed.await;
        }
    }

    /// The file of the log's first segment. Names sort as segments do.
    pub fn oldest_file(&self) -> PathBuf {
        let log = &self.shared.core().log;
        log.earlier.front().unwrap_or(&log.active).segment.path.clone()
    }

    /// The bytes of records accepted since the journal was opened.
    pub fn bytes_appended(&self) -> u64 {
        self.shared.core().writer.pipeline.totals.bytes_appended
    }
}

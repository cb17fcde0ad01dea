//! Having space made ready before the records come.

use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::Journal;
use crate::limits::MAX_PREALLOCATED_SEGMENTS;

impl Journal {
    /// Makes room ready for `bytes` more of log, in spare segments that are written once with
    /// zeros. A commit there has no metadata to sync, and no filling runs beside it.
    ///
    /// Room that is ready counts, and compaction keeps as much for reuse. A later call replaces the
    /// amount, so 0 gives back all but the usual two spares. The journal is usable meanwhile,
    /// though slower. Dropping the future does not stop the work.
    ///
    /// For a set's member, the room is in the shared journal and serves all members.
    ///
    /// Spares hold no data. They go, and the amount is forgotten, at the close, when one cannot be
    /// made, and when this journal or its store finds the disk full.
    ///
    /// Fails with [`ErrorKind::DiskFull`] if there is not that much room, and with
    /// [`ErrorKind::TooLarge`] beyond [`MAX_PREALLOCATED_SEGMENTS`]. Appends go on as before.
    ///
    /// ```
    /// # use cairnlog_journal::{Journal, Options};
    /// # let dir = tempfile::tempdir()?;
    /// let journal = Journal::open_blocking(dir.path(), Options::default())?;
    /// journal.preallocate_blocking(4 << 20)?;
    /// journal.append_blocking(b"paid 40")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub async fn preallocate(&self, bytes: u64) -> Result<()> {
        if let Some(member) = self.membership() {
            self.writer().and_then(|_| self.view().status.check())?;
            return Box::pin(member.shared().preallocate(bytes)).await;
        }
        let (view, committer) = (self.view(), Arc::clone(self.writer()?.committer()));
        view.status.check()?;
        let most = MAX_PREALLOCATED_SEGMENTS * view.options.segment_size;
        if bytes > most {
            let message = format!(
                "cannot preallocate {bytes} bytes: the limit is {MAX_PREALLOCATED_SEGMENTS} \
                 segments, which take {most}"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let outcome = view.disk().run(Lane::Chore, move || committer.preallocate(bytes)).await?;
        let ended = || outcome.get().cloned().or_else(|| view.status.check().err().map(Err));
        view.status.work_done.until(ended).await
    }

    /// The blocking twin of [`preallocate`](Self::preallocate).
    pub fn preallocate_blocking(&self, bytes: u64) -> Result<()> {
        self.block_on(self.preallocate(bytes))
    }
}

//! Having space made ready before the records come.

use std::sync::{Arc, OnceLock};

use cairnlog_base::{Error, ErrorKind, IoContext, Result};
use cairnlog_disk::Lane;

use crate::Journal;
use crate::limits::MAX_PREALLOCATED_SEGMENTS;
use crate::shared::Shared;

impl Journal {
    /// Makes room ready for `bytes` more of log, in spare segments that are written once with
    /// zeros. A commit there has no metadata to sync, and no filling runs beside it.
    ///
    /// Room that is ready counts, and compaction keeps as much for reuse. A later call replaces the
    /// amount, so 0 gives back all but the usual two spares. The journal is usable meanwhile,
    /// though slower. Dropping the future does not stop the work.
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
        let (shared, this) = (&self.shared, Arc::clone(&self.shared));
        shared.check_writable(&shared.core())?;
        let most = MAX_PREALLOCATED_SEGMENTS * shared.options.segment_size;
        if bytes > most {
            let message = format!(
                "cannot preallocate {bytes} bytes: the limit is {MAX_PREALLOCATED_SEGMENTS} \
                 segments, which take {most}"
            );
            return Err(Error::new(ErrorKind::TooLarge, message));
        }
        let order = shared.disk.run(Lane::Chore, move || this.order(bytes)).await?;
        shared
            .wait_for(|core| match order.get() {
                None => shared.check_writable(core).err().map(Err),
                outcome => outcome.cloned(),
            })
            .await
    }

    /// The blocking twin of [`preallocate`](Self::preallocate).
    pub fn preallocate_blocking(&self, bytes: u64) -> Result<()> {
        self.shared.disk.block_on(self.preallocate(bytes))
    }
}

impl Shared {
    /// Places the order if there is room for it, and returns where its outcome will be. Blocks.
    fn order(self: &Arc<Self>, bytes: u64) -> Result<Arc<OnceLock<Result<()>>>> {
        let free = self.disk.free_space(&self.dir).at("measure the free space of", &self.dir)?;
        let mut core = self.core();
        self.check_writable(&core)?;
        let lacking = core.writer.space.lacking(bytes);
        if lacking > free {
            let message = format!("cannot preallocate {lacking} bytes: only {free} are free");
            return Err(Error::new(ErrorKind::DiskFull, message));
        }
        let order = core.writer.space.order(bytes);
        self.schedule(&mut core);
        Ok(order)
    }
}

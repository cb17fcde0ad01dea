//! Having space made ready before the records come.

use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, IoContext, Result};
use cairnlog_disk::Lane;

use crate::Journal;

impl Journal {
    /// Makes room ready for `bytes` more of log, in spare segments that are written once with
    /// zeros. A commit there is up to twice as fast as into space that is only allocated. Until the
    /// journal is closed, compaction then keeps as much for reuse.
    ///
    /// The journal is usable meanwhile, though slower. Spares hold no data: they go at the close,
    /// and when the disk is found full. Dropping the future does not stop the work.
    ///
    /// Fails with [`ErrorKind::DiskFull`] if there is not that much room, and appends go on as
    /// before.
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
        let free = shared.disk.run(Lane::Chore, move || this.disk.free_space(&this.dir));
        let free = free.await.at("measure the free space of", &shared.dir)?;
        let order = {
            let mut core = shared.core();
            shared.check_writable(&core)?;
            let lacking = core.writer.space.lacking(bytes);
            if lacking > free {
                let message = format!("cannot preallocate {lacking} bytes: only {free} are free");
                return Err(Error::new(ErrorKind::DiskFull, message));
            }
            let order = core.writer.space.order(bytes);
            shared.schedule(&mut core);
            order
        };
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

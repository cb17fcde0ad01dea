//! One operation on a location: its pace, its progress, its end and its errors.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use cairnlog_base::internal::{DamageExt, ProgressExt, RateLimit, Signal};
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{Lane, Task};
use futures_lite::future;

use super::BackupId;
use super::buffer::Pool;
use super::encryption::Cipher;
use super::format::Unreadable;
use super::location::{Area, Claim, Purpose, Storage};
use crate::{Damage, Disk, Error, ErrorKind, Progress, Result};

/// About how often a claim is tried again.
const WAIT: Duration = Duration::from_millis(250);

/// What a handle says of how its jobs are done.
#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) disk: Disk,
    pub(super) progress: Progress,
    pub(super) rate: Option<Arc<Mutex<RateLimit>>>,
    pub(super) compress: bool,
    /// The user's.
    pub(super) key: Option<Cipher>,
    /// The one member of a set that is restored or described.
    pub(super) member: Option<String>,
}

#[derive(Debug)]
pub(super) struct Job {
    settings: Settings,
    pub(super) pool: Pool,
    /// The location's own key, once the job has found that it has one.
    pub(super) cipher: OnceLock<Cipher>,
    is_stopped: AtomicBool,
    stopped: Signal,
    /// Rises for as long as the job gets anywhere.
    paced: AtomicU64,
    /// The bytes of the files that it has read.
    pub(super) fetched: AtomicU64,
    /// Whether the location has failed to give a file, for another cause than damage.
    pub(super) could_not_read: AtomicBool,
}

impl std::ops::Deref for Job {
    type Target = Settings;

    fn deref(&self) -> &Settings {
        &self.settings
    }
}

/// Stops the job, which still gets to tidy up.
#[derive(Debug)]
pub(super) struct StopOnDrop(pub(super) Arc<Job>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop();
    }
}

impl Settings {
    pub(super) fn job(&self) -> StopOnDrop {
        let storage = self.storage.for_one_job().unwrap_or_else(|| Arc::clone(&self.storage));
        let (pool, cipher, is_stopped, stopped, paced, fetched, could_not_read) =
            Default::default();
        let settings = Self { storage, ..self.clone() };
        StopOnDrop(Arc::new(Job {
            settings,
            pool,
            cipher,
            is_stopped,
            stopped,
            paced,
            fetched,
            could_not_read,
        }))
    }

    /// Runs `work` on the library's threads, until this future is dropped. `work` must unlock the
    /// location.
    pub(super) async fn run_locked<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Job>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        let job = self.job();
        self.disk.spawn_task(work(Arc::clone(&job.0))).await
    }

    /// The same, on a location that is there.
    pub(super) async fn run<T: Send + 'static, F>(
        &self,
        work: impl FnOnce(Arc<Job>) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>> + Send + 'static,
    {
        self.run_locked(|job| {
            let work = work(Arc::clone(&job));
            async move {
                job.unlock().await?;
                work.await
            }
        })
        .await
    }
}

/// Pace and end.
impl Job {
    /// Has it fail at its next pause.
    pub(super) fn stop(&self) {
        self.is_stopped.store(true, SeqCst);
        self.stopped.notify();
    }

    /// The bytes that it has begun to move.
    pub(super) fn paced(&self) -> u64 {
        self.paced.load(SeqCst)
    }

    pub(super) async fn pause(&self, time: Duration) -> Result<()> {
        let stopped = self.stopped.listen();
        if !time.is_zero() && !self.is_stopped.load(SeqCst) {
            future::or(future::or(stopped, self.progress.cancelled()), self.disk.delay(time)).await;
        }
        self.progress.check()?;
        match self.is_stopped.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Aborted, "the call was cancelled")),
            false => Ok(()),
        }
    }

    /// Waits until the rate limit allows `bytes` more.
    pub(super) async fn pace(&self, bytes: u64) -> Result<()> {
        self.paced.fetch_add(bytes, SeqCst);
        let now = self.disk.now();
        let wait = self.rate.as_ref().map(|rate| lock(rate).charge(now, bytes));
        self.pause(wait.unwrap_or_default()).await
    }

    pub(super) fn compute<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Task<T> {
        self.disk.run(Lane::Bulk, work)
    }

    /// Waits until nobody is at work for a conflicting purpose.
    pub(super) async fn claim(&self, purpose: Purpose) -> Result<Box<dyn Claim>> {
        let mut waited = false;
        loop {
            if let Some(claim) = self.storage.claim(purpose).await? {
                return Ok(claim);
            } else if !std::mem::replace(&mut waited, true) {
                tracing::info!(location = %self.storage, "waiting for a delete to finish");
            }
            // At random, since two that have given way to each other must not meet again.
            self.pause(WAIT / 2 + WAIT * (self.disk.random() % 256) as u32 / 256).await?;
        }
    }
}

/// Errors.
impl Job {
    pub(super) fn damage(&self, area: Area, name: &str, cause: impl Into<String>) -> Error {
        Damage::new(format!("{}/{}/{name}", self.storage, area.name()), 0, cause).into()
    }

    pub(super) fn unreadable(&self, area: Area, name: &str, why: Unreadable) -> Error {
        match why {
            Unreadable::Damaged(cause) => self.damage(area, name, cause),
            Unreadable::Newer(why) if area == Area::Manifests => {
                let message = format!("cannot read backup {name} in {}: {why}", self.storage);
                Error::new(ErrorKind::Unsupported, message)
            }
            Unreadable::Newer(why) => {
                let message = format!("cannot read {}/{}/{name}: {why}", self.storage, area.name());
                Error::new(ErrorKind::Unsupported, message)
            }
        }
    }

    pub(super) fn no_backup(&self, id: BackupId) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no backup {id} in {}", self.storage))
    }

    pub(super) fn no_key(&self) -> Error {
        let why = match cfg!(feature = "encryption") {
            true => "and no key was given",
            false => "which needs the feature `encryption`",
        };
        let message = format!("the backups in {} are encrypted, {why}", self.storage);
        Error::new(ErrorKind::InvalidInput, message)
    }
}

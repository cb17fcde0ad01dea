//! One operation on a location: its pace, its progress, its end, and its reads.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::{DamageExt, ProgressExt, RateLimit};
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{Lane, Task};
use futures_lite::future;

use super::BackupId;
use super::buffer::{Buffer, Pool};
use super::manifest::{self, Manifest, Object, Unreadable};
use super::storage::{Area, Fetched, Storage};
use crate::{Damage, Disk, Error, ErrorKind, Progress, Result};

/// How many objects are on their way at once. With the size of a piece, this bounds the memory.
const IN_FLIGHT: usize = 6;

#[derive(Debug)]
pub(super) struct Job {
    pub(super) storage: Arc<dyn Storage>,
    pub(super) disk: Disk,
    pub(super) progress: Progress,
    pub(super) rate: Option<Arc<Mutex<RateLimit>>>,
    pub(super) pool: Pool,
    pub(super) stop: Stop,
}

#[derive(Debug, Default)]
pub(super) struct Stop {
    asked: AtomicBool,
    bell: event_listener::Event,
}

struct StopOnDrop(Arc<Job>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop.asked.store(true, SeqCst);
        self.0.stop.bell.notify(usize::MAX);
    }
}

impl Job {
    /// Runs `work` on the library's threads. If this future is dropped, the work fails at its next
    /// pause, and so still gets to tidy up.
    pub(super) async fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        self,
        work: impl FnOnce(Arc<Self>) -> F,
    ) -> Result<T> {
        let job = StopOnDrop(Arc::new(self));
        job.0.disk.spawn_task(work(Arc::clone(&job.0))).await
    }

    pub(super) async fn pause(&self, time: Duration) -> Result<()> {
        let stopped = self.stop.bell.listen();
        if !time.is_zero() && !self.stop.asked.load(SeqCst) {
            future::or(future::or(stopped, self.progress.cancelled()), self.disk.delay(time)).await;
        }
        self.progress.check()?;
        match self.stop.asked.load(SeqCst) {
            true => Err(Error::new(ErrorKind::Aborted, "the call was cancelled")),
            false => Ok(()),
        }
    }

    /// Waits until the rate limit allows `bytes` more.
    pub(super) async fn pace(&self, bytes: u64) -> Result<()> {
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

    pub(super) fn damage(&self, area: Area, name: &str, cause: impl Into<String>) -> Error {
        Damage::new(format!("{}/{}/{name}", self.storage, area.name()), 0, cause).into()
    }

    pub(super) fn no_backup(&self, id: BackupId) -> Error {
        Error::new(ErrorKind::NotFound, format!("there is no backup {id} in {}", self.storage))
    }

    /// Oldest first.
    pub(super) async fn ids(&self) -> Result<Vec<BackupId>> {
        let listed = self.storage.list(Area::Manifests).await?;
        let mut ids: Vec<_> = listed.iter().filter_map(|found| found.name.parse().ok()).collect();
        ids.sort();
        Ok(ids)
    }

    /// Every object that is there, whether or not a backup uses it.
    pub(super) async fn objects(&self) -> Result<Vec<Object>> {
        let listed = self.storage.list(Area::Objects).await?;
        let parse =
            move || listed.iter().filter_map(|it| Object::named(&it.name, it.len)).collect();
        Ok(self.compute(parse).await)
    }

    pub(super) async fn manifest(&self, id: BackupId) -> Result<Manifest> {
        let name = id.to_string();
        let fetched = self.storage.get(Area::Manifests, &name, manifest::MAX_BYTES, &self.pool);
        let cause = match fetched.await? {
            Fetched::Missing => return Err(self.no_backup(id)),
            Fetched::TooLong => "it is longer than any manifest",
            Fetched::Found(bytes) => match self.compute(move || Manifest::parse(&bytes)).await {
                Ok((found, manifest)) if found == id => return Ok(manifest),
                Ok(_) => "it is the manifest of another backup",
                Err(Unreadable::Damaged(cause)) => cause,
                Err(Unreadable::Newer(why)) => {
                    let message = format!("cannot read backup {id} in {}: {why}", self.storage);
                    return Err(Error::new(ErrorKind::Unsupported, message));
                }
            },
        };
        Err(self.damage(Area::Manifests, &name, cause))
    }

    /// Reads an object, checks it, and hands it to `then` on a thread that may block.
    pub(super) async fn fetch<T: Send + 'static>(
        self: Arc<Self>,
        object: Object,
        then: impl FnOnce(Buffer) -> T + Send + 'static,
    ) -> Result<T> {
        self.pace(object.len).await?;
        let name = object.name();
        let fetched = self.storage.get(Area::Objects, &name, object.len, &self.pool).await?;
        let check = move || match fetched {
            Fetched::Found(bytes) if Object::of(&bytes) == object => Ok(then(bytes)),
            Fetched::Found(_) | Fetched::TooLong => Err("the object does not match its hash"),
            Fetched::Missing => Err("the object is missing"),
        };
        let checked = self.compute(check).await;
        self.progress.advance(object.len);
        checked.map_err(|cause| self.damage(Area::Objects, &name, cause))
    }

    /// Fails if backup `id` has been deleted, since its objects then go without being damaged.
    pub(super) async fn check_listed(&self, id: BackupId) -> Result<()> {
        if self.ids().await?.contains(&id) { Ok(()) } else { Err(self.no_backup(id)) }
    }
}

/// Work on a few objects at once, whose results come in order.
#[derive(Debug)]
pub(super) struct Flight<T>(VecDeque<Task<Result<T>>>);

impl<T: Send + 'static> Flight<T> {
    pub(super) fn new() -> Self {
        Self(VecDeque::new())
    }

    pub(super) fn is_full(&self) -> bool {
        self.0.len() >= IN_FLIGHT
    }

    pub(super) fn start(
        &mut self,
        job: &Job,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) {
        self.0.push_back(job.disk.spawn_task(work));
    }

    /// Starts as much of `work` as there is room for, and gives the oldest result.
    pub(super) async fn next<F: Future<Output = Result<T>> + Send + 'static>(
        &mut self,
        job: &Job,
        work: &mut impl Iterator<Item = F>,
    ) -> Option<Result<T>> {
        work.take(IN_FLIGHT - self.0.len()).for_each(|work| self.start(job, work));
        self.oldest().await
    }

    pub(super) async fn oldest(&mut self) -> Option<Result<T>> {
        Some(self.0.pop_front()?.await)
    }
}

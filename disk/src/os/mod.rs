//! The two real drivers. They differ only in how started writes and syncs reach the kernel.

mod device;
mod directory;
mod file;
mod lock;
mod map;
mod operation;
mod owner;
mod permissions;
mod pool;
mod ring;
mod route;
mod runtime;
mod timer;
#[cfg_attr(target_env = "musl", path = "no_uring.rs")]
mod uring;

use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock, Weak};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use rustix::fs::{AtFlags, RenameFlags};

use crate::anchor::Anchor;
use crate::{
    Driver, DriverKind, Entry, File, Io, Job, Lane, Metadata, Open, Readers, Waiter, Watcher,
};
use device::Device;
use directory::{At, describe_open};
use ring::Request;
use route::Route;
use runtime::Runtime;

#[derive(Debug)]
pub(crate) struct Os {
    route: Route,
    /// Absent until a path has said which.
    device: Option<&'static Device>,
    anchor: Option<Arc<Anchor<OwnedFd>>>,
}

impl Os {
    pub(crate) fn new(io: Io) -> io::Result<Self> {
        let runtime = Runtime::current();
        let started = runtime.timer.start();
        started.map_err(|e| io::Error::new(e.kind(), format!("cannot start a thread: {e}")))?;
        let route = match io {
            Io::Blocking => Route::Plain,
            Io::Uring => runtime.common.ring.prove().map(|()| Route::Ring)?,
            Io::Auto => match runtime.common.ring.prove() {
                Ok(()) => Route::Mixed,
                Err(error) => {
                    tracing::warn!(%error, "using plain system calls");
                    Route::Plain
                }
            },
        };
        Ok(Self { route, device: None, anchor: None })
    }

    fn device(&self) -> &'static Device {
        self.device.unwrap_or_else(|| &Runtime::current().common)
    }

    fn at(&self, path: &Path) -> io::Result<At> {
        At::resolve(self.anchor.as_deref(), path)
    }

    fn absolute(&self, path: &Path) -> io::Result<PathBuf> {
        let within = self.anchor.as_ref().and_then(|anchor| anchor.absolute(path));
        within.map_or_else(|| std::path::absolute(path), Ok)
    }

    fn on(&self, device: u64, anchor: Option<Arc<Anchor<OwnedFd>>>) -> Arc<dyn Driver> {
        let device = Some(Runtime::current().device(device));
        Arc::new(Self { route: self.route, device, anchor })
    }

    fn set_timer(&self, delay: Duration, lane: Lane, job: Job, waiter: Option<Waiter>) {
        let driver = Self { anchor: None, ..*self };
        Runtime::current().timer.after(delay, Box::new(move || driver.spawn(lane, job)), waiter);
    }
}

impl Driver for Os {
    fn kind(&self) -> DriverKind {
        if self.route == Route::Plain { DriverKind::Blocking } else { DriverKind::Uring }
    }

    fn near(&self, path: &Path) -> Option<Arc<dyn Driver>> {
        // Whoever works on the path meets any error again.
        let mut above = path.ancestors().chain([Path::new(".")]);
        let found = above.find_map(|path| self.metadata(path).ok())?;
        Some(self.on(found.device, self.anchor.clone()))
    }

    fn enter(&self, path: &Path) -> io::Result<Option<Arc<dyn Driver>>> {
        let dir = self.at(path)?.open_dir()?;
        let found = describe_open(&dir)?;
        // The name may have been given to another between its check and the open.
        if self.anchor.as_ref().is_some_and(|anchor| anchor.expects_other(path, found.id())) {
            return Err(crate::anchor::displaced());
        }
        let anchor = Arc::new(Anchor::new(path, self.absolute(path)?, dir));
        Ok(Some(self.on(found.device, Some(anchor))))
    }

    fn enter_by_name(&self, path: &Path, found: &Metadata) -> Option<Arc<dyn Driver>> {
        let anchor = self.anchor.as_ref()?.share(path, found.id())?;
        Some(self.on(found.device, Some(Arc::new(anchor))))
    }

    fn leave(&self) {
        self.anchor.iter().for_each(|anchor| anchor.leave());
    }

    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        self.at(path)?.locate(self.absolute(path)?)
    }

    fn watch(&self, watcher: Weak<dyn Watcher>) {
        self.device().watch(watcher);
    }

    fn is_inherited(&self) -> bool {
        self.device.is_some_and(Device::is_inherited)
    }

    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(file::OsFile::open(&self.at(path)?, how, self.route, self.device())?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        let at = self.at(path)?;
        owner::Gift::at(&at)?.map_or_else(|| at.create_dir(), |gift| gift.create_dir())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        self.at(path)?.list()
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        self.at(path)?.metadata()
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.at(from)?, self.at(to)?);
        Ok(rustix::fs::renameat(from.dir(), &from.path, to.dir(), &to.path)?)
    }

    fn exchange(&self, a: &Path, b: &Path) -> io::Result<()> {
        let (a, b) = (self.at(a)?, self.at(b)?);
        Ok(rustix::fs::renameat_with(a.dir(), &a.path, b.dir(), &b.path, RenameFlags::EXCHANGE)?)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        let (from, to) = (self.at(from)?, self.at(to)?);
        Ok(rustix::fs::linkat(from.dir(), &from.path, to.dir(), &to.path, AtFlags::empty())?)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let at = self.at(path)?;
        Ok(rustix::fs::unlinkat(at.dir(), &at.path, AtFlags::empty())?)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        let at = self.at(path)?;
        Ok(rustix::fs::unlinkat(at.dir(), &at.path, AtFlags::REMOVEDIR)?)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let dir = self.at(path)?.open_dir()?;
        Ok(rustix::io::retry_on_intr(|| rustix::fs::fsync(&dir))?)
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        self.at(path)?.free_space()
    }

    fn readers(&self, path: &Path) -> io::Result<Readers> {
        permissions::readers(&self.at(path)?)
    }

    fn restrict(&self, path: &Path, readers: Readers) -> io::Result<()> {
        permissions::restrict(&self.at(path)?, readers)
    }

    fn spawn(&self, lane: Lane, mut job: Job) {
        let device = self.device();
        if device.is_inherited() {
            // Running it, or dropping what it holds, would act on the parent's store.
            return std::mem::forget(job);
        }
        if lane == Lane::Io && self.route.rings_job(device) {
            match device.ring.send(Request::Run(job)) {
                Err(Request::Run(refused)) => job = refused,
                _ => return,
            }
        }
        device.pool(lane).push(job);
    }

    fn spawn_after(&self, delay: Duration, lane: Lane, job: Job) {
        self.set_timer(delay, lane, job, None);
    }

    fn spawn_after_for(&self, delay: Duration, lane: Lane, job: Job, waiter: Waiter) {
        self.set_timer(delay, lane, job, Some(waiter));
    }

    fn wait(&self, poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while poll(&mut Context::from_waker(&waker)).is_pending() {
            thread::park();
        }
    }

    fn linger(&self, patience: Duration, ready: &dyn Fn() -> bool) -> Duration {
        let began = Instant::now();
        // A job for the pool finds another thread, but a ring has only this one.
        let in_pool = self.device().io.may_linger();
        while (in_pool || uring::may_linger()) && !ready() && began.elapsed() < patience {
            // Those that it waits for may need this very processor.
            thread::yield_now();
        }
        began.elapsed()
    }

    fn in_job(&self) -> bool {
        pool::is_library_thread() || self.is_inherited()
    }

    fn sleep(&self, time: Duration) {
        thread::sleep(time);
    }

    fn now(&self) -> Duration {
        static START: LazyLock<Instant> = LazyLock::new(Instant::now);
        START.elapsed()
    }

    fn random(&self) -> u64 {
        let mut bytes = [0; 8];
        let flags = rustix::rand::GetRandomFlags::empty();
        // Up to 256 bytes are never returned in part, and the call exists since Linux 3.17.
        rustix::io::retry_on_intr(|| rustix::rand::getrandom(&mut bytes, flags))
            .expect("the kernel provides getrandom");
        u64::from_ne_bytes(bytes)
    }

    fn process_id(&self) -> u32 {
        std::process::id()
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

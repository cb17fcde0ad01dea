//! The two real drivers. They differ only in how started writes and syncs reach the kernel.

mod file;
mod lock;
mod map;
mod pool;
mod route;
mod timer;
mod uring;

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::fs::{CWD, Mode, OFlags, RenameFlags};

use crate::{Driver, DriverKind, Entry, File, FileKind, Job, Lane, Metadata, Open};
use route::Route;
use uring::Ring;

#[derive(Debug)]
pub(crate) struct Os {
    route: Route,
}

impl Os {
    pub(crate) fn blocking() -> Self {
        Self { route: Route::Plain }
    }

    pub(crate) fn uring() -> io::Result<Self> {
        Ok(Self { route: Route::Ring(Ring::shared()?) })
    }

    pub(crate) fn mixed() -> io::Result<Self> {
        Ok(Self { route: Route::Mixed(Ring::shared()?) })
    }
}

impl Driver for Os {
    fn kind(&self) -> DriverKind {
        if matches!(self.route, Route::Plain) { DriverKind::Blocking } else { DriverKind::Uring }
    }

    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(file::OsFile::open(path, how, self.route)?))
    }

    fn create_dir(&self, path: &Path) -> io::Result<()> {
        fs::create_dir(path)
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(path)? {
            let entry = entry?;
            match entry.file_type() {
                Ok(kind) => entries.push(Entry { name: entry.file_name(), kind: kind_of(kind) }),
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => return Err(error),
            }
        }
        entries.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        fs::metadata(path).map(describe)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn exchange(&self, a: &Path, b: &Path) -> io::Result<()> {
        Ok(rustix::fs::renameat_with(CWD, a, CWD, b, RenameFlags::EXCHANGE)?)
    }

    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::hard_link(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        fs::File::from(rustix::fs::open(path, flags, Mode::empty())?).sync_all()
    }

    fn free_space(&self, path: &Path) -> io::Result<u64> {
        let stats = rustix::fs::statvfs(path)?;
        Ok(stats.f_bavail.saturating_mul(stats.f_frsize))
    }

    fn spawn(&self, lane: Lane, job: Job) {
        match (lane == Lane::Io).then(|| self.route.ring_for_job()).flatten() {
            Some(ring) => ring.run(job),
            None => pool::spawn(lane, job),
        }
    }

    fn spawn_after(&self, delay: Duration, lane: Lane, job: Job) {
        let driver = Self { route: self.route };
        timer::after(delay, Box::new(move || driver.spawn(lane, job)), None);
    }

    fn spawn_after_for(&self, delay: Duration, lane: Lane, job: Job, waiter: crate::Waiter) {
        let driver = Self { route: self.route };
        timer::after(delay, Box::new(move || driver.spawn(lane, job)), Some(waiter));
    }

    fn wait(&self, poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>) {
        let waker = Waker::from(Arc::new(Unpark(thread::current())));
        while poll(&mut Context::from_waker(&waker)).is_pending() {
            thread::park();
        }
    }

    fn linger(&self, patience: Duration, ready: &dyn Fn() -> bool) -> Duration {
        let began = Instant::now();
        if pool::may_linger() {
            while !ready() && began.elapsed() < patience {
                // Those that it waits for may need this very processor.
                thread::yield_now();
            }
        }
        began.elapsed()
    }

    fn in_job(&self) -> bool {
        pool::is_library_thread()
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

fn kind_of(kind: fs::FileType) -> FileKind {
    if kind.is_file() {
        FileKind::File
    } else if kind.is_dir() {
        FileKind::Directory
    } else if kind.is_symlink() {
        FileKind::Symlink
    } else {
        FileKind::Special
    }
}

fn describe(found: fs::Metadata) -> Metadata {
    Metadata {
        kind: kind_of(found.file_type()),
        len: found.len(),
        links: found.nlink(),
        device: found.dev(),
        inode: found.ino(),
        modified: i128::from(found.mtime()) * 1_000_000_000 + i128::from(found.mtime_nsec()),
    }
}

//! What a driver provides: directories, threads, time and randomness.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll};
use std::time::{Duration, SystemTime};
use std::{fmt, io};

use crate::{File, Open, Readers};

/// Work for a library thread.
pub type Job = Box<dyn FnOnce() + Send>;

/// Whoever a timer is set for.
pub type Waiter = Weak<dyn Send + Sync>;

/// Looks whether its files are still where they belong.
pub trait Watcher: Send + Sync {
    /// May block.
    fn look(self: Arc<Self>);
}

/// Which set of threads runs a job. Lanes keep slow work from delaying commits, and each device
/// has lanes of its own, so that one which stalls delays no other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Lane {
    /// Starts writes and hears their completions. Never blocks.
    Io,
    /// Short blocking work that a commit or a close may be waiting for.
    Commit,
    /// Reads on behalf of async callers.
    Read,
    /// Short blocking work that nothing urgent waits for: zero-filling, deleting.
    Chore,
    /// Opening, and pieces of long work: hashing, copying, scrubbing.
    Bulk,
    /// Polls long-lived futures. Never blocks.
    Task,
    /// Checking a whole segment, which may take seconds.
    Scan,
    /// Finding out which device holds a path. All devices share this one.
    Lookup,
}

/// Which driver is at work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DriverKind {
    /// io_uring, through tokio-uring.
    Uring,
    /// Plain system calls on a thread pool.
    Blocking,
    /// A simulation.
    Simulated,
}

impl fmt::Display for DriverKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Uring => "uring",
            Self::Blocking => "blocking",
            Self::Simulated => "simulated",
        })
    }
}

/// What a name refers to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A regular file.
    File,
    /// A directory.
    Directory,
    /// A symbolic link.
    Symlink,
    /// A device, socket or pipe.
    Special,
}

/// One name in a directory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The name, without its directory.
    pub name: OsString,
    /// What it is. Links are not followed.
    pub kind: FileKind,
}

/// What the file system knows of a file or directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Metadata {
    /// What it is.
    pub kind: FileKind,
    /// Its length in bytes.
    pub len: u64,
    /// How many names it has.
    pub links: u64,
    /// The file system that holds it.
    pub device: u64,
    /// Its number within that file system.
    pub inode: u64,
    /// When its contents last changed, in nanoseconds since 1970.
    pub modified: i128,
}

/// Tells a file or directory from all others, for as long as it is open.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileId {
    device: u64,
    inode: u64,
}

impl Metadata {
    /// Which file this is.
    pub fn id(&self) -> FileId {
        FileId { device: self.device, inode: self.inode }
    }
}

/// The operations behind a [`Disk`](crate::Disk).
///
/// Calls block. A change to a directory may be lost at a power cut until
/// [`sync_dir`](Self::sync_dir) has returned for that directory.
pub trait Driver: fmt::Debug + Send + Sync {
    /// Which driver this is.
    fn kind(&self) -> DriverKind;

    // The defaults of the next six suit a driver with one device, whose directories never move.

    /// The same driver on the threads of the device that holds `path`, or would if it were made.
    /// Nothing, if this one serves.
    fn near(&self, _path: &Path) -> Option<Arc<dyn Driver>> {
        None
    }
    /// Opens the directory at `path`. The driver that this gives resolves every path that starts
    /// with `path` from that directory, wherever it is by then, and runs on its device's threads.
    /// Nothing, if this one serves.
    fn enter(&self, path: &Path) -> io::Result<Option<Arc<dyn Driver>>> {
        self.metadata(path).map(|_| None)
    }
    /// Like [`enter`](Self::enter) for the directory `found`, at no cost in descriptors, if this
    /// driver has entered one above it. Calls then fail with `StaleNetworkFileHandle` unless it is
    /// still at `path`. A file in it must stay open, so that its number stays its own.
    fn enter_by_name(&self, _path: &Path, _found: &Metadata) -> Option<Arc<dyn Driver>> {
        None
    }
    /// Closes the directory that was entered. Calls on paths within it fail from then on.
    fn leave(&self) {}
    /// An absolute path by which other code reaches, just now, the directory that `path` means to
    /// this driver.
    fn locate(&self, path: &Path) -> io::Result<PathBuf> {
        std::path::absolute(path)
    }
    /// For as long as `watcher` lives, has it look within a second of any change to a name. The
    /// real drivers do that by having it look regularly.
    fn watch(&self, _watcher: Weak<dyn Watcher>) {}
    /// Whether this process was forked from the one that entered the directory. No job runs then.
    fn is_inherited(&self) -> bool {
        false
    }

    /// Opens or creates a regular file.
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>>;
    /// Creates one directory. Fails if the name is taken.
    fn create_dir(&self, path: &Path) -> io::Result<()>;
    /// The names in a directory, sorted.
    fn list(&self, path: &Path) -> io::Result<Vec<Entry>>;
    /// Describes `path`, following links.
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    /// Renames atomically, replacing a file or an empty directory at `to`.
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Swaps two existing names atomically.
    fn exchange(&self, a: &Path, b: &Path) -> io::Result<()>;
    /// Gives the file at `from` the further name `to`.
    fn hard_link(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a name. The contents last while the file is open or mapped.
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes an empty directory.
    fn remove_dir(&self, path: &Path) -> io::Result<()>;
    /// Makes the directory's names durable.
    fn sync_dir(&self, path: &Path) -> io::Result<()>;
    /// The bytes that an ordinary user may still write on the file system of `path`.
    fn free_space(&self, path: &Path) -> io::Result<u64>;
    /// Whom the permissions of `path` itself let in. The default suits a driver without users.
    fn readers(&self, _path: &Path) -> io::Result<Readers> {
        Ok(Readers::Anyone)
    }
    /// Takes all permissions on `path` from others than `readers`. It never gives any.
    fn restrict(&self, _path: &Path, _readers: Readers) -> io::Result<()> {
        Ok(())
    }

    /// Runs `job` on a thread of `lane`, never within this call.
    fn spawn(&self, lane: Lane, job: Job);
    /// Runs `job` on a thread of `lane` once `delay` has passed.
    fn spawn_after(&self, delay: Duration, lane: Lane, job: Job);
    /// Like [`spawn_after`](Self::spawn_after), but the job may be dropped once `waiter` is gone,
    /// so that timeouts which never strike do not pile up.
    fn spawn_after_for(&self, delay: Duration, lane: Lane, job: Job, _waiter: Waiter) {
        self.spawn_after(delay, lane, job);
    }
    /// Calls `poll` until it is ready, sleeping until its waker is woken in between.
    fn wait(&self, poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>);
    /// Keeps a completion's thread awake until `ready` says so, for at most `patience`, unless
    /// other work needs the thread. Returns how long it took, which on a busy processor is longer.
    fn linger(&self, _patience: Duration, _ready: &dyn Fn() -> bool) -> Duration {
        Duration::ZERO
    }
    /// Whether the caller must not [`wait`](Self::wait): it is a job or a completion, or this driver
    /// is inherited.
    fn in_job(&self) -> bool;
    /// Blocks for a while. Allowed in a job.
    fn sleep(&self, time: Duration);
    /// Monotonic time, from an arbitrary start.
    fn now(&self) -> Duration;
    /// The time of day, which may step either way.
    fn clock(&self) -> SystemTime {
        SystemTime::now()
    }
    /// 64 unpredictable bits.
    fn random(&self) -> u64;
    /// The number of the calling process.
    fn process_id(&self) -> u32;
}

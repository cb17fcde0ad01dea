//! A disk and an empty directory on it.

use std::io::{self, Write as _};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard};
use std::task::{Poll, Waker};

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::Sim;
use cairnlog_disk::{AlignedBuf, Completion, Disk, File, Io, Open, Write};
use rustix::fs::{CWD, FileType, Mode};
use tempfile::TempDir;

/// Held exclusively around a child process, which at first shares every descriptor and its locks.
pub(crate) static DESCRIPTORS: RwLock<()> = RwLock::new(());

pub(crate) struct Rig {
    pub(crate) disk: Disk,
    dir: PathBuf,
    ground: Ground,
}

enum Ground {
    Real { _dir: TempDir, _no_child: RwLockReadGuard<'static, ()> },
    Simulated(Sim),
}

/// Says so past the test harness, which would swallow `eprintln!`.
pub(crate) fn skip(why: impl std::fmt::Display) {
    let test = std::thread::current();
    _ = writeln!(io::stderr(), "SKIPPED {}: {why}", test.name().unwrap_or("a test"));
}

impl Rig {
    pub(crate) fn real(io: Io) -> Option<Self> {
        let disk = Disk::new(io).map_err(skip).ok()?;
        // The system's temporary directory is often tmpfs, which is not a disk.
        let dir = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let _no_child = DESCRIPTORS.read().unwrap_or_else(PoisonError::into_inner);
        Some(Self { disk, dir: dir.path().into(), ground: Ground::Real { _dir: dir, _no_child } })
    }

    pub(crate) fn simulated(sim: Sim) -> Self {
        sim.create_dir_all("/test").unwrap();
        Self { disk: sim.process(), dir: "/test".into(), ground: Ground::Simulated(sim) }
    }

    pub(crate) fn is_on_overlayfs(&self) -> bool {
        matches!(self.ground, Ground::Real { .. })
            && rustix::fs::statfs(&self.dir).unwrap().f_type == libc::OVERLAYFS_SUPER_MAGIC
    }

    /// Whether the file system can say that a file has only one user.
    pub(crate) fn can_tell_users(&self) -> bool {
        let known = [libc::EXT4_SUPER_MAGIC, libc::XFS_SUPER_MAGIC, libc::BTRFS_SUPER_MAGIC];
        matches!(self.ground, Ground::Simulated(_))
            || known.contains(&rustix::fs::statfs(&self.dir).unwrap().f_type)
                && std::fs::read("/proc/sys/fs/leases-enable").is_ok_and(|it| it == b"1\n")
    }

    pub(crate) fn at(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    pub(crate) fn open(&self, name: &str, how: Open) -> io::Result<Arc<dyn File>> {
        self.disk.open(&self.at(name), how)
    }

    pub(crate) fn file(&self, name: &str, bytes: &[u8]) -> Arc<dyn File> {
        let file = self.open(name, Open::CREATE_NEW).unwrap();
        file.write_all_at(bytes, 0).unwrap();
        file
    }

    pub(crate) fn dir(&self, name: &str) {
        self.disk.create_dir(&self.at(name)).unwrap();
    }

    pub(crate) fn read(&self, name: &str) -> Vec<u8> {
        contents(&*self.open(name, Open::READ).unwrap())
    }

    pub(crate) fn names(&self, name: &str) -> Vec<String> {
        let entries = self.disk.list(&self.at(name)).unwrap();
        entries.into_iter().map(|entry| entry.name.into_string().unwrap()).collect()
    }

    pub(crate) fn symlink(&self, target: &str, link: &str) {
        match &self.ground {
            Ground::Real { .. } => std::os::unix::fs::symlink(target, self.at(link)).unwrap(),
            Ground::Simulated(sim) => sim.symlink(target, self.at(link)).unwrap(),
        }
    }

    pub(crate) fn pipe(&self, name: &str) {
        let (path, mode) = (self.at(name), Mode::from_raw_mode(0o600));
        match &self.ground {
            Ground::Real { .. } => rustix::fs::mknodat(CWD, path, FileType::Fifo, mode, 0).unwrap(),
            Ground::Simulated(sim) => sim.special(path).unwrap(),
        }
    }
}

pub(crate) fn p(path: &str) -> &Path {
    Path::new(path)
}

pub(crate) fn contents(file: &dyn File) -> Vec<u8> {
    let mut bytes = vec![0xee; file.metadata().unwrap().len as usize];
    assert_eq!(file.read_full_at(&mut bytes, 0).unwrap(), bytes.len());
    bytes
}

/// The `errno` of a call that must have failed.
#[track_caller]
pub(crate) fn errno<T>(result: io::Result<T>) -> i32 {
    result.err().expect("the call fails").raw_os_error().expect("the error has a number")
}

#[track_caller]
pub(crate) fn kind<T>(result: io::Result<T>) -> io::ErrorKind {
    result.err().expect("the call fails").kind()
}

pub(crate) fn filled(byte: u8, len: usize) -> AlignedBuf {
    let mut buf = AlignedBuf::zeroed(len);
    buf.fill(byte);
    buf
}

/// A value that a job or a completion sends.
pub(crate) struct Reply<T>(Arc<Mutex<(Option<T>, Option<Waker>)>>);

impl<T: Send + 'static> Reply<T> {
    pub(crate) fn new() -> (impl FnOnce(T) + Send + 'static, Self) {
        let shared = Arc::new(Mutex::new((None, None::<Waker>)));
        let reply = Self(shared.clone());
        let send = move |value| {
            let (_, waker) = std::mem::replace(&mut *shared.lock().unwrap(), (Some(value), None));
            waker.into_iter().for_each(Waker::wake);
        };
        (send, reply)
    }

    pub(crate) fn has_come(&self) -> bool {
        self.0.lock().unwrap().0.is_some()
    }

    pub(crate) fn wait(self, disk: &Disk) -> T {
        disk.block_on(std::future::poll_fn(|cx| {
            let mut shared = self.0.lock().unwrap();
            shared.1 = Some(cx.waker().clone());
            shared.0.take().map_or(Poll::Pending, Poll::Ready)
        }))
    }
}

pub(crate) type Outcome = Reply<io::Result<()>>;

fn started(start: impl FnOnce(Completion)) -> Outcome {
    let (send, reply) = Reply::new();
    start(Box::new(send));
    reply
}

pub(crate) fn start_write(
    file: &Arc<dyn File>,
    buf: AlignedBuf,
    offset: u64,
    sync: bool,
) -> Outcome {
    started(|done| file.clone().start_write(Write { buf, offset, sync }, done))
}

pub(crate) fn start_sync(file: &Arc<dyn File>) -> Outcome {
    started(|done| file.clone().start_sync(done))
}

pub(crate) fn start_write_through(file: &Arc<dyn File>, buf: AlignedBuf, offset: u64) -> Outcome {
    started(|done| file.clone().start_write_through(buf, offset, done))
}

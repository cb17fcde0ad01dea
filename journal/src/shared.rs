//! What all handles on one open journal share.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cairnlog_base::lock::LockFile;
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Disk;
use event_listener::Event;

use crate::format::op::Op;
use crate::log::Log;
use crate::read::{Pins, Tail, Watches};
use crate::write::Writer;
use crate::{OpenReport, Options};

#[derive(Debug)]
pub(crate) struct Shared {
    /// It has entered `dir`.
    pub(crate) disk: Disk,
    /// As it was given.
    pub(crate) dir: PathBuf,
    pub(crate) absolute_dir: PathBuf,
    pub(crate) options: Options,
    pub(crate) report: OpenReport,
    /// Never held across I/O.
    core: Mutex<Core>,
    /// Rung when readers may see more, or the journal fails or closes.
    pub(crate) visible: Event,
    /// Rung when background work has got further.
    pub(crate) progressed: Event,
}

#[derive(Debug)]
pub(crate) struct Core {
    /// Everything accepted, durable or not.
    pub(crate) log: Log,
    /// The log's records before this are durable.
    pub(crate) durable_end: u64,
    pub(crate) tail: Tail,
    pub(crate) watches: Watches,
    /// Idle in a read-only journal.
    pub(crate) writer: Writer,
    /// Idle in a writable journal.
    pub(crate) pins: Pins,
    pub(crate) lock_file: Option<Arc<LockFile>>,
    /// What has stopped the journal for good.
    pub(crate) failure: Option<Error>,
    pub(crate) life: Life,
}

/// A journal's directory.
#[derive(Debug)]
pub(crate) struct Home {
    pub(crate) disk: Disk,
    pub(crate) dir: PathBuf,
    pub(crate) absolute_dir: PathBuf,
}

#[derive(Clone, Debug)]
pub(crate) enum Life {
    Open,
    Closing,
    Closed(Result<()>),
}

/// Locks a mutex. What it guards is consistent between statements, so a panic elsewhere is no
/// reason to add another.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Shared {
    pub(crate) fn new(
        Home { disk, dir, absolute_dir }: Home,
        options: Options,
        report: OpenReport,
        log: Log,
        writer: Writer,
        lock_file: Option<LockFile>,
    ) -> Arc<Self> {
        let core = Mutex::new(Core {
            durable_end: log.state.next,
            tail: Tail::new(&options),
            watches: Watches::default(),
            pins: Pins::default(),
            lock_file: lock_file.map(Arc::new),
            failure: None,
            life: Life::Open,
            writer,
            log,
        });
        let (visible, progressed) = Default::default();
        Arc::new(Self { disk, dir, absolute_dir, options, report, core, visible, progressed })
    }

    pub(crate) fn core(&self) -> MutexGuard<'_, Core> {
        lock(&self.core)
    }

    /// Refuses a forked child. Its copy of the state goes stale, and it has none of the threads.
    pub(crate) fn check_process(&self) -> Result<()> {
        let message = "the journal was opened before this process was forked";
        if self.disk.is_inherited() { Err(Error::new(ErrorKind::Closed, message)) } else { Ok(()) }
    }

    pub(crate) fn ring_all(&self) {
        self.visible.notify(usize::MAX);
        self.progressed.notify(usize::MAX);
    }
}

impl Core {
    /// Applies an operation to the log as [`Log::apply`] does, and tells readers what it drops.
    pub(crate) fn apply(&mut self, op: &Op, records: &[u8], offset: usize) -> usize {
        let kept = match *op {
            Op::Cut { next, .. } => Some(next),
            Op::Reset { .. } => Some(0),
            Op::Compact { first, .. } if first > self.log.state.next => Some(0),
            _ => None,
        };
        if let Some(kept) = kept {
            self.durable_end = self.durable_end.min(kept);
            self.tail.cut(kept);
            self.writer.pipeline.cut(kept);
        }
        self.watches.tell(op);
        self.log.apply(op, records, offset)
    }

    pub(crate) fn is_open(&self) -> bool {
        matches!(self.life, Life::Open)
    }

    pub(crate) fn check_open(&self) -> Result<()> {
        match self.life {
            Life::Open => Ok(()),
            _ => Err(Error::new(ErrorKind::Closed, "the journal is closed")),
        }
    }

    pub(crate) fn check_sound(&self) -> Result<()> {
        self.failure.as_ref().map_or(Ok(()), |cause| {
            Err(cause.wrap(ErrorKind::Failed, "the journal has failed and must be reopened"))
        })
    }
}

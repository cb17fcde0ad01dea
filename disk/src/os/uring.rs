//! One ring, driven by tokio-uring on a thread of its own.

use std::cell::OnceCell;
use std::io;
use std::marker::PhantomData;
use std::os::fd::AsRawFd;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak, mpsc};

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{cqueue, opcode, squeue};
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_uring::{OneshotOutputTransform, UnsubmittedOneshot};

use super::operation::{Covers, Operation};
use super::pool;
use super::ring::Request;
use crate::Write;

const ENTRIES: u32 = 256;
const LONGEST_WRITE: usize = 1 << 30;

thread_local! {
    /// Set on a ring's thread.
    static LOAD: OnceCell<Weak<Load>> = const { OnceCell::new() };
}

/// Whether the caller is a ring's thread, and that ring has no request but the caller's.
pub(super) fn may_linger() -> bool {
    LOAD.with(|load| load.get().is_some_and(|load| load.strong_count() == 2))
}

/// The way to a ring's thread, which ends when this is dropped. That must wait until it is not
/// [busy](Self::is_busy), or the kernel would be left with buffers that are freed.
pub(super) struct Server {
    /// Bounded by its callers: each journal has only a few operations under way.
    requests: UnboundedSender<(Request, Arc<Load>)>,
    /// Each request under way has a clone.
    load: Arc<Load>,
}

struct Load {
    /// One for each operation in the ring. tokio-uring panics if the ring is full and the kernel
    /// takes none of it.
    slots: Semaphore,
    /// Whether a nudge is on its way. They must not pile up behind a stalled thread.
    nudged: AtomicBool,
}

impl Server {
    pub(super) fn launch() -> io::Result<Self> {
        let (requests, inbox) = unbounded_channel();
        let (report, launched) = mpsc::channel();
        let load = Arc::new(Load { slots: Semaphore::new(ENTRIES as usize), nudged: false.into() });
        let watched = Arc::downgrade(&load);
        pool::start_thread("cairnlog-uring", move || {
            LOAD.with(|load| _ = load.set(watched));
            // `tokio_uring::start` would panic where this returns an error.
            let runtime = probe()
                .and_then(|()| tokio_uring::Runtime::new(tokio_uring::builder().entries(ENTRIES)));
            match runtime {
                Ok(runtime) => {
                    _ = report.send(Ok(()));
                    runtime.block_on(serve(inbox));
                }
                Err(error) => _ = report.send(Err(error)),
            }
        })?;
        launched.recv().map_err(io::Error::other)??;
        Ok(Self { requests, load })
    }

    /// Gives `request` back if the thread has died.
    pub(super) fn send(&self, request: Request) -> Result<(), Request> {
        self.requests.send((request, Arc::clone(&self.load))).map_err(|refused| refused.0.0)
    }

    pub(super) fn is_busy(&self) -> bool {
        Arc::strong_count(&self.load) > 1
    }

    /// Wakes the thread, which then submits what the kernel did not take before.
    pub(super) fn nudge(&self) {
        if !self.load.nudged.swap(true, Relaxed) {
            _ = self.send(Request::Nudge);
        }
    }
}

/// Checks that a ring can be made and entered, since a sandbox may forbid either call, and that
/// it has the plain write operation, which came with this feature in Linux 5.6.
fn probe() -> io::Result<()> {
    let ring = tokio_uring::uring_builder().build(2)?;
    // tokio-uring leaks its other descriptors if the ring's own is the one too many.
    let spare = [(); 8].map(|()| rustix::event::eventfd(0, rustix::event::EventfdFlags::CLOEXEC));
    spare.into_iter().try_for_each(|descriptor| descriptor.map(drop))?;
    if !ring.params().is_feature_rw_cur_pos() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.6 or later"));
    }
    ring.submit().map(drop)
}

async fn serve(mut inbox: UnboundedReceiver<(Request, Arc<Load>)>) {
    while let Some((request, load)) = inbox.recv().await {
        match request {
            Request::Run(job) => pool::run_contained(job),
            Request::Nudge => load.nudged.store(false, Relaxed),
            Request::Start(mut operation) => {
                tokio_uring::spawn(async move {
                    let _slot = load.slots.acquire().await;
                    match perform(&mut operation).await {
                        Ok(Ringed::Declined) => operation.run_plainly(),
                        outcome => operation.complete(outcome.map(drop)),
                    }
                });
            }
        }
    }
}

/// How far the ring took an operation that has not failed.
enum Ringed {
    Done,
    /// It lacked a kernel thread, memory or a flag. Plain calls may do without.
    Declined,
}

/// Whether the kernel gave up on an operation before the device saw it.
fn was_not_begun(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EAGAIN))
}

/// Gives an entry's result, and back what the kernel was lent for it.
struct Lent<T>(PhantomData<T>);

impl<T> OneshotOutputTransform for Lent<T> {
    type StoredData = T;
    type Output = (io::Result<usize>, T);

    fn transform_oneshot_output(self, lent: T, cqe: cqueue::Entry) -> Self::Output {
        let result = cqe.result();
        (usize::try_from(result).map_err(|_| io::Error::from_raw_os_error(-result)), lent)
    }
}

/// Submits an entry of our own making, since tokio-uring's files close their descriptor and its
/// writes take no flags. All memory that `entry` points to must be owned by `lent`, and not move
/// with it: tokio-uring keeps that until the kernel is done, even if this future is dropped.
async fn submit<T: Unpin + 'static>(entry: squeue::Entry, lent: T) -> (io::Result<usize>, T) {
    UnsubmittedOneshot::new(lent, Lent(PhantomData), entry).submit().await
}

/// Leaves in `operation` what is still to be done. It keeps the descriptor open meanwhile.
async fn perform(operation: &mut Operation) -> io::Result<Ringed> {
    let fd = Fd(operation.file().file.as_raw_fd());
    if let Some(Write { mut buf, offset, sync }) = operation.write.take() {
        // The ring would take the highest offset to mean the descriptor's position.
        if i64::try_from(offset).is_err() {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let (is_through, mut done) = (operation.covers == Covers::OwnWrite, 0);
        while done < buf.len() {
            let len = (buf.len() - done).min(LONGEST_WRITE) as u32;
            let entry = opcode::Write::new(fd, buf[done..].as_ptr(), len)
                .offset(offset + done as u64)
                .rw_flags(if is_through { libc::RWF_DSYNC } else { 0 });
            let written;
            (written, buf) = submit(entry.build(), buf).await;
            match written {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(n) => done += n,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Unlike a sync, a write can always be repeated.
                Err(error)
                    if was_not_begun(&error)
                        || matches!(
                            error.raw_os_error(),
                            Some(libc::ENOMEM | libc::EOPNOTSUPP)
                        ) =>
                {
                    operation.write = Some(Write { buf, offset, sync });
                    return Ok(Ringed::Declined);
                }
                Err(error) => return Err(error),
            }
        }
        if is_through || !sync {
            return Ok(Ringed::Done);
        }
    }
    match submit(opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(), ()).await.0 {
        Err(error) if was_not_begun(&error) => Ok(Ringed::Declined),
        synced => synced.map(|_| Ringed::Done),
    }
}

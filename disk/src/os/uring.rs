//! One ring, driven by tokio-uring on a thread of its own.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, mpsc};

use tokio::sync::Semaphore;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_uring::buf::{BoundedBuf, IoBuf};

use super::operation::Operation;
use super::pool;
use crate::{AlignedBuf, Job, Write};

const ENTRIES: u32 = 256;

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

pub(super) enum Request {
    Run(Job),
    Start(Operation),
    Nudge,
}

impl Server {
    pub(super) fn launch() -> io::Result<Self> {
        let (requests, inbox) = unbounded_channel();
        let (report, launched) = mpsc::channel();
        pool::start_thread("cairnlog-uring", move || {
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
        let load = Load { slots: Semaphore::new(ENTRIES as usize), nudged: false.into() };
        Ok(Self { requests, load: Arc::new(load) })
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

struct InFlight(AlignedBuf);

#[allow(unsafe_code)]
// SAFETY: the bytes are all initialised, and lie on the heap or in a map, so they do not move with
// this value. Nothing can change them while the ring owns it.
unsafe impl IoBuf for InFlight {
    fn stable_ptr(&self) -> *const u8 {
        self.0.as_ptr()
    }

    fn bytes_init(&self) -> usize {
        self.0.len()
    }

    fn bytes_total(&self) -> usize {
        self.0.len()
    }
}

/// How far the ring took an operation that has not failed.
enum Ringed {
    Done,
    /// It lacked a descriptor, a kernel thread or memory. Plain calls need none of the first two.
    Declined,
}

/// Whether the kernel gave up on an operation before the device saw it.
fn was_not_begun(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::ECANCELED | libc::EAGAIN))
}

/// Leaves in `operation` what is still to be done.
async fn perform(operation: &mut Operation) -> io::Result<Ringed> {
    // tokio-uring closes the descriptor that it is given. The copy shares the file's locks.
    let Ok(copy) = operation.file().file.try_clone() else { return Ok(Ringed::Declined) };
    let ring_file = tokio_uring::fs::File::from_std(copy);
    if let Some(Write { buf, offset, sync }) = operation.write.take() {
        // The ring would take the highest offset to mean the descriptor's position.
        if i64::try_from(offset).is_err() {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let (mut bytes, mut done) = (InFlight(buf), 0);
        while done < bytes.0.len() {
            let write = ring_file.write_at(bytes.slice(done..), offset + done as u64);
            let (written, slice) = write.submit().await;
            bytes = slice.into_inner();
            match written {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(n) => done += n,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                // Unlike a sync, a write can always be repeated.
                Err(error)
                    if was_not_begun(&error) || error.kind() == io::ErrorKind::OutOfMemory =>
                {
                    operation.write = Some(Write { buf: bytes.0, offset, sync });
                    return Ok(Ringed::Declined);
                }
                Err(error) => return Err(error),
            }
        }
        if !sync {
            return Ok(Ringed::Done);
        }
    }
    match ring_file.sync_data().await {
        Err(error) if was_not_begun(&error) => Ok(Ringed::Declined),
        synced => synced.map(|()| Ringed::Done),
    }
}

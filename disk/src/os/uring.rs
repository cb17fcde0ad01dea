//! The process's one ring, driven by tokio-uring on a thread of its own.
//!
//! The thread is never stopped: dropping a tokio-uring runtime would free buffers in flight.

use std::io;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, mpsc};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_uring::buf::{BoundedBuf, IoBuf};

use super::file::OsFile;
use super::pool;
use crate::{AlignedBuf, Completion, Job, Write};

const ENTRIES: u32 = 256;

#[derive(Debug)]
pub(super) struct Ring {
    /// Bounded by its callers: each journal has only a few operations under way.
    requests: UnboundedSender<Request>,
}

enum Request {
    Run(Job),
    /// A write, or without one a sync.
    Start(Arc<OsFile>, Option<Write>, Completion),
}

impl Ring {
    /// The ring, made on first use. A failure is not remembered, as it may be a passing one.
    pub(super) fn shared() -> io::Result<&'static Self> {
        static RING: OnceLock<Ring> = OnceLock::new();
        static STARTING: Mutex<()> = Mutex::new(());
        let _one_at_a_time = STARTING.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(ring) = RING.get() {
            return Ok(ring);
        }
        let ring = Self::launch().map_err(|error| {
            // Some kernels count a ring as locked memory, summed over the user's processes.
            let limited = error.kind() == io::ErrorKind::OutOfMemory;
            let hint = if limited {
                "; the limit on locked memory (ulimit -l) may be too low"
            } else {
                ""
            };
            io::Error::new(error.kind(), format!("io_uring is not available: {error}{hint}"))
        })?;
        Ok(RING.get_or_init(|| ring))
    }

    fn launch() -> io::Result<Self> {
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
        Ok(Self { requests })
    }

    pub(super) fn run(&self, job: Job) {
        self.send(Request::Run(job));
    }

    pub(super) fn start(&self, file: Arc<OsFile>, write: Option<Write>, done: Completion) {
        self.send(Request::Start(file, write, done));
    }

    fn send(&self, request: Request) {
        assert!(self.requests.send(request).is_ok(), "the ring's thread never ends");
    }
}

/// Checks that a ring can be made and entered, since a sandbox may forbid either call, and that
/// it has the plain write operation, which came with this feature in Linux 5.6.
fn probe() -> io::Result<()> {
    let ring = tokio_uring::uring_builder().build(2)?;
    if !ring.params().is_feature_rw_cur_pos() {
        return Err(io::Error::new(io::ErrorKind::Unsupported, "it needs Linux 5.6 or later"));
    }
    ring.submit().map(drop)
}

async fn serve(mut inbox: UnboundedReceiver<Request>) {
    while let Some(request) = inbox.recv().await {
        match request {
            Request::Run(job) => pool::run_contained(job),
            Request::Start(file, write, done) => {
                tokio_uring::spawn(async move { done(perform(file, write).await) });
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

async fn perform(file: Arc<OsFile>, write: Option<Write>) -> io::Result<()> {
    // tokio-uring closes the descriptor that it is given. The copy shares the file's locks.
    let Ok(copy) = file.file.try_clone() else {
        // Running out of descriptors must not fail a commit.
        return file.perform(write);
    };
    let ring_file = tokio_uring::fs::File::from_std(copy);
    if let Some(Write { buf, mut offset, sync }) = write {
        // The ring would take the highest offset to mean the descriptor's position.
        if i64::try_from(offset).is_err() {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let (mut bytes, mut start) = (InFlight(buf), 0);
        while start < bytes.0.len() {
            let (written, slice) = ring_file.write_at(bytes.slice(start..), offset).submit().await;
            bytes = slice.into_inner();
            match written {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(n) => (start, offset) = (start + n, offset + n as u64),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        if !sync {
            return Ok(());
        }
    }
    ring_file.sync_data().await
}

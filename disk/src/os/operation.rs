//! A started write or sync, whose caller hears an outcome whatever happens to it.

use std::io;
use std::sync::Arc;

use super::file::OsFile;
use super::ring::Request;
use super::route::is_small_commit;
use crate::{Completion, File, Write};

/// What the sync of an operation must make durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Covers {
    File,
    /// So the write and the sync can be one call.
    OwnWrite,
}

pub(super) struct Operation {
    /// Without one, it is a sync.
    pub(super) write: Option<Write>,
    pub(super) covers: Covers,
    /// Taken at the completion.
    pending: Option<(Arc<OsFile>, Completion)>,
}

impl Operation {
    pub(super) fn start(file: Arc<OsFile>, write: Option<Write>, covers: Covers, done: Completion) {
        let (device, route) = (file.device, file.route);
        let mut operation = Self { write, covers, pending: Some((file, done)) };
        if route.rings(device, operation.write.as_ref()) {
            match device.ring.send(Request::Start(operation)) {
                Err(Request::Start(refused)) => operation = refused,
                _ => return,
            }
        }
        operation.run_plainly();
    }

    pub(super) fn file(&self) -> &OsFile {
        &self.pending.as_ref().expect("it has not completed").0
    }

    /// Has a thread of the device's carry it out with plain system calls.
    pub(super) fn run_plainly(mut self) {
        let pool = &self.file().device.io;
        let is_small = self.write.as_ref().is_some_and(is_small_commit);
        let job = Box::new(move || {
            let result = self.perform();
            self.complete(result);
        });
        if is_small { pool.push_next(job) } else { pool.push(job) }
    }

    fn perform(&mut self) -> io::Result<()> {
        if let Some(write) = self.write.take() {
            if self.covers == Covers::OwnWrite {
                return self.file().write_through(&write.buf, write.offset);
            }
            self.file().write_all_at(&write.buf, write.offset)?;
            if !write.sync {
                return Ok(());
            }
        }
        self.file().sync_data()
    }

    pub(super) fn complete(&mut self, result: io::Result<()>) {
        if let Some((file, done)) = self.pending.take() {
            // Whoever hears the completion may count on the descriptor being closed.
            drop(file);
            done(result);
        }
    }
}

impl Drop for Operation {
    fn drop(&mut self) {
        if self.pending.is_some() {
            self.complete(Err(io::Error::other("the thread that carried it out has panicked")));
        }
    }
}

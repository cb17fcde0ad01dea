//! Calls the application so that a failure, a panic or a hang costs only one attempt.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, TryLockError};
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use futures_lite::{FutureExt, future};

use crate::{Covers, Disk, DriverKind, Error, ErrorKind, Result};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;

pub(super) async fn guarded<F, E>(
    disk: &Disk,
    timeout: Duration,
    call: impl FnOnce() -> F,
) -> Result<Covers>
where
    F: Future<Output = Result<Covers, E>>,
    E: Into<BoxError>,
{
    let called = async {
        let call = AssertUnwindSafe(async { call().await.map_err(|error| describe(error.into())) });
        call.catch_unwind().await.unwrap_or_else(|_| Err(gave_up("the application panicked")))
    };
    let late = async {
        disk.delay(timeout).await;
        Err(gave_up(&format!("the application took longer than {timeout:?}")))
    };
    future::or(called, late).await
}

fn gave_up(why: &str) -> Error {
    Error::new(ErrorKind::Aborted, format!("the state was not written: {why}"))
}

/// Keeps the kind of an error of ours or of I/O, since a full disk is worth reacting to.
fn describe(error: BoxError) -> Error {
    let ours = error.downcast::<Error>().map(|error| *error);
    match ours.or_else(|other| other.downcast::<std::io::Error>().map(|error| Error::from(*error)))
    {
        Ok(error) => error.wrap(error.kind(), "the state was not written"),
        Err(other) => gave_up(&other.to_string()),
    }
}

/// Runs a blocking callback where a hang takes no thread from the library.
pub(super) async fn on_thread<E: Into<BoxError>>(
    disk: &Disk,
    callback: Arc<Mutex<impl FnMut(&Path) -> Result<Covers, E> + Send + 'static>>,
    dir: PathBuf,
) -> Result<Covers, BoxError> {
    let call = async move {
        match callback.try_lock() {
            Ok(mut callback) => callback(&dir).map_err(Into::into),
            Err(TryLockError::Poisoned(poisoned)) => {
                poisoned.into_inner()(&dir).map_err(Into::into)
            }
            Err(TryLockError::WouldBlock) => Err("an earlier call has still not returned".into()),
        }
    };
    if disk.kind() == DriverKind::Simulated {
        return call.await;
    }
    // It never yields, so it is scheduled only by hand.
    let (runnable, task) = async_task::Builder::new().propagate_panic(true).spawn(|()| call, drop);
    std::thread::Builder::new().name("cairnlog-state".into()).spawn(|| runnable.run())?;
    task.await
}

//! Lets a long command tidy up when it gets SIGINT or SIGTERM. It then ends by that signal.

use std::sync::{Mutex, OnceLock};
use std::thread;

use cairnlog::Progress;
use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

use crate::failure::{Failure, Result};

static CAUGHT: OnceLock<i32> = OnceLock::new();
static JOBS: Mutex<Vec<Progress>> = Mutex::new(Vec::new());

/// From now on a first signal cancels the jobs that are [watched](watch), and a second ends the
/// process at once.
pub(crate) fn catch() -> Result {
    let cannot = |error| Failure::cannot("listen for signals", error);
    let mut signals = Signals::new([SIGINT, SIGTERM]).map_err(cannot)?;
    let listen = move || {
        for signal in &mut signals {
            if CAUGHT.set(signal).is_err() {
                end_if_caught();
            }
            JOBS.lock().iter().flat_map(|jobs| jobs.iter()).for_each(Progress::cancel);
        }
    };
    thread::Builder::new().spawn(listen).map(drop).map_err(cannot)
}

pub(crate) fn watch(job: &Progress) {
    JOBS.lock().iter_mut().for_each(|jobs| jobs.push(job.clone()));
    if is_caught() {
        job.cancel();
    }
}

pub(crate) fn is_caught() -> bool {
    CAUGHT.get().is_some()
}

/// So a shell sees the same as of any other program that is interrupted.
pub(crate) fn end_if_caught() {
    if let Some(&signal) = CAUGHT.get() {
        _ = emulate_default_handler(signal);
    }
}

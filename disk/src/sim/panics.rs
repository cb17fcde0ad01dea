//! Counts the panics that tasks catch, which would otherwise go unseen unless they are awaited.

use std::cell::Cell;
use std::future::poll_fn;
use std::mem;
use std::pin::pin;

thread_local! {
    static PANICS: Cell<u64> = const { Cell::new(0) };
}

/// Dropped only by unwinding.
struct Tripwire;

impl Drop for Tripwire {
    fn drop(&mut self) {
        PANICS.set(PANICS.get() + 1);
    }
}

pub(crate) async fn count_panics<T>(future: impl Future<Output = T>) -> T {
    let mut future = pin!(future);
    poll_fn(|cx| {
        let tripwire = Tripwire;
        let poll = future.as_mut().poll(cx);
        mem::forget(tripwire);
        poll
    })
    .await
}

/// The panics on this thread since the last call.
pub(super) fn take() -> u64 {
    PANICS.take()
}

//! An async lock on which no waiter depends on another's being polled.
//!
//! The usual ones wake one waiter, and if its future has been set aside the others sleep on.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use crate::signal::Signal;

/// Clones share it.
#[derive(Clone, Debug, Default)]
pub struct Turns(Arc<State>);

#[derive(Debug, Default)]
struct State {
    taken: AtomicBool,
    freed: Signal,
}

/// The turn, until this is dropped. Only work that the library polls may await while it has one.
#[derive(Debug)]
pub struct Turn(Arc<State>);

impl Turns {
    /// Waits until nobody has the turn, and takes it.
    pub async fn take(&self) -> Turn {
        let take = || (!self.0.taken.swap(true, SeqCst)).then(|| Turn(Arc::clone(&self.0)));
        self.0.freed.until(take).await
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.0.taken.store(false, SeqCst);
        self.0.freed.notify();
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Waker};

    use super::*;

    #[test]
    fn a_waiter_that_is_set_aside_holds_up_no_other() {
        let (turns, cx) = (Turns::default(), &mut Context::from_waker(Waker::noop()));
        let [first, mut aside, mut last] =
            [pin!(turns.take()), pin!(turns.take()), pin!(turns.take())];
        let turn = first.poll(cx);
        assert!(aside.as_mut().poll(cx).is_pending() && last.as_mut().poll(cx).is_pending());
        drop(turn);
        let turn = last.poll(cx);
        assert!(turn.is_ready() && aside.poll(cx).is_pending());
    }
}

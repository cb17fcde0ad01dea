//! Waiting until something holds.

use event_listener::{Event, EventListener};

/// Tells waiters to look again. It wakes all of them, since any one may never be polled again.
#[derive(Debug, Default)]
pub struct Signal(Event);

impl Signal {
    /// To be called after each change that a waiter may be waiting for.
    pub fn notify(&self) {
        self.0.notify(usize::MAX);
    }

    /// Resolves at the next [`notify`](Self::notify).
    pub fn listen(&self) -> EventListener {
        self.0.listen()
    }

    /// Calls `ready` now and after each notification, until it gives something.
    pub async fn until<T>(&self, mut ready: impl FnMut() -> Option<T>) -> T {
        loop {
            let notified = self.listen();
            if let Some(found) = ready() {
                return found;
            }
            notified.await;
        }
    }
}

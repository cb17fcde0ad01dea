//! How a reader in one process keeps the writer in another from removing segments.

use std::sync::{Arc, Mutex};

use cairnlog_base::Result;
use cairnlog_base::internal::{LockFile, PINS, lock};
use cairnlog_disk::Lock;

use crate::format::Seq;

/// The lock file of an open journal. Its calls block.
#[derive(Debug)]
pub(crate) struct Pins(Mutex<State>);

#[derive(Debug)]
struct State {
    /// Absent once it is released, or if a read-only open found none.
    file: Option<Arc<LockFile>>,
    /// A reader has this segment and all later ones pinned.
    from: Seq,
    moving: bool,
}

impl Pins {
    pub(crate) fn new(file: Option<LockFile>) -> Self {
        Self(Mutex::new(State { file: file.map(Arc::new), from: Seq(0), moving: false }))
    }

    /// For a reader: pins the segments from `to` on, and no others.
    pub(crate) fn pin_from(&self, to: Seq) -> Result<()> {
        let mut state = lock(&self.0);
        let from = state.from;
        let Some(file) = state.file.clone().filter(|_| from != to && !state.moving) else {
            return Ok(());
        };
        state.moving = true;
        drop(state);
        // A pin that is refused is on a file that is being removed, which its reader will find.
        let moved = match to > from {
            true => file.unlock(0..to.0).map(|()| true),
            false => file.try_lock(to.0..PINS, Lock::Shared),
        };
        let mut state = lock(&self.0);
        state.moving = false;
        if moved? {
            state.from = to;
        }
        Ok(())
    }

    /// For the writer: calls `remove` while nobody can pin segment `seq`, unless it is pinned.
    pub(crate) fn unless_pinned<T>(
        &self,
        seq: Seq,
        remove: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        let file = lock(&self.0).file.clone().expect("a writer has its lock until it is closed");
        if !file.try_lock(seq.0..seq.0 + 1, Lock::Exclusive)? {
            return Ok(None);
        }
        let removed = remove();
        if let Err(error) = file.unlock(seq.0..seq.0 + 1) {
            tracing::warn!("{error}");
        }
        removed.map(Some)
    }

    /// Lets go of all locks, the writer's too, and closes the file.
    pub(crate) fn release(&self) {
        let file = lock(&self.0).file.take();
        file.into_iter().for_each(|file| file.release());
    }
}

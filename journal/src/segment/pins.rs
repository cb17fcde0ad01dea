//! How a reader in one process keeps the writer in another from removing segments.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use cairnlog_base::Result;
use cairnlog_base::internal::{LockFile, PINS, lock};
use cairnlog_disk::Lock;

use crate::format::Seq;

/// The bytes of a lock file that stand for one journal's segments. Its calls block.
#[derive(Debug)]
pub(crate) struct Pins {
    bytes: Range<u64>,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    /// Absent once it is released, or if a read-only open found none.
    file: Option<Arc<LockFile>>,
    /// A reader has this segment and all later ones pinned.
    from: Seq,
    /// The highest that `from` has been, or is about to be.
    furthest: Seq,
    moving: bool,
}

impl Pins {
    /// For a journal that has the file to itself.
    pub(crate) fn new(file: Option<LockFile>) -> Self {
        Self::within(file.map(Arc::new), 0..PINS)
    }

    /// For a set's member, which has only some `bytes` of it.
    pub(crate) fn within(file: Option<Arc<LockFile>>, bytes: Range<u64>) -> Self {
        Self {
            bytes,
            state: Mutex::new(State { file, from: Seq(0), furthest: Seq(0), moving: false }),
        }
    }

    fn byte_of(&self, seq: Seq) -> u64 {
        (self.bytes.start + seq.0).min(self.bytes.end - 1)
    }

    /// For a reader: pins the segments from `to` on, and no others.
    pub(crate) fn pin_from(&self, to: Seq) -> Result<()> {
        let mut state = lock(&self.state);
        let from = state.from;
        let Some(file) = state.file.clone().filter(|_| from != to && !state.moving) else {
            return Ok(());
        };
        (state.moving, state.furthest) = (true, state.furthest.max(to));
        drop(state);
        // A pin that is refused is on a file that is being removed, which its reader will find.
        let moved = match to > from {
            true => file.unlock(self.bytes.start..self.byte_of(to)).map(|()| true),
            false => file.try_lock(self.byte_of(to)..self.bytes.end, Lock::Shared),
        };
        let mut state = lock(&self.state);
        state.moving = false;
        if moved? {
            state.from = to;
        }
        Ok(())
    }

    /// For a reader: whether segment `seq` has been pinned all the time since the open.
    pub(crate) fn was_always_pinned(&self, seq: Seq) -> bool {
        let state = lock(&self.state);
        state.file.is_some() && seq >= state.furthest
    }

    /// For the writer: whether a reader has segment `seq` pinned just now.
    pub(crate) fn is_pinned(&self, seq: Seq) -> Result<bool> {
        let file = lock(&self.state).file.clone();
        file.map_or(Ok(false), |file| file.is_pinned(self.byte_of(seq)))
    }

    /// For the writer: calls `remove` while nobody can pin segment `seq`, unless it is pinned.
    pub(crate) fn unless_pinned<T>(
        &self,
        seq: Seq,
        remove: impl FnOnce() -> Result<T>,
    ) -> Result<Option<T>> {
        let file =
            lock(&self.state).file.clone().expect("a writer has its lock until it is closed");
        let byte = self.byte_of(seq);
        if !file.try_lock(byte..byte + 1, Lock::Exclusive)? {
            return Ok(None);
        }
        let removed = remove();
        if let Err(error) = file.unlock(byte..byte + 1) {
            tracing::warn!("{error}");
        }
        removed.map(Some)
    }

    /// Lets go of its pins and of the file, and if that is its own, of the writer's lock too.
    pub(crate) fn release(&self) {
        let Some(file) = lock(&self.state).file.take() else { return };
        if self.bytes == (0..PINS) {
            file.release();
        } else if let Err(error) = file.unlock(self.bytes.clone()) {
            tracing::warn!("{error}");
        }
    }
}

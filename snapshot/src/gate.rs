//! Whether the directory is open and may be changed, and how many jobs a close must wait for.

use std::sync::Mutex;

use cairnlog_disk::internal::lock;

use crate::Error;

#[derive(Debug, Default)]
pub(crate) struct Gate(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    active: bool,
    closed: bool,
    failure: Option<Error>,
    jobs: usize,
}

impl Gate {
    /// Whether the directories have been synced, so that changes may be made.
    pub(crate) fn is_active(&self) -> bool {
        lock(&self.0).active
    }

    /// Returns what it was.
    pub(crate) fn set_active(&self, active: bool) -> bool {
        std::mem::replace(&mut lock(&self.0).active, active)
    }

    pub(crate) fn is_closed(&self) -> bool {
        lock(&self.0).closed
    }

    /// Whether it is closed, and the last job has ended.
    pub(crate) fn is_finished(&self) -> bool {
        matches!(*lock(&self.0), State { closed: true, jobs: 0, .. })
    }

    /// Says whether it was open.
    pub(crate) fn close(&self) -> bool {
        !std::mem::replace(&mut lock(&self.0).closed, true)
    }

    pub(crate) fn failure(&self) -> Option<Error> {
        lock(&self.0).failure.clone()
    }

    pub(crate) fn fail(&self, failure: Error) {
        lock(&self.0).failure.get_or_insert(failure);
    }

    /// Counts a job, unless it is closed.
    pub(crate) fn admit(&self) -> bool {
        let mut state = lock(&self.0);
        state.jobs += usize::from(!state.closed);
        !state.closed
    }

    /// Notes that a job has ended, and says whether a close may be waiting for that.
    pub(crate) fn dismiss(&self) -> bool {
        let mut state = lock(&self.0);
        state.jobs -= 1;
        state.closed
    }
}

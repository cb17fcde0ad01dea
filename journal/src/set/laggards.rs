//! Which catalogue a read-only set can move on to while readers are behind compaction. No I/O.
//!
//! A catalogue lacks what the writer had compacted by then. Readers that always lag never allow the
//! newest, so an earlier one is kept until they have passed what that lacks.

use std::sync::{Arc, Mutex};

use cairnlog_base::internal::lock;

use super::member::Member;
use crate::format::set::Catalogue;
use crate::read::Contents;

/// A member with a reader that needed compacted records, which end before `first`.
#[derive(Debug)]
pub(super) struct Laggard {
    member: Arc<Member>,
    first: u64,
}

impl Laggard {
    pub(super) fn of(member: &Arc<Member>, log: &Contents) -> Option<Self> {
        let first = log.state().first;
        (log.readable_from() < first).then(|| Self { member: Arc::clone(member), first })
    }

    fn has_passed(&self) -> bool {
        let log = self.member.read();
        // A reset may have lowered the first index.
        log.readable_from() >= self.first.min(log.state().first) || !self.member.is_loaded()
    }
}

/// A catalogue, and the members that it waits for.
#[derive(Debug, Default)]
pub(super) struct Laggards(Mutex<Option<(Catalogue, Vec<Laggard>)>>);

impl Laggards {
    /// A catalogue that lacks nothing that a reader needs. `behind` must have been found after all
    /// changes up to `newest` were replayed.
    pub(super) fn allow(&self, newest: Catalogue, behind: Vec<Laggard>) -> Option<Catalogue> {
        let mut waiting = lock(&self.0);
        if behind.is_empty() {
            *waiting = None;
            return Some(newest);
        }
        let passed = waiting.take_if(|(_, laggards)| laggards.iter().all(Laggard::has_passed));
        waiting.get_or_insert((newest, behind));
        passed.map(|(catalogue, _)| catalogue)
    }
}

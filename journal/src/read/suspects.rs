//! The segments in which a read or the scrub has met damage, for whoever heals them.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicUsize;

use cairnlog_base::internal::{Signal, lock};

use super::View;
use crate::format::Seq;

#[derive(Debug, Default)]
pub(crate) struct Suspects {
    segments: Mutex<BTreeSet<Seq>>,
    /// Notified of each new one. That of a shared journal hears of its members' too.
    pub(crate) found: Signal,
    /// How many are keeping this log healed.
    pub(crate) healers: AtomicUsize,
}

impl Suspects {
    pub(crate) fn segments(&self) -> BTreeSet<Seq> {
        lock(&self.segments).clone()
    }

    pub(crate) fn clear(&self, seq: Seq) {
        lock(&self.segments).remove(&seq);
    }
}

impl View {
    pub(crate) fn suspect(&self, seq: Seq) {
        if lock(&self.suspects.segments).insert(seq) {
            self.host.as_ref().map_or(self, |host| host.shared()).suspects.found.notify();
        }
    }
}

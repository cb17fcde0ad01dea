//! The transfers that are under way, for a store's figures.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use cairnlog_disk::internal::lock;

use crate::SnapshotId;
use crate::manifest::Manifest;
use crate::shared::Shared;

/// A snapshot that is being sent or received.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transfer {
    /// Which one.
    pub id: SnapshotId,
    /// Whether it is being received, and not sent.
    pub is_incoming: bool,
    /// The bytes moved so far. What the receiver has already is not moved.
    pub bytes: u64,
    /// The bytes of its manifest and all its files.
    pub total: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Transfers(Mutex<BTreeMap<u64, Transfer>>);

impl Transfers {
    /// Oldest first.
    pub(crate) fn list(&self) -> Vec<Transfer> {
        lock(&self.0).values().copied().collect()
    }
}

/// Has a transfer listed until it is dropped.
#[derive(Debug)]
pub(crate) struct Listed {
    shared: Arc<Shared>,
    key: u64,
}

impl Listed {
    pub(crate) fn new(shared: &Arc<Shared>, manifest: &Manifest, is_incoming: bool) -> Self {
        let mut all = lock(&shared.transfers.0);
        let key = all.last_key_value().map_or(0, |(last, _)| last + 1);
        let (id, total) = (manifest.id(), manifest.total());
        all.insert(key, Transfer { id, is_incoming, bytes: 0, total });
        Self { shared: Arc::clone(shared), key }
    }

    pub(crate) fn advance(&self, bytes: u64) {
        lock(&self.shared.transfers.0).entry(self.key).and_modify(|it| it.bytes += bytes);
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        lock(&self.shared.transfers.0).remove(&self.key);
    }
}

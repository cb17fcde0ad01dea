//! The directories of transfers that can be resumed: who writes into each, and which are kept.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use cairnlog_disk::internal::lock;

use crate::manifest::Manifest;
use crate::open::read_manifest;
use crate::shared::Shared;
use crate::workdir::RECEIVE;
use crate::workdir::{self, TAKE, WorkDir};
use crate::{Digest, Error, ErrorKind, Result, SnapshotId, tree};

/// How many interrupted transfers are kept, besides those under way.
const KEPT: usize = 2;

fn name_for(hash: Digest) -> String {
    format!("{RECEIVE}{hash}")
}

/// Who receives into each resumable directory.
#[derive(Debug, Default)]
pub(crate) struct Receivers(Mutex<BTreeMap<Digest, Weak<Lease>>>);

impl Receivers {
    fn add(&self, hash: Digest, lease: &Arc<Lease>) {
        let mut all = lock(&self.0);
        all.retain(|_, lease| lease.strong_count() > 0);
        all.insert(hash, Arc::downgrade(lease));
    }

    fn get(&self, hash: Digest) -> Option<Arc<Lease>> {
        lock(&self.0).get(&hash)?.upgrade()
    }
}

/// A receiver's right to its directory. A later receiver of the same snapshot takes it away,
/// since the first may be waiting on a dead connection. So each job borrows the directory anew.
#[derive(Debug)]
pub(crate) struct Lease(Mutex<Held>);

#[derive(Debug)]
enum Held {
    Receiving(Arc<WorkDir>),
    Lost,
    /// A `Received` owns it, for as long as its owner likes.
    Settled,
}

impl Lease {
    pub(super) async fn acquire(shared: &Arc<Shared>, hash: Digest) -> Result<Arc<Self>> {
        crate::open::make_ready(shared).await?;
        let attempt = || {
            if let Some(dir) = WorkDir::claim(shared, name_for(hash)) {
                dir.keep(true);
                let lease = Self::on(dir);
                shared.receivers.add(hash, &lease);
                shared.changed.notify();
                return Some(lease);
            }
            let is_settled = shared.receivers.get(hash).is_some_and(|rival| !rival.revoke());
            is_settled.then(|| Self::on(WorkDir::unique(shared, TAKE)))
        };
        shared.changed.until(|| shared.check_writable().map(|()| attempt()).transpose()).await
    }

    fn on(dir: WorkDir) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Held::Receiving(Arc::new(dir)))))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        lock(&self.0)
    }

    /// False if the directory will not be coming free.
    pub(super) fn revoke(&self) -> bool {
        let mut held = self.held();
        let settled = matches!(*held, Held::Settled);
        let was = (!settled).then(|| std::mem::replace(&mut *held, Held::Lost));
        drop(held);
        was.is_some()
    }

    pub(super) fn borrow(&self) -> Result<Arc<WorkDir>> {
        match &*self.held() {
            Held::Receiving(dir) => Ok(dir.clone()),
            _ => Err(overtaken()),
        }
    }

    /// Takes the directory for good. Dropping it then removes it.
    pub(super) fn settle(&self) -> Result<Arc<WorkDir>> {
        let mut held = self.held();
        let Held::Receiving(dir) = &*held else { return Err(overtaken()) };
        let dir = dir.clone();
        dir.keep(false);
        *held = Held::Settled;
        Ok(dir)
    }
}

fn overtaken() -> Error {
    Error::new(ErrorKind::Aborted, "another transfer of the same snapshot has taken over")
}

/// The manifest with this hash, if an interrupted transfer left it.
pub(super) fn stored_manifest(shared: &Shared, hash: Digest) -> Option<Manifest> {
    let (manifest, _) = read_manifest(&shared.disk, &shared.pending.join(name_for(hash))).ok()?;
    (manifest.hash == hash).then_some(manifest)
}

struct Idle {
    dir: WorkDir,
    /// The id, hash and size of its snapshot, unless the manifest is lost.
    of: Option<(SnapshotId, Digest, u64)>,
}

/// Claims the interrupted transfers that nobody is resuming, oldest snapshot first.
fn idle(shared: &Arc<Shared>) -> Vec<Idle> {
    let describe = |name| {
        let dir = WorkDir::claim(shared, name)?;
        dir.keep(true);
        match read_manifest(&shared.disk, &dir.path) {
            Ok((found, _)) => Some(Idle { dir, of: Some((found.id(), found.hash, found.size)) }),
            Err(error) => error.damage().map(|_| Idle { dir, of: None }),
        }
    };
    let names = workdir::named(shared, RECEIVE, 64).unwrap_or_default();
    let mut idle: Vec<_> = names.into_iter().filter_map(describe).collect();
    idle.sort_by_key(|idle| idle.of);
    idle
}

/// Removes the interrupted transfers that are superseded or too many, in a job.
pub(crate) fn prune(shared: &Arc<Shared>) {
    let idle = idle(shared);
    let catalog = shared.catalog();
    let latest = catalog.usable().next();
    let held = latest.and_then(|id| Some(catalog.entry(id)?.stored.as_ref()?.manifest.hash));
    drop(catalog);
    // After a failed sync, a power cut could move one of them into `snapshots/`.
    let in_doubt = shared.gate.failure().is_some();
    for (newer, idle) in idle.iter().rev().enumerate() {
        // A copy of the latest snapshot may be healing damage that a restart has forgotten.
        let wanted = idle.of.is_some_and(|(id, hash, _)| Some(id) > latest || Some(hash) == held);
        if !in_doubt && (!wanted || newer >= KEPT) {
            idle.dir.remove();
        }
    }
}

/// Refuses a transfer that needs `bytes` more than the disk has, giving up interrupted ones if
/// that may help.
pub(super) fn make_room(shared: &Arc<Shared>, bytes: u64) -> Result<()> {
    match tree::check_room(shared, bytes) {
        Err(error) if error.kind() == ErrorKind::DiskFull => {
            let idle = idle(shared);
            let sizes = idle.iter().filter_map(|idle| idle.of).map(|(_, _, size)| size);
            tree::check_room(shared, bytes.saturating_sub(sizes.sum())).map_err(|_| error)?;
            shared.check_writable()?;
            idle.iter().for_each(|idle| idle.dir.remove());
            tree::check_room(shared, bytes)
        }
        checked => checked,
    }
}

//! The directories of transfers that can be resumed: who writes into each, and which are kept.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::manifest::Manifest;
use crate::open::read_manifest;
use crate::shared::Shared;
use crate::workdir::{self, TAKE, WorkDir};
use crate::{Digest, Error, ErrorKind, Result, SnapshotId, tree};

const RECEIVE: &str = "receive-";
/// How many interrupted transfers are kept, besides those under way.
const KEPT: usize = 2;

fn name_for(hash: Digest) -> String {
    format!("{RECEIVE}{hash}")
}

/// A receiver's right to its directory. A later receiver of the same snapshot takes it away,
/// since the first may be waiting on a dead connection. So each job borrows the directory anew.
#[derive(Debug)]
pub(crate) struct Claim(Mutex<Held>);

#[derive(Debug)]
enum Held {
    Receiving(Arc<WorkDir>),
    Lost,
    /// A `Received` owns it, for as long as its owner likes.
    Settled,
}

impl Claim {
    pub(super) async fn acquire(shared: &Arc<Shared>, hash: Digest) -> Result<Arc<Self>> {
        loop {
            let released = shared.changed.listen();
            shared.check_writable()?;
            if let Some(dir) = WorkDir::claim(shared, name_for(hash)) {
                dir.keep(true);
                let claim = Self::on(dir);
                let mut state = shared.state();
                state.receiving.retain(|_, claim| claim.strong_count() > 0);
                state.receiving.insert(hash, Arc::downgrade(&claim));
                drop(state);
                shared.changed.notify(usize::MAX);
                return Ok(claim);
            }
            let rival = shared.state().receiving.get(&hash).cloned();
            if rival.and_then(|rival| rival.upgrade()).is_some_and(|rival| !rival.revoke()) {
                return Ok(Self::on(WorkDir::unique(shared, TAKE)));
            }
            released.await;
        }
    }

    fn on(dir: WorkDir) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Held::Receiving(Arc::new(dir)))))
    }

    fn held(&self) -> MutexGuard<'_, Held> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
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
    let state = shared.state();
    let latest = state.catalog.usable().next();
    let held =
        latest.and_then(|id| Some(state.catalog.entries[&id].stored.as_ref()?.manifest.hash));
    // After a failed sync, a power cut could move one of them into `snapshots/`.
    let in_doubt = state.failure.is_some();
    drop(state);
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

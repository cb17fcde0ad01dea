//! Changes that take effect at once and ride along with the next frame.

use std::collections::BTreeSet;
use std::sync::{Arc, MutexGuard};

use cairnlog_base::{Error, ErrorKind, Result};

use super::{Lead, resolve};
use crate::batch::Frozen;
use crate::format::op::Op;
use crate::log::{HoldState, Log, State};
use crate::shared::{Core, Shared};

/// Which parts of the state are ahead of the frames.
#[derive(Debug, Default)]
pub(super) struct Lazy {
    commit: bool,
    holds: BTreeSet<String>,
    saving: bool,
    /// Present while the commit index must stay as it is.
    deferred: Option<Deferred>,
}

#[derive(Debug)]
struct Deferred {
    rewinds: u64,
    through: Option<u64>,
}

impl Lazy {
    pub(super) fn is_dirty(&self) -> bool {
        self.commit || !self.holds.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.commit = false;
        self.holds.clear();
    }

    pub(super) fn defer(&mut self, log: &Log) {
        self.deferred = Some(Deferred { rewinds: log.rewinds, through: None });
    }

    /// Whether an exclusive step is under way.
    pub(super) fn is_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// The commit index that was asked for meanwhile, if it still means the same record.
    pub(super) fn resume(&mut self, log: &Log) -> Option<u64> {
        self.deferred.take().filter(|deferred| deferred.rewinds == log.rewinds)?.through
    }

    /// The operations that bring the frames level with `state`.
    pub(super) fn ops(&self, state: &State) -> impl Iterator<Item = Op> {
        let holds =
            self.holds.iter().filter_map(|name| Some(state.named.holds.get(name)?.op(name)));
        self.commit.then_some(Op::Commit { end: state.commit_end }).into_iter().chain(holds)
    }
}

impl Shared {
    pub(crate) fn advance_commit(self: &Arc<Self>, through: u64) -> Result<()> {
        let mut core = self.core();
        self.check_writable(&core)?;
        let Some(op) = resolve::commit(&core.log.state, through)? else { return Ok(()) };
        if let Some(deferred) = &mut core.writer.lazy.deferred {
            deferred.through = deferred.through.max(Some(through));
            return Ok(());
        }
        core.log.state.apply(&op);
        core.writer.lazy.commit = true;
        self.changed_lazily(core);
        Ok(())
    }

    fn changed_lazily(self: &Arc<Self>, mut core: MutexGuard<'_, Core>) {
        self.schedule(&mut core);
        drop(core);
        self.visible.notify(usize::MAX);
    }

    pub(crate) fn advance_hold(self: &Arc<Self>, name: &str, from: u64) -> Result<()> {
        let mut core = self.core();
        self.check_writable(&core)?;
        let state = &mut core.log.state;
        match state.named.holds.get(name) {
            None => {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no hold {name:?}")));
            }
            Some(HoldState { checkpoint: Some(_), .. }) => {
                let message = format!("the hold {name:?} is a checkpoint, which does not move");
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            Some(HoldState { broken: true, from, .. }) => {
                let message = format!("the hold {name:?} is broken: record {from} was dropped");
                return Err(Error::new(ErrorKind::Compacted, message));
            }
            Some(hold) if from <= hold.from => return Ok(()),
            Some(_) => state.apply(&resolve::hold(state, name, from)?),
        }
        if !core.writer.lazy.holds.contains(name) {
            core.writer.lazy.holds.insert(name.to_owned());
        }
        self.changed_lazily(core);
        Ok(())
    }

    /// Starts a frame for lazy changes that no other frame has carried.
    pub(super) fn save_lazy(self: &Arc<Self>, core: &mut Core) {
        if core.writer.lazy.is_dirty() && !std::mem::replace(&mut core.writer.lazy.saving, true) {
            let this = Arc::clone(self);
            drop(self.disk.spawn_task(async move {
                // If it is refused they stay dirty, and the next tick tries again.
                _ = this.submit(&Frozen::default(), Lead::Library).await;
                this.core().writer.lazy.saving = false;
            }));
        }
    }
}

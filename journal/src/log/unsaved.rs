//! Rises of the commit index and of holds, which take effect at once and go into the next frame.

use std::collections::BTreeSet;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind, Result};

use super::{HoldState, State, resolve};
use crate::format::op::Op;

/// Which parts of the state are ahead of the frames.
#[derive(Debug, Default)]
pub(super) struct Unsaved {
    commit: bool,
    holds: BTreeSet<String>,
    /// Present while the commit index must stay as it is.
    deferred: Option<Deferred>,
}

#[derive(Debug)]
struct Deferred {
    rewinds: u64,
    through: Option<u64>,
}

impl Unsaved {
    pub(super) fn is_empty(&self) -> bool {
        !self.commit && self.holds.is_empty()
    }

    pub(super) fn has_holds(&self) -> bool {
        !self.holds.is_empty()
    }

    pub(super) fn clear(&mut self) {
        self.commit = false;
        self.holds.clear();
    }

    /// The operations that would save them.
    pub(super) fn ops(&self, state: &State) -> impl Iterator<Item = Op> {
        let holds =
            self.holds.iter().filter_map(|name| Some(state.named.holds.get(name)?.op(name)));
        self.commit.then_some(Op::Commit { end: state.commit_end }).into_iter().chain(holds)
    }

    /// Notes a rise of the commit index, and gives the operation to apply now, if any.
    pub(super) fn commit(&mut self, state: &State, through: u64) -> Result<Option<Op>> {
        let op = resolve::commit(state, through)?;
        if let Some(deferred) = self.deferred.as_mut().filter(|_| op.is_some()) {
            deferred.through = deferred.through.max(Some(through));
            return Ok(None);
        }
        self.commit |= op.is_some();
        Ok(op)
    }

    /// Notes a rise of a hold, and gives the operation to apply now, if any.
    pub(super) fn hold(&mut self, state: &State, name: &str, from: u64) -> Result<Option<Op>> {
        let (kind, message) = match state.named.holds.get(name) {
            None => (ErrorKind::NotFound, format!("there is no hold {name:?}")),
            Some(HoldState { checkpoint: Some(_), .. }) => {
                let message = format!("the hold {name:?} is a checkpoint, which does not move");
                (ErrorKind::InvalidInput, message)
            }
            Some(HoldState { broken: true, from, .. }) => {
                let message = format!("the hold {name:?} is broken: record {from} was dropped");
                let error = Error::new(ErrorKind::Compacted, message);
                return Err(error.with_indexes(*from, state.first..state.next));
            }
            Some(hold) if from <= hold.from => return Ok(None),
            Some(_) => {
                let op = resolve::hold(state, name, from)?;
                if !self.holds.contains(name) {
                    self.holds.insert(name.to_owned());
                }
                return Ok(Some(op));
            }
        };
        Err(Error::new(kind, message))
    }

    pub(super) fn defer_commits(&mut self, rewinds: u64) {
        self.deferred = Some(Deferred { rewinds, through: None });
    }

    /// Gives the commit index that was asked for meanwhile, if it still means the same record.
    pub(super) fn resume_commits(&mut self, rewinds: u64) -> Option<u64> {
        self.deferred.take().filter(|deferred| deferred.rewinds == rewinds)?.through
    }
}

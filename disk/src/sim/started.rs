//! Started writes and syncs. Each lands at one step, and its completion runs at a later one.

use std::io;
use std::ops::Range;
use std::sync::{Arc, MutexGuard};
use std::time::Duration;

use super::fs::Moment;
use super::handles::{Cover, Handle};
use super::op::{Call, Target, span};
use super::scheduler::{Event, Work};
use super::state::{Flight, Id, Machine, State};
use super::{Fault, OpKind};
use crate::{Completion, Write};

pub(super) struct Started {
    pub(super) handle: Handle,
    pub(super) stage: Stage,
    done: Completion,
}

pub(super) enum Stage {
    Write(Unwritten),
    Sync(Cover),
    /// It is being carried out just now.
    Landing,
}

/// A write, of which the first `written` bytes have landed.
pub(super) struct Unwritten {
    write: Write,
    written: usize,
    /// Whether its sync covers only itself.
    is_through: bool,
}

impl Unwritten {
    pub(super) fn new(write: Write, is_through: bool) -> Self {
        Self { write, written: 0, is_through }
    }

    fn range(&self) -> Range<u64> {
        span(self.write.offset, self.write.buf.len())
    }

    /// The sync that follows it once it has landed `now`, if any.
    fn sync(&self, now: Moment) -> Option<Stage> {
        let only = self.is_through.then(|| self.range());
        self.write.sync.then_some(Stage::Sync(Cover { through: now, only }))
    }

    pub(super) fn rest(&self) -> (&[u8], u64) {
        (&self.write.buf[self.written..], self.write.offset + self.written as u64)
    }
}

/// A write that has outlived its process.
pub(super) struct Late {
    pub(super) id: Id,
    pub(super) due: Duration,
    pub(super) handle: Handle,
    pub(super) write: Unwritten,
}

impl State {
    /// Starts a write, or without one a sync.
    pub(super) fn start(&mut self, handle: Handle, write: Option<Unwritten>, done: Completion) {
        let (id, process) = (self.id(), handle.process);
        if let Err(dead) = self.alive(process) {
            return self
                .ready
                .push_back(Event { process, work: Work::Complete(id, Err(dead), done) });
        }
        let range = write.as_ref().map(Unwritten::range);
        let stage = match write {
            Some(write) => Stage::Write(write),
            None => Stage::Sync(Cover { through: self.fs.clock, only: None }),
        };
        self.description(handle).users += 1;
        self.started.insert(id, Started { handle, stage, done });
        self.ready.push_back(Event { process, work: Work::Land(id) });
        // Last, so that a failed self-check does not drop `done` under the lock.
        if let Some(range) = range {
            self.begin_flight(Flight { id, process, ino: handle.ino, range });
        }
    }

    /// Queues the completion. The caller lets go of the file.
    pub(super) fn finish(&mut self, id: Id, result: io::Result<()>) -> Option<(Handle, Stage)> {
        let Started { handle, stage, done } = self.started.remove(&id)?;
        let work = Work::Complete(id, result, done);
        self.ready.push_back(Event { process: handle.process, work });
        Some((handle, stage))
    }
}

impl Machine {
    /// Carries out the next stage of a started operation.
    pub(super) fn land<'a>(self: &'a Arc<Self>, state: MutexGuard<'a, State>, id: Id) {
        let Some(&Started { handle, ref stage, .. }) = state.started.get(&id) else { return };
        let (kind, range) = match stage {
            Stage::Write(write) => (OpKind::Write, span(write.rest().1, write.rest().0.len())),
            Stage::Sync(Cover { only: Some(range), .. }) => (OpKind::Sync, range.clone()),
            _ => (OpKind::Sync, 0..0),
        };
        let call = Call { process: handle.process, kind, target: Target::File(handle.ino), range };
        // If the process dies on the way, its death settles the operation.
        let Ok(mut state) = self.announce(state, &call) else { return };
        let fault = state.account(&call);
        if let (OpKind::Write, Some((Fault::Kill, effect))) = (kind, fault) {
            return state.kill(handle.process, effect);
        }
        let Some(started) = state.started.get_mut(&id) else { return };
        let next = match std::mem::replace(&mut started.stage, Stage::Landing) {
            Stage::Write(mut write) => {
                let (bytes, offset) = write.rest();
                let landed = state.act(&call, fault, |s, how| s.write(handle, bytes, offset, how));
                landed.map(|len| {
                    write.written += len;
                    match write.rest() {
                        ([], _) => write.sync(state.fs.clock),
                        _ => Some(Stage::Write(write)),
                    }
                })
            }
            Stage::Sync(cover) => {
                state.act(&call, fault, |s, how| s.sync(handle, &cover, how)).map(|()| None)
            }
            Stage::Landing => unreachable!("an operation is queued once"),
        };
        match (next, state.started.get_mut(&id)) {
            (_, None) => {}
            (Ok(Some(stage)), Some(started)) => {
                started.stage = stage;
                state.ready.push_back(Event { process: handle.process, work: Work::Land(id) });
            }
            (result, Some(_)) => {
                state.finish(id, result.map(drop));
                state.release(handle);
            }
        }
    }
}

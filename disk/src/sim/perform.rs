//! The way of every operation: preemption, the hook, the books, faults, and then the deed.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, MutexGuard};

use super::fs::errno;
use super::op::{Call, Target};
use super::scheduler::Caller;
use super::state::{Machine, State};
use super::{Effect, Fault, OpKind, Sim, fault};

/// How an operation is to be carried out.
#[derive(Clone, Copy)]
pub(super) struct How {
    pub(super) effect: Effect,
    pub(super) short: bool,
    /// Whether the caller will get an error, whatever is done.
    pub(super) failing: bool,
}

impl How {
    pub(super) const WHOLE: Self = Self { effect: Effect::All, short: false, failing: false };
}

impl Machine {
    /// A blocking call.
    pub(super) fn perform<T>(
        self: &Arc<Self>,
        call: &Call<'_>,
        deed: impl FnOnce(&mut State, How) -> io::Result<T>,
    ) -> io::Result<T> {
        let mut state = self.lock();
        state.alive(call.process)?;
        state = self.preempt(state);
        state = self.announce(state, call)?;
        let fault = state.account(call);
        let result = state.act(call, fault, deed);
        state.alive(call.process)?;
        self.preempt(state).alive(call.process)?;
        result
    }

    /// Shows `call` to the hook. Fails if its process is dead by then.
    pub(super) fn announce<'a>(
        self: &'a Arc<Self>,
        mut state: MutexGuard<'a, State>,
        call: &Call<'_>,
    ) -> io::Result<MutexGuard<'a, State>> {
        state.alive(call.process)?;
        let Some(mut hook) = state.hook.take() else { return Ok(state) };
        let (op, hooks_set) = (call.describe(&state.fs), state.hooks_set);
        let sim = Sim { machine: self.clone(), owner: false };
        self.within(state, Caller::Hook(call.process), || hook(&sim, &op));
        let mut state = self.lock();
        if state.hooks_set == hooks_set {
            state.hook = Some(hook);
        } else {
            drop(state);
            drop(hook);
            state = self.lock();
        }
        state.alive(call.process)?;
        Ok(state)
    }
}

impl State {
    /// Counts and logs `call`, lets it take its time, and says what befalls it.
    pub(super) fn account(&mut self, call: &Call<'_>) -> Option<(Fault, Option<Effect>)> {
        let latency = self.dice.up_to(self.config.latency);
        self.advance_to(self.now.saturating_add(latency));
        self.counts[call.kind as usize] += 1;
        for number in [call.process.into(), call.kind as u64, call.range.start, call.range.end] {
            self.trace.add(number);
        }
        match call.target {
            Target::File(ino) => self.trace.add(ino.0 as u64),
            Target::Path(path, _) | Target::Entered(path) => {
                self.trace.add_bytes(path.as_os_str().as_bytes())
            }
        }
        if let Some(log) = &mut self.log {
            log.push(call.describe(&self.fs));
        }
        let struck = fault::strike(&mut self.rules, call, &self.fs, &mut self.dice, self.now);
        let (fault, effect) = struck?;
        let mut op = call.describe(&self.fs);
        if fault == Fault::Rot {
            let offset = self.rot(call)?;
            op.range = offset..offset + 1;
        }
        self.struck.push((fault, op));
        Some((fault, effect))
    }

    fn rot(&mut self, call: &Call<'_>) -> Option<u64> {
        let Target::File(ino) = call.target else { return None };
        let file = self.fs.file(ino);
        let touched = call.range.start..call.range.end.min(file.len());
        let range = if touched.is_empty() { 0..file.len() } else { touched };
        (!range.is_empty()).then(|| {
            let offset = range.start + self.dice.below(range.end - range.start);
            file.flip(offset, self.dice.below(8) as u8, false);
            offset
        })
    }

    /// Does as much of `deed` as `fault` allows.
    pub(super) fn act<T>(
        &mut self,
        call: &Call<'_>,
        fault: Option<(Fault, Option<Effect>)>,
        deed: impl FnOnce(&mut State, How) -> io::Result<T>,
    ) -> io::Result<T> {
        use OpKind::{Allocate, Sync, SyncDir, Write};
        let Some((fault, fixed)) = fault else { return deed(self, How::WHOLE) };
        let failing = match fault {
            Fault::Error(_) => true,
            Fault::PowerCut | Fault::Kill => false,
            Fault::Rot => return deed(self, How::WHOLE),
            Fault::Short => return deed(self, How { short: true, ..How::WHOLE }),
            Fault::Evict => {
                self.fs.files().for_each(|file| file.drop_clean_pages());
                return deed(self, How::WHOLE);
            }
            Fault::NoSpace => {
                let capacity = self.fs.capacity.replace(0);
                let result = deed(self, How::WHOLE);
                self.fs.capacity = capacity;
                return result;
            }
        };
        let divisible = matches!(call.kind, Write | Allocate | Sync | SyncDir);
        let effect = fixed.unwrap_or_else(|| match (divisible, failing) {
            (true, _) => self.dice.pick(&[Effect::None, Effect::Part, Effect::All]),
            (false, false) => self.dice.pick(&[Effect::None, Effect::All]),
            (false, true) => Effect::None,
        });
        let happens = match effect {
            // A sync that fails does harm even when it does no good.
            Effect::None => call.kind == Sync,
            Effect::Part => divisible,
            Effect::All | Effect::Late(_) => true,
        };
        if happens {
            _ = deed(self, How { effect, short: false, failing });
        }
        match fault {
            Fault::Error(code) => return Err(errno(code)),
            Fault::Kill => self.kill(call.process, fixed),
            _ => self.power_cut(),
        }
        Err(self.alive(call.process).expect_err("it has just died"))
    }
}

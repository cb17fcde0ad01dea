//! A device's ring: made when it is needed, kept moving, and ended when it is idle.

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use super::operation::Operation;
use super::pool::IDLE_LIMIT;
use super::runtime::Runtime;
use super::uring::Server;
use crate::Job;
use crate::internal::lock;

/// How often a ring with work in flight is woken. tokio-uring submits when its thread goes to
/// sleep, and if the kernel is short of memory then, it ignores the error and sleeps on.
const NUDGE_EVERY: Duration = Duration::from_millis(100);
/// After a ring could not be made, the pause before the next try. It doubles each time.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[cfg_attr(target_env = "musl", expect(dead_code, reason = "there is no ring to take it"))]
pub(super) enum Request {
    Run(Job),
    Start(Operation),
    Nudge,
}

#[derive(Default)]
pub(super) struct Ring {
    state: Mutex<State>,
    /// Whether it has ever been made.
    proven: AtomicBool,
}

#[derive(Default)]
struct State {
    server: Option<Server>,
    idle_for: Duration,
    /// Whether the timer that calls `tend` is set.
    tended: bool,
    /// When the last try to make it failed, and the pause that follows.
    refused: Option<(Instant, Duration)>,
}

impl Ring {
    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Checks that this process can have a ring. A failure is not remembered, as it may pass.
    pub(super) fn prove(&'static self) -> io::Result<()> {
        let mut state = self.lock();
        if !self.proven.load(Relaxed) {
            self.install(&mut state, Server::launch().map_err(explain)?);
        }
        Ok(())
    }

    /// Hands `request` to the ring, or gives it back if there can be none just now.
    pub(super) fn send(&'static self, request: Request) -> Result<(), Request> {
        let mut state = self.lock();
        state.idle_for = Duration::ZERO;
        if state.server.is_none() {
            self.make(&mut state);
        }
        let Some(server) = &state.server else { return Err(request) };
        server.send(request).inspect_err(|_| state.server = None)
    }

    fn make(&'static self, state: &mut State) {
        if state.refused.is_some_and(|(at, pause)| at.elapsed() < pause) {
            return;
        }
        // The ring that proved the process can have one counts against its locked memory.
        let common = &Runtime::current().common.ring;
        let unused = (!std::ptr::eq(self, common)).then(|| common.take_unused()).flatten();
        match unused.map_or_else(Server::launch, Ok) {
            Ok(server) => self.install(state, server),
            Err(error) => {
                tracing::warn!(error = %explain(error), "using plain system calls for now");
                let pause = state.refused.map_or(FIRST_PAUSE, |(_, pause)| 2 * pause);
                state.refused = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
            }
        }
    }

    fn take_unused(&self) -> Option<Server> {
        self.lock().server.take_if(|server| !server.is_busy())
    }

    fn install(&'static self, state: &mut State, server: Server) {
        self.proven.store(true, Relaxed);
        (state.server, state.idle_for, state.refused) = (Some(server), Duration::ZERO, None);
        self.tend_later(state);
    }

    fn tend_later(&'static self, state: &mut State) {
        if !std::mem::replace(&mut state.tended, true) {
            Runtime::current().timer.after(NUDGE_EVERY, Box::new(|| self.tend()), None);
        }
    }

    fn tend(&'static self) {
        let state = &mut *self.lock();
        state.tended = false;
        let Some(server) = &state.server else { return };
        state.idle_for += NUDGE_EVERY;
        if server.is_busy() {
            state.idle_for = Duration::ZERO;
            server.nudge();
        } else if state.idle_for >= IDLE_LIMIT {
            state.server = None;
            return;
        }
        self.tend_later(state);
    }
}

fn explain(error: io::Error) -> io::Error {
    // Some kernels count a ring as locked memory, summed over the user's processes.
    let limited = error.kind() == io::ErrorKind::OutOfMemory;
    let hint = if limited { "; the limit on locked memory (ulimit -l) may be too low" } else { "" };
    io::Error::new(error.kind(), format!("io_uring is not available: {error}{hint}"))
}

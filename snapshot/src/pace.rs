//! Keeping work on snapshots from crowding out a journal's commits.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::File;
use futures_lite::future::or;

use crate::gate::Gate;
use crate::shared::Shared;

/// A commit's sync waits for all that the device was given before it. This much costs it about as
/// long as the commit itself.
pub(crate) const STEP: u64 = 128 << 10;
/// A shorter pause would cost more than it gives. It stays owed, and adds to the next.
const SHORTEST: Duration = Duration::from_micros(200);

type Charge = dyn Fn(Duration, u64) -> Option<Duration> + Send + Sync;

/// Given the time and the bytes just worked through, says how long to pause. Gives nothing while
/// there is no commit to give way to.
#[derive(Clone)]
pub(crate) struct Pace(pub(crate) Arc<Charge>);

impl fmt::Debug for Pace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pace").finish_non_exhaustive()
    }
}

/// A pause that is owed to commits, by the time at which it ends.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pause(Duration);

/// The pause after `bytes`, if work is being paced now.
pub(crate) fn charge(shared: &Shared, bytes: u64) -> Option<Pause> {
    let (pace, now) = (shared.options.pace.as_ref()?, shared.disk.now());
    pace.0(now, bytes).map(|time| Pause(now.saturating_add(time)))
}

/// Whether enough is left of `pause` to stop for.
pub(crate) fn is_owed(shared: &Shared, pause: Pause) -> bool {
    pause.0.saturating_sub(shared.disk.now()) >= SHORTEST
}

/// Waits without a thread, since those are shared with other stores. A close ends the wait.
pub(crate) async fn sit_out(shared: &Shared, pause: Pause) {
    if is_owed(shared, pause) {
        let over = shared.disk.delay(pause.0.saturating_sub(shared.disk.now()));
        or(over, shared.until(Gate::is_closed)).await;
    }
}

/// Sets `file` on its way to the device from `sent` up to `end`, and moves `sent` on. Beside
/// commits it goes only a step, and returns the pause before the next.
pub(crate) fn write_back(
    shared: &Shared,
    file: &dyn File,
    sent: &mut u64,
    end: u64,
) -> Option<Pause> {
    let step = Some((end - *sent).min(STEP)).filter(|&step| step > 0)?;
    let pause = charge(shared, step);
    let to = if pause.is_some() { *sent + step } else { end };
    file.start_writeback(std::mem::replace(sent, to)..to);
    pause
}

//! Reading snapshots and sealed segments in the background, to find damage while there is time.

use std::path::Path;
use std::time::Duration;

use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::internal::SnapshotExt;

use crate::parts::Parts;
use crate::{Damage, Disk, Result, Store, findings};

pub(crate) const STEP: u64 = 1 << 20;
const FIRST_PASS_WITHIN: Duration = Duration::from_secs(10 * 60);

impl Store {
    /// Scrubs now, at the budget's rate: checks every snapshot and sealed segment against the
    /// device. Returns the damage found, up to a thousand places, which is also dealt with and told
    /// to listeners as in the background. After an error it checks the other files, and then
    /// returns the error. Dropping the future stops it.
    pub async fn scrub(&self) -> Result<Vec<Damage>> {
        scrub(&self.parts).await
    }

    /// The blocking twin of [`scrub`](Self::scrub).
    pub fn scrub_blocking(&self) -> Result<Vec<Damage>> {
        self.block_on(self.scrub())
    }
}

/// Somewhere in the last quarter of `time`, so that stores opened together drift apart.
pub(crate) fn jittered(disk: &Disk, time: Duration) -> Duration {
    time - time / 4 / 1024 * (disk.random() % 1024) as u32
}

/// A pass under way, which leaves the figures however it ends.
struct Pass<'a> {
    parts: &'a Parts,
    found: Vec<Damage>,
    /// Its part of the figures.
    done: u64,
    total: u64,
}

/// What one step of a pass has found.
enum Checked {
    Sound,
    Damaged(Damage),
    /// There was nothing left to check.
    End,
}

impl Pass<'_> {
    /// Accounts for one step, and pauses for as long as the budget asks.
    async fn note(&mut self, step: Result<Option<u64>>) -> Result<Checked> {
        let (bytes, damage) = match step {
            Ok(None) => return Ok(Checked::End),
            Ok(Some(bytes)) => (bytes, None),
            Err(error) => (STEP, Some(error.damage().cloned().ok_or(error)?)),
        };
        let advance = bytes.min(self.total - self.done);
        self.done += advance;
        {
            let scrub = &mut self.parts.figures().scrub;
            scrub.bytes_checked += if damage.is_some() { 0 } else { bytes };
            scrub.pass_done += advance;
        }
        self.found.extend(damage.clone().filter(|_| self.found.len() < findings::MOST));
        let disk = self.parts.disk();
        let pause = self.parts.budget.charge_scrub(disk.now(), bytes);
        if !pause.is_zero() {
            disk.delay(pause).await;
        }
        Ok(damage.map_or(Checked::Sound, Checked::Damaged))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let scrub = &mut self.parts.figures().scrub;
        scrub.pass_done -= self.done;
        scrub.pass_total -= self.total;
    }
}

pub(crate) async fn regularly<F: Future<Output = Result<Vec<Damage>>>>(
    disk: &Disk,
    dir: &Path,
    interval: Option<Duration>,
    scrub: impl Fn() -> F,
) {
    let Some(interval) = interval else { return };
    let mut pause = interval.min(FIRST_PASS_WITHIN);
    loop {
        disk.delay(jittered(disk, pause)).await;
        if let Err(error) = scrub().await {
            tracing::warn!(dir = %dir.display(), %error, "the scrub could not finish");
        }
        pause = interval;
    }
}

pub(crate) async fn scrub(parts: &Parts) -> Result<Vec<Damage>> {
    parts.life.check_open()?;
    let snapshots = parts.snapshots.list();
    let total = parts.journal.stats().log_bytes + snapshots.iter().map(|s| s.size()).sum::<u64>();
    parts.figures().scrub.pass_total += total;
    let mut pass = Pass { parts, found: Vec::new(), done: 0, total };
    // An error in one file must not keep the others from being checked.
    let mut outcome = Ok(());
    for info in snapshots.iter().rev() {
        let Ok(mut scrub) = parts.snapshots.get(info.id()).map(|snapshot| snapshot.scrub()) else {
            continue;
        };
        loop {
            match pass.note(scrub.step(STEP).await).await {
                Ok(Checked::Sound) => {}
                ended => break outcome = outcome.and(ended.map(drop)),
            }
        }
    }
    let mut scrub = parts.journal.scrub();
    loop {
        forget_dropped_damage(parts);
        match pass.note(scrub.step(STEP).await).await {
            Ok(Checked::Sound) => {}
            Ok(Checked::Damaged(damage)) => note_journal_damage(parts, damage),
            Ok(Checked::End) => break,
            Err(error) => outcome = outcome.and(Err(error)),
        }
    }
    outcome?;
    parts.figures().scrub.passes += 1;
    tracing::debug!(dir = %parts.dir.display(), damaged = pass.found.len(), "scrubbed");
    Ok(std::mem::take(&mut pass.found))
}

fn forget_dropped_damage(parts: &Parts) {
    let (first, oldest) = (parts.journal.indexes().start, parts.journal.oldest_file());
    parts.findings().forget_dropped(first, &oldest);
}

pub(crate) fn note_journal_damage(parts: &Parts, damage: Damage) {
    let history = parts.journal.history();
    if parts.findings().add(damage.clone(), history) {
        parts.life.changed.notify();
        tracing::error!(%damage, "the scrub found damage in the journal");
    }
}

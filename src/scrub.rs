//! Reading snapshots and sealed segments in the background, to find damage while there is time.

use std::time::Duration;

use crate::inner::Inner;
use crate::{Damage, Disk, Result, Store, findings};

const STEP: u64 = 1 << 20;
const FIRST_PASS_WITHIN: Duration = Duration::from_secs(10 * 60);

impl Store {
    /// Scrubs now, at the budget's rate: checks every snapshot and sealed segment against the
    /// device. Returns the damage found, up to a thousand places, which is also dealt with and told
    /// to listeners as in the background. After an error it checks the other files, and then
    /// returns the error. Dropping the future stops it.
    pub async fn scrub(&self) -> Result<Vec<Damage>> {
        self.inner.scrub().await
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
    inner: &'a Inner,
    found: Vec<Damage>,
    /// Its part of the figures.
    done: u64,
    total: u64,
}

impl Pass<'_> {
    /// Accounts for one step, and says whether there are more.
    async fn note(&mut self, step: Result<Option<u64>>) -> Result<Option<Option<Damage>>> {
        let (bytes, damage) = match step {
            Ok(None) => return Ok(None),
            Ok(Some(bytes)) => (bytes, None),
            Err(error) => (STEP, Some(error.damage().cloned().ok_or(error)?)),
        };
        let advance = bytes.min(self.total - self.done);
        self.done += advance;
        {
            let scrub = &mut self.inner.state().scrub;
            scrub.bytes_checked += if damage.is_some() { 0 } else { bytes };
            scrub.pass_done += advance;
        }
        self.found.extend(damage.clone().filter(|_| self.found.len() < findings::MOST));
        let disk = self.inner.disk();
        let pause = self.inner.budget.charge_scrub(disk.now(), bytes);
        if !pause.is_zero() {
            disk.delay(pause).await;
        }
        Ok(Some(damage))
    }
}

impl Drop for Pass<'_> {
    fn drop(&mut self) {
        let scrub = &mut self.inner.state().scrub;
        scrub.pass_done -= self.done;
        scrub.pass_total -= self.total;
    }
}

impl Inner {
    pub(crate) async fn scrub_regularly(&self, interval: Option<Duration>) {
        let Some(interval) = interval else { return };
        let mut pause = interval.min(FIRST_PASS_WITHIN);
        loop {
            self.disk().delay(jittered(self.disk(), pause)).await;
            if let Err(error) = self.scrub().await {
                tracing::warn!(dir = %self.dir.display(), %error, "the scrub could not finish");
            }
            pause = interval;
        }
    }

    async fn scrub(&self) -> Result<Vec<Damage>> {
        self.state().check_open()?;
        let snapshots = self.snapshots.list();
        let total =
            self.journal.stats().log_bytes + snapshots.iter().map(|s| s.size()).sum::<u64>();
        self.state().scrub.pass_total += total;
        let mut pass = Pass { inner: self, found: Vec::new(), done: 0, total };
        // An error in one file must not keep the others from being checked.
        let mut outcome = Ok(());
        for info in snapshots.iter().rev() {
            let Ok(mut scrub) = self.snapshots.get(info.id()).map(|snapshot| snapshot.scrub())
            else {
                continue;
            };
            loop {
                match pass.note(scrub.step(STEP).await).await {
                    Ok(Some(None)) => {}
                    ended => break outcome = outcome.and(ended.map(drop)),
                }
            }
        }
        let mut scrub = self.journal.scrub();
        loop {
            self.forget_dropped_damage();
            match pass.note(scrub.step(STEP).await).await {
                Ok(None) => break,
                Ok(Some(damage)) => damage.into_iter().for_each(|it| self.note_journal_damage(it)),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome?;
        self.update(|state| state.scrub.passes += 1);
        tracing::debug!(dir = %self.dir.display(), damaged = pass.found.len(), "scrubbed");
        Ok(std::mem::take(&mut pass.found))
    }

    fn forget_dropped_damage(&self) {
        let (first, oldest) = (self.journal.indexes().start, self.journal.oldest_file());
        self.state().journal_damage.forget_dropped(first, &oldest);
    }

    fn note_journal_damage(&self, damage: Damage) {
        let history = self.journal.history();
        if self.update(|state| state.journal_damage.add(damage.clone(), history)) {
            tracing::error!(%damage, "the scrub found damage in the journal");
        }
    }
}

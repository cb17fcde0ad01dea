//! Healing a running store or set whenever damage is found.

use std::time::Duration;

use cairnlog_journal::internal::{DamageWatch, JournalExt, JournalSetExt};
use futures_lite::future;

use super::Healer;
use crate::scrub::jittered;
use crate::{Healed, Journal, Result, Store, StoreSet};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

async fn keep<F: Future<Output = Result<Healed>>>(
    journal: &Journal,
    has_suspects: impl Fn(&DamageWatch) -> bool,
    mut heal: impl FnMut() -> F,
) {
    let (watch, mut pause, dir) =
        (journal.watch_for_damage(), FIRST_PAUSE, journal.dir().display());
    loop {
        let finding = watch.next_finding();
        if has_suspects(&watch) {
            match heal().await {
                Ok(healed) => {
                    for (number, error) in healed.source_errors() {
                        tracing::warn!(%dir, source = number, %error, "a source for healing has failed");
                    }
                    if let Some((part, why)) =
                        healed.left().first().and_then(|it| Some((it, it.why_left()?)))
                    {
                        tracing::error!(damage = %part.damage(), "cannot heal for now: {why}");
                    }
                }
                Err(error) => tracing::error!(%dir, %error, "cannot heal for now"),
            }
        }
        let is_left = has_suspects(&watch);
        pause = if is_left { LONGEST_PAUSE.min(pause * 2) } else { FIRST_PAUSE };
        let again = async {
            match is_left {
                // At random, since two nodes may be in each other's way.
                true => journal.disk().delay(jittered(journal.disk(), pause)).await,
                false => future::pending().await,
            }
            true
        };
        if !future::or(finding, again).await {
            return;
        }
    }
}

impl Store {
    /// [Heals](Self::heal) whenever a read or the scrub finds damage, until the store fails or is
    /// closed. `connect` gives the sources for each attempt. What is left is logged, and tried
    /// again at least every ten seconds.
    ///
    /// While this future lives, the Raft adapters wait up to a minute for a damaged record to be
    /// healed before they fail. Run it in a task of its own.
    pub async fn keep_healed<'a, F: Future<Output = Healer<'a>>>(
        &self,
        mut connect: impl FnMut() -> F,
    ) {
        let heal = || {
            let healer = connect();
            async { self.heal(healer.await).await }
        };
        keep(self.journal(), DamageWatch::has_suspects, heal).await;
    }

    /// The blocking twin of [`keep_healed`](Self::keep_healed), for a thread of its own.
    pub fn keep_healed_blocking<'a>(&self, mut connect: impl FnMut() -> Healer<'a>) {
        self.block_on(self.keep_healed(|| future::ready(connect())));
    }
}

impl StoreSet {
    /// Like [`Store::keep_healed`], for the shared journal and every member.
    pub async fn keep_healed<'a, F: Future<Output = Healer<'a>>>(
        &self,
        mut connect: impl FnMut() -> F,
    ) {
        let heal = || {
            let healer = connect();
            async { self.heal(healer.await).await }
        };
        let journals = &self.parts().journals;
        keep(journals.shared(), |_| journals.has_suspects(), heal).await;
    }

    /// The blocking twin of [`keep_healed`](Self::keep_healed), for a thread of its own.
    pub fn keep_healed_blocking<'a>(&self, mut connect: impl FnMut() -> Healer<'a>) {
        self.parts().disk().block_on(self.keep_healed(|| future::ready(connect())));
    }
}

//! What the scrub has found in the journal. No I/O.

use std::collections::BTreeMap;

use cairnlog_journal::internal::History;

use crate::Damage;

/// Bounds the memory that a ruined disk can take.
pub(crate) const MOST: usize = 1000;

/// Counts findings. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Number(usize);

#[derive(Debug, Default)]
pub(crate) struct Findings {
    /// Each place once, with what has been cut from the log since it was found.
    known: BTreeMap<Number, (Damage, History)>,
    last: Number,
}

/// Whether damage is to records that a log which starts at `first` still has.
fn is_in_log((damage, history): &(Damage, History), first: u64) -> bool {
    damage.indexes().is_some_and(|it| it.end > first && history.stands_through(it.start))
}

impl Findings {
    /// How many there have been, forgotten ones included.
    pub(crate) fn count(&self) -> usize {
        self.last.0
    }

    /// The first damage to records of a log that starts at `first`.
    pub(crate) fn in_log(&self, first: u64) -> Option<&Damage> {
        self.known.values().find(|found| is_in_log(found, first)).map(|(damage, _)| damage)
    }

    pub(crate) fn after(&self, told: Number) -> Option<(Number, &Damage)> {
        let (&number, (damage, _)) = self.known.range(Number(told.0 + 1)..).next()?;
        Some((number, damage))
    }

    /// Says whether `damage` is new.
    pub(crate) fn add(&mut self, damage: Damage, history: History) -> bool {
        if self.known.values().any(|(known, _)| *known == damage) {
            return false;
        }
        if self.known.len() >= MOST {
            // Scrubs go forwards, so the last place keeps the damage that is compacted last.
            let start = |damage: &Damage| damage.indexes().map(|indexes| indexes.start);
            let furthest = self.known.iter().max_by_key(|(_, (known, _))| start(known));
            match furthest.filter(|(_, (known, _))| start(known) < start(&damage)) {
                Some((&number, _)) => self.known.remove(&number),
                None => return false,
            };
        }
        self.last.0 += 1;
        self.known.insert(self.last, (damage, history));
        true
    }

    /// Forgets the damage to files that have been healed.
    pub(crate) fn forget_files(&mut self, healed: &[std::path::PathBuf]) {
        self.known.retain(|_, (damage, _)| healed.iter().all(|file| file != damage.file()));
    }

    /// Forgets damage to records that a log which starts at `first` has dropped, and damage to no
    /// record in segments before the file `oldest`.
    pub(crate) fn forget_dropped(&mut self, first: u64, oldest: &std::path::Path) {
        self.known.retain(|_, found| match found.0.indexes() {
            Some(_) => is_in_log(found, first),
            None => found.0.file().file_name() >= oldest.file_name(),
        });
    }
}

//! Which snapshots there are, which are damaged or reserved, and which should go. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cairnlog_base::internal::DamageExt;

use crate::listener::EventLog;
use crate::stored::{Fingerprint, Stored};
use crate::{
    Damage, Digest, Error, ErrorKind, Event, PersistOutcome, SnapshotId, SnapshotInfo, Stats,
};

#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Absent if the manifest is damaged.
    pub(crate) stored: Option<Arc<Stored>>,
    pub(crate) damage: Option<Damage>,
    reservations: usize,
    /// No longer offered, and deleted as soon as nothing reserves it.
    retired: bool,
    /// Being renamed away just now.
    leaving: bool,
}

impl Entry {
    pub(crate) fn is_offered(&self) -> bool {
        !self.retired && !self.leaving
    }

    pub(crate) fn is_reserved(&self) -> bool {
        self.reservations > 0
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.is_offered() && self.damage.is_none()
    }

    fn info(&self, id: SnapshotId) -> SnapshotInfo {
        let manifest = self.stored.as_ref().map(|stored| stored.manifest.clone());
        let written = self.stored.as_ref().and_then(|stored| stored.written);
        SnapshotInfo {
            id,
            manifest,
            written,
            damage: self.damage.clone(),
            reserved: self.is_reserved(),
        }
    }
}

/// A file whose contents do not have the hash that a manifest gives them.
#[derive(Clone, Debug)]
pub(crate) struct BadFile {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) hash: Digest,
    pub(crate) damage: Damage,
}

impl BadFile {
    /// The same damage under the name that `stored` has for the file, if it links it.
    fn within(&self, stored: &Stored) -> Option<Damage> {
        let mut files = stored.fingerprints.iter().zip(stored.manifest.files());
        let (_, file) = files.find(|(fingerprint, file)| {
            fingerprint.is_same_file(self.fingerprint) && file.hash == self.hash
        })?;
        Some(Damage::new(stored.data.join(file.name), self.damage.offset(), self.damage.cause()))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    entries: BTreeMap<SnapshotId, Entry>,
    event_log: EventLog,
    /// Counters, which decide nothing.
    pub(crate) stats: Stats,
    /// The names in `pending/` that are not orphans.
    in_use: BTreeSet<String>,
    /// Kept while anything is pending, which may have linked one of them before it was found.
    bad_files: Vec<BadFile>,
    /// Whether the application has asked for a snapshot that has not yet come.
    requested: bool,
    requests: u64,
}

impl Catalog {
    pub(crate) fn event_log(&self) -> &EventLog {
        &self.event_log
    }

    pub(crate) fn entry(&self, id: SnapshotId) -> Option<&Entry> {
        self.entries.get(&id)
    }

    /// The snapshots that are not on their way out, damaged ones included, newest first.
    pub(crate) fn offered(&self) -> impl Iterator<Item = (SnapshotId, &Entry)> {
        self.entries.iter().rev().filter(|(_, entry)| entry.is_offered()).map(|(&id, it)| (id, it))
    }

    /// All snapshots whose manifest is sound.
    pub(crate) fn stored(&self) -> impl Iterator<Item = &Arc<Stored>> {
        self.entries.values().filter_map(|entry| entry.stored.as_ref())
    }

    pub(crate) fn list(&self) -> impl Iterator<Item = SnapshotInfo> {
        self.entries.iter().filter(|(_, entry)| !entry.retired).map(|(&id, entry)| entry.info(id))
    }

    /// The sound snapshots, newest first.
    pub(crate) fn usable(&self) -> impl Iterator<Item = SnapshotId> {
        self.offered().filter(|(_, entry)| entry.is_usable()).map(|(id, _)| id)
    }

    /// The entry of `stored`, unless it has gone or another has taken its id.
    pub(crate) fn entry_of(&self, stored: &Arc<Stored>) -> Option<&Entry> {
        let entry = self.entry(stored.id())?;
        entry.stored.as_ref().is_some_and(|held| Arc::ptr_eq(held, stored)).then_some(entry)
    }

    /// `id` must be here, with a sound manifest.
    pub(crate) fn reserve(&mut self, id: SnapshotId) -> Arc<Stored> {
        let entry = self.entries.get_mut(&id).expect("the caller has looked");
        entry.reservations += 1;
        entry.stored.clone().expect("the caller has looked")
    }

    pub(crate) fn release(&mut self, stored: &Arc<Stored>) {
        if self.entry_of(stored).is_some() {
            self.entries.entry(stored.id()).and_modify(|entry| entry.reservations -= 1);
        }
    }

    pub(crate) fn set_leaving(&mut self, id: SnapshotId, leaving: bool) {
        self.entries.entry(id).and_modify(|entry| entry.leaving = leaving);
    }

    /// Offers a snapshot again that was retired.
    pub(crate) fn reinstate(&mut self, id: SnapshotId) {
        self.entries.entry(id).and_modify(|entry| entry.retired = false);
    }

    /// What persisting `id` comes to, and the snapshot that the caller then gets.
    pub(crate) fn outcome(&self, id: SnapshotId) -> (PersistOutcome, SnapshotId) {
        match (self.usable().next(), self.entries.get(&id)) {
            (Some(latest), _) if latest > id => (PersistOutcome::Superseded, latest),
            (_, Some(entry)) if entry.damage.is_none() => (PersistOutcome::Existing, id),
            _ => (PersistOutcome::New, id),
        }
    }

    /// What retention would delete, if nothing were reserved.
    pub(crate) fn surplus(&self, keep: usize) -> Vec<SnapshotId> {
        let oldest_kept = self.usable().nth(keep - 1);
        let is_surplus = |id: SnapshotId, entry: &Entry| {
            entry.damage.is_none() && (entry.retired || oldest_kept.is_some_and(|kept| id < kept))
        };
        let surplus = self.entries.iter().filter(|&(&id, entry)| is_surplus(id, entry));
        surplus.map(|(&id, _)| id).collect()
    }

    /// What retention would delete now.
    pub(crate) fn deletable(&self, keep: usize) -> Vec<SnapshotId> {
        self.surplus(keep).into_iter().filter(|id| !self.entries[id].is_reserved()).collect()
    }

    /// Takes a name in `pending/`, unless someone has it. Says how many bad files are known.
    pub(crate) fn take_name(&mut self, name: String) -> Option<usize> {
        self.in_use.insert(name).then_some(self.bad_files.len())
    }

    pub(crate) fn free_names(&mut self, which: impl Fn(&str) -> bool) {
        self.in_use.retain(|name| !which(name));
        if self.in_use.is_empty() {
            self.bad_files.clear();
        }
    }

    pub(crate) fn request_snapshot(&mut self) {
        (self.requested, self.requests) = (true, self.requests + 1);
    }

    /// If a snapshot is needed, a number that changes with each new reason for it.
    pub(crate) fn need(&self) -> Option<u64> {
        let lacks_one = self.offered().next().is_none_or(|(_, newest)| newest.damage.is_some());
        let reasons = self.requests + self.stats.damaged + self.stats.removed;
        (self.requested || lacks_one).then_some(reasons)
    }

    pub(crate) fn receive_started(&mut self, id: SnapshotId) {
        self.event_log.push(Event::ReceiveStarted(id));
    }

    pub(crate) fn receive_ended(&mut self, id: SnapshotId, failure: Option<Error>) {
        let given_up = (self.outcome(id).0 == PersistOutcome::New)
            .then(|| Error::new(ErrorKind::Aborted, format!("snapshot {id} was given up")));
        let outcome = failure.or(given_up).map_or(Ok(()), Err);
        self.requested &= outcome.is_err();
        self.event_log.push(Event::ReceiveEnded { id, outcome });
    }

    /// Adds a snapshot that an open has found.
    pub(crate) fn found(
        &mut self,
        id: SnapshotId,
        stored: Option<Arc<Stored>>,
        damage: Option<Damage>,
    ) {
        self.entries.insert(id, Entry { stored, ..Entry::default() });
        damage.into_iter().for_each(|damage| self.mark(id, damage));
    }

    /// The damage that `stored` shares with the bad files after the first `known`.
    pub(crate) fn inherited_damage(&self, stored: &Stored, known: usize) -> Option<Damage> {
        self.bad_files.iter().skip(known).find_map(|bad| bad.within(stored))
    }

    pub(crate) fn insert(&mut self, stored: Arc<Stored>, known_bad: usize) {
        let (id, damage) = (stored.id(), self.inherited_damage(&stored, known_bad));
        self.event_log.push(Event::Persisted(id));
        self.stats.persisted += 1;
        self.found(id, Some(stored), damage);
    }

    pub(crate) fn remove(&mut self, id: SnapshotId) {
        if let Some(entry) = self.entries.remove(&id) {
            self.stats.removed += 1;
            if !entry.retired {
                self.event_log.push(Event::Removed(id));
            }
        }
    }

    pub(crate) fn retire(&mut self, which: impl Fn(SnapshotId) -> bool) {
        for (&id, entry) in &mut self.entries {
            if !entry.retired && entry.damage.is_none() && which(id) {
                entry.retired = true;
                self.event_log.push(Event::Removed(id));
            }
        }
    }

    /// Marks `stored` as damaged, and with it every snapshot that links the bad file.
    pub(crate) fn condemn(&mut self, stored: &Arc<Stored>, damage: &Damage, bad: Option<BadFile>) {
        // Files are missing from a snapshot that has left, and that is no damage.
        if self.entry_of(stored).is_none_or(|entry| entry.leaving) {
            return;
        }
        self.mark(stored.id(), damage.clone());
        let Some(bad) = bad else { return };
        let sound = self.entries.iter().filter(|(_, entry)| entry.damage.is_none());
        let linked: Vec<_> = sound
            .filter_map(|(&id, entry)| Some((id, bad.within(entry.stored.as_ref()?)?)))
            .collect();
        for (id, damage) in linked {
            self.mark(id, damage);
        }
        if !self
            .bad_files
            .iter()
            .any(|known| (known.fingerprint, known.hash) == (bad.fingerprint, bad.hash))
        {
            self.bad_files.push(bad);
        }
    }

    fn mark(&mut self, id: SnapshotId, damage: Damage) {
        let entry = self.entries.entry(id).or_default();
        if entry.damage.is_none() {
            tracing::error!(snapshot = %id, %damage, "a snapshot is damaged");
            // Retention never deletes damage, so someone must see it.
            entry.retired = false;
            entry.damage = Some(damage.clone());
            self.stats.damaged += 1;
            self.event_log.push(Event::Damaged { id, damage });
        }
    }
}

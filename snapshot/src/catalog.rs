//! Which snapshots there are, which are damaged or reserved, and which should go. No I/O.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::listener::History;
use crate::stored::{Stamp, Stored};
use crate::{Damage, Digest, Event, PersistOutcome, SnapshotId, SnapshotInfo, Stats};

#[derive(Debug, Default)]
pub(crate) struct Entry {
    /// Absent if the manifest is damaged.
    pub(crate) stored: Option<Arc<Stored>>,
    pub(crate) damage: Option<Damage>,
    pub(crate) reservations: usize,
    /// No longer offered, and deleted as soon as nothing reserves it.
    pub(crate) retired: bool,
    /// Being renamed away just now.
    pub(crate) leaving: bool,
}

impl Entry {
    pub(crate) fn is_offered(&self) -> bool {
        !self.retired && !self.leaving
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.is_offered() && self.damage.is_none()
    }

    fn info(&self, id: SnapshotId) -> SnapshotInfo {
        let manifest = self.stored.as_ref().map(|stored| stored.manifest.clone());
        SnapshotInfo { id, manifest, damage: self.damage.clone(), reserved: self.reservations > 0 }
    }
}

/// A file whose contents do not have the hash that a manifest gives them.
#[derive(Clone, Debug)]
pub(crate) struct BadFile {
    pub(crate) stamp: Stamp,
    pub(crate) hash: Digest,
    pub(crate) damage: Damage,
}

impl BadFile {
    /// The same damage under the name that `stored` has for the file, if it links it.
    fn within(&self, stored: &Stored) -> Option<Damage> {
        let mut files = stored.stamps.iter().zip(stored.manifest.files());
        let (_, file) =
            files.find(|(stamp, file)| stamp.is_same_file(self.stamp) && file.hash == self.hash)?;
        Some(Damage::new(stored.data.join(file.name), self.damage.offset(), self.damage.cause()))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Catalog {
    pub(crate) entries: BTreeMap<SnapshotId, Entry>,
    pub(crate) history: History,
    pub(crate) stats: Stats,
    /// Kept while anything is pending, which may have linked one of them before it was found.
    pub(crate) bad_files: Vec<BadFile>,
}

impl Catalog {
    pub(crate) fn list(&self) -> impl Iterator<Item = SnapshotInfo> {
        self.entries.iter().filter(|(_, entry)| !entry.retired).map(|(&id, entry)| entry.info(id))
    }

    /// The sound snapshots, newest first.
    pub(crate) fn usable(&self) -> impl Iterator<Item = SnapshotId> {
        self.entries.iter().rev().filter(|(_, entry)| entry.is_usable()).map(|(&id, _)| id)
    }

    /// The entry of `stored`, unless it has gone or another has taken its id.
    pub(crate) fn entry_of(&mut self, stored: &Arc<Stored>) -> Option<&mut Entry> {
        let entry = self.entries.get_mut(&stored.id())?;
        entry.stored.as_ref().is_some_and(|held| Arc::ptr_eq(held, stored)).then_some(entry)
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

    /// The damage that `stored` shares with the bad files after the first `known`.
    pub(crate) fn inherited_damage(&self, stored: &Stored, known: usize) -> Option<Damage> {
        self.bad_files.iter().skip(known).find_map(|bad| bad.within(stored))
    }

    pub(crate) fn insert(&mut self, stored: Arc<Stored>, known_bad: usize) {
        let (id, damage) = (stored.id(), self.inherited_damage(&stored, known_bad));
        let entry = Entry { stored: Some(stored), ..Entry::default() };
        self.history.push(Event::Persisted(id));
        self.entries.insert(id, entry);
        self.stats.persisted += 1;
        if let Some(damage) = damage {
            self.mark(id, damage);
        }
    }

    pub(crate) fn remove(&mut self, id: SnapshotId) {
        if let Some(entry) = self.entries.remove(&id) {
            self.stats.removed += 1;
            if !entry.retired {
                self.history.push(Event::Removed(id));
            }
        }
    }

    pub(crate) fn retire(&mut self, which: impl Fn(SnapshotId, &Entry) -> bool) {
        for (&id, entry) in &mut self.entries {
            if !entry.retired && which(id, entry) {
                entry.retired = true;
                self.history.push(Event::Removed(id));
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
        if !self.bad_files.iter().any(|known| (known.stamp, known.hash) == (bad.stamp, bad.hash)) {
            self.bad_files.push(bad);
        }
    }

    pub(crate) fn mark(&mut self, id: SnapshotId, damage: Damage) {
        let entry = self.entries.entry(id).or_default();
        if entry.damage.is_none() {
            tracing::error!(snapshot = %id, %damage, "a snapshot is damaged");
            // Retention never deletes damage, so someone must see it.
            entry.retired = false;
            entry.damage = Some(damage.clone());
            self.stats.damaged += 1;
            self.history.push(Event::Damaged { id, damage });
        }
    }
}

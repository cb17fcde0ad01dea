//! The unsynced changes to directories. A sync forgets them, and a power cut undoes some.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::Path;
use std::{io, mem};

use super::{Fs, Ino, Moment};
use crate::sim::OpKind;

/// A name in a directory.
#[derive(Clone)]
pub(super) struct Place {
    pub(super) dir: Ino,
    pub(super) name: OsString,
}

#[derive(Clone)]
pub(super) struct Edit {
    pub(super) place: Place,
    pub(super) before: Option<Ino>,
    after: Option<Ino>,
}

/// One call's edits, which a power cut keeps or undoes together.
#[derive(Clone)]
pub(super) struct Change {
    pub(super) kind: OpKind,
    /// One, or for a rename or an exchange two.
    pub(super) edits: Vec<Edit>,
    /// The directories that have yet to be synced.
    pub(super) awaits: Vec<Ino>,
    /// Earlier changes, without which this one would lose a file or tangle the tree.
    builds_on: Vec<Moment>,
}

impl Fs {
    /// Points each place at an inode or at nothing.
    pub(super) fn record(&mut self, kind: OpKind, targets: Vec<(Place, Option<Ino>)>) {
        let moment = self.moment();
        let edit = |(place, after)| Edit { before: self.occupant(&place), place, after };
        let edits: Vec<Edit> = targets.into_iter().map(edit).collect();
        let mut awaits: Vec<Ino> = edits.iter().map(|edit| edit.place.dir).collect();
        awaits.dedup();

        let mut builds_on = Vec::new();
        for Edit { place, before, after } in &edits {
            builds_on.extend(self.newest_change(place));
            if awaits.len() > 1 && after.is_some() {
                let above = self.ancestry(place.dir);
                builds_on.extend(above.filter_map(|(_, place)| self.newest_change(place)));
            }
            let removed = before.filter(|&ino| edits.iter().all(|edit| edit.after != Some(ino)));
            if let Some(Ok(emptied)) = removed.map(|ino| self.directory(ino)) {
                builds_on.extend(emptied.changed.values());
            }
        }

        for Edit { place, before, after } in &edits {
            self.point(place, *after);
            self.node_mut(place.dir).modified = moment;
            let directory = self.directory_mut(place.dir);
            directory.changed.insert(place.name.clone(), moment);
            directory.unsynced.push(moment);
            if let Some(ino) = *before {
                self.node_mut(ino).removals += 1;
            }
        }
        self.changes.insert(moment, Change { kind, edits, awaits, builds_on });
    }

    fn newest_change(&self, place: &Place) -> Option<Moment> {
        self.directory(place.dir).ok()?.changed.get(&place.name).copied()
    }

    fn point(&mut self, place: &Place, target: Option<Ino>) {
        let entries = &mut self.directory_mut(place.dir).entries;
        let old = match target {
            Some(ino) => entries.insert(place.name.clone(), ino),
            None => entries.remove(&place.name),
        };
        if let Some(ino) = old {
            self.node_mut(ino).links -= 1;
        }
        if let Some(ino) = target {
            let node = self.node_mut(ino);
            node.links += 1;
            node.place = place.clone();
        }
    }

    /// Syncs the directory's changes for which `reached` says so.
    pub(crate) fn sync_dir(
        &mut self,
        path: &Path,
        mut reached: impl FnMut() -> bool,
    ) -> io::Result<()> {
        let dir = self.resolve(path)?;
        self.directory(dir)?;
        let mut durable = Vec::new();
        for moment in mem::take(&mut self.directory_mut(dir).unsynced) {
            let Some(change) = self.changes.get_mut(&moment) else { continue };
            if reached() {
                change.awaits.retain(|&other| other != dir);
                durable.extend(change.awaits.is_empty().then_some(moment));
            } else {
                self.directory_mut(dir).unsynced.push(moment);
            }
        }
        self.settle(durable);
        Ok(())
    }

    /// Makes durable every change to a directory that came after `moment`.
    pub(crate) fn sync_names_after(&mut self, moment: Moment) {
        self.settle(
            self.changes.range(Moment(moment.0 + 1)..).map(|(&moment, _)| moment).collect(),
        );
    }

    /// Makes changes durable, along with those that they build on.
    pub(super) fn settle(&mut self, mut moments: Vec<Moment>) {
        let mut loose = Vec::new();
        while let Some(moment) = moments.pop() {
            if let Some(change) = self.changes.remove(&moment) {
                moments.extend(&change.builds_on);
                self.forget(moment, &change, &mut loose);
            }
        }
        loose.into_iter().for_each(|ino| self.collect(ino));
    }

    /// Adds to `loose` the inodes that nothing may need once the change is off the books.
    fn forget(&mut self, moment: Moment, change: &Change, loose: &mut Vec<Ino>) {
        for Edit { place, before, after } in &change.edits {
            if self.newest_change(place) == Some(moment) {
                self.directory_mut(place.dir).changed.remove(&place.name);
            }
            if let Some(ino) = *before {
                self.node_mut(ino).removals -= 1;
            }
            loose.extend([before, after].into_iter().flatten());
        }
    }

    /// Keeps the changes in `kept` and undoes the rest. Of the renames in `doubled`, those that
    /// are undone leave their new name as well, unless it rests on another undone change.
    pub(super) fn undo_all_but(&mut self, kept: Vec<Moment>, doubled: &BTreeSet<Moment>) {
        self.settle(kept);
        let mut loose = Vec::new();
        while let Some((moment, change)) = self.changes.pop_last() {
            let is_founded = || change.builds_on.iter().all(|on| !self.changes.contains_key(on));
            let undone = if doubled.contains(&moment) && is_founded() { 1 } else { 2 };
            for edit in change.edits.iter().take(undone) {
                self.point(&edit.place, edit.before);
            }
            self.forget(moment, &change, &mut loose);
        }
        loose.into_iter().for_each(|ino| self.collect(ino));
    }
}

//! What a store must show without I/O: right after an open, and at any time.

use std::path::{Path, PathBuf};

use cairnlog::sim::Sim;
use cairnlog::{CommitBy, Record, Result, SnapshotId, SnapshotInfo};
use cairnlog_disk::internal::lock;
use cairnlog_snapshot::internal::CoversExt;

use super::app::EMPTY_DIR;
use super::model::{Floors, Model, Written};
use super::{DIRS, Name, World};
use crate::site::Site;

pub(super) fn dir_of(name: Name, id: SnapshotId) -> PathBuf {
    Path::new(DIRS[name]).join(format!("snapshots/{id}"))
}

/// Whether the snapshot in `dir` is, byte for byte, what the application wrote.
pub(super) fn is_intact(sim: &Sim, dir: &Path, written: &Written) -> bool {
    let data = dir.join("data");
    let has = |path: PathBuf, bytes: &[u8]| sim.read(path).is_ok_and(|found| found == bytes);
    sim.files(&data).is_ok_and(|files| files.len() == written.files.len())
        && sim.exists(data.join(EMPTY_DIR))
        && written.files.iter().all(|(name, bytes)| has(data.join(name), bytes))
        && written.manifest.iter().all(|bytes| has(dir.join("manifest"), bytes))
}

impl World {
    /// The snapshots that are intact, and that the store has not condemned.
    pub(super) fn sound_snapshots(&mut self, name: Name) -> Vec<SnapshotInfo> {
        let (mut listed, model) = (self.store(name).snapshots(), self.model());
        listed.retain(|info| {
            let intact = |written| is_intact(&self.machine.sim, &dir_of(name, info.id()), written);
            info.damage().is_none() && model.written_in(info).is_some_and(intact)
        });
        listed
    }

    /// Checks what recovery has yielded, and starts the model's next run from it.
    pub(super) fn check_opened(&mut self, name: Name) {
        let (store, sound) = (self.store(name), self.sound_snapshots(name));
        let (journal, listed) = (store.journal(), store.snapshots());
        let (first, commit) = (journal.indexes().start, journal.commit_index().unwrap_or(0));
        let model = &mut *lock(&self.model);
        let (shown, replica) = (model.shown_by(journal), &model.replicas[name]);
        let ids: Vec<_> = listed.iter().map(SnapshotInfo::id).collect();
        note!("{name}: {shown:?}, {:?}, commit {commit}, {ids:?}", journal.indexes());

        let possible = &replica.versions[replica.floors.version..];
        let from = possible.iter().find(|&&version| model.follows_from(name, version, journal));
        let from = from.unwrap_or_else(|| panic!("{shown:?} is none of {possible:?}"));
        let was_reset = replica.was_reset || from.tip != shown.tip;
        assert!(commit >= replica.floors.commit, "the commit index has gone back");
        assert!(first <= commit + 1 && commit < journal.next_index());

        let newest = ids.last().copied();
        if !replica.harmed {
            assert_eq!(sound.len(), listed.len(), "a snapshot is not complete: {listed:?}");
            let kept = |id| newest.max(replica.deleted.iter().max().copied()) >= Some(id);
            assert!(replica.floors.snapshot.is_none_or(kept), "{:?} is lost", replica.floors);
            let voted = replica.installs.iter().filter(|install| install.vote == shown.vote);
            assert!(voted.map(|it| it.id).all(kept), "a batch is there without its snapshot");
        }
        for install in replica.installs.iter().filter(|install| install.vote > shown.vote) {
            let arrived = sound.iter().any(|info| info.hash() == install.hash);
            assert!(!arrived, "a snapshot is there without its batch");
        }
        for info in &sound {
            let written = model.written_in(info).expect("it is sound");
            let (id, last_written) = (info.id(), model.ledger[written.last_written].index);
            let pinned = if written.by == name { last_written } else { id.index() };
            assert!(pinned <= commit, "the log can be truncated beneath {id}");
            let beneath = model.ledger.at(written.processed, id.index());
            assert!(model.ledger.contains(shown.tip, beneath), "the log is out of step with {id}");
            let excused = replica.harmed || replica.forced || was_reset;
            assert!(excused || first <= id.index() + 1, "compaction has passed {id}");
        }
        if replica.commit_by == CommitBy::Journal {
            assert!(model.ledger.contains(shown.tip, model.ledger.decided));
        }
        model.check_committed(model.ledger.at(shown.tip, commit));

        let replica = &mut model.replicas[name];
        let snapshot = sound.last().map(SnapshotInfo::id);
        (replica.versions, replica.floors) = (vec![shown], Floors { version: 0, commit, snapshot });
        (replica.installs, replica.deleted, replica.streamed_to) = Default::default();
        (replica.created, replica.was_reset) = (true, was_reset);
    }

    /// Checks the records and `pending/` of a store that has just opened.
    pub(super) fn check_contents(&mut self, name: Name) {
        // Retention may be deleting a snapshot already.
        let retains = self.store(name).auto_compacts() && !self.run(name).auto_compact;
        if self.is_spared(name) && !retains {
            self.check_pending(name);
        }
        let journal = self.store(name).journal().clone();
        let records = loop {
            // Retention begins at once.
            let first = journal.indexes().start;
            let records = journal.reader(..).collect::<Result<Vec<Record>>>();
            if first == journal.indexes().start {
                break records.unwrap();
            }
        };
        let Model { ledger, replicas, .. } = &*self.model();
        let (tip, before) = (replicas[name].now().tip, journal.indexes().start - 1);
        let expected = ledger.between(before, tip);
        assert_eq!(records.len(), expected.len());
        assert!(records.iter().zip(expected).all(|(record, link)| ledger[link].is(record)));
        if let Some(base) = journal.base() {
            let link = &ledger[ledger.at(tip, before)];
            assert_eq!((base.index, base.term, base.position), (link.index, link.term, link.reach));
        }
    }

    /// With nothing under way, all that stays in `pending/` is a few transfers to resume.
    pub(super) fn check_pending(&mut self, name: Name) {
        let pending = format!("{}/pending", DIRS[name]);
        if self.machine.site == Site::InSet && !self.machine.sim.exists(&pending) {
            return;
        }
        let left = self.machine.sim.list(pending).unwrap();
        let resumable = left.iter().all(|it| it.name.to_string_lossy().starts_with("receive-"));
        assert!(resumable && left.len() <= 3, "pending/ holds {left:?}");
    }

    pub(super) fn check_running(&mut self, name: Name) {
        let (store, mut model) = (self.store(name), self.model());
        let (journal, listed) = (store.journal(), store.snapshots());
        let shown = model.catch_up(name, journal);
        let commit = journal.commit_index().unwrap_or(0);
        assert!(commit >= model.replicas[name].floors.commit, "the commit index has gone back");
        if model.replicas[name].commit_by == CommitBy::Caller {
            let committed = model.ledger.at(shown.tip, commit);
            model.check_committed(committed);
        }
        for info in listed.iter().filter(|info| info.damage().is_none()) {
            let (written, covers) = (model.written_in(info).unwrap(), info.covers().unwrap());
            let (processed, last_written) = (written.processed, written.last_written);
            assert_eq!(covers.processed_index(), model.ledger[processed].index);
            assert_eq!(covers.last_written_index(), model.ledger[last_written].index);
            let record = &model.ledger[model.ledger.at(processed, covers.index())];
            assert_eq!((covers.index(), covers.term()), (record.index, record.term));
            model.check_committed(last_written);
            model.replicas[name].promise_snapshot(Some(info.id()));
        }
        let replica = &model.replicas[name];
        assert!(replica.harmed || listed.iter().all(|info| info.damage().is_none()), "{listed:?}");
        for hold in journal.holds() {
            let kept = !hold.broken && hold.from >= journal.indexes().start;
            let excused =
                hold.broken && (replica.forced || replica.was_reset || replica.breaks_holds);
            assert!(kept || excused, "compaction has passed {hold:?}");
        }
    }
}

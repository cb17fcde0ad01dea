//! The state that is recovered equals the state from replaying the whole history.

use cairnlog::{ErrorKind, Health, Options, Recovered, Result, Store, Visibility};
use cairnlog_snapshot::internal::CoversExt;

use super::check::is_intact;
use super::ledger::{State, Tip};
use super::model::Model;
use super::{DIRS, Name, World};

impl World {
    /// Rebuilds the state as an application would, and gives the history that it stands for.
    fn rebuild(&mut self, recovered: &mut Recovered) -> Result<Tip> {
        let (mut state, mut tip) = (State::default(), Tip::default());
        if let Some(snapshot) = recovered.snapshot.take() {
            let written = self.model().written[Model::number_of(snapshot.covers())].clone();
            let (sim, data) = (&self.machine.sim, snapshot.dir());
            assert!(is_intact(sim, data.parent().unwrap(), &written), "damage was handed out");
            let saved = sim.read(data.join("state")).unwrap();
            state = State(u64::from_le_bytes(*saved.first_chunk().unwrap()));
            tip = written.processed;
        }
        for record in &mut recovered.replay {
            let record = record?;
            state = state.apply(record.index(), record.term(), record.data());
            tip = self.model().ledger.find(record.index(), record.term());
        }
        assert_eq!(state, self.model().ledger[tip].state, "the state is not that of its history");
        Ok(tip)
    }

    pub(super) fn recover(&mut self, name: Name) {
        note!("{name}: recover");
        let store = self.store(name);
        let committed = store.journal().showing(Visibility::Committed).indexes().end - 1;
        let before = self.model().replicas[name].clone();
        let mut recovered = match store.recover_blocking() {
            Ok(recovered) => recovered,
            Err(_) if !self.is_alive(name) => return,
            Err(error) if error.kind() == ErrorKind::NeedsSnapshot => {
                return self.check_need(name, &store);
            }
            Err(error) => return self.excuse(name, &error),
        };
        let from = recovered.snapshot.as_ref().map(|snapshot| snapshot.id());
        match self.rebuild(&mut recovered) {
            Ok(tip) => {
                self.note_failed_reads(name);
                let alive = self.is_alive(name);
                let mut model = self.model();
                assert!(model.ledger[tip].index >= committed, "the replay ended early");
                if !model.has_sole_writer() || name == 1 {
                    model.check_committed(tip);
                }
                let excused = !alive || model.replicas[name].harmed || before.forced;
                let passed_over = |id| from < Some(id) && !before.deleted.contains(&id);
                assert!(excused || !before.floors.snapshot.is_some_and(passed_over));
            }
            Err(error) if error.kind() == ErrorKind::Reset && before.streamed_to => {}
            // A snapshot that was under way has overtaken the replay.
            Err(error) if error.kind() == ErrorKind::Compacted && self.is_busy(name) => {}
            Err(error) => self.excuse(name, &error),
        }
        self.run(name).snapshotter = Some(recovered.snapshotter);
    }

    /// Whether anything may change the store's snapshots in the background.
    pub(super) fn is_busy(&mut self, name: Name) -> bool {
        !self.run(name).tasks.is_empty() || self.model().replicas[name].streamed_to
    }

    /// A store needs a snapshot only if nothing that it holds would do.
    fn check_need(&mut self, name: Name, store: &Store) {
        note!("{name}: it {}", store.health());
        self.note_failed_reads(name);
        assert!(matches!(store.health(), Health::NeedsSnapshot { .. } | Health::Failed(_)));
        let replica = self.model().replicas[name].clone();
        assert!(replica.harmed || replica.forced, "nothing explains that it needs a snapshot");
        let committed = store.journal().showing(Visibility::Committed).indexes();
        let sound = self.sound_snapshots(name);
        let reached = sound.iter().filter_map(|info| Some(info.covers()?.processed_index()));
        let reaches = reached.max().is_some_and(|reached| reached + 1 >= committed.start);
        let whole = store.journal().base().is_none();
        let ahead = store.snapshots().iter().any(|info| {
            let processed = info.covers().map_or(info.id().index(), |it| it.processed_index());
            info.damage().is_some() && processed >= committed.end
        });
        assert!(ahead || !(reaches || whole), "it could have fallen back");
        // An application whose state is in memory can still take one.
        let recovered = store.recover_from_blocking(committed.end);
        self.run(name).snapshotter = recovered.ok().map(|recovered| recovered.snapshotter);
    }

    /// Recovers the state in another process, beside the writer.
    pub(super) fn observe(&mut self, name: Name) {
        let disk = self.machine.process();
        note!("{name}: process {} opens read-only", disk.process_id());
        let options = Options::default().read_only(true).disk(disk.clone());
        let looked =
            disk.block_on(self.machine.site.open(DIRS[name], options)).and_then(|opened| {
                self.machine.dawdle();
                let rebuilt =
                    opened.store.recover_blocking().and_then(|mut it| self.rebuild(&mut it));
                opened.close(&mut self.machine).and(rebuilt)
            });
        self.note_failed_reads(name);
        let replica = self.model().replicas[name].clone();
        match looked {
            Ok(tip) if !self.model().has_sole_writer() => self.model().check_committed(tip),
            Ok(_) => {}
            // Run in the midst of the writer's deletion, it keeps that from ever ending.
            Err(error) if error.kind() == ErrorKind::Locked => {}
            Err(error) if error.kind() == ErrorKind::NeedsSnapshot => {
                let excused = replica.harmed || replica.forced || self.machine.has_harmed(&disk);
                assert!(excused, "nothing explains {error:?}");
            }
            Err(error) => self.machine.excuse(&disk, &error),
        }
    }
}

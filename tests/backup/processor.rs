//! Backups at a checkpoint, while a processor follows the log and a director snapshots it.
//!
//! `cN` is a command, and `fN` the record that the processor writes on processing it. Its state
//! lists those follow-ups, so a replay rebuilds it from them. `cp` is the checkpoint.

use std::rc::Rc;
use std::sync::{Arc, Mutex};

use cairnlog::backup::{BackupInfo, Backups};
use cairnlog::sim::Sim;
use cairnlog::{
    Batch, Covers, Director, Entry, ErrorKind, Journal, Recovered, ReplayFollow, Result, Store,
    Triggers,
};

use crate::support::*;

#[derive(Default)]
struct Processed {
    state: String,
    position: u64,
    last_written: u64,
}

struct Partition {
    node: Node,
    commands: ReplayFollow,
    director: Director,
    processed: Arc<Mutex<Processed>>,
    /// The whole log, with positions.
    history: Vec<(u64, String)>,
}

impl Partition {
    fn new() -> Self {
        Self::on(&Rc::new(Sim::new(1)), "")
    }

    fn on(sim: &Rc<Sim>, name: &str) -> Self {
        let disk = sim.process();
        let options = options().label(name).disk(disk.clone());
        let store = Store::open_blocking(format!("{DIR}{name}"), options).unwrap();
        let Recovered { replay, snapshotter, .. } = store.recover_blocking().unwrap();
        let director = Director::new(snapshotter, Triggers::default().period(None));
        let processed = Arc::<Mutex<Processed>>::default();
        let (directing, seen, on) = (director.clone(), processed.clone(), disk.clone());
        let write_state = move |dir: std::path::PathBuf| {
            let (state, covers) = {
                let seen = seen.lock().unwrap();
                let covers = Covers::processed_through(seen.position);
                (seen.state.clone(), covers.with_last_written(seen.last_written))
            };
            std::future::ready(
                write_file(&on, &dir.join("state"), state.as_bytes()).map(|()| covers),
            )
        };
        drop(disk.spawn_task(async move { directing.run(write_state).await }));
        let backups = Backups::on_disk(disk.clone(), format!("{VAULT}{name}"));
        let node = Node { store, backups, disk, sim: sim.clone() };
        Self { node, commands: replay.follow(), director, processed, history: Vec::new() }
    }

    /// Positions go in tens, so that none is taken for an index.
    fn append(&mut self, text: &str) -> u64 {
        let position = 10 * (self.history.len() as u64 + 1);
        let batch = Batch::new().append(Entry::new(text).position(position));
        self.node.write(if text == "cp" { batch.checkpoint("cp") } else { batch });
        self.history.push((position, text.to_owned()));
        position
    }

    /// Processes the next command, and gives its position without saying so yet.
    fn begin(&mut self) -> u64 {
        loop {
            let record = self.commands.recv_blocking().unwrap().unwrap();
            if let Some(name) = str::from_utf8(record.data()).unwrap().strip_prefix('c') {
                let follow_up = if name == "p" { "fcp".to_owned() } else { format!("f{name}") };
                let written = self.append(&follow_up);
                let mut processed = self.processed.lock().unwrap();
                processed.state += &format!("{follow_up} ");
                processed.last_written = written;
                return record.position().unwrap();
            }
        }
    }

    /// `>` processes a command, `~` is still at work on one, and `!` has a snapshot taken.
    fn play(&mut self, script: &str) {
        for step in script.split(' ') {
            match step {
                ">" => {
                    let position = self.begin();
                    self.processed.lock().unwrap().position = position;
                }
                "~" => drop(self.begin()),
                "!" => drop(self.director.snapshot_now_blocking().unwrap()),
                text => drop(self.append(text)),
            }
        }
    }

    fn log(&self) -> String {
        Vec::from_iter(self.history.iter().map(|(_, text)| text.as_str())).join(" ")
    }

    fn position_of(&self, wanted: &str) -> u64 {
        self.history.iter().find(|(_, text)| text == wanted).unwrap().0
    }

    /// Checks that the backup restores to the state that replaying the log through `cp` gives.
    fn back_up(&self) -> Result<BackupInfo> {
        let (Node { sim, backups, store, .. }, at) = (&self.node, self.position_of("cp"));
        let backup = backups.create_at_blocking(store, at)?.backup;
        let through = self.history.iter().filter(|(position, _)| *position <= at);
        let follow_ups = through.filter(|(_, text)| text.starts_with('f'));
        let expected: String = follow_ups.map(|(_, text)| format!("{text} ")).collect();

        let restored = restore(sim, backups, backup.id);
        let Recovered { snapshot, replay, .. } = restored.recover_blocking().unwrap();
        let state = snapshot.map_or(Vec::new(), |it| sim.read(it.dir().join("state")).unwrap());
        let mut state = String::from_utf8(state).unwrap();
        for record in replay {
            let text = format!("{} ", str::from_utf8(record.unwrap().data()).unwrap());
            if text.starts_with('f') && !state.contains(&text) {
                state += &text;
            }
        }
        assert_eq!(state, expected);
        assert_eq!(last(restored.journal()), (Some(at), "cp".to_owned()));
        Ok(backup)
    }

    /// The processed position of the backup's snapshot.
    fn served_by(&self) -> Option<u64> {
        self.back_up().unwrap().snapshot.map(|id| id.processed())
    }

    fn latest(&self) -> u64 {
        self.node.store.latest_snapshot().unwrap().unwrap().id().processed()
    }
}

fn last(journal: &Journal) -> (Option<u64>, String) {
    let record = journal.get(journal.last_index().unwrap()).unwrap();
    (record.position(), String::from_utf8_lossy(record.data()).into())
}

#[test]
fn a_snapshot_that_was_last_written_before_the_checkpoint_serves() {
    let mut partition = Partition::new();
    partition.play("c1 c2 > > ! cp");
    assert_eq!(partition.log(), "c1 c2 f1 f2 cp");
    assert_eq!(partition.served_by(), Some(partition.position_of("c2")));
}

#[test]
fn a_snapshot_taken_while_a_later_command_was_processed_does_not_serve() {
    let mut partition = Partition::new();
    partition.play("c1 cp c2 > ~ ~ !");
    assert_eq!(partition.log(), "c1 cp c2 f1 fcp f2");
    assert_eq!(partition.latest(), partition.position_of("c1"));
    assert_eq!(partition.served_by(), None);
}

#[test]
fn a_snapshot_whose_follow_ups_lie_beyond_the_checkpoint_does_not_serve() {
    let mut partition = Partition::new();
    partition.play("c0 > ! c1 c2 c3 cp c4 > > > ! >");
    assert_eq!(partition.log(), "c0 f0 c1 c2 c3 cp c4 f1 f2 f3 fcp");
    assert_eq!(partition.latest(), partition.position_of("c3"));
    assert_eq!(partition.served_by(), Some(partition.position_of("c0")));
}

#[test]
fn a_processor_far_behind_leaves_the_snapshot_that_was_held_at_the_checkpoint() {
    let mut partition = Partition::new();
    partition.play("c0 > !");
    (1..=100).for_each(|number| partition.play(&format!("c{number}")));
    partition.play("cp c101 > > !");
    assert_eq!(partition.latest(), partition.position_of("c2"));
    (0..10).for_each(|_| partition.play("> > > > > > > > > > !"));
    assert_eq!(partition.served_by(), Some(partition.position_of("c0")));

    // The checkpoint has ended with its backup.
    partition.node.sim.run_until_idle();
    assert_eq!(partition.node.snapshot_indexes().len(), 1);
    assert_eq!(kind(partition.back_up()), Some(ErrorKind::Compacted));
}

#[test]
fn one_checkpoint_across_several_stores_restores_each_to_its_own_record() {
    let sim = Rc::new(Sim::new(2));
    let scripts = [("a", "c1 > ! cp c2 > > !"), ("b", "c1 c2 cp > ! > > !"), ("c", "cp c1 > > !")];
    let partitions = scripts.map(|(name, script)| {
        let mut partition = Partition::on(&sim, name);
        partition.play(script);
        partition
    });
    assert_eq!(partitions.each_ref().map(Partition::served_by), [Some(10), None, None]);
    let [a, b, _] = &partitions;
    assert_eq!(kind(a.node.backups.create_blocking(&b.node.store)), Some(ErrorKind::WrongLabel));
}

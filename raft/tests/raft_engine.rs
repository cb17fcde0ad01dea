//! Moving in from a directory that raft-engine itself has written.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use cairnlog::sim::{Fault, Sim};
use cairnlog::{Base, Disk, ErrorKind, Options, Result, StoreSet};
use cairnlog_raft::Groups;
use cairnlog_raft::raft_engine::{Group, import_blocking, value_name};
use cairnlog_raft::raft_rs::Storage;
use protobuf::Message;
use raft::prelude::{ConfState, Entry, HardState, RawNode};
use raft::{GetEntriesContext, Storage as _};
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};
use tempfile::TempDir;

struct Entries;

impl MessageExt for Entries {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.index
    }
}

/// What a group should come to.
#[derive(Default)]
struct Expected {
    hard: HardState,
    base: (u64, u64),
    entries: Vec<Entry>,
}

struct Source {
    config: Config,
    groups: BTreeMap<u64, Expected>,
    dir: TempDir,
}

impl Source {
    /// With overwritten tails, compacted and removed groups, compressed batches and rewritten
    /// files. Group 0 has only a value, and group 3 has compacted all its entries.
    fn write(groups: u64, rounds: u64) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let config = Config {
            dir: dir.path().join("engine").to_str().unwrap().into(),
            target_file_size: ReadableSize::kb(32),
            purge_threshold: ReadableSize::kb(64),
            batch_compression_threshold: ReadableSize::kb(1),
            ..Config::default()
        };
        let (engine, mut rng) =
            (Engine::open(config.clone()).unwrap(), fastrand::Rng::with_seed(1));
        let mut expected = BTreeMap::from([(0, Expected::default())]);
        let mut batch = LogBatch::default();
        batch.put(0, b"\x01store".to_vec(), b"node 1".to_vec()).unwrap();
        for round in 1..=rounds {
            // Group 1 falls idle, so that the engine rewrites its entries.
            for id in (1..=groups + 1).filter(|&id| id > 1 || round < 3) {
                let Expected { hard, base, entries } = expected.entry(id).or_default();
                let last = base.0 + entries.len() as u64;
                let first = rng.u64(hard.commit..=last) + 1;
                entries.truncate((first - 1 - base.0) as usize);
                let new = Vec::from_iter((first..first + 4).map(|index| Entry {
                    index,
                    term: round,
                    data: Vec::from_iter((0..rng.usize(..600)).map(|_| rng.u8(..4))).into(),
                    context: vec![id as u8; index as usize % 2].into(),
                    ..Entry::default()
                }));
                batch.add_entries::<Entries>(id, &new).unwrap();
                entries.extend(new);
                let is_emptied = id == 3 && round == rounds;
                (hard.term, hard.vote, hard.commit) =
                    (round, 2, first + if is_emptied { 3 } else { 1 });
                batch.put_message(id, b"hard".to_vec(), hard).unwrap();
                if is_emptied || (id % 2 == 0 && round % 4 == 0) {
                    *base = (hard.commit, round);
                    entries.retain(|entry| entry.index > base.0);
                    // The engine's own compaction may lag.
                    let index = base.0 + u64::from(id != 2);
                    batch.add_command(id, Command::Compact { index });
                    batch.put(id, b"base".to_vec(), format!("{} {round}", base.0).into()).unwrap();
                }
            }
            engine.write(&mut batch, true).unwrap();
            engine.purge_expired_files().unwrap();
        }
        batch.add_command(groups + 1, Command::Clean);
        engine.write(&mut batch, true).unwrap();
        expected.remove(&(groups + 1));
        Self { config, groups: expected, dir }
    }

    fn import(&self, groups: &Groups) -> Result<Vec<u64>> {
        import_blocking(groups, &self.config, &self.dir, describe)
    }

    /// Each file under the directory that also serves as scratch.
    fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let list = |dir: &Path| fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
        let files = list(self.dir.path()).flat_map(|dir| list(&dir));
        files.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    fn assert_arrived(&self, groups: &Groups) {
        assert!(groups.stores().keys().eq(self.groups.keys()));
        for (&id, Expected { hard, base, entries }) in &self.groups {
            let (store, members) = (groups.store(id).unwrap(), ConfState::from(([1, 2, 3], [])));
            let (storage, _) = Storage::recover_after_blocking(&store, base.0, &members).unwrap();
            assert_eq!(storage.initial_state().unwrap().hard_state, *hard, "group {id}");
            assert_eq!((storage.first_index(), storage.term(base.0)), (Ok(base.0 + 1), Ok(base.1)));
            let (end, context) =
                (storage.last_index().unwrap() + 1, GetEntriesContext::empty(false));
            assert!(storage.entries(base.0 + 1, end, None, context).unwrap() == *entries, "{id}");
            assert_eq!(store.journal().value(&value_name(b"hard")), None);
            let config = raft::Config { id: 1, applied: base.0, ..raft::Config::default() };
            RawNode::new(&config, storage, &slog::Logger::root(slog::Discard, slog::o!())).unwrap();
        }
        let kept = groups.store(0).unwrap().journal().value("raft-engine/0173746f7265");
        assert_eq!(kept.unwrap(), "node 1");
    }
}

fn describe(
    group: &mut Group,
) -> Result<(HardState, Base), Box<dyn std::error::Error + Send + Sync>> {
    let hard = HardState::parse_from_bytes(&group.values.remove(&b"hard"[..]).unwrap_or_default())?;
    let base = String::from_utf8(group.values.remove(&b"base"[..]).unwrap_or("0 0".into()))?;
    let (index, term) = base.split_once(' ').ok_or("the base has no term")?;
    Ok((hard, Base::new(index.parse()?, term.parse()?)))
}

fn open(dir: &Path, options: Options) -> Groups {
    let set =
        StoreSet::open_blocking(dir, cairnlog::sim::tiny_shared_size(options.clone(), 256 << 10));
    Groups::open_blocking(&set.unwrap(), "tests", options).unwrap()
}

fn simulated(disk: Disk) -> Groups {
    open(Path::new("/groups"), cairnlog_raft::options().disk(disk).scrub_interval(None))
}

#[test]
fn all_groups_arrive_and_the_source_is_untouched() {
    let (source, dir) = (Source::write(20, 30), tempfile::tempdir().unwrap());
    let is_a = |path: &PathBuf, kind: &str| path.extension().is_some_and(|it| it == kind);
    assert!(source.files().keys().any(|path| is_a(path, "rewrite")));
    // A torn write, which the engine cuts off when it opens.
    let (last, bytes) =
        source.files().into_iter().rfind(|(path, _)| is_a(path, "raftlog")).unwrap();
    fs::write(last, [&bytes[..], &[0xa5; 40]].concat()).unwrap();
    let before = source.files();

    let groups = open(dir.path(), cairnlog_raft::options());
    assert_eq!(source.import(&groups).unwrap(), Vec::from_iter(0..=20));
    groups.set().close_blocking().unwrap();
    let groups = open(dir.path(), cairnlog_raft::options());
    source.assert_arrived(&groups);
    assert_eq!(source.import(&groups).unwrap_err().kind(), ErrorKind::AlreadyExists);
    assert!(source.files() == before);
}

#[test]
fn power_cut_leaves_all_groups_or_none() {
    let source = Source::write(3, 5);
    for operation in 0.. {
        let sim = Sim::new(operation);
        let groups = simulated(sim.process());
        sim.fault_at(operation, Fault::PowerCut);
        let succeeded = source.import(&groups).is_ok();
        sim.clear_faults();
        sim.power_cut();

        let groups = simulated(sim.process());
        if groups.stores().is_empty() {
            assert!(!succeeded && groups.set().members().is_empty());
            source.import(&groups).unwrap();
        }
        source.assert_arrived(&groups);
        if succeeded {
            return assert!(operation > 10);
        }
    }
}

#[test]
fn wrong_description_names_its_group_and_makes_none() {
    let (source, sim) = (Source::write(4, 5), Sim::new(1));
    let groups = simulated(sim.process());
    type Mistake = fn(&mut Group, &mut HardState, &mut Base);
    let mistakes: [(u64, Mistake, &str); 4] = [
        (4, |_, _, base| base.index = 0, "is compacted only through 0"),
        (2, |_, _, base| base.term = 99, "is not of term 99"),
        (4, |_, hard, _| hard.commit = 999, "but 999 is committed"),
        (3, |group, _, _| drop(group.values.insert(vec![1], vec![0; 65 << 10])), "at most"),
    ];
    for (id, mistake, expected) in mistakes {
        let error = import_blocking(&groups, &source.config, &source.dir, |group| {
            let (mut hard, mut base) = describe(group)?;
            if group.id == id {
                mistake(group, &mut hard, &mut base);
            }
            Ok((hard, base))
        });
        let error = error.unwrap_err().to_string();
        assert!(error.starts_with(&format!("group {id}: ")) && error.contains(expected), "{error}");
        assert!(groups.stores().is_empty());
    }
    source.import(&groups).unwrap();
    source.assert_arrived(&groups);
}

#[test]
fn running_absent_or_damaged_engine_is_refused() {
    let (source, sim) = (Source::write(20, 10), Sim::new(1));
    let groups = simulated(sim.process());
    let running = Engine::open(source.config.clone()).unwrap();
    assert_eq!(source.import(&groups).unwrap_err().kind(), ErrorKind::Locked);
    drop(running);

    for dir in [source.dir.path().join("absent"), source.dir.path().into()] {
        let config = Config { dir: dir.to_str().unwrap().into(), ..Config::default() };
        let error = import_blocking(&groups, &config, &source.dir, describe).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::NotFound, "{error}");
    }

    let is_log = |path: &PathBuf| path.extension().is_some_and(|it| it == "raftlog");
    let (first, bytes) = source.files().into_iter().find(|(path, _)| is_log(path)).unwrap();
    fs::write(first, [&bytes[..100], &vec![0xa5; bytes.len() - 100]].concat()).unwrap();
    let error = source.import(&groups).unwrap_err();
    assert!(error.to_string().contains("cannot read the log to import"), "{error}");
    assert!(groups.stores().is_empty());
}

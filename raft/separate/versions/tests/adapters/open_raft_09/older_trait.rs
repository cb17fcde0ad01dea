//! Moving in from a storage with openraft's older, single trait.

#![allow(deprecated)]

use std::ops::RangeBounds;

use openraft09::storage::RaftStorage;
use openraft09::{BasicNode, LogState, Snapshot, SnapshotMeta, StoredMembership};

use super::glue::Outcome;
use super::*;

/// Has purged through 4, and has the entries 5 to 599. It must only be read.
struct Old;

fn entries() -> impl Iterator<Item = Entry> {
    ids(2, 3, 5..600).into_iter().map(|id| entry(id, id.index as usize))
}

impl RaftLogReader<Types> for Old {
    async fn try_get_log_entries<R: RangeBounds<u64>>(&mut self, range: R) -> Outcome<Vec<Entry>> {
        Ok(entries().filter(|entry| range.contains(&entry.log_id.index)).collect())
    }
}

macro_rules! never_called {
    ($($name:ident$(<$generic:ident>)?($($argument:ty),*) -> $result:ty;)*) => {$(
        async fn $name$(<$generic>)?(&mut self, $(_: $argument),*) -> $result {
            panic!("an import called {}", stringify!($name))
        }
    )*};
}

impl RaftStorage<Types> for Old {
    type LogReader = Self;
    type SnapshotBuilder = adapter::SnapshotBuilder<Types>;

    async fn read_vote(&mut self) -> Outcome<Option<Vote>> {
        Ok(Some(Vote::new_committed(2, 3)))
    }

    async fn get_log_state(&mut self) -> Outcome<LogState<Types>> {
        Ok(LogState { last_purged_log_id: Some(id(1, 1, 4)), last_log_id: Some(id(2, 3, 599)) })
    }

    never_called! {
        save_vote(&Vote) -> Outcome<()>;
        get_log_reader() -> Self;
        append_to_log<I>(I) -> Outcome<()>;
        delete_conflict_logs_since(Id) -> Outcome<()>;
        purge_logs_upto(Id) -> Outcome<()>;
        last_applied_state() -> Outcome<(Option<Id>, StoredMembership<u64, BasicNode>)>;
        apply_to_state_machine(&[Entry]) -> Outcome<Vec<u64>>;
        get_snapshot_builder() -> Self::SnapshotBuilder;
        begin_receiving_snapshot() -> Outcome<Box<SnapshotData>>;
        install_snapshot(&SnapshotMeta<u64, BasicNode>, Box<SnapshotData>) -> Outcome<()>;
        get_current_snapshot() -> Outcome<Option<Snapshot<Types>>>;
    }
}

#[test]
fn log_of_the_older_trait_arrives() {
    let sim = Sim::new(1);
    let disk = sim.process();
    let store = support::open(&disk, DIR).unwrap();
    assert_eq!(disk.block_on(adapter::import_v1(&store, &mut Old)).unwrap(), 595);
    sim.power_cut();

    let disk = sim.process();
    let store = support::open(&disk, DIR).unwrap();
    let resumed = disk.block_on(adapter::resume::<Types>(&store, 1, Some(id(1, 1, 4))));
    let mut log = resumed.unwrap().log;
    assert!(disk.block_on(log.try_get_log_entries(..)).unwrap().into_iter().eq(entries()));
    assert_eq!(disk.block_on(log.get_log_state()), disk.block_on(Old.get_log_state()));
    assert_eq!(disk.block_on(log.read_vote()), disk.block_on(Old.read_vote()));
}

//! What each release stored starts in every later one. Neither `v1.tar.gz` nor what is expected of
//! it may ever change.

use cairnlog::sim::Sim;
use raft::prelude::{Entry, EntryType, HardState, Message, MessageType};
use raft::{GetEntriesContext, Storage as _};

use super::*;
use crate::support;

/// A node that has been founded, and no more.
const FRESH: &str = "/fresh";

/// The snapshot goes through 2, and the first is compacted.
fn log() -> Vec<Entry> {
    let entry =
        |term, index| Entry { term, index, data: vec![index as u8; 9].into(), ..Entry::default() };
    vec![
        entry(1, 1),
        Entry { context: b"from a client".to_vec().into(), ..entry(2, 2) },
        Entry { data: Vec::new().into(), ..entry(2, 3) },
        Entry { entry_type: EntryType::EntryConfChange as _, ..entry(2, 4) },
        Entry { entry_type: EntryType::EntryConfChangeV2 as _, sync_log: true, ..entry(2, 5) },
    ]
}

fn members() -> ConfState {
    ConfState::from(([1, 2, 3], [4]))
}

#[test]
fn version_1_has_its_entries_vote_members_and_snapshot() {
    ARCHIVES.iter().for_each(|name| check_version_1(&support::unpack(name, 1)));
}

fn check_version_1(sim: &Sim) {
    let (disk, ignored) = (sim.process(), ConfState::from(([9], [])));
    let start = |dir| Storage::recover_blocking(&support::open(&disk, dir).unwrap(), &ignored);
    assert_eq!(start(FRESH).unwrap().1.members, founders());

    let (storage, recovered) = start(DIR).unwrap();
    assert_eq!(
        (storage.first_index(), storage.last_index(), storage.term(1)),
        (Ok(2), Ok(5), Ok(1))
    );
    assert_eq!(storage.entries(2, 6, None, GetEntriesContext::empty(false)).unwrap(), log()[1..]);
    let hard = HardState { term: 3, vote: 2, commit: 3, ..HardState::default() };
    assert_eq!(storage.initial_state().unwrap().hard_state, hard);
    assert_eq!((recovered.applied, recovered.members), (2, members()));
    assert_eq!(support::load(&disk, &recovered.snapshot.unwrap()).unwrap(), 40);
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> cairnlog::Result<()> {
    let sim = Sim::new(1);
    let disk = sim.process();
    Storage::recover_blocking(&support::open(&disk, FRESH)?, &founders())?;
    let (storage, recovered) = Storage::recover_blocking(&support::open(&disk, DIR)?, &founders())?;
    let mut node = raw_node(&storage, &recovered, 1);
    let message = |kind: MessageType, term| Message {
        msg_type: kind as _,
        from: 2,
        to: 1,
        term,
        ..Message::default()
    };
    let append = Message { entries: log().into(), commit: 3, ..message(MessageType::MsgAppend, 2) };
    let canvass = Message { log_term: 2, index: 5, ..message(MessageType::MsgRequestVote, 3) };
    [append, canvass].into_iter().for_each(|message| node.step(message).unwrap());
    storage.persist_blocking(&node.ready())?;
    let pending = recovered.snapshotter.begin_blocking()?;
    support::save(&disk, pending.dir(), 40)?;
    pending.persist_blocking(storage.covers(2, &members())?)?;
    storage.compact_through_blocking(1)?;
    storage.store().close_blocking()?;
    support::pack(&sim, ARCHIVES[0]);
    Ok(())
}

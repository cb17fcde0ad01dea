//! One node, fed by hand.

use std::io;

use cairnlog::sim::{Fault, OpKind, Sim};
use cairnlog::{Batch, Chunk, Disk, ErrorKind, Progress, Result};
use raft::prelude::{Entry, EntryType, HardState, Message, MessageType};
use raft::{GetEntriesContext, Storage as _, StorageError};

use super::*;
use crate::support;

/// Node 1, which follows node 2.
struct Follower {
    disk: Disk,
    storage: Storage,
    recovered: Recovered,
    node: RawNode<Storage>,
}

pub(super) fn entry(term: u64, index: u64) -> Entry {
    Entry { term, index, data: vec![index as u8; 100].into(), ..Entry::default() }
}

pub(super) fn message(kind: MessageType, term: u64) -> Message {
    Message { msg_type: kind as _, from: 2, to: 1, term, ..Message::default() }
}

fn stored<T>(error: StorageError) -> raft::Result<T> {
    Err(error.into())
}

impl Follower {
    fn boot(sim: &Sim) -> Result<Self> {
        let disk = sim.process();
        let store = support::open(&disk, DIR)?;
        let (storage, recovered) = Storage::recover_blocking(&store, &founders())?;
        Ok(Self { node: raw_node(&storage, &recovered, 1), disk, storage, recovered })
    }

    /// With entries 1 to `last` of `term`, committed through `commit`.
    fn with(sim: &Sim, term: u64, last: u64, commit: u64) -> Self {
        let mut this = Self::boot(sim).unwrap();
        this.append(term, (0, 0), (1..=last).map(|index| entry(term, index)).collect(), commit);
        this.persist().unwrap();
        this
    }

    fn append(
        &mut self,
        term: u64,
        (log_term, index): (u64, u64),
        entries: Vec<Entry>,
        commit: u64,
    ) {
        let (append, entries) = (message(MessageType::MsgAppend, term), entries.into());
        self.node.step(Message { log_term, index, entries, commit, ..append }).unwrap();
    }

    fn persist(&mut self) -> Result<()> {
        let ready = self.node.ready();
        self.storage.persist_blocking(&ready)?;
        self.storage.advance_commit(self.node.advance(ready).commit_index())
    }

    fn snapshot(&self, applied: u64) {
        let pending = self.recovered.snapshotter.begin_blocking().unwrap();
        support::save(&self.disk, pending.dir(), applied).unwrap();
        pending.persist_blocking(self.storage.covers(applied, &founders()).unwrap()).unwrap();
    }

    fn entries(&self, low: u64, high: u64, max_size: Option<u64>) -> raft::Result<Vec<Entry>> {
        self.storage.entries(low, high, max_size, GetEntriesContext::empty(false))
    }

    /// The hard state's term and commit index, the first and last index, and the applied one.
    fn summary(&self) -> [u64; 5] {
        let HardState { term, commit, .. } = self.storage.initial_state().unwrap().hard_state;
        let (first, last) =
            (self.storage.first_index().unwrap(), self.storage.last_index().unwrap());
        [term, commit, first, last, self.recovered.applied]
    }
}

/// What the leader of term 3 sends for its snapshot at 20.
fn leaders_snapshot() -> (Message, Vec<Chunk>) {
    let sim = Sim::new(0);
    let leader = Follower::with(&sim, 3, 20, 20);
    leader.snapshot(20);
    let mut message = message(MessageType::MsgSnapshot, 3);
    message.set_snapshot(leader.storage.snapshot(0, 1).unwrap());
    let chunks = support::chunks_of(&leader.storage.outgoing(&message).unwrap().unwrap());
    (message, chunks.unwrap())
}

#[test]
fn snapshot_entries_and_hard_state_arrive_together_or_not_at_all() {
    let (message, chunks) = leaders_snapshot();
    let (before, after) = ([1, 2, 1, 5, 0], [3, 21, 21, 22, 20]);
    for operation in 0.. {
        let sim = Sim::new(operation);
        let mut follower = Follower::with(&sim, 1, 5, 2);
        let received = support::receive(follower.storage.store(), &chunks).unwrap();
        follower.storage.step_snapshot(&mut follower.node, message.clone(), received).unwrap();
        follower.append(3, (3, 20), vec![entry(3, 21), entry(3, 22)], 21);
        sim.fault_at(operation, Fault::PowerCut);
        let persisted = follower.persist().is_ok();
        sim.clear_faults();
        sim.power_cut();
        let found = Follower::boot(&sim).unwrap().summary();
        assert!(found == after || (found == before && !persisted), "{found:?} at {operation}");
        if persisted {
            return assert!(operation > 5);
        }
    }
}

#[test]
fn snapshot_stepped_without_its_files_changes_nothing() {
    let sim = Sim::new(1);
    let mut follower = Follower::with(&sim, 1, 5, 2);
    follower.node.step(leaders_snapshot().0).unwrap();
    let error = follower.persist().unwrap_err();
    assert!(error.to_string().contains("step_snapshot"), "{error}");
    assert_eq!(follower.summary(), [1, 2, 1, 5, 0]);
}

#[test]
fn entries_come_back_whole_and_within_the_limit() {
    let sim = Sim::new(2);
    let mut follower = Follower::boot(&sim).unwrap();
    let entries = vec![
        Entry { context: b"from a client".to_vec().into(), ..entry(1, 1) },
        Entry { entry_type: EntryType::EntryConfChangeV2 as _, sync_log: true, ..entry(1, 2) },
        Entry { data: Vec::new().into(), ..entry(2, 3) },
    ];
    follower.append(2, (0, 0), entries.clone(), 0);
    follower.persist().unwrap();
    sim.power_cut();

    let follower = Follower::boot(&sim).unwrap();
    let two: u32 = entries[..2].iter().map(wire_size).sum();
    for (limit, count) in [(None, 3), (Some(two), 2), (Some(two - 1), 1), (Some(0), 1)] {
        assert_eq!(follower.entries(1, 4, limit.map(u64::from)).unwrap(), entries[..count]);
    }
    assert_eq!(follower.entries(1, 5, None), stored(StorageError::Unavailable));
}

#[test]
fn running_node_reads_what_the_log_holds_after_any_overwrites_and_reads() {
    for seed in support::seeds(8) {
        let (_seed, sim) = (support::Seed(seed), Sim::new(seed));
        let (mut rng, mut log) = (fastrand::Rng::with_seed(seed), Vec::<Entry>::new());
        let mut follower = Follower::boot(&sim).unwrap();
        for term in 1..40 {
            log.truncate(rng.usize(log.len().saturating_sub(4)..=log.len()));
            let (after, count) =
                (log.last().map_or((0, 0), |it| (it.term, it.index)), rng.u64(1..6));
            // Some are too large to be kept in memory.
            let mut sized = |index| {
                let bytes = if rng.u8(..12) == 0 { 150 << 10 } else { 9 };
                Entry { data: vec![term as u8; bytes].into(), ..entry(term, index) }
            };
            let new = Vec::from_iter((after.1 + 1..=after.1 + count).map(&mut sized));
            follower.append(term, after, new.clone(), 0);
            follower.persist().unwrap();
            log.extend(new);
            for _ in 0..rng.u8(..3) {
                let start = rng.usize(log.len().saturating_sub(9)..log.len());
                let end = rng.usize(start + 1..=log.len());
                let read = follower.entries(start as u64 + 1, end as u64 + 1, None).unwrap();
                assert!(read == log[start..end], "{start}..{end} in term {term}");
            }
        }
    }
}

#[test]
fn compaction_stops_at_the_snapshot_and_keeps_the_term_before_the_log() {
    let sim = Sim::new(3);
    let follower = Follower::with(&sim, 4, 9, 8);
    assert_eq!(follower.storage.term(0), Ok(0));
    assert_eq!(
        follower.storage.compact_through_blocking(1).unwrap_err().kind(),
        ErrorKind::Protected
    );
    follower.snapshot(6);
    assert_eq!(
        follower.storage.compact_through_blocking(7).unwrap_err().kind(),
        ErrorKind::Protected
    );
    follower.storage.compact_through_blocking(6).unwrap();
    follower.storage.store().close_blocking().unwrap();

    let follower = Follower::boot(&sim).unwrap();
    let terms = [5, 6, 10].map(|index| follower.storage.term(index));
    assert_eq!(terms, [stored(StorageError::Compacted), Ok(4), stored(StorageError::Unavailable)]);
    assert_eq!(follower.entries(6, 8, None), stored(StorageError::Compacted));
}

#[test]
fn compaction_does_not_trust_a_snapshot_without_members() {
    let sim = Sim::new(3);
    let follower = Follower::with(&sim, 4, 9, 8);
    let pending = follower.recovered.snapshotter.begin_blocking().unwrap();
    pending.persist_blocking(cairnlog::Covers::through(6)).unwrap();
    assert_eq!(
        follower.storage.compact_through_blocking(6).unwrap_err().kind(),
        ErrorKind::Protected
    );
    assert_eq!(follower.storage.first_index(), Ok(1));
}

#[test]
fn ready_whose_entries_were_taken_is_refused() {
    let sim = Sim::new(3);
    let mut follower = Follower::with(&sim, 1, 1, 0);
    follower.append(1, (1, 1), vec![entry(1, 2)], 1);
    let mut ready = follower.node.ready();
    ready.take_entries();
    let storage = &follower.storage;
    assert_eq!(storage.persist_blocking(&ready).unwrap_err().kind(), ErrorKind::InvalidInput);
    assert_eq!(storage.submit_blocking(&ready).unwrap_err().kind(), ErrorKind::InvalidInput);
}

#[test]
fn members_without_a_voter_are_refused_and_not_stored() {
    let sim = Sim::new(3);
    let (store, nobody) = (support::open(&sim.process(), DIR).unwrap(), ConfState::default());
    let refused = [
        Storage::recover_blocking(&store, &nobody),
        Storage::recover_after_blocking(&store, 0, &nobody),
    ];
    assert_eq!(refused.map(|it| it.unwrap_err().kind()), [ErrorKind::InvalidInput; 2]);
    let (storage, _) = Storage::recover_blocking(&store, &founders()).unwrap();
    assert_eq!(storage.initial_state().unwrap().conf_state, founders());
}

#[test]
fn ready_with_only_a_commit_index_waits_for_earlier_ones_and_syncs_nothing() {
    let sim = Sim::new(4);
    let mut follower = Follower::with(&sim, 1, 1, 0);
    let mut submit = |entries, after, commit| {
        follower.append(1, (1, after), entries, commit);
        let ready = follower.node.ready();
        let accepted = follower.storage.submit_blocking(&ready).unwrap();
        follower.node.advance_append_async(ready);
        accepted
    };
    let (first, second) = (submit(vec![entry(1, 2)], 1, 0), submit(vec![], 2, 1));
    assert!(!first.is_durable() && !second.is_durable());
    second.durable_blocking().unwrap();
    assert!(first.is_durable());

    sim.run_until_idle();
    let syncs = sim.count(OpKind::Sync);
    assert!(submit(vec![], 2, 2).is_durable());
    sim.run_until_idle();
    assert_eq!((sim.count(OpKind::Sync), follower.summary()[1]), (syncs, 2));
}

#[test]
fn commit_index_set_back_by_a_crash_rises_to_the_applications_own_state() {
    let sim = Sim::new(5);
    let follower = Follower::with(&sim, 1, 9, 2);
    follower.storage.advance_commit(7).unwrap();
    sim.power_cut();

    let store = support::open(&sim.process(), DIR).unwrap();
    assert_eq!(store.journal().commit_index(), Some(2));
    let past_the_log = Storage::recover_after_blocking(&store, 10, &founders()).unwrap_err();
    assert_eq!(past_the_log.kind(), ErrorKind::Conflict, "{past_the_log}");
    let (storage, recovered) = Storage::recover_after_blocking(&store, 7, &founders()).unwrap();
    assert_eq!(raw_node(&storage, &recovered, 1).raft.raft_log.committed, 7);
    storage.compact_through_blocking(7).unwrap();
}

#[test]
fn snapshot_that_would_not_serve_the_follower_is_not_offered() {
    for (at_least, to) in [(7, 2), (0, 4)] {
        let sim = Sim::new(6);
        let Follower { storage, .. } = &{
            let leader = Follower::with(&sim, 1, 9, 9);
            leader.snapshot(6);
            leader
        };
        assert!(storage.snapshot(6, 2).is_ok() && !storage.wants_snapshot());
        assert_eq!(
            storage.snapshot(at_least, to),
            stored(StorageError::SnapshotTemporarilyUnavailable)
        );
        assert!(storage.wants_snapshot());
    }
}

#[test]
fn damaged_entries_reach_a_follower_as_a_snapshot() {
    let sim = Sim::new(7);
    let leader = Follower::with(&sim, 1, 200, 200);
    leader.storage.store().close_blocking().unwrap();
    let files = sim.files(format!("{DIR}/journal")).unwrap();
    let holds_the_fifth =
        |file| Some((file, sim.read(file).ok()?.windows(100).position(|w| w == [5; 100])?));
    let (file, offset) = files.iter().find_map(holds_the_fifth).unwrap();
    sim.flip_bit(file, offset as u64, 0).unwrap();

    let leader = Follower::boot(&sim).unwrap();
    let for_a_follower = || leader.storage.entries(3, 9, None, GetEntriesContext::empty(true));
    assert_eq!(for_a_follower(), stored(StorageError::LogTemporarilyUnavailable));
    assert!(leader.storage.wants_snapshot());
    leader.snapshot(200);
    assert_eq!(for_a_follower(), stored(StorageError::Compacted));
}

#[test]
fn node_without_its_state_starts_only_after_a_fetch() {
    let sim = Sim::new(8);
    let follower = Follower::with(&sim, 1, 9, 8);
    follower.snapshot(6);
    follower.storage.compact_through_blocking(6).unwrap();
    follower.storage.store().close_blocking().unwrap();
    support::spoil_snapshots(&sim, DIR);
    assert_eq!(Follower::boot(&sim).err().unwrap().kind(), ErrorKind::NeedsSnapshot);

    let store = support::open(&sim.process(), DIR).unwrap();
    let received = support::receive(&store, &leaders_snapshot().1).unwrap();
    store.install_blocking(received, Batch::new()).unwrap();
    store.close_blocking().unwrap();
    assert_eq!(Follower::boot(&sim).unwrap().summary(), [3, 20, 21, 20, 20]);
}

#[test]
fn another_programs_record_is_an_error_that_names_it() {
    for bytes in [&b""[..], b"paid 40", b"\x0f", b"\x10\x01", b"\x10\xff\xff\xff\xff"] {
        let sim = Sim::new(9);
        let follower = Follower::boot(&sim).unwrap();
        follower.storage.store().journal().append_blocking(bytes).unwrap();
        let error = follower.entries(1, 2, None).unwrap_err();
        assert!(error.to_string().contains("cannot decode record 1"), "{error}");
    }
}

#[test]
fn snapshot_from_a_stream_is_installed_only_if_raft_takes_it() {
    let (message, chunks) = leaders_snapshot();
    // Raft ignores the leader of term 3 once it has heard of term 4.
    for (term, expected) in [(1, [3, 20, 21, 20, 0]), (4, [4, 2, 1, 5, 0])] {
        let sim = Sim::new(10);
        let mut follower = Follower::with(&sim, term, 5, 2);
        let (store, stream) = (follower.storage.store().clone(), stream_of(&chunks));
        let keep = |received| async { Ok(received) };
        let received =
            store.receive_with_blocking(&stream[..], io::sink(), Progress::default(), keep);
        assert!(store.snapshots().is_empty());
        follower
            .storage
            .step_snapshot(&mut follower.node, message.clone(), received.unwrap())
            .unwrap();
        follower.persist().unwrap();
        assert_eq!(
            (follower.summary(), store.snapshots().len()),
            (expected, usize::from(term == 1))
        );
    }
}

/// The same snapshot, as a sender that does not listen writes it.
fn stream_of(chunks: &[Chunk]) -> Vec<u8> {
    let (sim, mut stream) = (Sim::new(0), Vec::new());
    let store = support::open(&sim.process(), DIR).unwrap();
    let installed = store.install_blocking(support::receive(&store, chunks).unwrap(), Batch::new());
    installed.unwrap().snapshot.write_to_blocking(&mut stream, Progress::default()).unwrap();
    stream
}

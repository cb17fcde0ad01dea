//! The log under a state machine that keeps its own state.

use cairnlog::sim::Fault;
use cairnlog::{Batch, Disk, ErrorKind, Store};
use cairnlog_disk::internal::SimExt;
use fastrand::Rng;

use super::adapter::{Resumed, Snapshots, founding, resume};
use super::*;
use crate::support::Seed;

fn resumed(sim: &Sim, applied: Option<Id>) -> cairnlog::Result<(Disk, Store, Resumed<Types>)> {
    let disk = sim.process();
    let store = support::open(&disk, DIR)?;
    let resumed = disk.block_on(resume::<Types>(&store, 1, applied))?;
    Ok((disk, store, resumed))
}

/// The last purged id and the last id.
fn ends(disk: &Disk, log: &mut LogStore<Types>) -> io::Result<(Option<Id>, Option<Id>)> {
    let state = disk.block_on(log.get_log_state()).map_err(failed)?;
    Ok((state.last_purged_log_id, state.last_log_id))
}

/// A machine whose node has entries 0 to 9 of leader 2 in term 3, a snapshot through 5, and has
/// purged through 3.
fn stopped() -> Sim {
    let sim = Sim::new(1);
    let mut node = Node::boot(&sim).unwrap();
    node.save_vote(Vote::new_committed(3, 2)).unwrap();
    node.append(&ids(3, 2, 0..10));
    node.commit(id(3, 2, 5)).unwrap();
    node.snapshot().unwrap();
    node.purge(id(3, 2, 3)).unwrap();
    node.store.close_blocking().unwrap();
    sim
}

#[test]
fn current_state_starts_without_reading_a_snapshot() {
    let sim = stopped();
    let files = sim.files(support::home(DIR).join("snapshots")).unwrap();
    // Only a read of its contents would find this.
    sim.flip_bit(files.iter().find(|file| file.ends_with("data/state")).unwrap(), 0, 0).unwrap();
    let (disk, store, mut resumed) = resumed(&sim, Some(id(3, 2, 7))).unwrap();
    assert!(resumed.snapshot.is_none() && store.health().is_sound());
    assert_eq!(disk.block_on(resumed.log.read_committed()).unwrap(), Some(id(3, 2, 7)));
    assert_eq!(ends(&disk, &mut resumed.log).unwrap(), (Some(id(3, 2, 3)), Some(id(3, 2, 9))));
    assert_eq!(disk.block_on(resumed.log.read_vote()).unwrap(), Some(Vote::new_committed(3, 2)));
}

#[test]
fn state_behind_the_snapshot_is_given_it() {
    for applied in [None, Some(id(3, 2, 2)), Some(id(3, 2, 4))] {
        let sim = stopped();
        let (disk, _, resumed) = resumed(&sim, applied).unwrap();
        let state = support::load(&disk, &resumed.snapshot.unwrap()).unwrap();
        assert_eq!(state, digest(0, &ids(3, 2, 0..6)));
    }
}

#[test]
fn state_behind_the_log_needs_a_sound_snapshot_and_one_within_it_does_not() {
    let sim = stopped();
    support::spoil_snapshots(&sim, DIR);
    let error = resumed(&sim, Some(id(3, 2, 2))).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::NeedsSnapshot, "{error}");
    sim.power_cut();

    let (disk, _, Resumed { snapshots, .. }) = resumed(&sim, Some(id(3, 2, 3))).unwrap();
    assert!(snapshots.is_missing() && snapshots.current().unwrap().is_none());
    take(&disk, &snapshots, id(3, 2, 8), 40).unwrap();
    assert!(!snapshots.is_missing());
    assert_eq!(snapshots.current().unwrap().unwrap().meta.last_log_id, Some(id(3, 2, 8)));
}

#[test]
fn log_goes_on_after_a_state_that_is_ahead_of_it() {
    let sim = stopped();
    let (disk, _, mut resumed) = resumed(&sim, Some(id(3, 2, 14))).unwrap();
    assert_eq!(ends(&disk, &mut resumed.log).unwrap(), (Some(id(3, 2, 14)), Some(id(3, 2, 14))));
    assert!(resumed.snapshots.is_missing());
}

#[test]
fn state_of_another_log_is_refused_and_changes_nothing() {
    let cases = [(stopped(), id(2, 2, 7)), (stopped(), id(4, 2, 12)), (Sim::new(1), id(1, 1, 7))];
    for ((sim, applied), last) in
        cases.into_iter().zip([Some(id(3, 2, 9)), Some(id(3, 2, 9)), None])
    {
        let error = resumed(&sim, Some(applied)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Conflict, "{error}");
        sim.power_cut();
        assert_eq!(Node::boot(&sim).unwrap().ids().unwrap().last().copied(), last);
    }
}

#[test]
fn group_that_splits_off_starts_after_its_founding_entry() {
    let (sim, last) = (Sim::new(1), id(3, 2, 40));
    let early = founding::<Types>(&last, &Vote::new(2, 2)).unwrap_err();
    assert_eq!(early.kind(), ErrorKind::InvalidInput, "{early}");
    let groups = support::open_groups(&sim.process()).unwrap();
    let parent = groups.create_blocking([1]).unwrap().remove(0);
    let first = founding::<Types>(&last, &Vote::new_committed(3, 2)).unwrap();
    groups.split_blocking(&parent, Batch::new(), [(2, first)]).unwrap();
    sim.power_cut();

    let disk = sim.process();
    let store = support::open_groups(&disk).unwrap().store(2).unwrap();
    let mut log = disk.block_on(resume::<Types>(&store, 1, Some(last))).unwrap().log;
    assert_eq!(ends(&disk, &mut log).unwrap(), (Some(last), Some(last)));
    assert_eq!(disk.block_on(log.read_vote()).unwrap(), Some(Vote::new(3, 2)));
    disk.block_on(calls::append(&mut log, vec![entry(id(4, 1, 41), 0)], true)).unwrap();
}

pub(super) fn take(disk: &Disk, of: &Snapshots<Types>, last: Id, state: u64) -> io::Result<()> {
    let own = disk.clone();
    let save = move |dir: &std::path::Path| support::save(&own, dir, state);
    let mut builder = disk.block_on(of.begin(Some(last), Default::default(), save));
    let built = disk.block_on(builder.build_snapshot()).map_err(failed)?;
    built.meta.last_log_id.map(drop).ok_or(io::Error::other("given up"))
}

/// The entry that the cluster commits at `index`. Each term has seven.
fn chosen(index: u64) -> Id {
    id(1 + index / 7, 2, index)
}

fn state_through(last: Id) -> u64 {
    digest(0, &Vec::from_iter((0..=last.index).map(chosen)))
}

/// A follower whose database makes some of what it applies durable, and never waits for the log.
struct History {
    rng: Rng,
    /// What the database would have after a crash.
    durable: Option<Id>,
    /// The last chosen entry that the node has acknowledged.
    promised: Option<Id>,
}

impl History {
    /// Runs until the process dies.
    fn live(&mut self, sim: &Sim) -> io::Result<std::convert::Infallible> {
        let (disk, store, resumed) = resumed(sim, self.durable)?;
        let Resumed { mut log, mut snapshots, snapshot, .. } = resumed;
        if let Some(snapshot) = snapshot {
            let last = chosen(snapshot.id().index());
            assert_eq!(support::load(&disk, &snapshot)?, state_through(last));
            self.durable = Some(last);
        }
        let (mut applied, (purged, last)) = (self.durable, ends(&disk, &mut log)?);
        let entries = disk.block_on(log.try_get_log_entries(..)).map_err(failed)?;
        let sound =
            entries.iter().map(|entry| entry.log_id).take_while(|&it| it == chosen(it.index));
        let mut matched = sound.last().or(purged);
        assert!(purged <= applied && applied <= matched, "{purged:?}, {applied:?}, {matched:?}");
        assert!(self.promised <= matched, "{:?} is lost: {last:?}", self.promised);
        let mut vote = disk.block_on(log.read_vote()).map_err(failed)?;
        loop {
            let (next, installs) = (matched.next_index(), self.rng.u8(..12) == 0);
            let last = chosen(next + self.rng.u64(..4));
            let leader = Vote::new_committed(last.leader_id.term, 2);
            if vote.is_none_or(|vote| vote < leader) {
                disk.block_on(log.save_vote(vote.insert(leader))).map_err(failed)?;
            }
            disk.block_on(calls::truncate_after(&mut log, matched))?;
            matched = Some(last);
            if installs {
                let received =
                    support::receive(&store, &leaders_snapshot(last, state_through(last)))?;
                let taken = SnapshotData::received::<Types>(received)?;
                disk.block_on(calls::before_install(&mut log, last))?;
                disk.block_on(snapshots.install(&taken.meta, calls::data(taken.snapshot)))?;
                disk.block_on(log.purge(last)).map_err(failed)?;
                (applied, self.promised) = (matched, matched);
            } else {
                // The leader's entries go on past its term, and those are never chosen.
                let end = if last.index % 7 == 6 { last.index + 3 } else { last.index };
                let id = |index| {
                    if index > last.index { Id::new(last.leader_id, index) } else { chosen(index) }
                };
                let entries = (next..=end).map(|index| entry(id(index), self.rng.usize(..3000)));
                let (entries, wait) = (entries.collect(), self.rng.bool());
                disk.block_on(calls::append(&mut log, entries, wait))?;
                self.promised = if wait { matched } else { self.promised };
                if self.rng.bool() {
                    disk.block_on(log.save_committed(matched)).map_err(failed)?;
                    applied = matched;
                }
            }
            if self.rng.bool() {
                self.durable = applied;
            }
            if let Some(applied) = applied.filter(|_| self.rng.u8(..10) == 0) {
                take(&disk, &snapshots, applied, state_through(applied))?;
                disk.block_on(log.purge(applied)).map_err(failed)?;
            }
        }
    }
}

#[test]
fn crash_leaves_a_log_that_goes_on_from_the_applications_state() {
    for seed in support::seeds(12) {
        let (_seed, sim) = (Seed(seed), Sim::new(seed));
        let mut history = History { rng: Rng::with_seed(seed), durable: None, promised: None };
        for _ in 0..12 {
            sim.fault_at(history.rng.u64(..400), Fault::PowerCut);
            let Err(error) = history.live(&sim);
            assert!(!sim.take_faults().is_empty(), "{error}");
        }
        assert!(history.promised.is_some() && sim.panicked_tasks() == 0);
    }
}

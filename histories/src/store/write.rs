//! Steps that change a log.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use cairnlog::{Batch, CommitBy, ErrorKind, Retention};
use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::JournalExt;

use super::ledger::Tip;
use super::model::{VOTE, Version};
use super::{Name, World};

impl World {
    /// The end of the store's log.
    pub(super) fn tip(&mut self, name: Name) -> Tip {
        let store = self.store(name);
        self.model().catch_up(name, store.journal()).tip
    }

    /// Submits a batch that makes `tip` the log's end, and may meet one of the `refusals`.
    fn submit(&mut self, name: Name, batch: Batch, tip: Tip, refusals: &[ErrorKind]) -> bool {
        let (journal, before) = (self.store(name).journal().clone(), self.tip(name));
        let vote = self.machine.dice.one_in(4).then(|| self.model().next_vote());
        // An install may come first, and the batch would then be meant for another log.
        let batch = journal.history().require_through(u64::MAX - 1).then(batch);
        let batch =
            vote.iter().fold(batch, |batch, vote| batch.set_value(VOTE, vote.to_le_bytes()));
        let base = journal.base();
        let mut submit = pin!(journal.submit(batch));
        let accepted = journal.disk().block_on(poll_fn(|cx| {
            self.model().catch_up(name, &journal);
            submit.as_mut().poll(cx)
        }));
        let accepted = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                // An install over a blank log gives it a base, and may leave its end where it was.
                let moved = self.tip(name) != before || journal.base() != base;
                let overtaken = error.kind() == ErrorKind::Aborted && moved;
                if !overtaken && !refusals.contains(&error.kind()) {
                    self.excuse(name, &error);
                }
                return false;
            }
        };
        let mut model = self.model();
        let version = Version { tip, vote: vote.unwrap_or(model.replicas[name].now().vote) };
        assert_eq!(model.shown_by(&journal), version);
        let number = model.replicas[name].versions.len();
        note!("{name}: version {number} is {version:?}");
        model.replicas[name].versions.push(version);
        drop(model);
        let model = Arc::clone(&self.model);
        let hear = move |outcome| {
            let replica = &mut lock(&model).replicas[name];
            match outcome {
                Ok(()) => replica.promise(number),
                Err(error) => replica.errors.push(error),
            }
        };
        match self.machine.dice.one_in(2) {
            true => hear(journal.disk().block_on(accepted.durable())),
            false => accepted.on_durable(hear),
        }
        true
    }

    /// Makes the log end at `to`, truncating what differs.
    fn move_to(&mut self, name: Name, to: Tip) {
        let from = self.tip(name);
        let model = self.model();
        let kept = model.ledger[model.ledger.common(from, to)].index;
        note!("{name}: keep {kept} records, and go on to {}", model.ledger[to].index);
        let records = model.ledger.between(kept, to).into_iter();
        let batch = Batch::new().truncate_after(kept);
        let batch = records.fold(batch, |batch, link| batch.append(model.ledger[link].entry()));
        drop(model);
        self.submit(name, batch, to, &[]);
    }

    /// Appends new records, even as a leader that was deposed.
    pub(super) fn propose(&mut self, name: Name) {
        let mut tip = self.tip(name);
        let (dice, model) = (&mut self.machine.dice, lock(&self.model));
        let is_behind = !model.ledger.contains(tip, model.ledger.decided);
        drop(model);
        if is_behind && dice.one_in(3) {
            return self.follow(name);
        }
        for _ in 0..=dice.magnitude(3) {
            let len = dice.magnitude(self.style.size_bits);
            let rise = (dice.below(4) < self.style.positions).then(|| dice.within(1..4));
            tip = lock(&self.model).ledger.extend(tip, dice.data(len), rise);
        }
        self.move_to(name, tip);
    }

    /// Appends some of the committed records that the log lacks.
    pub(super) fn follow(&mut self, name: Name) {
        let most = 1 + self.machine.dice.magnitude(5);
        self.follow_by(name, most);
    }

    pub(super) fn follow_by(&mut self, name: Name, most: u64) {
        let (tip, model) = (self.tip(name), self.model());
        let ledger = &model.ledger;
        let common = ledger.common(tip, ledger.decided);
        let to = ledger.at(ledger.decided, ledger[common].index + most);
        drop(model);
        if to != common {
            self.move_to(name, to);
        }
    }

    pub(super) fn commit(&mut self, name: Name) {
        let short_by = self.machine.dice.pick(&[0, 0, 0, 1, 3]);
        self.commit_all_but(name, short_by);
    }

    pub(super) fn commit_all_but(&mut self, name: Name, short_by: u64) {
        let (journal, tip) = (self.store(name).journal().clone(), self.tip(name));
        let mut model = self.model();
        if journal.commit_by() == CommitBy::Journal {
            return;
        } else if !model.has_sole_writer() {
            let wanted = model.ledger.at(tip, model.ledger[tip].index.saturating_sub(short_by));
            model.ledger.decide(wanted);
        }
        let index = model.ledger[model.ledger.common(tip, model.ledger.decided)].index;
        drop(model);
        note!("{name}: commit {index}");
        if self.machine.dice.one_in(4) {
            self.submit(name, Batch::new().commit_through(index), tip, &[]);
        } else if let Err(error) = journal.advance_commit(index) {
            self.excuse(name, &error);
        }
    }

    pub(super) fn truncate(&mut self, name: Name) {
        let (journal, tip) = (self.store(name).journal().clone(), self.tip(name));
        let commit = journal.commit_index().unwrap_or(0);
        let kept = self.machine.dice.around(commit..journal.next_index());
        note!("{name}: truncate after {kept}");
        let to = self.model().ledger.at(tip, kept);
        if self.submit(name, Batch::new().truncate_after(kept), to, &[ErrorKind::Protected]) {
            assert!(kept >= commit, "a committed record was truncated");
        }
    }

    /// Starts, advances or ends an exporter's hold.
    pub(super) fn hold(&mut self, name: Name) {
        let (journal, tip) = (self.store(name).journal().clone(), self.tip(name));
        let hold = self.machine.dice.pick(&["archive", "search"]);
        let from = self.machine.dice.within(journal.indexes().start..journal.next_index() + 1);
        note!("{name}: hold {hold} from {from}, or release it");
        let batch = match self.machine.dice.below(4) {
            0 => Batch::new().release_hold(hold),
            1 => Batch::new().hold_from(hold, from),
            _ if journal.hold(hold).is_none() => Batch::new().hold_from(hold, from),
            _ => return drop(journal.advance_hold(hold, from)),
        };
        self.submit(name, batch, tip, &[ErrorKind::Compacted]);
    }

    /// Asks for a compaction, which the store must refuse if it would lose anything, or forces it.
    pub(super) fn compact(&mut self, name: Name) {
        let (journal, tip) = (self.store(name).journal().clone(), self.tip(name));
        let commit = journal.commit_index().unwrap_or(0);
        let through = self.machine.dice.around(journal.indexes().start..commit + 1);
        let force = through <= commit && self.machine.dice.one_in(6);
        note!("{name}: compact through {through}, force {force}");
        self.model().replicas[name].forced |= force;
        match force {
            true => self.submit(name, Batch::new().force_compact_through(through), tip, &[]),
            false => {
                let batch = Batch::new().compact_through(through);
                self.submit(name, batch, tip, &[ErrorKind::Protected])
            }
        };
    }

    pub(super) fn retention(&mut self, name: Name) -> Retention {
        let dice = &mut self.machine.dice;
        let (age, size) = (Duration::from_millis(dice.magnitude(12)), dice.magnitude(18));
        let (by, breaks) = (dice.within(1..4), dice.one_in(4));
        let retention =
            Retention::default().age((by != 1).then_some(age)).size((by != 2).then_some(size));
        let retention =
            retention.break_holds(breaks).erase_within(dice.pick(&[None, Some(Duration::ZERO)]));
        note!("{name}: {retention:?}");
        self.model().replicas[name].breaks_holds |= breaks;
        retention
    }

    /// The checks of the state and of the holds apply to what it leaves, as after any compaction.
    pub(super) fn retain(&mut self, name: Name) {
        let (retention, store) = (self.retention(name), self.store(name));
        match store.retain_blocking(retention) {
            Err(error) if error.kind() != ErrorKind::Locked => self.excuse(name, &error),
            _ => {}
        }
    }
}

//! Steps that change the log.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Accepted, ErrorKind, Journal, Result};
use futures_lite::future::{or, poll_once};

use super::World;
use super::invent::HOLDS;
use super::invent::SECRET;
use super::timeline::{Blind, Receipt, Timeline};
use crate::model::{Change, batch_of};

/// Submits a batch, and tells the model in the same instant that the journal decides.
pub(super) async fn submit(
    journal: &Journal,
    timeline: &Mutex<Timeline>,
    changes: &[Change],
) -> Option<(Accepted, Receipt)> {
    let mut submit = pin!(journal.submit(batch_of(changes)));
    let outcome = poll_fn(|cx| {
        lock(timeline).catch_up(journal);
        submit.as_mut().poll(cx)
    });
    let outcome = outcome.await;
    let mut timeline = lock(timeline);
    match outcome {
        Ok(accepted) => {
            let receipt = timeline.accept(journal, changes, false);
            assert!(journal.failure().is_none(), "a failed journal has accepted a batch");
            assert_eq!(accepted.indexes().end, timeline.log().indexes().end);
            Some((accepted, receipt))
        }
        Err(error) => {
            timeline.refuse(changes, error);
            None
        }
    }
}

fn hear(timeline: &Mutex<Timeline>, receipt: &Receipt, outcome: Result<()>) {
    match outcome {
        Ok(()) => lock(timeline).acknowledge(receipt),
        Err(error) => {
            assert_eq!(error.kind(), ErrorKind::OutcomeUnknown);
            lock(timeline).errors.push(error);
        }
    }
}

pub(super) fn call_back(timeline: &Arc<Mutex<Timeline>>, accepted: Accepted, receipt: Receipt) {
    let timeline = Arc::clone(timeline);
    accepted.on_durable(move |outcome| hear(&timeline, &receipt, outcome));
}

impl World {
    pub(super) fn invent(&mut self) -> Vec<Change> {
        self.idle_segments = None;
        if !self.lost.is_empty() && !self.machine.dice.one_in(4) {
            return self.lost.remove(0);
        }
        self.style.batch(&mut self.machine.dice, lock(&self.timeline).log())
    }

    /// Submits from a client of its own, or from here without waiting for the commit.
    pub(super) fn submit(&mut self) {
        let (changes, journal) = (self.invent(), self.journal());
        let (timeline, dice) = (Arc::clone(&self.timeline), &mut self.machine.dice);
        let disk = journal.disk().clone();
        if dice.one_in(2) {
            if let Some((accepted, receipt)) = disk.block_on(submit(&journal, &timeline, &changes))
            {
                call_back(&timeline, accepted, receipt);
            }
            return;
        }
        let start = disk.delay(dice.moment());
        let (patience, awaits) = (dice.one_in(8).then(|| dice.moment()), dice.one_in(2));
        let client = disk.spawn_task(async move {
            start.await;
            let give_up = async {
                journal.disk().delay(patience.unwrap_or(Duration::MAX)).await;
                None
            };
            match or(give_up, submit(&journal, &timeline, &changes)).await {
                Some((accepted, receipt)) if awaits => {
                    let outcome = accepted.durable().await;
                    hear(&timeline, &receipt, outcome);
                }
                Some((accepted, receipt)) => call_back(&timeline, accepted, receipt),
                None => {}
            }
        });
        self.writer().clients.push(client);
    }

    /// Keeps the pipeline busy, with a little progress between submits.
    pub(super) fn burst(&mut self) {
        for _ in 0..self.machine.dice.within(2..10) {
            self.submit();
            (0..self.machine.dice.below(4)).for_each(|_| _ = self.machine.sim.step());
        }
    }

    /// Writes through a call that returns only once the batch is durable.
    pub(super) fn write(&mut self) {
        let (mut changes, journal) = (self.invent(), self.journal());
        if !changes.iter().any(|change| matches!(change, Change::Append { .. })) {
            let timeline = lock(&self.timeline);
            let log = timeline.predict(&changes).unwrap_or_else(|_| timeline.log().clone());
            changes.push(self.style.append(&mut self.machine.dice, &log));
        }
        self.timeline().begin_blind(&changes);
        let (batch, disk) = (batch_of(&changes), journal.disk());
        let outcome = match (self.machine.dice.below(8), &changes[..]) {
            (0 | 1, [Change::Append { data, term: None, position: None, time: None }]) => {
                Some(journal.append_blocking(data).map(|index| index..index + 1))
            }
            (0..5, _) => Some(journal.write_blocking(batch)),
            (5 | 6, _) => Some(disk.block_on(journal.write(batch))),
            _ => disk.block_on(poll_once(journal.write(batch))),
        };
        self.timeline().catch_up(&journal);
        let blind = self.timeline().blind.take();
        match (blind, outcome) {
            (_, None) => {}
            (Some(Blind::Accepted(receipt)), Some(outcome)) => {
                let end = self.timeline().versions[receipt.version].log.indexes().end;
                hear(&self.timeline, &receipt, outcome.map(|indexes| assert_eq!(indexes.end, end)));
            }
            (_, Some(Ok(_))) => panic!("a batch was acknowledged and appended nothing"),
            (_, Some(Err(error))) => self.timeline().refuse(&changes, error),
        }
    }

    pub(super) fn advance_commit(&mut self) {
        let uncommitted = {
            let timeline = self.timeline();
            timeline.log().commit_end()..timeline.log().indexes().end
        };
        let index = self.machine.dice.around(uncommitted);
        let outcome = self.journal().advance_commit(index);
        self.changed_lazily(Change::Commit(index), outcome);
    }

    pub(super) fn advance_hold(&mut self) {
        let (name, indexes) = (self.machine.dice.pick(&HOLDS), self.timeline().log().indexes());
        let index = self.machine.dice.around(indexes);
        let outcome = self.journal().advance_hold(name, index);
        let hold = self.timeline().log().outline.holds.get(name).copied();
        match (hold, outcome.as_ref().map_err(|error| error.kind())) {
            (None, Err(ErrorKind::NotFound)) | (Some((_, true)), Err(ErrorKind::Compacted)) => {}
            (Some((from, false)), Ok(())) if index <= from => {}
            (None | Some((_, true)), Ok(())) => panic!("the hold {name} was {hold:?}, and moved"),
            _ => self.changed_lazily(Change::Hold(name, index), outcome),
        }
    }

    fn changed_lazily(&mut self, change: Change, outcome: Result<()>) {
        let journal = self.journal();
        self.idle_segments = None;
        match outcome {
            Ok(()) => _ = self.timeline().accept(&journal, &[change], true),
            Err(error) => self.timeline().refuse(&[change], error),
        }
    }

    /// Changes nothing that a reader can see. Half the time it goes on beside later steps.
    pub(super) fn preallocate(&mut self) {
        let (journal, bytes) = (self.journal(), self.machine.dice.below(300_000));
        note!("preallocate {bytes}");
        let outcome = match self.machine.dice.below(2) {
            0 => Some(journal.preallocate_blocking(bytes)),
            _ => {
                let mut started = pin!(journal.preallocate(bytes));
                (0..4).find_map(|_| {
                    self.machine.sim.step();
                    journal.disk().block_on(poll_once(&mut started))
                })
            }
        };
        if let Some(Err(error)) = outcome {
            self.machine.excuse(journal.disk(), &error);
        }
    }

    /// Changes nothing that a reader can see, and leaves no data of a compacted record in any file.
    /// Half the time it goes on beside later steps.
    pub(super) fn erase(&mut self) {
        let (journal, now) = (self.journal(), self.timeline().now());
        note!("erase");
        self.idle_segments = None;
        if self.machine.dice.one_in(2) {
            return drop(journal.disk().block_on(poll_once(journal.erase_compacted())));
        }
        match journal.erase_compacted_blocking() {
            Ok(()) => self.check_erased(now),
            Err(error) if error.kind() == ErrorKind::Locked => {}
            Err(error) => self.machine.excuse(journal.disk(), &error),
        }
    }

    /// Looks for the records that `version` compacted last.
    fn check_erased(&mut self, version: usize) {
        let timeline = self.timeline();
        let first = timeline.versions[version].log.indexes().start;
        let earlier = timeline.versions[..version].iter().rev().map(|it| &it.log);
        let Some(before) = earlier.clone().find(|it| it.indexes().start < first) else { return };
        let files = self.machine.sim.files(self.dir()).unwrap_or_default();
        let files = Vec::from_iter(files.iter().map(|it| (it, self.machine.sim.read(it).unwrap())));
        let compacted =
            before.indexes().take_while(|&index| index < first).filter_map(|it| before.get(it));
        // A client may have sent the same again.
        let is_left = |data| {
            timeline.logs_since(version).any(|log| log.records.iter().any(|it| it.data == data))
        };
        for rec in compacted
            .filter(|it| it.data.starts_with(SECRET.as_bytes()) && !is_left(it.data.clone()))
            .take(8)
        {
            let has = |bytes: &[u8]| memchr::memmem::find(bytes, &rec.data).is_some();
            let found = files
                .iter()
                .find(|(path, bytes)| !path.iter().any(|it| it == "quarantine") && has(bytes));
            assert!(found.is_none(), "a compacted record is in {:?}", found.map(|it| it.0));
        }
    }

    /// Within a second all is durable, lazy changes too, and the watermark has followed.
    pub(super) fn rest(&mut self) {
        note!("a second passes");
        let (journal, version) = (self.journal(), self.timeline().now());
        self.machine.wait_out();
        self.machine.sim.advance(Duration::from_secs(1));
        if self.machine.has_spared(journal.disk()) {
            self.timeline().mark(version);
        }
    }
}

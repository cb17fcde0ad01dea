//! Steps that write to the other members.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::Mutex;

use cairnlog_base::internal::lock;
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{Bytes, ErrorKind};

use super::{JOINT, MAIN, OTHERS};
use crate::journal::World;
use crate::journal::timeline::Timeline;
use crate::journal::write::{call_back, submit};
use crate::model::{Change, batch_of};

impl World {
    pub(super) fn write_to_another(&mut self) {
        let which = self.pick_another();
        self.write_to(which, |world| {
            let log = lock(&world.other(which).timeline).log().clone();
            world.style.batch(&mut world.machine.dice, &log)
        });
    }

    /// Fills the shared journal. One member keeps what it writes, and the others drop most of it.
    pub(super) fn crowd(&mut self) {
        let which = self.pick_another();
        for _ in 0..self.machine.dice.within(1..6) {
            self.write_to(which, |world| {
                let next = lock(&world.other(which).timeline).log().indexes().end;
                let dice = &mut world.machine.dice;
                let mut changes = Vec::from_iter(
                    (which != 1 && next > 2)
                        .then(|| Change::ForceCompact(next - 1 - dice.below(2))),
                );
                for _ in 0..dice.pick(&[1, 1, 3]) {
                    let len = dice.below(30_000);
                    changes.push(Change::Append {
                        time: None,
                        data: dice.data(len),
                        term: None,
                        position: None,
                    });
                }
                changes
            });
        }
    }

    fn write_to(&mut self, which: usize, invent: impl FnOnce(&mut Self) -> Vec<Change>) {
        let Some(journal) = self.another(which) else { return };
        note!("write to {}", OTHERS[which]);
        let (changes, timeline) = (invent(self), Arc::clone(&self.other(which).timeline));
        if let Some((accepted, receipt)) =
            journal.disk().block_on(submit(&journal, &timeline, &changes))
        {
            call_back(&timeline, accepted, receipt);
        }
        self.excuse_others();
    }

    pub(super) fn excuse_others(&mut self) {
        for timeline in self.company().timelines() {
            let errors = std::mem::take(&mut lock(&timeline).errors);
            // Those of an earlier run come from its death.
            errors
                .into_iter()
                .filter(|it| it.kind() != ErrorKind::OutcomeUnknown)
                .for_each(|error| _ = self.unless_excused::<()>(Err(error)));
        }
    }

    /// Writes to several members, all or none.
    pub(super) fn write_jointly(&mut self) {
        let mut members = Vec::new();
        for (which, name) in OTHERS.into_iter().enumerate() {
            let journal = self.machine.dice.one_in(2).then(|| self.another(which)).flatten();
            members.extend(journal.map(|it| (name, it, Arc::clone(&self.other(which).timeline))));
        }
        members.insert(
            self.machine.dice.below(members.len() as u64 + 1) as usize,
            (MAIN, self.journal(), Arc::clone(&self.timeline)),
        );
        self.company().joint_writes += 1;
        let number = self.company().joint_writes;
        let names = Vec::from_iter(members.iter().map(|(name, ..)| *name));
        note!("joint write {number} to {names:?}");
        let noted = Change::SetValue(JOINT, Bytes::copy_from_slice(&number.to_le_bytes()));
        let mut invent = |timeline: &Mutex<Timeline>| {
            [self.style.batch(&mut self.machine.dice, lock(timeline).log()), vec![noted.clone()]]
                .concat()
        };
        let changes = Vec::from_iter(members.iter().map(|(.., timeline)| invent(timeline)));

        let (set, main) = (self.set(), self.journal());
        let mut submit = pin!(set.submit(
            members.iter().zip(&changes).map(|((_, journal, _), it)| (journal, batch_of(it)))
        ));
        let outcome = main.disk().block_on(poll_fn(|cx| {
            lock(&self.timeline).catch_up(&main);
            submit.as_mut().poll(cx)
        }));
        match outcome {
            Ok(accepted) => {
                for (((_, journal, timeline), changes), accepted) in
                    members.iter().zip(&changes).zip(accepted)
                {
                    let receipt = lock(timeline).accept(journal, changes, false);
                    assert_eq!(accepted.indexes().end, lock(timeline).log().indexes().end);
                    call_back(timeline, accepted, receipt);
                }
                self.company().joint.push((number, names));
                self.machine.tally.joint_writes += 1;
            }
            Err(error) => {
                let mut mistakes = members
                    .iter()
                    .zip(&changes)
                    .filter_map(|((.., timeline), it)| lock(timeline).predict(it).err());
                // Positions within a batch are checked before all else.
                if !mistakes.any(|kind| [kind, ErrorKind::InvalidInput].contains(&error.kind())) {
                    self.unless_excused::<()>(Err(error));
                }
            }
        }
    }
}

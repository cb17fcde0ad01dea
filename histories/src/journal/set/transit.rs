//! Steps that take other members out of the set, and in.

use std::sync::Arc;

use cairnlog_base::internal::lock;
use cairnlog_journal::{Existence, Journal, JournalSet, Result};

use super::{OTHERS, Presence, member_options, resume};
use crate::journal::World;
use crate::journal::write::{call_back, submit};

pub(super) fn outside(name: &str) -> String {
    format!("/data/lone/{name}")
}

impl World {
    /// Has `call` take a member from `before` to `after`. Meanwhile it is in doubt.
    fn transit(
        &mut self,
        [before, meanwhile, after]: [Presence; 3],
        call: fn(&JournalSet, &str) -> Result<()>,
    ) {
        let (which, set) = (self.pick_another(), self.set());
        let found = self.look_for(&set, which);
        if self.unless_excused(found).is_none()
            || self.other(which).presence != before
            || (before == Presence::Outside && self.use_outside(which).is_none())
        {
            return;
        }
        self.play_forks();
        let name = OTHERS[which];
        note!("{name} goes from {before:?} to {after:?}");
        let company = self.company();
        company.joint.iter_mut().for_each(|(_, members)| members.retain(|member| *member != name));
        (company.others[which].presence, company.others[which].has_namesake) = (meanwhile, true);
        let handle = company.others[which].journal.take();
        let outcome = call(&set, name);
        self.play_forks();
        if self.unless_excused(outcome).is_none() {
            // Its callbacks must have run before its timeline goes on.
            handle.inspect(|handle| _ = handle.close_blocking());
            return;
        }
        assert!(
            handle.is_none_or(|handle| handle.append_blocking(b"").is_err()),
            "its handle still works"
        );
        self.machine.tally.transits += 1;
        let other = self.other(which);
        let timeline = &mut *lock(&other.timeline);
        other.presence = after;
        timeline.promise(timeline.now());
    }

    pub(super) fn remove_another(&mut self) {
        self.transit([Presence::Member, Presence::Maybe, Presence::Absent], |set, name| {
            set.remove_blocking(name)
        });
    }

    pub(super) fn detach_another(&mut self) {
        let steps = [Presence::Member, Presence::Passing, Presence::Outside];
        self.transit(steps, |set, name| set.detach_blocking(name, outside(name)));
    }

    pub(super) fn adopt_another(&mut self) {
        let steps = [Presence::Outside, Presence::Passing, Presence::Member];
        self.transit(steps, |set, name| set.adopt_blocking(name, outside(name)));
    }

    /// Checks one that has been detached, as a lone journal, and writes to it.
    fn use_outside(&mut self, which: usize) -> Option<()> {
        let (disk, timeline) =
            (self.writer().disk.clone(), Arc::clone(&self.other(which).timeline));
        let options = member_options()
            .disk(disk.clone())
            .existence(Existence::MustExist)
            .pad_commits(self.machine.spoils);
        let journal =
            self.unless_excused(Journal::open_blocking(outside(OTHERS[which]), options))?;
        self.play_forks();
        let resumed = resume(&journal, &timeline);
        lock(&self.forks).clear();
        self.unless_excused(resumed)?;
        for _ in 0..self.machine.dice.below(3) {
            let changes = self.style.batch(&mut self.machine.dice, lock(&timeline).log());
            if let Some((accepted, receipt)) = disk.block_on(submit(&journal, &timeline, &changes))
            {
                call_back(&timeline, accepted, receipt);
            }
        }
        let closed = journal.close_blocking();
        self.excuse_others();
        self.unless_excused(closed)
    }
}

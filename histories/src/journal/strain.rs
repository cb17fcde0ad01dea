//! Steps that a journal must go on through, and the check that it has.

use std::task::{Context, Waker};
use std::time::Duration;

use cairnlog_disk::internal::lock;

use super::World;
use super::write::{call_back, submit};
use crate::decoy::Decoy;

impl World {
    /// Polls a submit once. If it has to wait, nobody polls it again for now.
    pub(super) fn set_aside(&mut self) {
        if self.machine.dice.one_in(2) {
            self.burst();
        }
        let (changes, journal, timeline) = (self.invent(), self.journal(), self.timeline.clone());
        let mut waiting = Box::pin(async move {
            if let Some((accepted, receipt)) = submit(&journal, &timeline, &changes).await {
                call_back(&timeline, accepted, receipt);
            }
        });
        if waiting.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
            note!("a submit is set aside");
            self.machine.tally.set_aside += 1;
            self.writer().aside.push(waiting);
        }
    }

    /// Goes on with a submit that was set aside, or drops it.
    pub(super) fn take_up(&mut self) {
        let (disk, resumes) = (self.writer().disk.clone(), self.machine.dice.one_in(2));
        if let Some(waiting) = self.writer().aside.pop().filter(|_| resumes) {
            self.idle_segments = None;
            disk.block_on(waiting);
        }
    }

    /// Writes on while another directory has the journal's path.
    pub(super) fn move_aside(&mut self) {
        self.play_forks();
        let dir = self.dir();
        let decoy = Decoy::replace(&mut self.machine, dir);
        self.burst();
        self.write();
        self.machine.sim.advance(Duration::from_millis(self.machine.dice.magnitude(11)));
        decoy.remove(&self.machine);
        // They have the decoy in the journal's place.
        lock(&self.forks).clear();
    }

    /// Once the faults end, every call completes, and a journal that lost no write takes more.
    pub(super) fn recover(&mut self) {
        note!("the faults end");
        let (journal, disk) = (self.journal(), self.writer().disk.clone());
        self.machine.calm();
        self.writer().clients.drain(..).for_each(|client| disk.block_on(client));
        self.machine.sim.advance(Duration::from_secs(1));
        self.excuse_errors(&disk);
        if self.machine.has_cost_a_write(&disk) {
            return;
        }
        assert_eq!(journal.stats().queued_batches, 0);
        self.machine.tally.recoveries += 1;
        self.machine.strict = true;
        (0..3).for_each(|_| self.write());
        self.excuse_errors(&disk);
        self.machine.strict = false;
    }
}

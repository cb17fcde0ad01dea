//! Steps that a store must go on through, and the check that it has.

use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use cairnlog::{Batch, Health};
use cairnlog_disk::internal::lock;

use super::{DIRS, Name, World};
use crate::decoy::Decoy;
use crate::site::Site;

impl World {
    /// Polls calls that change nothing, once, until one has to wait. Nobody polls that again.
    pub(super) fn set_aside(&mut self, name: Name) {
        for _ in 0..self.machine.dice.within(1..40) {
            let store = self.store(name);
            let mut call: Pin<Box<dyn Future<Output = ()>>> = match self.machine.dice.one_in(2) {
                true => Box::pin(async move { _ = store.recover_from(u64::MAX).await }),
                false => Box::pin(async move { _ = store.journal().submit(Batch::new()).await }),
            };
            if call.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {
                note!("{name}: a call is set aside");
                self.machine.tally.set_aside += 1;
                return self.run(name).aside.push(call);
            }
            self.machine.sim.step();
        }
    }

    /// Writes on, and takes a snapshot, while another directory has the store's path.
    pub(super) fn move_aside(&mut self, name: Name) {
        // The application would go on writing to a path that it was given before.
        if !self.run(name).tasks.is_empty() {
            return;
        }
        self.play_forks();
        // A member is reached through its set's directory.
        let dir =
            if self.machine.site == Site::InSet { ["/zero", "/one"][name] } else { DIRS[name] };
        let decoy = Decoy::replace(&mut self.machine, dir);
        self.propose(name);
        self.settle(name);
        decoy.remove(&self.machine);
        // They have the decoy in the store's place.
        lock(&self.forks).clear();
        self.rest();
    }

    /// Once the faults end, a store that lost no write has not failed, and takes more.
    pub(super) fn go_on(&mut self, name: Name) {
        note!("the faults end");
        let (store, disk) = (self.store(name), self.run(name).disk.clone());
        self.machine.calm();
        self.machine.sim.advance(Duration::from_secs(1));
        if self.machine.has_cost_a_write(&disk) {
            return;
        }
        assert!(!matches!(store.health(), Health::Failed(_)), "it {}", store.health());
        self.machine.tally.recoveries += 1;
        self.machine.strict = true;
        self.propose(name);
        self.recover(name);
        self.machine.strict = false;
    }
}

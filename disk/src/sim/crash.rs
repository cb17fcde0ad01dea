//! Kills and power cuts.

use std::time::Duration;

use super::fs::{Fs, Item};
use super::handles::Handle;
use super::perform::How;
use super::started::{Late, Stage, Unwritten};
use super::state::{Id, State};
use super::{Effect, Keep, survival};

impl State {
    /// Ends a process. `fixed` is the fate of its started writes, or else the seed decides.
    pub(super) fn kill(&mut self, process: u32, fixed: Option<Effect>) {
        if self.death(process).is_some() {
            return;
        }
        // Its timers fire now, so that whatever sleeps on them meets an error and ends.
        let mut clock = self.now;
        for ((due, _), timer) in self.timers.extract_if(.., |_, timer| timer.process == process) {
            clock = due;
            self.ready.push_back(timer);
        }
        *self.death(process) = Some(clock);
        self.trace.add(process.into());

        let started = self.started.iter().filter(|(_, started)| started.handle.process == process);
        let mut ids: Vec<Id> = started.map(|(&id, _)| id).collect();
        let mut now = Vec::new();
        while !ids.is_empty() {
            let id = ids.swap_remove(self.dice.index(ids.len()));
            let dead = self.alive(process);
            if let Some((handle, Stage::Write(write))) = self.finish(id, dead) {
                match fixed.unwrap_or_else(|| self.fate()) {
                    Effect::None => {}
                    Effect::Late(by) => {
                        self.late.push(Late {
                            id,
                            due: self.now.saturating_add(by),
                            handle,
                            write,
                        });
                    }
                    effect => now.push((handle, write, How { effect, ..How::WHOLE })),
                }
            }
        }

        let late = &self.late;
        self.flights.retain(|it| it.process != process || late.iter().any(|late| late.id == it.id));
        let mut handles = Vec::new();
        for open in self.open.values_mut().filter(|open| open.handle.process == process) {
            open.maps.clear();
            open.users = 1 + late.iter().filter(|late| late.handle.id == open.handle.id).count();
            handles.push(open.handle);
        }
        for (handle, write, how) in now {
            self.land_unheard(handle, &write, how);
        }
        handles.into_iter().for_each(|handle| self.release(handle));
    }

    fn fate(&mut self) -> Effect {
        match self.dice.below(if self.config.lateness.is_zero() { 3 } else { 6 }) {
            0 => Effect::None,
            1 => Effect::Part,
            2 => Effect::All,
            _ => Effect::Late(self.dice.up_to(self.config.lateness)),
        }
    }

    fn land_unheard(&mut self, handle: Handle, write: &Unwritten, how: How) {
        let (bytes, offset) = write.rest();
        // Nobody is left to hear of an error.
        _ = self.write(handle, bytes, offset, how);
    }

    /// Lands the late writes that are due by `time`, in their order.
    pub(super) fn land_late(&mut self, time: Duration) {
        let mut due: Vec<Late> = self.late.extract_if(.., |late| late.due <= time).collect();
        due.sort_by_key(|late| late.due);
        for Late { id, handle, write, .. } in due {
            self.end_flight(id);
            self.land_unheard(handle, &write, How::WHOLE);
            self.release(handle);
        }
    }

    /// Kills every process, and leaves all writes in flight as unsynced.
    pub(super) fn kill_all(&mut self) {
        self.open.values_mut().for_each(|open| open.maps.clear());
        self.land_late(Duration::MAX);
        for process in 1..=self.deaths.len() as u32 {
            self.kill(process, Some(Effect::All));
        }
    }

    pub(super) fn power_cut(&mut self) {
        self.kill_all();
        let items = self.fs.unsynced(self.config.sector);
        let keeps = survival::choose(&items, self.config.spoil.is_some(), &mut self.dice);
        self.keep(&items, &keeps);
    }

    pub(super) fn keep(&mut self, items: &[Item], keeps: &[Keep]) {
        for keep in keeps {
            self.trace.add(match keep {
                Keep::Old => 0,
                Keep::New => 1,
                Keep::Spoiled => 2,
                Keep::Version(n) => (*n as u64).wrapping_add(3),
            });
        }
        self.fs.cut(items, keeps, &self.config, &mut self.dice);
    }

    /// The file system as [`kill_all`](Self::kill_all) would leave it.
    pub(super) fn fork_fs(&self) -> Fs {
        let mut fs = self.fs.clone();
        let late = self.late.iter().map(|late| (late.handle, &late.write));
        let started = self.started.values().filter_map(|started| match &started.stage {
            Stage::Write(write) => Some((started.handle, write)),
            _ => None,
        });
        for (handle, write) in late.chain(started) {
            let (bytes, offset) = write.rest();
            if handle.check_write(bytes, offset).is_ok() {
                _ = fs.write(handle.ino, bytes, offset, handle.route());
            }
        }
        self.open.values().for_each(|open| fs.release(open.handle.ino));
        fs
    }
}

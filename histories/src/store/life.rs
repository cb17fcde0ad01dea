//! Opening, closing and dying, and what must hold between steps.

use std::time::Duration;

use cairnlog::sim::OpKind;
use cairnlog::{Disk, Error, ErrorKind, Existence, Options};
use cairnlog_disk::internal::lock;

use super::{DIRS, Name, Run, World};

impl World {
    pub(super) fn open_store(&mut self, name: Name) {
        let disk = self.machine.process();
        let replica = self.model().replicas[name].clone();
        let retention = self.machine.dice.one_in(4).then(|| self.retention(name));
        let dice = &mut self.machine.dice;
        let (keep, auto_compact) = (dice.pick(&[2, 1, 3]), !dice.one_in(5) && retention.is_none());
        let options = Options::default()
            .segment_size(64 << 10)
            .cache_bytes(dice.pick(&[4 << 20, 0]))
            .direct_io(!dice.one_in(3))
            .write_through(keep != 2)
            .mmap(!dice.one_in(3))
            .pad_commits(self.machine.spoils)
            .scrub_interval(dice.one_in(4).then_some(Duration::from_millis(300)))
            .existence(if replica.created { Existence::MustExist } else { Existence::Any })
            .commit_by(replica.commit_by)
            .keep_snapshots(keep)
            .retention(retention)
            .auto_compact(auto_compact);
        note!("{name}: open as process {}, keep {keep}, compact {auto_compact}", disk.process_id());
        let opened = disk.block_on(self.machine.site.open(DIRS[name], options.disk(disk.clone())));
        self.machine.sim.clear_faults();
        self.note_failures_of(name, &disk);
        // Before the open settles which version stands.
        self.play_forks();
        match opened {
            Ok(opened) if self.machine.sim.is_alive(&disk) => {
                let (snapshotter, director, reserved, tasks, aside) = Default::default();
                self.runs[name] = Some(Run {
                    opened,
                    disk,
                    keep,
                    auto_compact,
                    snapshotter,
                    director,
                    reserved,
                    tasks,
                    aside,
                });
                self.check_opened(name);
                self.check_contents(name);
                self.recover(name);
            }
            Ok(opened) => _ = opened.close(&mut self.machine),
            Err(error) => {
                let harmed = self.machine.has_harmed(&disk);
                assert!(harmed || !replica.created, "it does not open: {error:?}");
                self.machine.excuse(&disk, &error);
            }
        }
    }

    pub(super) fn crash(&mut self, name: Name) {
        let disk = self.run(name).disk.clone();
        self.machine.crash(&disk);
    }

    pub(super) fn close(&mut self, name: Name) {
        note!("{name}: close");
        let (opened, disk) = (self.run(name).opened.clone(), self.run(name).disk.clone());
        let outcome = opened.close(&mut self.machine);
        // Nothing that worked on the store may hang.
        self.follower.take().inspect(|follower| follower.cancel());
        self.run(name).tasks.drain(..).for_each(|task| disk.block_on(task));
        while let Some(end) = { lock(&self.streams).pop() } {
            disk.block_on(end);
        }
        self.excuse_errors(name);
        match outcome {
            Ok(()) => {
                let replica = &mut self.model().replicas[name];
                replica.promise(replica.versions.len() - 1);
            }
            Err(error) => self.machine.excuse(&disk, &error),
        }
        if self.machine.has_spared(&disk) {
            self.check_pending(name);
        }
        self.note_failed_reads(name);
        self.runs[name] = None;
    }

    /// A store takes a sector that it cannot read for damage.
    pub(super) fn note_failed_reads(&mut self, name: Name) {
        if let Some(disk) = self.runs[name].as_ref().map(|run| run.disk.clone()) {
            self.note_failures_of(name, &disk);
        }
    }

    fn note_failures_of(&mut self, name: Name, disk: &Disk) {
        let failed = self.machine.failures_of(disk).filter(|op| op.kind == OpKind::Read).count();
        self.model().replicas[name].harmed |= failed > 1;
    }

    /// Whether nothing has stood in the way of the store's process.
    pub(super) fn is_spared(&mut self, name: Name) -> bool {
        let disk = self.run(name).disk.clone();
        self.machine.has_spared(&disk)
    }

    pub(super) fn is_alive(&mut self, name: Name) -> bool {
        let disk = self.run(name).disk.clone();
        self.machine.sim.is_alive(&disk)
    }

    /// Checks that what was done to the store or its process explains `error`.
    #[track_caller]
    pub(super) fn excuse(&mut self, name: Name, error: &Error) {
        self.note_failed_reads(name);
        let (disk, harmed) = (self.run(name).disk.clone(), self.model().replicas[name].harmed);
        match error.kind() {
            _ if !self.is_alive(name) => {}
            // A damaged snapshot may be moved aside beneath its reader.
            ErrorKind::Damaged | ErrorKind::NotFound if harmed => note!("{name}: {error:?}"),
            _ => self.machine.excuse(&disk, error),
        }
    }

    fn excuse_errors(&mut self, name: Name) {
        let errors = std::mem::take(&mut self.model().replicas[name].errors);
        errors.iter().for_each(|error| self.excuse(name, error));
    }

    pub(super) fn review_run(&mut self, name: Name) {
        if self.runs[name].is_none() {
            return;
        } else if !self.is_alive(name) {
            return self.close(name);
        }
        self.excuse_errors(name);
        self.note_failed_reads(name);
        self.check_running(name);
        let (store, disk) = (self.store(name), self.run(name).disk.clone());
        if let Some(failure) = store.journal().failure() {
            assert!(self.machine.has_cost_a_write(&disk), "nothing explains {failure:?}");
            if self.machine.dice.one_in(2) {
                self.close(name);
            }
        }
    }

    /// Lets timers fire. By then a failed sync among the snapshots has stopped the whole store.
    pub(super) fn rest(&mut self) {
        note!("a second passes");
        self.machine.wait_out();
        self.machine.sim.advance(Duration::from_secs(1));
        for name in self.names.clone() {
            let (store, disk) = (self.store(name), self.run(name).disk.clone());
            let vital = self.machine.has_failed_to_sync_snapshots(&disk);
            assert!(!vital || store.journal().failure().is_some(), "a failure went unheard");
        }
    }
}

//! Opening, closing and dying, and what must hold between steps.

use cairnlog_disk::Disk;
use cairnlog_disk::sim::{Op, OpKind};
use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{ErrorKind, Existence, Journal, Record, Result};

use super::set;
use super::{DIR, World, Writer};
use crate::model::Outline;
use std::path::Path;

/// More than any batch of a history takes in the queue.
const LARGEST_BATCH: usize = 6 << 20;

/// Whether the journal must stop if this fails. A write to a segment may be a mere footer.
fn is_vital(op: &Op) -> bool {
    let writes = matches!(op.kind, OpKind::Write | OpKind::Sync);
    // What lies behind the watermark's two slots is written again later.
    let is_second_copy = op.kind == OpKind::Write && op.range.start >= 8192;
    // The files of a set's members are only copies until a catalogue counts them.
    let dir = if op.path.starts_with(set::DIR) { set::SHARED } else { DIR };
    (op.kind == OpKind::SyncDir && op.path == Path::new(dir))
        || (writes && op.path == Path::new(dir).join("watermark") && !is_second_copy)
}

impl World {
    pub(super) fn open_writer(&mut self) {
        let disk = self.machine.process();
        let commit_by = self.timeline().log().commit_by;
        let dice = &mut self.machine.dice;
        let (options, budget) = self.style.options(dice);
        let queue_bytes = dice.pick(&[16 << 20, 16 << 20, 3000, 0]);
        let pad = self.machine.spoils || dice.one_in(5);
        let existence = if self.created { Existence::MustExist } else { Existence::Any };
        let options = options.queue_bytes(queue_bytes).pad_commits(pad).existence(existence);
        let options = options.commit_by(commit_by).disk(disk.clone());
        note!("open as process {}, queue {queue_bytes}, pad {pad}", disk.process_id());
        let opened = match dice.one_in(4) || self.company.is_some() {
            true => disk.block_on(self.open_with(options)),
            false => Journal::open_blocking(DIR, options).map(|journal| (journal, None)),
        };
        self.machine.sim.clear_faults();
        // Before the open settles which version stands.
        self.play_forks();
        match opened {
            Ok((journal, set)) if self.machine.sim.is_alive(&disk) => {
                set.iter().for_each(|set| self.check_company(set, &journal));
                self.check_recovered(&journal);
                let (clients, aside, readers, followers) = Default::default();
                self.writer = Some(Writer {
                    journal,
                    set,
                    disk,
                    budget,
                    queue_bytes,
                    clients,
                    aside,
                    readers,
                    followers,
                });
            }
            Ok(_) => {}
            Err(error) => {
                let harmed = self.machine.has_harmed(&disk);
                assert!(harmed || !self.created, "it does not open: {error:?}");
                self.machine.excuse(&disk, &error);
            }
        }
    }

    pub(super) fn check_recovered(&mut self, journal: &Journal) {
        let (outline, disk) = (Outline::of(journal), journal.disk());
        note!("recovered {outline:?}, {:?}", journal.open_report());
        let records = journal.reader(..).collect::<Result<Vec<Record>>>().unwrap();
        assert!(records.iter().map(Record::index).eq(outline.indexes.clone()));
        // A set's mover starts with the open, and may have met the failure since.
        let has_stopped = self.company.is_some() && journal.failure().is_some();
        let has_failure = self.machine.failures_of(disk).any(is_vital);
        assert!(!has_failure || has_stopped, "the open ignored a failure");
        let mut timeline = self.timeline();
        let version = timeline.matches(timeline.floors.durable, &outline, &records).pop().unwrap();
        let mut lost = timeline.resume(version);
        lost.retain(|batch| !set::is_joint(batch));
        drop(timeline);
        (self.lost, self.created) = (lost, true);

        let segments = journal.stats().segments;
        if self.machine.has_spared(disk) && self.company.is_none() {
            let before = self.idle_segments;
            self.idle_segments = before.or(journal.open_report().unclean.then_some(segments));
            assert!(before.is_none_or(|before| segments <= before), "a crash loop adds segments");
            self.check_files(segments, 2);
        }
    }

    fn check_files(&self, segments: usize, spares: usize) {
        let names = self.machine.sim.list(DIR).unwrap();
        let count =
            |part| names.iter().filter(|it| it.name.to_string_lossy().contains(part)).count();
        // Another process's pins keep garbage in place.
        let tidy = count(".seg") == segments || self.observer.is_some();
        assert!(tidy && count("spare") <= spares && count("reserve") == 4, "{segments}: {names:?}");
    }

    pub(super) fn crash(&mut self) {
        let disk = self.writer().disk.clone();
        self.machine.crash(&disk);
    }

    pub(super) fn close(&mut self) {
        note!("close");
        let mut writer = self.writer.take().expect("it is open");
        let outcome = match &writer.set {
            Some(set) => self.close_set(set),
            None => writer.journal.close_blocking(),
        };
        let (disk, budget) = (writer.disk.clone(), writer.budget.clone());
        writer.clients.drain(..).for_each(|client| disk.block_on(client));
        let segments = writer.journal.stats().segments;
        drop(writer);
        self.timeline().errors.retain(|error| error.kind() != ErrorKind::Closed);
        self.excuse_errors(&disk);
        match outcome {
            Ok(()) => {
                let spared = self.machine.has_spared(&disk);
                assert!(!self.machine.failures_of(&disk).any(is_vital), "a failure went unheard");
                // Without room or luck, the last lazy changes may be lost.
                let mut timeline = self.timeline();
                let saved = timeline.versions.iter().rposition(|version| spared || !version.lazy);
                timeline.mark(saved.unwrap());
                drop(timeline);
                if spared && self.company.is_none() {
                    self.check_files(segments, 0);
                }
            }
            Err(error) => self.machine.excuse(&disk, &error),
        }
        assert_eq!(budget.memory_used(), 0, "a closed journal still draws on its budget");
    }

    pub(super) fn excuse_errors(&mut self, disk: &Disk) {
        let errors = std::mem::take(&mut self.timeline().errors);
        errors.iter().for_each(|error| self.machine.excuse(disk, error));
    }

    pub(super) fn review_writer(&mut self) {
        let Some(Writer { journal, disk, queue_bytes, .. }) = &self.writer else { return };
        let (journal, disk, queue_bytes) = (journal.clone(), disk.clone(), *queue_bytes);
        self.excuse_errors(&disk);
        if !self.machine.sim.is_alive(&disk) {
            self.kept.clear();
            return self.close();
        }
        self.check_bounds(&journal);
        assert!(journal.stats().queued_bytes <= queue_bytes + LARGEST_BATCH);
        for (record, data) in &self.kept {
            assert!(record.data() == data, "the bytes of record {} changed", record.index());
        }
        if let Some(failure) = journal.failure() {
            assert!(self.machine.has_cost_a_write(&disk), "nothing explains {failure:?}");
            if self.machine.dice.one_in(2) {
                self.close();
            }
        }
    }
}

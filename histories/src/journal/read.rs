//! Steps that read, while clients go on writing.

use std::ops::Range;
use std::time::Duration;

use cairnlog_journal::internal::JournalExt;
use cairnlog_journal::{CommitBy, Error, ErrorKind, Follow, Journal, Reader, Record, Visibility};
use futures_lite::future::{or, poll_once};

use super::World;
use crate::model::{Log, Outline};

const VISIBILITIES: [Visibility; 3] =
    [Visibility::Durable, Visibility::Accepted, Visibility::Committed];

/// A reader, which must yield `indexes` as they were in `version`, or say why not.
pub(super) struct Scan {
    reader: Reader,
    version: usize,
    indexes: Range<u64>,
}

pub(super) struct Follower {
    follow: Follow,
    journal: Journal,
    visibility: Visibility,
    /// The version in which it was made.
    since: usize,
    next: u64,
    last: Option<Record>,
}

/// Where the records end that `visibility` shows once all of `log` is durable.
fn end_of(log: &Log, visibility: Visibility) -> u64 {
    let waits = visibility == Visibility::Committed && log.commit_by == CommitBy::Caller;
    if waits { log.commit_end() } else { log.indexes().end }
}

impl World {
    /// A handle, the version now, and an index near what the handle shows.
    fn aim(&mut self) -> (Journal, usize, u64) {
        let journal = self.journal().showing(self.machine.dice.pick(&VISIBILITIES));
        self.check_bounds(&journal);
        let index = self.machine.dice.around(journal.indexes());
        (journal, self.timeline().now(), index)
    }

    pub(super) fn check_bounds(&mut self, journal: &Journal) {
        let mut timeline = self.timeline();
        let [durable, accepted, committed] = VISIBILITIES.map(|it| journal.showing(it).indexes());
        let log = timeline.log();
        assert_eq!(Outline::of(journal), log.outline);
        assert_eq!(accepted, log.indexes());
        assert_eq!(committed, durable.start..durable.end.min(end_of(log, Visibility::Committed)));
        assert!(timeline.standing().end <= durable.end && durable.end <= accepted.end);
        if let Some(last) = durable.last() {
            let born = log.get(last).unwrap().born;
            timeline.promise(born);
        }
    }

    /// Checks that something since `version` explains an error at `index`.
    #[track_caller]
    fn explain(&mut self, journal: &Journal, version: usize, index: u64, error: &Error) {
        note!("at {index}: {error:?}");
        if !self.timeline().explains(error.kind(), version, index) {
            self.machine.excuse(journal.disk(), error);
        }
    }

    fn check_record(&mut self, version: usize, index: u64, record: Record) {
        let right = record.index() == index && self.timeline().versions[version].log.has(&record);
        assert!(right, "record {index} is not that of version {version}");
        if self.kept.len() < 4 && self.machine.dice.one_in(8) {
            let data = record.data().to_vec();
            self.kept.push((record, data));
        }
    }

    pub(super) fn get(&mut self) {
        let (journal, version, index) = self.aim();
        note!("get {index}");
        let visible = journal.indexes();
        if visible.contains(&index) {
            let term = self.timeline().log().get(index).map(|rec| rec.term);
            assert_eq!(journal.term(index), term);
        }
        match journal.get(index) {
            Ok(record) => {
                assert!(visible.contains(&index));
                // A client may replace the record while the call waits for the disk.
                let later = self.timeline().logs_since(version).position(|log| log.has(&record));
                self.check_record(version + later.unwrap_or(0), index, record);
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_cut = self.timeline().explains(ErrorKind::Truncated, version, index);
                assert!(index >= visible.end || is_cut);
            }
            Err(error) => self.explain(&journal, version, index, &error),
        }
    }

    /// In a read-only `journal`, whose readers may have let the writer erase or remove the record.
    pub(super) fn get_behind(&mut self, journal: &Journal, since: usize) {
        let index = self.machine.dice.within(journal.indexes());
        note!("the observer gets {index}");
        match journal.get(index) {
            Ok(record) => {
                let was_written = self.timeline().moments_since(since).any(|log| log.has(&record));
                assert!(was_written, "record {index} was invented");
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let is_cut = self.timeline().explains(ErrorKind::Truncated, since, index);
                assert!(is_cut || !journal.indexes().contains(&index));
            }
            Err(error) => self.explain(journal, since, index, &error),
        }
    }

    pub(super) fn read_page(&mut self) {
        let (journal, version, from) = self.aim();
        let dice = &mut self.machine.dice;
        let (to, max_bytes) = (from + dice.magnitude(7), dice.magnitude(18) as usize);
        note!("read {from}..{to}, at most {max_bytes} bytes");
        let end = to.min(journal.indexes().end);
        let page = match dice.one_in(2) {
            true => journal.disk().block_on(journal.read(from..to, max_bytes)),
            false => journal.read_blocking(from..to, max_bytes),
        };
        match page {
            Ok(records) => {
                let mut bytes = 0;
                let timeline = self.timeline();
                let fitting = (from..end).take_while(|&index| {
                    bytes += timeline.versions[version].log.get(index).unwrap().data.len().max(1);
                    bytes <= max_bytes || index == from
                });
                // After a first record that is too large, empty ones still fit.
                assert!((fitting.count()..=(from..end).count()).contains(&records.len()));
                drop(timeline);
                let bytes = records.iter().map(|it| it.data().len()).filter(|&len| len > 0);
                assert!(bytes.clone().count() <= 1 || bytes.sum::<usize>() <= max_bytes);
                (from..).zip(records).for_each(|(at, it)| self.check_record(version, at, it));
            }
            Err(error) if error.kind() == ErrorKind::Compacted => {
                self.explain(&journal, version, from, &error);
            }
            Err(error) => self.explain(&journal, version, end, &error),
        }
    }

    /// Reads on with a reader, which may have sat idle through anything.
    pub(super) fn scan(&mut self) {
        let (journal, version, from) = self.aim();
        let old = if self.machine.dice.one_in(3) { None } else { self.writer().readers.pop() };
        let mut scan = old.unwrap_or_else(|| Scan {
            reader: journal.reader(from..),
            version,
            indexes: from..journal.indexes().end,
        });
        note!("scan {:?} of version {}", scan.indexes, scan.version);
        for _ in 0..=self.machine.dice.magnitude(6) {
            let (index, timeline) = (scan.indexes.start, self.timeline());
            let born = |log: &Log| log.get(index).map(|rec| rec.born);
            let stands = born(timeline.log()) == born(&timeline.versions[scan.version].log);
            drop(timeline);
            match scan.reader.next() {
                None => return assert!(scan.indexes.is_empty(), "a reader ended before {index}"),
                Some(Err(error)) => return self.explain(&journal, scan.version, index, &error),
                Some(Ok(record)) => {
                    assert!(stands && scan.indexes.next().is_some(), "record {index} was dropped");
                    self.check_record(scan.version, index, record);
                }
            }
        }
        self.writer().readers.push(scan);
    }

    pub(super) fn find_position(&mut self) {
        let (journal, version, index) = self.aim();
        let (version, visible) = (self.timeline().versions[version].clone(), journal.indexes());
        let (log, now) = (&version.log, self.timeline().now());
        let near = log.get(index).and_then(|rec| rec.position).or(log.outline.last_position);
        let position = self.machine.dice.around(near.map_or(index..index + 1, |at| at..at + 2));
        note!("find position {position}");
        let expected = log.find_position(position, visible.clone());
        match (journal.find_position(position), expected) {
            (Ok(found), _) if Some(found) == expected => {}
            // The search starts again when a compaction or a reset overtakes it.
            (Ok(found), _) => {
                let fits = |log: &Log| {
                    let (start, last) =
                        (log.indexes().start, log.find_position(position, log.indexes()));
                    start > visible.start
                        && last.is_some_and(|last| (start..=last).contains(&found))
                };
                assert!(self.timeline().logs_since(now).any(fits), "{found}, not {expected:?}");
            }
            (Err(error), None) => assert_eq!(error.kind(), ErrorKind::Compacted),
            (Err(error), Some(_)) if error.kind() == ErrorKind::Compacted => {
                self.explain(&journal, now, visible.start, &error);
            }
            (Err(error), Some(index)) => self.explain(&journal, now, index, &error),
        }
    }

    /// A seek agrees with a scan, unless the log has changed between them.
    pub(super) fn find_time(&mut self) {
        let (journal, ..) = self.aim();
        let (version, visible) = (self.timeline().now(), journal.indexes());
        let Ok(records) = journal.reader(..).collect::<Result<Vec<_>, _>>() else { return };
        let near = records.get(self.machine.dice.below(records.len() as u64 + 1) as usize);
        let time = near.and_then(Record::time).unwrap_or_else(|| self.machine.dice.time());
        note!("find time {time:?}");
        let expected = records
            .iter()
            .find(|record| record.time() >= Some(time))
            .map_or(visible.end, Record::index);
        match journal.find_time(time) {
            Ok(_) if (version, &visible) != (self.timeline().now(), &journal.indexes()) => {}
            Ok(found) => assert_eq!(found, expected),
            Err(error) => self.machine.excuse(journal.disk(), &error),
        }
    }

    pub(super) fn follow(&mut self) {
        let old = if self.machine.dice.one_in(5) { None } else { self.writer().followers.pop() };
        let (journal, now) = (self.journal(), self.timeline().now());
        let follower = old.unwrap_or_else(|| self.follower(&journal, now));
        let follower = self.follow_on(follower);
        self.writer().followers.extend(follower);
    }

    pub(super) fn follower(&mut self, journal: &Journal, since: usize) -> Follower {
        let visibility = self.machine.dice.pick(&VISIBILITIES);
        let journal = journal.showing(visibility);
        let next = self.machine.dice.around(journal.indexes());
        Follower { follow: journal.follow(next), journal, visibility, since, next, last: None }
    }

    /// Takes some records. Returns the follower unless it has ended.
    pub(super) fn follow_on(&mut self, mut follower: Follower) -> Option<Follower> {
        let Follower { follow, journal, visibility, since, next, last } = &mut follower;
        note!("follow {visibility:?} from {next} in process {}", journal.disk().process_id());
        let disk = journal.disk();
        for _ in 0..=self.machine.dice.magnitude(6) {
            let waits = !self.machine.dice.one_in(4);
            let is_prompt = !self.machine.is_slow();
            let timeout = async {
                disk.delay(Duration::from_millis(300)).await;
                None
            };
            // The timeout is asked first, so that it cannot make up for a lost wake-up.
            let received = match waits {
                true => disk.block_on(or(timeout, async { Some(follow.recv().await) })),
                false => disk.block_on(poll_once(follow.recv())),
            };
            let record = match received.map(|it| it.expect("it ends only after an error")) {
                Some(Ok(record)) => record,
                Some(Err(error)) => {
                    self.explain(journal, *since, *next, &error);
                    return None;
                }
                None => {
                    let timeline = self.timeline();
                    let mut logs = timeline.logs_since(timeline.floors.durable);
                    let due = logs.all(|log| *next < end_of(log, *visibility));
                    assert!(
                        !(waits && due && is_prompt && self.machine.sim.is_alive(disk)),
                        "{next} never came"
                    );
                    break;
                }
            };
            // The record and the one before it belong to one history.
            let mut timeline = self.timeline();
            let follows = |log: &Log| {
                let after = |last| log.indexes().start == *next || log.has(last);
                log.get(*next)
                    .filter(|rec| rec.is(&record) && last.iter().all(after))
                    .map(|rec| rec.born)
            };
            // In another process, it may see what the same batch has compacted.
            let born = timeline.logs_since(*since).find_map(follows);
            let born =
                born.or_else(|| timeline.moments_since(*since).find_map(|log| follows(&log)));
            let born = born.filter(|_| record.index() == *next).expect("a follower strayed");
            assert!(timeline.logs_since(born).any(|log| *next < end_of(log, *visibility)));
            if *visibility != Visibility::Accepted || journal.is_read_only() {
                timeline.promise(born);
            }
            (*next, *last) = (*next + 1, Some(record));
        }
        Some(follower)
    }
}

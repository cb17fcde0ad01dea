//! A place in one history of the log, from which records are read in order.

use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Lane;

use super::fetch::Purpose;
use super::locate::{Home, Location};
use super::watch::Watch;
use super::window::Window;
use super::{Record, Visibility};
use crate::CommitBy;
use crate::shared::{Core, Shared};

#[derive(Debug)]
pub(crate) struct Cursor {
    shared: Arc<Shared>,
    visibility: Visibility,
    watch: Arc<Watch>,
    next: u64,
    /// Absent if it follows the log.
    end: Option<u64>,
    window: Option<Window>,
}

/// What a cursor can do without I/O.
#[derive(Debug)]
pub(super) enum Step {
    Record(Record),
    /// There is no further record, or none yet.
    End,
    /// The next record must be [loaded](Cursor::load).
    Load(Location),
}

impl Cursor {
    /// Reads those of `range` that are visible now.
    pub(crate) fn over(
        shared: &Arc<Shared>,
        visibility: Visibility,
        range: impl RangeBounds<u64>,
    ) -> Self {
        let mut core = shared.core();
        let visible = core.visible(visibility);
        let next = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => visible.start,
        };
        let asked_end = match range.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let (watch, end) = (core.watches.add(next), Some(asked_end.min(visible.end)));
        Self { shared: Arc::clone(shared), visibility, watch, next, end, window: None }
    }

    pub(crate) fn following(shared: &Arc<Shared>, visibility: Visibility, from: u64) -> Self {
        Self { end: None, ..Self::over(shared, visibility, from..) }
    }

    pub(super) fn starting_at(self, next: u64) -> Self {
        Self { next, window: None, ..self }
    }

    pub(super) fn next_index(&self) -> u64 {
        self.next
    }

    /// Forgets what was read ahead.
    pub(super) fn drop_window(&mut self) {
        self.window = None;
    }

    /// The next record, if it is in the window and the log has not changed beneath that.
    #[inline]
    pub(super) fn at_hand(&mut self) -> Option<Record> {
        let record = self.window.as_mut().filter(|_| !self.watch.is_stirred())?.next();
        match record {
            Some(_) => self.next += 1,
            // Its walk may have stopped anywhere.
            None => self.window = None,
        }
        record
    }

    pub(super) fn step(&mut self) -> Result<Step> {
        self.at_hand().map_or_else(|| self.relocate(), |record| Ok(Step::Record(record)))
    }

    fn relocate(&mut self) -> Result<Step> {
        self.window = None;
        if self.end.is_some_and(|end| self.next >= end) {
            self.watch.at.store(u64::MAX, Relaxed);
            return Ok(Step::End);
        }
        let core = self.shared.core();
        let end = self.check(&core)?;
        if self.next >= end {
            return core.check_sound().map(|()| Step::End);
        }
        let location = core.locate(self.next..end);
        drop(core);
        match location.home {
            Home::Tail(..) => self.take(location).map(Step::Record),
            Home::File(_) => Ok(Step::Load(location)),
        }
    }

    /// Checks that the log is still the one being read, and returns how far it can be read now.
    fn check(&self, core: &Core) -> Result<u64> {
        let (watch, next) = (&self.watch, self.next);
        watch.calm();
        watch.at.store(next, Relaxed);
        core.check_open()?;
        if watch.reset.load(Relaxed) {
            let message = format!("the log was reset while record {next} was next to be read");
            return Err(Error::new(ErrorKind::Reset, message));
        }
        // What a caller has committed is never cut, even if this cursor waits beyond the cut.
        let immune = self.visibility == Visibility::Committed
            && core.log.state.named.identity.commit_by == CommitBy::Caller;
        let cut = if immune { u64::MAX } else { watch.cut.load(Relaxed) };
        // A follower that is not past the cut has seen nothing of the old history that is gone.
        if next > cut || (next == cut && self.end.is_some()) {
            let message = format!("the records from {cut} on were truncated while being read");
            return Err(Error::new(ErrorKind::Truncated, message));
        }
        core.check_readable(next)?;
        Ok(match self.end {
            Some(end) => end.min(cut),
            None => {
                watch.cut.store(u64::MAX, Relaxed);
                core.visible(self.visibility).end
            }
        })
    }

    fn take(&mut self, location: Location) -> Result<Record> {
        let (record, window) = self.shared.fetch(location, Purpose::Scan)?;
        (self.next, self.window) = (self.next + 1, Some(window));
        Ok(record)
    }

    /// Blocks.
    pub(super) fn load(&mut self, location: Location) -> Result<Record> {
        self.shared.repin()?;
        self.take(location)
    }

    /// Loads on a library thread.
    pub(super) async fn load_elsewhere(mut self, location: Location) -> (Self, Result<Record>) {
        let disk = self.shared.disk.clone();
        disk.run(Lane::Read, move || {
            let record = self.load(location);
            (self, record)
        })
        .await
    }

    /// Blocks.
    pub(super) fn next(&mut self) -> Result<Option<Record>> {
        match self.step()? {
            Step::Record(record) => Ok(Some(record)),
            Step::End => Ok(None),
            Step::Load(location) => self.load(location).map(Some),
        }
    }

    /// Collects records while their data fits in `max_bytes`, and at least one. Blocks.
    pub(crate) fn collect(mut self, mut page: Page) -> Result<Vec<Record>> {
        while !page.is_full() {
            let record = match self.step()? {
                Step::Record(record) => record,
                Step::End => break,
                Step::Load(location) => {
                    let may_not_fit = page.may_refuse(&location);
                    match self.load(location) {
                        // The read that starts there will hear of it.
                        Err(error) if may_not_fit && error.kind() == ErrorKind::Damaged => break,
                        loaded => loaded?,
                    }
                }
            };
            page.add(record);
        }
        Ok(page.records)
    }

    /// The same, moving to a library thread if it takes I/O.
    pub(crate) async fn collect_elsewhere(mut self, mut page: Page) -> Result<Vec<Record>> {
        while !page.is_full() {
            match self.step()? {
                Step::Record(record) => page.add(record),
                Step::End => break,
                Step::Load(_) => {
                    return self.shared.disk.clone().run(Lane::Read, || self.collect(page)).await;
                }
            }
        }
        Ok(page.records)
    }
}

/// Records whose data fits in a limit, but at least one.
#[derive(Debug)]
pub(crate) struct Page {
    records: Vec<Record>,
    room: usize,
}

impl Page {
    pub(crate) fn new(max_bytes: usize) -> Self {
        Self { records: Vec::new(), room: max_bytes }
    }

    fn is_full(&self) -> bool {
        self.room == 0 && !self.records.is_empty()
    }

    /// Whether the record at `location` could be too large for what is left.
    fn may_refuse(&self, location: &Location) -> bool {
        let Home::File(file) = &location.home else { return false };
        !self.records.is_empty() && self.room < file.frames_end as usize
    }

    /// Adds `record` if it fits. Otherwise the page is full.
    fn add(&mut self, record: Record) {
        let len = record.data.len().max(1);
        if len <= self.room || self.records.is_empty() {
            self.records.push(record);
        }
        self.room = self.room.saturating_sub(len);
    }
}

//! A place in one history of the log, from which records are read in order.

use std::ops::{Bound, ControlFlow, RangeBounds};
use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};

use super::fetch::{Purpose, fetch};
use super::shared::fetch_cached;
use super::window::Window;
use super::{Contents, Record, RecordRef, View};
use crate::log::{Home, Location, Visibility, Watch};
use crate::options::CommitBy;
use crate::segment::Segment;

#[derive(Debug)]
pub(crate) struct Cursor {
    view: Arc<View>,
    visibility: Visibility,
    watch: Arc<Watch>,
    next: u64,
    /// Absent if it follows the log.
    end: Option<u64>,
    window: Option<Window>,
}

/// What a cursor can say without I/O.
#[derive(Debug)]
pub(crate) enum Next {
    Record(Record),
    /// There is no further record, or none yet.
    End,
    /// The next record is in a file.
    Stored(Location<Arc<Segment>>),
}

impl Cursor {
    /// Reads those of `range` that are visible now.
    pub(crate) fn over(
        view: &Arc<View>,
        visibility: Visibility,
        range: impl RangeBounds<u64>,
    ) -> Self {
        let log = view.log();
        let visible = log.visible(visibility);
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
        let (watch, end) = (log.watch(next), Some(asked_end.min(visible.end)));
        Self { view: Arc::clone(view), visibility, watch, next, end, window: None }
    }

    pub(crate) fn following(view: &Arc<View>, visibility: Visibility, from: u64) -> Self {
        Self { end: None, ..Self::over(view, visibility, from..) }
    }

    pub(crate) fn starting_at(self, next: u64) -> Self {
        Self { next, window: None, ..self }
    }

    pub(crate) fn next_index(&self) -> u64 {
        self.next
    }

    /// Forgets what was read ahead.
    pub(crate) fn drop_window(&mut self) {
        self.window = None;
    }

    /// The next record, if it is in the window and the log has not changed beneath that.
    #[inline]
    pub(crate) fn at_hand(&mut self) -> Option<Record> {
        let record = self.window.as_mut().filter(|_| !self.watch.has_changed())?.next();
        match record {
            Some(_) => self.next += 1,
            // Its walk may have stopped anywhere.
            None => self.window = None,
        }
        record
    }

    /// Lends `visitor` all the records that are [at hand](Self::at_hand).
    #[inline]
    pub(crate) fn visit_at_hand<B>(
        &mut self,
        visitor: &mut impl FnMut(RecordRef<'_>) -> ControlFlow<B>,
    ) -> ControlFlow<B> {
        if let Some(window) = &mut self.window {
            window.visit(&self.watch, &mut self.next, visitor)?;
        }
        self.window = None;
        ControlFlow::Continue(())
    }

    pub(crate) fn try_next(&mut self) -> Result<Next> {
        if let Some(record) = self.at_hand() {
            return Ok(Next::Record(record));
        }
        self.window = None;
        if self.end.is_some_and(|end| self.next >= end) {
            self.watch.acknowledge(u64::MAX);
            return Ok(Next::End);
        }
        let log = self.view.log();
        let end = self.check(&log)?;
        if self.next >= end {
            return self.view.status.check_sound().map(|()| Next::End);
        }
        let location = log.locate(self.next..end);
        drop(log);
        let cached = match location.home {
            Home::Tail { piece, term } => Window::in_tail(piece, location.indexes, term),
            Home::Shared(ref at) => match fetch_cached(&self.view, at, location.indexes.clone()) {
                Some(found) => found,
                None => return Ok(Next::Stored(location)),
            },
            Home::File(_) => return Ok(Next::Stored(location)),
        };
        Ok(Next::Record(self.take(cached)))
    }

    /// Checks that the log is still the one being read, and returns how far it can be read now.
    fn check(&self, log: &Contents) -> Result<u64> {
        let (watch, next) = (&self.watch, self.next);
        watch.acknowledge(next);
        self.view.status.check_open()?;
        if watch.was_reset() {
            let message = format!("the log was reset while record {next} was next to be read");
            return Err(Error::new(ErrorKind::Reset, message));
        }
        // What a caller has committed is never cut, even if this cursor waits beyond the cut.
        let immune = self.visibility == Visibility::Committed
            && log.state().named.identity.commit_by == CommitBy::Caller;
        let cut = if immune { u64::MAX } else { watch.cut() };
        // A follower that is not past the cut has seen nothing of the old history that is gone.
        if next > cut || (next == cut && self.end.is_some()) {
            let message = format!("the records from {cut} on were truncated while being read");
            return Err(Error::new(ErrorKind::Truncated, message));
        }
        self.view.check_readable(log, next)?;
        Ok(match self.end {
            Some(end) => end.min(cut),
            None => {
                watch.forget_cut();
                log.visible(self.visibility).end
            }
        })
    }

    fn take(&mut self, (record, window): (Record, Window)) -> Record {
        (self.next, self.window) = (self.next + 1, Some(window));
        record
    }

    /// Nothing, if the record must be located again. Blocks.
    fn load(&mut self, location: Location<Arc<Segment>>) -> Result<Option<Record>> {
        self.view.repin()?;
        Ok(fetch(&self.view, location, Purpose::Scan)?.map(|found| self.take(found)))
    }

    /// Blocks.
    pub(crate) fn next(&mut self) -> Result<Option<Record>> {
        loop {
            match self.try_next()? {
                Next::Record(record) => return Ok(Some(record)),
                Next::End => return Ok(None),
                Next::Stored(location) => {
                    if let Some(record) = self.load(location)? {
                        return Ok(Some(record));
                    }
                }
            }
        }
    }

    /// Adds the records that need no I/O to `page`. Gives the next one's location if that is not all.
    pub(crate) fn try_fill(&mut self, page: &mut Page) -> Result<Option<Location<Arc<Segment>>>> {
        while !page.is_full() {
            match self.try_next()? {
                Next::Record(record) => page.add(record),
                Next::End => break,
                Next::Stored(location) => return Ok(Some(location)),
            }
        }
        Ok(None)
    }

    /// Adds records to `page` until it is full or there are no more. Blocks.
    pub(crate) fn fill(&mut self, page: &mut Page) -> Result<()> {
        while let Some(location) = self.try_fill(page)? {
            let may_not_fit = page.may_refuse(&location);
            match self.load(location) {
                // The read that starts there will hear of it.
                Err(error) if may_not_fit && error.kind() == ErrorKind::Damaged => break,
                loaded => loaded?.into_iter().for_each(|record| page.add(record)),
            }
        }
        Ok(())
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

    pub(crate) fn into_records(self) -> Vec<Record> {
        self.records
    }

    fn is_full(&self) -> bool {
        self.room == 0 && !self.records.is_empty()
    }

    /// Whether the record at `location` could be too large for what is left.
    fn may_refuse(&self, location: &Location<Arc<Segment>>) -> bool {
        let most = match &location.home {
            Home::Tail { .. } => return false,
            Home::File(file) => file.frames_end,
            Home::Shared(shared) => shared.address.at.len,
        };
        !self.records.is_empty() && self.room < most as usize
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

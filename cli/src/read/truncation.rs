//! Noticing that another process has truncated records that a slow `read` has yet to print.
//!
//! The journal that is being read is never refreshed, so that it outlasts a compaction. A new open
//! shows what the log has now.

use std::ops::Range;
use std::time::{Duration, Instant};

use cairnlog::Journal;

use crate::failure::{Failure, Result};

const LEAST_PAUSE: Duration = Duration::from_millis(100);
/// How many times as long as a look took the next is put off.
const PAUSE_FACTOR: u32 = 20;

pub(super) struct Lookout<'a> {
    shown: &'a Journal,
    open: &'a dyn Fn() -> Result<Journal>,
    due: Instant,
    /// The first record that is known to be truncated.
    cut: u64,
}

impl<'a> Lookout<'a> {
    pub(super) fn new(shown: &'a Journal, open: &'a dyn Fn() -> Result<Journal>) -> Self {
        Self { shown, open, due: Instant::now() + LEAST_PAUSE, cut: u64::MAX }
    }

    /// Looks at the records that are `left`, if it is time to.
    pub(super) fn look(&mut self, left: Range<u64>) {
        let began = Instant::now();
        if began >= self.due {
            // What cannot be opened now says nothing of the records.
            let found = (self.open)().ok().and_then(|now| self.first_cut(&now, left));
            self.cut = self.cut.min(found.unwrap_or(u64::MAX));
            self.due = Instant::now() + LEAST_PAUSE.max(began.elapsed() * PAUSE_FACTOR);
        }
    }

    pub(super) fn check(&self, index: u64) -> Result {
        match self.cut {
            cut if index < cut => Ok(()),
            cut => Err(Failure::failed(format_args!("the log was truncated from index {cut}"))),
        }
    }

    fn first_cut(&self, now: &Journal, Range { mut start, end }: Range<u64>) -> Option<u64> {
        let is_cut = |index| match (self.shown.get(index), now.get(index)) {
            _ if index >= now.indexes().end => true,
            (Ok(old), Ok(new)) => old != new || old.time() != new.time(),
            _ => false,
        };
        let mut cut = end.checked_sub(1).filter(|&last| start <= last && is_cut(last))?;
        while start < cut {
            let middle = start.midpoint(cut);
            if is_cut(middle) { cut = middle } else { start = middle + 1 }
        }
        Some(cut)
    }
}

//! What the log holds and where, in memory. Writing, recovery and following another process all
//! change it through [`Log::apply`]. Nothing here does I/O.

mod marks;
mod state;
pub(crate) mod terms;

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

pub(crate) use marks::{Mark, Marks, STRIDE, Span};
pub(crate) use state::{HoldState, Identity, State};
pub(crate) use terms::{TermRun, Terms};

use crate::format::footer::Summary;
use crate::format::header::{Header, Link};
use crate::format::op::Op;
use crate::format::{Place, Seq, record};
use crate::segment::Segment;

/// One segment's share of the log.
#[derive(Debug)]
pub(crate) struct Part {
    pub(crate) segment: Arc<Segment>,
    /// Its records that no later segment has dropped.
    pub(crate) indexes: Range<u64>,
    /// What the marks count from.
    pub(crate) floor: u64,
    /// The highest position before `indexes`.
    pub(crate) position_before: Option<u64>,
    /// Where its contents end.
    pub(crate) end: u32,
    /// Absent once the segment is sealed on disk, where the footer has them.
    pub(crate) marks: Option<Vec<Mark>>,
}

impl Part {
    fn empty(segment: Arc<Segment>, state: &State) -> Self {
        Self {
            end: segment.header.start(),
            segment,
            indexes: state.next..state.next,
            floor: state.next,
            position_before: state.last.position,
            marks: Some(Vec::new()),
        }
    }

    pub(crate) fn header(&self) -> &Header {
        &self.segment.header
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.end > self.header().start()
    }

    pub(crate) fn link(&self) -> Link {
        Link { salt: self.header().salt, end: self.end }
    }

    pub(crate) fn marks(&self) -> Option<Marks<'_>> {
        self.marks.as_deref().map(|marks| Marks { floor: self.floor, marks })
    }

    /// Drops the records from `next` on, before which the highest position is `position`.
    pub(crate) fn clip(&mut self, next: u64, position: Option<u64>) {
        self.indexes.end = self.indexes.end.min(next);
        if next <= self.indexes.start {
            (self.indexes.start, self.position_before) = (next, position);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Log {
    pub(crate) state: State,
    pub(crate) terms: Terms,
    /// The segments before the active one, oldest first, with their indexes in order.
    pub(crate) earlier: VecDeque<Part>,
    pub(crate) active: Part,
    /// The first record that can still be read. Below `state.first` only while a read-only
    /// journal's readers are behind another process's compaction.
    pub(crate) readable_from: u64,
    /// Counts the times that records were dropped from the end.
    pub(crate) rewinds: u64,
    /// Whether the next record does not follow on from the last one in the file.
    gap: bool,
}

impl Log {
    /// The log as `segment` began, knowing nothing yet of the segments before it.
    pub(crate) fn new(segment: Arc<Segment>, state: State) -> Self {
        Self {
            terms: Terms::default(),
            earlier: VecDeque::new(),
            active: Part::empty(segment, &state),
            readable_from: state.first,
            rewinds: 0,
            gap: true,
            state,
        }
    }

    /// The log as `segment` ended, from its footer.
    pub(crate) fn restore(segment: Arc<Segment>, end: u32, at: Summary, marks: Vec<Mark>) -> Self {
        let mut log = Self::new(segment, at.state);
        log.terms = Terms::from_iter(at.terms);
        let active = &mut log.active;
        (active.indexes.start, active.floor) = (at.floor, at.floor);
        (active.position_before, active.end, active.marks) = (at.position_before, end, Some(marks));
        log
    }

    /// What the active segment's footer would say now.
    pub(crate) fn summary(&self) -> Summary {
        Summary {
            floor: self.active.floor,
            position_before: self.active.position_before,
            terms: self.terms.since(self.active.floor).collect(),
            state: self.state.clone(),
        }
    }

    pub(crate) fn active_marks(&self) -> &[Mark] {
        self.active.marks.as_deref().unwrap_or_default()
    }

    /// The end of the active segment's frames.
    pub(crate) fn place(&self) -> Place {
        let offset = if self.active.has_frames() { self.active.end } else { 0 };
        Place { segment: self.active.header().seq, offset }
    }

    /// Carries out an operation that the state admits. If it is an append, `records` start with
    /// its records and lie at `offset`; returns their length.
    pub(crate) fn apply(&mut self, op: &Op, records: &[u8], offset: usize) -> usize {
        let mut len = 0;
        match *op {
            Op::Append { first, next, last } => {
                self.terms.push(TermRun { first, term: last.term });
                len = self.mark(first..next, records, offset);
            }
            Op::Cut { next, last } => self.rewind(next, last.position),
            Op::Compact { first, base } if first > self.state.next => {
                self.restart(first, base.position);
            }
            Op::Reset { first, base } => self.restart(first, base.and_then(|base| base.position)),
            _ => {}
        }
        self.state.apply(op);
        len
    }

    fn mark(&mut self, indexes: Range<u64>, records: &[u8], offset: usize) -> usize {
        let marks = self.active.marks.get_or_insert_default();
        let mut due = marks.last().filter(|_| !self.gap).map_or(0, |mark| mark.offset() + STRIDE);
        let (mut position, mut len) = (self.state.last.position, 0);
        for (index, slot) in indexes.clone().zip(record::slots(records)) {
            let at = offset + slot.start;
            if at >= due {
                marks.push(Mark::new(index - self.active.floor, at as u32, position, self.gap));
                (due, self.gap) = (at + STRIDE, false);
            }
            (position, len) = (slot.position.or(position), slot.data.end);
        }
        (self.active.indexes.end, self.active.end) = (indexes.end, (offset + len) as u32);
        len
    }

    fn rewind(&mut self, next: u64, position: Option<u64>) {
        let affected = self.earlier.iter_mut().rev().take_while(|part| part.indexes.end >= next);
        affected.for_each(|part| part.clip(next, position));
        self.active.clip(next, position);
        self.active.floor = self.active.indexes.start;
        let (marks, kept) = (self.active.marks.get_or_insert_default(), next - self.active.floor);
        marks.truncate(marks.partition_point(|mark| mark.rank() < kept));
        self.terms.cut(next);
        self.gap = true;
        self.rewinds += 1;
    }

    /// Drops every record and goes on at `first`.
    fn restart(&mut self, first: u64, position: Option<u64>) {
        self.rewind(0, position);
        (self.active.indexes, self.active.floor) = (first..first, first);
        self.readable_from = first;
    }

    /// Makes `segment` the active one. It replaces an active segment of the same number.
    pub(crate) fn roll(&mut self, segment: Arc<Segment>) {
        let old = std::mem::replace(&mut self.active, Part::empty(segment, &self.state));
        if old.header().seq != self.active.header().seq {
            self.earlier.push_back(old);
        }
        self.gap = true;
    }

    /// Notes that segment `seq` is sealed on disk, so that its footer and its map can serve.
    pub(crate) fn sealed(&mut self, seq: Seq) {
        if let Some(part) = self.earlier.iter_mut().rfind(|part| part.header().seq == seq) {
            part.marks = None;
            self.terms.thin(part.indexes.clone());
        }
    }

    /// Forgets the records before `first`, and returns the segments that are left without any.
    pub(crate) fn trim(&mut self, first: u64) -> Vec<Arc<Segment>> {
        self.readable_from = self.readable_from.max(first);
        self.terms.trim(self.readable_from);
        let count = self.earlier.partition_point(|part| part.indexes.end <= self.readable_from);
        self.earlier.drain(..count).map(|part| part.segment).collect()
    }

    /// Forgets the segments that the state declares garbage, and returns them.
    pub(crate) fn trim_to_first_segment(&mut self) -> Vec<Arc<Segment>> {
        let count = self.earlier.partition_point(|p| p.header().seq < self.state.first_segment);
        self.earlier.drain(..count).map(|part| part.segment).collect()
    }

    /// Declares the segments that [`trim`](Self::trim) forgot garbage, if there are any.
    pub(crate) fn retain(&mut self) -> Option<Op> {
        let segment = self.earlier.front().unwrap_or(&self.active).header().seq;
        let op = (segment > self.state.first_segment).then_some(Op::Retain { segment })?;
        self.state.apply(&op);
        Some(op)
    }

    pub(crate) fn parts(&self) -> impl DoubleEndedIterator<Item = &Part> {
        self.earlier.iter().chain([&self.active])
    }

    /// The part that holds record `index`, or would if it were appended.
    pub(crate) fn part_of(&self, index: u64) -> &Part {
        let at = self.earlier.partition_point(|part| part.indexes.end <= index);
        self.earlier.get(at).unwrap_or(&self.active)
    }

    /// The part that holds the first record to reach `position`, if one does.
    pub(crate) fn part_reaching(&self, position: u64) -> &Part {
        let below = |part: &Part| part.position_before < Some(position);
        if below(&self.active) {
            return &self.active;
        }
        let at = self.earlier.partition_point(below).saturating_sub(1);
        self.earlier.get(at).unwrap_or(&self.active)
    }
}

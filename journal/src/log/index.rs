//! What the log holds and where. Writing, recovery and following another process all change it
//! through [`Log::apply`].

use std::collections::VecDeque;
use std::ops::Range;

use super::{Marks, State, Terms, Timeline};
use crate::format::footer::{self, Footer, Index, Summary, TermRun};
use crate::format::frame::Frame;
use crate::format::header::{Header, Link, Rollover};
use crate::format::mark::{Mark, STRIDE};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::format::{Flaw, Place, Salt, Seq, record};

/// One segment's share of the log.
#[derive(Debug)]
pub(crate) struct Part<F> {
    pub(crate) file: F,
    pub(crate) header: Header,
    /// Its records that no later segment has dropped.
    pub(crate) indexes: Range<u64>,
    /// The index from which the marks count.
    pub(crate) floor: u64,
    /// The highest position before `indexes`.
    pub(super) position_before: Option<u64>,
    /// Where its frames end.
    pub(crate) end: u32,
    /// Absent once the segment is sealed on disk, where the footer has them.
    marks: Option<Vec<Mark>>,
    /// With the marks it goes, but for its latest time.
    times: Timeline,
}

impl<F> Part<F> {
    fn empty(file: F, header: Header, state: &State) -> Self {
        let (floor, position_before) = (state.next, state.last.position);
        let (end, marks) = (header.start(), Some(Vec::new()));
        Self {
            file,
            header,
            indexes: floor..floor,
            floor,
            position_before,
            end,
            marks,
            times: Timeline::default(),
        }
    }

    fn summarised(file: F, header: Header, end: u32, summary: &Summary) -> Self {
        let Summary { floor, position_before, latest, ref state, .. } = *summary;
        let (indexes, times) = (floor..state.next, Timeline::summarised(latest));
        Self { file, header, indexes, floor, position_before, end, marks: None, times }
    }

    pub(crate) fn has_frames(&self) -> bool {
        self.end > self.header.start()
    }

    pub(crate) fn link(&self) -> Link {
        self.header.link(self.end)
    }

    /// Nothing, if the segment is sealed.
    pub(crate) fn marks(&self) -> Option<Marks<'_>> {
        self.marks.as_deref().map(|marks| Marks { floor: self.floor, marks })
    }

    /// Nothing, if the segment is sealed.
    pub(crate) fn times(&self) -> Option<&Timeline> {
        self.marks.as_ref().map(|_| &self.times)
    }

    pub(crate) fn position_before(&self) -> Option<u64> {
        self.position_before
    }

    /// None of its records has a later time.
    pub(crate) fn latest(&self) -> Time {
        self.times.latest()
    }

    /// Drops the records from `next` on, before which the highest position is `position`.
    fn clip(&mut self, next: u64, position: Option<u64>) {
        self.indexes.end = self.indexes.end.min(next);
        if next <= self.indexes.start {
            (self.indexes.start, self.position_before) = (next, position);
        }
    }
}

#[derive(Debug)]
pub(crate) struct Log<F> {
    state: State,
    terms: Terms,
    /// The segments before the active one, oldest first, with their indexes in order.
    earlier: VecDeque<Part<F>>,
    active: Part<F>,
    readable_from: u64,
    rewinds: u64,
    /// Whether the next record does not follow on from the last one in the file.
    gap: bool,
}

impl<F> Log<F> {
    /// The log as a segment began, knowing nothing yet of the segments before it.
    pub(crate) fn new(file: F, header: Header, state: State) -> Self {
        let (active, readable_from) = (Part::empty(file, header, &state), state.first);
        let (terms, earlier) = Default::default();
        Self { state, terms, earlier, active, readable_from, rewinds: 0, gap: true }
    }

    /// The log as a segment ended, from its footer.
    pub(crate) fn restore(
        file: F,
        header: Header,
        end: u32,
        at: Summary,
        Index { marks, time_marks, steps }: Index,
    ) -> Self {
        let times = Timeline::restore(time_marks, steps);
        let active = Part { marks: Some(marks), times, ..Part::summarised(file, header, end, &at) };
        let (state, terms, earlier) =
            (State::from(at.state), Terms::from_iter(at.terms), [].into());
        Self { readable_from: state.first, state, terms, earlier, active, rewinds: 0, gap: true }
    }

    /// Adds the sealed segment before the oldest, less the records that later ones have dropped.
    pub(crate) fn prepend(&mut self, file: F, header: Header, summary: Summary) {
        let later = self.oldest();
        let mut part = Part::summarised(file, header, later.header.previous.end, &summary);
        part.clip(later.indexes.start, later.position_before);
        let mut terms = Terms::from_iter(summary.terms);
        terms.cut(part.indexes.end);
        terms.thin(part.indexes.clone());
        self.terms.prepend(terms);
        self.earlier.push_front(part);
    }

    /// For a set's member, whose active part stands for its records in the shared journal: that now
    /// follows `header` and starts at `start`. `own` has the member's segments that are new or have
    /// grown, before an active part that is ignored.
    /// Returns the files that it no longer has.
    pub(super) fn rebase(
        &mut self,
        header: Header,
        start: u64,
        position: Option<u64>,
        own: Option<Self>,
    ) -> Vec<F> {
        let active = &mut self.active;
        (active.header, active.indexes.start) = (header, start);
        (active.floor, active.position_before) = (start, position);
        active.times.trim(start, self.state.next);
        let newest = Terms::from_iter(self.terms.since(start));
        let Some(Self { earlier: mut parts, mut terms, .. }) =
            own.filter(|it| !it.earlier.is_empty())
        else {
            if self.earlier.is_empty() {
                self.terms = newest;
            }
            return Vec::new();
        };
        parts.iter_mut().for_each(|part| part.clip(start, position));
        let kept = self.earlier.partition_point(|part| part.header.seq < parts[0].header.seq);
        let replaced = self.earlier.drain(kept..).map(|part| part.file).collect();
        self.terms.cut(parts[0].indexes.start);
        terms.cut(start);
        self.terms.append(terms);
        self.terms.append(newest);
        self.earlier.append(&mut parts);
        replaced
    }

    /// Forgets all segments before the active one, and returns them.
    pub(super) fn unload(&mut self) -> Vec<F> {
        self.terms.trim(self.active.indexes.start);
        std::mem::take(&mut self.earlier).into_iter().map(|part| part.file).collect()
    }

    /// Lets no reader have the records that were compacted before it came.
    pub(super) fn hide_compacted(&mut self) {
        self.readable_from = self.state.first;
    }

    pub(crate) fn state(&self) -> &State {
        &self.state
    }

    pub(crate) fn terms(&self) -> &Terms {
        &self.terms
    }

    /// The segment that takes new frames.
    pub(crate) fn active(&self) -> &Part<F> {
        &self.active
    }

    pub(crate) fn active_marks(&self) -> &[Mark] {
        self.active.marks.as_deref().unwrap_or_default()
    }

    pub(crate) fn active_times(&self) -> &Timeline {
        &self.active.times
    }

    /// What the active segment's footer would have besides its summary.
    pub(crate) fn active_index(&self) -> Index {
        Index::new(self.active_marks(), self.active.times.index())
    }

    pub(crate) fn oldest(&self) -> &Part<F> {
        self.earlier.front().unwrap_or(&self.active)
    }

    pub(crate) fn parts(&self) -> impl DoubleEndedIterator<Item = &Part<F>> {
        self.earlier.iter().chain([&self.active])
    }

    /// The first part for which `is_before` is false, or else the active one.
    pub(crate) fn first_part(&self, is_before: impl Fn(&Part<F>) -> bool) -> &Part<F> {
        self.earlier.get(self.earlier.partition_point(is_before)).unwrap_or(&self.active)
    }

    /// The part that holds record `index`, or would if it were appended.
    pub(crate) fn part_of(&self, index: u64) -> &Part<F> {
        self.first_part(|part| part.indexes.end <= index)
    }

    /// The part that holds the first record to reach `position`, if one does.
    pub(crate) fn part_reaching(&self, position: u64) -> &Part<F> {
        let below = |part: &Part<F>| part.position_before < Some(position);
        let at = self.earlier.partition_point(below).saturating_sub(1);
        self.earlier.get(at).filter(|_| !below(&self.active)).unwrap_or(&self.active)
    }

    /// The first record that can still be read. It is below the first index only while the readers
    /// of a read-only journal are behind another process's compaction.
    pub(crate) fn readable_from(&self) -> u64 {
        self.readable_from
    }

    /// Counts the times that records were dropped from the end.
    pub(super) fn rewinds(&self) -> u64 {
        self.rewinds
    }

    /// The end of the active segment's frames.
    pub(crate) fn place(&self) -> Place {
        self.active.header.place(self.active.end)
    }

    /// What the active segment's footer would say now.
    pub(crate) fn summary(&self) -> Summary {
        let Part { floor, position_before, .. } = self.active;
        let terms = self.terms.since(floor).collect();
        Summary {
            floor,
            position_before,
            terms,
            latest: self.active.latest(),
            state: self.state.stored(),
        }
    }

    pub(crate) fn footer(&self) -> Footer {
        footer::encode(
            self.active.link(),
            &self.summary(),
            self.active_marks(),
            self.active.times.index(),
        )
    }

    /// Carries out a frame that was read from the active segment.
    pub(crate) fn replay(&mut self, frame: &Frame<'_>) -> Result<(), Flaw> {
        self.state.check(&frame.ops)?;
        frame.each_op(|op, records, offset| self.apply(op, records, offset));
        self.extend_to(frame.header.next());
        Ok(())
    }

    /// Notes that the active segment's frames reach `end`.
    pub(crate) fn extend_to(&mut self, end: u32) {
        self.active.end = self.active.end.max(end);
    }

    /// Carries out an operation that the state admits. If it is an append, `records` start with
    /// its records and lie at `offset`; returns their length.
    pub(crate) fn apply(&mut self, op: &Op, records: &[u8], offset: usize) -> usize {
        let mut len = 0;
        match *op {
            Op::Append { first, next, last, ref times } => {
                times.runs(first).for_each(|run| self.active.times.push(run));
                // Looking at the runs would cost each of a set's members a cache miss.
                let follows = self.active.indexes.start.max(self.state.first) < first;
                if !follows || last.term != self.state.last.term {
                    self.terms.push(TermRun { first, term: last.term });
                }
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
        self.active.indexes.end = indexes.end;
        len
    }

    fn rewind(&mut self, next: u64, position: Option<u64>) {
        let affected = self.earlier.iter_mut().rev().take_while(|part| part.indexes.end >= next);
        affected.for_each(|part| part.clip(next, position));
        self.active.clip(next, position);
        self.active.floor = self.active.indexes.start;
        let (marks, kept) = (self.active.marks.get_or_insert_default(), next - self.active.floor);
        marks.truncate(marks.partition_point(|mark| mark.rank() < kept));
        self.active.times.cut(next);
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

    /// Begins a new segment, whose file `name` gives. It replaces an active one without frames.
    /// Returns what is to be written, and the segments that the new header declares garbage.
    pub(crate) fn roll(
        &mut self,
        salt: Salt,
        name: impl FnOnce(Header) -> F,
    ) -> (Rollover, Vec<F>) {
        let old = self.active.header;
        let footer = self.active.has_frames().then(|| self.footer());
        let (seq, previous) = match footer {
            Some(_) => (old.seq.next(), self.active.link()),
            None => (old.seq, old.previous),
        };
        if footer.is_some() && self.state.first == self.state.next {
            self.state.first_segment = seq;
        }
        let (header, blocks) =
            Header::encode(old.journal, seq, salt, previous, &self.state.stored());
        self.enter(name(header), header, self.state.clone());
        let count = self.earlier.partition_point(|it| it.header.seq < self.state.first_segment);
        let garbage = self.earlier.drain(..count).map(|part| part.file).collect();
        (Rollover { footer, header, blocks }, garbage)
    }

    /// Makes the segment that begins with `state` the active one, after the present one or, if it
    /// has the same number, in its place.
    pub(crate) fn enter(&mut self, file: F, header: Header, state: State) {
        let old = std::mem::replace(&mut self.active, Part::empty(file, header, &state));
        if old.header.seq != header.seq {
            self.earlier.push_back(old);
        }
        (self.state, self.gap) = (state, true);
    }

    /// Notes that segment `seq` is sealed on disk, so that its footer and its map can serve.
    pub(crate) fn sealed(&mut self, seq: Seq) {
        if let Some(part) = self.earlier.iter_mut().rfind(|part| part.header.seq == seq) {
            (part.marks, part.times) = (None, Timeline::summarised(part.latest()));
            self.terms.thin(part.indexes.clone());
        }
    }

    /// Puts a healed segment in the place of the sealed one `seq`, and returns the old file. Without
    /// a `new` one, its header and footer are as they were.
    pub(super) fn replace(&mut self, seq: Seq, new: Option<(Header, F, Summary)>) -> Option<F>
    where
        F: Clone,
    {
        let part = self.earlier.iter_mut().find(|part| part.header.seq == seq)?;
        let Some((header, file, summary)) = new else { return Some(part.file.clone()) };
        (part.header, part.floor) = (header, summary.floor);
        (part.marks, part.times) = (None, Timeline::summarised(summary.latest));
        Some(std::mem::replace(&mut part.file, file))
    }

    /// Forgets the records before `first`, and returns the segments that are left without any.
    pub(super) fn trim(&mut self, first: u64) -> Vec<F> {
        self.readable_from = self.readable_from.max(first);
        self.terms.trim(self.readable_from);
        let count = self.earlier.partition_point(|part| part.indexes.end <= self.readable_from);
        self.earlier.drain(..count).map(|part| part.file).collect()
    }
}

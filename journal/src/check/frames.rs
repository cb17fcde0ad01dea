//! Goes through one segment's frames, and on past those that are damaged.

use std::collections::VecDeque;
use std::ops::Range;

use cairnlog_base::internal::ProgressExt;
use cairnlog_base::{Progress, Result};

use super::ledger::{Ledger, Origin};
use super::records::{Stretch, check_body, check_records};
use crate::format::footer::Summary;
use crate::format::mark::Mark;
use crate::format::op::Op;
use crate::format::watermark::Watermark;
use crate::format::{Flaw, Found, Salt, Seq};
use crate::log::Terms;
use crate::segment::{RawFrame, Scanner};

pub(super) struct Frames<'a> {
    pub(super) scanner: &'a mut Scanner,
    pub(super) ledger: &'a mut Ledger,
    pub(super) progress: &'a Progress,
    pub(super) seq: Seq,
    pub(super) salt: Salt,
    /// The number that this segment's first damage has or would get.
    pub(super) first_damage: usize,
    /// Absent unless it points into this segment.
    pub(super) watermark: Option<Watermark>,
}

/// What lies where a frame should.
struct Examined {
    /// The offset of the next frame and the count of truncations, if the header is sound.
    header: Option<(u32, u32)>,
    body: Result<(Vec<Op>, Vec<Stretch>), Flaw>,
}

impl Examined {
    /// Whether an unfinished write can look like this.
    fn may_be_torn(&self) -> bool {
        match &self.body {
            Ok((_, stretches)) => stretches.iter().any(|stretch| !stretch.intact),
            Err(flaw) => matches!(flaw, Flaw::Broken(_)),
        }
    }
}

impl Frames<'_> {
    /// Replays the frames from `start` on, and returns where they end. That is `end` if the next
    /// segment says so, and otherwise at the first bad frame that nothing vouches for.
    pub(super) fn scan(&mut self, start: u32, end: Option<u32>) -> Result<u32> {
        let marked = self.watermark.map(|mark| mark.place.offset.max(start));
        let (mut at, mut vouched, mut looked) = (start, end.or(marked).unwrap_or(0), false);
        loop {
            if let Some(mark) = self.watermark.filter(|_| marked == Some(at)) {
                self.ledger.reach_watermark(mark.next_index, mark.cuts);
            }
            if end.is_some_and(|end| at >= end) {
                return Ok(end.unwrap_or(at).max(start));
            }
            let mut examined = self.check(at)?;
            if at >= vouched && examined.may_be_torn() {
                if !std::mem::replace(&mut looked, true) {
                    vouched = self.scanner.furthest_vouched(self.salt, at)?;
                }
                if at >= vouched {
                    return Ok(at);
                }
                // It may have been written since it was read.
                self.scanner.forget();
                examined = self.check(at)?;
            }
            if let Some((next, _)) = examined.header
                && end.is_some_and(|end| next > end)
            {
                let flaw = Flaw::Senseless("a frame overruns the end of the segment");
                examined = Examined { header: None, body: Err(flaw) };
            }
            let next = match examined.header {
                Some((next, _)) => next,
                None => {
                    let found = self.scanner.find_frame(self.salt, at + 1..vouched)?;
                    found.map_or(vouched, |(offset, _)| offset)
                }
            };
            self.replay(at, next, examined)?;
            self.progress
                .advance(u64::from(next).min(self.scanner.len()).saturating_sub(at.into()));
            at = next;
        }
    }

    fn check(&mut self, offset: u32) -> Result<Examined> {
        let (header, body) = match self.scanner.frame(self.salt, offset)? {
            RawFrame::BadHeader(flaw) => return Ok(Examined { header: None, body: Err(flaw) }),
            RawFrame::BadBody(header, flaw) => (header, Err(flaw)),
            RawFrame::Whole { header, records, ops } => {
                match check_body(self.scanner, self.salt, records, &ops)? {
                    Found::Sound(stretches) => (header, Ok((ops, stretches))),
                    Found::Flawed(flaw) => (header, Err(flaw)),
                }
            }
        };
        Ok(Examined { header: Some((header.next(), header.cuts.get())), body })
    }

    fn replay(&mut self, offset: u32, next: u32, examined: Examined) -> Result<()> {
        let body = examined.body.and_then(|(ops, found)| match self.ledger.admits(&ops) {
            true => Ok((ops, found)),
            false => Err(Flaw::Senseless("a frame does not follow from those before it")),
        });
        match body {
            Ok((ops, found)) => self.apply(&ops, found),
            Err(flaw) => {
                let damage = self.scanner.damage(offset.into(), flaw)?;
                let number = self.ledger.note(Some(self.seq), damage);
                self.ledger.gap(number, (next - offset).into());
            }
        }
        examined.header.into_iter().for_each(|(_, cuts)| self.ledger.count(cuts));
        Ok(())
    }

    fn apply(&mut self, ops: &[Op], found: Vec<Stretch>) {
        let mut found = found.into_iter();
        for op in ops {
            self.ledger.apply(op);
            let Op::Append { next, last, .. } = *op else { continue };
            for stretch in found.by_ref() {
                let fate = if stretch.intact {
                    Ok(self.origin(stretch.offset, last.term))
                } else {
                    let number = self.ledger.note(Some(self.seq), stretch.damage(self.scanner));
                    Err(number..number + 1)
                };
                self.ledger.add(stretch.indexes.clone(), fate);
                if stretch.indexes.end == next {
                    break;
                }
            }
        }
    }

    fn origin(&self, offset: u64, term: u64) -> Origin {
        Origin { seq: self.seq, salt: self.salt, offset, term, footer: None, has_many_terms: false }
    }

    /// Takes in a sound footer. Where the segment is damaged, its marks say which records stand
    /// and where they are, whatever the lost frames did.
    pub(super) fn settle(&mut self, summary: Summary, marks: &[Mark], end: u32) -> Result<()> {
        let Summary { floor, terms: runs, state, .. } = summary;
        if self.ledger.damage.len() > self.first_damage {
            let terms = Terms::from_iter(runs);
            let mut sure = self.ledger.sure_runs(self.seq, state.cuts, self.first_damage);
            self.ledger.start_over(floor, state.next, self.first_damage);
            let (mut index, mut offset, mut walked) = (floor, 0, None);
            for (at, mark) in marks.iter().enumerate() {
                let later = marks.get(at + 1);
                let limit = later.map_or(end.into(), |mark| mark.offset() as u64);
                let until = later.map_or(u64::MAX, |mark| floor.saturating_add(mark.rank()));
                index = index.max(floor.saturating_add(mark.rank()));
                offset = offset.max(mark.offset() as u64);
                let reached = walked.map(|from| self.scanner.record(from..limit)).transpose()?;
                if reached.flatten().is_none_or(|(start, ..)| start != offset) {
                    self.ledger.part();
                }
                let (indexes, mut found) = (index..until.min(state.next).max(index), Vec::new());
                index = indexes.end;
                walked = Some(offset);
                // Each term gets stretches of its own, since a run has one term.
                let mut from = indexes.start;
                while from < indexes.end {
                    let (term, term_end) = terms.at(from).unwrap_or((0, state.first.max(from + 1)));
                    let some = from..term_end.min(indexes.end);
                    from = some.end;
                    match walked {
                        Some(start) => {
                            let offsets = start..limit;
                            walked =
                                check_records(self.scanner, self.salt, offsets, some, &mut found)?;
                        }
                        None => found.push(Stretch { indexes: some, offset: limit, intact: false }),
                    }
                    found.drain(..).for_each(|stretch| self.add_or_find(stretch, term, &mut sure));
                }
            }
        }
        self.ledger.thin(self.seq, end);
        self.ledger.restate(state.into());
        Ok(())
    }

    /// A walk that has lost count finds nothing before the next mark, though intact frames may lie
    /// there. Their records are among the `sure` ones, which are in order.
    fn add_or_find(
        &mut self,
        mut stretch: Stretch,
        term: u64,
        sure: &mut VecDeque<(Range<u64>, Origin)>,
    ) {
        while let Some((indexes, origin)) =
            sure.pop_front_if(|(it, _)| it.start < stretch.indexes.end)
        {
            if !stretch.intact && indexes.start >= stretch.indexes.start {
                let found = indexes.start..indexes.end.min(stretch.indexes.end);
                self.add(Stretch { indexes: stretch.indexes.start..found.start, ..stretch }, term);
                stretch.indexes.start = found.end;
                self.ledger.part();
                self.ledger.add(found, Ok(origin));
                self.ledger.part();
            }
        }
        self.add(stretch, term);
    }

    /// Adds records that the marks led to. Bad ones are put down to the damage just before them.
    fn add(&mut self, stretch: Stretch, term: u64) {
        if stretch.indexes.is_empty() {
            return;
        }
        let listed = &self.ledger.damage[self.first_damage..];
        let before = listed.partition_point(|(_, damage)| damage.offset() <= stretch.offset);
        let number = self.first_damage + before.saturating_sub(1);
        let origin = self.origin(stretch.offset, term);
        self.ledger
            .add(stretch.indexes, stretch.intact.then_some(origin).ok_or(number..number + 1));
    }
}

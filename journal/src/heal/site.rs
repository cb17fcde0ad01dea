//! A log's segments, and what each one's neighbours say of it. All of it blocks.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, OnceLock};

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};

use super::Lent;
use super::bridge::{FirstKept, Reach};
use super::fetch::Runs;
use super::layout::{Ending, Layout, Piece, moves_the_end, ops_of};
use crate::format::header::{Header, Link};
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::second_copy::SecondCopy;
use crate::format::{Found, JournalId, Seq, Stamp};
use crate::log::{Log, Part, State};
use crate::recovery::Listing;
use crate::segment::{Directory, Scanner, Segment};

/// Each missing segment costs time, and only a number in some file says how many there are.
const MOST_MISSING: usize = 256;

/// How the last of a site's segments ends.
#[derive(Debug)]
pub(crate) enum Tail {
    /// As `link` says, with that state unless the next one's header must be asked.
    Sealed { link: Link, state: Option<State> },
    /// It takes new frames, and the journal is not open.
    Active { vouched: u32, is_closed: bool, copy: Option<SecondCopy> },
}

/// What an open log remembers of a segment.
#[derive(Clone, Debug)]
pub(super) struct Remembered {
    link: Link,
    previous: Link,
    indexes: Range<u64>,
    pub(super) first_kept: FirstKept,
}

#[derive(Debug)]
pub(crate) struct Site {
    pub(crate) dir: Directory,
    pub(crate) journal: JournalId,
    pub(crate) seqs: RangeInclusive<Seq>,
    /// The log's state, all of which is durable.
    pub(crate) state: State,
    pub(crate) tail: Tail,
    /// The log's records from here on are in none of these segments.
    pub(crate) end: u64,
    /// The record there, if it is at hand.
    pub(crate) following: Option<Lent>,
    pub(crate) terms: Runs<u64>,
    remembered: BTreeMap<Seq, Remembered>,
    floors: OnceLock<Vec<(Seq, u64)>>,
}

impl Site {
    pub(crate) fn new(
        dir: Directory,
        journal: JournalId,
        seqs: RangeInclusive<Seq>,
        state: State,
        tail: Tail,
    ) -> Self {
        let (following, terms, remembered, floors) = Default::default();
        Self {
            dir,
            journal,
            seqs,
            state,
            tail,
            end: u64::MAX,
            following,
            terms,
            remembered,
            floors,
        }
    }

    /// The segments before the active part of an open log. Nothing, if there are none. No I/O.
    pub(crate) fn of_sealed(dir: Directory, log: &Log<Arc<Segment>>) -> Option<Self> {
        let (active, mut terms) = (log.active(), Runs::default());
        let sealed = || log.parts().filter(|part| part.header.seq < active.header.seq);
        for Part { indexes, .. } in sealed() {
            let mut at = indexes.start.max(log.state().first);
            while let Some((term, end)) = log.terms().at(at).filter(|_| at < indexes.end) {
                terms.0.push((at..end.min(indexes.end), term));
                at = end;
            }
        }
        let remember = |part: &Part<Arc<Segment>>| {
            let first_kept =
                FirstKept { index: part.floor, position_before: part.position_before() };
            let (previous, indexes) = (part.header.previous, part.indexes.clone());
            (part.header.seq, Remembered { link: part.link(), previous, indexes, first_kept })
        };
        let seqs = sealed().next()?.header.seq..=sealed().next_back()?.header.seq;
        let tail = Tail::Sealed { link: sealed().next_back()?.link(), state: None };
        let site = Self::new(dir, active.header.journal, seqs, log.state().clone(), tail);
        let remembered = sealed().map(remember).collect();
        Some(Self { end: active.indexes.start, terms, remembered, ..site })
    }

    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = Seq> + use<> {
        (self.seqs.start().0..=self.seqs.end().0).map(Seq)
    }

    /// The segments from the last one back, and damage once too many of them have been missing.
    pub(crate) fn backwards(&self) -> Result<impl Iterator<Item = Result<Seq, Damage>> + use<>> {
        let (dir, mut missing) = (self.dir.path.clone(), 0);
        let present = Listing::read(&self.dir.disk, &dir)?.segments;
        Ok(self.all().rev().map(move |seq| {
            missing += usize::from(present.binary_search(&seq).is_err());
            match missing <= MOST_MISSING {
                true => Ok(seq),
                false => {
                    Err(Damage::new(&dir, 0, format!("over {MOST_MISSING} segments are missing")))
                }
            }
        }))
    }

    pub(super) fn remembered(&self, seq: Seq) -> Option<&Remembered> {
        self.remembered.get(&seq)
    }

    /// The copy, if `seq` takes new frames and that reaches into it.
    pub(super) fn copy_in(&self, seq: Seq) -> Option<&SecondCopy> {
        let Tail::Active { copy, .. } = &self.tail else { return None };
        copy.as_ref().filter(|copy| copy.place.segment == seq && seq == *self.seqs.end())
    }

    pub(super) fn is_active(&self, seq: Seq) -> bool {
        matches!(self.tail, Tail::Active { .. }) && seq == *self.seqs.end()
    }

    /// The header of `seq` and its state, as far as they are sound.
    pub(super) fn start_of(&self, seq: Seq) -> Result<Option<(Header, Option<State>, Scanner)>> {
        let path = self.dir.path_of(Name::Segment(seq));
        let Some(mut scanner) = Scanner::open_to_check(&self.dir.disk, &path)? else {
            return Ok(None);
        };
        let is_ours = |it: &Header| (it.journal, it.seq) == (self.journal, seq);
        let Some(header) = scanner.header()?.sound().filter(is_ours) else { return Ok(None) };
        Ok(Some((header, scanner.state(&header)?.sound().map(State::from), scanner)))
    }

    fn ending(&self, seq: Seq) -> Result<Ending> {
        Ok(match (self.remembered(seq), &self.tail) {
            (Some(known), _) => Ending::Linked(known.link),
            _ if seq < *self.seqs.end() => match self.start_of(seq.next())? {
                Some((next, ..)) => Ending::Linked(next.previous),
                None => Ending::Unlinked,
            },
            (_, &Tail::Sealed { link, .. }) => Ending::Linked(link),
            (_, &Tail::Active { vouched, is_closed, .. }) => {
                Ending::Last { vouched, is_closed, salt: self.copy_in(seq).map(|copy| copy.salt) }
            }
        })
    }

    pub(super) fn layout(&self, seq: Seq) -> Result<Layout> {
        Layout::read(&self.dir, self.journal, seq, self.ending(seq)?)
    }

    /// The state that some file gives for the end of `layout`, or in the active segment for some
    /// place within it.
    pub(super) fn stated_after(&self, layout: &Layout) -> Result<Option<State>> {
        let is_last = layout.seq == *self.seqs.end();
        Ok(match (&layout.footer, &self.tail) {
            (Some((summary, _)), _) => Some(summary.state.clone().into()),
            (_, Tail::Sealed { state: Some(state), .. }) if is_last => Some(state.clone()),
            (_, Tail::Active { .. }) if is_last => {
                self.copy_in(layout.seq).map(|copy| copy.state.clone().into())
            }
            _ => self.start_of(layout.seq.next())?.and_then(|(_, state, _)| state),
        })
    }

    /// A state that will do for the end of `seq`, where none is stated. All the records that are
    /// lost around there are put before it.
    pub(super) fn invent_after(&self, seq: Seq) -> Result<Option<State>> {
        let remembered = self.remembered(seq).map(|it| it.indexes.end);
        for later in self.all().skip_while(|&it| it <= seq) {
            let layout = self.layout(later)?;
            let after = self.stated_after(&layout)?;
            if after.is_some() || ops_of(&layout.pieces).any(moves_the_end) {
                let after = after.as_ref().unwrap_or(&self.state);
                // Only an operation that can be read may drop what stands in for dropped records.
                let (is_apart, dropped) = (later > seq.next(), self.dropped_from(seq)?);
                let choose = |reach: u64| remembered.unwrap_or(reach.min(dropped));
                return Ok(Some(invent_before(&layout, after, is_apart, choose)));
            }
        }
        Ok(remembered.map(|next| at_index(&self.state, next, next)))
    }

    /// The link in the header of `seq`, unless only the segment before can give it.
    pub(super) fn previous_of(&self, layout: &Layout) -> Option<Link> {
        let stated = layout.header.map(|it| it.previous);
        let stated = stated.or(self.remembered(layout.seq).map(|it| it.previous));
        stated.or((layout.seq == *self.seqs.start()).then(Link::default))
    }

    /// The first index whose record in `seq` a later segment has dropped or replaced.
    pub(crate) fn dropped_from(&self, seq: Seq) -> Result<u64> {
        if let Some(known) = self.remembered(seq) {
            return Ok(known.indexes.end);
        }
        if self.floors.get().is_none() {
            let floors = self.all().map(|seq| Ok((seq, self.floor_of(seq)?)));
            _ = self.floors.set(floors.collect::<Result<_>>()?);
        }
        let later = self.floors.get().into_iter().flatten().filter(|(of, _)| *of > seq);
        Ok(later.map(|&(_, floor)| floor).fold(self.end, u64::min))
    }

    /// No record before this is known to have been dropped by `seq`.
    pub(crate) fn floor_of(&self, seq: Seq) -> Result<u64> {
        if let (Ending::Linked(link), Some((.., mut scanner))) =
            (self.ending(seq)?, self.start_of(seq)?)
            && let Found::Sound(summary) = scanner.summary(link)?
        {
            return Ok(summary.floor);
        }
        let layout = self.layout(seq)?;
        let stated = layout.footer.as_ref().map(|(summary, _)| summary.floor);
        let began = layout.before.as_ref().map_or(u64::MAX, |state| state.next);
        Ok(stated
            .unwrap_or_else(|| ops_of(&layout.pieces).filter_map(drops_from).fold(began, u64::min)))
    }

    /// The log's record `index`, if it is intact in the segment before or after `seq`.
    pub(super) fn neighbour(&self, seq: Seq, index: u64, is_later: bool) -> Result<Option<Lent>> {
        if index == self.end && self.following.is_some() {
            return Ok(self.following.clone());
        }
        let beside = if is_later { seq.next() } else { seq.previous() };
        let is_there = self.seqs.contains(&beside)
            || is_later && matches!(self.tail, Tail::Sealed { state: None, .. });
        if !is_there || self.seqs.contains(&beside) && index >= self.dropped_from(beside)? {
            return Ok(None);
        }
        let active = Ending::Last { vouched: 0, is_closed: false, salt: None };
        let ending = if self.seqs.contains(&beside) { self.ending(beside)? } else { active };
        Layout::read(&self.dir, self.journal, beside, ending)?.record(index)
    }
}

/// The first record that `op` drops from the log's end.
pub(crate) fn drops_from(op: &Op) -> Option<u64> {
    match *op {
        Op::Cut { next, .. } => Some(next),
        Op::Reset { .. } => Some(0),
        _ => None,
    }
}

/// A state from which what is left of `layout` can be replayed, with the named values of `after`.
/// Where a gap hides the log's end, in `layout` or because the state `is_apart` from it, `choose` is
/// told where the log ends after the gap, and says where it ends before it.
pub(super) fn invent_before(
    layout: &Layout,
    after: &State,
    is_apart: bool,
    choose: impl FnOnce(u64) -> u64,
) -> State {
    let (ops, has_gap) =
        (ops_of(&layout.pieces), matches!(layout.pieces.first(), Some(Piece::Gap(..))));
    let cuts = layout.cuts_before(has_gap.into()).unwrap_or(after.cuts);
    let reach = Reach::of(ops.clone(), after.next).least();
    let mut frames = layout.pieces.iter().map(Piece::frame);
    let is_hidden = frames.find(|it| it.is_none_or(|it| it.ops.iter().any(moves_the_end)));
    let next = if is_apart || matches!(is_hidden, Some(None)) { choose(reach) } else { reach };
    if matches!(ops.clone().find(|op| moves_the_end(op)), Some(Op::Reset { .. })) {
        return State { cuts, base: None, ..at_index(after, next, next) };
    }
    let lowest =
        ops.filter_map(|op| if let Op::Cut { next, .. } = *op { Some(next) } else { None });
    State { cuts, ..at_index(after, lowest.fold(next, u64::min), next) }
}

/// Like `later`, for a log that ends before `next` and keeps at least the records from `first` on.
fn at_index(later: &State, first: u64, next: u64) -> State {
    let unknown = Stamp { position: None, ..later.last };
    let base = later.base.map(|base| if first >= later.first { base } else { unknown });
    let first = first.min(later.first);
    let last = if next == later.next {
        later.last
    } else {
        base.filter(|_| next == first).unwrap_or(unknown)
    };
    let base = base.filter(|_| first > 0);
    State { first, commit_end: first, next, base, last, ..later.clone() }
}

//! Replays a log that has holes, and keeps account of what each hole costs. No I/O.
//!
//! A *gap* is a run of frames whose operations cannot be read. It leaves four things open, which
//! later evidence settles:
//!
//! | question | evidence |
//! |---|---|
//! | where did the log end after it? | the next append or truncation, a header, a footer, the watermark |
//! | did it truncate earlier records? | the count of truncations in the next frame, or in those three |
//! | did it reset the log to another base at the same index? | a truncation back to the base, a compaction, a reset, a header or a footer |
//! | did it change named values? | only a header or a footer, which restates them |

use std::collections::VecDeque;
use std::ops::Range;

use cairnlog_base::Damage;
use cairnlog_base::internal::DamageExt;

use crate::format::header::Link;
use crate::format::op::Op;
use crate::format::record::SMALLEST_RECORD;
use crate::format::{Salt, Seq, block_end};
use crate::log::terms::MOST_KEPT;
use crate::log::{State, Terms};
use crate::options::Options;
use crate::segment::Scanner;

/// Further damage to one segment is added to the last that was listed.
const MOST_LISTED: usize = 100;

/// Numbers in the list of damage.
pub(super) type Blame = Range<usize>;

/// Where a walk through consecutive, intact records starts.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Origin {
    pub(crate) seq: Seq,
    pub(crate) salt: Salt,
    pub(crate) offset: u64,
    /// The term of the last record, and of all unless it `has_many_terms`.
    pub(crate) term: u64,
    /// Where the segment's frames end, if a sound footer lies behind them.
    pub(crate) footer: Option<u32>,
    /// Whether the terms are left to that.
    pub(crate) has_many_terms: bool,
}

impl Origin {
    /// The terms in its segment's footer, if they were left to that. Blocks.
    pub(crate) fn read_terms(&self, scanner: &mut Scanner) -> cairnlog_base::Result<Terms> {
        let Some(end) = self.footer.filter(|_| self.has_many_terms) else {
            return Ok(Terms::default());
        };
        let summary = scanner.summary(Link { salt: self.salt, end })?;
        Ok(Terms::from_iter(summary.or_error(scanner.path(), block_end(end))?.terms))
    }
}

/// Records of the present history.
#[derive(Clone, Debug)]
pub(super) struct Run {
    pub(super) indexes: Range<u64>,
    pub(super) fate: Result<Origin, Blame>,
    /// Whether only its term sets it apart from the run before.
    follows: bool,
}

/// Records that a gap may have truncated.
#[derive(Clone, Debug)]
pub(super) struct Doubt {
    pub(super) indexes: Range<u64>,
    pub(super) blame: Blame,
    /// The gap was too small to truncate below this and append up to where the log went on. That
    /// says nothing of a reset, so it counts only once the state has been restated.
    reach: Option<u64>,
}

/// Gaps after which the log's end is not known yet.
#[derive(Clone, Debug)]
struct Blind {
    blame: Blame,
    bytes: u64,
}

/// What has happened since the base was last stated. With both, the records may follow another.
#[derive(Clone, Copy, Debug, Default)]
struct SinceBase {
    /// A gap has held a truncation, which may have been a reset.
    lost_cut: bool,
    /// The log's first record was appended after a gap.
    new_start: bool,
}

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) state: State,
    /// Each with the segment that it is in, if it is in one.
    pub(super) damage: Vec<(Option<Seq>, Damage)>,
    /// In order. An index that is in none is lost.
    pub(super) runs: VecDeque<Run>,
    pub(super) doubts: Vec<Doubt>,
    /// Why changes to the state may be missing.
    pub(super) stale: Option<Blame>,
    /// Why records may be missing after the last that is known.
    pub(super) open_end: Option<usize>,
    /// Whether the state has ever been read from a header or a footer.
    pub(super) restated: bool,
    /// A doubt that waits for a count of truncations.
    suspicion: Option<Doubt>,
    blind: Option<Blind>,
    since_base: SinceBase,
    /// Whether a walk through the last run would lead to the next record.
    joins: bool,
}

impl Ledger {
    /// The options say who the journal is until a header does.
    pub(super) fn new(options: &Options) -> Self {
        let state = State::created(options);
        let (damage, runs, doubts, stale, suspicion, blind) = Default::default();
        Self {
            state,
            damage,
            runs,
            doubts,
            stale,
            open_end: None,
            restated: false,
            suspicion,
            blind,
            since_base: SinceBase::default(),
            joins: false,
        }
    }

    /// Lists damage, and returns its number.
    pub(super) fn note(&mut self, seq: Option<Seq>, damage: Damage) -> usize {
        let count = self.damage.len();
        let full = count.checked_sub(MOST_LISTED).is_some_and(|at| self.damage[at].0 == seq);
        if !full {
            self.damage.push((seq, damage));
        } else if let Some(indexes) = damage.indexes() {
            self.widen(count - 1, indexes);
        }
        self.damage.len() - 1
    }

    /// Gives damage that takes no records its place in the log.
    pub(super) fn place(&mut self, number: usize) {
        if self.blind.is_none() {
            self.widen(number, self.state.next..self.state.next);
        }
    }

    fn widen(&mut self, number: usize, indexes: Range<u64>) {
        let damage = &mut self.damage[number].1;
        let known = damage.indexes().unwrap_or(indexes.clone());
        *damage = damage.clone().affecting(hull(known, indexes));
    }

    /// Notes that up to `bytes` of frames cannot be read.
    pub(super) fn gap(&mut self, number: usize, bytes: u64) {
        let blame = number..number + 1;
        let blind = self.blind.get_or_insert(Blind { blame: blame.clone(), bytes: 0 });
        (blind.blame.end, blind.bytes) = (blame.end, blind.bytes.saturating_add(bytes));
        let indexes = self.state.commit_end.min(self.state.next)..self.state.next;
        let doubt = Doubt { indexes, blame, reach: None };
        self.suspicion = Some(self.suspicion.take().into_iter().fold(doubt, Doubt::merge));
        self.unknown_end(number);
        self.part();
    }

    /// Notes that commits which nothing vouches for may be missing from the end.
    pub(super) fn unknown_end(&mut self, number: usize) {
        self.stale = Some(self.stale.take().into_iter().fold(number..number + 1, hull));
        self.open_end = Some(number);
    }

    /// Whether `ops` can follow, as far as that can be told.
    pub(super) fn admits(&self, ops: &[Op]) -> bool {
        self.stale.is_some() || self.state.check(ops).is_ok()
    }

    /// Carries out an operation. The records of an append are to be [added](Self::add) next.
    pub(super) fn apply(&mut self, op: &Op) {
        match *op {
            Op::Append { first: next, .. } => {
                self.move_end(next);
                self.open_end = None;
                self.since_base.new_start |= self.stale.is_some() && next == self.state.first;
            }
            Op::Cut { next, last } => {
                self.move_end(next);
                self.part();
                if self.stale.is_some() && next == self.state.first {
                    self.state.base = self.state.base.and(Some(last));
                    self.since_base = SinceBase::default();
                }
            }
            Op::Reset { first, .. } => {
                self.move_end(first);
                self.clip(0);
                self.since_base = SinceBase::default();
            }
            Op::Compact { .. } => self.since_base = SinceBase::default(),
            _ => {}
        }
        self.state.apply(op);
        self.trim();
    }

    /// Adds records at the end, or the damage that took them.
    pub(super) fn add(&mut self, indexes: Range<u64>, fate: Result<Origin, Blame>) {
        let joins = std::mem::replace(&mut self.joins, true);
        // Beyond the damage that is listed, what lies between two holes is not worth its memory.
        if let (Err(blame), Some(before)) = (&fate, self.runs.iter().nth_back(1))
            && before.fate.as_ref().err() == Some(blame)
            && self.damage.len() >= MOST_LISTED
        {
            self.runs.pop_back();
        }
        let follows = self.runs.back().is_some_and(|last| match (&last.fate, &fate) {
            (Ok(a), Ok(b)) => joins && (a.seq, last.indexes.end) == (b.seq, indexes.start),
            _ => false,
        });
        let continues = |last: &&mut Run| match (&last.fate, &fate) {
            (Ok(a), Ok(b)) => follows && a.term == b.term,
            (Err(a), Err(b)) => a == b,
            _ => false,
        };
        match self.runs.back_mut().filter(continues) {
            Some(last) => last.indexes.end = indexes.end,
            None if indexes.is_empty() => {}
            None => self.runs.push_back(Run { indexes, fate, follows }),
        }
    }

    /// Notes that the segment just read has a sound footer, and leaves its terms to that if they are
    /// many. Its frames end at `end`.
    pub(super) fn thin(&mut self, seq: Seq, end: u32) {
        let is_later = |run: &&Run| run.fate.as_ref().ok().is_none_or(|origin| origin.seq == seq);
        let count = self.runs.iter().rev().take_while(is_later).count();
        self.runs
            .iter_mut()
            .rev()
            .take(count)
            .flat_map(|run| &mut run.fate)
            .for_each(|it| it.footer = Some(end));
        if count <= MOST_KEPT {
            return;
        }
        for run in self.runs.split_off(self.runs.len() - count) {
            match (self.runs.back_mut().filter(|_| run.follows), &run.fate) {
                (Some(Run { indexes, fate: Ok(origin), .. }), Ok(later)) => {
                    (indexes.end, origin.term) = (run.indexes.end, later.term);
                    origin.has_many_terms = true;
                }
                _ => self.runs.push_back(run),
            }
        }
    }

    /// Notes that the next record does not follow the last one in its file.
    pub(super) fn part(&mut self) {
        self.joins = false;
    }

    /// Notes how many truncations there have been in truth.
    pub(super) fn count(&mut self, cuts: u32) {
        if std::mem::replace(&mut self.state.cuts, cuts) != cuts {
            self.confirm();
        }
        self.suspicion = None;
    }

    /// Notes that the replay has reached the watermark, whose count may be ahead of it.
    pub(super) fn reach_watermark(&mut self, next: u64, cuts: u32) {
        if self.blind.is_some() {
            self.move_end(next);
        }
        if cuts == self.state.cuts {
            self.count(cuts);
        }
    }

    /// Takes the whole state from a header or a footer.
    pub(super) fn restate(&mut self, state: State) {
        self.move_end(state.next);
        self.count(state.cuts);
        for doubt in &mut self.doubts {
            doubt.indexes.start = doubt.indexes.start.max(doubt.reach.take().unwrap_or(0));
        }
        (self.state, self.stale, self.open_end, self.restated) = (state, None, None, true);
        self.since_base = SinceBase::default();
        self.trim();
    }

    /// The intact records that the frames of segment `seq` have given, unless a lost frame may have
    /// truncated any. Its footer counts `cuts`, and its damage is listed from `first_damage` on.
    pub(super) fn sure_runs(
        &self,
        seq: Seq,
        cuts: u32,
        first_damage: usize,
    ) -> VecDeque<(Range<u64>, Origin)> {
        let is_sure =
            self.state.cuts == cuts && self.doubts.iter().all(|it| it.blame.end <= first_damage);
        let intact =
            self.runs.iter().filter_map(|run| Some((run.indexes.clone(), run.fate.clone().ok()?)));
        intact.filter(|(_, origin)| is_sure && origin.seq == seq).collect()
    }

    /// Forgets what a segment's frames seemed to do, since its footer says exactly. It holds the
    /// records from `floor` on, and its damage is listed from `first_damage` on.
    pub(super) fn start_over(&mut self, floor: u64, end: u64, first_damage: usize) {
        self.move_end(end);
        self.clip(floor);
        self.part();
        self.doubts.retain(|doubt| doubt.blame.start < first_damage);
        self.suspicion.take_if(|doubt| doubt.blame.start >= first_damage);
    }

    /// Ends the replay: what nothing has cleared stays in doubt.
    pub(super) fn finish(&mut self) {
        self.move_end(self.state.next);
        self.confirm();
        // The records' positions need not rise above that of a base which they never followed.
        if self.since_base.lost_cut && self.since_base.new_start {
            self.state.base.iter_mut().for_each(|base| base.position = None);
        }
    }

    fn confirm(&mut self) {
        if let Some(doubt) = self.suspicion.take() {
            self.since_base.lost_cut = true;
            let same = self.doubts.pop_if(|last| last.blame == doubt.blame);
            self.doubts.push(same.into_iter().fold(doubt, Doubt::merge));
        }
    }

    /// Notes where the log ends in truth.
    fn move_end(&mut self, next: u64) {
        let before = std::mem::replace(&mut self.state.next, next);
        if next < before {
            self.clip(next);
        }
        let Some(Blind { blame, bytes }) = self.blind.take() else { return };
        blame.clone().for_each(|number| self.widen(number, before.min(next)..next));
        let reach = next.saturating_sub(bytes / SMALLEST_RECORD);
        let doubts = self.suspicion.iter_mut().chain(self.doubts.iter_mut().rev());
        for doubt in doubts.take_while(|doubt| doubt.blame.end > blame.start) {
            // One that began in an earlier gap may reach further.
            doubt.reach = (doubt.blame.start >= blame.start && doubt.reach.is_none())
                .then_some(reach)
                .filter(|_| self.damage.len() < MOST_LISTED);
        }
        if before < next {
            self.add(before..next, Err(blame));
        }
    }

    /// Drops the records from `next` on.
    fn clip(&mut self, next: u64) {
        while self.runs.pop_back_if(|run| run.indexes.start >= next).is_some() {}
        let runs = self.runs.back_mut().map(|run| &mut run.indexes);
        let doubts = self.doubts.iter_mut().chain(&mut self.suspicion).map(|d| &mut d.indexes);
        doubts.chain(runs).for_each(|indexes| indexes.end = indexes.end.min(next));
        self.doubts.retain(|doubt| !doubt.indexes.is_empty());
    }

    fn trim(&mut self) {
        let first = self.state.first;
        while self.runs.pop_front_if(|run| run.indexes.end <= first).is_some() {}
    }
}

impl Doubt {
    fn merge(self, other: Self) -> Self {
        let (indexes, blame) = (hull(self.indexes, other.indexes), hull(self.blame, other.blame));
        Self { indexes, blame, reach: None }
    }
}

/// The smallest range that holds both.
fn hull<T: Ord>(a: Range<T>, b: Range<T>) -> Range<T> {
    a.start.min(b.start)..a.end.max(b.end)
}

//! Checking a set's member: first its own segments, and then its changes in the shared journal.

use std::ops::Range;
use std::path::Path;

use cairnlog_base::{Damage, Progress, Result};

use super::ledger::Ledger;
use super::sweep::Sweep;
use super::{Checked, Origin, Survey};
use crate::format::op::Op;
use crate::format::set::Extent;
use crate::format::{Salt, Seq};
use crate::log::State;
use crate::options::Options;
use crate::segment::Directory;

/// Changes are numbered from zero as they are added. The [`Origin`] of the records in one has
/// [`SHARED`] for its segment, and that number for its offset.
#[derive(Debug)]
pub(crate) struct MemberCheck {
    ledger: Ledger,
    bytes: u64,
    added: u64,
    /// The last of its own segments.
    last: Seq,
}

/// Stands for the shared journal.
pub(crate) const SHARED: Seq = Seq::MAX;

impl MemberCheck {
    /// Reads the segments of `extent`, which leave the member in `state`. Blocks.
    pub(crate) fn begin(
        dir: &Directory,
        extent: &Extent,
        state: State,
        progress: &Progress,
    ) -> Result<Self> {
        let (options, last) = (Options::default(), extent.last);
        let (mut ledger, mut bytes) = (Ledger::new(&options), 0);
        if !extent.is_empty() {
            let survey = Survey::of_member(&dir.disk, &dir.path, extent)?;
            let mut sweep =
                Sweep::over(survey, dir.disk.clone(), &dir.path, &options, None, progress.clone());
            while !sweep.is_done() {
                sweep.step()?;
            }
            (ledger, bytes) = sweep.into_ledger();
        }
        ledger.restate(State { first_segment: extent.first, ..state });
        Ok(Self { ledger, bytes, added: 0, last })
    }

    /// Notes damage that costs no record.
    pub(crate) fn note(&mut self, damage: Damage) {
        self.ledger.note(None, damage);
    }

    /// Notes that changes are missing here.
    pub(crate) fn gap(&mut self, damage: Damage) {
        let number = self.ledger.note(Some(SHARED), damage);
        self.ledger.gap(number, u64::MAX);
    }

    /// Notes that changes may be missing from the end.
    pub(crate) fn doubt_end(&mut self, damage: Damage) {
        let number = self.ledger.note(Some(SHARED), damage);
        self.ledger.unknown_end(number);
        self.ledger.place(number);
    }

    /// Carries out a change, after which there have been `cuts` truncations. Says whether it could
    /// follow; it gets a number either way. Those of its records that are `lacking` count as damaged.
    pub(crate) fn add(&mut self, ops: &[Op], cuts: u32, lacking: &[Damage]) -> bool {
        let offset = self.added;
        self.added += 1;
        if !self.ledger.admits(ops) {
            return false;
        }
        for op in ops {
            self.ledger.apply(op);
            if let Op::Append { first, next, last, .. } = *op {
                let origin = Origin {
                    seq: SHARED,
                    salt: Salt::default(),
                    offset,
                    term: last.term,
                    footer: None,
                    has_many_terms: false,
                };
                self.ledger.part();
                let mut reached = first;
                for damage in lacking {
                    let lost = damage.indexes().unwrap_or_default();
                    let lost = lost.start.max(reached)..lost.end.min(next);
                    if !lost.is_empty() {
                        let number = self.ledger.note(Some(SHARED), damage.clone());
                        self.ledger.add(reached..lost.start, Ok(origin));
                        self.ledger.add(lost.clone(), Err(number..number + 1));
                        reached = lost.end;
                    }
                }
                self.ledger.add(reached..next, Ok(origin));
            }
        }
        self.ledger.count(cuts);
        true
    }

    /// Notes where the log ended after a gap, and how many truncations there had been.
    pub(crate) fn reach(&mut self, next: u64, cuts: u32) {
        self.ledger.reach_watermark(next, cuts);
    }

    pub(crate) fn finish(mut self, dir: &Path) -> Checked {
        self.ledger.finish();
        // Damage counts only from the segment on that holds the first record.
        let State { first, next, first_segment, .. } = self.ledger.state;
        let holder = self
            .ledger
            .runs
            .front()
            .filter(|run| run.indexes.start <= first)
            .and_then(|run| run.fate.as_ref().ok());
        let needed = if first == next { Some(SHARED) } else { holder.map(|origin| origin.seq) };
        self.ledger.state.first_segment =
            needed.map_or(first_segment, |seq| seq.min(self.last.next()));
        Checked::new(self.ledger, self.bytes, dir)
    }
}

impl Checked {
    /// The runs of intact records, wherever they lie.
    pub(crate) fn intact_runs(&self) -> Vec<(Range<u64>, Origin)> {
        let runs = self.ledger.runs.iter();
        runs.filter_map(|run| Some((run.indexes.clone(), run.fate.clone().ok()?))).collect()
    }

    /// The damage that has taken the first of `indexes`, which are in no intact run.
    pub(crate) fn cause_of(&self, indexes: &Range<u64>) -> Option<&Damage> {
        let mut runs = self.ledger.runs.iter().filter(|run| run.indexes.end > indexes.start);
        let blamed = runs.find_map(|run| Some(run.fate.as_ref().err()?.start));
        blamed
            .map_or(self.ledger.damage.last(), |number| self.ledger.damage.get(number))
            .map(|(_, damage)| damage)
    }

    /// The damage for which records may be missing after the last that is known.
    pub(crate) fn open_end(&self) -> Option<&Damage> {
        self.ledger.open_end.map(|number| &self.ledger.damage[number].1)
    }

    /// The journal's state, as far as it is known.
    pub(crate) fn last_state(&self) -> &State {
        &self.ledger.state
    }
}

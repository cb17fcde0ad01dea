//! Chooses which records a repair keeps, and says what that costs. No I/O.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::Damage;
use cairnlog_base::internal::DamageExt;

use super::ledger::{Blame, Ledger, Origin};
use super::{Finding, RepairStep, Report};
use crate::format::Stamp;
use crate::format::name::Name;
use crate::format::op::Op;
use crate::log::{Base, HoldState, State};
use crate::options::CommitBy;

/// All that a check has learned of a journal.
#[derive(Debug)]
pub struct Checked {
    pub(super) ledger: Ledger,
    pub(super) bytes: u64,
    /// The records that are missing or may have been truncated.
    pub(super) holes: Vec<(Range<u64>, Blame)>,
    /// Terms that were read from footers, by index.
    pub(super) terms: BTreeMap<u64, u64>,
}

/// The journal that a repair builds.
#[derive(Debug)]
pub struct Plan {
    /// What was found, and what the plan does.
    pub report: Report,
    /// The record that the kept ones go on from.
    pub base: Option<Base>,
    pub(crate) runs: Vec<(Range<u64>, Origin)>,
    /// Its identity, named values, holds, intent and commit index.
    pub(crate) state: State,
}

impl Checked {
    pub(super) fn new(mut ledger: Ledger, bytes: u64, dir: &std::path::Path) -> Self {
        let (first, next) = (ledger.state.first, ledger.state.next);
        let mut holes: Vec<_> = ledger
            .doubts
            .iter()
            .map(|doubt| (doubt.indexes.clone(), doubt.blame.clone()))
            .collect();
        let (mut reached, mut unexplained) = (first, Vec::new());
        for run in &ledger.runs {
            unexplained.push(reached..run.indexes.start);
            holes.extend(run.fate.clone().err().map(|blame| (run.indexes.clone(), blame)));
            reached = reached.max(run.indexes.end);
        }
        for indexes in unexplained.into_iter().chain(Some(reached..next)).filter(|r| !r.is_empty())
        {
            let number = ledger.damage.iter().rposition(|(seq, _)| seq.is_some());
            let number = number.unwrap_or_else(|| {
                let path = Name::Segment(ledger.state.first_segment).within(dir);
                let damage = Damage::new(path, 0, "records of the log are in no segment");
                ledger.note(None, damage.affecting(indexes.clone()))
            });
            holes.push((indexes, number..number + 1));
        }
        holes.retain(|(indexes, _)| indexes.start.max(first) < indexes.end.min(next));
        Self { ledger, bytes, holes, terms: BTreeMap::new() }
    }

    /// The record that the log goes on from, before a repair.
    pub(super) fn base(&self) -> Option<Base> {
        let state = &self.ledger.state;
        let index = state.first.saturating_sub(1);
        state.base.map(|base| Base::new(index, base.term).with_position(base.position))
    }

    /// The journal's small state, as far as it is known.
    pub(super) fn state(&self) -> Option<&State> {
        self.ledger.restated.then_some(&self.ledger.state)
    }

    /// Whether an install was under way.
    fn has_intent(&self) -> bool {
        !self.ledger.state.named.intent.is_empty()
    }

    /// Who commits.
    pub(super) fn commit_by(&self) -> CommitBy {
        self.ledger.state.named.identity.commit_by
    }

    /// The intact records from `start` on.
    pub(super) fn intact_from(&self, start: u64) -> Range<u64> {
        let ahead = self.holes.iter().filter(|(indexes, _)| indexes.end > start);
        start..ahead.map(|(hole, _)| hole.start).fold(self.ledger.state.next, u64::min).max(start)
    }

    /// Where the run of intact records starts that holds `index`.
    pub(super) fn origin_of(&self, index: u64) -> Option<Origin> {
        self.ledger.runs.iter().find(|run| run.indexes.contains(&index))?.fate.clone().ok()
    }

    pub(super) fn term(&self, index: u64) -> Option<u64> {
        let origin = self.origin_of(index)?;
        if origin.has_many_terms { self.terms.get(&index).copied() } else { Some(origin.term) }
    }

    /// The longest end that the log can keep, from its own base or that of a snapshot, and of
    /// those the one that starts first.
    fn choose(&self, snapshots: &[Base]) -> (Option<Base>, Range<u64>) {
        let state = &self.ledger.state;
        let mut best = (self.base(), self.intact_from(state.first));
        if self.has_intent() && best.1.end == state.next && self.ledger.stale.is_none() {
            return best;
        }
        let mut snapshots = snapshots.to_vec();
        snapshots.retain(|base| (state.first..u64::MAX).contains(&base.index));
        snapshots.sort_by_key(|base| base.index);
        // Only the newest can be that of an unfinished install.
        let installing = snapshots.last().copied().filter(|_| self.has_intent());
        for base in snapshots {
            let start = base.index + 1;
            // An install was to reset this log, and the frame that says so is lost or yet to come.
            let diverges =
                self.term(base.index).map_or(installing == Some(base), |t| t != base.term);
            let kept = if diverges { start..start } else { self.intact_from(start) };
            if diverges || kept.end > best.1.end {
                best = (Some(base), kept);
            }
        }
        best
    }

    /// The repair that loses least, given the sound `snapshots`. That of a sound journal is empty.
    pub fn plan(&self, snapshots: &[Base]) -> Plan {
        let Ledger { state: old, damage, stale, restated, .. } = &self.ledger;
        // Segments that the last frames declare garbage may be gone or spoiled at no cost.
        let counts = |seq: Option<_>| seq.is_none_or(|seq| seq >= old.first_segment);
        let sound = self.holes.is_empty() && !damage.iter().any(|(seq, _)| counts(*seq));
        let (base, kept) = self.choose(if sound { &[] } else { snapshots });
        let mut state = old.clone();
        let mut steps = Vec::new();
        let mut costly = vec![false; damage.len()];
        if !sound {
            steps = self.steps(&kept, &mut state);
            // The frame that committed a snapshot's records may be among those that are lost.
            let settled = snapshots.iter().filter(|_| state.named.intent.is_empty());
            let covered = settled.map(|base| base.index.saturating_add(1).min(kept.end));
            state.commit_end = covered.fold(state.commit_end, u64::max);
            let holes = self.holes.iter().filter(|(indexes, _)| indexes.end > kept.start);
            for blame in holes.map(|(_, blame)| blame).chain(stale) {
                costly[blame.clone()].fill(true);
            }
            let lossy = |step: &RepairStep| {
                matches!(step, RepairStep::Lose { .. } | RepairStep::CancelInstall)
            };
            if !costly.contains(&true) && (!restated || steps.iter().any(lossy)) {
                costly
                    .iter_mut()
                    .zip(damage)
                    .for_each(|(costly, (seq, _))| *costly = seq.is_some());
            }
        }
        let findings =
            damage.iter().zip(costly).filter(|((seq, _), costly)| counts(*seq) || *costly);
        let findings = findings.map(|((_, damage), costly)| Finding::new(damage.clone(), costly));
        let runs = self.ledger.runs.iter().filter_map(|run| {
            let wanted = run.indexes.end > kept.start && run.indexes.start < kept.end;
            let origin = run.fate.clone().ok().filter(|_| wanted && !kept.is_empty())?;
            Some((run.indexes.start..run.indexes.end.min(kept.end), origin))
        });
        let (runs, findings) = (runs.collect(), findings.collect());
        let report = Report { findings, steps, kept, bytes: self.bytes, ..Report::default() };
        Plan { report, base, runs, state }
    }

    /// Fits `state` to a log of only the records `kept`, and says what that changes.
    fn steps(&self, kept: &Range<u64>, state: &mut State) -> Vec<RepairStep> {
        let Ledger { state: old, stale, restated, .. } = &self.ledger;
        let mut steps = vec![RepairStep::Rebuild { indexes: kept.clone() }];
        steps.extend(
            (kept.start > old.first).then(|| RepairStep::Compact { through: kept.start - 1 }),
        );
        steps.extend(
            (kept.end < old.next).then_some(RepairStep::Lose { indexes: kept.end..old.next }),
        );
        steps.extend(stale.is_some().then_some(RepairStep::GoOnStale));
        steps.extend((!restated).then_some(RepairStep::AssumeIdentity));
        steps
            .extend((kept.end < old.commit_end).then_some(RepairStep::Uncommit { from: kept.end }));
        if self.has_intent() && (*kept != (old.first..old.next) || stale.is_some()) {
            state.apply(&Op::Intent { intent: Default::default() });
            steps.push(RepairStep::CancelInstall);
        }
        for (name, hold) in old.named.holds.iter().filter(|(_, hold)| !hold.broken) {
            let (from, broken) = (hold.from.min(kept.end), hold.from < kept.start);
            state.apply(&HoldState { from, broken, ..*hold }.op(name));
            steps.extend(broken.then(|| RepairStep::BreakHold { name: name.clone() }));
            steps.extend(
                (from < hold.from).then(|| RepairStep::PullBackHold { name: name.clone() }),
            );
        }
        state.end_checkpoints(kept.end);
        state.commit_end = old.commit_end.clamp(kept.start, kept.end);
        steps
    }
}

impl Plan {
    /// Whether its store was made without a state.
    pub fn is_stateless(&self) -> bool {
        self.state.is_stateless()
    }

    /// What turns a new journal into an empty one at the right index. The values come before the
    /// records, so that a backup at any of those has them.
    pub(crate) fn opening(&self) -> Vec<Op> {
        let base = self.base.map(|base| Stamp { term: base.term, position: base.position });
        let values = self.state.named.values.clone().into_iter();
        let values = values.map(|(name, value)| Op::SetValue { name, value });
        values.chain([Op::Reset { first: self.report.kept.start, base }]).collect()
    }

    /// What follows the records.
    pub(crate) fn closing(&self) -> Vec<Op> {
        let named = &self.state.named;
        let mut ops = vec![Op::Commit { end: self.state.commit_end }];
        ops.extend(named.holds.iter().map(|(name, hold)| hold.op(name)));
        ops.push(Op::Intent { intent: named.intent.clone() });
        ops
    }
}

//! What a store adds to a check of its journal, knowing its snapshots.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::Disk;

use super::ledger::Ledger;
use super::{Checked, Finding, Plan, RepairStep};
use crate::format::intent::Intent;
use crate::format::name::Name;
use crate::format::op::Op;
use crate::log::{Base, Identity};
use crate::options::{CommitBy, Options};
use crate::recovery::short_of_snapshot;
use crate::segment::Scanner;

impl Checked {
    /// Reads the terms of `indexes` where they are left to footers, so that a plan can compare them
    /// with snapshots. Blocks.
    pub fn read_terms(&mut self, disk: &Disk, dir: &Path, indexes: &[u64]) -> Result<()> {
        for &index in indexes {
            let Some(origin) = self.origin_of(index).filter(|it| it.has_many_terms) else {
                continue;
            };
            let path = Name::Segment(origin.seq).within(dir);
            // Beside a writer, compaction may have removed it since.
            if let Some(mut scanner) = Scanner::open_to_check(disk, &path)?
                && let Some((term, _)) = origin.read_terms(&mut scanner)?.at(index)
            {
                self.terms.insert(index, term);
            }
        }
        Ok(())
    }

    /// Stands for a journal of which nothing is left.
    pub fn missing(damage: Damage, dir: &Path, options: &Options) -> Self {
        let mut ledger = Ledger::new(options);
        let number = ledger.note(None, damage);
        ledger.unknown_end(number);
        Self::new(ledger, 0, dir)
    }

    /// The journal's label. If no copy of it is left, it becomes `guess`.
    pub fn label_or(&mut self, guess: Option<&str>) -> &str {
        if let Some(guess) = guess.filter(|_| !self.ledger.restated) {
            let identity = Identity { label: guess.to_owned(), commit_by: self.commit_by() };
            Arc::make_mut(&mut self.ledger.state.named).identity = Arc::new(identity);
        }
        &self.ledger.state.named.identity.label
    }

    /// Whether it is a replica, and its records after another one's `base` are known to follow that.
    pub fn may_go_on_from(&self, base: Base) -> bool {
        let state = &self.ledger.state;
        let is_last = base.index.saturating_add(1) >= state.next;
        let follows = is_last || base.index < state.commit_end || self.term(base.index).is_some();
        follows && self.commit_by() == CommitBy::Caller
    }

    /// The store's note on an install that was under way.
    pub fn intent(&self) -> Result<Option<Bytes>> {
        Ok(Intent::decode(&self.ledger.state.named.intent)?.map(|intent| intent.note))
    }

    /// Carries out an install whose snapshot has arrived, as an open would. One that appends
    /// records, or that lost frames may have overtaken, stays an intent.
    pub fn fulfil_intent(mut self, dir: &Path) -> Result<Self> {
        let intent = Intent::decode(&self.ledger.state.named.intent)?.unwrap_or_default();
        let ops = intent.ops.into_iter().map(|(op, records)| records.is_empty().then_some(op));
        let follows = |ops: &Vec<Op>| self.ledger.stale.is_none() && self.ledger.admits(ops);
        let Some(ops) = ops.collect::<Option<_>>().filter(follows) else { return Ok(self) };
        ops.iter().for_each(|op| self.ledger.apply(op));
        self.cancel_intent();
        Ok(Self::new(self.ledger, self.bytes, dir))
    }

    /// Forgets an install whose snapshot never arrived, as an open would.
    pub fn cancel_intent(&mut self) {
        self.ledger.state.apply(&Op::Intent { intent: Bytes::new() });
    }

    /// Counts it as damage if the log ends before `index` and nothing else explains that.
    pub fn must_reach(&mut self, dir: &Path, index: u64) {
        let short = short_of_snapshot(dir, &self.ledger.state, index);
        if let Some(damage) = short.filter(|_| self.ledger.stale.is_none()) {
            let number = self.ledger.note(None, damage);
            self.ledger.unknown_end(number);
        }
    }

    /// Like [`plan`](Self::plan), where the state in the newest snapshot goes beyond that
    /// snapshot's index, through the record and the position `processed`.
    ///
    /// A log that is cut before that record would give out its index again, and replay would skip
    /// the new record. A replica is sent the same records again; any other log goes on behind it.
    pub fn plan_behind(&self, snapshots: &[Base], (index, position): (u64, u64)) -> Plan {
        let plan = self.plan(snapshots);
        let cut = plan.report.loses_data() && plan.report.kept.end <= index;
        let applies = cut && index < u64::MAX && self.commit_by() == CommitBy::Journal;
        let Some(newest) = snapshots.last().filter(|newest| applies && newest.index < index) else {
            return plan;
        };
        let mut known = self.ledger.runs.iter().rev().filter(|run| run.indexes.start <= index);
        let term = known.find_map(|run| Some(run.fate.as_ref().ok()?.term));
        let term = self.term(index).unwrap_or(term.unwrap_or(0).max(newest.term));
        let positioned = newest.position.or(self.ledger.state.last.position).is_some();
        let position = (positioned || position != index).then_some(position);
        let mut behind = self.plan(&[Base::new(index, term).with_position(position)]);
        let unexported = self.ledger.state.first.max(newest.index + 1)..index + 1;
        for step in &mut behind.report.steps {
            if matches!(step, RepairStep::Compact { .. }) {
                *step = RepairStep::LoseUnexported { indexes: unexported.clone() };
            }
        }
        let either = plan.report.findings.iter().zip(&behind.report.findings);
        let either =
            either.map(|(a, b)| Finding::new(a.damage().clone(), a.loses_data() || b.loses_data()));
        behind.report.findings = either.collect();
        behind
    }
}

impl Plan {
    /// The index after the last record that counts as committed once this is carried out.
    pub fn committed_end(&self) -> u64 {
        match self.state.named.identity.commit_by {
            CommitBy::Journal => self.report.kept.end,
            CommitBy::Caller => self.state.commit_end,
        }
    }
}

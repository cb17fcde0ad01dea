//! What a round does with one member's oldest changes: it skips them, writes them into the member's
//! own segments, or carries them to the end of the shared journal.

use std::sync::Arc;

use bytes::Bytes;
use cairnlog_base::{Error, Result};

use crate::format::op::Op;
use crate::format::set::{Extent, Sequence};
use crate::log::Log;
use crate::segment::Segment;
use crate::set::appender::{Appended, Appender};
use crate::set::home::Home;
use crate::set::member::{Basis, Member};
use crate::set::replay::{Placed, Source, checked_ops};

/// A member's segment grows to about this many moves, so that rewriting its footer stays cheap.
const MOVES_IN_A_SEGMENT: u64 = 32;
const SMALLEST_SEGMENT: u64 = 1 << 20;

#[derive(Debug)]
pub(in crate::set) struct Plan {
    pub(in crate::set) member: Arc<Member>,
    pub(in crate::set) basis: Basis,
    /// The changes that follow `basis`. Those that are still here at the end are carried.
    pub(in crate::set) changes: Vec<Placed>,
    /// Has the segments that were written.
    pub(in crate::set) own: Option<Log<Arc<Segment>>>,
    /// Why the changes could not be written.
    pub(super) setback: Option<Error>,
}

impl Plan {
    /// Skips what the member no longer needs of its basis and of `changes`, which follow that. The
    /// batches that dropped those records are accepted, and so durable before any catalogue.
    pub(in crate::set) fn new(
        member: Arc<Member>,
        mut changes: Vec<Placed>,
        source: Source<'_>,
    ) -> Result<Self> {
        let (mut basis, first_needed) = (Basis::clone(&member.basis()), member.first_needed());
        let log = member.read();
        let (needs_own, first_live) = (log.needs_own_segments(), log.addresses().front());
        drop(log);
        if needs_own {
            basis.extent.first =
                first_needed.clamp(basis.extent.first.min(basis.extent.last), basis.extent.last);
        } else {
            let is_live =
                |(at, _): &Placed| first_live.is_some_and(|live| live.at.index == at.index);
            for (at, change) in
                changes.drain(..changes.iter().position(is_live).unwrap_or(changes.len()))
            {
                let ops = checked_ops(&change, basis.sequence, &basis.state);
                ops.map_err(|flaw| source.senseless(at.index, flaw))?
                    .iter()
                    .for_each(|op| basis.state.apply(op));
                basis.sequence = change.sequence;
            }
            basis.extent = Extent::empty(basis.extent.journal, basis.extent.last);
        }
        Ok(Self { member, basis, changes, own: None, setback: None })
    }

    /// The size of the changes.
    pub(super) fn bytes(&self) -> u64 {
        self.changes.iter().map(|(_, change)| change.len() as u64).sum()
    }

    /// Whether the changes must be written before the records up to `first` can be erased.
    ///
    /// They may have such a record. Or they have its compaction, without which the member's own
    /// segments would pass an erased record for a real one if the shared journal were lost.
    pub(super) fn hinders_erasure(&self, first: u64) -> bool {
        let mut ops = self.changes.iter().flat_map(|(_, change)| change.ops().unwrap_or_default());
        ops.any(|op| match op.appended() {
            Some(indexes) => indexes.start < first,
            None => !self.basis.extent.is_empty(),
        })
    }

    /// The last change.
    pub(in crate::set) fn sequence(&self) -> Sequence {
        self.changes.last().map_or(self.basis.sequence, |(_, change)| change.sequence)
    }

    /// Takes in what an appender has made of the changes.
    pub(in crate::set) fn written(&mut self, Appended { basis, own, .. }: Appended) {
        (self.basis, self.changes, self.own) = (basis, Vec::new(), Some(own));
    }
}

/// Writes the plan's changes into `home`, which is made. Nothing is durable yet. Blocks.
pub(in crate::set) fn append(plan: &Plan, home: Home) -> Result<Appender> {
    let limit =
        (MOVES_IN_A_SEGMENT * plan.bytes()).max(SMALLEST_SEGMENT).min(plan.member.segment_size());
    // Each segment restates the named values and holds twice.
    let limit = limit.max(8 * plan.basis.state.encoded_bound() as u64);
    let (path, mut last) = (home.journal.path.clone(), plan.basis.sequence);
    let mut appender = Appender::open(home, &plan.basis, limit)?;
    for (_, change) in &plan.changes {
        let ops = checked_ops(change, last, appender.log().state())
            .map_err(|flaw| flaw.into_error(&path, 0, None))?;
        let with_records = |op: Op| match op.appended() {
            Some(_) => (op, change.records()),
            None => (op, Bytes::new()),
        };
        appender.push(ops.into_iter().map(with_records), change.len())?;
        last = change.sequence;
    }
    appender.flush().map(|()| appender)
}

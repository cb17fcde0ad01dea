//! What a damaged journal can still lend to another copy of its log. No I/O.

use std::ops::Range;

use super::{Checked, Origin};
use crate::log::Base;
use crate::options::CommitBy;

/// How it stands with some records, from the first of them on.
#[derive(Debug)]
pub(crate) enum Holding {
    /// The run that has it, as far as its records are wanted, intact and committed.
    Intact(Range<u64>, Origin),
    Absent {
        until: u64,
        base: Option<Base>,
    },
    Damaged {
        until: u64,
    },
}

impl Checked {
    pub(crate) fn holding(&self, Range { start, end }: Range<u64>) -> Holding {
        let Some(state) = self.state() else { return Holding::Damaged { until: end } };
        let committed_end = match self.commit_by() {
            CommitBy::Journal => state.next,
            CommitBy::Caller => state.commit_end,
        };
        let intact_end = self.intact_from(start).end.min(committed_end).min(end);
        let run = self.ledger.runs.iter().find(|run| run.indexes.contains(&start));
        match run.and_then(|run| Some((run.indexes.clone(), run.fate.clone().ok()?))) {
            _ if start < state.first => {
                Holding::Absent { until: state.first.min(end), base: self.base() }
            }
            // Lost commits may have had them.
            _ if start >= committed_end && self.ledger.stale.is_some() => {
                Holding::Damaged { until: end }
            }
            _ if start >= committed_end => Holding::Absent { until: end, base: None },
            Some((run, origin)) if start < intact_end => {
                Holding::Intact(run.start..run.end.min(intact_end), origin)
            }
            _ => {
                let holes = self.holes.iter().filter(|(indexes, _)| indexes.contains(&start));
                Holding::Damaged {
                    until: holes.map(|(it, _)| it.end).fold(start + 1, u64::max).min(end),
                }
            }
        }
    }
}

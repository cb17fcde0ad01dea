//! What an interrupted restore leaves word of, so that the same call goes on from there. No I/O.

use super::plan::Plan;
use crate::backup::format::chain::{Chain, Node, SessionId};
use crate::backup::{BackupId, Point};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Note {
    /// A hash of what was asked for.
    call: String,
    pub(super) base: BackupId,
    added_in: u64,
    end: Node,
    /// The part through which all is durable, once the backup is.
    pub(super) done: Option<u64>,
}

const NOWHERE: Node = Node { session: SessionId(0), part: 0 };

impl Note {
    pub(super) fn of(plan: &Plan, point: Option<Point>) -> Self {
        let call = format!("{:?} {:?} {}", plan.only, plan.stop, plan.stop_from);
        let call = blake3::hash(format!("{call} {}", point == Some(Point::Latest)).as_bytes());
        let (base, added_in, end) =
            (plan.base.id, plan.added_in.unwrap_or(0), plan.end.unwrap_or(NOWHERE));
        Self { call: call.to_hex().to_string(), base, added_in, end, done: None }
    }

    pub(super) fn encode(&self) -> String {
        let Self { call, base, added_in, end, done } = self;
        let done = done.map_or("-".to_owned(), |done| done.to_string());
        format!("{call} {base} {added_in} {} {} {done}\n", end.session.0, end.part)
    }

    pub(super) fn parse(bytes: &[u8]) -> Option<Self> {
        let words = Vec::from_iter(str::from_utf8(bytes).ok()?.strip_suffix('\n')?.split(' '));
        let [call, base, added_in, session, part, done] = *words else { return None };
        let end = Node { session: SessionId(session.parse().ok()?), part: part.parse().ok()? };
        let (base, added_in) = (base.parse().ok()?, added_in.parse().ok()?);
        Some(Self { call: call.to_owned(), base, added_in, end, done: done.parse().ok() })
    }

    /// Whether the restore of `new` only adds to this one's, if it starts from the same backup.
    pub(super) fn leads_to(&self, new: &Self, chain: &Chain) -> bool {
        (&self.call, self.added_in) == (&new.call, new.added_in)
            && (self.end == new.end || chain.leads(self.end, new.end))
    }
}

//! How raft-rs's values are stored.
//!
//! A record has its own index and term, so an entry is only a byte of flags, the context after its
//! length if there is one, and the data.

use cairnlog::{Covers, Journal, Record, Result};
use raft::eraftpb::{ConfState, Entry, HardState};

use super::wire;
use crate::internal::foreign;

/// The named value that holds the term and the vote. The commit index is the journal's own.
pub(super) const VOTE: &str = "raft-rs/vote";
/// The named value that holds the members before the first entry.
pub(super) const FOUNDERS: &str = "raft-rs/founders";

const TYPE: u8 = 0x0f;
const HAS_CONTEXT: u8 = 0x10;
const SYNC_LOG: u8 = 0x20;

pub(super) fn encode_entry(out: &mut Vec<u8>, entry: &Entry) {
    out.clear();
    out.reserve(5 + entry.context.len() + entry.data.len());
    out.push(entry.get_entry_type() as u8 | if entry.sync_log { SYNC_LOG } else { 0 });
    if !entry.context.is_empty() {
        out[0] |= HAS_CONTEXT;
        // No batch takes an entry whose length does not fit.
        out.extend_from_slice(&(entry.context.len() as u32).to_le_bytes());
        out.extend_from_slice(&entry.context);
    }
    out.extend_from_slice(&entry.data);
}

pub(super) fn entry(record: Record) -> Result<Entry> {
    let (index, term, mut bytes) = (record.index(), record.term(), record.into_data());
    let mut parse = || {
        let flags =
            *bytes.first().filter(|&flags| flags & !(TYPE | HAS_CONTEXT | SYNC_LOG) == 0)?;
        let sync_log = flags & SYNC_LOG != 0;
        let mut entry = Entry { index, term, sync_log, ..Entry::default() };
        entry.set_entry_type(wire::entry_type((flags & TYPE).into())?);
        let mut data_at = 1;
        if flags & HAS_CONTEXT != 0 {
            let len = u32::from_le_bytes(*bytes[1..].first_chunk()?) as usize;
            data_at = len.checked_add(5).filter(|&end| end <= bytes.len())?;
            entry.context = wire::field(bytes.slice(5..data_at));
        }
        entry.data = wire::field(bytes.split_off(data_at));
        Some(entry)
    };
    parse().ok_or_else(|| foreign(format_args!("record {index}"), "it is no entry of raft-rs"))
}

/// A term, and who got this node's vote in it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Vote {
    pub(super) term: u64,
    pub(super) node: u64,
}

impl Vote {
    pub(super) fn of(state: &HardState) -> Self {
        Self { term: state.term, node: state.vote }
    }

    pub(super) fn encode(self) -> Vec<u8> {
        [self.term, self.node].map(u64::to_le_bytes).concat()
    }

    pub(super) fn stored(journal: &Journal) -> Result<Self> {
        let Some(bytes) = journal.value(VOTE) else { return Ok(Self::default()) };
        let (&[term, node], []) = bytes.as_chunks() else {
            return Err(foreign(format_args!("the named value {VOTE:?}"), "it has the wrong size"));
        };
        Ok(Self { term: u64::from_le_bytes(term), node: u64::from_le_bytes(node) })
    }
}

pub(super) fn founders(journal: &Journal) -> Result<Option<ConfState>> {
    let stored = journal.value(FOUNDERS).map(|bytes| wire::decode_members(&bytes));
    stored.transpose().map_err(|why| foreign(format_args!("the named value {FOUNDERS:?}"), why))
}

/// The members as of a snapshot.
pub(super) fn members(covers: &Covers) -> Result<ConfState> {
    let id = covers.id();
    let what = format_args!("the members in snapshot {id}");
    match wire::decode_members(covers.metadata()) {
        Ok(members) if members.voters.is_empty() => Err(foreign(what, "there is no voter")),
        members => members.map_err(|why| foreign(what, why)),
    }
}

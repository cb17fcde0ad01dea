//! How raft-rs's values are stored.
//!
//! A record has its own index and term, so an entry is only a byte of flags, the context after its
//! length if there is one, and the data. It is read back without a copy.

use cairnlog::{Covers, Error, ErrorKind, Journal, Record, Result};
use protobuf::{Message, ProtobufEnum};
use raft::eraftpb::{ConfState, Entry, EntryType, HardState};

use crate::replica::foreign;

/// The named value that holds the term and the vote. The commit index is the journal's own.
pub(super) const VOTE: &str = "raft-rs/vote";
/// The named value that holds the members before the first entry.
pub(super) const FOUNDERS: &str = "raft-rs/founders";

const TYPE: u8 = 0x0f;
const HAS_CONTEXT: u8 = 0x10;
const SYNC_LOG: u8 = 0x20;

pub(super) fn encode_entry(out: &mut Vec<u8>, entry: &Entry) {
    out.clear();
    out.push(entry.entry_type.value() as u8 | if entry.sync_log { SYNC_LOG } else { 0 });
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
        let (entry_type, sync_log) =
            (EntryType::from_i32((flags & TYPE).into())?, flags & SYNC_LOG);
        let mut entry = Entry { index, term, entry_type, sync_log: sync_log != 0, ..Entry::new() };
        let mut data_at = 1;
        if flags & HAS_CONTEXT != 0 {
            let len = u32::from_le_bytes(*bytes[1..].first_chunk()?) as usize;
            data_at = len.checked_add(5).filter(|&end| end <= bytes.len())?;
            entry.context = bytes.slice(5..data_at);
        }
        entry.data = bytes.split_off(data_at);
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

pub(super) fn encode_members(members: &ConfState) -> Result<Vec<u8>> {
    members.write_to_bytes().map_err(|why| {
        Error::new(ErrorKind::InvalidInput, format!("cannot encode the members: {why}"))
    })
}

pub(super) fn founders(journal: &Journal) -> Result<Option<ConfState>> {
    let stored = journal.value(FOUNDERS).map(|bytes| ConfState::parse_from_bytes(&bytes));
    stored.transpose().map_err(|why| foreign(format_args!("the named value {FOUNDERS:?}"), why))
}

/// The members as of a snapshot.
pub(super) fn members(covers: &Covers) -> Result<ConfState> {
    let id = covers.id();
    let what = format_args!("the members in snapshot {id}");
    match ConfState::parse_from_bytes(covers.metadata()) {
        Ok(members) if members.voters.is_empty() => Err(foreign(what, "there is no voter")),
        members => members.map_err(|why| foreign(what, why)),
    }
}

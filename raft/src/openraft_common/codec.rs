//! How openraft's values are stored: as MessagePack with field names. A positional format would be
//! smaller, but cannot read back all that serde lets an application write.

use std::fmt::Display;

use cairnlog::{Covers, Error, ErrorKind, Record, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::dialect::{self, LogConfig, Meta, Vote};
use crate::internal::foreign;

/// The named value that holds the vote.
pub(super) const VOTE: &str = "openraft/vote";
/// The named value that holds the last purged log id, of which the base has only term and index.
pub(super) const PURGED: &str = "openraft/purged";

pub(super) fn encode_into(out: &mut Vec<u8>, value: &impl Serialize) -> Result<()> {
    out.clear();
    rmp_serde::encode::write_named(out, value).map_err(|why| {
        Error::new(ErrorKind::InvalidInput, format!("cannot encode a value for Raft's log: {why}"))
    })
}

pub(super) fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut out = Vec::new();
    encode_into(&mut out, value).map(|()| out)
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], what: impl Display) -> Result<T> {
    rmp_serde::from_slice(bytes).map_err(|why| foreign(what, why))
}

pub(super) fn entry<C: LogConfig>(record: &Record) -> Result<C::Entry> {
    let index = record.index();
    let what = format_args!("record {index} as an openraft entry");
    let entry: C::Entry = decode(record.data(), what)?;
    match dialect::id_of::<C>(&entry).index {
        own if own == index => Ok(entry),
        own => Err(foreign(what, format_args!("it says that its index is {own}"))),
    }
}

/// What a snapshot's manifest holds for openraft.
#[derive(Debug)]
pub(super) struct Metadata<C: LogConfig> {
    pub(super) meta: Meta<C>,
    /// The taker's vote, which is no lower than that of any entry in the snapshot.
    pub(super) vote: Option<Vote<C>>,
}

impl<C: LogConfig> Metadata<C> {
    pub(super) fn covers(&self, index: u64) -> Result<Covers> {
        let metadata = encode(&(&self.meta, &self.vote))?;
        // Raft's snapshot is at the applied index, whatever holds there are.
        Ok(Covers::through(index).with_exported(index).with_metadata(metadata))
    }

    pub(super) fn of(covers: &Covers) -> Result<Self> {
        let id = covers.id();
        let what = format_args!("openraft's metadata in snapshot {id}");
        let (meta, vote): (Meta<C>, _) = decode(covers.metadata(), what)?;
        if meta.last_log_id.as_ref().map(|last| last.index) != Some(id.index()) {
            return Err(foreign(what, "it is for another index"));
        }
        Ok(Self { meta, vote })
    }
}

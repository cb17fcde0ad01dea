//! What differs between raft-rs's codecs: here, prost.

use cairnlog::{Bytes, Result};
use prost::{DecodeError, Message};
use raft::eraftpb::{ConfState, EntryType};

pub(super) fn entry_type(code: i32) -> Option<EntryType> {
    EntryType::from_i32(code)
}

/// An entry's data or context.
pub(super) fn field(bytes: Bytes) -> Vec<u8> {
    bytes.into()
}

pub(super) fn encode_members(members: &ConfState) -> Result<Vec<u8>> {
    Ok(members.encode_to_vec())
}

pub(super) fn decode_members(bytes: &[u8]) -> Result<ConfState, DecodeError> {
    ConfState::decode(bytes)
}

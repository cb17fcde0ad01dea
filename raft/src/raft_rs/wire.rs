//! What differs between raft-rs's codecs: here, rust-protobuf.

use cairnlog::{Bytes, Error, ErrorKind, Result};
use protobuf::{Message, ProtobufEnum, ProtobufError};
use raft::eraftpb::{ConfState, EntryType};

pub(super) fn entry_type(code: i32) -> Option<EntryType> {
    EntryType::from_i32(code)
}

/// An entry's data or context, without a copy.
pub(super) fn field(bytes: Bytes) -> Bytes {
    bytes
}

pub(super) fn encode_members(members: &ConfState) -> Result<Vec<u8>> {
    members.write_to_bytes().map_err(|why| {
        Error::new(ErrorKind::InvalidInput, format!("cannot encode the members: {why}"))
    })
}

pub(super) fn decode_members(bytes: &[u8]) -> Result<ConfState, ProtobufError> {
    ConfState::parse_from_bytes(bytes)
}

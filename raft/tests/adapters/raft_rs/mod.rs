//! raft-rs with `protobuf-codec`. `cairnlog-raft-prost` runs the same modules.

mod cluster;
mod groups;
mod import;
mod member;
mod rot;
mod setup;
mod single;
mod stored;

use cairnlog_raft::raft_rs::{self as adapter, Recovered, Storage};
use protobuf::Message as _;
use raft::prelude::{ConfChange, ConfState, Entry, RawNode};
use setup::{DIR, founders, raw_node};

const ARCHIVES: &[&str] = &["raft_rs"];

fn decode_change(bytes: &[u8]) -> ConfChange {
    ConfChange::parse_from_bytes(bytes).unwrap()
}

fn wire_size(entry: &Entry) -> u32 {
    entry.compute_size()
}

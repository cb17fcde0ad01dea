#[path = "../../../../../tests/adapters/raft_rs/cluster.rs"]
mod cluster;
#[path = "../../../../../tests/adapters/raft_rs/groups.rs"]
mod groups;
#[path = "../../../../../tests/adapters/raft_rs/import.rs"]
mod import;
#[path = "../../../../../tests/adapters/raft_rs/member.rs"]
mod member;
#[path = "../../../../../tests/adapters/raft_rs/rot.rs"]
mod rot;
#[path = "../../../../../tests/adapters/raft_rs/setup.rs"]
mod setup;
#[path = "../../../../../tests/adapters/raft_rs/single.rs"]
mod single;
#[path = "../../../../../tests/adapters/raft_rs/stored.rs"]
mod stored;

use cairnlog_raft_prost::{self as adapter, Recovered, Storage};
use prost::Message as _;
use raft::prelude::{ConfChange, ConfState, Entry, RawNode};
use setup::{DIR, founders, raw_node};

/// This codec's own, and the other's.
const ARCHIVES: &[&str] = &["raft_rs_prost", "raft_rs"];

fn decode_change(bytes: &[u8]) -> ConfChange {
    ConfChange::decode(bytes).unwrap()
}

fn wire_size(entry: &Entry) -> u32 {
    entry.encoded_len() as u32
}

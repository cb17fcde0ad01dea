mod cluster;
mod member;
mod single;

use cairnlog_raft::raft_rs::Storage;
use raft::prelude::{ConfState, Config, RawNode};

const DIR: &str = "/node";

fn founders() -> ConfState {
    ConfState::from(([1, 2, 3], []))
}

/// Its elections come after exactly `patience` ticks, so that raft-rs draws no random number.
fn raw_node(storage: &Storage, id: u64, patience: usize) -> RawNode<Storage> {
    let config = Config {
        id,
        applied: storage.applied_at_start(),
        heartbeat_tick: 2,
        election_tick: 10,
        min_election_tick: patience,
        max_election_tick: patience + 1,
        max_size_per_msg: 8 << 10,
        ..Config::default()
    };
    RawNode::new(&config, storage.clone(), &slog::Logger::root(slog::Discard, slog::o!())).unwrap()
}

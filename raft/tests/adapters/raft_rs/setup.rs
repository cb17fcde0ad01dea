//! What the tests share, with either codec.

use raft::prelude::Config;

use super::*;

pub(super) const DIR: &str = "/node";

pub(super) fn founders() -> ConfState {
    ConfState::from(([1, 2, 3], []))
}

pub(super) fn raw_node(storage: &Storage, recovered: &Recovered, id: u64) -> RawNode<Storage> {
    let config = Config {
        id,
        applied: recovered.applied,
        heartbeat_tick: 2,
        election_tick: 10,
        max_size_per_msg: 8 << 10,
        ..Config::default()
    };
    RawNode::new(&config, storage.clone(), &slog::Logger::root(slog::Discard, slog::o!())).unwrap()
}

mod cluster;
mod member;
mod single;
mod stored;

use cairnlog_raft::raft_rs::{Recovered, Storage};
use raft::prelude::{ConfState, Config, RawNode};

const DIR: &str = "/node";

fn founders() -> ConfState {
    ConfState::from(([1, 2, 3], []))
}

fn raw_node(storage: &Storage, recovered: &Recovered, id: u64) -> RawNode<Storage> {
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

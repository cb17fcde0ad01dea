//! A sharded key-value store on raft-rs and cairnlog, with its state in redb. Each shard is a Raft
//! group. `docs/guides/raft.md` shows it in use.

mod api;
#[path = "../args.rs"]
mod args;
#[path = "../book.rs"]
#[allow(dead_code, reason = "the other example needs more of it")]
mod book;
mod driver;
#[path = "../http.rs"]
mod http;
#[path = "../launch.rs"]
mod launch;
mod node;
mod peer;
#[path = "../serve.rs"]
mod serve;
mod shard;
mod state;
#[path = "../wire.rs"]
mod wire;

use std::process::ExitCode;

use book::Book;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: cairnlog-shards cluster DIR [PORT]     start nodes 1, 2 and 3, with HTTP from PORT on
       cairnlog-shards node DIR ID [PORT]     start one of them, which runs until its input ends

Without PORT the system chooses.";

fn main() -> ExitCode {
    args::main()
}

//! A replicated key-value store on openraft and cairnlog. `docs/guides/raft.md` shows it in use.

mod api;
mod args;
mod book;
mod heal;
mod http;
mod launch;
mod node;
mod peer;
mod serve;
mod state;
mod wire;

use std::process::ExitCode;

use book::Book;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: cairnlog-kv cluster DIR [PORT]     start nodes 1, 2 and 3, with HTTP from PORT on
       cairnlog-kv node DIR ID [PORT]     start one node, which runs until its input ends

Nodes 1, 2 and 3 found the cluster; any other waits to be added. Without PORT the system chooses.
KEEP_ENTRIES says how many entries a node keeps behind its snapshot, instead of 50.";

fn main() -> ExitCode {
    args::main()
}

//! A replicated key-value store on openraft and cairnlog. `docs/raft.md` shows it in use.

mod api;
mod book;
mod http;
mod launch;
mod node;
mod peer;
mod state;

use std::process::ExitCode;

use book::Book;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;

const USAGE: &str = "\
usage: cairnlog-kv cluster DIR [PORT]     start nodes 1, 2 and 3, with HTTP from PORT on
       cairnlog-kv node DIR ID [PORT]     start one node, which runs until its input ends

Nodes 1, 2 and 3 found the cluster; any other waits to be added. Without PORT the system chooses.";

fn run(args: &[&str]) -> Result<()> {
    let port = |rest: &[&str]| match rest {
        [] => Ok(0),
        [port] => port.parse::<u16>().map_err(|_| Error::from(format!("{port:?} is not a port"))),
        _ => Err(USAGE.into()),
    };
    match args {
        ["cluster", dir, rest @ ..] => launch::cluster(&Book::new(dir), port(rest)?),
        ["node", dir, id, rest @ ..] => {
            let id = id.parse().map_err(|_| format!("{id:?} is not a node's number"))?;
            node::run(Book::new(dir), id, port(rest)?)
        }
        _ => Err(USAGE.into()),
    }
}

fn main() -> ExitCode {
    let args: Result<Vec<_>, _> =
        std::env::args_os().skip(1).map(|arg| arg.into_string()).collect();
    let args = args.map_err(|arg| Error::from(format!("{arg:?} is not UTF-8")));
    match args.and_then(|args| run(&Vec::from_iter(args.iter().map(String::as_str)))) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error}");
            ExitCode::FAILURE
        }
    }
}

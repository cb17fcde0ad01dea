//! The command line.

use std::process::ExitCode;

use crate::{Book, Error, Result, USAGE, launch, node};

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

pub(crate) fn main() -> ExitCode {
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

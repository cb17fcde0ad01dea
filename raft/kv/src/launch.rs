//! Starts the founders as three processes.

use std::process::{Command, Stdio};
use std::thread;

use crate::node::FOUNDERS;
use crate::{Book, Result};

/// Runs until all have stopped. They stop when this does, since their input then ends.
pub(crate) fn cluster(book: &Book, first_port: u16) -> Result<()> {
    let mut children = Vec::new();
    for (id, offset) in FOUNDERS.into_iter().zip(0..) {
        let port = if first_port == 0 { Some(0) } else { first_port.checked_add(offset) };
        let port = port.ok_or("the port leaves no room for three nodes")?;
        let mut command = Command::new(std::env::current_exe()?);
        command.arg("node").arg(&book.dir).args([id.to_string(), port.to_string()]);
        children.push((id, command.stdin(Stdio::piped()).spawn()?));
    }
    thread::scope(|scope| {
        for (id, mut child) in children {
            scope.spawn(move || {
                let _lifeline = child.stdin.take();
                let Ok(status) = child.wait() else { return };
                // One that exits by itself has withdrawn, or never had the store.
                if status.code().is_none() {
                    book.withdraw(id);
                }
                eprintln!("node {id} has stopped: {status}");
            });
        }
    });
    Err("no node is left".into())
}

//! Runs a test's other half in a process of its own, by starting this program again.

use std::io::{BufRead, BufReader, Write};
use std::process::{self, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

const ARGUMENTS: &str = "CAIRNLOG_TEST_CHILD";
/// Turns a hang into a failure. It is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(180);

/// The arguments, if this is a child.
pub(crate) fn arguments() -> Option<Vec<String>> {
    std::env::var(ARGUMENTS).ok().map(|all| all.split('\n').map(String::from).collect())
}

/// Runs `test` in a process of its own, and fails if that hangs.
#[track_caller]
pub(crate) fn alone(test: impl FnOnce()) {
    if arguments().is_some() {
        test();
        return println!("the child has passed");
    }
    let child = Child::start(&[]);
    child.expect("the child has passed");
    assert!(child.succeeds());
}

/// Killed when it is dropped.
pub(crate) struct Child {
    process: process::Child,
    lines: Receiver<String>,
}

impl Child {
    /// Runs the calling test again, with [`arguments`].
    pub(crate) fn start(arguments: &[&str]) -> Self {
        let test = std::thread::current().name().unwrap().to_owned();
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([&test, "--exact", "--nocapture", "--quiet"])
            .env(ARGUMENTS, arguments.join("\n"));
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (send, lines)) =
            (BufReader::new(process.stdout.take().unwrap()), mpsc::channel());
        std::thread::spawn(move || {
            output.lines().map_while(Result::ok).try_for_each(|line| send.send(line))
        });
        Self { process, lines }
    }

    /// Waits for a line with `text` in it, and gives what follows that.
    #[track_caller]
    pub(crate) fn expect(&self, text: &str) -> String {
        let mut skipped = Vec::new();
        while let Ok(line) = self.lines.recv_timeout(PATIENCE) {
            match line.split_once(text) {
                Some((_, rest)) => return rest.trim().to_owned(),
                None => skipped.push(line),
            }
        }
        panic!("no {text:?} in {skipped:#?}");
    }

    pub(crate) fn say(&mut self, line: &str) {
        writeln!(self.process.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    pub(crate) fn terminate(&self) {
        kill_process(Pid::from_child(&self.process), Signal::TERM).unwrap();
    }

    pub(crate) fn succeeds(mut self) -> bool {
        self.process.wait().unwrap().success()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

//! A shell in an empty directory, with the program on its path.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_cairnlog");
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Shell(TempDir);

impl Shell {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// With a store `s` of the records 1 to `last`, in small segments.
    pub(crate) fn with_log(last: u64) -> Self {
        let shell = Self::new();
        shell.ok(&format!("seq {last} | cairnlog append s --segment-size 64KiB"));
        shell
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    pub(crate) fn command(&self, script: &str) -> Command {
        let programs = Path::new(PROGRAM).parent().unwrap().display();
        let mut command = Command::new("bash");
        command.args(["-eo", "pipefail", "-c", script]).current_dir(self.0.path());
        command.env("PATH", format!("{programs}:{}", std::env::var("PATH").unwrap()));
        command
    }

    pub(crate) fn run(&self, script: &str) -> Output {
        self.command(script).stdin(Stdio::null()).output().unwrap()
    }

    /// The stdout of a script that succeeds.
    #[track_caller]
    pub(crate) fn bytes(&self, script: &str) -> Vec<u8> {
        let Output { status, stdout, stderr } = self.run(script);
        assert!(status.success(), "{script}: {status}: {}", String::from_utf8_lossy(&stderr));
        stdout
    }

    #[track_caller]
    pub(crate) fn ok(&self, script: &str) -> String {
        String::from_utf8(self.bytes(script)).unwrap()
    }

    #[track_caller]
    pub(crate) fn json(&self, script: &str) -> Value {
        serde_json::from_slice(&self.bytes(script)).unwrap()
    }

    #[track_caller]
    pub(crate) fn info(&self, store: &str) -> Value {
        self.json(&format!("cairnlog info {store} --json"))
    }

    /// Checks the status, and that stderr has all of `words`. Returns stdout.
    #[track_caller]
    pub(crate) fn ends(&self, script: &str, status: i32, words: &[&str]) -> String {
        let output = self.run(script);
        let said = String::from_utf8(output.stderr).unwrap();
        assert_eq!(output.status.code(), Some(status), "{script}: {said}");
        assert_says(&said, words);
        String::from_utf8(output.stdout).unwrap()
    }

    /// Starts the program with pipes at both ends.
    pub(crate) fn start(&self, arguments: &str) -> Running {
        let mut command = self.command(&format!("exec cairnlog {arguments}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (stdout, (sender, lines)) = (child.stdout.take().unwrap(), mpsc::channel());
        let mut printed = BufReader::new(stdout).lines().map_while(Result::ok);
        thread::spawn(move || printed.try_for_each(|line| sender.send(line)));
        Running { child, lines }
    }

    /// The name and the checksum of every file in `dir`.
    pub(crate) fn fingerprint(&self, dir: &str) -> String {
        self.ok(&format!("cd {dir} && find . -type f -exec cksum {{}} + | sort -k3"))
    }

    /// Flips a bit where `marker` stands in a file under `dir`, and returns that file's name.
    pub(crate) fn spoil(&self, dir: &str, marker: &str) -> String {
        let name = self.ok(&format!("grep -rlF '{marker}' {dir}")).trim().to_owned();
        let mut file = File::options().read(true).write(true).open(self.path(&name)).unwrap();
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).unwrap();
        let at = memchr::memmem::find(&bytes, marker.as_bytes()).unwrap();
        file.write_all_at(&[bytes[at] ^ 1], at as u64).unwrap();
        name
    }
}

/// A process, which is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) lines: Receiver<String>,
}

impl Running {
    pub(crate) fn send(&mut self, text: &str) {
        self.child.stdin.as_mut().unwrap().write_all(text.as_bytes()).unwrap();
    }

    #[track_caller]
    pub(crate) fn line(&self) -> String {
        self.lines.recv_timeout(PATIENCE).unwrap()
    }

    /// Closes its stdin and waits for its exit status.
    pub(crate) fn finish(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

#[track_caller]
pub(crate) fn assert_says(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "{word:?} is not in {text:?}");
    }
}

#[track_caller]
pub(crate) fn eventually(mut done: impl FnMut() -> bool) {
    let since = Instant::now();
    while !done() {
        assert!(since.elapsed() < PATIENCE, "it never happened");
        thread::sleep(Duration::from_millis(10));
    }
}

/// What `seq` prints.
pub(crate) fn seq(range: std::ops::RangeInclusive<u64>) -> String {
    range.map(|number| format!("{number}\n")).collect()
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Not through `eprintln!`, which the harness hides.
pub(crate) fn skip(why: &str) {
    std::io::stderr().write_all(format!("skipped: {why}\n").as_bytes()).unwrap();
}

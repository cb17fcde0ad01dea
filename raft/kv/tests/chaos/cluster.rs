use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::PROGRAM;
use crate::client::{Client, until};

/// Gets SIGKILL when it is dropped.
pub(crate) struct Process(pub(crate) Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) running: BTreeMap<u64, Process>,
    pub(crate) keeps_its_log: bool,
    dir: TempDir,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            client: Client::new(dir.path()),
            running: BTreeMap::new(),
            keeps_its_log: false,
            dir,
        }
    }

    pub(crate) fn store(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    /// What the node has written to its standard error, in all its runs.
    pub(crate) fn said(&self, id: u64) -> String {
        fs::read_to_string(self.store(id).with_extension("log")).unwrap_or_default()
    }

    pub(crate) fn start(&mut self, id: u64) {
        self.spawn(id);
        self.await_start(id);
    }

    pub(crate) fn spawn(&mut self, id: u64) {
        let log =
            File::options().create(true).append(true).open(self.store(id).with_extension("log"));
        let mut command = Command::new(PROGRAM);
        command.arg("node").arg(self.dir.path()).arg(id.to_string());
        command.envs(self.keeps_its_log.then_some(("KEEP_ENTRIES", "1000000")));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.unwrap());
        self.running.insert(id, Process(command.spawn().unwrap()));
    }

    pub(crate) fn await_start(&mut self, id: u64) {
        until("the node answers", || {
            self.assert_running();
            self.client.status(id)
        });
    }

    pub(crate) fn assert_running(&mut self) {
        for (id, Process(child)) in &mut self.running {
            assert_eq!(child.try_wait().unwrap(), None, "node {id} has stopped by itself");
        }
    }

    pub(crate) fn kill(&mut self, id: u64) {
        self.assert_running();
        // First, since another program may get its ports.
        for door in ["http", "peer"] {
            fs::remove_file(self.store(id).with_extension(door)).unwrap();
        }
        // The sharded example has none.
        _ = fs::remove_file(self.store(id).with_extension("heal"));
        self.running.remove(&id).unwrap();
    }

    pub(crate) fn assert_no_panic(&self) {
        (1..=4).for_each(|id| assert!(!self.said(id).contains("panicked"), "node {id} panicked"));
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for id in (1..=4).filter(|_| std::thread::panicking()) {
            eprintln!(
                "node {id}:\n{}{}",
                self.client.status(id).unwrap_or_default(),
                self.said(id)
            );
        }
    }
}

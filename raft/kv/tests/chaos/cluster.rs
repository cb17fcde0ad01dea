use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use tempfile::TempDir;

use crate::client::{Client, until};

pub(crate) const PROGRAM: &str = env!("CARGO_BIN_EXE_cairnlog-kv");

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
    running: BTreeMap<u64, Process>,
    dir: TempDir,
}

impl Cluster {
    pub(crate) fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self { client: Client::new(dir.path()), running: BTreeMap::new(), dir }
    }

    pub(crate) fn store(&self, id: u64) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    /// What the node has written to its standard error, in all its runs.
    pub(crate) fn said(&self, id: u64) -> String {
        fs::read_to_string(self.store(id).with_extension("log")).unwrap_or_default()
    }

    pub(crate) fn start(&mut self, id: u64) {
        let log =
            File::options().create(true).append(true).open(self.store(id).with_extension("log"));
        let mut command = Command::new(PROGRAM);
        command.arg("node").arg(self.dir.path()).arg(id.to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log.unwrap());
        self.running.insert(id, Process(command.spawn().unwrap()));
        until("the node answers", || {
            self.assert_running();
            self.client.status(id)
        });
    }

    fn assert_running(&mut self) {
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
        self.running.remove(&id).unwrap();
    }

    fn with_role(&self, role: &str) -> u64 {
        let has_it = |&id: &u64| self.client.field(id, "role").is_some_and(|own| own == role);
        until(&format!("there is a {role}"), || self.running.keys().copied().find(has_it))
    }

    pub(crate) fn leader(&self) -> u64 {
        self.with_role("Leader")
    }

    pub(crate) fn follower(&self) -> u64 {
        self.with_role("Follower")
    }

    /// Waits until three sound voters have the same pairs, the last write among them.
    pub(crate) fn converge(&mut self) {
        self.client.insist("PUT", "/keys/last", b"word");
        let voters = format!("[{:?}]", std::collections::BTreeSet::from_iter(self.running.keys()));
        assert_eq!(self.running.len(), 3);
        until("all nodes agree", || {
            self.assert_running();
            let view = |&id| {
                ["health", "voters", "applied", "checksum"].map(|name| self.client.field(id, name))
            };
            let views = Vec::from_iter(self.running.keys().map(view));
            let is_sound = views[0][..2] == [Some("sound".into()), Some(voters.clone())];
            (is_sound && views.iter().all(|view| *view == views[0])).then_some(())
        });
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

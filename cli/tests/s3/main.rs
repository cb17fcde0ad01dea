//! Backups to a real S3 server on loopback. `.ci/s3` installs one and runs these.
//!
//! The program gets an empty environment but for static keys and that server's address.
#![cfg(all(feature = "compression", feature = "encryption", feature = "s3"))]

mod hardships;
mod proxy;
mod server;

use std::io::Write;
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use cairnlog::backup::Backups;
use cairnlog::{Batch, Covers, Options, Store};
use rustix::process::{Pid, Signal, kill_process};
use server::{KEY, SECRET, Server};
use tempfile::TempDir;

const FILE_BYTES: usize = 20_000;

#[track_caller]
fn eventually(mut done: impl FnMut() -> bool) {
    let since = Instant::now();
    while !done() {
        assert!(since.elapsed() < Duration::from_secs(120), "it never happened");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A server, and a directory with the open store `s`.
struct Rig {
    store: Store,
    server: Server,
    dir: TempDir,
}

impl Rig {
    /// The snapshot has `files` files, each of which makes an object.
    fn new(files: u64) -> Option<Self> {
        let Some(server) = Server::start() else {
            // Past the test harness, which would swallow it.
            let test = std::thread::current().name().unwrap_or_default().to_owned();
            let note = format!("skipped {test}: no S3 server; run .ci/s3\n");
            std::io::stderr().write_all(note.as_bytes()).unwrap();
            return None;
        };
        let dir = tempfile::tempdir().unwrap();
        let store = Store::open_blocking(dir.path().join("s"), Options::default()).unwrap();
        let records = (1..=100).fold(Batch::new(), |batch, n| batch.append(&n.to_string()));
        store.journal().write_blocking(records).unwrap();
        let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(1), vec![0; FILE_BYTES]);
        for number in 0..files {
            rng.fill(&mut bytes);
            std::fs::write(pending.dir().join(number.to_string()), &bytes).unwrap();
        }
        pending.persist_blocking(Covers::through(40)).unwrap();
        Some(Self { store, server, dir })
    }

    fn settings(&self) -> [(&'static str, String); 4] {
        [
            ("AWS_ACCESS_KEY_ID", KEY.into()),
            ("AWS_SECRET_ACCESS_KEY", SECRET.into()),
            ("AWS_ENDPOINT_URL", self.server.endpoint()),
            ("CAIRNLOG_S3_LEASE_SECONDS", "4".into()),
        ]
    }

    fn backups(&self, prefix: &str) -> Backups {
        Backups::s3(&format!("s3://vault/{prefix}"), self.settings()).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cairnlog"));
        command.env_clear().envs(self.settings()).current_dir(self.dir.path());
        command
            .arg("backup")
            .args(arguments.split(' '))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        command
    }

    #[track_caller]
    fn ok(&self, arguments: &str) -> String {
        let output = self.command(arguments).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    /// Starts a slow backup, and waits until a part of it has arrived.
    fn uploading(&self, prefix: &str) -> Running {
        // It must outlast every delete.
        assert!(self.server.put(&format!("{prefix}/objects/stray"), "x"));
        let arguments = format!("create s --to s3://vault/{prefix} --rate-limit 200KB");
        let running = Running(Some(self.command(&arguments).spawn().unwrap()));
        eventually(|| self.server.list(&format!("{prefix}/objects")).len() > 5);
        running
    }

    #[track_caller]
    fn assert_restores(&self, prefix: &str) {
        let to = format!("restored-{}", fastrand::u64(..));
        self.ok(&format!("restore s3://vault/{prefix} --to {to}"));
        let restored = Store::open_blocking(self.dir.path().join(to), Options::default()).unwrap();
        let [ours, theirs] = [&self.store, &restored].map(|store| {
            let recovered = store.recover_blocking().unwrap();
            (
                recovered.snapshot.unwrap().hash(),
                Vec::from_iter(recovered.replay.map(Result::unwrap)),
            )
        });
        assert!(ours == theirs);
    }
}

struct Running(Option<Child>);

impl Running {
    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    fn finish(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            _ = child.kill();
            _ = child.wait();
        }
    }
}

/// Checks for one sentence with `words`, and without a credential.
#[track_caller]
fn assert_fails(output: Output, status: i32, words: &str) {
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!((output.status.code(), said.lines().count()), (Some(status), 1), "{said}");
    assert!(said.contains(words) && !said.contains("test-"), "{said}");
}

#[test]
fn more_objects_than_one_page_are_reused_restored_and_deleted() {
    let Some(rig) = Rig::new(1100) else { return };
    let long = Vec::from_iter((0..9 << 20).map(|at: u32| (at % 251) as u8));
    rig.store.journal().append_blocking(&long).unwrap();
    let backups = rig.backups("a b/ü%");
    // On no executor of tokio's.
    let first = futures_lite::future::block_on(backups.create(&rig.store)).unwrap();
    let second = backups.create_blocking(&rig.store).unwrap();
    assert!(second.bytes_sent * 100 < first.bytes_sent, "{second:?}");
    assert_eq!(backups.delete_blocking(first.backup.id).unwrap().bytes_freed, 0);
    assert!(!format!("{backups:?}").contains("test-"));

    let to = rig.dir.path().join("restored");
    backups.restore_blocking(second.backup.id, &to, Options::default()).unwrap();
    let restored = Store::open_blocking(to, Options::default()).unwrap();
    assert!(restored.journal().get(101).unwrap().data() == &long);
    assert_eq!(restored.recover_blocking().unwrap().snapshot.unwrap().files().len(), 1100);

    assert_eq!(backups.keep_newest_blocking(0).unwrap().bytes_freed, second.backup.size);
    assert_eq!(backups.create_blocking(&rig.store).unwrap().bytes_sent, first.bytes_sent);
}

#[test]
fn wrong_credentials_and_bad_objects_get_one_sentence() {
    let Some(rig) = Rig::new(3) else { return };
    let run = |arguments: &str| rig.command(arguments).output().unwrap();
    for name in ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"] {
        for arguments in ["create s --to s3://vault/p", "restore s3://vault/p --to r"] {
            let output = rig.command(arguments).env(name, "test-wrong").output().unwrap();
            assert_fails(output, 1, "refuses the credentials");
        }
    }
    assert_fails(run("list s3://absent/p"), 1, "has no such bucket");
    assert_fails(run("restore s3://vault/p --to r"), 1, "there is no backup in s3://vault/p");

    rig.ok("create s --to s3://vault/p");
    // A prefix that only starts alike is another location.
    rig.ok("create s --to s3://vault/p2");
    assert_eq!(rig.ok("list s3://vault/p").lines().count(), 1);
    let object = rig.server.list("p/objects").remove(0);
    assert!(rig.server.put(&object, "altered"));
    assert_fails(run("verify s3://vault/p"), 3, &object);
    rig.server.remove(&object);
    assert_fails(run("restore s3://vault/p --to r"), 3, &object);
    assert!(!rig.dir.path().join("r").exists());
    rig.assert_restores("p2");
}

#[test]
fn killing_the_backup_or_the_server_in_mid_upload_lists_nothing_and_wastes_little() {
    let Some(mut rig) = Rig::new(60) else { return };
    drop(rig.uploading("killed"));
    let uploading = rig.uploading("orphaned");
    rig.server.kill();
    assert_fails(uploading.finish(), 1, "no answer from http://127.0.0.1");
    rig.server.revive();

    for prefix in ["killed", "orphaned"] {
        assert_eq!(rig.ok(&format!("list s3://vault/{prefix}")), "");
        let created = rig.backups(prefix).create_blocking(&rig.store).unwrap();
        assert!(created.bytes_sent < created.backup.size - 2 * FILE_BYTES as u64);
        rig.assert_restores(prefix);
        // The dead backup's claim runs out.
        eventually(|| rig.backups(prefix).keep_newest_blocking(0).unwrap().postponed.is_none());
        assert_eq!(
            rig.server.list(&format!("{prefix}/objects")),
            [format!("{prefix}/objects/stray")]
        );
    }
}

#[test]
fn a_delete_spares_a_backup_in_progress_and_fails_one_that_it_took_for_dead() {
    let Some(rig) = Rig::new(70) else { return };
    let (backups, uploading) = (rig.backups("live"), rig.uploading("live"));
    // For longer than a claim would last without its pulse.
    while rig.server.list("live/objects").len() < 60 {
        assert!(backups.keep_newest_blocking(0).unwrap().postponed.is_some());
        std::thread::sleep(Duration::from_millis(200));
    }
    assert!(uploading.finish().status.success());
    rig.assert_restores("live");

    let (backups, uploading) = (rig.backups("stalled"), rig.uploading("stalled"));
    uploading.signal(Signal::STOP);
    eventually(|| backups.keep_newest_blocking(0).unwrap().bytes_freed > 0);
    uploading.signal(Signal::CONT);
    assert_fails(uploading.finish(), 1, "stalled for so long");
    assert_eq!(backups.list_blocking().unwrap(), []);
}

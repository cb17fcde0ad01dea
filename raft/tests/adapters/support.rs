use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use cairnlog::sim::{Fault, Sim};
use cairnlog::{Chunk, Disk, Progress, Received, Result, Snapshot, Store, StoreSet};
use cairnlog_disk::Open;
use cairnlog_raft::Groups;

pub(crate) fn seeds(usual: u64) -> Range<u64> {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    number("SEED").map_or(0..number("SEEDS").unwrap_or(usual), |seed| seed..seed + 1)
}

/// Names the seed of a failing test.
pub(crate) struct Seed(pub(crate) u64);

impl Drop for Seed {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("replay with SEED={}", self.0);
        }
    }
}

/// A store with small segments and next to no cache, so that short logs roll and are read back.
pub(crate) fn open(disk: &Disk, dir: &str) -> Result<Store> {
    let options = cairnlog_raft::options().disk(disk.clone()).scrub_interval(None);
    crate::site::open(home(dir), options.segment_size(64 << 10).cache_bytes(4 << 10))
}

/// A node's groups, in a set with so small a shared journal that records are moved often.
pub(crate) fn open_groups(disk: &Disk) -> Result<Groups> {
    let options = cairnlog_raft::options().disk(disk.clone()).scrub_interval(None);
    let of_set = cairnlog::sim::tiny_shared_size(options.clone(), 256 << 10);
    Groups::open_blocking(&StoreSet::open_blocking("/groups", of_set)?, "tests", options)
}

/// Runs `attempt` with each number in turn, until it says that it got through. It cuts the power at
/// that operation.
pub(crate) fn at_each_operation(mut attempt: impl FnMut(u64) -> bool) {
    let operations = (0..).take_while(|&operation| !attempt(operation)).count();
    assert!(operations > 1, "there was nothing to interrupt");
}

/// Cuts the power at an operation of `work`, or after it. Says whether it succeeded.
pub(crate) fn interrupted<T, E>(
    sim: &Sim,
    operation: u64,
    work: impl FnOnce() -> Result<T, E>,
) -> bool {
    sim.fault_at(operation, Fault::PowerCut);
    let succeeded = work().is_ok();
    sim.clear_faults();
    sim.power_cut();
    succeeded
}

/// Where the store of the node in `dir` has its files.
pub(crate) fn home(dir: impl AsRef<Path>) -> PathBuf {
    dir.as_ref().join(if crate::rerun::is_as_member() { "stores/node" } else { "" })
}

/// Writes a state, which is one number, with no sync.
pub(crate) fn save(disk: &Disk, dir: &Path, state: u64) -> io::Result<()> {
    disk.open(&dir.join("state"), Open::CREATE_NEW)?.write_all_at(&state.to_le_bytes(), 0)
}

pub(crate) fn load(disk: &Disk, snapshot: &Snapshot) -> io::Result<u64> {
    let mut bytes = [0; 8];
    let file = disk.open(&snapshot.dir().join("state"), Open::READ)?;
    assert_eq!(file.read_full_at(&mut bytes, 0)?, 8);
    Ok(u64::from_le_bytes(bytes))
}

/// A state that depends on all that went into it, and on the order.
pub(crate) fn mix(state: u64, with: u64) -> u64 {
    (state.rotate_left(23) ^ with).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1)
}

pub(crate) fn chunks_of(snapshot: &Snapshot) -> Result<Vec<Chunk>> {
    let mut reader = snapshot.chunks(4 << 10);
    std::iter::from_fn(|| reader.read_blocking().transpose()).collect()
}

pub(crate) fn receive(store: &Store, chunks: &[Chunk]) -> Result<Received> {
    let mut receiver = store.receiver(Progress::default());
    for chunk in chunks {
        receiver.accept_blocking(chunk.clone())?;
    }
    receiver.finish_blocking()
}

/// Deletes the state from each snapshot in a simulated store.
pub(crate) fn spoil_snapshots(sim: &Sim, dir: &str) {
    let mut files = sim.files(home(dir).join("snapshots")).unwrap();
    files.retain(|file| file.ends_with("data/state"));
    assert!(!files.is_empty());
    files.iter().for_each(|file| sim.remove(file).unwrap());
}

fn archive(adapter: &str, version: impl std::fmt::Display) -> String {
    format!("{}/tests/adapters/{adapter}/v{version}.tar.gz", env!("CARGO_MANIFEST_DIR"))
}

/// Archives all files of a machine, as what `adapter` stores in this release's format.
pub(crate) fn pack(sim: &Sim, adapter: &str) {
    let (archive, scratch) =
        (archive(adapter, cairnlog::FORMAT_VERSION), tempfile::tempdir().unwrap());
    assert!(!Path::new(&archive).exists(), "{archive} must never change");
    for file in sim.files("/").unwrap() {
        let to = scratch.path().join(file.strip_prefix("/").unwrap());
        fs::create_dir_all(to.parent().unwrap()).unwrap();
        fs::write(to, sim.read(file).unwrap()).unwrap();
    }
    let mut tar = Command::new("tar");
    tar.args(["--sort=name", "--mtime=@0", "--owner=0", "--group=0", "--numeric-owner", "-czf"]);
    assert!(tar.arg(archive).arg("-C").arg(scratch.path()).arg(".").status().unwrap().success());
}

/// A machine with the files that [`pack`] archived in format `version`.
pub(crate) fn unpack(adapter: &str, version: u32) -> Sim {
    let (sim, scratch) = (Sim::new(0), tempfile::tempdir().unwrap());
    let mut tar = Command::new("tar");
    let tar = tar.args(["-xvzf", &archive(adapter, version), "-C"]).arg(scratch.path());
    let listed = tar.output().unwrap();
    assert!(listed.status.success(), "{listed:?}");
    for name in str::from_utf8(&listed.stdout).unwrap().lines().filter(|it| !it.ends_with('/')) {
        let bytes = fs::read(scratch.path().join(name)).unwrap();
        sim.write(name.trim_start_matches('.'), bytes).unwrap();
    }
    sim
}

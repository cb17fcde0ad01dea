//! Snapshots on the simulated disk.

use std::path::Path;

use cairnlog_disk::Open;
use cairnlog_disk::internal::SimExt;
use cairnlog_disk::sim::Sim;
use cairnlog_snapshot::{
    Covers, Disk, Options, Persisted, Received, Result, Sent, Snapshot, Snapshots,
};
use futures_lite::future::zip;

use crate::pipe::pipe;
use crate::support::{noise, quiet};

/// How many seeds each history runs with. `SEEDS=1000` makes a long run.
pub(crate) fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(3, |seeds| seeds.parse().unwrap())
}

/// Opens `dir` in a new process.
pub(crate) fn open(sim: &Sim, dir: &str) -> (Disk, Snapshots) {
    let disk = sim.process();
    let snapshots =
        Snapshots::open_blocking(dir, Options::default().keep(1).disk(disk.clone())).unwrap();
    (disk, snapshots)
}

pub(crate) fn write(disk: &Disk, path: &Path, bytes: &[u8]) -> Result<()> {
    Ok(disk.open(path, Open::CREATE_NEW)?.write_all_at(bytes, 0)?)
}

/// Takes a snapshot with `len` new bytes, and a file that it shares with the latest.
pub(crate) fn take(disk: &Disk, node: &Snapshots, index: u64, len: usize) -> Result<Snapshot> {
    let pending = node.begin_blocking()?;
    let dir = pending.dir();
    let fill = || {
        match node.latest_sound()? {
            Some(latest) => disk.hard_link(&latest.dir().join("shared"), &dir.join("shared"))?,
            None => write(disk, &dir.join("shared"), &noise(0, 700))?,
        }
        ["a", "a/hollow"].iter().try_for_each(|name| disk.create_dir(&dir.join(name)))?;
        write(disk, &dir.join("a/empty"), b"")?;
        write(disk, &dir.join("a/new"), &noise(index, len))
    };
    if let Err(error) = fill() {
        pending.abort_blocking();
        return Err(error);
    }
    Ok(pending.persist_blocking(Covers::through(index))?.snapshot)
}

pub(crate) fn send(
    disk: &Disk,
    snapshot: &Snapshot,
    to: &Snapshots,
) -> (Result<Sent>, Result<Persisted>) {
    let ((down_in, down_out), (up_in, up_out)) =
        (pipe(1 << 16, usize::MAX), pipe(1 << 16, usize::MAX));
    let receive = to.receive(down_in, up_out, quiet(), Received::persist);
    disk.block_on(zip(snapshot.send(up_in, down_out, quiet()), receive))
}

/// Opens `dir` afresh, checks that each snapshot there is whole, and lists them.
pub(crate) fn audit(sim: &Sim, dir: &str) -> Vec<u64> {
    let (_, node) = open(sim, dir);
    let ids: Vec<_> = node.list().iter().map(|info| info.id()).collect();
    for &id in &ids {
        node.get(id).and_then(|held| held.verify_blocking(quiet())).expect("whole");
    }
    let left = sim.list(format!("{dir}/pending")).unwrap();
    assert!(
        left.iter().all(|entry| entry.name.to_str().unwrap().starts_with("receive-")),
        "{left:?}"
    );
    node.close_blocking().unwrap();
    assert_eq!(sim.panicked_tasks(), 0);
    ids.iter().map(|id| id.index()).collect()
}

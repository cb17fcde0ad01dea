//! Manifests and transfers that were edited behind valid checksums.

use std::sync::LazyLock;

use cairnlog_disk::internal::{ConfigExt, SimExt, SimFilesExt};
use cairnlog_disk::sim::{Config, Sim};
use cairnlog_snapshot::internal::SnapshotExt;
use cairnlog_snapshot::internal::{mend_manifest, mend_stream, parse_manifest, stream_of};
use cairnlog_snapshot::{Covers, Options, Progress, Received, Result, Snapshot, Snapshots};

use crate::edit::Script;

const DIR: &str = "/store";
const FILES: [(&str, &str); 4] = [("a/b/x", "abc"), ("a/y", ""), ("c", "de"), ("d", "shared")];

/// A manifest of [`FILES`], and their contents in its order.
static SAMPLE: LazyLock<(Vec<u8>, String)> = LazyLock::new(|| {
    let sim = machine();
    let snapshots = open(&sim);
    let snapshot = take(&sim, &snapshots, 9, &FILES);
    (snapshot.manifest_bytes().to_vec(), FILES.map(|(_, contents)| contents).concat())
});

fn machine() -> Sim {
    let sim = Sim::with(Config::new(0).in_order().patience(10_000));
    sim.set_capacity(Some(16 << 20));
    sim
}

fn open(sim: &Sim) -> Snapshots {
    Snapshots::open_blocking(DIR, Options::default().disk(sim.process())).unwrap()
}

fn take(sim: &Sim, snapshots: &Snapshots, index: u64, files: &[(&str, &str)]) -> Snapshot {
    let pending = snapshots.begin_blocking().unwrap();
    files.iter().for_each(|(name, bytes)| sim.write(pending.dir().join(name), bytes).unwrap());
    pending.persist_blocking(Covers::through(index).with_metadata("members")).unwrap().snapshot
}

fn edited_manifest(script: Script<'_>) -> Vec<u8> {
    let mut manifest = SAMPLE.0.clone();
    script.edit_all(&mut manifest);
    mend_manifest(&mut manifest);
    manifest
}

/// Parses a manifest and, if that accepts it, opens, checks and restores its snapshot.
pub fn manifest(bytes: &[u8]) {
    let manifest = edited_manifest(Script(bytes));
    let Ok(id) = parse_manifest(&manifest) else { return };
    let (sim, dir) = (machine(), format!("{DIR}/snapshots/{id}"));
    sim.write(format!("{dir}/manifest"), manifest).unwrap();
    FILES.iter().for_each(|(name, bytes)| sim.write(format!("{dir}/data/{name}"), bytes).unwrap());
    let snapshots = open(&sim);
    let damage = snapshots.find_damage_blocking(id, Progress::default()).unwrap();
    match snapshots.get(id) {
        Ok(snapshot) => {
            assert!(damage.is_empty(), "a damaged snapshot is handed out");
            snapshot.restore_into_blocking("/copy", |_| false, Progress::default()).unwrap();
        }
        Err(_) => drop(snapshots.quarantine_blocking(id).unwrap()),
    }
    snapshots.close_blocking().unwrap();
    assert_eq!(sim.panicked_tasks(), 0);
}

/// Receives a stream whose manifest or whose frames were edited, and then the sound one.
pub fn receiver(bytes: &[u8]) {
    let mut script = Script(bytes);
    let (flags, (manifest, data)) = (script.byte(), &*SAMPLE);
    let chunk_size = 1 + 5 * usize::from(flags >> 1);
    let sound = stream_of(manifest, data.as_bytes(), chunk_size.max(64));
    let mut stream = sound.clone();
    if flags & 1 == 0 {
        stream = stream_of(&edited_manifest(script), data.as_bytes(), chunk_size);
    } else {
        script.edit_all(&mut stream);
        mend_stream(&mut stream);
    }
    let sim = machine();
    let snapshots = open(&sim);
    let held = take(&sim, &snapshots, 1, &FILES[3..]);
    let before = sim.digest(held.dir()).unwrap();
    let receive = |stream: &[u8]| -> Result<()> {
        let quiet = Progress::default();
        let persisted = snapshots.receive_blocking(stream, Vec::new(), quiet, Received::persist)?;
        persisted.snapshot.verify_blocking(Progress::default()).expect("it persisted damage");
        Ok(())
    };
    _ = receive(&stream);
    receive(&sound).expect("a bad transfer has spoilt the next");
    assert_eq!(sim.digest(held.dir()).unwrap(), before, "a held snapshot has changed");
    assert_eq!(sim.list("/").unwrap().len(), 1, "something was written outside the store");
    snapshots.close_blocking().unwrap();
    assert_eq!(sim.panicked_tasks(), 0);
}

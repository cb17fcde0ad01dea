//! Writes an archive in this release's format. The simulated disk supplies the crashes.

use std::fs;
use std::ops::RangeInclusive;
use std::path::Path;
use std::process::Command;

use cairnlog::backup::Backups;
use cairnlog::sim::{Effect, Fault, OpKind, Rule, Sim};
use cairnlog::{
    Batch, CommitBy, Covers, Disk, Entry, FORMAT_VERSION, Options, Progress, Result, Store,
};

use super::{data, tree};

fn open(disk: &Disk, dir: &str, options: Options) -> Result<Store> {
    Store::open_blocking(dir, options.segment_size(64 << 10).disk(disk.clone()))
}

pub(crate) fn replica() -> Options {
    Options::default().label("fixture").commit_by(CommitBy::Caller)
}

pub(crate) fn append(store: &Store, indexes: RangeInclusive<u64>, term: u64) -> Result<()> {
    let positions = store.journal().commit_by() == CommitBy::Caller;
    for some in indexes.collect::<Vec<_>>().chunks(3) {
        let mut batch = Batch::new();
        for &index in some {
            let data = data(index, term);
            let entry = Entry::new(&data).term(term);
            batch.push(if positions { entry.position(index * 10) } else { entry });
        }
        store.journal().write_blocking(batch)?;
    }
    Ok(())
}

pub(crate) fn snapshot(store: &Store, disk: &Disk, position: u64) -> Result<()> {
    store.journal().advance_commit(position / 10 + 1)?;
    let pending = store.recover_blocking()?.snapshotter.begin_blocking()?;
    for (name, bytes) in tree(position) {
        match name.strip_suffix('/') {
            Some(name) => disk.create_dir(&pending.dir().join(name))?,
            None => disk.write_new(&pending.dir().join(name), bytes)?,
        }
    }
    let covers = Covers::processed_through(position).with_last_written(position + 10);
    pending.persist_blocking(covers.with_metadata("members")).map(drop)
}

fn full(disk: &Disk) -> Result<Store> {
    let store = open(disk, "/full", replica())?;
    let write = |batch| store.journal().write_blocking(batch);
    append(&store, 1..=215, 1)?;
    snapshot(&store, disk, 1000)?;
    write(Batch::new().set_value("vote", "first").set_value("empty", "").set_value("gone", "x"))?;
    write(Batch::new().hold_from("exporter", 150).hold_from("gone", 120).truncate_after(200))?;
    write(Batch::new().remove_value("gone").release_hold("gone"))?;
    append(&store, 201..=229, 2)?;
    snapshot(&store, disk, 2200)?;
    write(Batch::new().append(Entry::new(&data(230, 2)).position(2300)).checkpoint("day"))?;
    append(&store, 231..=250, 2)?;
    write(Batch::new().set_value("vote", "second").commit_through(240))?;
    Ok(store)
}

fn crashed(sim: &Sim) -> Result<()> {
    let store = open(&sim.process(), "/crashed", Options::default())?;
    append(&store, 1..=100, 1)?;
    sim.run_until_idle();
    sim.inject(Rule::new(Fault::Kill).on(OpKind::Write).path(".seg").effect(Effect::All));
    store.journal().append_blocking(&[1; 2000]).expect_err("killed");
    // One sector of that write did not arrive.
    for path in sim.files("/crashed")? {
        if let Some(at) = sim.read(&path)?.chunks(512).position(|sector| sector == [1; 512]) {
            sim.write_at(path, &[0; 512], at as u64 * 512)?;
        }
    }
    Ok(())
}

/// Killed once the snapshot is in place, before the log is reset.
fn installing(sim: &Sim, chunks: &[u8]) -> Result<()> {
    let store = open(&sim.process(), "/installing", replica())?;
    append(&store, 1..=10, 1)?;
    store.journal().write_blocking(Batch::new().hold_from("exporter", 3))?;
    let kill = Rule::new(Fault::Kill).on(OpKind::SyncDir).path("/installing/snapshots");
    sim.inject(kill.effect(Effect::All));
    let install =
        |received| store.install(received, Batch::new().set_value("vote", "with the install"));
    store
        .receive_with_blocking(chunks, std::io::sink(), Progress::default(), install)
        .expect_err("killed");
    Ok(())
}

fn copy_out(sim: &Sim, from: &Path, to: &Path) -> Result<()> {
    let Ok(entries) = sim.list(from) else { return Ok(fs::write(to, sim.read(from)?)?) };
    fs::create_dir_all(to)?;
    entries
        .iter()
        .try_for_each(|entry| copy_out(sim, &from.join(&entry.name), &to.join(&entry.name)))
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> Result<()> {
    let sim = Sim::new(1);
    let disk = sim.process();
    let closed = open(&disk, "/closed", Options::default())?;
    append(&closed, 1..=100, 1)?;
    closed.close_blocking()?;

    let (full, mut chunks) = (full(&disk)?, Vec::new());
    full.latest_snapshot()?.expect("taken").write_to_blocking(&mut chunks, Progress::default())?;
    full.close_blocking()?;
    // From a reader, so that the checkpoint stays open.
    let reader = open(&disk, "/full", Options::default().read_only(true))?;
    Backups::on_disk(disk.clone(), "/backups").create_at_blocking(&reader, 2300)?;
    sim.write("/chunks", &chunks)?;
    crashed(&sim)?;
    installing(&sim, &chunks)?;
    pack(&sim, &format!("tests/compatibility/v{FORMAT_VERSION}.tar.gz"))
}

/// Archives all files of a machine.
pub(crate) fn pack(sim: &Sim, archive: &str) -> Result<()> {
    assert!(!Path::new(archive).exists(), "{archive} must never change");
    let scratch = tempfile::tempdir()?;
    copy_out(sim, Path::new("/"), scratch.path())?;
    let mut tar = Command::new("tar");
    tar.args([
        "--sort=name",
        "--mtime=@0",
        "--owner=0",
        "--group=0",
        "--numeric-owner",
        "-czf",
        archive,
    ]);
    assert!(tar.arg("-C").arg(scratch.path()).arg(".").status()?.success());
    Ok(())
}

//! A restore that is interrupted goes on from what it has fetched.

use cairnlog::backup::Point;
use cairnlog::sim::{Fault, OpKind, Rule, Sim};
use cairnlog::{Batch, Covers, ErrorKind, Options, Store};

use crate::support::*;

fn roomy() -> Options {
    options().segment_size(16 << 20)
}

fn fetched(sim: &Sim) -> u64 {
    let log = sim.take_log().into_iter();
    log.filter(|op| op.kind == OpKind::Read && op.path.starts_with(VAULT))
        .map(|op| op.range.end - op.range.start)
        .sum()
}

/// Interrupts a restore of the latest near its end, and has another finish it.
fn assert_resumes(node: &Node, reads: u64) {
    for fault in [Fault::EIO, Fault::Kill] {
        let sim = node.sim.fork(1);
        let restore = || {
            let process = sim.process();
            let backups = cairnlog::backup::Backups::on_disk(process.clone(), VAULT);
            backups.restore_to_blocking(Point::Latest, "/copy", roomy().disk(process))
        };
        sim.start_log();
        sim.inject(Rule::new(fault).on(OpKind::Read).path(VAULT).nth(reads).times(u64::MAX));
        let error = restore().unwrap_err();
        assert!(fault == Fault::Kill || error.to_string().contains("will go on"), "{error}");
        assert!(error.kind() == ErrorKind::Io || fault == Fault::Kill);
        sim.clear_faults();
        let first = fetched(&sim);
        sim.start_log();
        restore().unwrap();
        let second = fetched(&sim);
        assert!(second < first * 2 / 3, "{first} bytes, and then {second}");

        let restored = Store::open_blocking("/copy", roomy().disk(sim.process())).unwrap();
        let [ours, theirs] = [&node.store, &restored].map(|store| {
            let snapshot = store.latest_snapshot().unwrap().map(|it| it.hash());
            (
                snapshot,
                store.journal().values(),
                Vec::from_iter(store.journal().reader(..).map(Result::unwrap)),
            )
        });
        assert!(ours == theirs && sim.list("/").unwrap().len() == 3);
    }
}

fn append(node: &Node, seed: u64) {
    node.write(Batch::new().append(&noise(seed, MIB + 1)).set_value("seed", seed.to_string()));
}

#[test]
fn within_the_log() {
    let node = Node::with_log(roomy(), 0);
    (0..64).for_each(|seed| append(&node, seed));
    node.back_up();
    assert_resumes(&node, objects(&node.sim).len() as u64);
}

#[test]
fn within_the_snapshot() {
    let node = Node::with_log(roomy(), 1);
    let file = |dir: &std::path::Path, seed: u64| {
        write_file(&node.disk, &dir.join(seed.to_string()), &noise(seed, MIB))
    };
    node.snapshot_with(Covers::through(1), |dir| {
        (0..30).try_for_each(|seed| file(dir, seed)).unwrap()
    });
    node.back_up();
    assert_resumes(&node, 31);
}

#[test]
fn within_the_archive() {
    let node = Node::with_log(roomy(), 0);
    let archiver = node.archive();
    for seed in 0..26 {
        append(&node, seed);
        archiver.flush_blocking().unwrap();
    }
    archiver.stop_blocking().unwrap();
    assert_resumes(&node, 26);
}

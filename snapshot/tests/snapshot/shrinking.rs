//! Deleting beside commits.

use std::time::Duration;

use cairnlog_disk::Open;
use cairnlog_disk::sim::{Config, OpKind, Sim};
use cairnlog_snapshot::internal::StoreOptionsExt;
use cairnlog_snapshot::{Covers, Options, Snapshots};

use crate::support::*;

const PAUSE: Duration = Duration::from_millis(10);

#[test]
fn large_file_is_freed_in_steps_beside_commits_unless_another_has_it() {
    let bytes = noise(1, 3 * MIB + 1);
    for case in ["commits", "no commits", "linked", "open"] {
        let sim = Sim::with(Config::new(1).in_order());
        let disk = sim.process();
        let pace = move |_, _| (case != "no commits").then_some(PAUSE);
        let options = Options::default().disk(disk.clone()).paced(pace);
        let snapshots = Snapshots::open_blocking("/s", options).unwrap();
        let pending = snapshots.begin_blocking().unwrap();
        sim.write(pending.dir().join("state"), &bytes).unwrap();
        let snapshot = pending.persist_blocking(Covers::through(1)).unwrap().snapshot;
        let (id, path) = (snapshot.id(), snapshot.dir().join("state"));
        let mut reader = (case == "open").then(|| disk.open(&path, Open::READ).unwrap());
        if case == "linked" {
            disk.hard_link(&path, "/kept".as_ref()).unwrap();
        }
        drop(snapshot);

        sim.start_log();
        let began = disk.now();
        snapshots.delete_blocking(id).unwrap();
        let cuts = sim.take_log().into_iter().filter(|op| op.kind == OpKind::SetLen);
        let lengths = Vec::from_iter(cuts.map(|op| op.range.end as usize));
        if case == "commits" {
            assert_eq!(lengths, [3 * MIB, 2 * MIB, MIB, 0]);
            assert!(disk.now() - began >= 4 * PAUSE);
        } else {
            assert!(lengths.is_empty(), "{case}");
        }
        assert!(disk.list("/s/pending".as_ref()).unwrap().is_empty());
        reader = reader.or_else(|| disk.open("/kept".as_ref(), Open::READ).ok());
        let left = reader.map(|file| file.metadata().unwrap().len as usize);
        assert_eq!(left, ["linked", "open"].contains(&case).then_some(bytes.len()));
    }
}

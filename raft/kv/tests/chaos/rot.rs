//! Bits flip and segments vanish on all three nodes, and nobody steps in.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use cairnlog_raft::cairnlog::{self, Progress};

use crate::client::until;
use crate::cluster::Cluster;
use crate::load::{self, Load};

/// Flips bits in one sealed segment of each node, and deletes the next. No two nodes have the same.
fn spoil(cluster: &Cluster, turn: u64) {
    for id in 1..=3 {
        let segment = |number| cluster.store(id).join(format!("journal/{number:020}.seg"));
        let first = 2 * ((id + turn) % 3) + 1;
        let file = File::options().read(true).write(true).open(segment(first)).unwrap();
        // The header, the first frame's header, and mostly a record's data. A segment may be short.
        for offset in [30, 4096 + 20, 200_000.min(file.metadata().unwrap().len() / 2)] {
            let mut byte = [0];
            file.read_exact_at(&mut byte, offset).unwrap();
            file.write_all_at(&[byte[0] ^ 4], offset).unwrap();
        }
        file.sync_all().unwrap();
        fs::remove_file(segment(first + 1)).unwrap();
    }
}

fn is_sound(cluster: &Cluster, id: u64) -> bool {
    let report =
        cairnlog::verify_blocking(cluster.store(id), cairnlog_raft::options(), Progress::default());
    report.is_ok_and(|it| it.is_sound() && it.kept().start == 0)
}

#[test]
fn rot_on_every_node_loses_no_write_and_no_id() {
    let mut cluster = Cluster::new();
    cluster.keeps_its_log = true;
    (1..=3).for_each(|id| cluster.start(id));
    let client = cluster.client.clone();
    let load = Load::start(&client);
    // One key, which keeps the snapshots small.
    let has_sealed_enough = |id| cluster.store(id).join(format!("journal/{:020}.seg", 8)).exists();
    while !(1..=3).all(has_sealed_enough) {
        client.insist("PUT", "/keys/large", &vec![7; 200 << 10]);
    }

    spoil(&cluster, 0);
    for id in 1..=3 {
        until("it has healed while it runs", || {
            cluster.assert_running();
            is_sound(&cluster, id).then_some(())
        });
    }
    load.wait_for(20);

    (1..=3).for_each(|id| cluster.kill(id));
    spoil(&cluster, 1);
    (1..=3).for_each(|id| cluster.spawn(id));
    for id in 1..=3 {
        cluster.await_start(id);
        assert!(cluster.said(id).contains("has healed"));
    }
    load.wait_for(20);

    let acknowledged = load.stop();
    cluster.converge();
    assert!((1..=3).all(|id| is_sound(&cluster, id)));
    load::read_back(&client, &acknowledged);
}

//! The file system stops under a running writer, and loses all that was not synced.

use std::io::Write;
use std::time::Duration;

use crate::volume::Kind::{Ext4, Xfs};
use crate::volume::{Volume, check_log, on_each, records};

/// Feeds a writer in bursts of up to `burst` records until the power is cut, and returns the last
/// index that it acknowledged.
fn append_until_cut(volume: &Volume, arguments: &str, first: u64, burst: u64) -> u64 {
    let mut writer = volume.start(&format!("append {arguments} --ack 2> /dev/null"));
    let mut stdin = writer.child.stdin.take().unwrap();
    std::thread::spawn(move || {
        let (mut rng, mut indexes) = (fastrand::Rng::with_seed(first), first..);
        loop {
            let some = indexes.by_ref().take(rng.u64(1..=burst) as usize);
            let text = String::from_iter(some.map(|index| format!("{index:0200}\n")));
            if stdin.write_all(text.as_bytes()).is_err() {
                return;
            }
            std::thread::sleep(Duration::from_micros(300));
        }
    });
    let mut lines = Vec::from_iter((0..5 + first % 20).map(|_| writer.line()));
    volume.cut_power();
    lines.extend(&writer.lines);
    assert_eq!(writer.finish(), Some(1));
    lines.last().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn nothing_acknowledged_is_lost_when_the_file_system_stops_under_a_writer() {
    let rounds = std::env::var("CAIRNLOG_CUTS").map_or(4, |text| text.parse().unwrap());
    on_each(&[Ext4, Xfs], |volume| {
        for driver in volume.drivers() {
            let mut last = 0;
            for round in 0..rounds {
                if round % 4 == 0 {
                    volume.ok("rm -rf m/store; sync -f m");
                    last = 0;
                }
                let (size, burst) =
                    [("64KiB", 3), ("1MiB", 60), ("64KiB", 60), ("1MiB", 1)][round % 4];
                let arguments = format!("m/store --io {driver} --segment-size {size}");
                let acknowledged = append_until_cut(volume, &arguments, last + 1, burst);
                volume.remount();
                last = check_log(volume, "m/store", 1);
                assert!(last >= acknowledged, "{driver}: {last} of {acknowledged} are left");
            }
        }
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_snapshot_and_its_compaction_outlast_a_stop_that_loses_a_plain_copy() {
    on_each(&[Ext4, Xfs], |volume| {
        volume.ok(&format!(
            "mkdir -p state/tables; seq 100000 > state/tables/one; echo 40 > state/balance
             {} | cairnlog append m/store --segment-size 64KiB
             cairnlog snapshot create m/store --from state --index 900
             cairnlog snapshot send m/store | cairnlog snapshot receive m/follower
             cp -r state m/plain",
            records(1, 1000)
        ));
        volume.cut_power();
        volume.remount();
        assert!(!volume.run("diff -r state m/plain").status.success(), "the stop lost nothing");
        for (store, last) in [("store", 1000), ("follower", 900)] {
            volume.ok(&format!(
                "cairnlog snapshot export m/{store} --to {store}; diff -r state {store}"
            ));
            assert_eq!(check_log(volume, &format!("m/{store}"), 901), last);
        }
    });
}

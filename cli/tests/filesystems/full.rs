//! A disk that is really full.

use std::io::Write;

use cairnlog::{Covers, Options, Store};

use crate::shell::{eventually, noise};
use crate::volume::Kind::{Btrfs, Ext4, Overlay, Tmpfs, Xfs};
use crate::volume::{Volume, check_log, on_each, records};

/// Appends from `first` on until the disk is full, and returns the last index acknowledged.
fn append_until_full(volume: &Volume, append: &str, first: u64) -> u64 {
    let script = format!("{append} --ack < <({})", records(first, 1_000_000));
    let acknowledged = volume.ends(&script, 5, &[]);
    acknowledged.lines().last().map_or(first - 1, |line| line.parse().unwrap())
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn with_no_free_space_reads_releases_and_compaction_work_and_then_appends_do() {
    on_each(&[Ext4, Xfs, Tmpfs, Overlay], |volume| {
        for driver in volume.drivers() {
            let append = format!("cairnlog append m/store --io {driver} --segment-size 1MiB");
            volume.ok(&format!(
                "rm -rf m/*; echo 40 > state; {} | {append}
                 cairnlog hold set m/store export --from 1
                 cairnlog snapshot create m/store --from state --index 30000 --exported 30000",
                records(1, 30_000)
            ));
            volume.fill(2 << 20);
            let acknowledged = append_until_full(volume, &append, 30_001);
            volume.fill(0);
            let last = append_until_full(volume, &append, acknowledged + 1);
            volume.fill(0);
            assert!(last > 30_000);
            assert_eq!(check_log(volume, "m/store", 1), last);

            volume.ends("cairnlog compact m/store --up-to 30000", 1, &["export"]);
            volume.ok(&format!("cairnlog hold release m/store export --io {driver}"));
            volume.fill(0);
            volume.ok(&format!("cairnlog compact m/store --up-to 30000 --io {driver}"));
            volume.ok(&format!("{} | {append}", records(last + 1, last + 5000)));
            assert_eq!(check_log(volume, "m/store", 30_001), last + 5000);
        }
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_killed_writers_store_opens_with_no_free_space() {
    on_each(&[Ext4, Xfs, Tmpfs, Overlay], |volume| {
        volume.ok(&format!("{} | cairnlog append m/store --segment-size 1MiB", records(1, 20_000)));
        let mut writer = volume.start("append m/store --ack --segment-size 1MiB");
        writer.send(&volume.ok(&records(20_001, 20_001)));
        assert_eq!(writer.line(), "20001");
        drop(writer);
        volume.fill(0);
        volume.ok("cairnlog compact m/store --up-to 19000 --force");
        volume.ok(&format!("{} | cairnlog append m/store", records(20_002, 20_010)));
        assert_eq!(check_log(volume, "m/store", 19_001), 20_010);
    });
}

/// Space that is allocated is no guarantee there, so less is promised.
#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_full_copy_on_write_file_system_loses_nothing_acknowledged() {
    on_each(&[Btrfs], |volume| {
        let append = "cairnlog append m/store --segment-size 1MiB";
        volume.ok(&format!("{} | {append}", records(1, 1000)));
        volume.fill(4 << 20);
        let acknowledged = append_until_full(volume, append, 1001);
        let last = check_log(volume, "m/store", 1);
        assert!(last >= acknowledged);
        volume.ok(&format!(
            "rm -r m/ballast; sync -f m; {} | {append}",
            records(last + 1, last + 10)
        ));
        assert_eq!(check_log(volume, "m/store", 1), last + 10);
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_snapshot_that_does_not_fit_leaves_pending_clean_again_and_again() {
    on_each(&[Ext4, Xfs, Tmpfs, Overlay], |volume| {
        volume.ok(&format!(
            "mkdir state; for n in 1 2 3 4; do head -c 2M /dev/urandom > state/$n; done
             for store in leader m/store; do {} | cairnlog append $store; done
             cairnlog snapshot create leader --from state --index 90
             cairnlog snapshot send leader > chunks",
            records(1, 100)
        ));
        let take = "cairnlog snapshot create m/store --from state --index 80";
        let receive = "cairnlog snapshot receive m/store < chunks";
        for left in [3 << 20, 0] {
            volume.fill(left);
            for _ in 0..2 {
                volume.ends(take, 5, &[]);
                assert_eq!(volume.ok("find m/store/{pending,snapshots} -mindepth 1"), "");
                volume.ends(receive, 5, &[]);
                assert_eq!(volume.ok("find m/store/{pending,snapshots} -mindepth 1"), "");
            }
        }
        assert_eq!(check_log(volume, "m/store", 1), 100);
        volume.ok(&format!("rm -r m/ballast; sync -f m; {take}; {receive}"));
        assert_eq!(check_log(volume, "m/store", 81), 100);
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_disk_that_fills_in_the_middle_of_a_snapshot_leaves_pending_clean() {
    on_each(&[Ext4, Xfs, Tmpfs, Overlay], |volume| {
        let is_clean = || volume.ok("find m/store/{pending,snapshots} -mindepth 1").is_empty();
        (0..4).for_each(|n| volume.write(&format!("state/{n}"), noise(n, 2 << 20)));
        let chunks = volume.bytes(&format!(
            "for store in leader m/store; do {} | cairnlog append $store; done
             cairnlog snapshot create leader --from state --index 90 > /dev/null
             cairnlog snapshot send leader",
            records(1, 100)
        ));
        let mut receiver = volume.start("snapshot receive m/store 2> /dev/null");
        let (mut stdin, (early, late)) =
            (receiver.child.stdin.take().unwrap(), chunks.split_at(3 << 20));
        stdin.write_all(early).unwrap();
        volume.fill(0);
        _ = stdin.write_all(late);
        drop(stdin);
        assert_eq!(receiver.finish(), Some(5));
        assert!(is_clean());

        volume.ok("rm -r m/ballast; sync -f m");
        let store = Store::open_blocking(volume.path("m/store"), Options::default()).unwrap();
        let pending = store.recover_blocking().unwrap().snapshotter.begin_blocking().unwrap();
        std::fs::write(pending.dir().join("state"), "40").unwrap();
        volume.fill(0);
        let covers = Covers::through(80).with_metadata(noise(0, 512 << 10));
        assert!(pending.persist_blocking(covers).unwrap_err().is_disk_full());
        eventually(is_clean);
        assert!(store.health().is_sound());
        store.close_blocking().unwrap();
        assert_eq!(check_log(volume, "m/store", 1), 100);
    });
}

//! A set on a file system that stops, or is full.

use std::io::Write;

use crate::volume::Kind::{Ext4, Overlay, Tmpfs, Xfs};
use crate::volume::{Volume, check_log, on_each, records};

const MEMBERS: u64 = 8;

/// Feeds a writer, a record for each member in turn, and cuts the power once `lines` are durable.
/// Returns how many it has acknowledged.
fn append_until_cut(volume: &Volume, driver: &str, lasts: Vec<u64>, lines: u64) -> u64 {
    let mut writer =
        volume.start(&format!("append m/set --format jsonl --io {driver} --ack 2> /dev/null"));
    let mut stdin = writer.child.stdin.take().unwrap();
    std::thread::spawn(move || {
        (1..).try_for_each(|turn| {
            let line =
                |(n, last)| format!("{{\"store\":\"{n}\",\"data\":\"{:0200}\"}}\n", last + turn);
            stdin.write_all(String::from_iter(lasts.iter().enumerate().map(line)).as_bytes())
        })
    });
    let mut acknowledged = 0;
    while acknowledged < lines {
        acknowledged = writer.line().parse().unwrap();
    }
    volume.cut_power();
    let last = writer.lines.iter().last().map(|line| line.parse().unwrap());
    assert_eq!(writer.finish(), Some(1));
    last.unwrap_or(acknowledged)
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn no_member_loses_what_was_acknowledged_when_the_file_system_stops_among_moves() {
    let rounds = std::env::var("CAIRNLOG_CUTS").map_or(3, |text| text.parse().unwrap());
    on_each(&[Ext4, Xfs], |volume| {
        for driver in volume.drivers() {
            let (mut lasts, mut rng) = (Vec::new(), fastrand::Rng::with_seed(1));
            for round in 0..rounds {
                if round % 3 == 0 {
                    volume.ok(
                        "rm -rf m/set; sync -f m; cairnlog set create m/set --shared-size 4MiB",
                    );
                    lasts = vec![0; MEMBERS as usize];
                }
                // The shared journal holds about 18,000.
                let acknowledged =
                    append_until_cut(volume, driver, lasts.clone(), rng.u64(9000..27_000));
                volume.remount();
                for (n, last) in (0..).zip(&mut lasts) {
                    let least = *last + (acknowledged + MEMBERS - 1 - n) / MEMBERS;
                    *last = check_log(volume, &format!("m/set --store {n}"), 1);
                    assert!(*last >= least, "{driver}: member {n} has {last} of {least}");
                }
                assert!(round % 3 < 2 || volume.path("m/set/stores/0").exists());
            }
        }
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn on_a_full_disk_members_are_compacted_and_removed_and_then_appends_work() {
    on_each(&[Ext4, Xfs, Tmpfs, Overlay], |volume| {
        for free in ["compact m/set --store old --up-to 50000 --force", "set remove m/set old"] {
            volume.ok(&format!(
                "rm -rf m/*; sync -f m; cairnlog set create m/set --shared-size 4MiB
                 {} | cairnlog append m/set --store old --segment-size 1MiB",
                records(1, 50_000)
            ));
            let append = "cairnlog append m/set --store new";
            volume.fill(2 << 20);
            let printed =
                volume.ends(&format!("{append} --ack < <({})", records(1, 1_000_000)), 5, &[]);
            let last = check_log(volume, "m/set --store new", 1);
            assert_eq!(printed.lines().last(), Some(&*last.to_string()));
            volume.fill(0);
            assert_eq!(check_log(volume, "m/set --store old", 1), 50_000);
            volume.ok(&format!("cairnlog {free}"));
            volume.ok(&format!("{} | {append}", records(last + 1, last + 5000)));
            assert_eq!(check_log(volume, "m/set --store new", 1), last + 5000);
        }
    });
}

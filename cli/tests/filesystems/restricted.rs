//! A read-only mount, and a user with few rights.

use crate::shell::PROGRAM;
use crate::volume::Kind::{Btrfs, Ext4, Overlay, Tmpfs, Xfs};
use crate::volume::{check_log, on_each, records};

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn a_read_only_mount_can_be_read_and_verified_also_after_a_kill() {
    on_each(&[Ext4, Xfs, Btrfs, Tmpfs, Overlay], |volume| {
        volume.ok(&format!(
            "echo 40 > state; {} | cairnlog append m/closed --segment-size 64KiB
             cairnlog snapshot create m/closed --from state --index 10
             cp -r m/closed m/killed",
            records(1, 1000)
        ));
        let mut writer = volume.start("append m/killed --ack");
        writer.send(&volume.ok(&records(1001, 1001)));
        assert_eq!(writer.line(), "1001");
        drop(writer);
        crate::shell::eventually(|| volume.run("mount -o remount,ro m").status.success());
        for (store, last) in [("closed", 1000), ("killed", 1001)] {
            assert_eq!(check_log(volume, &format!("m/{store}"), 11), last);
            volume.ok(&format!(
                "cairnlog snapshot export m/{store} --to {store}; cmp state {store}/state"
            ));
            volume.ends(
                &format!("echo more | cairnlog append m/{store}"),
                1,
                &["Read-only file system"],
            );
        }
        volume.ends("echo first | cairnlog append m/new", 1, &["Read-only file system"]);
    });
}

#[test]
#[ignore = "needs root: run .ci/filesystems"]
fn an_ordinary_user_without_locked_memory_can_do_the_main_job() {
    on_each(&[Ext4, Xfs, Btrfs, Tmpfs, Overlay], |volume| {
        // The user may pass through the directories above the store, but not list or sync them.
        volume
            .ok(&format!("mkdir bin m/home; cp {PROGRAM} bin; chown 65534 m/home; chmod 711 . m"));
        for (number, locked) in [64 << 10, 0].into_iter().enumerate() {
            let job = format!(
                "mkdir m/home/{number}; cd m/home/{number}; seq 50000 > state
                 {} | cairnlog append store --segment-size 64KiB
                 cairnlog snapshot create store --from state --index 100
                 cairnlog snapshot send store | cairnlog snapshot receive follower
                 rm store/journal/watermark; cairnlog repair store --apply",
                records(1, 5000)
            );
            volume.write("job", job);
            volume.ok(&format!(
                "PATH=$PWD/bin:/usr/bin:/bin prlimit --memlock={locked} --nofile=128 \
                 setpriv --reuid 65534 --regid 65534 --clear-groups bash -eo pipefail < job"
            ));
            assert_eq!(check_log(volume, &format!("m/home/{number}/store"), 101), 5000);
        }
    });
}

//! What operators and their tools do to a store.

use std::io::Read;
use std::process::{Child, Stdio};

use serde_json::json;

use crate::shell::{Shell, assert_says, eventually, seq};

/// A `read` whose pipe is full.
fn stalled_read(shell: &Shell, store: &str) -> Child {
    let mut read = shell.command(&format!("exec cairnlog read {store}"));
    let mut child = read.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    child
}

#[test]
fn info_names_the_writer_and_the_readers() {
    for store in ["s", "set --store m"] {
        let shell = Shell::new();
        shell.ok(&format!("cairnlog set create set; seq 200000 | cairnlog append {store} --stateless --segment-size 64KiB"));
        let users = |of| (shell.info(of)["writer"].clone(), shell.info(of)["pinned_by"].clone());
        assert_eq!(users(store), (json!(null), json!([])));
        let reader = stalled_read(&shell, store);
        shell.ok(&format!("cairnlog compact {store} --up-to 190000"));
        let mut writer = shell.start(&format!("append {store} --ack"));
        writer.send("x\n");
        writer.line();
        let (reading, writing) = (reader.id(), writer.child.id());
        for of in [store, store.split(' ').next().unwrap()] {
            assert_eq!(users(of), (json!(writing), json!([reading])));
            let text = shell.ok(&format!("cairnlog info {of}"));
            assert_says(
                &text,
                &[
                    &format!("process {writing}"),
                    &format!("process {reading}, which keeps"),
                    "this command's driver",
                ],
            );
        }
        let output = reader.wait_with_output().unwrap();
        assert!(output.status.success() && output.stdout == seq(2..=200_000).as_bytes());
    }
}

#[test]
fn info_gives_ages_unfinished_snapshots_and_why_the_commit_index_trails() {
    let shell = Shell::with_log(9);
    shell.ok("echo 1 > state; cairnlog snapshot create s --from state --index 4; touch -d '3 hours ago' s/snapshots/*/manifest");
    shell.write("s/pending/take-0123456789abcdef/data/f", "12345");
    assert_says(
        &shell.ok("cairnlog info s"),
        &["3h old", "was being taken, with 5 B", "records 5 to 9 count as committed"],
    );
    assert_eq!(shell.info("s")["unfinished_snapshots"], json!([{"incoming": false, "bytes": 5}]));
    shell.ok("cairnlog set create set; cairnlog set adopt set old --from s; seq 3 | cairnlog append set --store new --stateless");
    let table = shell.ok("cairnlog info set | tail -3 | tr -s ' '");
    assert_says(&table, &["member health", "records 1 to 3 stateless", "records 5 to 9 3h old"]);
}

#[test]
fn a_stalled_read_ends_where_the_log_was_truncated() {
    let shell = Shell::with_log(200_000);
    let reader = stalled_read(&shell, "s");
    shell
        .ok("sleep 0.2; cairnlog truncate s --after 149999; seq 150000 250000 | cairnlog append s");
    let output = reader.wait_with_output().unwrap();
    assert!(output.status.code() == Some(1) && output.stdout == seq(2..=149_999).as_bytes());
    assert_says(&String::from_utf8_lossy(&output.stderr), &["truncated from index 150000"]);
}

#[test]
fn a_long_command_that_gets_a_signal_tidies_up_and_can_be_repeated() {
    let shell = Shell::with_log(9);
    shell.ok("head -c 12M /dev/urandom > state; cairnlog snapshot create s --from state --index 4; mkdir out");
    for (signal, number) in [("TERM", 15), ("INT", 2)] {
        for (command, under_way, place) in [
            ("backup create s --to b --rate-limit 1", "b/lock", "b/backups"),
            ("backup restore b --to out --rate-limit 1", "out/restoring/store", "out"),
            ("bench out --seconds 3000", "out/.cairnlog-probe-*", "out"),
        ] {
            let mut running = shell.start(command);
            eventually(|| shell.run(&format!("ls -d {under_way}")).status.success());
            shell.ok(&format!("kill -{signal} {}", running.child.id()));
            let status = running.child.wait().unwrap();
            assert_eq!(std::os::unix::process::ExitStatusExt::signal(&status), Some(number));
            assert_eq!(shell.ok(&format!("ls -A {place} || true")), "", "{command}");
            shell.ok("cairnlog backup create s --to b");
        }
        shell.ok("cairnlog backup restore b --to out; cairnlog verify out; rm -r b out; mkdir out");
    }
}

#[test]
fn holes_stay_holes_in_snapshots_transfers_restores_and_exports() {
    let shell = Shell::with_log(9);
    shell.ok("mkdir state; echo head > state/a; truncate -s 20M state/a; truncate -s 9000001 state/b; echo tail >> state/b");
    shell.ok("cairnlog snapshot create s --from state --index 4; cairnlog snapshot send s | cairnlog snapshot receive t");
    shell.ok("cairnlog backup create s --to b; cairnlog backup restore b --to r; cairnlog verify t; cairnlog snapshot export r --to out; diff -r state out");
    let taken =
        |dir: &str| shell.ok(&format!("du -sk {dir} | cut -f1")).trim().parse::<u64>().unwrap();
    if taken("state") > 1024 {
        return crate::shell::skip("this file system has no holes");
    }
    ["s/snapshots", "t/snapshots", "r/snapshots", "out"]
        .iter()
        .for_each(|it| assert!(taken(it) < 1024, "{it}"));
}

#[test]
fn a_copy_without_the_empty_directories_is_mended_by_a_repair_or_an_open() {
    let shell = Shell::with_log(9);
    shell.ok("mkdir -p state/inbox/new state/full; echo 7 > state/full/total; cairnlog snapshot create s --from state --index 4");
    for mend in ["cairnlog repair c --apply", "echo x | cairnlog append c"] {
        shell.ok("rm -rf c out; mkdir c; cd s; find . -type f -exec cp --parents -t ../c {} +");
        assert_says(&shell.ends("cairnlog verify c", 3, &[]), &["make the empty directories"]);
        shell.ok(&format!(
            "{mend}; cairnlog verify c; cairnlog snapshot export c --to out; diff -r state out"
        ));
    }
    shell.ok("rm -r c/snapshots/*/data/full");
    assert_says(&shell.ends("cairnlog verify c", 3, &[]), &["lose the state"]);
}

#[test]
fn what_root_makes_belongs_to_the_stores_owner() {
    let shell = Shell::with_log(50_000);
    if !shell.run("chown -R 65534:65534 s").status.success() {
        return crate::shell::skip("giving files away needs root");
    }
    shell.ok("cairnlog set create set; mkdir empty; chown -R 65534:65534 set empty; mkdir -p state/inner; echo 1 > state/inner/f");
    shell.ok("seq 50000 | cairnlog append s --segment-size 64KiB; cairnlog hold set s audit --from 5; cairnlog snapshot create s --from state --index 9");
    shell.ok("echo spoiled | cairnlog append s; cairnlog retain s --size 0; cairnlog backup create s --to b; cairnlog backup restore b --to empty");
    shell.spoil("s/journal", "spoiled");
    shell.ok("cairnlog repair s --apply --accept-loss; cairnlog backup restore b --to set --store m; seq 9 | cairnlog append set --store n; cairnlog retain set --size 0");
    assert_eq!(shell.ok("find s set empty ! -uid 65534 -o ! -gid 65534; find b ! -uid 0"), "");
}

#[test]
fn a_backup_can_end_at_a_checkpoint_by_its_name() {
    let shell = Shell::with_log(3);
    let store =
        cairnlog::Store::open_blocking(shell.path("s"), cairnlog::Options::default()).unwrap();
    store
        .journal()
        .write_blocking(cairnlog::Batch::new().append("4").checkpoint("nightly").append("5"))
        .unwrap();
    drop(store);
    shell.ends(
        "cairnlog backup create s --to b --checkpoint weekly",
        1,
        &["\"weekly\"", "there is none"],
    );
    shell.ok(
        "cairnlog backup create s --to b --checkpoint nightly; cairnlog backup restore b --to r",
    );
    assert_eq!(shell.ok("cairnlog read r"), seq(1..=4));
}

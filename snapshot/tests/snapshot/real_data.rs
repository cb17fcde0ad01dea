//! RocksDB checkpoints, very many files, and a very large one.

use std::fs;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use crate::support::*;

fn run(program: &str, db: &Path, arguments: &str) -> Vec<u8> {
    let mut command = Command::new(program);
    let output =
        command.arg(format!("--db={}", db.display())).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[test]
fn rocksdb_checkpoints_open_with_the_same_contents_and_cost_only_their_new_files() {
    if ["db_bench", "ldb"].iter().any(|tool| Command::new(tool).arg("--version").output().is_err())
    {
        // Past the test harness, which would swallow it.
        return writeln!(std::io::stderr(), "skipped: RocksDB's db_bench and ldb are missing")
            .unwrap();
    }
    let (leader, follower) = (Node::new(), Node::new());
    let db = leader.path("db");
    let tuning = "--value_size=1000 --compression_type=none --write_buffer_size=4000000 \
                  --disable_auto_compactions=1 --level0_slowdown_writes_trigger=99";
    let rounds = ["fillseq,flush --num=20000", "overwrite,flush --num=1000 --use_existing_db=1"];
    for (index, round) in (1..).zip(rounds) {
        run("db_bench", &db, &format!("--benchmarks={round} {tuning}"));
        let hashed_before = leader.stats().bytes_hashed;
        let snapshot = leader.take_with(index, |dir| {
            run("ldb", &db, &format!("checkpoint --checkpoint_dir={}/db", dir.display()));
        });
        let costs = [leader.stats().bytes_hashed - hashed_before, deliver(&snapshot, &follower)];
        assert!(index == 1 || costs.iter().all(|cost| cost * 10 < snapshot.size()), "{costs:?}");

        let (copy, work) =
            (follower.latest().unwrap().unwrap(), follower.path(&format!("work{index}")));
        copy.restore_into_blocking(&work, |name| name.extension() == Some("sst".as_ref()), quiet())
            .unwrap();
        let contents = run("ldb", &work.join("db"), "scan");
        assert!(contents.len() > 20_000_000 && contents == run("ldb", &db, "scan"));
        run("ldb", &work.join("db"), "put key value");
        copy.verify_blocking(quiet()).unwrap();
    }
}

#[test]
#[ignore = "writes and syncs 200,000 files"]
fn a_hundred_thousand_small_files_arrive() {
    let (leader, mut follower) = (Node::new(), Node::new());
    let snapshot = leader.take_with(1, |dir| {
        (0..100).for_each(|n| fs::create_dir(dir.join(n.to_string())).unwrap());
        for n in 0..100_000 {
            fs::write(dir.join(format!("{}/{n}", n % 100)), noise(n, n as usize % 3000)).unwrap();
        }
    });
    deliver(&snapshot, &follower);
    follower.reopen();
    assert_eq!(follower.latest().unwrap().unwrap().files().len(), 100_000);
}

#[test]
#[ignore = "needs over 4 GiB of disk"]
fn a_file_over_4_gib_arrives() {
    let (leader, follower) = (Node::new(), Node::new());
    let snapshot = leader.take_with(1, |dir| {
        let file = fs::File::create(dir.join("large")).unwrap();
        for offset in [0, (1 << 31) - 500, (1 << 32) - 500, (1 << 32) + 3 * MIB as u64] {
            file.write_all_at(&noise(offset, 1000), offset).unwrap();
        }
    });
    assert!(deliver(&snapshot, &follower) > 1 << 32);
}

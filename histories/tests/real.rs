//! The journal on the real file system, under each driver, against the model.
//!
//! `CAIRNLOG_SEEDS=1000` runs that many seeds, and `CAIRNLOG_SEED=7` only that one.

use std::io::Write;

use cairnlog::{Disk, Io};

#[test]
fn random_operations_and_reopens_agree_with_a_vec() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().expect(name));
    let seeds = match number("CAIRNLOG_SEED") {
        Some(seed) => seed..seed + 1,
        None => 0..number("CAIRNLOG_SEEDS").unwrap_or(12),
    };
    for io in [Io::Blocking, Io::Uring, Io::Auto] {
        if let Err(error) = Disk::new(io) {
            // Not `eprintln!`, which the harness hides.
            writeln!(std::io::stderr(), "skipped on {io:?}: {error}").unwrap();
            continue;
        }
        for seed in seeds.clone() {
            let dir = tempfile::tempdir().unwrap();
            let run = || cairnlog_histories::run_on_disk(dir.path(), seed, io);
            let passed = std::panic::catch_unwind(run).is_ok();
            assert!(passed, "failed on {io:?}; replay it with CAIRNLOG_SEED={seed}");
        }
    }
}

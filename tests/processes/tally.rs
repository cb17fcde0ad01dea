//! The README's example, killed and run again.

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/tally.rs"]
mod example;

use cairnlog::{Options, Store};

use crate::child::{self, Child};

#[test]
fn killed_and_run_again_it_reaches_the_state_of_the_whole_file() {
    if let Some(arguments) = child::arguments() {
        return example::run(arguments[0].as_ref(), arguments[1].as_ref()).unwrap();
    }
    let scratch = tempfile::tempdir().unwrap();
    let (file, dir) = (scratch.path().join("input"), scratch.path().join("store"));
    let line = |n: usize| format!("line {n} {}\r\n\n", "x".repeat(900 + n % 200));
    let text = [(0..72_000).map(line).collect::<String>().as_bytes(), b"\xff last"].concat();
    std::fs::write(&file, &text).unwrap();
    let start = || Child::start(&[file.to_str().unwrap(), dir.to_str().unwrap()]);

    let first = start();
    let snapshotted: u64 = first.expect("snapshot   ").split('-').next().unwrap().parse().unwrap();
    let look = || Store::open_blocking(&dir, Options::default().read_only(true)).unwrap();
    let mut records = look().journal().follow(snapshotted + 1);
    // Whether it gives a record or is overtaken, the log has gone on past the snapshot.
    records.recv_blocking();
    drop((records, first));

    let state = format!(
        "144001 lines, 216002 words, {} bytes, checksum {:08x}",
        text.len(),
        crc32c::crc32c(&text)
    );
    for _ in 0..2 {
        let again = start();
        let recovered = again.expect("recovered");
        let counts: Vec<u64> = recovered.split(' ').filter_map(|word| word.parse().ok()).collect();
        assert!(counts[0] >= snapshotted && counts[0] + counts[1] > snapshotted, "{recovered}");
        assert_eq!(again.expect("state"), state);
        assert!(again.succeeds());
    }
    assert_eq!(look().journal().indexes(), 144_002..144_002);
}

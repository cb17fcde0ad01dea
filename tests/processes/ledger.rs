//! The ledger example under chaos.

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/ledger.rs"]
mod example;

use std::fs;

use cairnlog::{Options, Store};

use crate::child::{self, Child};

#[test]
fn a_follower_that_lost_a_file_heals_with_no_operator_and_a_killed_leader_loses_nothing() {
    if let Some(arguments) = child::arguments() {
        let run = example::run(&arguments[0], arguments[1].as_ref(), arguments[2].clone());
        return tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
    }
    let scratch = tempfile::tempdir().unwrap();
    let (a, b) = (scratch.path().join("a"), scratch.path().join("b"));
    let follow = |address| Child::start(&["follow", b.to_str().unwrap(), address]);
    let follower = follow("127.0.0.1:0");
    let address = follower.expect("listening on");
    let lead = || Child::start(&["lead", a.to_str().unwrap(), &address]);

    let mut leader = lead();
    ["alice 40", "nonsense", "bob 2000"].iter().for_each(|line| leader.say(line));
    leader.expect("payment 2 is durable");
    drop(leader);
    let mut leader = lead();
    leader.say("alice 2");
    let ledger = r#"{"alice": 42, "bob": 2000}, applied: 3"#;
    follower.expect(ledger);
    // Once the exporters have caught up the leader takes no further snapshot, so that only the
    // follower's own request can heal it.
    let has_last = || b.join("snapshots/3-1-3-3").exists();
    while !has_last() {
        follower.expect(ledger);
    }
    follower.terminate();
    follower.expect("closed");
    assert!(follower.succeeds());

    fs::remove_file(b.join("snapshots/3-1-3-3/data/balances")).unwrap();
    let follower = follow(&address);
    assert_eq!(follower.expect("opened:"), "needs a snapshot through index 3");
    follower.expect(ledger);
    assert_eq!(fs::read_dir(b.join("quarantine")).unwrap().count(), 1);

    leader.terminate();
    leader.expect("closed");
    assert!(leader.succeeds());
    let store = Store::open_blocking(&a, Options::default()).unwrap();
    assert!(!store.journal().open_report().unclean);
    let exported = |name| {
        let text = fs::read_to_string(a.join(name)).unwrap();
        text.lines()
            .map(String::from)
            .collect::<std::collections::BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
    };
    assert_eq!(exported("audit.txt"), ["1 alice 40", "2 bob 2000", "3 alice 2"]);
    assert_eq!(exported("large.txt"), ["2 bob 2000"]);
}

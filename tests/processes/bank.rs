//! The bank example, killed again and again.

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/bank.rs"]
mod example;

use crate::child::{self, Child};

#[test]
fn a_killed_bank_keeps_each_acknowledged_transfer_and_no_half_of_one() {
    if let Some(arguments) = child::arguments() {
        let run = example::run(arguments[0].as_ref());
        return tokio::runtime::Runtime::new().unwrap().block_on(run).unwrap();
    }
    let (dir, mut acknowledged) = (tempfile::tempdir().unwrap(), 0);
    for round in 0..4 {
        let mut bank = Child::start(&[dir.path().to_str().unwrap()]);
        let opened = bank.expect("opened:");
        let held: u64 = opened.split(' ').next().unwrap().parse().unwrap();
        assert!(opened.ends_with("add up to 0"), "{opened}");
        assert!((acknowledged..=round * 500).contains(&held), "{opened}");
        bank.say("payer-1 payee-1 much");
        bank.expect("refused");
        (0..500).for_each(|n| bank.say(&format!("payer-{n} payee-{} 1", n * 7)));
        (0..100).for_each(|_| _ = bank.expect("durable:"));
        acknowledged = held + 100;
    }
}

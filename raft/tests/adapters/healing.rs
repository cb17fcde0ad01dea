//! Healing before a start. The simulated cluster does so at random.

use cairnlog::{Healer, Store};

#[test]
fn a_healer_that_is_set_to_a_dry_run_still_heals() {
    let (dir, options) = (tempfile::tempdir().unwrap(), cairnlog::Options::default);
    let [here, there] = ["here", "there"].map(|name| dir.path().join(name));
    for replica in [&here, &there] {
        let store = Store::open_blocking(replica, options()).unwrap();
        store.journal().append_blocking("paid 40").unwrap();
    }
    let segment = here.join("journal/00000000000000000001.seg");
    let mut bytes = std::fs::read(&segment).unwrap();
    let at = bytes.windows(7).position(|it| it == b"paid 40").unwrap();
    bytes[at] ^= 1;
    std::fs::write(&segment, bytes).unwrap();

    let connect = || Healer::new().copy(&there, options()).dry_run(true);
    assert_eq!(cairnlog_raft::heal_blocking(&here, options(), connect).unwrap().parts().len(), 1);
    let store = Store::open_blocking(&here, options()).unwrap();
    assert_eq!(store.journal().get(1).unwrap().data(), "paid 40");
}

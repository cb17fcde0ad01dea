//! Sets of stores. The other tests run on a member too.

use cairnlog::sim::{Fault, OpKind, Rule, tiny_shared_size};
use cairnlog::{Batch, ErrorKind, Health, Loss, Options, Progress, Store, StoreSet};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::{Node, Sim, kind, leaders_snapshot, options, replica, state};

/// One process with the set open.
struct Host(StoreSet, cairnlog::Disk, Sim);

impl Host {
    fn open(sim: &Sim) -> Self {
        let disk = sim.process();
        let options = tiny_shared_size(options().disk(disk.clone()), 128 << 10);
        Self(StoreSet::open_blocking("/set", options).unwrap(), disk, sim.clone())
    }

    fn after_a_power_cut(&self) -> Self {
        self.2.power_cut();
        Self::open(&self.2)
    }

    fn member(&self, name: &str, options: Options) -> Node {
        let store = self.0.store_blocking(name, options).unwrap();
        Node { store, disk: self.1.clone(), sim: self.2.clone() }
    }

    /// Has another member write until all that is in the shared journal now has left it.
    fn move_all(&self) {
        let crowd = self.member("crowd", options());
        for _ in 0..30 {
            let next = crowd.store.journal().next_index();
            crowd.write(Batch::new().append(&[7; 10_000]).force_compact_through(next)).unwrap();
        }
        self.0.remove_blocking("crowd").unwrap();
        self.2.run_until_idle();
    }
}

#[test]
fn an_install_while_records_wait_to_be_moved_brings_none_of_them_back() {
    for moves in 0..4 {
        let host = Host::open(&Sim::new(moves));
        let node = host.member("a", replica());
        node.append(1..=2000, 1);
        (moves & 1 == 1).then(|| host.move_all());
        node.append(2001..=4000, 1);
        node.install(&leaders_snapshot(3000, 2)).unwrap();
        node.append(3001..=3005, 2);
        node.write(Batch::new().commit_through(3005)).unwrap();
        (moves & 2 == 2).then(|| host.move_all());
        let node = host.after_a_power_cut().member("a", replica());
        assert_eq!(node.store.journal().indexes(), 3001..3006);
        assert_eq!(node.recover().unwrap(), state(1..=3005, 2));
    }
}

#[test]
fn a_store_goes_out_and_comes_in_with_its_snapshots() {
    let host = Host::open(&Sim::new(0));
    let node = host.member("a", options());
    node.append(1..=20, 1);
    node.snapshot(10);
    host.0.detach_blocking("a", "/lone").unwrap();
    assert_eq!(kind(node.write(Batch::new().append("late"))), Some(ErrorKind::Closed));

    let store = Store::open_blocking("/lone", options().disk(host.1.clone())).unwrap();
    let lone = Node { store, ..node };
    lone.append(21..=30, 1);
    assert_eq!(lone.recover().unwrap(), state(1..=30, 1));
    drop(lone);
    host.0.adopt_blocking("b", "/lone").unwrap();
    let host = host.after_a_power_cut();
    let node = host.member("b", options());
    assert_eq!((host.0.members(), node.snapshot_indexes()), (vec!["b".into()], vec![10]));
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_store_whose_log_ends_before_its_snapshot_neither_opens_as_a_member_nor_is_adopted() {
    let host = Host::open(&Sim::new(0));
    for (name, end) in [("short", 20), ("long", 40)] {
        let node = host.member(name, options());
        node.append(1..=end, 1);
        node.snapshot(end - 10);
    }
    host.2.remove("/set/stores/short/snapshots").unwrap();
    host.2.rename("/set/stores/long/snapshots", "/set/stores/short/snapshots").unwrap();
    assert_eq!(kind(host.0.store_blocking("short", options())), Some(ErrorKind::Damaged));
    host.0.detach_blocking("short", "/lone").unwrap();
    assert_eq!(kind(host.0.adopt_blocking("short", "/lone")), Some(ErrorKind::Damaged));
    assert!(host.2.exists("/lone"));
}

#[test]
fn a_removed_members_snapshots_go_with_it() {
    let host = Host::open(&Sim::new(0));
    let node = host.member("a", options());
    node.append(1..=20, 1);
    node.snapshot(10);
    host.0.remove_blocking("a").unwrap();
    assert!(!host.2.exists("/set/stores/a"));
    assert_eq!(host.after_a_power_cut().member("a", options()).recover().unwrap(), "");
}

#[test]
fn the_paths_that_members_hand_out_follow_a_moved_set_within_a_second() {
    let host = Host::open(&Sim::new(0));
    let nodes = ["a", "b"].map(|name| (name, host.member(name, options())));
    for (_, node) in &nodes {
        node.append(1..=20, 1);
        node.snapshot(10);
    }
    for (from, to) in [("/set", "/aside"), ("/aside", "/set")] {
        host.2.rename(from, to).unwrap();
        host.2.advance(std::time::Duration::from_secs(1));
        for (name, node) in &nodes {
            let snapshot = node.store.latest_snapshot().unwrap().unwrap();
            let dir = snapshot.dir();
            assert!(
                dir.starts_with(format!("{to}/stores/{name}")) && host.2.exists(dir),
                "{dir:?}"
            );
        }
    }
}

#[test]
fn a_member_that_has_only_one_of_its_directories_opens_on_a_full_disk() {
    let host = Host::open(&Sim::new(0));
    let node = host.member("a", options());
    node.append(1..=20, 1);
    host.2.inject(Rule::new(Fault::ENOSPC).on(OpKind::CreateDir).path("pending").rate(1.0));
    assert_eq!(kind(node.snapshotter().begin_blocking()), Some(ErrorKind::DiskFull));
    assert!(host.2.exists("/set/stores/a/snapshots"));
    host.0.close_blocking().unwrap();

    let host = Host::open(&host.2);
    let node = host.member("a", options());
    host.2.clear_faults();
    node.snapshot(10);
    assert_eq!(node.recover().unwrap(), state(1..=20, 1));
}

#[test]
fn idle_members_have_no_files_and_do_no_work() {
    let host = Host::open(&Sim::new(0));
    let nodes = Vec::from_iter((0..50).map(|n| host.member(&n.to_string(), Options::default())));
    nodes.iter().for_each(|node| node.append(1..=3, 1));
    host.2.advance(std::time::Duration::from_secs(5));
    let before = host.2.count(OpKind::Open);
    host.2.advance(std::time::Duration::from_secs(3600));
    assert!(host.2.list("/set/stores").unwrap().is_empty());
    assert_eq!(host.2.count(OpKind::Open), before);
}

#[test]
fn the_scrub_finds_rot_in_one_member_and_a_repair_touches_no_other() {
    let host = Host::open(&Sim::new(0));
    let [a, b] = ["a", "b"].map(|name| host.member(name, options()));
    [&a, &b].iter().for_each(|node| node.append(1..=2000, 1));
    host.move_all();
    let file = "/set/stores/a/journal/00000000000000000001.seg";
    host.2.flip_bit(file, 10_000, 0).unwrap();
    let found = host.0.scrub_blocking().unwrap();
    assert!(found.len() == 1 && found[0].file().ends_with(file), "{found:?}");
    assert!(matches!(a.store.health(), Health::Damaged(_)));
    assert!(b.store.health().is_sound() && host.0.health().is_sound());
    host.0.close_blocking().unwrap();

    let (before, options) =
        (host.2.digest("/set/stores/b").unwrap(), || options().disk(host.2.process()));
    let repair =
        |loss| StoreSet::repair_member_blocking("/set", "a", options(), loss, Progress::default());
    assert_eq!(kind(repair(Loss::Refuse)), Some(ErrorKind::Protected));
    let kept = repair(Loss::Accept).unwrap().members()[0].1.kept();
    assert_eq!(host.2.digest("/set/stores/b").unwrap(), before);
    let host = host.after_a_power_cut();
    assert_eq!(host.member("a", options()).recover().unwrap(), state(1..=kept.end - 1, 1));
    assert_eq!(host.member("b", options()).recover().unwrap(), state(1..=2000, 1));
}

#[test]
fn a_set_or_a_member_is_no_store_and_a_store_no_set() {
    let host = Host::open(&Sim::new(0));
    let node = host.member("a", options());
    node.append(1..=20, 1);
    node.snapshot(10);
    host.0.close_blocking().unwrap();
    let (sim, options) = (&host.2, || options().disk(host.2.process()));
    drop(Store::open_blocking("/lone", options()).unwrap());
    let before = sim.digest("/").unwrap();
    for (dir, words) in [
        ("/set", "is a set"),
        ("/set/stores/a", "part of a set"),
        ("/set/stores/new", "part of a set"),
    ] {
        let error = Store::open_blocking(dir, options()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        let error = cairnlog::repair_blocking(dir, options(), Loss::Accept, Progress::default())
            .unwrap_err();
        assert!(error.to_string().contains(words) || !sim.exists(dir), "{error}");
    }
    let error = StoreSet::open_blocking("/lone", options()).unwrap_err();
    assert!(error.to_string().contains("lone store"), "{error}");
    assert_eq!(sim.digest("/").unwrap(), before);
}

#[test]
fn an_option_that_a_member_would_lose_unnoticed_is_refused() {
    let retention = cairnlog::Retention::default().size(1 << 20);
    let cases = [
        ("label", options().label("shop")),
        ("retention", options().retention(retention)),
        ("`stateless`", options().stateless(true)),
    ];
    for (name, of_set) in cases {
        let sim = Sim::new(0);
        let set = StoreSet::open_blocking("/set", of_set.clone().disk(sim.process())).unwrap();
        let error = set.store_blocking("a", options()).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert!(error.to_string().contains(&format!("not inherit the set's {name}")), "{error}");
        assert!(set.members().is_empty());
        set.store_blocking("a", of_set).unwrap();
    }
}

#[test]
fn an_open_member_refuses_a_retention_that_it_would_not_apply() {
    let keeping = |bytes| options().retention(cairnlog::Retention::default().size(bytes));
    let sim = Sim::new(0);
    let set = StoreSet::open_blocking("/set", options().disk(sim.process())).unwrap();
    let plain = set.store_blocking("a", options()).unwrap();
    assert_eq!(set.store_blocking("a", keeping(10)).unwrap_err().kind(), ErrorKind::InvalidInput);
    plain.close_blocking().unwrap();

    let _open = set.store_blocking("a", keeping(10)).unwrap();
    assert_eq!(set.store_blocking("a", keeping(20)).unwrap_err().kind(), ErrorKind::InvalidInput);
    set.store_blocking("a", keeping(10)).unwrap();
    set.store_blocking("a", options()).unwrap();
}

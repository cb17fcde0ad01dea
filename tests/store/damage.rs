//! Damage that is met while the store runs.

use std::path::Path;
use std::time::Duration;

use cairnlog::sim::{Effect, Fault, OpKind, Rule};
use cairnlog::{Batch, Budget, Covers, ErrorKind, Event, Health, SnapshotEvent};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

fn damage_heard(node: &Node) -> Vec<Event> {
    let mut listener = node.store.listen();
    let is_damage = |event: &Event| {
        matches!(event, Event::JournalDamaged(_) | Event::Snapshot(SnapshotEvent::Damaged { .. }))
    };
    std::iter::from_fn(|| listener.try_recv()).filter(is_damage).collect()
}

#[test]
fn the_scrub_finds_a_deleted_file_and_falls_back_on_the_older_snapshot() {
    let node = Node::with_log(options().scrub_interval(HOUR), 30);
    let (_, newer) = (node.snapshot(10), node.snapshot(20));
    let mut listener = node.store.listen();
    node.sim.remove(state_file(newer)).unwrap();
    node.sim.advance(HOUR);
    let found = std::iter::from_fn(|| listener.try_recv()).find_map(|event| match event {
        Event::Snapshot(SnapshotEvent::Damaged { damage, .. }) => Some(damage),
        _ => None,
    });
    assert_eq!(found.unwrap().file(), state_file(newer));
    assert_eq!((node.snapshot_indexes(), node.names_in("quarantine")), (vec![10], 1));
    assert!(node.store.health().is_sound());
    assert_eq!(node.recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_recovery_passes_over_damage_that_nobody_had_found() {
    let node = Node::with_log(options(), 30);
    let (_, newer) = (node.snapshot(10), node.snapshot(20));
    node.sim.flip_bit(state_file(newer), 3, 0).unwrap();
    assert_eq!(node.after_a_power_cut(options()).recover().unwrap(), state(1..=30, 1));
}

#[test]
fn a_flipped_bit_in_the_only_snapshot_is_an_error_until_one_is_installed() {
    for file in ["data/state", "manifest"] {
        let node = Node::with_log(options(), 30);
        node.write(Batch::new().set_value("vote", "b")).unwrap();
        let path = format!("{DIR}/snapshots/{}/{file}", node.snapshot(20));
        node.sim.flip_bit(&path, 20, 0).unwrap();
        let mut node = node;
        for _ in 0..2 {
            node = node.after_a_power_cut(options());
            let error = node.recover().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::NeedsSnapshot);
            assert_eq!(error.damage().unwrap().file(), Path::new(&path));
            assert!(matches!(node.store.health(), Health::NeedsSnapshot { through: 20, .. }));
            assert_eq!(node.store.journal().value("vote").unwrap(), "b");
        }
        node.append(31..=31, 1);
        // One that does not reach the log mends nothing.
        node.install(&leaders_snapshot(10, 1)).unwrap();
        assert_eq!(kind(node.recover()), Some(ErrorKind::NeedsSnapshot));
        node.install(&leaders_snapshot(20, 1)).unwrap();
        assert!(node.store.health().is_sound());
        assert_eq!(node.recover().unwrap(), state(1..=31, 1));
        assert_eq!(node.names_in("quarantine"), 1);
    }
}

#[test]
fn two_snapshots_that_link_one_bad_file_both_count_as_damaged() {
    let node = Node::with_log(options(), 30);
    let older = node.snapshot(10);
    let pending = node.snapshotter().begin_blocking().unwrap();
    node.disk.hard_link(&state_file(older), &pending.dir().join("state")).unwrap();
    pending.persist_blocking(Covers::through(20)).unwrap();
    node.sim.flip_bit(state_file(older), 3, 0).unwrap();
    assert!(!node.store.scrub_blocking().unwrap().is_empty());
    assert_eq!(damage_heard(&node).len(), 2);
    assert!(matches!(node.store.health(), Health::NeedsSnapshot { through: 10, .. }));
    node.snapshot(30);
    assert_eq!((node.snapshot_indexes(), node.names_in("quarantine")), (vec![30], 2));
    assert!(node.store.scrub_blocking().unwrap().is_empty());
}

#[test]
fn damage_in_a_sealed_segment_is_an_event_until_it_is_compacted_or_truncated_away() {
    let compacted = with_a_damaged_segment();
    compacted.persist(&compacted.snapshotter(), "", Covers::through(20)).unwrap();
    let truncated = with_a_damaged_segment();
    truncated.write(Batch::new().truncate_after(1)).unwrap();
    assert!(compacted.store.health().is_sound() && truncated.store.health().is_sound());
}

fn with_a_damaged_segment() -> Node {
    let node = Node::open(&Sim::new(0), options().scrub_interval(HOUR));
    for _ in 0..20 {
        node.store.journal().append_blocking(&[7; 10_000]).unwrap();
    }
    let files = node.sim.files(format!("{DIR}/journal")).unwrap();
    let first = files.iter().find(|file| file.extension().is_some_and(|it| it == "seg")).unwrap();
    node.sim.flip_bit_beneath_cache(first, 20_000, 0).unwrap();
    node.sim.advance(3 * HOUR);
    let Health::Damaged(damage) = node.store.health() else { panic!("{}", node.store.health()) };
    assert_eq!((damage.file(), damage.indexes()), (&**first, Some(2..3)));
    assert!(matches!(&damage_heard(&node)[..], [Event::JournalDamaged(told)] if *told == damage));
    assert_eq!(node.store.stats().journal_damage, 1);
    node
}

#[test]
fn a_footer_that_could_not_be_written_leaves_the_store_sound() {
    let node = Node::with_log(options(), 3);
    node.sim.power_cut();
    node.sim
        .inject(Rule::new(Fault::EIO).on(OpKind::Write).path(".seg").nth(1).effect(Effect::None));
    let node = Node::open(&node.sim, options());
    let found = node.store.scrub_blocking().unwrap();
    assert!(matches!(&found[..], [damage] if damage.cause().contains("footer")), "{found:?}");
    assert!(node.store.health().is_sound());
}

#[test]
fn the_scrub_keeps_to_its_rate() {
    let node = Node::with_log(options().budget(Budget::default().scrub_rate(1 << 20)), 1);
    node.persist(&node.snapshotter(), &"x".repeat(8 << 20), Covers::through(1)).unwrap();
    let began = node.sim.now();
    assert!(node.store.scrub_blocking().unwrap().is_empty());
    assert!((7..=9).contains(&(node.sim.now() - began).as_secs()));
    let scrub = node.store.stats().scrub;
    assert!(scrub.passes == 1 && scrub.bytes_checked >= 8 << 20 && scrub.pass_total == 0);
}

#[test]
fn the_scrub_goes_on_past_a_segment_that_cannot_be_opened() {
    let node = Node::open(&Sim::new(0), options());
    (0..30).for_each(|_| _ = node.store.journal().append_blocking(&[7; 10_000]).unwrap());
    let [first, third] = [1, 3].map(|seq| format!("{DIR}/journal/{seq:020}.seg"));
    node.sim.flip_bit_beneath_cache(&third, 20_000, 0).unwrap();
    node.sim.inject(Rule::new(Fault::EIO).on(OpKind::Open).path(&first).rate(1.0));
    assert!(node.store.scrub_blocking().unwrap_err().to_string().contains(&first));
    let Health::Damaged(damage) = node.store.health() else { panic!("{}", node.store.health()) };
    assert_eq!(damage.file(), Path::new(&third));
}

#[test]
fn the_scrub_tells_of_new_damage_after_a_thousand_places_were_compacted_away() {
    let node = Node::open(&Sim::new(0), options().budget(Budget::default().scrub_rate(0)));
    let journal = node.store.journal();
    let ruin = |count| {
        // Each fills a segment.
        (0..=count).for_each(|_| _ = journal.append_blocking(&[7; 33_000]).unwrap());
        let files = node.sim.files(format!("{DIR}/journal")).unwrap();
        let sealed = files.iter().filter(|file| file.extension().is_some()).rev().skip(1);
        sealed.take(count).for_each(|file| node.sim.flip_bit(file, 20_000, 0).unwrap());
        node.store.scrub_blocking().unwrap().len()
    };
    assert_eq!(ruin(1010), 1000);
    node.write(Batch::new().force_compact_through(1005)).unwrap();
    node.store.scrub_blocking().unwrap();
    node.write(Batch::new().force_compact_through(1010)).unwrap();
    assert_eq!(ruin(1), 1);
    let told = damage_heard(&node);
    assert!(
        matches!(&told[..], [Event::JournalDamaged(it)] if it.indexes() == Some(1012..1013)),
        "{told:?}"
    );
}

#[test]
fn a_missing_manifest_that_cannot_be_inspected_is_not_taken_for_a_missing_store() {
    let node = Node::with_log(options(), 20);
    node.snapshot(10);
    let manifest = node.store.latest_snapshot().unwrap().unwrap().dir().with_file_name("manifest");
    node.sim.power_cut();
    node.sim.remove(manifest).unwrap();
    node.sim.inject(Rule::new(Fault::EIO).on(OpKind::Metadata).path("manifest").rate(1.0));
    assert_eq!(kind(Node::try_open(&node.sim, options())), Some(ErrorKind::Io));
}

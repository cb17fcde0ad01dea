use std::path::PathBuf;

use cairnlog_disk::Open;
use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Fault, Keep, OpKind, Sim, Unsynced};

use super::{calm, outcomes, sectors, set, with_file};
use crate::rig::{filled, p, start_write};

#[test]
fn the_log_and_the_counters_show_each_operation() {
    let (sim, disk, file) = with_file(calm(), b"", Open::WRITE);
    sim.start_log();
    disk.hard_link(p("./f"), p("g")).and(disk.remove_file(p("g"))).unwrap();
    start_write(&file, filled(1, 10), 5, true).wait(&disk).unwrap();
    let log: Vec<_> = sim.take_log().iter().map(|op| op.to_string()).collect();
    let expected = ["Link /f to /g", "RemoveFile /g", "Write /f 5..15", "Sync /f"];
    assert_eq!(log, expected.map(|op| format!("process 1: {op}")));
    assert_eq!((sim.operations(), sim.count(OpKind::Sync), sim.take_log()), (5, 1, vec![]));
}

#[test]
fn a_crash_strikes_exactly_the_nth_operation() {
    for n in 0..4 {
        let found = outcomes(|seed| {
            let sim = Sim::new(seed);
            let disk = sim.process();
            sim.fault_at(n, Fault::Kill);
            let made = (0..9).filter(|n| disk.create_dir(p(&n.to_string())).is_ok()).count();
            (made as u64, sim.list("/").unwrap().len() as u64)
        });
        assert_eq!(found, set([(n, n), (n, n + 1)]));
    }
}

#[test]
fn a_hook_can_cut_the_power_before_an_operation() {
    let (sim, disk, file) = with_file(calm(), &[0; 1024], Open::WRITE);
    sim.set_hook(|sim, op| {
        if op.kind == OpKind::Sync {
            sim.power_cut_with(|it| matches!(it, Unsynced::Sector { offset: 512, .. }).into());
            sim.clear_hook();
        }
    });
    start_write(&file, filled(1, 1024), 0, true).wait(&disk).unwrap_err();
    assert_eq!(sectors(&sim), [0, 1]);
    sim.process().open(p("f"), Open::READ).unwrap().sync_data().unwrap();
}

#[test]
fn a_chooser_is_told_of_all_that_is_unsynced() {
    let (sim, disk, file) = with_file(calm(), &[0; 512], Open::WRITE);
    for (byte, len) in [(1, 512), (2, 512), (3, 600)] {
        file.write_all_at(&vec![byte; len], 0).unwrap();
    }
    disk.rename(p("f"), p("g")).unwrap();
    let (expected, mut told) = (sim.unsynced(), Vec::new());
    sim.power_cut_with(|unsynced| {
        told.push(unsynced.clone());
        if matches!(unsynced, Unsynced::Sector { .. }) { Keep::Version(1) } else { Keep::Old }
    });
    let expected_text = [
        r#"Sector { path: "/g", offset: 0, versions: 3 }"#,
        r#"Sector { path: "/g", offset: 512, versions: 1 }"#,
        r#"Length { path: "/g", versions: [600] }"#,
        r#"Name { kind: Rename, path: "/f", to: Some("/g") }"#,
    ];
    assert_eq!(told.iter().map(|it| format!("{it:?}")).collect::<Vec<_>>(), expected_text);
    assert_eq!((told, sectors(&sim), sim.unsynced()), (expected, vec![2], vec![]));
}

#[test]
fn a_fork_has_the_unsynced_state_and_its_own_future() {
    let (sim, disk, file) = with_file(calm(), &[0; 1024], Open::WRITE);
    file.write_all_at(&[1; 512], 0).unwrap();
    let (written, salt) = (start_write(&file, filled(2, 512), 512, false), disk.random());
    let found = outcomes(|seed| {
        let fork = sim.fork(seed);
        assert_ne!(fork.process().random(), salt);
        fork.power_cut();
        sectors(&fork)
    });
    assert_eq!(found, set([[0, 0], [0, 2], [1, 0], [1, 2]].map(Vec::from)));
    written.wait(&disk).unwrap();
    sim.sync_all();
    sim.power_cut();
    assert_eq!(sectors(&sim), [1, 2]);
}

#[test]
fn tampering_is_durable_uncounted_and_changes_the_digest() {
    let sim = Sim::new(0);
    sim.set_capacity(Some(0));
    sim.write("/d/e/f", "abc").unwrap();
    let mut digests = set([sim.digest("/d").unwrap()]);
    let changes: [&dyn Fn() -> std::io::Result<()>; 8] = [
        &|| sim.write_at("/d/e/f", b"x", 1),
        &|| sim.set_len("/d/e/f", 4),
        &|| sim.flip_bit("/d/e/f", 3, 0),
        &|| sim.rename("/d/e/f", "/d/f"),
        &|| sim.symlink("f", "/d/e/link"),
        &|| sim.special("/d/e/pipe"),
        &|| sim.create_dir_all("/d/e/x/y"),
        &|| sim.remove("/d/e"),
    ];
    for change in changes {
        change().unwrap();
        sim.power_cut_with(|_| Keep::Old);
        assert!(digests.insert(sim.digest("/d").unwrap()));
    }
    assert_eq!(sim.files("/").unwrap(), [PathBuf::from("/d/f")]);
    assert_eq!((sim.read("/d/f").unwrap(), sim.operations()), (b"axc\x01".to_vec(), 0));
    assert!(sim.flip_bit("/d/f", 4, 0).is_err());
    sim.write("/copy/f", b"axc\x01").unwrap();
    assert_eq!(sim.digest("/copy").unwrap(), sim.digest("/d").unwrap());
}

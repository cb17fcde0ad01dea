use cairnlog_disk::Open;
use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Config, Effect, Fault, Keep, OpKind, Rule, Sim};
use libc::{EINVAL, EIO, ENOSPC};

use super::{calm, outcomes, sectors, set, with_file};
use crate::rig::{contents, errno, filled, p, start_sync, start_write};

#[test]
fn short_calls_keep_the_alignment_and_the_loops_finish() {
    let (sim, disk, file) = with_file(calm(), b"", Open::WRITE.direct(true));
    sim.inject(Rule::new(Fault::Short).rate(1.0));
    let written = file.write_at(&filled(1, 4096), 0).unwrap();
    assert!((1..4096).contains(&written) && written.is_multiple_of(512));
    assert!((1..100).contains(&file.read_at(&mut [0; 100], 0).unwrap()));
    file.write_all_at(&filled(2, 4096), 0).unwrap();
    start_write(&file, filled(3, 4096), 4096, true).wait(&disk).unwrap();
    assert_eq!(contents(&*file), [[2; 4096], [3; 4096]].concat());
}

#[test]
fn a_direct_write_needs_an_aligned_address() {
    let (_sim, _, file) = with_file(calm().alignment(Some(4096)), b"", Open::WRITE.direct(true));
    assert_eq!(errno(file.write_at(&filled(1, 8192)[512..4608], 0)), EINVAL);
}

#[test]
fn a_struck_write_is_done_not_at_all_in_part_or_wholly() {
    for fault in [Fault::EIO, Fault::Kill] {
        let found = outcomes(|seed| {
            let (sim, _, file) = with_file(Config::new(seed), &[0; 1024], Open::WRITE.direct(true));
            sim.fault_at(0, fault);
            file.write_at(&filled(1, 1024), 0).unwrap_err();
            sectors(&sim)
        });
        assert_eq!(found, set([vec![0, 0], vec![1, 0], vec![1, 1]]));
    }
}

#[test]
fn a_rule_matches_by_kind_present_path_process_and_count() {
    let (sim, disk, file) = with_file(calm(), b"x", Open::WRITE);
    let foreign = sim.process().open(p("f"), Open::READ).unwrap();
    let rule = Rule::new(Fault::EIO).on(OpKind::Read).path("/g").process(&disk).nth(1).times(2);
    sim.inject(rule);
    file.read_at(&mut [0], 0).unwrap();
    disk.rename(p("f"), p("g")).unwrap();
    foreign.read_at(&mut [0], 0).unwrap();
    let fails = [(); 4].map(|()| file.read_at(&mut [0], 0).is_err());
    assert_eq!(fails, [false, true, true, false]);
    let struck: Vec<_> = sim.take_faults().iter().map(|(_, op)| op.to_string()).collect();
    assert_eq!(struck, ["process 1: Read /g 0..1"; 2]);
}

#[test]
fn a_rate_is_kept() {
    let (sim, _, file) = with_file(calm(), b"x", Open::READ);
    sim.inject(Rule::new(Fault::EIO).rate(0.1));
    let failed = (0..5000).filter(|_| file.read_at(&mut [0], 0).is_err()).count();
    assert!((400..600).contains(&failed), "{failed}");
}

#[test]
fn a_failed_open_or_map_holds_nothing() {
    let (sim, disk, file) = with_file(calm(), b"x", Open::WRITE);
    sim.inject(Rule::new(Fault::EIO).effect(Effect::All).times(2));
    assert_eq!([errno(disk.open(p("f"), Open::READ)), errno(file.map(1))], [EIO; 2]);
    file.write_all_at(b"y", 0).unwrap();
    drop(file);
    disk.remove_file(p("f")).unwrap();
    assert_eq!(sim.used_space(), 4096);
}

#[test]
fn a_map_can_fail_to_load() {
    let (sim, _, file) = with_file(calm(), b"x", Open::READ);
    sim.inject(Rule::new(Fault::EIO).on(OpKind::Populate));
    assert_eq!(errno(file.map(1).unwrap().populate(0..1)), EIO);
}

#[test]
fn a_failed_sync_leaves_clean_pages_that_only_a_new_write_saves() {
    for alignment in [Some(512), None] {
        let (sim, disk, file) = with_file(calm().alignment(alignment), &[1; 8192], Open::WRITE);
        file.write_all_at(&[2; 8192], 0).unwrap();
        sim.inject(Rule::new(Fault::EIO).effect(Effect::None));
        assert_eq!(errno(file.sync_data()), EIO);
        file.sync_data().unwrap();
        assert_eq!(contents(&*file), [2; 8192]);
        file.write_all_at(&[2], 4096).unwrap();
        file.sync_data().unwrap();
        let on_medium = [[1; 4096], [2; 4096]].concat();
        assert_eq!(contents(&*disk.open(p("f"), Open::READ.direct(true)).unwrap()), on_medium);
        sim.power_cut_with(|_| Keep::New);
        assert_eq!(sim.read("f").unwrap(), on_medium);
    }
}

#[test]
fn a_failed_sync_may_have_saved_any_part() {
    let found = outcomes(|seed| {
        let (sim, disk, file) = with_file(Config::new(seed), &[0; 1024], Open::WRITE);
        file.write_all_at(&[1; 1024], 0).unwrap();
        sim.fault_at(0, Fault::EIO);
        assert_eq!(errno(start_sync(&file).wait(&disk)), EIO);
        assert_eq!(sectors(&sim), [1, 1]);
        sim.fault_at(0, Fault::Evict);
        file.metadata().unwrap();
        sectors(&sim)
    });
    assert_eq!(found, set([vec![0, 0], vec![0, 1], vec![1, 0], vec![1, 1]]));
}

#[test]
fn a_failed_sync_does_not_revive_what_was_cut_off() {
    let (sim, _, file) = with_file(calm(), &[1; 1024], Open::WRITE);
    file.set_len(512).and(file.set_len(1024)).unwrap();
    sim.inject(Rule::new(Fault::EIO).effect(Effect::None));
    file.sync_data().unwrap_err();
    file.sync_data().unwrap();
    sim.power_cut();
    assert_eq!(sectors(&sim), [1, 0]);
}

#[test]
fn each_file_that_was_open_hears_of_a_failed_sync_once() {
    let (sim, disk, writer) = with_file(calm(), b"", Open::WRITE);
    let reader = sim.process().open(p("f"), Open::READ).unwrap();
    sim.fault_at(0, Fault::EIO);
    reader.sync_data().unwrap_err();
    let later = disk.open(p("f"), Open::READ).unwrap();
    let synced = [&writer, &writer, &reader, &later].map(|file| file.sync_data().is_ok());
    assert_eq!(synced, [false, true, true, true]);
}

#[test]
fn a_failed_directory_sync_promises_nothing() {
    let found = outcomes(|seed| {
        let sim = Sim::new(seed);
        let disk = sim.process();
        disk.create_dir(p("a")).and(disk.create_dir(p("b"))).unwrap();
        sim.fault_at(0, Fault::EIO);
        assert_eq!(errno(disk.sync_dir(p("."))), EIO);
        sim.power_cut_with(|_| Keep::Old);
        sim.list("/").unwrap().len()
    });
    assert_eq!(found, set([0, 1, 2]));
}

#[test]
fn a_full_disk_spares_what_was_allocated() {
    let (sim, disk, file) = with_file(calm(), b"", Open::WRITE);
    sim.set_capacity(Some(4 * 4096));
    file.allocate(8192).and(file.set_len(1 << 20)).unwrap();
    assert_eq!(disk.free_space(p("/")).unwrap(), 4096);
    assert_eq!(file.write_at(&[1; 20_000], 0).unwrap(), 3 * 4096);
    assert_eq!(errno(file.write_at(&[1], 3 * 4096)), ENOSPC);
    assert_eq!(errno(start_write(&file, filled(1, 20_000), 0, false).wait(&disk)), ENOSPC);
    assert_eq!([errno(file.allocate(20_000)), errno(disk.create_dir(p("d")))], [ENOSPC; 2]);
    sim.set_capacity(Some(0));
    file.write_all_at(&[2; 3 * 4096], 0).and(disk.rename(p("f"), p("g"))).unwrap();
    sim.set_capacity(None);
    file.allocate(20_000).unwrap();
    sim.inject(Rule::new(Fault::NoSpace).times(2));
    assert_eq!((file.write_at(&[1], 0).unwrap(), errno(file.write_at(&[1], 30_000))), (1, ENOSPC));
}

#[test]
fn a_removed_file_takes_space_until_its_last_map_is_gone() {
    let (sim, disk, file) = with_file(calm(), &[1; 8192], Open::READ);
    sim.set_capacity(Some(sim.used_space()));
    let map = file.map(1).unwrap();
    disk.remove_file(p("f")).unwrap();
    drop(file);
    assert_eq!(disk.free_space(p("/")).unwrap(), 0);
    drop(map);
    assert_eq!(disk.free_space(p("/")).unwrap(), 8192);
}

#[test]
fn rot_flips_one_bit_for_good_and_leaves_the_time() {
    let (sim, _, file) = with_file(calm(), &[0; 9000], Open::READ);
    let before = file.metadata().unwrap();
    sim.fault_at(0, Fault::Rot);
    let mut buf = [0; 100];
    file.read_at(&mut buf, 5000).unwrap();
    assert_eq!(file.metadata().unwrap(), before);
    sim.power_cut();
    let (bytes, at) = (sim.read("f").unwrap(), sim.take_faults()[0].1.range.start as usize);
    assert_eq!(bytes.iter().map(|byte| byte.count_ones()).sum::<u32>(), 1);
    assert!(bytes[at] != 0 && buf[at - 5000] == bytes[at]);
}

#[test]
fn rot_beneath_the_cache_shows_to_direct_reads_only() {
    let (sim, disk, file) = with_file(calm(), &[0], Open::READ);
    sim.flip_bit_beneath_cache("f", 0, 3).unwrap();
    let direct = disk.open(p("f"), Open::READ.direct(true)).unwrap();
    assert_eq!([contents(&*direct), contents(&*file)], [[8], [0]]);
    sim.drop_caches();
    assert_eq!(contents(&*file), [8]);
}

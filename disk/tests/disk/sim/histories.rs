//! Histories that break simple logs, scripted against code that takes no care.

use std::time::Duration;

use cairnlog_disk::Open;
use cairnlog_disk::internal::ConfigExt;
use cairnlog_disk::sim::{Effect, Keep, Sim, Unsynced};

use super::{calm, sectors, with_file};
use crate::rig::{filled, p, start_write};

fn is_sector(unsynced: &Unsynced, n: u64) -> bool {
    matches!(unsynced, Unsynced::Sector { offset, .. } if *offset == n * 512)
}

#[test]
fn a_second_cut_completes_a_torn_frame() {
    let (sim, _, file) = with_file(calm(), &[0; 1536], Open::WRITE);
    let frames = [[2; 512], [2; 512], [3; 512]].concat();
    file.write_all_at(&frames, 0).unwrap();
    sim.power_cut_with(|it| (!is_sector(it, 1)).into());
    assert_eq!(sectors(&sim), [2, 0, 3]);
    sim.process().open(p("f"), Open::WRITE).unwrap().write_all_at(&frames[..1024], 0).unwrap();
    sim.power_cut_with(|it| is_sector(it, 1).into());
    assert_eq!(sectors(&sim), [2, 2, 3]);
}

#[test]
fn a_new_segment_outlives_the_last_write_to_the_old() {
    let (sim, disk, old) = with_file(calm(), &[0; 512], Open::WRITE);
    old.write_all_at(&[1; 512], 0).unwrap();
    disk.open(p("next"), Open::CREATE).unwrap().write_all_at(b"header", 0).unwrap();
    sim.power_cut_with(|it| it.path().ends_with("next").into());
    assert_eq!((sectors(&sim), sim.read("next").unwrap()), (vec![0], b"header".to_vec()));
}

#[test]
fn only_the_middle_of_three_unlinks_survives() {
    let (sim, names) = (Sim::new(0), ["3", "4", "5"]);
    names.iter().for_each(|name| sim.write(name, "").unwrap());
    names.iter().for_each(|name| sim.process().remove_file(p(name)).unwrap());
    sim.power_cut_with(|it| (it.path() == p("/4")).into());
    assert_eq!(names.map(|name| sim.exists(name)), [true, false, true]);
}

#[test]
fn a_recycled_file_keeps_its_new_contents_or_its_new_name() {
    for (name_kept, path, contents) in [(false, "f", b"new"), (true, "g", b"old")] {
        let (sim, disk, file) = with_file(calm(), b"old", Open::WRITE);
        disk.rename(p("f"), p("g")).and(file.write_all_at(b"new", 0)).unwrap();
        sim.power_cut_with(|it| (matches!(it, Unsynced::Name { .. }) == name_kept).into());
        assert_eq!(sim.read(path).unwrap(), contents);
    }
}

#[test]
fn a_rename_that_outlived_a_kill_is_lost_at_the_next_cut() {
    let (sim, disk, _) = with_file(calm(), b"", Open::READ);
    disk.rename(p("f"), p("g")).unwrap();
    sim.kill(&disk);
    sim.process().open(p("g"), Open::READ).unwrap().sync_data().unwrap();
    sim.power_cut_with(|_| Keep::Old);
    assert!(sim.exists("f") && !sim.exists("g"));
}

#[test]
fn a_dead_process_zeroes_the_commit_of_the_next() {
    let (sim, disk, spare) = with_file(calm().self_checks(false), b"", Open::WRITE);
    start_write(&spare, filled(0, 512), 0, false);
    sim.kill_with(&disk, Effect::Late(Duration::from_secs(1)));
    let next = sim.process();
    let file = next.open(p("f"), Open::WRITE).unwrap();
    start_write(&file, filled(1, 512), 0, true).wait(&next).unwrap();
    assert_eq!(sectors(&sim), [1]);
    sim.advance(Duration::from_secs(1));
    assert_eq!(sectors(&sim), [0]);
}

#[test]
fn a_writer_commits_twice_between_two_reads() {
    let (sim, writer, file) = with_file(calm(), &[0; 1024], Open::WRITE);
    let reader = sim.process();
    let read_only = reader.open(p("f"), Open::READ).unwrap();
    sim.set_hook(move |_, op| {
        if op.range.start == 1 {
            assert!(reader.in_job() && !writer.in_job());
            for offset in [0, 1] {
                start_write(&file, filled(7, 1), offset, true).wait(&writer).unwrap();
            }
        }
    });
    let mut seen = [9, 9];
    read_only.read_at(&mut seen[..1], 0).and(read_only.read_at(&mut seen[1..], 1)).unwrap();
    assert_eq!(seen, [0, 7]);
}

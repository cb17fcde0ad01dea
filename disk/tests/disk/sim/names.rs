use std::collections::BTreeSet;
use std::io;

use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::sim::{Keep, Sim};
use cairnlog_disk::{Disk, FileKind, Open};

use super::{outcomes, set};
use crate::rig::p;

/// Every path, with `=contents` after a file's.
fn tree(sim: &Sim, dir: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in sim.list(format!("/{dir}")).unwrap() {
        let path = format!("{dir}{}", entry.name.to_str().unwrap());
        if entry.kind == FileKind::Directory {
            let inner = tree(sim, &format!("{path}/"));
            found.extend(if inner.is_empty() { vec![format!("{path}/")] } else { inner });
        } else {
            found.push(format!("{path}={}", String::from_utf8(sim.read(&path).unwrap()).unwrap()));
        }
    }
    found
}

fn run(disk: &Disk, command: &str) -> io::Result<()> {
    match command.split_whitespace().collect::<Vec<_>>()[..] {
        ["touch", path] => disk.open(p(path), Open::CREATE_NEW)?.sync_data(),
        ["mkdir", path] => disk.create_dir(p(path)),
        ["rm", path] => disk.remove_file(p(path)),
        ["rmdir", path] => disk.remove_dir(p(path)),
        ["mv", from, to] => disk.rename(p(from), p(to)),
        ["swap", a, b] => disk.exchange(p(a), p(b)),
        ["ln", from, to] => disk.hard_link(p(from), p(to)),
        ["sync", path] => disk.sync_dir(p(path)),
        _ => panic!("no such command: {command}"),
    }
}

fn make(seed: u64, before: &str) -> Sim {
    let sim = Sim::new(seed);
    for entry in before.split_whitespace() {
        match entry.split_once('=') {
            Some((path, contents)) => sim.write(path, contents).unwrap(),
            None => sim.create_dir_all(entry).unwrap(),
        }
    }
    sim
}

/// Checks that `script` and a power cut can leave each of the trees `after`, and no other.
#[track_caller]
fn leaves(before: &str, script: &str, after: &[&str]) {
    let found = outcomes(|seed| {
        let sim = make(seed, before);
        let disk = sim.process();
        script.split(';').for_each(|command| run(&disk, command).unwrap());
        sim.power_cut();
        tree(&sim, "").join(" ")
    });
    assert_eq!(found, set(after.iter().map(|tree| tree.to_string())));
}

#[test]
fn any_subset_of_unrelated_changes_survives() {
    let after = ["", "a=1", "a=1 b=2", "a=1 b=2 c/", "a=1 c/", "b=2", "b=2 c/", "c/"];
    leaves("a=1 b=2", "rm a; rm b; mkdir c", &after);
    leaves("a=1 d/", "ln a b; rmdir d", &["a=1", "a=1 b=1", "a=1 b=1 d/", "a=1 d/"]);
}

#[test]
fn a_name_needs_its_own_directory_synced() {
    leaves("d/", "touch d/f; sync /", &["d/", "d/f="]);
    leaves("d/", "touch d/f; sync d", &["d/f="]);
    leaves("", "mkdir d; touch d/f; sync d", &["", "d/f="]);
    leaves("", "mkdir d; touch d/f; sync /", &["d/", "d/f="]);
}

#[test]
fn a_rename_or_an_exchange_is_whole() {
    leaves("a=1 b=2", "mv a b", &["a=1 b=2", "b=1"]);
    leaves("a=1 b=2", "swap a b", &["a=1 b=2", "a=2 b=1"]);
    leaves("a=1", "mv a b; mv b c", &["a=1", "b=1", "c=1"]);
    leaves("a=1", "mv a b; touch a", &["a=1", "b=1", "a= b=1"]);
}

#[test]
fn a_move_between_directories_needs_both_synced() {
    leaves("d/f=1 e/", "mv d/f e/f; sync d", &["d/f=1 e/", "d/ e/f=1"]);
    leaves("d/f=1 e/", "mv d/f e/f; sync e", &["d/f=1 e/", "d/ e/f=1", "d/f=1 e/f=1"]);
    leaves("d/s/f=1 e/", "mv d/s e/s; sync e", &["d/s/f=1 e/", "d/ e/s/f=1"]);
    leaves("d/f=1 e/", "mv d/f e/f; sync e; sync d", &["d/ e/f=1"]);
}

#[test]
fn a_move_is_not_lost_with_either_directory() {
    leaves("f=1", "mkdir e; mv f e/f", &["f=1", "e/ f=1", "e/f=1"]);
    leaves("d/f=1 e/", "mv d/f e/f; rmdir d", &["d/f=1 e/", "d/ e/f=1", "e/f=1"]);
}

#[test]
fn emptying_a_moved_directory_may_outlive_the_move() {
    let after = ["d/s/f=1 e/", "d/s/ e/", "d/ e/s/f=1", "d/ e/s/"];
    leaves("d/s/f=1 e/", "mv d/s e/s; rm e/s/f", &after);
}

#[test]
fn a_durably_made_directory_survives_its_makers_kill() {
    for n in 0..12 {
        let sim = Sim::new(n);
        sim.fault_at(n, cairnlog_disk::sim::Fault::Kill);
        _ = sim.process().create_dir_durably(p("a/b/c"));
        sim.clear_faults();
        sim.process().create_dir_durably(p("a/b/c")).unwrap();
        sim.power_cut_with(|_| Keep::Old);
        assert_eq!(tree(&sim, ""), ["a/b/c/"]);
    }
}

fn scramble(sim: &Sim, rng: &mut fastrand::Rng, verbs: &[&str]) {
    let disk = sim.process();
    for _ in 0..150 {
        let mut path = || {
            let names = (0..rng.u8(1..4)).map(|_| rng.choice(["/a", "/b", "/c"]).unwrap());
            names.collect::<String>()
        };
        let (a, b, verb) = (path(), path(), rng.choice(verbs).unwrap());
        _ = match *verb {
            "move" if sim.exists(&b) => continue,
            "move" => run(&disk, &format!("mv {a} {b}")),
            "mv" | "swap" | "ln" => run(&disk, &format!("{verb} {a} {b}")),
            _ => run(&disk, &format!("{verb} {}", if rng.u8(..9) == 0 { "/" } else { &a })),
        };
    }
}

#[test]
fn no_history_of_moves_loses_a_file() {
    for seed in 0..200 {
        let (sim, mut rng) =
            (make(seed, "a/a=1 a/b/a=2 b/c=3 c=4"), fastrand::Rng::with_seed(seed));
        for _ in 0..3 {
            scramble(&sim, &mut rng, &["move", "move", "swap", "mkdir", "rmdir", "sync"]);
            sim.power_cut();
            let files = sim.files("/").unwrap().into_iter().map(|path| sim.read(path).unwrap()[0]);
            assert_eq!(files.collect::<BTreeSet<_>>(), set(*b"1234"), "seed {seed}");
        }
    }
}

#[test]
fn any_history_keeps_all_or_nothing_on_demand_and_leaks_no_space() {
    let verbs = ["touch", "mkdir", "mkdir", "rm", "rmdir", "mv", "mv", "swap", "ln", "sync"];
    for seed in 0..200 {
        let (sim, mut rng) = (make(seed, "a/a=1 b/c=3"), fastrand::Rng::with_seed(seed));
        let before = tree(&sim, "");
        scramble(&sim, &mut rng, &verbs[..9]);
        for (keep, expected) in [(Keep::Old, before), (Keep::New, tree(&sim, ""))] {
            let fork = sim.fork(0);
            fork.power_cut_with(|_| keep);
            assert_eq!(tree(&fork, ""), expected, "seed {seed}");
        }
        for _ in 0..3 {
            scramble(&sim, &mut rng, &verbs);
            sim.power_cut();
        }
        sim.list("/").unwrap().into_iter().for_each(|entry| sim.remove(entry.name).unwrap());
        assert_eq!(sim.used_space(), 4096, "seed {seed}");
    }
}

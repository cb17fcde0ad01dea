//! What is no member, or not this one, is refused by name with nothing touched.

use std::os::unix::fs::MetadataExt;

use cairnlog_disk::internal::SimFilesExt;
use cairnlog_disk::sim::{Fault, Sim};
use cairnlog_journal::ErrorKind::{
    AlreadyExists, Damaged, InvalidInput, Locked, NotFound, TooLarge, Unsupported, WrongLabel,
};
use cairnlog_journal::limits::MAX_MEMBERS;
use cairnlog_journal::{Existence, Journal, JournalSet, Loss, Options, Progress, repair_blocking};

use super::{
    SET, assert_refused, copy, home, lone, member, move_all, open, options, segments, try_member,
    with_files,
};
use crate::support::{FIFTH, assert_filled, fill, machine, poll, rest, roomy, small};

#[test]
fn a_name_is_text_that_cannot_lead_outside_the_set() {
    let sim = machine();
    let set = open(&sim);
    let (long, longest) = ("x".repeat(129), "é".repeat(64));
    for name in ["", ".", "..", "../out", "/out", "a/b", "a\0", "a\n", "\u{1b}[2J", &long] {
        assert_refused(try_member(&set, name), InvalidInput, "name");
        assert_refused(set.remove_blocking(name), InvalidInput, "name");
        assert_refused(set.adopt_blocking(name, "/in"), InvalidInput, "name");
        assert_refused(set.detach_blocking(name, "/out"), InvalidInput, "name");
    }
    let mut names = ["A", "a", " a ", "...", "-x", "a\\b", "shared", "stores", "日本語", &longest];
    names.iter().zip(2..).for_each(|(name, count)| fill(&member(&set, name), count, FIFTH));
    move_all(&sim, &set);
    set.remove_blocking("crowd").unwrap();
    set.close_blocking().unwrap();
    let set = open(&sim);
    for (name, count) in names.iter().zip(2..) {
        assert_filled(&member(&set, name), 1..count + 1, FIFTH);
    }
    names.sort_unstable();
    assert_eq!(set.members(), names);
    assert_eq!(sim.list("/").unwrap().len(), 1);
}

#[test]
fn a_set_takes_members_up_to_its_limit() {
    let sim = machine();
    let open = || JournalSet::open_blocking(SET, roomy().disk(sim.process())).unwrap();
    let (set, names) = (open(), Vec::from_iter((0..MAX_MEMBERS).map(|n| n.to_string())));
    for some in names.chunks(200) {
        let open = |name| Box::pin(set.journal(name, Options::default()));
        let mut opening = Vec::from_iter(some.iter().map(|name| open(name)));
        opening.iter_mut().for_each(|it| drop(poll(it)));
        drop(opening);
        sim.run_until_idle();
    }
    assert_refused(try_member(&set, "one more"), TooLarge, "100000 members");
    set.remove_blocking("7").unwrap();
    fill(&member(&set, "one more"), 1, 10);
    set.close_blocking().unwrap();
    assert_eq!(open().stats().members, MAX_MEMBERS);
}

#[test]
fn a_set_or_a_part_of_one_is_no_journal_and_a_journal_no_set() {
    let sim = with_files(0);
    let lone = |dir: &str| Journal::open_blocking(dir, small().disk(sim.process()));
    fill(&lone("/lone").unwrap(), 1, 10);
    sim.write("/copy/watermark", sim.read(home("a").join("journal/watermark")).unwrap()).unwrap();
    let before = sim.digest("/").unwrap();
    assert_refused(lone(SET), InvalidInput, "is a set");
    for part in ["/set/shared", "/set/stores/a/journal", "/set/stores/new", "/copy"] {
        assert_refused(lone(part), InvalidInput, "part of a set");
        let set = JournalSet::open_blocking(part, options(&sim));
        assert_refused(set, InvalidInput, part);
        let repaired = repair_blocking(part, options(&sim), Loss::Accept, Progress::default());
        assert_refused(repaired, if sim.exists(part) { InvalidInput } else { NotFound }, part);
    }
    assert_refused(JournalSet::open_blocking("/lone", options(&sim)), InvalidInput, "lone journal");
    assert_eq!(sim.digest("/").unwrap(), before);
}

#[test]
fn a_directory_from_another_set_member_or_time_stops_only_its_member() {
    let (sim, stranger) = (with_files(0), with_files(1));
    let (earlier, later) = (sim.fork(1), sim.fork(2));
    let write_on = |sim: &Sim| {
        let set = open(sim);
        fill(&member(&set, "a"), 8, FIFTH);
        move_all(sim, &set);
    };
    [&sim, &later, &later].into_iter().for_each(write_on);
    for (source, from, kind, words) in [
        (&stranger, "a", WrongLabel, "another set"),
        (&sim, "b", WrongLabel, "another member"),
        (&later, "a", WrongLabel, "later time"),
        (&earlier, "a", Damaged, "stores/a/journal"),
    ] {
        let sim = sim.fork(3);
        copy(source, &home(from), &sim, &home("a"));
        let (before, set) = (sim.digest(home("a")).unwrap(), open(&sim));
        assert_refused(try_member(&set, "a"), kind, words);
        fill(&member(&set, "b"), 30, FIFTH);
        move_all(&sim, &set);
        assert_filled(&member(&set, "b"), 1..39, FIFTH);
        assert_eq!(sim.digest(home("a")).unwrap(), before, "{words}");
    }
}

#[test]
fn the_directory_of_a_removed_member_is_not_taken_for_its_namesakes() {
    let sim = with_files(0);
    let (old, set) = (sim.fork(1), open(&sim));
    set.remove_blocking("a").unwrap();
    sim.create_dir_all(home("a")).unwrap();
    copy(&old, &home("a"), &sim, &home("a"));
    assert_refused(try_member(&set, "a"), WrongLabel, "was removed");
    assert_eq!(set.members(), ["b", "crowd"]);
}

#[test]
fn a_members_missing_files_are_damage() {
    let sim = with_files(0);
    for path in [home("a"), home("a").join("journal/watermark")].iter().chain(&segments(&sim, "a"))
    {
        let sim = sim.fork(1);
        sim.remove(path).unwrap();
        let set = open(&sim);
        assert_refused(try_member(&set, "a"), Damaged, "missing");
        assert_filled(&member(&set, "b"), 1..9, FIFTH);
    }
    sim.remove("/set/shared").unwrap();
    assert_refused(JournalSet::open_blocking(SET, options(&sim)), Damaged, "missing");
}

#[test]
fn a_label_that_only_the_set_is_given_is_refused() {
    let sim = machine();
    let set = JournalSet::open_blocking(SET, options(&sim).label("shop")).unwrap();
    assert_refused(try_member(&set, "a"), InvalidInput, "not inherit the set's label");
    assert!(set.members().is_empty());
}

#[test]
fn existence_labels_and_locks_are_checked() {
    let sim = with_files(0);
    let set = open(&sim);
    let with = |name, options| set.journal_blocking(name, options);
    let (new, old) = (Existence::MustBeNew, Existence::MustExist);
    assert_refused(with("a", Options::default().existence(new)), AlreadyExists, "\"a\"");
    assert_refused(with("c", Options::default().existence(old)), NotFound, "\"c\"");
    assert_refused(with("a", Options::default().label("other")), WrongLabel, "other");
    assert_refused(set.remove_blocking("c"), NotFound, "\"c\"");
    assert_refused(JournalSet::open_blocking(SET, options(&sim)), Locked, SET);

    let lone = Journal::open_blocking("/lone", small().disk(sim.process())).unwrap();
    rest(&sim);
    assert_refused(set.adopt_blocking("c", "/lone"), Locked, "/lone");
    drop(lone);
    assert_refused(set.adopt_blocking("a", "/lone"), AlreadyExists, "\"a\"");
    assert_refused(set.adopt_blocking("c", "/nowhere"), NotFound, "/nowhere");
    assert_refused(set.detach_blocking("a", "/lone"), AlreadyExists, "/lone");
    assert_refused(set.detach_blocking("a", home("c")), InvalidInput, "part of a set");
    assert_eq!(set.members(), ["a", "b", "crowd"]);
    assert_filled(&member(&set, "a"), 1..9, FIFTH);
}

#[test]
fn an_open_that_fails_at_any_step_can_be_repeated_at_once() {
    let closed = with_files(0);
    for n in 0.. {
        let sim = closed.fork(n);
        sim.fault_at(n, Fault::EIO);
        let opened = JournalSet::open_blocking(SET, options(&sim));
        sim.clear_faults();
        if sim.take_faults().is_empty() {
            return assert!(n > 30);
        }
        drop(opened);
        assert_filled(&member(&open(&sim), "a"), 1..9, FIFTH);
    }
}

#[test]
fn a_strangers_files_are_not_taken_for_a_new_members() {
    let sim = machine();
    let set = open(&sim);
    sim.write(home("a").join("journal/notes"), "mine").unwrap();
    assert_refused(try_member(&set, "a"), WrongLabel, "files of no member");
}

#[test]
fn a_journal_is_not_taken_from_its_reader_or_from_its_snapshots() {
    let sim = with_files(0);
    let lone = |read_only| {
        Journal::open_blocking("/lone", small().read_only(read_only).disk(sim.process()))
    };
    fill(&lone(false).unwrap(), 1, 10);
    let (set, _reader) = (open(&sim), lone(true).unwrap());
    assert_refused(set.adopt_blocking("c", "/lone"), Locked, "is reading");
    sim.create_dir_all(home("a").join("snapshots")).unwrap();
    assert_refused(set.detach_blocking("a", "/out"), InvalidInput, "detached whole");
}

#[test]
fn a_set_is_not_created_or_opened_against_its_options() {
    let sim = machine();
    let with = |options| JournalSet::open_blocking(SET, options);
    assert_refused(with(options(&sim).existence(Existence::MustExist)), NotFound, "no set");
    assert_refused(with(options(&sim).read_only(true)), NotFound, "no set");
    assert!(!sim.exists(SET));
    let read_only = open(&sim).journal_blocking("a", Options::default().read_only(true));
    assert_refused(read_only, InvalidInput, "read-only");
    assert_refused(with(options(&sim).existence(Existence::MustBeNew)), AlreadyExists, SET);
}

#[test]
fn a_path_that_a_rename_would_not_move_is_not_adopted() {
    let sim = machine();
    fill(&lone(&sim, "/lone").unwrap(), 1, 10);
    sim.symlink("/lone", "/link").unwrap();
    sim.create_dir_all("/lone/within").unwrap();
    let set = open(&sim);
    assert_refused(set.adopt_blocking("a", "/link"), Unsupported, "symbolic link");
    assert_refused(set.adopt_blocking("a", "/lone/within/.."), Unsupported, "end in a name");
    assert!(set.members().is_empty());
}

#[test]
fn a_member_is_not_detached_to_another_file_system() {
    let (here, there) = (tempfile::tempdir().unwrap(), tempfile::tempdir_in("/dev/shm"));
    let device = |dir: &tempfile::TempDir| dir.path().metadata().unwrap().dev();
    let Some(there) = there.ok().filter(|there| device(there) != device(&here)) else {
        return eprintln!("skipped: there is no second file system");
    };
    let set = JournalSet::open_blocking(here.path(), roomy()).unwrap();
    let a = member(&set, "a");
    let detached = set.detach_blocking("a", there.path().join("out"));
    assert_refused(detached, Unsupported, "another file system");
    fill(&a, 1, 10);
}

#[test]
fn a_lone_journal_that_was_put_in_a_members_place_is_not_adopted_for_another() {
    let sim = with_files(0);
    ["/lone", "/other"].iter().for_each(|dir| fill(&lone(&sim, dir).unwrap(), 1, 10));
    sim.create_dir_all(home("c")).unwrap();
    sim.rename("/other", home("c").join("journal")).unwrap();
    let (before, set) = (sim.digest(home("c")).unwrap(), open(&sim));
    assert_refused(set.adopt_blocking("c", "/lone"), WrongLabel, "has not adopted");
    assert_eq!(sim.digest(home("c")).unwrap(), before);
}

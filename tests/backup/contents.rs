//! What is restored is what was there, and what is there already is not sent.

use std::path::Path;
use std::process::Command;

use cairnlog::backup::Backups;
use cairnlog::{Batch, Covers, Entry, ErrorKind, Options, Record, Store};
use cairnlog_disk::internal::SimFilesExt;

use crate::support::*;

fn records(store: &Store) -> Vec<Record> {
    store.journal().reader(..).map(Result::unwrap).collect()
}

fn take(store: &Store, covers: Covers, fill: impl FnOnce(&Path)) {
    let recovered = store.recover_from_blocking(store.journal().indexes().start).unwrap();
    let pending = recovered.snapshotter.begin_blocking().unwrap();
    fill(pending.dir());
    pending.persist_blocking(covers).unwrap();
}

#[test]
fn records_and_files_of_every_size_come_back_from_a_real_directory() {
    let dir = tempfile::tempdir().unwrap();
    let [from, vault, to] = ["from", "vault", "to"].map(|name| dir.path().join(name));
    let store = Store::open_blocking(&from, Options::default()).unwrap();
    store.journal().write_blocking(Batch::new().start_at(0).append("first")).unwrap();
    let piece = 4 * MIB;
    let sizes = [0, 1, piece - 21, piece - 20, 0, piece - 19, piece - 12, 2 * piece - 4, 7, 0];
    for (number, len) in (0..).zip(sizes) {
        let data = noise(number, len);
        let entry = Entry::new(&data).term(1 + number / 3);
        let entry = if number % 2 == 0 { entry.position(number * 7) } else { entry };
        store.journal().append_blocking(entry).unwrap();
    }
    take(&store, Covers::through(1).with_metadata("members"), |dir| {
        ["a", "b", "empty/too"]
            .iter()
            .for_each(|it| std::fs::create_dir_all(dir.join(it)).unwrap());
        let sizes = [0, 1, (16 << 10) - 1, 16 << 10, MIB + 1, piece, piece + 1, 5];
        for (number, len) in (0..).zip(sizes.into_iter().chain([9000; 200])) {
            let name = format!("{}/{number}", ["a", "b"][number as usize % 2]);
            std::fs::write(dir.join(name), noise(number % 50, len)).unwrap();
        }
    });
    let backups = Backups::open(vault).unwrap();
    let backup = backups.create_blocking(&store).unwrap().backup;
    assert_eq!(backups.restore_blocking(backup.id, &to, Options::default()).unwrap(), backup);

    let restored = Store::open_blocking(&to, Options::default()).unwrap();
    assert!(records(&restored) == records(&store) && records(&store).len() == 9);
    assert_eq!(restored.journal().base(), store.journal().base());
    let trees = [&from, &to].map(|dir| dir.join("snapshots"));
    assert!(Command::new("diff").arg("-r").args(trees).status().unwrap().success());
}

#[test]
fn an_empty_log_comes_back_where_it_was() {
    for start in [0, 1, 70] {
        let node = Node::with_log(options(), 0);
        node.write(Batch::new().start_at(start).set_value("vote", "3"));
        let restored = restore(&node.sim, &node.backups, node.back_up());
        assert_eq!((restored.journal().indexes(), restored.journal().base()), (start..start, None));
        assert_eq!(restored.journal().value("vote").unwrap(), "3");
    }
    let node = Node::with_log(options(), 3);
    node.snapshot(3);
    assert_restores(&node.sim, node.back_up(), 3);
}

#[test]
fn five_percent_of_new_data_send_under_ten_and_unchanged_files_are_not_read() {
    let node = Node::with_log(options(), 100);
    let snapshot = |index, files: u64| {
        node.snapshot_with(Covers::through(index), |dir| {
            for number in 0..files {
                let path = dir.join(format!("{}.sst", number * 7 % 100));
                write_file(&node.disk, &path, &noise(number, 50_000)).unwrap();
            }
        });
    };
    snapshot(1, 44);
    node.back_up();
    node.append(101..=116);
    node.sim.start_log();
    let created = node.backups.create_blocking(&node.store).unwrap();
    assert!((160_000..170_000).contains(&created.bytes_sent), "{created:?}");
    assert!(created.bytes_sent * 10 < created.backup.size);
    assert!(node.sim.take_log().iter().all(|op| !op.to_string().contains(".sst")));
}

#[test]
fn a_new_snapshot_sends_only_its_new_files_and_the_first_piece_of_the_log() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::open_blocking(dir.path().join("store"), Options::default()).unwrap();
    let backups = Backups::open(dir.path().join("vault")).unwrap();
    for seed in 0..40 {
        let (data, mut batch) = (noise(seed, MIB), Batch::new());
        data.chunks(4096).for_each(|record| batch.push(record));
        store.journal().write_blocking(batch).unwrap();
    }
    let mut sent = [(1, 20), (300, 21)].into_iter().map(|(index, files)| {
        take(&store, Covers::through(index), |dir| {
            for number in 0..files {
                std::fs::write(dir.join(number.to_string()), noise(100 + number, 100_000)).unwrap();
            }
        });
        backups.create_blocking(&store).unwrap().bytes_sent as usize
    });
    assert!(sent.next().unwrap() > 40 * MIB);
    assert!(sent.next().unwrap() < 4 * MIB + 110_000);
}

#[test]
fn a_restore_needs_an_empty_directory_its_label_and_room() {
    let node = Node::with_log(options().label("p1"), 30);
    let id = node.back_up();
    let restore = |to: &str, options: Options| {
        kind(node.backups.restore_blocking(id, to, options.disk(node.disk.clone())))
    };
    ["/taken/notes", "/file", "/littered/.DS_Store"]
        .iter()
        .for_each(|it| node.sim.write(it, "x").unwrap());
    node.sim.create_dir_all("/littered/lost+found").unwrap();
    // For the store's own work in the background.
    node.wait(2);
    let before = node.sim.digest("/").unwrap();
    for to in ["/taken", "/file", DIR] {
        assert_eq!(restore(to, options()), Some(ErrorKind::AlreadyExists));
    }
    assert_eq!(restore("/new", options().label("p2")), Some(ErrorKind::WrongLabel));
    for room in [50_000, 400_000] {
        node.sim.set_capacity(Some(node.sim.used_space() + room));
        assert_eq!(
            [restore("/new", options()), restore("/littered", options())],
            [Some(ErrorKind::DiskFull); 2]
        );
    }
    assert_eq!(node.sim.digest("/").unwrap(), before);
    node.sim.set_capacity(None);
    assert_eq!(restore("/littered", options()), None);
    assert!(node.sim.exists("/littered/.DS_Store") && !node.sim.exists("/littered/restoring"));
}

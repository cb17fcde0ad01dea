//! Edits to the manifests and the archive of a store or a set, and to the names of its files.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use cairnlog::backup::{ArchiverOptions, Backups, Point, fuzzing};
use cairnlog::sim::Sim;
use cairnlog::{Batch, Disk, Entry, ErrorKind, Options, Store, StoreSet};
use cairnlog_disk::internal::{ConfigExt, SimExt};
use cairnlog_disk::sim::Config;

use crate::edit::Script;

fn options(disk: Disk) -> Options {
    cairnlog::sim::tiny_shared_size(Options::default().disk(disk).segment_size(64 << 10), 128 << 10)
}

fn time(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

/// The files of `/lone`, which has one member's backups, and of `/whole`, which has the set's.
static SAMPLE: LazyLock<Vec<(PathBuf, Vec<u8>)>> = LazyLock::new(|| {
    let sim = Sim::new(0);
    let (disk, usual) = (sim.process(), ArchiverOptions::default());
    let set = StoreSet::open_blocking("/set", options(disk.clone())).unwrap();
    let open = |name| set.store_blocking(name, options(disk.clone())).unwrap();
    let archivers = [
        Backups::on_disk(disk.clone(), "/lone").archive(&open("a"), usual),
        Backups::on_disk(disk.clone(), "/whole").archive_set(&set, usual),
    ];
    for index in 1..4 {
        let entry = Entry::new("x").position(index * 2).time(time(index));
        let batch = Batch::new().append(entry).hold_from("out", index);
        open("a").journal().write_blocking(batch.set_value("v", (index / 3).to_string())).unwrap();
        match index {
            3 => set.remove_blocking("b").unwrap(),
            _ => drop(open("b").journal().append_blocking(entry).unwrap()),
        }
        archivers.iter().for_each(|archiver| archiver.flush_blocking().unwrap());
    }
    let files = ["/lone", "/whole"].into_iter().flat_map(|dir| sim.files(dir).unwrap());
    files.map(|path| (path.clone(), sim.read(path).unwrap())).collect()
});

/// Each call on the location is refused for a reason that is in it, or gives a sound store.
pub fn archive(bytes: &[u8]) {
    fuzzing::archive_names(String::from_utf8_lossy(bytes).split(' '));
    let mut script = Script(bytes);
    let (vault, choice) = (["/lone", "/whole"][usize::from(script.byte() & 1)], script.byte());
    let mut files = Vec::from_iter(SAMPLE.iter().filter(|it| it.0.starts_with(vault)).cloned());
    let is_parsed = |path: &PathBuf| path.iter().any(|it| it == "archive" || it == "backups");
    let mut parsed = Vec::from_iter(files.iter_mut().filter(|(path, _)| is_parsed(path)));
    let at = usize::from(script.byte()) % parsed.len();
    edit(parsed.swap_remove(at), script);

    let sim = Sim::with(Config::new(0).in_order().patience(100_000));
    files.iter().for_each(|(path, bytes)| sim.write(path, bytes).unwrap());
    let backups = Backups::on_disk(sim.process(), vault);
    let backups = if choice & 4 == 0 { backups } else { backups.member("b") };
    let points = [Point::Latest, Point::Index(2), Point::Position(3), Point::Time(time(2))];
    let options = options(sim.process());
    let restored =
        backups.restore_to_blocking(points[usize::from(choice & 3)], "/copy", options.clone());
    match restored {
        Ok(restored) if restored.members.is_some() => {
            let set = StoreSet::open_blocking("/copy", options.clone()).unwrap();
            assert_eq!(Some(set.members()), restored.members);
        }
        Ok(restored) => {
            let store = Store::open_blocking("/copy", options).unwrap();
            assert!(store.journal().reader(..).map(|it| it.unwrap().index()).eq(restored.indexes));
        }
        Err(error) => {
            use ErrorKind::{Damaged, InvalidInput, NotFound, Unsupported};
            assert!(
                matches!(error.kind(), Damaged | InvalidInput | NotFound | Unsupported),
                "{error:?}"
            );
            assert_eq!(sim.list("/").unwrap().len(), 1);
        }
    }
    _ = backups.list_blocking().and_then(|ids| backups.verify_blocking(&ids));
    _ = (backups.spans_blocking(), backups.keep_within_blocking(Duration::ZERO));
    assert_eq!(sim.panicked_tasks(), 0);
}

/// Keeps the file's checksums valid, and its name in step with it.
fn edit((path, bytes): &mut (PathBuf, Vec<u8>), mut script: Script<'_>) {
    let mut name = path.file_name().unwrap().to_str().unwrap().to_owned();
    let Some(mut parts) = fuzzing::archived_parts(&name, bytes) else {
        script.edit_all(bytes);
        *bytes = fuzzing::resealed(bytes);
        return fuzzing::manifest(bytes).into_iter().for_each(|(id, _)| path.set_file_name(id));
    };
    let (at, digit) = (usize::from(script.byte()), script.byte() % 10);
    if name.as_bytes().get(at).is_some_and(u8::is_ascii_digit) {
        name.replace_range(at..=at, &digit.to_string());
    }
    script.edit_all(&mut parts);
    if let Some(file) = fuzzing::archive_file(&name, &parts, false) {
        fuzzing::archived_parts(&name, &file);
        *bytes = file;
        path.set_file_name(name);
    }
}

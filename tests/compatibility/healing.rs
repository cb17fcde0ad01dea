//! The second copy of the named values, and what peers say to each other. `healing-v1.tar.gz` was
//! written by `archive` below, and may never change.

use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use cairnlog::sim::{Sim, tiny_shared_size};
use cairnlog::{Batch, Entry, FORMAT_VERSION, Healer, Options, Result, Store, StoreSet};

use crate::write::pack;
use crate::{check_records, data, open, unpack_archive};

const ARCHIVE: &str = "tests/compatibility/healing-v1.tar.gz";
const SEGMENT: &str = "journal/00000000000000000001.seg";

/// The longer one does not fit beside the watermark.
fn vote(name: &str) -> String {
    format!("<vote of {name}>{}", "!".repeat(if name == "long" { 5000 } else { 0 }))
}

fn fill(store: &Store) -> Result<()> {
    let time = |index| UNIX_EPOCH + Duration::from_secs(index);
    let add = |batch: Batch, index| {
        batch.append(Entry::new(&data(index, 1)).position(index * 10).time(time(index)))
    };
    store.journal().write_blocking((1..=9).fold(Batch::new(), add)).map(drop)
}

/// Zeroes the block that has `text` in a segment beneath `dir`.
fn lose_block(sim: &Sim, dir: &str, text: &str) -> Result<()> {
    for path in sim.files(dir)?.iter().filter(|it| it.extension().is_some()) {
        if let Some(at) = sim.read(path)?.windows(text.len()).position(|it| it == text.as_bytes()) {
            sim.write_at(path, &[0; 4096], at as u64 / 4096 * 4096)?;
        }
    }
    Ok(())
}

#[test]
#[ignore = "writes the archive for a new format version"]
fn archive() -> Result<()> {
    let sim = Sim::new(1);
    let disk = sim.process();
    let options = || Options::default().segment_size(64 << 10).label("log").disk(disk.clone());
    let set = StoreSet::open_blocking("/set", tiny_shared_size(options(), 128 << 10))?;
    let lone = |name| Store::open_blocking(format!("/{name}"), options());
    let member = set.store_blocking("member", options())?;
    let voters = [("short", lone("short")?), ("long", lone("long")?), ("member", member)];
    for (name, store) in &voters {
        let write = |batch| store.journal().write_blocking(batch);
        write(Batch::new().set_value("vote", vote(name)))?;
        // Later commits could have shared the log's last block, so nothing covers that one.
        write(Batch::new().set_value("padding", vec![1; 5000]))?;
        write(Batch::new().remove_value("padding"))?;
    }
    for name in ["here", "there"] {
        let store = lone(name)?;
        fill(&store).and_then(|()| store.close_blocking())?;
    }
    let bytes = sim.read(format!("/here/{SEGMENT}"))?;
    let at = bytes.windows(3).position(|it| it == b"5/1").unwrap();
    sim.flip_bit(format!("/here/{SEGMENT}"), at as u64, 0)?;
    let (mut question, mut answer) = (Vec::new(), Vec::new());
    let healer = Healer::new().dry_run(true).peer_blocking(io::empty(), &mut question);
    cairnlog::heal_blocking("/here", options(), healer)?;
    cairnlog::serve_blocking("/there", None, options(), &question[..], &mut answer)?;
    sim.write("/question", &question).and_then(|()| sim.write("/answer", &answer))?;

    sim.advance(Duration::from_secs(1));
    sim.power_cut();
    ["/short", "/long", "/set"].iter().try_for_each(|dir| lose_block(&sim, dir, "<vote of"))?;
    pack(&sim, &format!("tests/compatibility/healing-v{FORMAT_VERSION}.tar.gz"))
}

#[test]
fn a_lost_vote_comes_back_from_its_second_copy() {
    let dir = unpack_archive(ARCHIVE);
    let heal = |name| {
        let path = dir.path().join(name);
        let healed = cairnlog::heal_blocking(&path, Options::default(), Healer::new()).unwrap();
        assert!(healed.is_sound() && !healed.parts().is_empty(), "{name}: {healed:?}");
        path
    };
    let set = StoreSet::open_blocking(heal("set"), Options::default()).unwrap();
    let member = set.store_blocking("member", Options::default()).unwrap();
    let stores =
        [("short", open(&heal("short"))), ("long", open(&heal("long"))), ("member", member)];
    for (name, store) in stores {
        assert_eq!(store.journal().value("vote").unwrap(), vote(name));
    }
}

#[test]
fn a_peer_of_that_release_is_understood_and_understands() {
    let dir = unpack_archive(ARCHIVE);
    let path = |name| dir.path().join(name);
    let [question, answer] = ["question", "answer"].map(|name| fs::read(path(name)).unwrap());
    let (mut asked, mut answered) = (Vec::new(), Vec::new());
    let healer = Healer::new().peer_blocking(&answer[..], &mut asked);
    cairnlog::heal_blocking(path("here"), Options::default(), healer).unwrap();
    check_records(&open(&path("here")), 1..10, |_| 1, true);
    cairnlog::serve_blocking(path("there"), None, Options::default(), &question[..], &mut answered)
        .unwrap();
    assert!(asked == question && answered == answer);
}

//! Peers on a stream, and backups.

use std::io::{self, Read};
use std::time::Duration;

use cairnlog::backup::{ArchiverOptions, Backups};
use cairnlog::sim::{Config, Sim};
use cairnlog::{ErrorKind, Store, StoreSet, Unhealed};

use super::*;
use crate::support::options;

/// A pair with record 100 damaged, and what its peer answers when it is asked for that.
fn exchange() -> (Sim, Vec<u8>) {
    let (sim, mut question, mut answer) = (pair(), Vec::new(), Vec::new());
    flip(&sim, DIR, 100, DATA);
    let healer = Healer::new().peer_blocking(io::empty(), &mut question);
    cairnlog::heal_blocking(DIR, options(&sim.process()), healer).unwrap();
    cairnlog::serve_blocking(PEER, None, options(&sim.process()), &question[..], &mut answer)
        .unwrap();
    (sim, answer)
}

fn told(sim: &Sim, answer: impl Read + Send + 'static) -> Healed {
    heal(sim, |_| Healer::new().peer_blocking(answer, io::sink()))
}

#[test]
fn a_peers_answer_heals_and_one_that_is_cut_or_altered_does_not() {
    let (sim, answer) = exchange();
    assert!(answer.len() < 3300);
    for at in (0..60).chain([1500, answer.len() - 1]) {
        let mut altered = answer.clone();
        altered[at] ^= 1;
        for bad in [altered, answer[..at].to_vec()] {
            let healed = told(&sim, io::Cursor::new(bad));
            assert_eq!(left(&healed), [(Some(100..101), Unhealed::SourceFailed)]);
            assert_eq!(healed.source_errors()[0].1.kind(), ErrorKind::BadStream);
        }
    }
    assert!(told(&sim, io::Cursor::new(answer)).is_sound());
    assert_whole(&sim, LAST);
}

#[test]
fn a_greeting_and_an_endless_answer_are_refused_at_once() {
    let (sim, mut head) = exchange();
    let why = |answer: Vec<u8>| {
        told(&sim, io::Cursor::new(answer).chain(io::repeat(b'x'))).source_errors()[0].1.to_string()
    };
    assert!(why(b"Welcome to".to_vec()).contains("began with \"Welcome to"));
    head.truncate(16);
    head[8..12].fill(0xff);
    head.extend(crc32c::crc32c(&head).to_le_bytes());
    assert!(why(head).contains("4294967295 bytes"));
}

#[test]
fn a_peer_that_stalls_gives_way_to_the_next_source() {
    struct Silent;
    impl futures_lite::AsyncRead for Silent {
        fn poll_read(
            self: std::pin::Pin<&mut Self>,
            _: &mut std::task::Context<'_>,
            _: &mut [u8],
        ) -> std::task::Poll<io::Result<usize>> {
            std::task::Poll::Pending
        }
    }
    let (sim, _) = exchange();
    let silent =
        Healer::new().peer(Silent, futures_lite::io::sink()).timeout(Duration::from_secs(5));
    let healed = heal(&sim, |disk| silent.copy(PEER, options(disk)));
    assert!(healed.is_sound() && healed.source_errors()[0].1.to_string().contains("within 5s"));
}

#[test]
fn a_server_says_why_it_cannot_answer() {
    let (sim, mut question, mut answer) = (exchange().0, Vec::new(), Vec::new());
    let healer = Healer::new().peer_blocking(io::empty(), &mut question);
    cairnlog::heal_blocking(DIR, options(&sim.process()), healer).unwrap();
    let served = cairnlog::serve_blocking(
        "/nothing",
        None,
        options(&sim.process()),
        &question[..],
        &mut answer,
    );
    assert_eq!(served.unwrap_err().kind(), ErrorKind::NotFound);
    let healed = told(&sim, io::Cursor::new(answer));
    assert!(
        healed.source_errors()[0].1.to_string().contains("no journal in /nothing"),
        "{healed:?}"
    );
}

fn vault(disk: &Disk) -> Backups {
    Backups::on_disk(disk.clone(), "/vault")
}

#[test]
fn a_backup_and_its_archive_heal_and_keep_the_times() {
    for member in [None, Some("a")] {
        let sim = Sim::with(Config::new(0).in_order());
        let disk = sim.process();
        let set = member.map(|_| StoreSet::open_blocking(DIR, options(&disk)).unwrap());
        let open = |set: &Option<StoreSet>| match set {
            Some(set) => set.store_blocking("a", options(&disk)).unwrap(),
            None => Store::open_blocking(DIR, options(&disk)).unwrap(),
        };
        let store = open(&set);
        append(&store, 100);
        let archiver = match &set {
            Some(set) => vault(&disk).archive_set(set, ArchiverOptions::default()),
            None => vault(&disk).archive(&store, ArchiverOptions::default()),
        };
        for last in [100, 110, 150, 190] {
            append(&store, last);
            archiver.flush_blocking().unwrap();
        }
        drop(archiver);
        append(&store, LAST);
        let times =
            |store: &Store| Vec::from_iter(store.journal().reader(..).map(|it| it.unwrap().time()));
        let before = times(&store);
        store.close_blocking().unwrap();
        set.inspect(|set| set.close_blocking().unwrap());

        // It begins in the backup, and ends in the archive.
        let (path, offset) = find(&sim, DIR, "<record 95>");
        sim.write_at(path, &[0; 10_000], offset).unwrap();
        [5, 170].iter().for_each(|&index| _ = flip(&sim, DIR, index, DATA));
        let late = sim.fork(0);
        let healed = heal(&sim, |disk| Healer::new().backups(&vault(disk)));
        assert!(healed.is_sound() && is_sound(&sim), "{healed:?}");
        let store = open(&member.map(|_| StoreSet::open_blocking(DIR, options(&disk)).unwrap()));
        assert_has_all(&store, LAST);
        assert_eq!(times(&store), before);

        flip(&late, DIR, 195, DATA);
        let healed = heal(&late, |disk| Healer::new().backups(&vault(disk)));
        assert!(left(&healed).contains(&(Some(195..196), Unhealed::Absent)), "{healed:?}");
    }
}

#[test]
fn only_the_piece_with_the_record_is_read_and_a_damaged_one_is_not_taken_for_absent() {
    let sim = Sim::with(Config::new(0).in_order());
    let disk = sim.process();
    let store = Store::open_blocking(DIR, options(&disk).segment_size(16 << 20)).unwrap();
    store.journal().append_blocking(Entry::new("first").term(7)).unwrap();
    // It fills two pieces by itself.
    store.journal().append_blocking(&vec![1; 5 << 20]).unwrap();
    (3..=5).for_each(|index| _ = store.journal().append_blocking(&data(index)).unwrap());
    vault(&disk).create_blocking(&store).unwrap();
    store.close_blocking().unwrap();
    flip(&sim, DIR, 4, DATA);
    let objects = sim.files("/vault/objects").unwrap().into_iter();
    let (small, large): (Vec<_>, Vec<_>) =
        objects.partition(|it| (100..5000).contains(&sim.read(it).unwrap().len()));
    large.iter().for_each(|path| sim.remove(path).unwrap());
    let spoiled = sim.fork(0);
    assert!(heal(&sim, |disk| Healer::new().backups(&vault(disk))).is_sound() && is_sound(&sim));

    spoiled.flip_bit(&small[0], 50, 0).unwrap();
    let healed = heal(&spoiled, |disk| Healer::new().backups(&vault(disk)));
    assert_eq!(left(&healed), [(Some(4..5), Unhealed::DamagedAtSource)]);
}

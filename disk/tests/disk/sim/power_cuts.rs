use cairnlog_disk::Open;
use cairnlog_disk::sim::{Config, Keep, Sim, Unsynced};

use super::{calm, outcomes, sectors, set, with_file};
use crate::rig::{filled, p, start_sync, start_write, start_write_through};

#[test]
fn each_sector_ends_old_or_at_any_unsynced_version() {
    for direct in [false, true] {
        let found = outcomes(|seed| {
            let (sim, _, file) =
                with_file(Config::new(seed), &[1; 1024], Open::WRITE.direct(direct));
            file.write_all_at(&filled(2, 1024), 0).unwrap();
            file.write_all_at(&filled(0, 1024), 0).unwrap();
            sim.power_cut();
            sectors(&sim)
        });
        assert_eq!(found, set((0..9).map(|n| vec![n / 3, n % 3])));
    }
}

#[test]
fn regular_cases_come_up_often_among_many_sectors() {
    let mut counts = [0; 4];
    for seed in 0..400 {
        let (sim, _, file) = with_file(Config::new(seed), &[1; 64 * 512], Open::WRITE);
        file.write_all_at(&[2; 64 * 512], 0).unwrap();
        sim.power_cut();
        let found = sectors(&sim);
        match found.iter().filter(|&&byte| byte == 2).count() {
            0 => counts[0] += 1,
            64 => counts[1] += 1,
            63 => counts[2] += 1,
            _ if found.is_sorted_by(|a, b| a >= b) => counts[3] += 1,
            _ => {}
        }
    }
    assert!(counts.iter().all(|&count| count >= 40), "none, all, all but one, prefix: {counts:?}");
}

#[test]
fn a_write_through_makes_only_itself_durable() {
    for (is_started, direct) in [(false, false), (false, true), (true, false), (true, true)] {
        let (sim, disk, file) = with_file(calm(), &[1; 4096], Open::WRITE.direct(direct));
        file.write_all_at(&filled(2, 4096), 0).unwrap();
        match is_started {
            true => start_write_through(&file, filled(3, 4096), 4096).wait(&disk).unwrap(),
            false => file.write_through(&filled(3, 4096), 4096).unwrap(),
        }
        sim.power_cut_with(|_| Keep::Old);
        assert_eq!(sectors(&sim), [[1; 8], [3; 8]].concat());
    }
}

#[test]
fn large_sectors_do_not_tear() {
    let found = outcomes(|seed| {
        let (sim, _, file) = with_file(Config::new(seed).sector(4096), &[1; 4096], Open::WRITE);
        file.write_all_at(&[2; 4096], 0).unwrap();
        sim.power_cut();
        sectors(&sim)
    });
    assert_eq!(found, set([vec![1; 8], vec![2; 8]]));
}

#[test]
fn a_length_and_its_data_survive_apart() {
    let found = outcomes(|seed| {
        let (sim, _, file) = with_file(Config::new(seed), b"", Open::WRITE);
        file.write_all_at(&[1; 1024], 0).unwrap();
        sim.power_cut();
        sectors(&sim)
    });
    let expected: [&[u8]; 7] = [&[], &[0], &[1], &[0, 0], &[0, 1], &[1, 0], &[1, 1]];
    assert_eq!(found, set(expected.map(Vec::from)));
}

#[test]
fn data_beyond_a_lost_length_does_not_return() {
    let (sim, _, file) = with_file(calm(), b"a", Open::WRITE);
    file.write_all_at(&[1; 5000], 1).unwrap();
    sim.power_cut_with(|unsynced| matches!(unsynced, Unsynced::Sector { .. }).into());
    sim.set_len("/f", 5001).unwrap();
    assert_eq!(sim.read("/f").unwrap(), [b"a", &[0; 5000][..]].concat());
}

#[test]
fn an_unsynced_truncation_may_be_undone() {
    let (sim, _, file) = with_file(calm(), &[1; 9000], Open::WRITE);
    file.set_len(10).unwrap();
    sim.power_cut_with(|_| Keep::Old);
    assert_eq!(sim.read("/f").unwrap(), [1; 9000]);
}

#[test]
fn a_sync_covers_only_writes_that_completed_before_it_was_issued() {
    let found = outcomes(|seed| {
        let (sim, disk, file) = with_file(Config::new(seed), &[0; 2048], Open::WRITE.direct(true));
        start_write(&file, filled(1, 512), 0, false).wait(&disk).unwrap();
        let (early, synced) = (start_write(&file, filled(1, 512), 512, false), start_sync(&file));
        file.write_all_at(&filled(1, 512), 1024).unwrap();
        early.wait(&disk).and(synced.wait(&disk)).unwrap();
        sim.power_cut_with(|_| Keep::Old);
        sectors(&sim)
    });
    assert_eq!(found, set([vec![1, 0, 0, 0]]));
}

#[test]
fn a_write_in_flight_may_reach_the_medium_and_one_that_synced_has() {
    let found = outcomes(|seed| {
        let (sim, disk, file) = with_file(Config::new(seed), &[0; 1024], Open::WRITE);
        start_write(&file, filled(1, 512), 0, true).wait(&disk).unwrap();
        let cut_off = start_write(&file, filled(1, 512), 512, true);
        sim.power_cut();
        assert!(cut_off.wait(&disk).is_err());
        sectors(&sim)
    });
    assert_eq!(found, set([vec![1, 0], vec![1, 1]]));
}

#[test]
fn spoiling_reaches_durable_neighbours_in_the_block_and_no_further() {
    let found = outcomes(|seed| {
        let config = Config::new(seed).spoil(Some(4096));
        let (sim, _, file) = with_file(config, &[1; 8192], Open::WRITE.direct(true));
        // Writing the same bytes again is enough.
        file.write_all_at(&filled(1, 512), 4608).unwrap();
        sim.power_cut();
        let bytes = sim.read("/f").unwrap();
        assert_eq!(bytes[..4096], [1; 4096]);
        [[1; 512], [0; 512]].iter().position(|sector| bytes[4096..4608] == *sector)
    });
    assert_eq!(found, set([Some(0), Some(1), None]));
}

/// Random writes, cuts and syncs, against a list of all that the file has been since its sync.
#[test]
fn what_was_synced_survives_and_nothing_is_invented() {
    for seed in 0..150 {
        let (sim, mut rng) = (Sim::new(seed), fastrand::Rng::with_seed(seed));
        sim.write("/f", "").unwrap();
        for _ in 0..4 {
            let file = sim.process().open(p("/f"), Open::WRITE).unwrap();
            let mut states = vec![sim.read("/f").unwrap()];
            for _ in 0..rng.u8(..12) {
                let (mut now, at) = (states.last().unwrap().clone(), rng.usize(..9000));
                match rng.u8(..5) {
                    0 => file.sync_data().map(|()| states.clear()).unwrap(),
                    1 => file.set_len(at as u64).map(|()| now.resize(at, 0)).unwrap(),
                    _ => {
                        let bytes = vec![rng.u8(..4); rng.usize(1..5000)];
                        file.write_all_at(&bytes, at as u64).unwrap();
                        now.resize(now.len().max(at + bytes.len()), 0);
                        now[at..at + bytes.len()].copy_from_slice(&bytes);
                    }
                }
                assert!(sim.read("/f").unwrap() == now, "seed {seed}");
                states.push(now);
            }
            sim.power_cut();
            let (found, lens) = (sim.read("/f").unwrap(), states.iter().map(Vec::len));
            assert!((lens.clone().min()..=lens.max()).contains(&Some(found.len())), "seed {seed}");
            states.iter_mut().for_each(|state| state.resize(found.len(), 0));
            for (n, sector) in found.chunks(512).enumerate() {
                assert!(states.iter().any(|state| state[n * 512..].starts_with(sector)), "{seed}");
            }
        }
    }
}

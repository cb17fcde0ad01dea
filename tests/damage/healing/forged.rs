//! Numbers whose checksums hold and that cannot be true. The offsets are `docs/internals/format.md`'s.

use std::path::Path;

use super::*;

/// Writes `value` at `at`, and then the checksum of each range into the four bytes that are named.
fn forge(sim: &Sim, path: &Path, at: usize, value: u64, seals: &[(usize, Range<usize>)]) {
    let mut bytes = sim.read(path).unwrap();
    bytes[at..at + 8].copy_from_slice(&value.to_le_bytes());
    for (place, covered) in seals {
        let crc = crc32c::crc32c(&bytes[covered.clone()]);
        bytes[*place..place + 4].copy_from_slice(&crc.to_le_bytes());
    }
    sim.write(path, &bytes).unwrap();
}

/// Has the frame of record `index` say that it appends `indexes`.
fn forge_append(sim: &Sim, index: u64, indexes: Range<u64>) {
    let (path, data) = find(sim, DIR, &format!("<record {index}>"));
    let (bytes, frame) = (sim.read(&path).unwrap(), data as usize - 8 - 48);
    let number = |at| u32::from_le_bytes(*bytes[frame + at..].first_chunk().unwrap()) as usize;
    let trailer = frame + 48 + number(28);
    let end = trailer + 8 + number(32);
    let stated = [index, index + 1].map(u64::to_le_bytes).concat();
    let first = trailer + bytes[trailer..end].windows(16).position(|it| it == stated).unwrap();
    let seals = [(frame + 36, trailer..end), (frame, frame + 4..frame + 48)];
    forge(sim, &path, first, indexes.start, &[]);
    forge(sim, &path, first + 8, indexes.end, &seals);
}

#[test]
fn a_frame_that_claims_more_records_than_fit_is_healed_as_a_lost_one() {
    let sim = pair();
    forge_append(&sim, 5, 5..1 << 60);
    assert_eq!(left(&heal(&sim, from_peer)), []);
    assert_whole(&sim, LAST);
}

#[test]
fn a_watermark_far_beyond_the_last_segment_is_left_to_a_repair() {
    let (sim, path) = (pair(), Path::new(DIR).join("journal/watermark"));
    for slot in [0, 4096] {
        forge(&sim, &path, slot + 56, 1 << 32, &[(slot + 24, slot + 28..slot + 80)]);
    }
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::NeedsRepair)]);
}

#[test]
fn a_segment_whose_records_are_healed_is_not_called_sound_while_it_contradicts_itself() {
    let sim = pair();
    let path = flip(&sim, DIR, 70, DATA);
    // Its first frame no longer follows from the log's end that its header states.
    let bytes = sim.read(&path).unwrap();
    let state = 80..80 + usize::from(bytes[28]);
    let first =
        (1..).find(|index| find(&sim, DIR, &format!("<record {index}>")).0 == path).unwrap();
    let at = bytes[state.clone()].windows(8).position(|it| it == u64::to_le_bytes(first)).unwrap();
    forge(&sim, &path, 80 + at, first - 1, &[(76, state), (24, 28..80)]);
    let healed = heal(&sim, from_peer);
    assert_eq!((healed.parts().len(), left(&healed)), (1, vec![(None, Unhealed::NeedsRepair)]));
}

#[test]
fn a_header_that_calls_a_needed_segment_garbage_does_not_keep_it_from_being_healed() {
    let sim = pair();
    let [.., before_last, last] = &segments(&sim, DIR)[..] else { panic!("too few segments") };
    let bytes = sim.read(before_last).unwrap();
    let state = 80..80 + usize::from(bytes[28]);
    // The first segment that is needed, and after it the first index.
    let stated = [1, 1].map(u64::to_le_bytes).concat();
    let at = bytes[state.clone()].windows(16).position(|it| it == stated).unwrap();
    forge(&sim, before_last, 80 + at, 2, &[(76, state), (24, 28..80)]);
    sim.flip_bit(last, 90, 0).unwrap();
    flip(&sim, DIR, 5, DATA);
    let healed = heal(&sim, from_peer);
    assert!(healed.parts().iter().any(|it| it.damage().indexes() == Some(5..6)), "{healed:?}");
}

#[test]
fn a_segment_that_is_said_to_have_no_end_is_left_to_a_repair() {
    let sim = pair();
    let [first, second, ..] = &segments(&sim, DIR)[..] else { panic!("too few segments") };
    let bytes = sim.read(second).unwrap();
    let end_and_crc = u64::from_le_bytes(*bytes[72..].first_chunk().unwrap());
    forge(&sim, second, 72, end_and_crc | u64::from(u32::MAX), &[(24, 28..80)]);
    sim.remove(first).unwrap();
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unhealed::NeedsRepair)]);
}

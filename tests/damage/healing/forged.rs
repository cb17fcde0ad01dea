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

#[test]
fn a_frame_that_claims_more_records_than_fit_is_healed_as_a_lost_one() {
    let sim = pair();
    let (path, data) = find(&sim, DIR, "<record 5>");
    let (bytes, frame) = (sim.read(&path).unwrap(), data as usize - 8 - 48);
    let number = |at| u32::from_le_bytes(*bytes[frame + at..].first_chunk().unwrap()) as usize;
    let trailer = frame + 48 + number(28);
    let end = trailer + 8 + number(32);
    let indexes = [5u64, 6].map(u64::to_le_bytes).concat();
    let first = trailer + bytes[trailer..end].windows(16).position(|it| it == indexes).unwrap();
    let seals = [(frame + 36, trailer..end), (frame, frame + 4..frame + 48)];
    forge(&sim, &path, first + 8, 1 << 60, &seals);
    assert_eq!(left(&heal(&sim, from_peer)), []);
    assert_whole(&sim, LAST);
}

#[test]
fn a_watermark_far_beyond_the_last_segment_is_left_to_a_repair() {
    let (sim, path) = (pair(), Path::new(DIR).join("journal/watermark"));
    for slot in [0, 4096] {
        forge(&sim, &path, slot + 56, 1 << 32, &[(slot + 24, slot + 28..slot + 80)]);
    }
    assert_eq!(left(&heal(&sim, from_peer)), [(None, Unmended::NeedsRepair)]);
}

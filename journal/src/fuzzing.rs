//! What a fuzz target needs to get past the checksums. The offsets are those of `docs/internals/format.md`.

use std::ops::Range;

use crate::format::header::FIXED;
use crate::format::op::Op;
use crate::format::second_copy::ANNEX_AT;
use crate::format::{BLOCK, Salt, footer, frame, record};

const PREAMBLE: usize = 24;
const SLOT: usize = 56;
const MARKER_SLOT: usize = 72;
const ANNEX_HEAD: usize = 24;
const TRAILER: usize = 8;

/// Makes the checksums of both slots of a watermark valid, and those of their second copies.
pub fn mend_watermark(file: &mut [u8]) {
    mend_slots(file, SLOT);
    for annex in [ANNEX_AT, BLOCK + ANNEX_AT] {
        let (inline_len, area, area_len) =
            (number(file, annex + 4), number(file, annex + 8), number(file, annex + 16));
        if inline_len + area_len > 0 {
            store(file, annex + 20, area..area + area_len);
            seal(file, annex..annex + ANNEX_HEAD + inline_len);
        }
    }
}

/// The same for the marker of a set or a member.
pub fn mend_marker(file: &mut [u8]) {
    mend_slots(file, MARKER_SLOT);
}

fn mend_slots(file: &mut [u8], len: usize) {
    for slot in file.chunks_mut(BLOCK) {
        store(slot, PREAMBLE - 4, 0..PREAMBLE - 4);
        seal(slot, PREAMBLE..PREAMBLE + len);
    }
}

/// Makes every checksum of a segment valid, as far as its lengths allow.
pub fn mend_segment(file: &mut [u8]) {
    store(file, PREAMBLE - 4, 0..PREAMBLE - 4);
    store(file, FIXED - 4, FIXED..FIXED + number(file, PREAMBLE + 4));
    seal(file, PREAMBLE..FIXED);
    // Frames and footers have their marking word after their checksum.
    let starts = |word: &[u8], file: &[u8]| -> Vec<usize> {
        memchr::memmem::find_iter(file, word).filter_map(|at| at.checked_sub(4)).collect()
    };
    for start in starts(b"F\xff\xff\xff", file) {
        mend_frame(&mut file[start..]);
    }
    for start in starts(b"E\xff\xff\xff", file) {
        let footer = &mut file[start..];
        let marks = footer::HEAD + number(footer, 20);
        store(footer, 24, footer::HEAD..marks);
        store(footer, 32, marks..marks + number(footer, 28));
        seal(footer, 0..footer::HEAD);
        mend_times(footer, marks + number(footer, 28));
    }
}

/// Mends the index of times that lies `at` some offset of a footer, if there is one.
fn mend_times(footer: &mut [u8], at: usize) {
    if number(footer, at + 4) == footer::TIMES_WORD as usize
        && footer.len() >= at + footer::TIMES_HEAD
    {
        let body = at + footer::TIMES_HEAD;
        footer.copy_within(0..4, at + 8);
        store(footer, at + 20, body..body + number(footer, at + 12) + number(footer, at + 16));
        seal(footer, at..body);
    }
}

fn mend_frame(frame: &mut [u8]) -> Option<()> {
    let salt = Salt(u64::from_le_bytes(*frame.get(frame::SALT_AT..)?.first_chunk()?));
    let trailer = frame::HEADER + number(frame, 28);
    let end = trailer + TRAILER + number(frame, 32);
    store(frame, 36, trailer..end);
    seal(frame, 0..frame::HEADER);
    let ops = Op::decode_all(frame.get(trailer + TRAILER..end)?).ok()?;
    let mut records = &mut frame[frame::HEADER..trailer];
    for index in ops.iter().filter_map(Op::appended).flatten() {
        let len = record::slot_at(records, 0)?.data.end;
        let (record, rest) = records.split_at_mut_checked(len)?;
        seal(record, 0..len);
        let unbound = record.to_vec();
        record::Binder::new(salt, index).bind(&unbound, record);
        records = rest;
    }
    Some(())
}

fn number(bytes: &[u8], at: usize) -> usize {
    let found = bytes.get(at..).and_then(<[u8]>::first_chunk);
    found.map_or(0, |number| u32::from_le_bytes(*number) as usize)
}

/// Stores the checksum of `covered` at `at`, if both lie within `bytes`.
fn store(bytes: &mut [u8], at: usize, covered: Range<usize>) {
    let crc = bytes.get(covered).map(crc32c::crc32c);
    if let Some((place, crc)) = bytes.get_mut(at..at + 4).zip(crc) {
        place.copy_from_slice(&crc.to_le_bytes());
    }
}

fn seal(bytes: &mut [u8], item: Range<usize>) {
    store(bytes, item.start, item.start + 4..item.end);
}

//! Pins what times add to the format.

use crate::CommitBy;
use crate::format::Stamp;
use crate::format::footer::{self, Summary};
use crate::format::header::Link;
use crate::format::op::Op;
use crate::format::time::{Time, TimeIndex, TimeMark, TimeRun, Times};
use crate::log::{Identity, State};

const FIRST: TimeRun = TimeRun { first: 0, time: Time(0x0102) };
/// Two records later by 100, and one more later by -1.
const STEPS: &[u8] = b"\x02\xc8\x01\x01\x01";

#[test]
fn an_appends_times_have_these_bytes() {
    let mut times = Times::all(FIRST.time);
    [(2, 0x0166), (3, 0x0165)]
        .into_iter()
        .for_each(|(first, time)| times.push(TimeRun { first, time: Time(time) }));
    let append = |times| Op::Append { first: 20, next: 24, last: Stamp::INITIAL, times };
    let (mut dated, mut plain) = (Vec::new(), Vec::new());
    append(times.clone()).encode(&mut dated);
    append(Times::default()).encode(&mut plain);
    assert_eq!(dated, [&plain[..], b"\x0d\0\x0d\0\0\0\x02\x01\0\0\0\0\0\0", STEPS].concat());
    assert_eq!(Op::decode_all(&dated).unwrap(), [append(times)]);
}

#[test]
fn a_footers_times_have_these_bytes() {
    let state =
        State::new(Identity { label: String::new(), commit_by: CommitBy::Journal }).stored();
    let summary =
        Summary { floor: 20, position_before: None, terms: vec![], latest: Time(0x0166), state };
    let marks = [TimeMark::new(TimeRun { first: 20, ..FIRST }, Time::NONE, 0)];
    let link = Link { salt: super::SALTS[0], end: 8192 };
    let bytes =
        footer::encode(link, &summary, &[], TimeIndex { marks: &marks, steps: STEPS }).blocks;
    let find = |part: &[u8]| memchr::memmem::find(&bytes, part).unwrap();
    find(b"\x04\x02\x08\0\0\0\x66\x01\0\0\0\0\0\0");

    let index =
        [b"\x14\0\0\0\0\0\0\0\x02\x01\0\0\0\0\0\0\0\0\0\0\0\0\0\x80\0\0\0\0", STEPS].concat();
    let crc = |bytes: &[u8]| crc32c::crc32c(bytes).to_le_bytes();
    let head = [b"\x44\xff\xff\xff", &bytes[..4], b"\x1c\0\0\0\x05\0\0\0", &crc(&index)].concat();
    let summary_len = u32::from_le_bytes(*bytes[20..].first_chunk().unwrap()) as usize;
    assert_eq!(find(&[&crc(&head)[..], &head, &index].concat()), 36 + summary_len);
}

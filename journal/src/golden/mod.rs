//! Pins the format: the encoders must give the bytes in `journal.txt`, and those bytes must open.

mod set;
mod times;

use bytes::Bytes;
use cairnlog_disk::sim::Sim;

use crate::format::frame::{Draft, Site};
use crate::format::header::{Header, Link};
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::watermark::Watermark;
use crate::format::{BLOCK, JournalId, Salt, Seq, Stamp, record};
use crate::internal::JournalExt;
use crate::log::{Identity, Log, State};
use crate::{Base, Budget, CommitBy, Journal, Options};

const JOURNAL: JournalId = JournalId(0x1f1e_1d1c_1b1a_1918_1716_1514_1312_1110);
const SALTS: [Salt; 2] = [Salt(0x1111_2222_3333_4444), Salt(0x5555_6666_7777_8888)];

fn golden_files() -> Vec<(String, Vec<u8>)> {
    files_in(include_str!("journal.txt"))
}

fn files_in(text: &str) -> Vec<(String, Vec<u8>)> {
    let lines = text.lines().filter_map(|line| line.split('#').next());
    let mut files = Vec::<(String, Vec<u8>)>::new();
    for line in lines.map(str::trim).filter(|line| !line.is_empty()) {
        if let Some(name) = line.strip_prefix("file ") {
            files.push((name.to_owned(), Vec::new()));
            continue;
        }
        let (_, bytes) = files.last_mut().unwrap();
        let byte = |at| u8::from_str_radix(&line[at..at + 2], 16).unwrap();
        match line {
            "pad" => bytes.resize(bytes.len().next_multiple_of(BLOCK), 0),
            _ => bytes.extend((0..line.len()).step_by(2).map(byte)),
        }
    }
    files
}

/// Two frames that have every operation between them.
fn frames() -> [Vec<Op>; 2] {
    let stamp = |term, position| Stamp { term, position: Some(position) };
    let first = vec![
        Op::Reset { first: 10, base: None },
        Op::Reset { first: 20, base: Some(stamp(2, 100)) },
        Op::Append { first: 20, next: 23, last: stamp(3, 105), times: Default::default() },
    ];
    let second = vec![
        Op::Cut { next: 22, last: stamp(3, 105) },
        Op::Commit { end: 22 },
        Op::Compact { first: 21, base: stamp(3, 100) },
        Op::SetValue { name: "vote".into(), value: "n1".into() },
        Op::RemoveValue { name: "old".into() },
        Op::Hold { name: "out".into(), from: 21, broken: false, checkpoint: None },
        Op::Release { name: "old".into() },
        Op::Intent { intent: Bytes::from_static(b"\x01\x83\x04\0\0\0note") },
        Op::Retain { segment: Seq(1) },
    ];
    [first, second]
}

/// Writes a frame at the end of `file`, whose blocks it may share.
fn put_frame(file: &mut Vec<u8>, log: &mut Log<()>, ops: Vec<Op>) {
    let mut records = Vec::new();
    for (position, data) in [(None, "a"), (Some(105), "bc"), (None, "")] {
        record::put(&mut records, position, data.as_bytes());
    }
    let (offset, durable, mut draft) = (log.active().end, log.place().offset, Draft::default());
    for op in ops {
        let len = log.apply(&op, &records, offset as usize + draft.records_end());
        draft.push(op, Bytes::copy_from_slice(&records[..len]));
    }
    draft.cuts = log.state().cuts;
    log.extend_to(offset + draft.len() as u32);
    file.truncate(offset as usize);
    let before = file.split_off(file.len() / BLOCK * BLOCK);
    let site = Site { salt: SALTS[0], offset, next: log.active().end, durable };
    file.extend_from_slice(&draft.encoder(site, before).next_piece(false));
}

#[test]
fn encoders_give_the_golden_bytes() {
    let state = State::new(Identity { label: "golden".into(), commit_by: CommitBy::Caller });
    let (header, blocks) =
        Header::encode(JOURNAL, Seq(1), SALTS[0], Link::default(), &state.stored());
    let (mut log, mut first) = (Log::new((), header, state), blocks.to_vec());
    frames().into_iter().for_each(|ops| put_frame(&mut first, &mut log, ops));
    first.extend_from_slice(&log.footer().blocks);

    let (header, second) =
        Header::encode(JOURNAL, Seq(2), SALTS[1], log.active().link(), &log.state().stored());
    log.enter((), header, log.state().clone());
    let (place, next_index, cuts) = (log.place(), log.state().next, log.state().cuts);
    let open = Watermark { journal: JOURNAL, generation: 6, place, next_index, cuts, clean: false };
    let slots = [open, Watermark { clean: true, ..open.advanced() }].map(|slot| slot.encode());
    assert_eq!([slots[0].0, slots[1].0], [0, 4096]);

    let encoded = [
        (Name::Segment(Seq(1)), first),
        (Name::Segment(Seq(2)), second.to_vec()),
        (Name::Watermark, [&slots[0].1[..], &slots[1].1].concat()),
    ];
    assert_eq!(golden_files().len(), encoded.len());
    for ((name, bytes), (golden_name, golden)) in encoded.into_iter().zip(golden_files()) {
        assert_eq!((name.to_string(), bytes.len()), (golden_name, golden.len()));
        let difference = bytes.iter().zip(&golden).position(|(ours, golden)| ours != golden);
        assert_eq!(difference, None, "the offset at which {name} differs");
    }
}

#[test]
fn golden_bytes_open_by_the_footer_and_by_the_frames() {
    for by_frames in [false, true] {
        let sim = Sim::new(0);
        golden_files().iter().for_each(|(name, bytes)| sim.write(name, bytes).unwrap());
        if by_frames {
            sim.set_len(Name::Segment(Seq(1)).to_string(), 2 * BLOCK as u64).unwrap();
        }
        let options = Options::default().label("golden").commit_by(CommitBy::Caller);
        let options =
            options.budget(Budget::default().memory(0).descriptors(1).maps(1)).disk(sim.process());
        let journal = Journal::open_blocking("/", options).unwrap();
        let report = journal.open_report();
        assert_eq!((report.unclean, report.harmless_damage.len()), (false, by_frames.into()));
        assert_eq!((journal.indexes(), journal.commit_index()), (21..22, Some(21)));
        assert_eq!(journal.base(), Some(Base::new(20, 3).with_position(100)));
        let record = journal.get(21).unwrap();
        assert_eq!((record.term(), record.position()), (3, Some(105)));
        assert_eq!(record.data(), "bc");
        assert_eq!(journal.values(), [("vote".to_owned(), "n1".into())]);
        assert_eq!(journal.hold("out").unwrap().from, 21);
        assert_eq!(journal.intent().unwrap().unwrap(), "note");
    }
}

#[test]
fn a_checkpoint_has_these_bytes() {
    let op = Op::Hold { name: "cp".into(), from: 3, broken: false, checkpoint: Some(7) };
    let golden = b"\x0c\x80\x1a\0\0\0\x03\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\x07\0\0\0\0\0\0\0cp";
    let mut bytes = Vec::new();
    op.encode(&mut bytes);
    assert_eq!(bytes, golden);
    assert_eq!(Op::decode_all(golden).unwrap(), [op]);
}

//! Pins what a set adds: the encoders must give the bytes in `set.txt`, and the decoders take them.

use bytes::Bytes;

use super::{JOURNAL, SALTS, files_in};
use crate::CommitBy;
use crate::format::header::Link;
use crate::format::marker::Marker;
use crate::format::op::Op;
use crate::format::set::{
    Catalogue, Census, Change, Count, Extent, Item, Kind, MemberEntry, MemberId, Sequence, SetId,
    Transit,
};
use crate::format::time::{Time, Times};
use crate::format::{Place, Seq, Stamp, record};
use crate::log::{Identity, State};

const SET: SetId = SetId(0x2f2e_2d2c_2b2a_2928_2726_2524_2322_2120);
/// That of the shared record.
const TIME: Time = Time(1);
const MEMBER: MemberId = MemberId(7);

fn golden(name: &str) -> Bytes {
    files_in(include_str!("set.txt")).into_iter().find(|(it, _)| it == name).unwrap().1.into()
}

fn item(name: &str) -> Item {
    Item::parse(golden(name), TIME).unwrap()
}

fn written(put: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    put(&mut out);
    out
}

#[test]
fn a_change_has_these_bytes() {
    let append = Op::Append {
        first: 20,
        next: 21,
        last: Stamp { term: 3, position: None },
        times: Times::all(TIME),
    };
    let records = written(|out| record::put(out, None, b"bc"));
    let ops = [(append, &records[..]), (Op::Commit { end: 21 }, &[])];
    assert_eq!(
        written(|out| Change::put(out, (MEMBER, Sequence(9), 2), TIME, &ops)),
        golden("change")
    );
    let (Item::Change(change), Item::Carried(carried)) = (item("change"), item("carried")) else {
        panic!("they are of other kinds")
    };
    assert_eq!(written(|out| change.put_carried(out)), golden("carried"));
    assert_eq!((carried.member, carried.sequence, carried.cuts), (MEMBER, Sequence(9), 2));
    assert_eq!(carried.records(), records);
    assert_eq!(carried.ops().unwrap(), ops.map(|(op, _)| op));
}

#[test]
fn a_members_entry_has_these_bytes() {
    let link = Link { salt: SALTS[0], end: 8192 };
    let extent = Extent { journal: JOURNAL, first: Seq(2), last: Seq(3), link, grows: true };
    let state = State::new(Identity { label: "golden".into(), commit_by: CommitBy::Caller });
    let (name, sequence, state) = ("orders".into(), Sequence(8), state.stored());
    let entry = MemberEntry { member: MEMBER, name, sequence, carried: 1, extent, state };
    let (Item::Create(created), Item::Entry(listed)) = (item("create"), item("entry")) else {
        panic!("they are of other kinds")
    };
    for entry in [entry, *created, *listed] {
        assert_eq!(written(|out| Item::put_entry(out, Kind::Create, &entry)), golden("create"));
        assert_eq!(written(|out| Item::put_entry(out, Kind::Entry, &entry)), golden("entry"));
    }
}

#[test]
fn a_removal_and_a_census_have_these_bytes() {
    assert_eq!(written(|out| Item::put_remove(out, MEMBER)), golden("remove"));
    assert!(matches!(item("remove"), Item::Remove(MEMBER)));
    let count =
        Count { member: 7.into(), sequence: 9.into(), next_index: 21.into(), cuts: 2.into() };
    let Item::Census(census) = item("census") else { panic!("it is of another kind") };
    for (next_id, counts) in [(MemberId(8), &[count][..]), (census.next_id, census.counts())] {
        assert_eq!(
            written(|out| Census::put(out, next_id, counts.iter().copied())),
            golden("census")
        );
    }
}

#[test]
fn the_named_values_have_these_bytes() {
    assert_eq!(SET.encode(), golden("set"));
    assert_eq!(SetId::decode(&golden("set")).unwrap(), SET);
    let catalogue = Catalogue { cut: 100, indexes: 200..203, members: 1, next_id: MemberId(8) };
    assert_eq!(catalogue.encode(), golden("catalogue"));
    assert_eq!(Catalogue::decode(&golden("catalogue")).unwrap(), catalogue);
    let passage =
        Transit::Passage { name: "orders".into(), id: MemberId(8), outside: "/old".into() };
    for (name, transit) in
        [("removal", Transit::Removal { name: "orders".into() }), ("passage", passage)]
    {
        assert_eq!(transit.encode(), golden(name));
        assert_eq!(Transit::decode(&golden(name)).unwrap(), transit);
    }
    assert_eq!([SetId::NAME, Catalogue::NAME, Transit::NAME], ["set", "catalogue", "transit"]);
}

#[test]
fn markers_have_these_bytes() {
    let (sequence, log_end) = (Sequence(9), Place { segment: Seq(3), offset: 8192 });
    let of_member =
        Marker { set: SET, member: MEMBER, journal: JOURNAL, sequence, log_end, shared_size: 0 };
    let of_set = Marker { shared_size: 4 << 20, ..Marker::default() };
    for (name, marker) in [("marker-of-a-set", of_set), ("marker-of-a-member", of_member)] {
        assert_eq!(marker.encode(), golden(name));
        assert_eq!(Marker::parse(&golden(name)), Some(marker));
    }
}

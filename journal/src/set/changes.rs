//! Turns a member's batch into changes, each of which is one record of the shared journal. No I/O.

use bytes::Bytes;

use crate::format::op::Op;
use crate::format::set::Change;
use crate::format::set::MemberId;
use crate::format::time::{Time, TimeRun, Times};
use crate::format::{Stamp, record};
use crate::log::Dates;
use crate::log::SharedAt;
use crate::log::{Batch, State};
use crate::read::Contents;

/// A long append is split into pieces of about this size, which bounds the walk to a record, and
/// what a read of one must check.
pub(super) const PIECE: usize = 16 << 10;

/// Splits the long appends among `ops`, which find the log in `state`.
pub(super) fn split(ops: &mut Vec<(Op, Bytes)>, state: &State) {
    if ops.iter().all(|(_, records)| records.len() <= PIECE) {
        return;
    }
    let mut state = state.clone();
    for (op, records) in std::mem::take(ops) {
        let mut position = state.last.position;
        state.apply(&op);
        let Op::Append { mut first, next, last, ref times } = op else {
            ops.push((op, records));
            continue;
        };
        let (mut start, mut dates) = (0, Dates::of_append(times, first..next));
        let mut times = Times::all(times.first());
        for (index, slot) in (first..next).zip(record::slots(&records)) {
            let time = dates.of(index);
            if index > first && slot.data.end - start > PIECE {
                let (last, times) =
                    (Stamp { position, ..last }, std::mem::replace(&mut times, Times::all(time)));
                ops.push((
                    Op::Append { first, next: index, last, times },
                    records.slice(start..slot.start),
                ));
                (first, start) = (index, slot.start);
            }
            times.push(TimeRun { first: index - first, time });
            position = slot.position.or(position);
        }
        ops.push((Op::Append { first, next, last, times }, records.slice(start..)));
    }
}

/// The operations of each change. All but the first start with their append.
pub(super) fn each<R>(mut ops: &[(Op, R)]) -> impl Iterator<Item = &[(Op, R)]> {
    std::iter::from_fn(move || {
        let mut appends = ops.iter().enumerate().filter(|(_, (op, _))| op.appended().is_some());
        let change;
        (change, ops) = ops.split_at(appends.nth(1).map_or(ops.len(), |(at, _)| at));
        (!change.is_empty()).then_some(change)
    })
}

/// The size of a change's record, near enough.
#[inline]
pub(super) fn len<R: AsRef<[u8]>>(change: &[(Op, R)]) -> usize {
    Change::OVERHEAD
        + change
            .iter()
            .map(|(op, records)| op.encoded_len() + records.as_ref().len())
            .sum::<usize>()
}

/// Adds the changes of `ops` to `shared`, for the `member` that has this `log` before them.
#[inline]
pub(super) fn encode<R: AsRef<[u8]>>(
    shared: &mut Batch,
    member: MemberId,
    log: &Contents,
    now: Time,
    ops: &[(Op, R)],
) {
    let (mut sequence, mut cuts) = (log.sequence(), log.state().cuts);
    for change in each(ops) {
        let is_cut = |(op, _): &&(Op, R)| matches!(op, Op::Cut { .. } | Op::Reset { .. });
        cuts = cuts.wrapping_add(change.iter().filter(is_cut).count() as u32);
        sequence = sequence.next();
        shared.push_item(len(change), now, |out| {
            Change::put(out, (member, sequence, cuts), now, change)
        });
    }
}

/// Carries out the changes of `ops`, which are the shared records from `index` on.
#[inline]
pub(super) fn accept<R: AsRef<[u8]>>(log: &mut Contents, ops: &[(Op, R)], index: &mut u64) {
    for change in each(ops) {
        log.accept_change(
            change,
            SharedAt { index: *index, len: len(change) as u32, is_carried: false },
        );
        *index += 1;
    }
}

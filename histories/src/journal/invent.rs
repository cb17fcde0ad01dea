//! Making up options and batches.

use cairnlog_journal::{Base, Budget, Options};

use crate::dice::Dice;
use crate::model::{Change, Log};

pub(super) const HOLDS: [&str; 2] = ["exporter", "backup"];
/// Starts the records that can be looked for in files, since no other data is like them.
pub(super) const SECRET: &str = "secret ";
const VALUES: [&str; 3] = ["vote", "members", "epoch"];

/// The leanings of one history.
#[derive(Clone, Copy, Debug)]
pub(super) struct Style {
    /// Records have fewer than `1 << size_bits` bytes, apart from the odd large one.
    size_bits: u64,
    /// Whether records are large enough for frames that are written beside others.
    bulk: bool,
    /// Out of four records, how many have a position.
    positions: u64,
    /// And how many a time of their own.
    times: u64,
    /// How likely each kind of request is.
    weights: [u64; 12],
}

impl Style {
    pub(super) fn new(dice: &mut Dice) -> Self {
        let mut weights = [40, 2, 1, 6, 6, 2, 1, 4, 4, 1, 2, 1];
        weights[1..].iter_mut().for_each(|weight| *weight *= dice.pick(&[1, 1, 0, 3]));
        Self {
            size_bits: dice.pick(&[7, 11, 13, 14, 15]),
            bulk: dice.one_in(16),
            positions: dice.pick(&[0, 4, 1, 3]),
            times: dice.pick(&[0, 4, 1, 3]),
            weights,
        }
    }

    pub(super) fn is_bulk(&self) -> bool {
        self.bulk
    }

    pub(super) fn options(&self, dice: &mut Dice) -> (Options, Budget) {
        let sizes = if self.bulk { [1 << 20, 3 << 20, 300_000] } else { [65_536, 65_536, 100_001] };
        let memory = dice.pick(&[1 << 30, 0, 20_000]);
        let budget = Budget::default()
            .memory(memory)
            .descriptors(dice.pick(&[64, 1, 0]))
            .maps(dice.pick(&[64, 1, 0]));
        let (size, cache) = (dice.pick(&sizes), dice.pick(&[0, 4 << 20, 5000]));
        let (direct, mmap) = (!dice.one_in(3), !dice.one_in(3));
        note!("segments of {size}, cache {cache}, memory {memory}, direct {direct}, mmap {mmap}");
        // Maps matter only to reads, so one roll serves for both.
        let options = Options::default().segment_size(size).cache_bytes(cache).write_through(mmap);
        (options.direct_io(direct).mmap(mmap).budget(budget.clone()), budget)
    }

    /// A batch that `log` mostly admits.
    pub(super) fn batch(&self, dice: &mut Dice, log: &Log) -> Vec<Change> {
        let (mut log, mut changes) = (log.clone(), Vec::new());
        for _ in 0..dice.pick(&[1, 1, 1, 1, 2, 2, 3, 5, 0]) {
            let kind = dice.weighted(&self.weights);
            let count = if kind == 0 && !self.bulk { 1 + dice.magnitude(3) } else { 1 };
            for _ in 0..count {
                let change = self.change(kind, dice, &log);
                if log.apply(&change, 0).is_ok() || dice.one_in(4) {
                    changes.push(change);
                }
            }
        }
        changes
    }

    pub(super) fn append(&self, dice: &mut Dice, log: &Log) -> Change {
        let len = match dice.below(64) {
            63 if self.bulk => dice.within(1 << 20..(1 << 20) + 5000),
            32.. if self.bulk => dice.within(100_000..250_000),
            63 if self.size_bits > 11 => dice.within(50_000..80_000),
            _ => dice.magnitude(self.size_bits),
        };
        let (last_term, last_position) = log.stamp(log.indexes().end);
        let term = dice.one_in(6).then(|| last_term + dice.below(3));
        let position = (dice.below(4) < self.positions).then(|| {
            let rise = if dice.one_in(100) { 0 } else { 1 + dice.magnitude(4) };
            last_position.map_or(rise / 2, |last| last + rise)
        });
        let time = (dice.below(4) < self.times).then(|| dice.time());
        let secret = dice.one_in(6).then(|| format!("{SECRET}{:016x}", dice.below(u64::MAX)));
        Change::Append {
            data: secret.map_or_else(|| dice.data(len), Into::into),
            term,
            position,
            time,
        }
    }

    fn change(&self, kind: usize, dice: &mut Dice, log: &Log) -> Change {
        let (indexes, uncommitted) = (log.indexes(), log.commit_end()..log.indexes().end);
        match kind {
            0 => self.append(dice, log),
            1 => Change::Expect(indexes.end + u64::from(dice.one_in(4))),
            2 => Change::StartAt(dice.pick(&[0, 7, 1 << 40, indexes.end])),
            3 => Change::TruncateFrom(dice.around(uncommitted)),
            4 => Change::Compact(dice.around(indexes)),
            5 => Change::ForceCompact(dice.around(indexes.start..indexes.end + 3)),
            6 => {
                let base =
                    Base::new(dice.around(uncommitted.start..indexes.end + 9), dice.below(9));
                Change::Reset(base.with_position((self.positions > 0).then(|| dice.below(500))))
            }
            7 => Change::Commit(dice.around(uncommitted)),
            8 => {
                let len = dice.magnitude(self.size_bits.min(14));
                Change::SetValue(dice.pick(&VALUES), dice.data(len))
            }
            9 => Change::RemoveValue(dice.pick(&VALUES)),
            10 => Change::Hold(dice.pick(&HOLDS), dice.around(indexes)),
            _ => Change::Release(dice.pick(&HOLDS)),
        }
    }
}

//! The end of the log in memory: all records that are not yet durable, and some that are.

use std::collections::VecDeque;
use std::ops::Range;

use bytes::{Bytes, BytesMut};

use super::Dates;
use crate::budget::Budget;
use crate::format::time::Times;
use crate::options::Options;
use crate::ticket::Ticket;

/// Batches are split into pieces of about this size, which bounds the walk to a record.
const PIECE: usize = 16 << 10;
/// Records up to this size are moved in with their neighbours.
const SMALL: usize = PIECE / 16;
/// Roughly the memory that a piece takes besides its records.
const OVERHEAD: usize = 176;

/// Consecutive records of one batch.
#[derive(Clone, Debug)]
pub(crate) struct Piece {
    pub(crate) indexes: Range<u64>,
    /// Its records, end to end. Some may have been truncated.
    pub(crate) records: Bytes,
    pub(crate) position_before: Option<u64>,
    pub(crate) dates: Dates,
    ticket: Ticket,
    /// Its memory, besides the batch that it is a slice of.
    weight: usize,
}

/// A record of a batch, at which a piece may start.
pub(super) struct Start {
    pub(super) index: u64,
    /// Within the batch's records.
    pub(super) offset: usize,
    pub(super) position_before: Option<u64>,
}

#[derive(Debug)]
pub(super) struct Tail {
    /// Consecutive, and ending where the log ends.
    pieces: VecDeque<Piece>,
    /// The unused end of the allocation that small batches share.
    room: BytesMut,
    /// The batches that pieces are slices of, each with the memory that any slice keeps alive.
    allocations: VecDeque<(Ticket, usize)>,
    bytes: usize,
    limit: usize,
    budget: Budget,
}

impl Tail {
    pub(super) fn new(options: &Options) -> Self {
        let (limit, budget) = (options.cache_bytes, options.budget.clone());
        let (pieces, room, allocations) = Default::default();
        Self { pieces, room, allocations, bytes: 0, limit, budget }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.pieces.is_empty()
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Copies `records` if they are small. Their own allocation is then freed by the thread that
    /// made it, which costs far less than on the I/O thread, thousands of batches later.
    pub(super) fn adopt(&mut self, records: Bytes) -> Bytes {
        if records.is_empty() || records.len() > SMALL {
            return records;
        }
        if self.room.capacity() < records.len() {
            self.room = BytesMut::with_capacity(PIECE);
        }
        self.room.extend_from_slice(&records);
        self.room.split().freeze()
    }

    /// Adds `records`, which [`adopt`](Self::adopt) has seen. Unless it copied them, they keep
    /// `allocated` bytes alive.
    pub(super) fn push(
        &mut self,
        indexes: Range<u64>,
        (records, times): (&Bytes, &Times),
        position: Option<u64>,
        starts: impl Iterator<Item = Start>,
        (ticket, allocated): (Ticket, usize),
    ) {
        let is_copy = records.len() <= SMALL;
        if !is_copy && self.allocations.back().is_none_or(|&(last, _)| last != ticket) {
            let allocated = allocated.max(records.len());
            self.allocations.push_back((ticket, allocated));
            self.charge(allocated);
        }
        let weight = OVERHEAD + if is_copy { records.len() } else { 0 };
        let mut dates = Dates::of_append(times, indexes.clone());
        // Their steps count with the first piece.
        let mut steps = times.steps().len();
        let mut add = |indexes: Range<u64>, records, position_before| {
            let weight = weight + std::mem::take(&mut steps);
            self.charge(weight);
            dates.of(indexes.start);
            let dates = dates.clone();
            self.pieces.push_back(Piece {
                indexes,
                records,
                position_before,
                dates,
                ticket,
                weight,
            });
        };
        let (mut first, mut start, mut position_before) = (indexes.start, 0, position);
        for next in starts {
            if next.offset - start >= PIECE {
                add(first..next.index, records.slice(start..next.offset), position_before);
                (first, start, position_before) = (next.index, next.offset, next.position_before);
            }
        }
        add(first..indexes.end, records.slice(start..), position_before);
    }

    fn charge(&mut self, bytes: usize) {
        self.bytes += bytes;
        self.budget.charge(bytes);
    }

    /// Stops counting a piece that was taken from either end, and with its last piece its batch.
    fn forget(&mut self, piece: &Piece) {
        let is_kin = |other: Option<&Piece>| other.is_some_and(|it| it.ticket == piece.ticket);
        let mut bytes = piece.weight;
        if !is_kin(self.pieces.front()) && !is_kin(self.pieces.back()) {
            let is_its = |&mut (ticket, _): &mut (Ticket, usize)| ticket == piece.ticket;
            let allocation = self
                .allocations
                .pop_front_if(is_its)
                .or_else(|| self.allocations.pop_back_if(is_its));
            bytes += allocation.map_or(0, |(_, bytes)| bytes);
        }
        self.bytes -= bytes;
        self.budget.refund(bytes);
    }

    /// Drops the records from `next` on.
    pub(super) fn cut(&mut self, next: u64) {
        while let Some(piece) = self.pieces.pop_back_if(|piece| piece.indexes.start >= next) {
            self.forget(&piece);
        }
        if let Some(last) = self.pieces.back_mut() {
            last.indexes.end = last.indexes.end.min(next);
        }
    }

    /// Drops durable records for as long as there are too many.
    pub(super) fn evict(&mut self, durable: Ticket) {
        while (self.bytes > self.limit || self.budget.is_spent()) && self.evict_one(durable) {}
    }

    pub(super) fn evict_all(&mut self, durable: Ticket) {
        while self.evict_one(durable) {}
        self.pieces.shrink_to_fit();
        self.allocations.shrink_to_fit();
        self.room = BytesMut::new();
    }

    fn evict_one(&mut self, durable: Ticket) -> bool {
        let piece = self.pieces.pop_front_if(|piece| piece.ticket <= durable);
        piece.inspect(|piece| self.forget(piece)).is_some()
    }

    /// The first record here. Those before it are durable.
    pub(super) fn first(&self) -> Option<u64> {
        self.pieces.front().map(|piece| piece.indexes.start)
    }

    pub(super) fn piece_of(&self, index: u64) -> Option<&Piece> {
        self.first().filter(|&first| first <= index)?;
        self.pieces.get(self.pieces.partition_point(|piece| piece.indexes.end <= index))
    }

    /// An index here before which no record reaches `position`.
    pub(super) fn seek(&self, position: u64) -> Option<u64> {
        let count = self.pieces.partition_point(|piece| piece.position_before < Some(position));
        Some(self.pieces.get(count.checked_sub(1)?)?.indexes.start)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        self.budget.refund(self.bytes);
    }
}

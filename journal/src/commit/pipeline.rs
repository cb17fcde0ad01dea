//! Which frame to write, and when to sync. No I/O.
//!
//! The rules: two writes in flight never share a block; a sync covers only writes that completed
//! before it was started; one sync is in flight at a time, since of two only one hears of a
//! failure; frames become durable in order; and a roll waits until all before it is durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::File;

use super::Roll;
use crate::format::frame::{self, Draft, Site};
use crate::format::header::Header;
use crate::format::watermark::Watermark;
use crate::format::{BLOCK, Place, Salt, block_end};
use crate::histogram::Histogram;
use crate::ticket::Ticket;

/// A frame of this size takes no more batches.
const FULL_FRAME: usize = 1 << 20;
/// A frame of this size is padded to a whole block, and is written beside others.
const BULK_FRAME: usize = 128 << 10;
const MAX_WRITES: usize = 8;
/// Roughly the memory that a queued batch takes besides its encoding.
const BATCH_OVERHEAD: usize = 128;

/// The segment that the next batch goes into. Its file may not be in place yet.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tip {
    pub(crate) header: Header,
    /// Where its frames end, those that are yet to be written included.
    pub(crate) end: u32,
    /// How much of it is allocated and may be used.
    pub(crate) capacity: u64,
    /// Whether it may hold frames that recovery has cut, so that it can take no more.
    pub(crate) is_spoiled: bool,
    /// Whether a close has left a footer at `end`.
    pub(crate) has_footer: bool,
}

impl Tip {
    pub(crate) fn empty(header: Header, capacity: u64) -> Self {
        Self { header, end: header.start(), capacity, is_spoiled: false, has_footer: false }
    }

    pub(super) fn has_frames(&self) -> bool {
        self.end > self.header.start()
    }

    pub(super) fn is_half_full(&self) -> bool {
        u64::from(self.end) > self.capacity / 2
    }

    pub(super) fn place(&self) -> Place {
        self.header.place(self.end)
    }
}

#[derive(Debug)]
enum Queued {
    Frame(QueuedFrame),
    Roll(Roll),
}

#[derive(Debug)]
struct QueuedFrame {
    draft: Draft,
    salt: Salt,
    offset: u32,
    /// Absent while batches may join.
    next: Option<u32>,
    batches: Batches,
}

/// What becomes durable with a frame.
#[derive(Clone, Copy, Debug, Default)]
struct Batches {
    last: Ticket,
    /// The log's end after them.
    next_index: u64,
    queued_bytes: usize,
    /// When the first was accepted.
    since: Duration,
}

/// A frame that has been handed out for writing, and is not yet durable.
#[derive(Debug)]
struct Flight {
    offset: u32,
    next: u32,
    batches: Batches,
    written: bool,
}

/// What a write or a sync achieves if it succeeds.
#[derive(Clone, Copy, Debug)]
pub(super) struct Achieved {
    /// The frame at this offset is written.
    pub(super) written: Option<u32>,
    /// The frames before this offset are durable.
    pub(super) durable: Option<u32>,
}

#[derive(Debug)]
pub(super) enum Action {
    /// Encode the frame, hand the new partial block to [`Pipeline::encoded`], and write it.
    Write {
        file: Arc<dyn File>,
        draft: Draft,
        site: Site,
        before: Vec<u8>,
        sync: bool,
    },
    /// Sync, which covers the frames before `through`.
    Sync {
        file: Arc<dyn File>,
        through: u32,
    },
    Roll {
        old: Arc<dyn File>,
        roll: Roll,
    },
}

enum Next {
    Write,
    Sync { through: u32 },
    Roll,
}

/// Counts since the journal was opened.
#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    /// Microseconds from a frame's first batch being accepted to its being durable.
    pub(crate) commit_micros: Histogram,
    pub(crate) commit_batches: Histogram,
    pub(crate) commit_bytes: Histogram,
    pub(crate) syncs: u64,
    pub(crate) bytes_written: u64,
}

#[derive(Debug)]
pub(crate) struct Pipeline {
    /// Whether every frame starts a fresh block.
    pads: bool,
    tip: Tip,
    queue: VecDeque<Queued>,
    flights: VecDeque<Flight>,
    /// The segment being written. Absent during a roll.
    file: Option<Arc<dyn File>>,
    /// The used part of the last block. Absent while a frame is being encoded.
    before: Option<Vec<u8>>,
    syncing: bool,
    /// Writes and syncs handed out whose outcome has not been heard.
    outstanding: usize,
    accepted: Ticket,
    /// The count of truncations and resets in the last frame, for the watermark.
    cuts: u32,
    durable: Place,
    /// The last frame that is durable.
    durable_batches: Batches,
    queued_bytes: usize,
    /// A moving average of the frames' length.
    typical_frame: usize,
    totals: Totals,
}

impl Pipeline {
    /// Goes on in `file`, all of which `saved` vouches for. `before` is the used part of its last
    /// block.
    pub(crate) fn new(
        tip: Tip,
        file: Arc<dyn File>,
        before: Vec<u8>,
        saved: &Watermark,
        pads: bool,
    ) -> Self {
        Self {
            pads,
            tip,
            queue: VecDeque::new(),
            flights: VecDeque::new(),
            file: Some(file),
            before: Some(before),
            syncing: false,
            outstanding: 0,
            accepted: Ticket::default(),
            cuts: saved.cuts,
            durable: saved.place,
            durable_batches: Batches { next_index: saved.next_index, ..Batches::default() },
            queued_bytes: 0,
            typical_frame: 0,
            totals: Totals::default(),
        }
    }

    pub(super) fn tip(&self) -> Tip {
        self.tip
    }

    /// The last batch that was accepted.
    pub(super) fn accepted(&self) -> Ticket {
        self.accepted
    }

    /// The last batch that is durable.
    pub(super) fn durable_ticket(&self) -> Ticket {
        self.durable_batches.last
    }

    pub(super) fn durable_place(&self) -> Place {
        self.durable
    }

    /// The watermark that is true now, to follow `saved`.
    pub(super) fn watermark(&self, saved: Watermark, clean: bool) -> Watermark {
        let (place, next_index) = (self.durable, self.durable_batches.next_index);
        Watermark { place, next_index, cuts: self.cuts, clean, ..saved }.advanced()
    }

    pub(crate) fn queued_bytes(&self) -> usize {
        self.queued_bytes
    }

    pub(crate) fn queued_batches(&self) -> u64 {
        if self.queued_bytes == 0 { 0 } else { self.accepted.0 - self.durable_ticket().0 }
    }

    pub(crate) fn totals(&self) -> &Totals {
        &self.totals
    }

    fn open_frame(&mut self) -> Option<&mut QueuedFrame> {
        match self.queue.back_mut() {
            Some(Queued::Frame(frame)) if frame.next.is_none() => Some(frame),
            _ => None,
        }
    }

    fn has_full_frame(&self) -> bool {
        matches!(self.queue.back(), Some(Queued::Frame(frame)) if frame.draft.len() >= FULL_FRAME)
    }

    /// Whether the active segment can take a batch of `bytes`, and then a footer.
    pub(super) fn fits(&self, bytes: usize, footer: usize) -> bool {
        let end = self.tip.end;
        let start = if self.has_full_frame() { block_end(end) } else { end.into() };
        let end = (start + (frame::OVERHEAD + bytes) as u64).next_multiple_of(BLOCK as u64);
        end + footer as u64 <= self.tip.capacity
    }

    /// Has `write` add a batch to the open frame. Also returns a place that only that frame reaches.
    pub(super) fn add<T>(
        &mut self,
        bytes: usize,
        next_index: u64,
        now: impl FnOnce() -> Duration,
        write: impl FnOnce(Ticket, &mut Draft, u32) -> T,
    ) -> (T, Place) {
        if self.has_full_frame() {
            self.close_frame();
        }
        if self.open_frame().is_none() {
            let (salt, offset, draft) = (self.tip.header.salt, self.tip.end, Draft::default());
            let batches = Batches { since: now(), ..Batches::default() };
            let frame = QueuedFrame { draft, salt, offset, next: None, batches };
            self.queue.push_back(Queued::Frame(frame));
        }
        let (last, bytes) = (Ticket(self.accepted.0 + 1), bytes + BATCH_OVERHEAD);
        let QueuedFrame { draft, offset, batches, .. } = self.open_frame().expect("one was opened");
        let (written, offset) = (write(last, draft, *offset), *offset);
        let queued_bytes = batches.queued_bytes + bytes;
        *batches = Batches { last, next_index, queued_bytes, ..*batches };
        (self.tip.end, self.cuts) = (offset + draft.len() as u32, draft.cuts);
        (self.accepted, self.tip.has_footer) = (last, false);
        self.queued_bytes += bytes;
        (written, Place { segment: self.tip.header.seq, offset: offset + 1 })
    }

    /// Lets no more batches join the open frame. Returns where the next frame would begin.
    pub(super) fn close_frame(&mut self) -> u32 {
        let (pads, mut end) = (self.pads, self.tip.end);
        if let Some(frame) = self.open_frame() {
            if pads || frame.draft.len() >= BULK_FRAME {
                end = block_end(end) as u32;
            }
            frame.next = Some(end);
        }
        self.tip.end = end;
        end
    }

    pub(super) fn push_roll(&mut self, roll: Roll) {
        self.tip = roll.tip();
        self.queue.push_back(Queued::Roll(roll));
    }

    /// Goes on writing in `file`, which a roll has put in place with `header`.
    pub(super) fn rolled(&mut self, file: Arc<dyn File>, header: Header) {
        (self.file, self.before, self.durable) = (Some(file), Some(Vec::new()), header.place(0));
    }

    pub(super) fn take_file(&mut self) -> Option<Arc<dyn File>> {
        self.file.take()
    }

    fn next(&self) -> Option<Next> {
        self.file.as_ref()?;
        let written = self.flights.iter().take_while(|flight| flight.written).last();
        if let Some(flight) = written.filter(|_| !self.syncing) {
            return Some(Next::Sync { through: flight.next });
        }
        self.before.as_ref()?;
        match (self.queue.front()?, self.flights.back()) {
            (Queued::Roll(_), None) => Some(Next::Roll),
            (Queued::Frame(_), None) => Some(Next::Write),
            (Queued::Roll(_), Some(_)) => None,
            // A small frame waits, and gathers what arrives meanwhile.
            (Queued::Frame(frame), Some(last)) => {
                let apart = last.written || (frame.offset as usize).is_multiple_of(BLOCK);
                let writes = self.flights.iter().filter(|flight| !flight.written).count();
                let bulk = frame.draft.len() >= BULK_FRAME;
                (bulk && apart && writes < MAX_WRITES).then_some(Next::Write)
            }
        }
    }

    pub(super) fn has_action(&self) -> bool {
        self.next().is_some()
    }

    /// Whether the next action is the only one: a write and its sync.
    pub(super) fn has_lone_frame(&self) -> bool {
        self.flights.is_empty() && self.queue.len() == 1 && matches!(self.next(), Some(Next::Write))
    }

    /// Whether nothing is in flight, and what waits is small enough to gain from more batches.
    pub(super) fn gains_from_waiting(&self) -> bool {
        self.flights.is_empty() && self.queued_bytes < BULK_FRAME && !self.is_bulk()
    }

    /// Hands out the next action.
    pub(super) fn take_action(&mut self) -> Option<Action> {
        let (next, sync, file) = (self.next()?, self.has_lone_frame(), self.file.clone()?);
        self.outstanding += usize::from(!matches!(next, Next::Roll));
        if let Next::Sync { through } = next {
            self.syncing = true;
            return Some(Action::Sync { file, through });
        }
        if self.queue.len() == 1 {
            self.close_frame();
        }
        Some(match self.queue.pop_front()? {
            Queued::Roll(roll) => Action::Roll { old: self.file.take()?, roll },
            Queued::Frame(QueuedFrame { draft, salt, offset, next, batches }) => {
                let next = next.expect("only the last in the queue is open");
                self.flights.push_back(Flight { offset, next, batches, written: false });
                self.syncing |= sync;
                self.typical_frame = (3 * self.typical_frame + draft.len()) / 4;
                self.totals.bytes_written +=
                    block_end(next) - u64::from(offset) / BLOCK as u64 * BLOCK as u64;
                let site = Site { salt, offset, next, durable: self.durable.offset };
                Action::Write { file, draft, site, before: self.before.take()?, sync }
            }
        })
    }

    pub(super) fn encoded(&mut self, before: Vec<u8>) {
        self.before = Some(before);
    }

    /// Notes that a write or a sync has ended, but too late to count.
    pub(super) fn failed(&mut self) {
        self.outstanding -= 1;
    }

    /// Notes that a write or a sync has succeeded. If that has made frames durable, returns how
    /// long the last one has taken.
    pub(super) fn succeeded(&mut self, achieved: Achieved, now: Duration) -> Option<Duration> {
        self.outstanding -= 1;
        let mut flights = self.flights.iter_mut();
        if let Some(flight) = flights.find(|flight| Some(flight.offset) == achieved.written) {
            flight.written = true;
        }
        (self.durable.offset, self.syncing) = (achieved.durable?, false);
        self.totals.syncs += 1;
        let mut took = None;
        while let Some(flight) = self.flights.pop_front_if(|it| it.next <= self.durable.offset) {
            assert!(flight.written, "a sync covers only completed writes");
            let micros = took.insert(now.saturating_sub(flight.batches.since)).as_micros();
            self.totals.commit_micros.record(micros as u64);
            self.totals.commit_batches.record(flight.batches.last.0 - self.durable_ticket().0);
            self.totals.commit_bytes.record((flight.next - flight.offset).into());
            self.queued_bytes -= flight.batches.queued_bytes;
            self.durable_batches = flight.batches;
        }
        Some(took.expect("a sync covers at least one frame"))
    }

    /// Drops all that is not durable, after a failure.
    pub(super) fn abandon(&mut self) {
        self.queue.clear();
        self.flights.clear();
        self.queued_bytes = 0;
    }

    pub(super) fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.flights.is_empty() && self.outstanding == 0
    }

    /// Whether large frames are on their way, so that their writer is at work on the next.
    pub(super) fn is_streaming(&self) -> bool {
        self.queued_bytes > 0 && self.is_bulk()
    }

    /// Whether frames are so large that zero-filling ahead of them would only cost bandwidth.
    pub(super) fn is_bulk(&self) -> bool {
        self.typical_frame >= BULK_FRAME
    }
}

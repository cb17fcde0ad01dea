//! Which frame to write, and when to sync. No I/O.
//!
//! The rules: two writes in flight never share a block; a sync covers only writes that completed
//! before it was started; one sync is in flight at a time, since of two only one hears of a
//! failure; frames become durable in order; and a roll waits until all before it is durable.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::{Disk, File};

use super::{Roll, Ticket};
use crate::Histogram;
use crate::format::frame::{Draft, Site};
use crate::format::{BLOCK, Place, Salt, block_end};
use crate::log::Part;

/// A frame of this size takes no more batches.
const FULL_FRAME: usize = 1 << 20;
/// A frame of this size is padded to a whole block, and is written beside others.
const BULK_FRAME: usize = 128 << 10;
const MAX_WRITES: usize = 8;

#[derive(Debug)]
enum Step {
    Frame(Frame),
    Roll(Roll),
}

#[derive(Debug)]
struct Frame {
    draft: Draft,
    salt: Salt,
    offset: u32,
    /// Absent while batches may join.
    next: Option<u32>,
    covers: Covers,
}

/// What becomes durable with a frame.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Covers {
    pub(super) ticket: Ticket,
    /// The log's end after it.
    next_index: u64,
    /// The same, less what has been dropped since.
    pub(super) standing: u64,
    queued_bytes: usize,
    /// When the frame was opened.
    pub(super) since: Duration,
}

#[derive(Debug)]
struct Flight {
    offset: u32,
    next: u32,
    covers: Covers,
    written: bool,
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
#[derive(Debug, Default)]
pub(crate) struct Totals {
    /// Microseconds from a frame's first batch being accepted to its being durable.
    pub(crate) commit_micros: Histogram,
    pub(crate) commit_batches: Histogram,
    pub(crate) commit_bytes: Histogram,
    pub(crate) bytes_appended: u64,
    pub(crate) syncs: u64,
    pub(crate) bytes_written: u64,
}

#[derive(Debug, Default)]
pub(crate) struct Pipeline {
    steps: VecDeque<Step>,
    flights: VecDeque<Flight>,
    /// The segment being written. Absent during a roll.
    file: Option<Arc<dyn File>>,
    /// The used part of the last block. Absent while a frame is being encoded.
    before: Option<Vec<u8>>,
    syncing: bool,
    /// Operations handed out whose outcome has not been heard.
    pub(super) outstanding: usize,
    /// Whether a job is on its way to ask for actions.
    pub(super) scheduled: bool,
    pub(crate) durable: Place,
    /// The log's end at `durable`.
    pub(crate) durable_next: u64,
    pub(super) durable_ticket: Ticket,
    pub(crate) queued_bytes: usize,
    /// A moving average of the frames' length.
    typical_frame: usize,
    pub(crate) totals: Totals,
}

impl Pipeline {
    /// Goes on writing in `file`, which is durable up to `place`.
    pub(crate) fn enter(&mut self, file: Arc<dyn File>, place: Place, before: Vec<u8>) {
        (self.file, self.before, self.durable) = (Some(file), Some(before), place);
    }

    pub(super) fn take_file(&mut self) -> Option<Arc<dyn File>> {
        self.file.take()
    }

    fn open(&mut self) -> Option<&mut Frame> {
        match self.steps.back_mut() {
            Some(Step::Frame(frame)) if frame.next.is_none() => Some(frame),
            _ => None,
        }
    }

    pub(super) fn has_full_frame(&self) -> bool {
        matches!(self.steps.back(), Some(Step::Frame(frame)) if frame.draft.len() >= FULL_FRAME)
    }

    /// Makes sure that there is a frame for a batch to join, and returns its offset.
    pub(super) fn open_frame(&mut self, active: &mut Part, pad: bool, disk: &Disk) -> u32 {
        if self.has_full_frame() {
            self.close_frame(&mut active.end, pad);
        }
        if let Some(frame) = self.open() {
            return frame.offset;
        }
        let (salt, offset) = (active.header().salt, active.end);
        let (draft, covers) = (Draft::default(), Covers { since: disk.now(), ..Covers::default() });
        self.steps.push_back(Step::Frame(Frame { draft, salt, offset, next: None, covers }));
        offset
    }

    /// The contents of the open frame.
    pub(super) fn draft(&mut self) -> &mut Draft {
        &mut self.open().expect("a frame was opened").draft
    }

    /// Notes that a batch has joined the open frame.
    pub(super) fn cover(&mut self, ticket: Ticket, next_index: u64, bytes: usize) {
        self.queued_bytes += bytes;
        let covers = &mut self.open().expect("a frame was opened").covers;
        let queued_bytes = covers.queued_bytes + bytes;
        *covers = Covers { ticket, next_index, standing: next_index, queued_bytes, ..*covers };
    }

    /// Lets no more batches join the open frame, and moves `end` past its padding.
    pub(super) fn close_frame(&mut self, end: &mut u32, pad: bool) {
        if let Some(frame) = self.open() {
            if pad || frame.draft.len() >= BULK_FRAME {
                *end = block_end(*end) as u32;
            }
            frame.next = Some(*end);
        }
    }

    pub(super) fn push_roll(&mut self, roll: Roll) {
        self.steps.push_back(Step::Roll(roll));
    }

    /// Notes that the records from `next` on were dropped.
    pub(crate) fn cut(&mut self, next: u64) {
        let queued = self.steps.iter_mut().filter_map(|step| match step {
            Step::Frame(frame) => Some(&mut frame.covers),
            Step::Roll(_) => None,
        });
        for covers in queued.chain(self.flights.iter_mut().map(|flight| &mut flight.covers)) {
            covers.standing = covers.standing.min(next);
        }
    }

    fn next(&self) -> Option<Next> {
        self.file.as_ref()?;
        let written = self.flights.iter().take_while(|flight| flight.written).last();
        if let Some(flight) = written.filter(|_| !self.syncing) {
            return Some(Next::Sync { through: flight.next });
        }
        self.before.as_ref()?;
        match (self.steps.front()?, self.flights.back()) {
            (Step::Roll(_), None) => Some(Next::Roll),
            (Step::Frame(_), None) => Some(Next::Write),
            (Step::Roll(_), Some(_)) => None,
            // A small frame waits, and gathers what arrives meanwhile.
            (Step::Frame(frame), Some(last)) => {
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
        self.flights.is_empty() && self.steps.len() == 1 && matches!(self.next(), Some(Next::Write))
    }

    /// Whether nothing is in flight, and what waits is small enough to gain from company.
    pub(super) fn gains_from_company(&self) -> bool {
        self.flights.is_empty() && self.queued_bytes < BULK_FRAME && !self.is_bulk()
    }

    /// Hands out the next action. `end` and `pad` are for closing the open frame.
    pub(super) fn take_action(&mut self, end: &mut u32, pad: bool) -> Option<Action> {
        let (next, sync) = (self.next()?, self.has_lone_frame());
        self.outstanding += 1;
        let file = self.file.clone()?;
        if let Next::Sync { through } = next {
            self.syncing = true;
            return Some(Action::Sync { file, through });
        }
        if self.steps.len() == 1 {
            self.close_frame(end, pad);
        }
        Some(match self.steps.pop_front()? {
            Step::Roll(roll) => Action::Roll { old: self.file.take()?, roll },
            Step::Frame(Frame { draft, salt, offset, next, covers }) => {
                let next = next.expect("only the last step is open");
                self.flights.push_back(Flight { offset, next, covers, written: false });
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

    pub(super) fn written(&mut self, offset: u32) {
        if let Some(flight) = self.flights.iter_mut().find(|flight| flight.offset == offset) {
            flight.written = true;
        }
    }

    /// Notes that the frames before `through` are durable, and returns what the last covers.
    pub(super) fn synced(&mut self, through: u32, now: Duration) -> Covers {
        self.syncing = false;
        self.totals.syncs += 1;
        let mut last = None;
        while let Some(flight) = self.flights.pop_front_if(|flight| flight.next <= through) {
            assert!(flight.written, "a sync covers only completed writes");
            self.queued_bytes -= flight.covers.queued_bytes;
            self.totals
                .commit_micros
                .record(now.saturating_sub(flight.covers.since).as_micros() as u64);
            self.totals.commit_batches.record(flight.covers.ticket.0 - self.durable_ticket.0);
            self.totals.commit_bytes.record((flight.next - flight.offset).into());
            self.durable_ticket = flight.covers.ticket;
            last = Some(flight.covers);
        }
        let last = last.expect("a sync covers at least one frame");
        (self.durable.offset, self.durable_next) = (through, last.next_index);
        last
    }

    /// Drops all that is not durable, after a failure.
    pub(super) fn abandon(&mut self) {
        self.steps.clear();
        self.flights.clear();
        self.queued_bytes = 0;
    }

    pub(crate) fn queued_batches(&self, accepted: Ticket) -> u64 {
        if self.queued_bytes == 0 { 0 } else { accepted.0 - self.durable_ticket.0 }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.steps.is_empty() && self.flights.is_empty() && self.outstanding == 0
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

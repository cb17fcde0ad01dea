//! The log as readers share it, and the way from it to the files.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use bytes::Bytes;
use cairnlog_base::internal::DamageExt;
use cairnlog_base::internal::Signal;
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::{Disk, Open};

use super::suspects::Suspects;
use crate::log::{Dates, InFile, Marks, OpenLog, Span, ValueHistory, Whereabouts};
use crate::options::Options;
use crate::recovery;
use crate::segment::{Directory, Pins, Sealed, Segment, SegmentFile};
use crate::status::Status;
use crate::ticket::Ticket;

const EIO: i32 = 5;

pub(crate) type Contents = OpenLog<Arc<Segment>>;

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) dir: Directory,
    pub(crate) options: Options,
    pub(crate) status: Arc<Status>,
    pub(crate) pins: Arc<Pins>,
    /// Readers share this just long enough to get a location. It is never held across I/O.
    log: Arc<RwLock<Contents>>,
    /// Present if the log is a set's member.
    pub(crate) host: Option<Box<dyn Host>>,
    pub(crate) suspects: Suspects,
}

/// A set, as the readers of one of its members need it.
pub(crate) trait Host: fmt::Debug + Send + Sync {
    fn shared(&self) -> &View;

    /// Has `member` told when the batches that it has so far are durable.
    fn watch(&self, member: &Arc<Status>);

    /// Brings a read-only set up to date. Blocks.
    fn catch_up(&self) -> Result<()>;

    /// The history of the values, from record `index` or earlier. Nothing, if that has been moved
    /// to the member's own segments. Blocks.
    fn value_history(&self, index: u64) -> Result<Option<ValueHistory>>;
}

impl View {
    pub(crate) fn new(
        dir: Directory,
        options: Options,
        pins: Arc<Pins>,
        log: Contents,
    ) -> Arc<Self> {
        let log = Arc::new(RwLock::new(log));
        Arc::new(Self {
            dir,
            options,
            status: Arc::default(),
            pins,
            log,
            host: None,
            suspects: Suspects::default(),
        })
    }

    /// The view of a set's member, whose `log` outlives it.
    pub(crate) fn hosted(
        dir: Directory,
        options: Options,
        pins: Pins,
        log: Arc<RwLock<Contents>>,
        host: Box<dyn Host>,
    ) -> Arc<Self> {
        let status = Arc::new(Status::within(&host.shared().status));
        Arc::new(Self {
            dir,
            options,
            status,
            pins: pins.into(),
            log,
            host: Some(host),
            suspects: Suspects::default(),
        })
    }

    pub(crate) fn disk(&self) -> &Disk {
        &self.dir.disk
    }

    pub(crate) fn log(&self) -> RwLockReadGuard<'_, Contents> {
        self.log.read().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notified when readers may see more, or the journal fails or closes.
    pub(crate) fn changes(&self) -> &Signal {
        self.host.iter().filter(|_| self.status.watch()).for_each(|host| host.watch(&self.status));
        &self.status.log_changed
    }

    /// For whoever keeps the log up to date.
    pub(crate) fn change(&self) -> RwLockWriteGuard<'_, Contents> {
        self.log.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn check_readable(&self, log: &Contents, index: u64) -> Result<()> {
        self.status.check_open()?;
        if index >= log.readable_from() { Ok(()) } else { Err(log.compacted(index)) }
    }

    /// In a read-only journal, pins from the segment of the slowest reader on or, without readers,
    /// from the first. Blocks.
    pub(crate) fn repin(&self) -> Result<()> {
        if !self.options.read_only {
            return Ok(());
        }
        let log = self.log();
        let seq = log.part_of(log.lowest_reader().unwrap_or(log.readable_from())).header.seq;
        // A member's last segment may yet take records that are now in the shared journal.
        let growing = self.host.as_ref().map(|_| log.active().header.seq.previous());
        drop(log);
        self.pins.pin_from(growing.map_or(seq, |growing| growing.min(seq)))
    }

    /// The marks, the times and the map of a sealed segment. Blocks.
    pub(super) fn sealed(&self, at: &InFile<Arc<Segment>>) -> Result<Arc<Sealed>> {
        // Any damage to the frames shows when their records are read.
        let rebuild =
            |file: &mut SegmentFile| Ok(recovery::rescan(file, at.frames_end)?.0.active_index());
        at.file.sealed(self.disk(), &self.options, (at.frames_end, at.is_dated), rebuild)
    }

    /// The records around the first of `wanted`, their times, and their segment if it is sealed. `reach` says
    /// how many bytes of such a segment to look ahead. Blocks.
    pub(super) fn span(
        &self,
        at: &InFile<Arc<Segment>>,
        wanted: Range<u64>,
        reach: impl FnOnce(&Sealed) -> usize,
    ) -> Result<(Span, Dates, Option<Arc<Sealed>>)> {
        let found = match at.whereabouts {
            Whereabouts::In(span, ref dates) => Some((span, dates.clone(), None)),
            Whereabouts::Nowhere => None,
            Whereabouts::AskFooter { floor } => {
                let sealed = self.sealed(at)?;
                let marks = Marks { floor, marks: sealed.marks() };
                marks.span(wanted.start, wanted.end, reach(&sealed)).map(|span| {
                    // A copy, so that an idle reader does not keep a compacted segment on the disk.
                    let reached = wanted.start..wanted.end.min(span.end);
                    (span, sealed.times().dates(reached, Bytes::copy_from_slice), Some(sealed))
                })
            }
        };
        found.ok_or_else(|| in_no_frame(&at.file))
    }

    /// The term of record `index`, and the first index that may be in another. Blocks, if the term
    /// was left to the footer.
    pub(super) fn term(&self, at: &InFile<Arc<Segment>>, index: u64) -> Result<(u64, u64)> {
        if let Some(term) = at.term {
            return Ok((term, u64::MAX));
        }
        let runs = at.file.terms(&self.options, || {
            let mut file = at.file.scan(self.disk(), Open::READ)?;
            Ok(recovery::summary(&mut file, at.frames_end)?.0.terms)
        })?;
        let (through, later) = runs.split_at(runs.partition_point(|run| run.first <= index));
        let run = through.last().ok_or_else(|| in_no_frame(&at.file))?;
        Ok((run.term, later.first().map_or(u64::MAX, |next| next.first)))
    }

    /// The error to give for a read of record `index` in `segment` that has failed. The file may be
    /// out of reach only because a compaction, a truncation or a close got there first.
    pub(super) fn explain(&self, error: Error, segment: &Segment, index: u64) -> Error {
        let log = self.log();
        let is_garbage = match self.host {
            Some(_) => segment.header.seq < log.part_of(log.state().first).header.seq,
            None => segment.header.seq < log.state().first_segment,
        };
        if error.damage().is_some() && !is_garbage || error.raw_os_error() == Some(EIO) {
            self.suspect(segment.header.seq);
        }
        match (self.status.check_open(), error.damage()) {
            (Err(closed), _) => closed,
            (_, Some(_)) if is_garbage && index < log.state().first => log.compacted(index),
            (_, Some(_)) if is_garbage => {
                let message = format!("record {index} was truncated while being read");
                Error::new(ErrorKind::Truncated, message)
            }
            (_, Some(damage)) if damage.indexes().is_none() => {
                damage.clone().affecting(index..index + 1).into()
            }
            _ => error,
        }
    }

    /// Lets go of all memory, files and locks, which ends the close. Blocks.
    pub(crate) fn release(&self, outcome: Result<()>) {
        let mut log = self.change();
        log.drop_cache(Ticket(u64::MAX));
        let segments: Vec<_> = log.parts().map(|part| Arc::clone(&part.file)).collect();
        drop(log);
        segments.iter().for_each(|segment| segment.close());
        self.pins.release();
        if self.host.is_none() {
            self.disk().leave();
        }
        self.status.end_close(outcome);
    }
}

fn in_no_frame(segment: &Segment) -> Error {
    Damage::new(&segment.path, 0, "the record is in no frame").into()
}

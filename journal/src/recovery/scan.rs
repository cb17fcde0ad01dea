//! Reading a segment's frames one after another.

use cairnlog_base::{Error, Result};

use super::judge::{Evidence, Verdict, judge};
use crate::file::SegmentFile;
use crate::format::frame::{self, HEADER, SALT_AT};
use crate::format::op::Op;
use crate::format::{BLOCK, Flaw};
use crate::log::{Log, State};

/// Reads start small, for a follower that finds nothing new, and grow to this.
const MAX_READ: usize = 1 << 20;

/// A frame that passes all its checksums.
#[derive(Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) offset: u32,
    pub(crate) header: frame::Header,
    pub(crate) records: &'a [u8],
    pub(crate) ops: Vec<Op>,
}

/// Why there is no intact frame at some offset.
#[derive(Clone, Debug)]
pub(crate) struct Obstacle {
    /// The start of the bad record, or else of the frame.
    pub(crate) offset: u64,
    /// The bad record.
    pub(crate) index: Option<u64>,
    pub(crate) flaw: Flaw,
}

/// Where a scan ended.
#[derive(Clone, Debug)]
pub(crate) struct Stop {
    /// The end of the intact frames.
    pub(crate) end: u32,
    /// The furthest that one of them vouches for.
    pub(crate) vouched: u32,
    /// Absent if the scan got as far as it was asked to.
    pub(crate) obstacle: Option<Obstacle>,
}

impl Frame<'_> {
    /// Checks that all its operations can follow `state`.
    pub(crate) fn check(&self, state: &State) -> Result<(), Flaw> {
        let mut state = state.clone();
        for op in &self.ops {
            if !state.admits(op) {
                return Err(Flaw::Senseless("a frame does not follow from those before it"));
            }
            state.apply(op);
        }
        Ok(())
    }

    /// Hands each operation to `apply`, which works like [`Log::apply`].
    pub(crate) fn replay(&self, mut apply: impl FnMut(&Op, &[u8], usize) -> usize) {
        let mut at = 0;
        for op in &self.ops {
            at += apply(op, &self.records[at..], self.offset as usize + HEADER + at);
        }
    }

    pub(crate) fn apply_to(&self, log: &mut Log) -> Result<(), Flaw> {
        self.check(&log.state)?;
        self.replay(|op, records, offset| log.apply(op, records, offset));
        log.active.end = self.header.next();
        Ok(())
    }
}

impl Stop {
    /// Judges the scan of `file`, whose intact frames bring the log to `next_index`.
    ///
    /// `known_next` is the highest that the log's end is known to have been later on.
    pub(crate) fn judge(
        &self,
        file: &SegmentFile,
        evidence: Evidence,
        next_index: u64,
        known_next: u64,
    ) -> Result<Verdict> {
        let verdict = judge(Evidence { end: self.end, ..evidence });
        let overrun = Obstacle {
            offset: self.end.into(),
            index: None,
            flaw: Flaw::Senseless("a frame overruns the end of the segment"),
        };
        let Obstacle { offset, index, flaw } = self.obstacle.clone().unwrap_or(overrun);
        let indexes = index.map_or(next_index..known_next.max(next_index), |i| i..i + 1);
        match (verdict, flaw) {
            (Verdict::Damaged(witness), Flaw::Broken(what)) => {
                let cause = format!("{what}, and {witness} shows that it was durable");
                let damage = cairnlog_base::Damage::new(&file.path, offset, cause);
                Err(Error::from(damage.affecting(indexes)))
            }
            (Verdict::Damaged(_), flaw) => Err(flaw.into_error(&file.path, offset, Some(indexes))),
            // Checksums that hold show a finished write, so this is no torn one.
            (_, flaw @ (Flaw::Senseless(_) | Flaw::Newer(_))) if self.obstacle.is_some() => {
                Err(flaw.into_error(&file.path, offset, Some(indexes)))
            }
            (verdict, _) => Ok(verdict),
        }
    }
}

/// Reads ahead, so a scanner never sees what was written after it passed.
#[derive(Debug)]
pub(crate) struct Scanner<'a> {
    file: &'a SegmentFile,
    buffer: Vec<u8>,
    /// The offset of the buffer in the file.
    origin: u64,
    step: usize,
}

impl<'a> Scanner<'a> {
    pub(crate) fn new(file: &'a SegmentFile) -> Self {
        Self { file, buffer: Vec::new(), origin: 0, step: BLOCK }
    }

    /// At least `len` bytes from `offset` on, unless the file ends first.
    fn bytes(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        if offset < self.origin || offset + len as u64 > self.origin + self.buffer.len() as u64 {
            // A frame may be large, so the old bytes go first.
            self.buffer = Vec::new();
            self.buffer = self.file.read(offset..offset + len.max(self.step) as u64)?;
            (self.origin, self.step) = (offset, MAX_READ.min(self.step * 4));
        }
        Ok(&self.buffer[(offset - self.origin) as usize..])
    }

    pub(crate) fn frame(&mut self, offset: u32) -> Result<Result<Frame<'_>, Obstacle>> {
        let (salt, start) = (self.file.header.salt, u64::from(offset));
        let whole_frame = |flaw| Obstacle { offset: start, index: None, flaw };
        let bytes = self.bytes(start, HEADER)?;
        let Some(header) = frame::Header::parse(bytes, salt, offset) else {
            let flaw = match bytes.len() < HEADER {
                true => "the file is cut short",
                false => "a frame is missing or its header fails its checksum",
            };
            return Ok(Err(whole_frame(Flaw::Broken(flaw))));
        };
        let Some(bytes) = self.bytes(start, header.len())?.get(..header.len()) else {
            return Ok(Err(whole_frame(Flaw::Broken("the file is cut short"))));
        };
        Ok(header.split(bytes).map_err(whole_frame).and_then(|(records, ops)| {
            frame::check_records(records, &ops, salt).map_err(|bad| Obstacle {
                offset: start + (HEADER + bad.at) as u64,
                index: bad.index,
                flaw: bad.flaw,
            })?;
            Ok(Frame { offset, header, records, ops })
        }))
    }

    /// Hands `take` the intact frames that start from `from` on and before `until`.
    pub(crate) fn scan(
        &mut self,
        from: u32,
        until: u32,
        mut take: impl FnMut(&Frame<'_>) -> Result<(), Flaw>,
    ) -> Result<Stop> {
        let mut stop = Stop { end: from, vouched: 0, obstacle: None };
        while stop.end < until && stop.obstacle.is_none() {
            let offset = u64::from(stop.end);
            let taken = self.frame(stop.end)?.and_then(|frame| {
                take(&frame).map_err(|flaw| Obstacle { offset, index: None, flaw })?;
                Ok(frame.header)
            });
            match taken {
                Ok(header) => {
                    (stop.end, stop.vouched) = (header.next(), stop.vouched.max(header.durable()));
                }
                Err(obstacle) => stop.obstacle = Some(obstacle),
            }
        }
        Ok(stop)
    }

    /// The first sound frame header at or after `from`, with its offset.
    pub(crate) fn find_header(&mut self, from: u32) -> Result<Option<(u32, frame::Header)>> {
        let salt = self.file.header.salt;
        let needle = salt.0.to_le_bytes();
        let mut at = from;
        loop {
            let bytes = self.bytes(at.into(), HEADER)?;
            let Some(last_start) = bytes.len().checked_sub(HEADER) else { return Ok(None) };
            let candidates = &bytes[SALT_AT..last_start + SALT_AT + needle.len()];
            let found = memchr::memmem::find_iter(candidates, &needle).find_map(|start| {
                let offset = at.checked_add(start as u32)?;
                Some((offset, frame::Header::parse(&bytes[start..], salt, offset)?))
            });
            match at.checked_add(last_start as u32 + 1) {
                Some(further) if found.is_none() => at = further,
                _ => return Ok(found),
            }
        }
    }

    /// What the rest of the file says about the place where a scan stopped.
    pub(crate) fn look_beyond(&mut self, end: u32) -> Result<Evidence> {
        let salt = self.file.header.salt;
        let begun = frame::Header::was_begun(self.bytes(end.into(), HEADER)?, salt, end);
        let mut evidence = Evidence { begun, ..Evidence::default() };
        let mut at = end;
        while evidence.later_frame <= end
            && let Some((_, header)) = self.find_header(at)?
        {
            (evidence.begun, evidence.later_frame, at) = (true, header.durable(), header.next());
        }
        Ok(evidence)
    }
}

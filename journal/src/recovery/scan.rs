//! Replaying a segment's frames up to the first that is not intact.

use std::io::ErrorKind::{InvalidInput, ReadOnlyFilesystem};

use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Error, Result};

use super::judge::{Evidence, Verdict, judge};
use crate::format::footer::Summary;
use crate::format::frame::{self, Frame};
use crate::format::{Flaw, Found};
use crate::log::Log;
use crate::segment::{RawFrame, SegmentFile};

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
                let damage = Damage::new(file.path(), offset, cause);
                Err(Error::from(damage.affecting(indexes)))
            }
            (Verdict::Damaged(_), flaw) => Err(flaw.into_error(file.path(), offset, Some(indexes))),
            // Checksums that hold show a finished write, so this is no torn one.
            (_, flaw @ (Flaw::Senseless(_) | Flaw::Newer(_))) if self.obstacle.is_some() => {
                Err(flaw.into_error(file.path(), offset, Some(indexes)))
            }
            (verdict, _) => Ok(verdict),
        }
    }
}

/// Hands `take` the intact frames that start from `from` on and before `until`.
pub(crate) fn scan(
    SegmentFile { header, scanner }: &mut SegmentFile,
    from: u32,
    until: u32,
    mut take: impl FnMut(&Frame<'_>) -> Result<(), Flaw>,
) -> Result<Stop> {
    let (salt, mut stop) = (header.salt, Stop { end: from, vouched: 0, obstacle: None });
    while stop.end < until && stop.obstacle.is_none() {
        let offset = stop.end;
        let whole_frame = |flaw| Obstacle { offset: offset.into(), index: None, flaw };
        stop.obstacle = match scanner.frame(salt, offset)? {
            RawFrame::BadHeader(flaw) | RawFrame::BadBody(_, flaw) => Some(whole_frame(flaw)),
            RawFrame::Whole { header, records: at, ops } => {
                let records = scanner.read(at.clone())?;
                let intact = frame::check_records(records, &ops, salt).map_err(|bad| Obstacle {
                    offset: at.start + bad.at as u64,
                    index: bad.index,
                    flaw: bad.flaw,
                });
                let frame = Frame { offset, header, records, ops };
                let taken = intact.and_then(|()| take(&frame).map_err(whole_frame));
                if taken.is_ok() {
                    (stop.end, stop.vouched) = (header.next(), stop.vouched.max(header.durable()));
                }
                taken.err()
            }
        };
    }
    Ok(stop)
}

/// Like [`scan`], beside a writer: only the frames that a power cut cannot take back. Those before
/// `vouched` are known to be so. `file` must read past the page cache.
pub(crate) fn scan_durable(
    file: &mut SegmentFile,
    from: u32,
    vouched: u32,
    mut take: impl FnMut(&Frame<'_>) -> Result<(), Flaw>,
) -> Result<Stop> {
    file.scanner.forget();
    let known = scan(file, from, vouched, &mut take)?;
    if known.obstacle.is_some() {
        return Ok(known);
    }
    let written = scan(file, known.end, u32::MAX, |_| Ok(()))?;
    if written.end == known.end {
        return Ok(written);
    }
    match file.scanner.file().sync_data() {
        // Nothing can be unsynced on a read-only file system.
        Err(error) if matches!(error.kind(), ReadOnlyFilesystem | InvalidInput) => {}
        synced => synced.at("sync", file.path())?,
    }
    file.scanner.forget();
    let synced = scan(file, known.end, written.end, take)?;
    Ok(Stop { obstacle: synced.obstacle.or(written.obstacle), ..synced })
}

/// What the rest of the file says about the place where a scan stopped.
pub(super) fn look_beyond(file: &mut SegmentFile, end: u32) -> Result<Evidence> {
    let (salt, scanner) = (file.header.salt, &mut file.scanner);
    scanner.forget();
    let begun = scanner.frame_was_begun(salt, end)?;
    let (mut evidence, mut at) = (Evidence { begun, ..Evidence::default() }, end);
    while evidence.later_frame <= end
        && let Some((_, header)) = scanner.find_frame(salt, at..u32::MAX)?
    {
        (evidence.begun, evidence.later_frame, at) = (true, header.durable(), header.next());
    }
    Ok(evidence)
}

/// Scans a sealed segment whose frames end at `end`, in place of its footer. If it is damaged, the
/// log has what precedes the damage.
pub(crate) fn rescan(file: &mut SegmentFile, end: u32) -> Result<(Log<()>, Option<Error>)> {
    let mut log = Log::new((), file.header, file.state()?.into());
    let stop = scan(file, file.header.start(), end, |frame| log.replay(frame))?;
    let evidence = Evidence { successor: Some(end), ..Evidence::default() };
    let damage = stop.judge(file, evidence, log.state().next, log.state().next).err();
    Ok((log, damage))
}

/// The summary of a sealed segment: from its footer, or else from its frames, together with what
/// is wrong with the footer.
pub(crate) fn summary(file: &mut SegmentFile, end: u32) -> Result<(Summary, Option<Flaw>)> {
    match file.scanner.summary(file.header.link(end))? {
        Found::Sound(summary) => Ok((summary, None)),
        Found::Flawed(flaw) => match rescan(file, end)? {
            (log, None) => Ok((log.summary(), Some(flaw))),
            (_, Some(damage)) => Err(damage),
        },
    }
}

//! Building the log from the files, and judging them. Nothing here changes a file.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cairnlog_base::{Damage, Error, Result};
use cairnlog_disk::{Disk, Open};

use super::catch_up::read_durable_frames;
use super::judge::{Evidence, Verdict};
use super::listing::Listing;
use super::scan::Scanner;
use super::{OpenReport, TornTail};
use crate::file::{SegmentFile, missing};
use crate::format::footer::Summary;
use crate::format::header::Header;
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::format::{Flaw, Seq, block_end};
use crate::log::{Log, Part, State, Terms};
use crate::segment::{Maker, Segment};

/// A journal that has been judged sound.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) log: Log,
    /// The last segment.
    pub(crate) file: SegmentFile,
    /// Its frames before this offset are known to be durable.
    pub(crate) vouched: u32,
    /// Whether it has a sound footer.
    pub(crate) has_footer: bool,
    pub(crate) report: OpenReport,
}

/// The last segment, which the watermark may know of even if the directory does not.
pub(crate) fn last_seq(watermark: &Watermark, listing: &Listing) -> Seq {
    listing.segments.last().copied().unwrap_or(Seq(1)).max(watermark.place.segment)
}

pub(crate) struct Loader<'a> {
    pub(crate) disk: &'a Disk,
    pub(crate) dir: &'a Path,
    pub(crate) watermark: Watermark,
    /// Whether a writer may be at work on the files.
    pub(crate) read_only: bool,
}

impl Loader<'_> {
    pub(crate) fn load(&self, listing: &Listing) -> Result<Loaded> {
        let seq = last_seq(&self.watermark, listing);
        let mut loaded = self.last(seq).map_err(|error| self.place_loss(error, listing, seq))?;
        let log = &mut loaded.log;
        let mut terms = vec![std::mem::take(&mut log.terms)];
        let first_segment = log.state.first_segment;
        while let later = log.earlier.front().unwrap_or(&log.active)
            && later.header().seq > first_segment
        {
            let (part, summary) = self
                .earlier(later, &mut loaded.report)
                .map_err(|error| self.place_gap(error, listing, later, &log.state))?;
            let mut alive = Terms::from_iter(summary.terms);
            alive.cut(part.indexes.end);
            alive.thin(part.indexes.clone());
            terms.push(alive);
            log.earlier.push_front(part);
        }
        let oldest = log.earlier.front().unwrap_or(&log.active);
        if oldest.indexes.start > log.state.first || first_segment > seq {
            let damage =
                Damage::new(&oldest.segment.path, 0, "the log's first records are missing");
            return Err(damage.affecting(log.state.first..oldest.indexes.start).into());
        }
        terms.into_iter().rev().for_each(|later| log.terms.append(later));
        log.readable_from = log.state.first;
        Ok(loaded)
    }

    fn open(&self, seq: Seq, how: Open) -> Result<SegmentFile> {
        let file = SegmentFile::open(self.disk, self.dir, self.watermark.journal, seq, how)?;
        file.ok_or_else(|| missing(&Name::Segment(seq).within(self.dir)).into())
    }

    fn segment(&self, header: Header) -> Arc<Segment> {
        // The next writer may replace a last segment that has no frames.
        let Watermark { place, clean, .. } = self.watermark;
        let was_closed = clean && (header.seq, 0) < (place.segment, place.offset);
        let has_ended = !self.read_only || was_closed;
        Segment::new(
            self.dir,
            header,
            if has_ended { Maker::PastWriter } else { Maker::OtherWriter },
        )
    }

    /// Where the log ended after the nearest segment among `seqs` that can be read.
    fn end_after(&self, listing: &Listing, seqs: Range<Seq>) -> Result<Option<u64>> {
        for &seq in listing.segments.iter().rev().filter(|seq| seqs.contains(seq)) {
            match self.open(seq, Open::READ).and_then(|file| rescan(&file, u32::MAX)) {
                Ok((log, _)) => return Ok(Some(log.state.next)),
                Err(error) if error.damage().is_none() => return Err(error),
                Err(_) => {}
            }
        }
        Ok(None)
    }

    /// Says which records a last segment took with it, where its own header cannot.
    fn place_loss(&self, error: Error, listing: &Listing, seq: Seq) -> Error {
        with_indexes(error, || {
            let before = self.end_after(listing, Seq(0)..seq)?.unwrap_or(1);
            let Watermark { place, next_index, .. } = self.watermark;
            let end = if place.segment < seq { before.max(next_index) } else { next_index };
            Ok(before.min(end)..end)
        })
    }

    /// Says which records the segment before `later` took with it, in a log that ends as `state`.
    fn place_gap(&self, error: Error, listing: &Listing, later: &Part, state: &State) -> Error {
        with_indexes(error, || {
            let seqs = state.first_segment..later.header().seq.previous();
            let end = later.indexes.start.max(state.first);
            Ok(self.end_after(listing, seqs)?.unwrap_or(0).clamp(state.first, end)..end)
        })
    }

    fn last(&self, seq: Seq) -> Result<Loaded> {
        // After a failed sync the page cache may show frames that it can drop at any moment.
        let file = self.open(seq, Open::READ.direct(self.read_only || !self.watermark.clean))?;
        let (segment, start) = (self.segment(file.header), file.header.start());
        let mut log = Log::new(segment.clone(), file.state()?);
        let mut report = OpenReport::default();
        let Watermark { place, clean, next_index, .. } = self.watermark;
        let known = Evidence {
            watermark: if place.segment == seq { place.offset.max(start) } else { start },
            closed: clean && place.segment == seq,
            ..Evidence::default()
        };
        let end = known.watermark;
        if known.closed && end > start {
            match file.whole_footer(end)? {
                Ok((summary, marks)) => {
                    let log = Log::restore(segment, end, summary, marks);
                    return Ok(Loaded { log, file, vouched: end, has_footer: true, report });
                }
                // A writer that opened since may have overwritten it.
                Err(_) if self.read_only => {}
                Err(flaw) => report.harmless_damage.push(footer_damage(&file, end, &flaw)),
            }
        }
        let mut apply = |frame: &super::scan::Frame<'_>| frame.apply_to(&mut log);
        let mut stop = match self.read_only {
            true => read_durable_frames(&file, start, end, &mut apply)?,
            false => Scanner::new(&file).scan(start, u32::MAX, &mut apply)?,
        };
        let mut beyond = Evidence::default();
        if !known.closed || stop.end != end {
            beyond = Scanner::new(&file).look_beyond(stop.end)?;
        }
        if self.read_only && beyond.later_frame > stop.end {
            // The frame may have been written since it was read.
            stop = read_durable_frames(&file, stop.end, beyond.later_frame, &mut apply)?;
        }
        let evidence = Evidence { watermark: end, closed: known.closed, ..beyond };
        let verdict = stop.judge(&file, evidence, log.state.next, next_index)?;
        report.unclean = verdict != Verdict::Whole;
        if verdict == Verdict::Torn && !self.read_only {
            let (file, next_index) = (file.path.clone(), log.state.next);
            report.torn_tail = Some(TornTail { file, offset: stop.end, next_index });
        }
        Ok(Loaded { log, file, vouched: stop.vouched.max(end), has_footer: false, report })
    }

    /// The segment before `later`, clipped to the records that `later` left alive.
    fn earlier(&self, later: &Part, report: &mut OpenReport) -> Result<(Part, Summary)> {
        let link = later.header().previous;
        let file = self.open(later.header().seq.previous(), Open::READ)?;
        if file.header.salt != link.salt {
            return Err(Damage::new(file.path, 0, "it is not the one that the next follows").into());
        }
        let summary = match file.summary(link.end)? {
            Ok(summary) => summary,
            Err(flaw) => {
                let (log, damage) = rescan(&file, link.end)?;
                damage.map_or(Ok(()), Err)?;
                report.harmless_damage.push(footer_damage(&file, link.end, &flaw));
                log.summary()
            }
        };
        if summary.state.next < later.indexes.start {
            let damage = Damage::new(file.path, 0, "it ends before the next segment begins");
            return Err(damage.affecting(summary.state.next..later.indexes.start).into());
        }
        let mut part = Part {
            segment: self.segment(file.header),
            indexes: summary.floor..summary.state.next,
            floor: summary.floor,
            position_before: summary.position_before,
            end: link.end,
            marks: None,
        };
        part.clip(later.indexes.start, later.position_before);
        Ok((part, summary))
    }
}

/// Scans a sealed segment whose frames end at `end`, in place of its footer. If it is damaged, the
/// log has what precedes the damage.
pub(crate) fn rescan(file: &SegmentFile, end: u32) -> Result<(Log, Option<Error>)> {
    let segment = Segment::at(file.path.clone(), file.header, Maker::OtherWriter);
    let mut log = Log::new(segment, file.state()?);
    let stop =
        Scanner::new(file).scan(file.header.start(), end, |frame| frame.apply_to(&mut log))?;
    let evidence = Evidence { successor: Some(end), ..Evidence::default() };
    let damage = stop.judge(file, evidence, log.state.next, log.state.next).err();
    Ok((log, damage))
}

fn footer_damage(file: &SegmentFile, end: u32, flaw: &Flaw) -> Damage {
    Damage::new(&file.path, block_end(end), flaw.to_string())
}

/// Adds `indexes` to damage that names none.
fn with_indexes(error: Error, indexes: impl FnOnce() -> Result<Range<u64>>) -> Error {
    match error.damage() {
        Some(damage) if damage.indexes().is_none() => {
            indexes().map_or_else(|other| other, |found| damage.clone().affecting(found).into())
        }
        _ => error,
    }
}

//! Building the log from the files, and judging them. Nothing here changes a file.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Error, Result};
use cairnlog_disk::Open;

use super::judge::{Evidence, Verdict};
use super::scan::{look_beyond, rescan, scan, scan_durable, summary};
use super::{Listing, OpenReport, TornTail};
use crate::format::frame::Frame;
use crate::format::header::Header;
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::format::{Flaw, Found, Seq, block_end};
use crate::log::{Log, Part};
use crate::segment::{Directory, Maker, Segment, SegmentFile, missing};

/// A journal that has been judged sound.
#[derive(Debug)]
pub(crate) struct Loaded {
    pub(crate) log: Log<Arc<Segment>>,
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
    pub(crate) dir: &'a Directory,
    pub(crate) watermark: Watermark,
    /// Whether a writer may be at work on the files.
    pub(crate) read_only: bool,
}

impl Loader<'_> {
    pub(crate) fn load(&self, listing: &Listing) -> Result<Loaded> {
        let seq = last_seq(&self.watermark, listing);
        let mut loaded = self.last(seq).map_err(|error| self.place_loss(error, listing, seq))?;
        let first_segment = loaded.log.state().first_segment;
        while loaded.log.oldest().header.seq > first_segment {
            let prepended = self.prepend(&mut loaded);
            prepended.map_err(|error| self.place_gap(error, listing, &loaded.log))?;
        }
        let (oldest, first) = (loaded.log.oldest(), loaded.log.state().first);
        if oldest.indexes.start > first || first_segment > seq {
            let damage = Damage::new(&oldest.file.path, 0, "the log's first records are missing");
            return Err(damage.affecting(first..oldest.indexes.start).into());
        }
        Ok(loaded)
    }

    fn open(&self, seq: Seq, how: Open) -> Result<SegmentFile> {
        let file = SegmentFile::open(self.dir, self.watermark.journal, seq, how)?;
        file.ok_or_else(|| missing(&self.dir.path_of(Name::Segment(seq))).into())
    }

    fn segment(&self, header: Header) -> Arc<Segment> {
        // The next writer may replace a last segment that has no frames.
        let Watermark { place, clean, .. } = self.watermark;
        let was_closed = clean && (header.seq, 0) < (place.segment, place.offset);
        let has_ended = !self.read_only || was_closed;
        let maker = if has_ended { Maker::PastWriter } else { Maker::OtherWriter };
        Segment::new(self.dir, header, maker)
    }

    /// Where the log ended after the nearest segment among `seqs` that can be read.
    fn end_after(&self, listing: &Listing, seqs: Range<Seq>) -> Result<Option<u64>> {
        for &seq in listing.segments.iter().rev().filter(|seq| seqs.contains(seq)) {
            match self.open(seq, Open::READ).and_then(|mut file| rescan(&mut file, u32::MAX)) {
                Ok((log, _)) => return Ok(Some(log.state().next)),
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

    /// Says which records the segment before the oldest of `log` took with it.
    fn place_gap<F>(&self, error: Error, listing: &Listing, log: &Log<F>) -> Error {
        let (later, state) = (log.oldest(), log.state());
        with_indexes(error, || {
            let seqs = state.first_segment..later.header.seq.previous();
            let end = later.indexes.start.max(state.first);
            Ok(self.end_after(listing, seqs)?.unwrap_or(0).clamp(state.first, end)..end)
        })
    }

    fn last(&self, seq: Seq) -> Result<Loaded> {
        // After a failed sync the page cache may show frames that it can drop at any moment.
        let mut file =
            self.open(seq, Open::READ.direct(self.read_only || !self.watermark.clean))?;
        let (header, state) = (file.header, file.state()?);
        let (segment, start) = (self.segment(header), header.start());
        let mut report = OpenReport::default();
        let Watermark { place, clean, next_index, .. } = self.watermark;
        let known = Evidence {
            watermark: if place.segment == seq { place.offset.max(start) } else { start },
            closed: clean && place.segment == seq,
            ..Evidence::default()
        };
        let end = known.watermark;
        if known.closed && end > start {
            match file.scanner.footer(header.link(end))? {
                Found::Sound((summary, index)) => {
                    let log = Log::restore(segment, header, end, summary, index);
                    return Ok(Loaded { log, file, vouched: end, has_footer: true, report });
                }
                // A writer that opened since may have overwritten it.
                Found::Flawed(_) if self.read_only => {}
                Found::Flawed(flaw) => {
                    report.harmless_damage.push(footer_damage(&file, end, &flaw))
                }
            }
        }
        let mut log = Log::new(segment, header, state.into());
        let mut apply = |frame: &Frame<'_>| log.replay(frame);
        let mut stop = match self.read_only {
            true => scan_durable(&mut file, start, end, &mut apply)?,
            false => scan(&mut file, start, u32::MAX, &mut apply)?,
        };
        let mut beyond = Evidence::default();
        if !known.closed || stop.end != end {
            beyond = look_beyond(&mut file, stop.end)?;
        }
        if self.read_only && beyond.later_frame > stop.end {
            // The frame may have been written since it was read.
            stop = scan_durable(&mut file, stop.end, beyond.later_frame, &mut apply)?;
        }
        let evidence = Evidence { watermark: end, closed: known.closed, ..beyond };
        let verdict = stop.judge(&file, evidence, log.state().next, next_index)?;
        report.unclean = verdict != Verdict::Whole;
        if verdict == Verdict::Torn && !self.read_only {
            let (file, next_index) = (file.path().to_owned(), log.state().next);
            report.torn_tail = Some(TornTail { file, offset: stop.end, next_index });
        }
        Ok(Loaded { log, file, vouched: stop.vouched.max(end), has_footer: false, report })
    }

    /// Adds the segment before the oldest that is loaded.
    fn prepend(&self, Loaded { log, report, .. }: &mut Loaded) -> Result<()> {
        let segment = |header| self.segment(header);
        prepend(self.dir, log, segment).map(|harmless| report.harmless_damage.extend(harmless))
    }
}

/// Adds to `log` the segment before its oldest. Returns any damage to that one's footer.
pub(crate) fn prepend<F>(
    dir: &Directory,
    log: &mut Log<F>,
    segment: impl FnOnce(Header) -> F,
) -> Result<Option<Damage>> {
    let Part { header: Header { journal, seq, previous: link, .. }, ref indexes, .. } =
        *log.oldest();
    let gone = || missing(&dir.path_of(Name::Segment(seq.previous())));
    let mut file = SegmentFile::open(dir, journal, seq.previous(), Open::READ)?.ok_or_else(gone)?;
    if file.header.salt != link.salt {
        return Err(Damage::new(file.path(), 0, "it is not the one that the next follows").into());
    }
    let (summary, flaw) = summary(&mut file, link.end)?;
    if summary.state.next < indexes.start {
        let damage = Damage::new(file.path(), 0, "it ends before the next segment begins");
        return Err(damage.affecting(summary.state.next..indexes.start).into());
    }
    log.prepend(segment(file.header), file.header, summary);
    Ok(flaw.map(|flaw| footer_damage(&file, link.end, &flaw)))
}

fn footer_damage(file: &SegmentFile, end: u32, flaw: &Flaw) -> Damage {
    Damage::new(file.path(), block_end(end), flaw.to_string())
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

//! What can still be read of one segment, and where it has gaps. All of it blocks.

use std::ops::Range;
use std::path::PathBuf;
use std::slice::SliceIndex;

use bytes::Bytes;
use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Result};
use cairnlog_disk::FileId;

use super::Lent;
use crate::format::footer::{Index, Summary};
use crate::format::frame;
use crate::format::header::{self, Header, Link};
use crate::format::name::Name;
use crate::format::op::Op;
use crate::format::record::SMALLEST_RECORD;
use crate::format::{BLOCK, Flaw, Found, JournalId, Salt, Seq, block_end};
use crate::log::{Dates, State};
use crate::segment::{Directory, RawFrame, Scanner, missing};

/// The end of a gap that nothing follows, in a segment whose end is not known.
pub(super) const OPEN: u32 = u32::MAX;

/// A frame whose header and operations are sound.
#[derive(Debug)]
pub(super) struct Framed {
    pub(super) offset: u32,
    pub(super) header: frame::Header,
    pub(super) ops: Vec<Op>,
    pub(super) records: Range<u64>,
    /// Whether its records are, too.
    pub(super) is_intact: bool,
}

#[derive(Debug)]
pub(super) enum Piece {
    Frame(Framed),
    /// Frames whose operations cannot be read. Between two gaps the log's end has moved.
    Gap(Range<u32>, Damage),
}

impl Piece {
    pub(super) fn frame(&self) -> Option<&Framed> {
        if let Self::Frame(frame) = self { Some(frame) } else { None }
    }
}

/// Whether `op` says where the log ended before it, or at least bounds that.
pub(super) fn moves_the_end(op: &Op) -> bool {
    matches!(op, Op::Append { .. } | Op::Cut { .. } | Op::Reset { .. })
}

/// The operations that can be read.
pub(super) fn ops_of(pieces: &[Piece]) -> impl Iterator<Item = &Op> + Clone {
    pieces.iter().filter_map(Piece::frame).flat_map(|frame| &frame.ops)
}

/// What is known from outside of how a segment ends.
#[derive(Clone, Copy, Debug)]
pub(super) enum Ending {
    Linked(Link),
    /// It is sealed, but the next one's header is lost.
    Unlinked,
    /// It takes new frames, and is durable up to `vouched`.
    Last {
        vouched: u32,
        is_closed: bool,
        salt: Option<Salt>,
    },
}

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) seq: Seq,
    pub(super) path: PathBuf,
    pub(super) file: Option<(Scanner, FileId)>,
    pub(super) header: Option<Header>,
    /// The state in the header, or else the damage that has taken it.
    pub(super) before: Result<State, Damage>,
    /// Whether the file is sound, but not the one that belongs here.
    pub(super) is_stranger: bool,
    pub(super) salt: Option<Salt>,
    /// Without the header's state, they start at the second block.
    pub(super) pieces: Vec<Piece>,
    pub(super) end: Option<u32>,
    pub(super) footer: Option<(Summary, Index)>,
    /// Whether commits that nothing vouches for may be lost behind `end`.
    pub(super) may_have_gone_on: bool,
}

impl Layout {
    pub(super) fn read(
        dir: &Directory,
        journal: JournalId,
        seq: Seq,
        ending: Ending,
    ) -> Result<Self> {
        let (salt, end, vouched) = match ending {
            Ending::Linked(Link { salt, end }) => (Some(salt), Some(end), end),
            Ending::Unlinked => (None, None, OPEN),
            Ending::Last { vouched, is_closed, salt } => {
                (salt, Some(vouched).filter(|&end| is_closed && end > 0), vouched)
            }
        };
        let path = dir.path_of(Name::Segment(seq));
        let (file, header, footer, pieces) = Default::default();
        let (before, is_stranger, may_have_gone_on) = (Err(missing(&path)), false, false);
        let mut layout = Self {
            seq,
            path,
            file,
            header,
            before,
            is_stranger,
            salt,
            pieces,
            end,
            footer,
            may_have_gone_on,
        };
        let is_unclosed = matches!(ending, Ending::Last { is_closed: false, .. });
        let Some(mut scanner) = Scanner::open_to_check(&dir.disk, &layout.path)? else {
            layout.lose_all(vouched, is_unclosed);
            return Ok(layout);
        };
        layout.read_header(&mut scanner, journal)?;
        match layout.salt.filter(|_| !layout.is_stranger) {
            Some(salt) => {
                if matches!(ending, Ending::Unlinked) {
                    layout.end = scanner.find_end(salt)?;
                }
                layout.walk(&mut scanner, salt, vouched)?;
                layout.may_have_gone_on = is_unclosed && layout.has_lost_its_tail(&mut scanner)?;
                let footer = layout.end.map(|end| scanner.footer(Link { salt, end }));
                layout.footer = footer.transpose()?.and_then(Found::sound);
            }
            None => layout.lose_all(vouched, is_unclosed),
        }
        let id = scanner.file().metadata().at("inspect", &layout.path)?.id();
        Ok(Self { file: Some((scanner, id)), ..layout })
    }

    fn lose_all(&mut self, vouched: u32, is_unclosed: bool) {
        let damage = self.before.clone().err().unwrap_or_else(|| missing(&self.path));
        self.pieces.push(Piece::Gap(BLOCK as u32..vouched.max(BLOCK as u32), damage));
        self.may_have_gone_on = is_unclosed;
    }

    fn read_header(&mut self, scanner: &mut Scanner, journal: JournalId) -> Result<()> {
        self.before = match scanner.header()? {
            Found::Flawed(flaw) => Err(scanner.damage(0, flaw)?),
            Found::Sound(header) => {
                self.is_stranger = (header.journal, header.seq) != (journal, self.seq)
                    || self.salt.is_some_and(|salt| salt != header.salt);
                (self.header, self.salt) = (Some(header), Some(header.salt));
                match scanner.state(&header)? {
                    _ if self.is_stranger => {
                        Err(Damage::new(&self.path, 0, "it has been replaced"))
                    }
                    Found::Sound(state) => Ok(state.into()),
                    Found::Flawed(flaw) => Err(scanner.damage(header::FIXED as u64, flaw)?),
                }
            }
        };
        Ok(())
    }

    fn walk(&mut self, scanner: &mut Scanner, salt: Salt, mut vouched: u32) -> Result<()> {
        let start = self.header.filter(|_| self.before.is_ok()).map(|header| header.start());
        let (mut at, mut has_looked) = (start.unwrap_or(BLOCK as u32), false);
        if start.is_none() {
            // The blocks before the first frame may be the header's.
            let first = scanner.find_frame(salt, at..OPEN)?;
            vouched = vouched.max(first.map_or(0, |(offset, _)| offset));
        }
        while self.end.is_none_or(|end| at < end) {
            let found = examine(scanner, salt, at, self.end)?;
            if at >= vouched && !found.as_ref().is_ok_and(|frame| frame.is_intact) {
                if !std::mem::replace(&mut has_looked, true) {
                    vouched = vouched.max(scanner.furthest_vouched(salt, at)?);
                }
                if at >= vouched {
                    self.end = Some(at);
                    break;
                }
            }
            match found {
                Ok(frame) => {
                    at = frame.header.next();
                    self.pieces.push(Piece::Frame(frame));
                }
                Err(flaw) => {
                    let limit = self.end.unwrap_or(vouched);
                    let next = scanner.find_frame(salt, at + 1..limit)?.map_or(limit, |it| it.0);
                    self.add_gap(at..next, scanner.damage(at.into(), flaw)?);
                    if next == OPEN {
                        break;
                    }
                    at = next;
                }
            }
        }
        Ok(())
    }

    /// Joins it to the gap before, unless something between them shows where the log ended.
    fn add_gap(&mut self, offsets: Range<u32>, damage: Damage) {
        let is_telling = |it: &Piece| it.frame().is_none_or(|it| it.ops.iter().any(moves_the_end));
        if let Some(at) = self.pieces.iter().rposition(is_telling)
            && let Piece::Gap(earlier, _) = &mut self.pieces[at]
        {
            earlier.end = offsets.end;
            return self.pieces.truncate(at + 1);
        }
        self.pieces.push(Piece::Gap(offsets, damage));
    }

    /// Whether the damage may reach past what is vouched for, where it would pass for a torn write.
    fn has_lost_its_tail(&self, scanner: &mut Scanner) -> Result<bool> {
        let end = self.end.unwrap_or(OPEN);
        let is_unbounded = match self.pieces.last() {
            Some(Piece::Gap(gap, _)) => !scanner.has_trailer(gap.clone())?,
            Some(Piece::Frame(_)) => false,
            None => self.before.is_err() && scanner.len() < block_end(end) + BLOCK as u64,
        };
        Ok(is_unbounded || scanner.is_unreadable_from(end.into())?)
    }

    /// How many truncations there had been before the piece `at`, if that is a frame.
    pub(super) fn cuts_before(&self, at: usize) -> Option<u32> {
        let Framed { header, ops, .. } = self.pieces.get(at)?.frame()?;
        let own = ops.iter().filter(|op| matches!(op, Op::Cut { .. } | Op::Reset { .. })).count();
        Some(header.cuts.get().wrapping_sub(own as u32))
    }

    /// Hands `take` the records among `indexes` that are intact and in a frame of those `pieces`,
    /// as they were appended.
    pub(super) fn each_record(
        &mut self,
        pieces: impl SliceIndex<[Piece], Output = [Piece]>,
        indexes: Range<u64>,
        mut take: impl FnMut(u64, Lent),
    ) -> Result<()> {
        let (Some((scanner, _)), Some(salt)) = (&mut self.file, self.salt) else { return Ok(()) };
        let is_wanted = |it: Range<u64>| it.start < indexes.end && it.end > indexes.start;
        for frame in self.pieces[pieces].iter().filter_map(Piece::frame) {
            if !frame.ops.iter().filter_map(Op::appended).any(is_wanted) {
                continue;
            }
            let mut at = frame.records.start;
            'frame: for op in &frame.ops {
                let &Op::Append { first, next, last, ref times } = op else { continue };
                let mut dates = Dates::of_append(times, first..next);
                for index in first..next {
                    let found = scanner.record(at..frame.records.end)?;
                    let Some((start, slot, bytes)) = found else { break 'frame };
                    at = start + slot.data.end as u64;
                    if indexes.contains(&index) && slot.is_intact(bytes, salt, index) {
                        let (time, data) = (dates.of(index).0, &bytes[slot.data]);
                        let data = Bytes::copy_from_slice(data);
                        take(index, Lent { term: last.term, position: slot.position, time, data });
                    }
                }
            }
        }
        Ok(())
    }

    /// The last intact record that was appended at `index`, unless a gap may have had a later one.
    pub(super) fn record(&mut self, index: u64) -> Result<Option<Lent>> {
        let mut found = None;
        self.each_record(.., index..index.saturating_add(1), |_, record| found = Some(record))?;
        let term = self.footer.as_ref().and_then(|(summary, _)| {
            summary.terms.iter().rfind(|run| run.first <= index).map(|run| run.term)
        });
        Ok(found.filter(|record| term.is_none_or(|term| term == record.term)))
    }
}

/// Otherwise the work of healing would follow a number in the file, and not the file's size.
fn can_hold(records: &Range<u64>, ops: &[Op]) -> bool {
    let counts = ops.iter().filter_map(Op::appended).map(|it| it.end.saturating_sub(it.start));
    counts.fold(0, u64::saturating_add) <= (records.end - records.start) / SMALLEST_RECORD
}

fn examine(
    scanner: &mut Scanner,
    salt: Salt,
    offset: u32,
    end: Option<u32>,
) -> Result<Result<Framed, Flaw>> {
    Ok(match scanner.frame(salt, offset)? {
        RawFrame::Whole { header, .. } if end.is_some_and(|end| header.next() > end) => {
            Err(Flaw::Senseless("a frame overruns the end of the segment"))
        }
        RawFrame::Whole { records, ops, .. } if !can_hold(&records, &ops) => {
            Err(Flaw::Senseless("a frame appends more records than it has room for"))
        }
        RawFrame::Whole { header, records, ops } => {
            let is_intact =
                frame::check_records(scanner.read(records.clone())?, &ops, salt).is_ok();
            Ok(Framed { offset, header, ops, records, is_intact })
        }
        RawFrame::BadBody(_, flaw) | RawFrame::BadHeader(flaw) => Err(flaw),
    })
}

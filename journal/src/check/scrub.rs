//! Checks an open journal's sealed segments, a bounded step at a time.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Error, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::records::{Stretch, check_body};
use crate::format::header::{self, Link};
use crate::format::op::Op;
use crate::format::{BLOCK, Found, Seq, block_end};
use crate::read::View;
use crate::segment::{PAST_THE_CACHE, RawFrame, Scanner, Segment};

/// One pass over the segments that were sealed when it began, reading past the page cache. It
/// holds no file between steps, so a slow scrub delays no compaction.
#[derive(Debug)]
pub struct Scrub {
    view: Arc<View>,
    cursor: Cursor,
    until: Seq,
}

#[derive(Clone, Copy, Debug, Default)]
struct Cursor {
    seq: Seq,
    /// The next frame, or zero for the header.
    offset: u32,
    /// The log's end before that frame, for reports.
    next: u64,
}

impl Scrub {
    pub(crate) fn new(view: &Arc<View>) -> Self {
        let until = view.log().active().header.seq;
        Self { view: Arc::clone(view), cursor: Cursor::default(), until }
    }

    /// Checks about `max_bytes`, rounded up to a frame, and says how many; or none, once the pass
    /// is over or the journal is closed. Damage is an error, and the next step goes on behind it.
    /// After any other error it goes on with the next segment. A dropped step is repeated.
    pub async fn step(&mut self, max_bytes: u64) -> Result<Option<u64>> {
        let (view, mut cursor, until) = (Arc::clone(&self.view), self.cursor, self.until);
        let work = move || (cursor.step(&view, until, max_bytes), cursor);
        let outcome;
        (outcome, self.cursor) = self.view.disk().run(Lane::Bulk, work).await;
        outcome
    }
}

/// The first sealed segment among `seqs` that the log needs, with its end and its records.
fn first_sealed(view: &View, seqs: Range<Seq>) -> Option<(Arc<Segment>, u32, Range<u64>)> {
    let log = view.log();
    let part = log.first_part(|part| part.header.seq < seqs.start);
    let due = view.status.is_open() && seqs.contains(&part.header.seq) && part.marks().is_none();
    due.then(|| (Arc::clone(&part.file), part.end, part.indexes.clone()))
}

/// How a step through one segment has ended, if no record was damaged.
enum Stepped {
    /// With the bytes that it has checked.
    Sound(u64),
    /// No record depends on the footer, so this names no index.
    BadFooter(Damage),
}

impl Cursor {
    fn step(&mut self, view: &View, until: Seq, most: u64) -> Result<Option<u64>> {
        let Some((segment, end, indexes)) = first_sealed(view, self.seq..until) else {
            return Ok(None);
        };
        let seq = segment.header.seq;
        // Unless the check gets far enough to say where to go on, that is the next segment.
        let mut from = std::mem::replace(self, Self { seq: seq.next(), ..Self::default() });
        if from.seq != seq {
            from = Self { seq, offset: 0, next: indexes.start };
        }
        // A set's mover writes over the footer of a member's last segment.
        let may_grow = view.host.is_some() && seq.next() == until;
        let checked = segment.open(view.disk(), PAST_THE_CACHE).and_then(|file| {
            let mut scanner = Scanner::new(file, &segment.path)?.salvaging();
            self.check(from, &mut scanner, &segment, (end, &indexes), most)
        });
        let stepped = match checked {
            Ok(Stepped::Sound(bytes)) => Ok(Some(bytes)),
            // Compaction or a close got there first.
            _ if first_sealed(view, seq..seq.next()).is_none() => Ok(Some(BLOCK as u64)),
            Ok(Stepped::BadFooter(_)) if may_grow => Ok(Some(BLOCK as u64)),
            Ok(Stepped::BadFooter(of_footer)) => Err(of_footer.into()),
            Err(error) => Err(match error.damage() {
                Some(damage) if damage.indexes().is_none() => {
                    damage.clone().affecting(indexes).into()
                }
                _ => error,
            }),
        };
        stepped.inspect_err(|error: &Error| error.damage().iter().for_each(|_| view.suspect(seq)))
    }

    fn check(
        &mut self,
        mut at: Self,
        scanner: &mut Scanner,
        segment: &Segment,
        (end, indexes): (u32, &Range<u64>),
        most: u64,
    ) -> Result<Stepped> {
        let (salt, start, past) = (segment.header.salt, at.offset, *self);
        if at.offset == 0 {
            at.offset = segment.header.start();
            match scanner.header()? {
                Found::Sound(header) if header == segment.header => {}
                Found::Sound(_) => {
                    return Err(Damage::new(scanner.path(), 0, "it has been replaced").into());
                }
                Found::Flawed(flaw) => {
                    *self = at;
                    return Err(scanner.damage(0, flaw)?.into());
                }
            }
            *self = at;
            let state = scanner.state(&segment.header)?;
            at.next = state.or_error(scanner.path(), header::FIXED as u64)?.next;
        }
        while at.offset < end {
            *self = past;
            let damage = at.pass_frame(scanner, Link { salt, end }, indexes)?;
            *self = at;
            damage.map_or(Ok(()), Err)?;
            if u64::from(at.offset - start) >= most {
                return Ok(Stepped::Sound((at.offset - start).into()));
            }
        }
        *self = past;
        match scanner.footer(Link { salt, end })? {
            Found::Sound(_) => Ok(Stepped::Sound(u64::from(at.offset - start) + BLOCK as u64)),
            Found::Flawed(flaw) => scanner.damage(block_end(end), flaw).map(Stepped::BadFooter),
        }
    }

    /// Moves past a frame, or past all that cannot be read, and says what is wrong with it. The log
    /// has the records `indexes` in this segment.
    fn pass_frame(
        &mut self,
        scanner: &mut Scanner,
        link: Link,
        indexes: &Range<u64>,
    ) -> Result<Option<Damage>> {
        let (offset, before) = (self.offset, self.next);
        let flaw = match scanner.frame(link.salt, offset)? {
            RawFrame::Whole { header, records, ops } => {
                self.offset = header.next();
                self.next = ops.iter().rev().find_map(next_after).unwrap_or(before);
                match check_body(scanner, link.salt, records, &ops)? {
                    Found::Sound(stretches) => {
                        // As one, since the first alone would be forgotten once it is compacted.
                        let bad = stretches.into_iter().filter(|stretch| !stretch.intact);
                        return Ok(bad.reduce(Stretch::spanning).map(|bad| bad.damage(scanner)));
                    }
                    Found::Flawed(flaw) => flaw,
                }
            }
            RawFrame::BadBody(header, flaw) => {
                self.offset = header.next();
                flaw
            }
            RawFrame::BadHeader(flaw) => {
                let found = scanner.find_frame(link.salt, offset + 1..link.end)?;
                self.offset = found.map_or(link.end, |(offset, _)| offset);
                flaw
            }
        };
        let damage = scanner.damage(offset.into(), flaw)?;
        let after = self.end_before_next_append(scanner, link)?.unwrap_or(indexes.end);
        // If the log is shorter after it, it has truncated, and nothing says how far.
        let start = if after < before { indexes.start.min(after) } else { before };
        Ok(Some(damage.affecting(start..after)))
    }

    /// Where the log ended, or was cut, as the first of the frames from here on changed its end.
    /// Nothing, if none that can be read in a row does.
    fn end_before_next_append(self, scanner: &mut Scanner, link: Link) -> Result<Option<u64>> {
        let mut offset = self.offset;
        while offset < link.end
            && let RawFrame::Whole { header, ops, .. } = scanner.frame(link.salt, offset)?
        {
            let end_before = |op: &Op| op.appended().map(|it| it.start).or(next_after(op));
            if let Some(end) = ops.iter().find_map(end_before) {
                return Ok(Some(end));
            }
            offset = header.next();
        }
        Ok(None)
    }
}

fn next_after(op: &Op) -> Option<u64> {
    match *op {
        Op::Append { next, .. } | Op::Cut { next, .. } | Op::Reset { first: next, .. } => {
            Some(next)
        }
        _ => None,
    }
}

//! Checks an open journal's sealed segments, a bounded step at a time.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_base::{Damage, Result};
use cairnlog_disk::Lane;

use super::source::{Frame, PAST_THE_CACHE, Source};
use crate::Journal;
use crate::format::header::{self, Link};
use crate::format::op::Op;
use crate::format::{BLOCK, Flaw, Seq, block_end};
use crate::segment::Segment;
use crate::shared::Shared;

/// One pass over the segments that were sealed when it began, reading past the page cache. It
/// holds no file between steps, so a slow scrub delays no compaction.
#[derive(Debug)]
pub struct Scrub {
    shared: Arc<Shared>,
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

impl Journal {
    #[doc(hidden)]
    pub fn scrub(&self) -> Scrub {
        let until = self.shared.core().log.active.header().seq;
        Scrub { shared: Arc::clone(&self.shared), cursor: Cursor::default(), until }
    }
}

impl Scrub {
    /// Checks about `max_bytes`, rounded up to a frame, and says how many; or none, once the pass
    /// is over or the journal is closed. Damage is an error, and the next step goes on behind it.
    /// After any other error it goes on with the next segment. A dropped step is repeated.
    pub async fn step(&mut self, max_bytes: u64) -> Result<Option<u64>> {
        let (shared, mut cursor, until) = (Arc::clone(&self.shared), self.cursor, self.until);
        let work = move || (cursor.step(&shared, until, max_bytes), cursor);
        let outcome;
        (outcome, self.cursor) = self.shared.disk.run(Lane::Bulk, work).await;
        outcome
    }
}

/// The first sealed segment among `seqs` that the log needs, with its end and its records.
fn first_sealed(shared: &Shared, seqs: Range<Seq>) -> Option<(Arc<Segment>, u32, Range<u64>)> {
    let core = shared.core();
    let earlier = &core.log.earlier;
    let part = earlier.get(earlier.partition_point(|part| part.header().seq < seqs.start))?;
    let due = core.is_open() && part.header().seq < seqs.end && part.marks.is_none();
    due.then(|| (Arc::clone(&part.segment), part.end, part.indexes.clone()))
}

impl Cursor {
    fn step(&mut self, shared: &Shared, until: Seq, most: u64) -> Result<Option<u64>> {
        let Some((segment, end, indexes)) = first_sealed(shared, self.seq..until) else {
            return Ok(None);
        };
        let seq = segment.header.seq;
        // Unless the check gets far enough to say where to go on, that is the next segment.
        let mut from = std::mem::replace(self, Self { seq: seq.next(), ..Self::default() });
        if from.seq != seq {
            from = Self { seq, offset: 0, next: indexes.start };
        }
        let checked = segment.open(&shared.disk, PAST_THE_CACHE).and_then(|file| {
            let mut source = Source::new(file, &segment.path)?;
            self.check(from, &mut source, &segment, end, most)
        });
        match checked {
            Ok(Ok(bytes)) => Ok(Some(bytes)),
            // Compaction or a close got there first.
            _ if first_sealed(shared, seq..seq.next()).is_none() => Ok(Some(BLOCK as u64)),
            Ok(Err(of_footer)) => Err(of_footer.into()),
            Err(error) => Err(match error.damage() {
                Some(damage) if damage.indexes().is_none() => {
                    damage.clone().affecting(indexes).into()
                }
                _ => error,
            }),
        }
    }

    /// Damage to the footer is set apart. It names no index, since no record depends on it.
    fn check(
        &mut self,
        mut at: Self,
        source: &mut Source,
        segment: &Segment,
        end: u32,
        most: u64,
    ) -> Result<Result<u64, Damage>> {
        let (salt, start, past) = (segment.header.salt, at.offset, *self);
        if at.offset == 0 {
            at.offset = segment.header.start();
            match source.header()? {
                Ok(header) if header == segment.header => {}
                Ok(_) => return Err(Damage::new(&source.path, 0, "it has been replaced").into()),
                Err(flaw) => {
                    *self = at;
                    return Err(source.damage(0, flaw)?.into());
                }
            }
            *self = at;
            let state = source.state(&segment.header)?;
            let state = state.map_err(|f| f.into_error(&source.path, header::FIXED as u64, None));
            at.next = state?.next;
        }
        while at.offset < end {
            *self = past;
            let damage = at.pass_frame(source, Link { salt, end })?;
            *self = at;
            damage.map_or(Ok(()), Err)?;
            if u64::from(at.offset - start) >= most {
                return Ok(Ok((at.offset - start).into()));
            }
        }
        *self = past;
        match source.footer(Link { salt, end })? {
            Ok(_) => Ok(Ok(u64::from(at.offset - start) + BLOCK as u64)),
            Err(flaw) => source.damage(block_end(end), flaw).map(Err),
        }
    }

    /// Moves past a frame, or past all that cannot be read, and says what is wrong with it.
    fn pass_frame(&mut self, source: &mut Source, link: Link) -> Result<Option<Damage>> {
        let (offset, before) = (self.offset, self.next);
        let flaw: Flaw = match source.frame(link.salt, offset)? {
            Ok(Frame { header, body }) => {
                self.offset = header.next();
                match body {
                    Ok((records, ops)) => {
                        self.next = ops.iter().rev().find_map(next_after).unwrap_or(before);
                        match source.check_body(link.salt, records, &ops)? {
                            Ok(found) => {
                                let bad = found.iter().find(|stretch| !stretch.intact);
                                return Ok(bad.map(|bad| source.bad_records(bad)));
                            }
                            Err(flaw) => flaw,
                        }
                    }
                    Err(flaw) => flaw,
                }
            }
            Err(flaw) => {
                let found = source.find_frame(link.salt, offset + 1..link.end)?;
                self.offset = found.map_or(link.end, |(offset, _)| offset);
                flaw
            }
        };
        Ok(Some(source.damage(offset.into(), flaw)?.affecting(before..before)))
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

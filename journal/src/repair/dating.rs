//! The times of a damaged segment's intact records. All of it blocks.

use std::ops::Range;

use bytes::Bytes;
use cairnlog_base::Result;

use crate::check::Origin;
use crate::format::block_end;
use crate::format::footer::Index;
use crate::format::header::Link;
use crate::format::op::Op;
use crate::format::time::Time;
use crate::log::Dates;
use crate::segment::{RawFrame, Scanner};

/// It is asked for records in the order in which they lie.
#[derive(Debug)]
pub(super) enum Dating {
    Footer(Index),
    /// Without one, a record counts as intact only in an intact frame, which has its time.
    Frames {
        /// Where the frame that was last read is followed by the next.
        next: u32,
        appends: Vec<(Range<u64>, Dates)>,
    },
}

impl Dating {
    pub(super) fn new(scanner: &mut Scanner, origin: &Origin) -> Result<Self> {
        let Some(end) = origin.footer else {
            return Ok(Self::Frames { next: 0, appends: Vec::new() });
        };
        let footer = scanner.footer(Link { salt: origin.salt, end })?;
        Ok(Self::Footer(footer.or_error(scanner.path(), block_end(end))?.1))
    }

    /// The time of record `index`, which lies at `offset`.
    pub(super) fn of(
        &mut self,
        scanner: &mut Scanner,
        origin: &Origin,
        offset: u64,
        index: u64,
    ) -> Result<Time> {
        let (next, appends) = match self {
            Self::Footer(it) => {
                return Ok(it.times().dates(index..index + 1, Bytes::copy_from_slice).of(index));
            }
            Self::Frames { next, appends } => (next, appends),
        };
        while u64::from(*next) <= offset
            && let Some((at, header)) = scanner.find_frame(origin.salt, *next..offset as u32)?
        {
            *next = header.next();
            if u64::from(*next) > offset
                && let RawFrame::Whole { ops, .. } = scanner.frame(origin.salt, at)?
            {
                let dates =
                    |op: &Op| Some((op.appended()?, Dates::of_append(op.times()?, op.appended()?)));
                *appends = ops.iter().filter_map(dates).collect();
            }
        }
        // The latest append of an index is the one that stands.
        let found = appends.iter_mut().rfind(|(indexes, _)| indexes.contains(&index));
        Ok(found.map_or(Time::NONE, |(_, dates)| dates.of(index)))
    }
}

//! The named values as they were at an earlier record.

use bytes::Bytes;
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::Open;

use crate::file::SegmentFile;
use crate::format::op::Op;
use crate::log::Marks;
use crate::recovery::Scanner;
use crate::shared::Shared;

type Values = Vec<(String, Bytes)>;

impl Shared {
    /// The values as the batch of the durable record `index` left them. Blocks.
    pub(crate) fn values_at(&self, index: u64) -> Result<Values> {
        let core = self.core();
        core.check_readable(index)?;
        if index >= core.durable_end {
            let message = format!("there is no durable record {index}");
            return Err(Error::new(ErrorKind::NotFound, message));
        }
        let part = core.log.part_of(index);
        let (segment, floor, end) = (part.segment.clone(), part.floor, part.end);
        let in_memory = part.marks().map(|marks| marks.span(index, index + 1, 0));
        drop(core);
        let read = || {
            let span = match in_memory {
                Some(span) => span,
                None => {
                    let sealed = segment.sealed(&self.disk, &self.options, end)?;
                    Marks { floor, marks: sealed.marks() }.span(index, index + 1, 0)
                }
            };
            let path = &segment.path;
            let span = span.ok_or_else(|| Damage::new(path, 0, "the record is in no frame"))?;
            // Past the cache, where a read that raced a direct write may have left a stale page.
            let file = segment.open(&self.disk, Open::READ.direct(true))?;
            replay(&SegmentFile::new(file, path.clone(), segment.header)?, index, span.offset)
        };
        read().map_err(|error| self.explain(error, &segment, index))
    }
}

/// Earlier frames may hold truncated records of the same index. The one that stands is the first
/// from its `mark` on.
fn replay(file: &SegmentFile, index: u64, mark: usize) -> Result<Values> {
    let (mut state, mut scanner) = (file.state()?, Scanner::new(file));
    let (mut offset, mut found) = (file.header.start(), None);
    loop {
        let frame = scanner
            .frame(offset)?
            .map_err(|obstacle| obstacle.flaw.into_error(&file.path, obstacle.offset, None))?;
        frame.check(&state).map_err(|flaw| flaw.into_error(&file.path, offset.into(), None))?;
        for op in &frame.ops {
            state.apply(op);
            match *op {
                Op::Append { first, next, .. } if (first..next).contains(&index) => {
                    found = Some(state.named.clone());
                }
                _ if state.next <= index => found = None,
                _ => {}
            }
        }
        offset = frame.header.next();
        if let Some(named) = found.as_ref().filter(|_| offset as usize > mark) {
            return Ok(named.values.clone().into_iter().collect());
        }
    }
}

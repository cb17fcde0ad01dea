//! The named values as they were at an earlier record.

use bytes::Bytes;
use cairnlog_base::{Error, ErrorKind, Result};

use super::View;
use crate::format::op::Op;
use crate::log::{InFile, State, Visibility};
use crate::recovery::scan;
use crate::segment::{PAST_THE_CACHE, SegmentFile};

pub(crate) type Values = Vec<(String, Bytes)>;

/// The values as the batch of the durable record `index` left them. Blocks.
pub(crate) fn values_at(view: &View, index: u64) -> Result<Values> {
    let log = view.log();
    view.check_readable(&log, index)?;
    if index >= log.visible(Visibility::Durable).end {
        let message = format!("there is no durable record {index}");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    if let Some(host) = view.host.as_ref().filter(|_| log.addresses().of(index).is_some()) {
        drop(log);
        return host.values_at(index)?.map_or_else(|| values_at(view, index), Ok);
    }
    let at = InFile::of(log.part_of(index), index..index + 1);
    drop(log);
    let read = || {
        let (span, ..) = view.span(&at, index..index + 1, |_| 0)?;
        // A read that raced a direct write may have left a stale page.
        replay(&mut at.file.scan(view.disk(), PAST_THE_CACHE)?, index, span.offset)
    };
    read().map_err(|error| view.explain(error, &at.file, index))
}

/// Earlier frames may hold truncated records of the same index. The one that stands is the first
/// from its `mark` on.
fn replay(file: &mut SegmentFile, index: u64, mark: usize) -> Result<Values> {
    let (mut state, mut offset, mut found) =
        (State::from(file.state()?), file.header.start(), None);
    loop {
        let stop = scan(file, offset, offset + 1, |frame| {
            state.check(&frame.ops)?;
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
            Ok(())
        })?;
        if let Some(obstacle) = stop.obstacle {
            return Err(obstacle.flaw.into_error(file.path(), obstacle.offset, None));
        }
        offset = stop.end;
        if let Some(named) = found.as_ref().filter(|_| offset as usize > mark) {
            return Ok(named.values.clone().into_iter().collect());
        }
    }
}

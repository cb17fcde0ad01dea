//! The named values as they were at earlier records. All of it blocks.

use bytes::Bytes;
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::Open;

use super::View;
use crate::log::{State, ValueHistory, Visibility};
use crate::segment::{PAST_THE_CACHE, RawFrame, SegmentFile};

/// The values as the batch of the durable record `index` left them.
pub(crate) fn values_at(view: &View, index: u64) -> Result<Vec<(String, Bytes)>> {
    Ok(value_history(view, index)?.opening.into_iter().collect())
}

/// Starts at the durable record `index`, and goes as far as one segment or the shared journal tells.
pub(crate) fn value_history(view: &View, index: u64) -> Result<ValueHistory> {
    let log = view.log();
    view.check_readable(&log, index)?;
    let durable_end = log.visible(Visibility::Durable).end;
    if index >= durable_end {
        let message = format!("there is no durable record {index}");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let (remembered, is_shared) = (log.value_history(index), log.addresses().of(index).is_some());
    let part = log.part_of(index);
    let (file, frames_end, end) = (part.file.clone(), part.end, part.indexes.end);
    drop(log);
    let mut history = match (remembered, &view.host) {
        (Some(history), _) => history,
        (_, Some(host)) if is_shared => match host.value_history(index)? {
            Some(history) => history,
            None => return value_history(view, index),
        },
        _ => {
            let read = |how| replay(&mut file.scan(view.disk(), how)?, frames_end, end);
            // A read that raced a direct write may have left a stale page.
            let history = read(Open::READ).or_else(|_| read(PAST_THE_CACHE));
            history.map_err(|error| view.explain(error, &file, index))?
        }
    };
    if !history.indexes.contains(&index) {
        let message = format!("record {index} was truncated while being read");
        return Err(Error::new(ErrorKind::Truncated, message));
    }
    history.forget_before(index);
    history.indexes.end = history.indexes.end.min(durable_end);
    Ok(history)
}

/// Reads the operations of the frames before `frames_end`, all of which must be written, for the
/// records before `end`. It leaves checking the records to whoever reads them.
fn replay(file: &mut SegmentFile, frames_end: u32, end: u64) -> Result<ValueHistory> {
    let (mut state, mut offset) = (State::from(file.state()?), file.header.start());
    let mut history = ValueHistory::after(&state);
    while offset < frames_end {
        let checked = match file.scanner.frame(file.header.salt, offset)? {
            RawFrame::BadHeader(flaw) | RawFrame::BadBody(_, flaw) => Err(flaw),
            RawFrame::Whole { header, ops, .. } => state.check(&ops).map(|()| (header, ops)),
        };
        let (header, ops) =
            checked.map_err(|flaw| flaw.into_error(file.path(), offset.into(), None))?;
        for op in &ops {
            history.note(op, state.next);
            state.apply(op);
        }
        offset = header.next();
    }
    history.indexes.end = state.next.min(end);
    Ok(history)
}

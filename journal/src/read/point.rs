//! Reading one record, or one fact about it. Each of these may block.

use cairnlog_base::{Error, ErrorKind, Result};

use super::fetch::{Purpose, fetch};
use super::window::Window;
use super::{Record, View};
use crate::format::Stamp;
use crate::log::{Home, InShared, Visibility};

pub(crate) fn get(view: &View, index: u64, visibility: Visibility) -> Result<Record> {
    Ok(fetch_one(view, index, visibility, Purpose::Point)?.0)
}

/// The term of record `index`, which was accepted, and the highest position through it.
pub(crate) fn stamp_of(view: &View, index: u64) -> Result<Stamp> {
    let (record, window) = fetch_one(view, index, Visibility::Accepted, Purpose::Position)?;
    // The stand-in that healing puts for a compacted record has no position.
    let of_base = {
        let log = view.log();
        log.state().base.filter(|_| index >= log.state().first).and_then(|base| base.position)
    };
    Ok(Stamp { term: record.term, position: window.walk.position.max(of_base) })
}

/// The term of record `index`, if that is visible or is the base.
pub(crate) fn term(view: &View, index: u64, visibility: Visibility) -> Result<Option<u64>> {
    let log = view.log();
    let (visible, state) = (log.visible(visibility), log.state());
    if !visible.contains(&index) {
        return Ok(state.base.filter(|_| index == visible.start - 1).map(|base| base.term));
    } else if index + 1 == state.next {
        return Ok(Some(state.last.term));
    } else if let Some((term, _)) = log.terms().at(index) {
        return Ok(Some(term));
    }
    let at = match log.locate(index..index + 1).home {
        Home::Tail { term, .. } | Home::Shared(InShared { term, .. }) => return Ok(Some(term)),
        Home::File(at) => at,
    };
    drop(log);
    match view.term(&at, index).map_err(|error| view.explain(error, &at.file, index)) {
        Err(error) if matches!(error.kind(), ErrorKind::Compacted | ErrorKind::Truncated) => {
            term(view, index, visibility)
        }
        found => found.map(|(term, _)| Some(term)),
    }
}

fn fetch_one(view: &View, index: u64, shown: Visibility, why: Purpose) -> Result<(Record, Window)> {
    let log = view.log();
    view.check_readable(&log, index)?;
    let end = log.visible(shown).end;
    if index >= end {
        let message = format!("there is no record {index}: the log ends before index {end}");
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let location = log.locate(index..index + 1);
    drop(log);
    fetch(view, location, why)?.map_or_else(|| fetch_one(view, index, shown, why), Ok)
}

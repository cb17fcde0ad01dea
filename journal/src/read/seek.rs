//! Finding a record by the application's position.

use std::sync::Arc;

use cairnlog_base::{ErrorKind, Result};

use super::{Cursor, View};
use crate::log::{InFile, Marks, Visibility};

/// The first visible record that reaches `position`, or else the end of the visible log. Blocks.
pub(crate) fn find_position(view: &Arc<View>, position: u64, shown: Visibility) -> Result<u64> {
    let first = || view.log().state().first;
    loop {
        let before = first();
        match search(view, position, shown) {
            // Compaction may have taken only records that the search was passing over.
            Err(error) if error.kind() == ErrorKind::Compacted && first() > before => {}
            found => return found,
        }
    }
}

fn search(view: &Arc<View>, position: u64, visibility: Visibility) -> Result<u64> {
    // Made first, so that it sees any change during the search.
    let cursor = Cursor::over(view, visibility, ..);
    view.status.check_open()?;
    let log = view.log();
    let (state, visible) = (log.state(), log.visible(visibility));
    match (state.last.position, state.base.and_then(|base| base.position)) {
        (None, _) if position < visible.start && state.base.is_some() => {
            return Err(log.compacted(position));
        }
        (None, _) => return Ok(position.clamp(visible.start, visible.end)),
        (_, Some(base)) if position <= base => {
            let message =
                format!("position {position} is not in the log, which starts after {base}");
            return Err(state.refusal(ErrorKind::Compacted, None, message));
        }
        (Some(last), _) if position > last => return Ok(visible.end),
        _ => {}
    }
    let part = log.part_reaching(position);
    let (floor, end) = (part.floor, part.indexes.end);
    let in_memory = log.seek_in_tail(position).or(part.marks().map(|it| it.seek(position, end)));
    let at = InFile::of(part, floor..floor);
    drop(log);
    let start = match in_memory {
        Some(start) => start,
        None => {
            let explain = |error| view.explain(error, &at.file, floor.max(visible.start));
            let sealed = view.sealed(&at).map_err(explain)?;
            Marks { floor, marks: sealed.marks() }.seek(position, end)
        }
    };
    let mut cursor = cursor.starting_at(start.max(visible.start));
    while let Some(record) = cursor.next()? {
        if record.position >= Some(position) {
            return Ok(record.index);
        }
    }
    Ok(cursor.next_index().min(visible.end))
}

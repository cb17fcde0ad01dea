//! Finding a record by its position.

use std::sync::Arc;

use cairnlog_base::{Error, ErrorKind, Result};

use super::{Cursor, Visibility};
use crate::log::Marks;
use crate::shared::Shared;

impl Shared {
    /// The first visible record that reaches `position`, or else the end of the visible log.
    pub(crate) fn find_position(
        self: &Arc<Self>,
        position: u64,
        visibility: Visibility,
    ) -> Result<u64> {
        loop {
            let first = self.core().log.state.first;
            match self.search(position, visibility) {
                // Compaction may have taken only records that the search was passing over.
                Err(error)
                    if error.kind() == ErrorKind::Compacted
                        && self.core().log.state.first > first => {}
                found => return found,
            }
        }
    }

    fn search(self: &Arc<Self>, position: u64, visibility: Visibility) -> Result<u64> {
        // Made first, so that it sees any change during the search.
        let cursor = Cursor::over(self, visibility, ..);
        let core = self.core();
        core.check_open()?;
        let (state, visible) = (&core.log.state, core.visible(visibility));
        match (state.last.position, state.base.and_then(|base| base.position)) {
            (None, _) if position < visible.start && state.base.is_some() => {
                return Err(core.compacted(position));
            }
            (None, _) => return Ok(position.clamp(visible.start, visible.end)),
            (_, Some(base)) if position <= base => {
                let message =
                    format!("position {position} is not in the log, which starts after {base}");
                return Err(Error::new(ErrorKind::Compacted, message));
            }
            (Some(last), _) if position > last => return Ok(visible.end),
            _ => {}
        }
        let part = core.log.part_reaching(position);
        let (floor, end) = (part.floor, part.indexes.end);
        let in_memory =
            core.tail.seek(position).or(part.marks().map(|marks| marks.seek(position, end)));
        let (segment, frames_end) = (Arc::clone(&part.segment), part.end);
        drop(core);
        let start = match in_memory {
            Some(start) => start,
            None => {
                let sealed = segment.sealed(&self.disk, &self.options, frames_end);
                let sealed = sealed
                    .map_err(|error| self.explain(error, &segment, floor.max(visible.start)))?;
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
}

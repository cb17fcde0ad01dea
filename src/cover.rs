//! Completes what the application says of a snapshot with what the log knows. Blocks.

use cairnlog_base::internal::ErrorExt;
use cairnlog_journal::internal::JournalExt;
use cairnlog_snapshot::internal::CoversExt;

use crate::{Covers, Error, ErrorKind, Journal, Result, Visibility};

/// What the store knows beside the log.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Surroundings {
    /// The first record that some hold has kept while the snapshot was taken.
    pub(crate) held_from: Option<u64>,
    /// The index of the latest snapshot.
    pub(crate) latest: Option<u64>,
}

pub(crate) fn complete(journal: &Journal, given: &Covers, around: Surroundings) -> Result<Covers> {
    let log = Log(journal.showing(Visibility::Accepted));
    let stated = given.stated();
    let (processed_index, processed) = match stated.processed {
        Some(position) => (log.last_within(position)?, position),
        None => (given.index(), log.position_of(given.index())?),
    };
    let last_written = stated.last_written.unwrap_or(processed);
    let last_written_index = match stated.last_written.or(stated.processed) {
        Some(position) => log.first_reaching(position)?.max(processed_index),
        None => processed_index,
    };
    let before = log.0.indexes().start.saturating_sub(1);
    let held = around.held_from.map(|from| from.saturating_sub(1).max(before));
    let (exported_index, exported) = match (stated.exported, held) {
        (Some(position), _) => (log.last_within(position)?, position),
        (None, Some(index)) if index < processed_index => {
            (index, log.position_of(index)?.min(processed))
        }
        (None, _) => (processed_index, processed),
    };
    // A new hold must not put this behind the latest snapshot, which would supersede it.
    let floor =
        around.latest.filter(|_| stated.exported.is_none()).unwrap_or(0).min(processed_index);
    let index = match stated.index {
        Some(index) if index > processed_index => index,
        index => exported_index.max(floor).min(index.unwrap_or(processed_index)),
    };
    let covers = Covers::through(index)
        .with_processed(processed)
        .with_exported(exported)
        .with_last_written(last_written)
        .with_metadata(given.metadata().clone());
    covers.clone().with_records(None, processed_index, last_written_index).check()?;
    let (term, position) = log.describe(index)?;
    Ok(covers.with_term(term).with_records(position, processed_index, last_written_index))
}

struct Log(Journal);

impl Log {
    /// The term of record `index` and the highest position through it. `index` may also stand
    /// just before the log.
    fn describe(&self, index: u64) -> Result<(u64, Option<u64>)> {
        let indexes = self.0.indexes();
        match self.0.try_term(index)? {
            Some(term) => Ok((term, self.0.position_through(index)?)),
            None if index >= indexes.end => Err(self.beyond("index", index)),
            None if self.0.base().is_none() && index == indexes.start - 1 => Ok((1, None)),
            None => {
                let first = indexes.start;
                let message = format!(
                    "a snapshot at index {index} would not reach the log, which starts at {first}"
                );
                Err(Error::new(ErrorKind::Compacted, message).with_indexes(index, indexes))
            }
        }
    }

    /// The highest position through record `index`, for which the index stands in if none has one.
    fn position_of(&self, index: u64) -> Result<u64> {
        let stand_in = if self.0.last_position().is_some() { 0 } else { index };
        Ok(self.describe(index)?.1.unwrap_or(stand_in))
    }

    /// The first record that reaches `position`.
    fn first_reaching(&self, position: u64) -> Result<u64> {
        match (self.0.last_position(), self.0.base()) {
            (None, _) => self.describe(position).map(|_| position),
            (Some(last), _) if position > last => Err(self.beyond("position", position)),
            (_, Some(base)) if base.position == Some(position) => Ok(base.index),
            _ => self.0.find_position(position),
        }
    }

    /// The last record that has a position and lies wholly at or below `position`.
    fn last_within(&self, position: u64) -> Result<u64> {
        let reaching = self.first_reaching(position)?;
        if self.position_of(reaching)? == position {
            return Ok(reaching);
        }
        // The position lies within that record.
        let before = reaching.checked_sub(1).ok_or_else(|| {
            let message = format!("position {position} does not complete the log's first record");
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        match self.describe(before)? {
            (_, Some(previous)) => self.first_reaching(previous),
            (_, None) => Ok(self.0.indexes().start.saturating_sub(1)),
        }
    }

    fn beyond(&self, what: &str, number: u64) -> Error {
        let next = self.0.next_index();
        let message = format!(
            "a snapshot cannot cover {what} {number}: the log ends before it, with {next} as its next index"
        );
        Error::new(ErrorKind::InvalidInput, message)
    }
}

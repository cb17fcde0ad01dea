//! Finding out what a journal's files hold after any stop. It returns values, and changes no file.
//!
//! A `listing` says which files there are. `load` builds the log from their footers and, through
//! `scan`, from the frames of the last one. `judge` tells a torn write from damage.

mod expect;
mod judge;
mod listing;
mod load;
mod scan;

use std::path::{Path, PathBuf};

use cairnlog_base::Damage;
pub(crate) use expect::{check_existence, check_identity, check_log, short_of_snapshot};
pub(crate) use judge::Evidence;
pub(crate) use listing::{
    Listing, MEMBERS, enter, no_journal, pin_all, read_marker, read_watermark, refuse_marker,
    refuse_set, survey,
};
pub(crate) use load::{Loaded, Loader, last_seq, prepend};
pub(crate) use scan::{rescan, scan, scan_durable, summary};

/// What an open found and did.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct OpenReport {
    /// Whether it created the journal.
    pub created: bool,
    /// Whether the last writer did not close the journal, or has it open still.
    pub unclean: bool,
    /// What it cut off the end of the log.
    pub torn_tail: Option<TornTail>,
    /// Damage that costs no data, such as a footer that had to be rebuilt.
    pub harmless_damage: Vec<Damage>,
}

/// An unfinished write at the end of the log.
///
/// Nothing vouches that it was ever durable, so it was cut. Damage to the very last commits
/// before an unclean stop looks the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    file: PathBuf,
    offset: u32,
    next_index: u64,
}

impl TornTail {
    /// The segment that it was in.
    pub fn file(&self) -> &Path {
        &self.file
    }

    /// Where it began.
    pub fn offset(&self) -> u64 {
        self.offset.into()
    }

    /// The index at which the log goes on.
    pub fn next_index(&self) -> u64 {
        self.next_index
    }
}

impl std::fmt::Display for TornTail {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { file, offset, next_index } = self;
        let file = file.display();
        write!(f, "cut an unfinished write at offset {offset} of {file}, before index {next_index}")
    }
}

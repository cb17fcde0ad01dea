//! Reading: `locate` finds a record under the journal's lock, `fetch` does the I/O, and a `window`
//! walks on from there with neither. A `cursor` strings windows together for the public readers.

mod cursor;
mod fetch;
mod follow;
mod locate;
mod pins;
mod reader;
mod seek;
mod tail;
mod values;
mod watch;
mod window;

use bytes::Bytes;

pub(crate) use cursor::{Cursor, Page};
pub use follow::Follow;
pub(crate) use pins::Pins;
pub use reader::Reader;
pub(crate) use tail::Tail;
pub(crate) use watch::{Watch, Watches};

/// Which records a handle shows. See [`Journal::showing`](crate::Journal::showing).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Visibility {
    /// All that were accepted, though a crash may still take the last ones back.
    Accepted,
    /// Those that survive a crash.
    #[default]
    Durable,
    /// Those that are durable and committed. See [`CommitBy`](crate::CommitBy).
    Committed,
}

/// One record of the log.
///
/// Its data stays valid and unchanged for as long as it is kept, through compaction and past
/// `close`. Data from a sealed segment is not a copy: it keeps that segment mapped, and its disk
/// space in use. Other data shares its allocation with its neighbours. Copy what you keep for long.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    index: u64,
    term: u64,
    position: Option<u64>,
    data: Bytes,
}

impl Record {
    /// Its place in the log.
    #[inline]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Its term.
    #[inline]
    pub fn term(&self) -> u64 {
        self.term
    }

    /// The application's own number for it, if it was given one.
    #[inline]
    pub fn position(&self) -> Option<u64> {
        self.position
    }

    /// Its bytes.
    #[inline]
    pub fn data(&self) -> &Bytes {
        &self.data
    }

    /// Its bytes, owned.
    #[inline]
    pub fn into_data(self) -> Bytes {
        self.data
    }
}

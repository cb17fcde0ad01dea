//! The journal's files: opening, locking, pinning, mapping and scanning them. Nothing here knows
//! what the operations in a frame mean.

mod directory;
mod erase;
mod file;
mod handle;
mod pins;
mod scanner;

pub(crate) use directory::Directory;
pub(crate) use erase::{Erasable, pinned};
pub(crate) use file::{
    READING, SegmentFile, lock_for_writing, missing, open_if_present, read_range, retry_briefly,
};
pub(crate) use handle::{Maker, Sealed, Segment};
pub(crate) use pins::Pins;
pub(crate) use scanner::{PAST_THE_CACHE, RawFrame, Scanner};

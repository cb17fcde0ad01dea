//! The sending side of a transfer, and the wire format that both sides share.
//!
//! A transfer is one run of bytes: the manifest, and then each file in the manifest's order. A
//! chunk is any stretch of it, and what a receiver lacks is a list of stretches.

mod blocking;
mod buffer;
mod chunk;
pub(crate) mod frame;
mod listing;
mod message;
mod pieces;
mod reader;
mod send;
mod wire;

pub(crate) use blocking::Blocking;
pub use chunk::Chunk;
pub use listing::Transfer;
pub(crate) use listing::{Listed, Transfers};
pub(crate) use message::{MOST_RANGES, Message};
pub use pieces::{Chunker, Piece, PiecesExt};
pub use reader::ChunkReader;
pub use send::Sent;
pub(crate) use send::{Watcher, converse};
pub(crate) use wire::Wire;

use crate::{Error, ErrorKind};

pub(crate) fn bad_stream(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::BadStream, message)
}

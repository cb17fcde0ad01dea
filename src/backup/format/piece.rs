//! Objects, and the pieces of a snapshot or a log that they hold, compressed or as they are.

use super::Unreadable;
use crate::Digest;
use crate::backup::buffer::{Buffer, Pool};

/// Stored bytes, named by their hash. In an encrypted location that is a keyed one, and the file is
/// longer by a fixed amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Object {
    pub(crate) hash: [u8; 32],
    pub(crate) len: u64,
}

impl Object {
    /// Nothing, if `name` is not that of an object.
    pub(crate) fn named(name: &str, len: u64) -> Option<Self> {
        let object = Self { hash: blake3::Hash::from_hex(name).ok()?.into(), len };
        (object.name() == name).then_some(object)
    }

    pub(crate) fn name(&self) -> String {
        Digest::from(self.hash).to_string()
    }
}

/// The object is compressed if it is shorter than the piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Piece {
    pub(crate) object: Object,
    pub(crate) len: u64,
}

/// Gives nothing if `bytes` do not shrink.
#[cfg(feature = "compression")]
pub(crate) fn compress(bytes: &[u8], pool: &Pool) -> Option<Buffer> {
    /// zstd's fastest ordinary level, which keeps up with a disk.
    const LEVEL: i32 = 1;
    let mut out = pool.take(bytes.len());
    let room = out.grow(bytes.len().saturating_sub(1));
    let len = zstd::bulk::compress_to_buffer(bytes, room, LEVEL).ok()?;
    out.truncate(len);
    Some(out)
}

#[cfg(not(feature = "compression"))]
pub(crate) fn compress(_: &[u8], _: &Pool) -> Option<Buffer> {
    None
}

/// Gives exactly `len` bytes, and never takes more memory than that.
#[cfg(feature = "compression")]
pub(crate) fn decompress(bytes: &[u8], len: usize, pool: &Pool) -> Result<Buffer, Unreadable> {
    let mut out = pool.take(len);
    match zstd::bulk::decompress_to_buffer(bytes, out.grow(len)) {
        Ok(found) if found == len => Ok(out),
        _ => Err(Unreadable::Damaged("it does not decompress to its stated length")),
    }
}

#[cfg(not(feature = "compression"))]
pub(crate) fn decompress(_: &[u8], _: usize, _: &Pool) -> Result<Buffer, Unreadable> {
    Err(Unreadable::Newer("it is compressed, which needs the feature `compression`".to_owned()))
}

//! Entry points for fuzz targets. Not for applications.

use super::manifest::{Manifest, seal};
use super::records::Decoder;

/// Mends the checksum of a manifest, if `bytes` are long enough to have one.
pub fn resealed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes[..bytes.len().saturating_sub(32)].to_vec();
    seal(&mut bytes);
    bytes
}

/// The id that `bytes` have as a manifest, and the names of the objects that it lists.
///
/// # Panics
/// If it does not survive being written and read again.
pub fn manifest(bytes: &[u8]) -> Option<(String, Vec<String>)> {
    let (id, manifest) = Manifest::parse(bytes).ok()?;
    let (again, encoded) = manifest.encode();
    assert_eq!(Manifest::parse(&encoded), Ok((again, manifest.clone())));
    assert_eq!(id.to_string().parse().ok(), Some(manifest.info(id).id));
    Some((id.to_string(), manifest.objects().map(|object| object.name()).collect()))
}

/// How many records the `pieces` of a log hold, if they are well formed.
///
/// # Panics
/// If they give more data than they have.
pub fn records<'a>(pieces: impl IntoIterator<Item = &'a [u8]>) -> Option<u64> {
    let (mut decoder, mut records, mut unspent) = (Decoder::new(), 0, 0_usize);
    for piece in pieces {
        unspent += piece.len();
        for batch in decoder.batches(piece, 64).ok()? {
            records += batch.record_count();
            unspent = unspent.checked_sub(batch.data_bytes()).expect("data from nowhere");
        }
    }
    decoder.finish().ok().map(|()| records)
}

//! What a fuzz target needs to get past the checksums.
//!
//! Feed a stream to `Snapshots::receive_blocking`, on a simulated disk.

use zerocopy::FromBytes;

use crate::manifest::Manifest;
use crate::transfer::Message;
use crate::transfer::frame::{Header, Offer};
use crate::{Chunk, Digest, Result, SnapshotId};

/// Parses a manifest, and walks all that it lists.
///
/// # Panics
/// If it is accepted with a name that leaves its directory, or with blocks that do not add up.
pub fn parse_manifest(bytes: &[u8]) -> Result<SnapshotId> {
    let manifest = Manifest::parse(bytes.to_vec().into())?;
    for name in manifest.directories().chain(manifest.files().map(|file| file.name)) {
        assert!(name.components().all(|part| matches!(part, std::path::Component::Normal(_))));
    }
    let parts = manifest.parts(bytes.len() as u64..manifest.total());
    assert_eq!(parts.map(|(_, part)| part.end - part.start).sum::<u64>(), manifest.size);
    Ok(manifest.id())
}

/// Makes the last 32 bytes of a manifest the hash of the rest.
pub fn mend_manifest(bytes: &mut [u8]) {
    if let Some((hashed, hash)) = bytes.split_last_chunk_mut() {
        *hash = blake3::hash(hashed).into();
    }
}

/// Makes both checksums of each frame in a stream valid.
pub fn mend_stream(mut stream: &mut [u8]) {
    while let Ok((header, rest)) = Header::mut_from_prefix(std::mem::take(&mut stream)) {
        let (payload, rest) = rest.split_at_mut((header.len.get() as usize).min(rest.len()));
        header.payload_crc = crc32c::crc32c(payload).into();
        *header = header.sealed();
        stream = rest;
    }
}

/// A well-framed one-way stream of any `manifest`, and of any `data` as its files.
pub fn stream_of(manifest: &[u8], data: &[u8], chunk_size: usize) -> Vec<u8> {
    let hash = Digest::from(manifest.last_chunk().copied().unwrap_or([0; 32]));
    let manifest_len = manifest.len() as u64;
    let offer = Offer { hash, manifest_len, total: manifest_len + data.len() as u64 };
    let (mut stream, mut offset, size) = (Vec::new(), 0, chunk_size.max(1));
    for payload in manifest.chunks(size).chain(data.chunks(size)) {
        stream.extend_from_slice(&Chunk::copy_of(payload, offer, offset).to_bytes());
        offset += payload.len() as u64;
    }
    stream.extend_from_slice(&Message::End.encode());
    stream
}

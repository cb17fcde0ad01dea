//! Entry points for fuzz targets. Not for applications.

use super::BackupId;
use super::buffer::Pool;
use super::format::add_checksum;
use super::format::chain::{Chain, FileName};
use super::format::manifest::{Manifest, Parsed};
use super::format::part::{begin_part, encode_file, parse_file, parse_parts};
use super::format::records::Decoder;
use crate::Bytes;

/// Mends the checksum of a file, if `bytes` are long enough to have one.
pub fn resealed(bytes: &[u8]) -> Vec<u8> {
    let mut bytes = bytes[..bytes.len().saturating_sub(32)].to_vec();
    add_checksum(&mut bytes);
    bytes
}

/// The id that `bytes` have as a manifest, and the names of the objects that it lists.
///
/// # Panics
/// If it does not survive being written and read again.
pub fn manifest(bytes: &[u8]) -> Option<(String, Vec<String>)> {
    let Ok(Parsed::Plain(manifest, [a, b, c, d, ..])) = Manifest::parse(bytes) else { return None };
    let (encoded, hash) = manifest.encode();
    assert_eq!(Manifest::parse(&encoded), Ok(Parsed::Plain(manifest.clone(), hash)));
    let id = BackupId { number: manifest.number, check: u32::from_be_bytes([a, b, c, d]) };
    assert_eq!(id.to_string().parse().ok(), Some(manifest.info(id, None).id));
    Some((id.to_string(), manifest.objects().map(|object| object.name()).collect()))
}

/// How many records the `pieces` of a log hold, if each completes so many as it is paired with.
pub fn records<'a>(pieces: impl IntoIterator<Item = (u64, &'a [u8])>) -> Option<u64> {
    let (mut decoder, mut next, mut given) = (Decoder::new(0), 0, 0);
    for (count, piece) in pieces {
        next += count;
        decoder.read(piece, next, |_| given += 1).ok()?;
        assert_eq!(given, next);
    }
    decoder.finish(next).ok().map(|()| next)
}

/// The parts in `bytes`, as the archive's file `name`.
///
/// # Panics
/// If its items do not survive being written and read again.
pub fn archived_parts(name: &str, bytes: &[u8]) -> Option<Vec<u8>> {
    let name = FileName::parse(name)?;
    let parts = parse_file(name, Bytes::copy_from_slice(bytes), &Pool::default()).ok()?;
    for (_, item) in parse_parts(name, &parts).unwrap_or_default() {
        let (head, rest) = item.encode();
        let again = Bytes::from([&begin_part()[..], &head, &rest].concat());
        let alone = FileName { last: name.first, ..name };
        assert_eq!(parse_parts(alone, &again).ok(), Some(vec![(name.first, item)]));
    }
    Some(parts.to_vec())
}

/// The archive's file `name` with these parts.
pub fn archive_file(name: &str, parts: &[u8], compress: bool) -> Option<Vec<u8>> {
    Some(encode_file(FileName::parse(name)?, parts, compress, &Pool::default()).to_vec())
}

/// Follows every way through an archive with these files.
///
/// # Panics
/// If a way leaves out a part of a session, or pruning would take a file from it.
pub fn archive_names<'a>(names: impl IntoIterator<Item = &'a str>) {
    let chain = Chain::of(names.into_iter().filter_map(FileName::parse));
    for leaf in chain.leaves() {
        let Some(oldest) = chain.backwards(leaf).last() else { continue };
        let from = oldest.file.session.parent;
        let (route, unneeded) = (chain.route(from.part, leaf), chain.unneeded([from]));
        for [before, next] in route.stretches.array_windows() {
            assert!(next.first == before.last + 1 || next.first == next.file.session.start);
        }
        let is_kept = route.stretches.iter().all(|it| !unneeded.contains(&it.file));
        assert!(is_kept || route.missing.is_some() || !chain.leads(from, leaf));
    }
}

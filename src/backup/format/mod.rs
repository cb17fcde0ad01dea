//! The bytes of all that a location holds, as `docs/internals/backup-format.md` gives them. No I/O.

pub(super) mod chain;
pub(super) mod manifest;
pub(super) mod part;
pub(super) mod piece;
pub(super) mod reach;
pub(super) mod records;
pub(super) mod saved;

use cairnlog_base::internal::tagged::{Field, Invalid};

use crate::FORMAT_VERSION;
use crate::limits::journal::MAX_NAME_BYTES;

pub(super) type Magic = &'static [u8; 8];

/// Why a file cannot be read.
#[derive(Debug, PartialEq)]
pub(super) enum Unreadable {
    Damaged(&'static str),
    Newer(String),
}

impl From<Invalid> for Unreadable {
    fn from(invalid: Invalid) -> Self {
        match invalid {
            Invalid::Malformed => Self::Damaged("a field is malformed"),
            Invalid::Unknown(_) => Self::Newer(invalid.to_string()),
        }
    }
}

/// The start of a file, to which [`add_checksum`] gives the end.
pub(super) fn begin(magic: Magic) -> Vec<u8> {
    [&magic[..], &FORMAT_VERSION.to_le_bytes()].concat()
}

/// Appends the hash of `out` to it.
pub(super) fn add_checksum(out: &mut Vec<u8>) -> [u8; 32] {
    let hash = blake3::hash(out);
    out.extend_from_slice(hash.as_bytes());
    hash.into()
}

/// What lies between the two, and the hash. That is checked first, so that damage never passes for
/// a newer format.
pub(super) fn body_of(bytes: &[u8], magic: Magic) -> Result<(&[u8], [u8; 32]), Unreadable> {
    let sound = bytes.split_last_chunk().filter(|(rest, hash)| blake3::hash(rest) == **hash);
    let (rest, hash) = sound.ok_or(Unreadable::Damaged("it fails its checksum"))?;
    let rest = rest.strip_prefix(magic).and_then(<[u8]>::split_first_chunk);
    let (version, body) = rest.ok_or(Unreadable::Damaged("it is another kind of file"))?;
    match u32::from_le_bytes(*version) {
        ..=FORMAT_VERSION => Ok((body, *hash)),
        version => Err(Unreadable::Newer(format!("it has format {version}, from a newer release"))),
    }
}

fn text(bytes: &[u8]) -> Result<String, Invalid> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_BYTES);
    text.map(str::to_owned).ok_or(Invalid::Malformed)
}

fn hash(field: &mut Field<'_>) -> Result<[u8; 32], Invalid> {
    field.bytes(32)?.try_into().map_err(|_| Invalid::Malformed)
}

fn halves(id: u128) -> [u64; 2] {
    [id as u64, (id >> 64) as u64]
}

fn wide_number(field: &mut Field<'_>) -> Result<u128, Invalid> {
    Ok(u128::from(field.number()?) | u128::from(field.number()?) << 64)
}

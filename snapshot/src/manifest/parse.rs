//! Reads a manifest that nothing is known about.

use bytes::Bytes;
use cairnlog_base::FORMAT_VERSION;
use cairnlog_base::internal::tagged::{self, Field, Invalid};

use super::names::Walk;
use super::{BLOCK, COVERS, DIRECTORY, FILE, LABEL, MAGIC, METADATA, Manifest, Slot};
use crate::covers::CoversExt;
use crate::{Covers, Digest, Error, ErrorKind, Result, limits};

fn malformed(why: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, format!("the manifest {why}"))
}

fn invalid(error: Invalid) -> Error {
    match error {
        Invalid::Malformed => malformed("has a malformed field"),
        Invalid::Unknown(_) => {
            Error::new(ErrorKind::Unsupported, format!("cannot read the manifest: {error}"))
        }
    }
}

/// The fields and the hash. The hash is checked first, so that damage never passes for a newer
/// format.
fn open_envelope(bytes: &[u8]) -> Result<(&[u8], Digest)> {
    limits::check(bytes.len() as u64, limits::MAX_MANIFEST_BYTES, "bytes of manifest")?;
    let (hashed, hash) = bytes.split_last_chunk().ok_or_else(|| malformed("is cut short"))?;
    let rest = hashed.strip_prefix(MAGIC).ok_or_else(|| malformed("lacks its magic number"))?;
    if blake3::hash(hashed) != *hash {
        return Err(malformed("fails its checksum"));
    }
    let (version, fields) = rest.split_first_chunk().ok_or_else(|| malformed("is cut short"))?;
    match u32::from_le_bytes(*version) {
        1..=FORMAT_VERSION => Ok((fields, Digest::from(*hash))),
        version => {
            let message = format!("the manifest has format {version}, from a newer release");
            Err(Error::new(ErrorKind::Unsupported, message))
        }
    }
}

fn read_covers(mut field: Field<'_>) -> Result<Covers, Invalid> {
    let covers = Covers::through(field.number()?)
        .with_term(field.number()?)
        .with_processed(field.number()?)
        .with_exported(field.number()?)
        .with_last_written(field.number()?);
    let (processed_index, last_written_index) = (field.number()?, field.number()?);
    Ok(covers.with_records(field.optional_number()?, processed_index, last_written_index))
}

impl Manifest {
    /// Fails with `Unsupported`, `TooLarge` or `InvalidInput`.
    pub(crate) fn parse(bytes: Bytes) -> Result<Self> {
        let (fields, hash) = open_envelope(&bytes)?;
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - bytes.as_ptr().addr();
            start as u32..(start + part.len()) as u32
        };
        let (mut covers, mut label, mut metadata) = (None, None, None);
        let (mut directories, mut files, mut size) = (Vec::new(), Vec::new(), 0_u64);
        let mut walk = Walk::default();
        for field in tagged::fields(fields) {
            let mut field = field.map_err(invalid)?;
            match field.tag {
                COVERS if covers.is_none() => covers = Some(read_covers(field).map_err(invalid)?),
                LABEL if label.is_none() => label = Some(field.body),
                METADATA if metadata.is_none() => metadata = Some(field.body),
                COVERS | LABEL | METADATA => return Err(malformed("repeats a field")),
                DIRECTORY => {
                    walk.directory(field.body)?;
                    directories.push(place(field.body));
                }
                FILE => {
                    let len = field.number().map_err(invalid)?;
                    files.push(Slot { start: size, field: place(field.body) });
                    size = size.saturating_add(len);
                    limits::check(size, limits::MAX_DATA_BYTES, "bytes")?;
                    let sums = field.bytes(32 + len.div_ceil(BLOCK) * 4).map_err(invalid)?;
                    // No block will ever be checked against this one.
                    if len == 0 && sums != blake3::hash(b"").as_bytes() {
                        return Err(malformed("gives an empty file a wrong hash"));
                    }
                    walk.file(field.body)?;
                }
                _ => field.skip().map_err(invalid)?,
            }
            let entries = (directories.len() + files.len()) as u64;
            limits::check(entries, limits::MAX_ENTRIES, "files and directories")?;
        }
        let covers = covers.ok_or_else(|| malformed("does not say what it covers"))?;
        // A copy, or whoever keeps the metadata would keep the whole manifest.
        let metadata = metadata.unwrap_or_default();
        limits::check(
            metadata.len() as u64,
            limits::MAX_METADATA_BYTES as u64,
            "bytes of metadata",
        )?;
        let covers = covers.with_metadata(Bytes::copy_from_slice(metadata));
        covers.check()?;
        let label = label.unwrap_or_default();
        limits::check(label.len() as u64, limits::MAX_LABEL_BYTES, "bytes of label")?;
        let label =
            str::from_utf8(label).map_err(|_| malformed("has a label that is not UTF-8"))?;
        Ok(Self { label: label.to_owned(), bytes, hash, covers, size, directories, files })
    }
}

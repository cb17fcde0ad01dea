//! Writes a manifest: first the tree, and at the last moment what it covers.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use cairnlog_base::FORMAT_VERSION;
use cairnlog_base::internal::tagged;

use super::{COVERS, DIRECTORY, FILE, LABEL, MAGIC, METADATA, Manifest};
use crate::covers::CoversExt;
use crate::{Covers, Digest, Result};

/// What a manifest says of one file's contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Sums {
    pub(crate) size: u64,
    pub(crate) hash: Digest,
    pub(crate) crcs: Vec<[u8; 4]>,
}

/// A manifest that does not yet say what it covers.
pub(crate) struct Listing(Vec<u8>);

impl Listing {
    pub(crate) fn new() -> Self {
        Self([MAGIC.as_slice(), &FORMAT_VERSION.to_le_bytes()].concat())
    }

    pub(crate) fn directory(&mut self, name: &Path) {
        tagged::put(&mut self.0, DIRECTORY, &[], name.as_os_str().as_bytes());
    }

    pub(crate) fn file(&mut self, name: &Path, sums: &Sums) {
        let rest = [sums.hash.as_bytes(), sums.crcs.as_flattened(), name.as_os_str().as_bytes()];
        tagged::put(&mut self.0, FILE, &[sums.size], &rest.concat());
    }

    pub(crate) fn finish(self, covers: &Covers, label: &str) -> Result<Manifest> {
        covers.check()?;
        let mut numbers = vec![
            covers.index(),
            covers.term(),
            covers.processed(),
            covers.exported(),
            covers.last_written(),
            covers.processed_index(),
            covers.last_written_index(),
        ];
        numbers.extend(covers.position());
        let mut bytes = self.0;
        tagged::put(&mut bytes, COVERS, &numbers, &[]);
        tagged::put(&mut bytes, LABEL, &[], label.as_bytes());
        tagged::put(&mut bytes, METADATA, &[], covers.metadata());
        let hash = blake3::hash(&bytes);
        bytes.extend_from_slice(hash.as_bytes());
        bytes.shrink_to_fit();
        // Parsing it back means that nothing is written which an open would refuse.
        Manifest::parse(bytes.into())
    }
}

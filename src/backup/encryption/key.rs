//! The user's key, and the file that it is kept in.

use std::io::{Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::{fmt, fs};

use cairnlog_base::internal::IoContext;

use super::cipher::{self, Cipher};
use crate::{Error, ErrorKind, Result};

/// More than a key file has, even with a byte order mark and blank lines.
const LONGEST_FILE: u64 = 1024;

/// The secret that opens an [encrypted](crate::backup::Backups::key) location. It is never printed.
#[derive(Clone)]
pub struct Key(pub(in crate::backup) Cipher);

impl Key {
    /// The key with these 256 bits, which must be random: a password will not do.
    pub fn from_bytes(bytes: [u8; 32]) -> Self {
        Self(Cipher::new(bytes))
    }

    /// Makes a random key, and writes it durably to a new file that only its owner can read. A file
    /// that exists is never replaced. Blocks.
    pub fn generate_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, bytes) = (path.as_ref(), cipher::random()?);
        let mut options = fs::OpenOptions::new();
        let mut file =
            options.write(true).create_new(true).mode(0o600).open(path).at("create", path)?;
        let dir = path.parent().filter(|dir| *dir != Path::new("")).unwrap_or(Path::new("."));
        writeln!(file, "{}", blake3::Hash::from(bytes).to_hex())
            .and_then(|()| file.sync_all())
            .and_then(|()| fs::File::open(dir)?.sync_all())
            .inspect_err(|_| _ = fs::remove_file(path))
            .at("write", path)?;
        Ok(Self::from_bytes(bytes))
    }

    /// Reads a file of 64 hexadecimal digits. It warns if every user can read that. Blocks.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let (path, mut bytes) = (path.as_ref(), Vec::new());
        let file = fs::File::open(path).at("open the key file", path)?;
        (&file).take(LONGEST_FILE).read_to_end(&mut bytes).at("read the key file", path)?;
        let digits = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
        // The parser's own error would repeat a byte of the file.
        let key = blake3::Hash::from_hex(digits).map_err(|_| {
            let path = path.display();
            let message =
                format!("{path} is no key file: it must hold 64 hexadecimal digits, as UTF-8");
            Error::new(ErrorKind::InvalidInput, message)
        })?;
        if file.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o004 != 0) {
            tracing::warn!(path = %path.display(), "every user can read the key file");
        }
        Ok(Self::from_bytes(key.into()))
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Key")
    }
}

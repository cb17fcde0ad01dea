//! Authenticated encryption of a location's files.
//!
//! Each file has a key of its own, which HKDF-SHA256 derives from the location's key and 256 random
//! bits, and is one AES-256-GCM message under that key. So no key is used twice, and no counter
//! has to survive a crash or a restore. The file's name is authenticated with it.

use std::fmt;

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce};
use ring::hkdf::{HKDF_SHA256, Salt};
use ring::rand::{SecureRandom, SystemRandom};

use crate::backup::buffer::Buffer;
use crate::{Error, ErrorKind, Result};

const SALT: usize = 32;
const TAG: usize = 16;

pub(in crate::backup) fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    let filled = SystemRandom::new().fill(&mut bytes);
    filled.map_err(|_| Error::new(ErrorKind::Io, "the system gives no random numbers"))?;
    Ok(bytes)
}

#[derive(Clone)]
pub(in crate::backup) struct Cipher {
    secret: [u8; 32],
    of_contents: [u8; 32],
    of_names: [u8; 32],
}

impl Cipher {
    /// What encryption adds to a file's length.
    pub(in crate::backup) const OVERHEAD: u64 = (TAG + SALT) as u64;

    pub(in crate::backup) fn new(secret: [u8; 32]) -> Self {
        let of_contents = blake3::derive_key("cairnlog backup contents", &secret);
        Self { secret, of_contents, of_names: blake3::derive_key("cairnlog backup names", &secret) }
    }

    pub(in crate::backup) fn secret(&self) -> &[u8; 32] {
        &self.secret
    }

    /// A hash that tells nothing of `bytes` without the key.
    pub(in crate::backup) fn hash(&self, bytes: &[u8]) -> [u8; 32] {
        blake3::keyed_hash(&self.of_names, bytes).into()
    }

    fn key_of_file(&self, salt: &[u8]) -> (LessSafeKey, Nonce) {
        let extracted = Salt::new(HKDF_SHA256, salt).extract(&self.of_contents);
        let key = extracted.expand(&[], &AES_256_GCM).expect("one key is within HKDF's limit");
        (LessSafeKey::new(key.into()), Nonce::assume_unique_for_key([0; 12]))
    }

    pub(in crate::backup) fn encrypt(&self, name: &str, bytes: &mut Buffer) -> Result<()> {
        let salt = random::<SALT>()?;
        let (key, nonce) = self.key_of_file(&salt);
        let tag = key.seal_in_place_separate_tag(nonce, Aad::from(name), bytes);
        bytes.push(tag.expect("no file is near the cipher's limit of 64 GiB").as_ref());
        bytes.push(&salt);
        Ok(())
    }

    /// Gives nothing unless `bytes` were encrypted with this key, under this name.
    pub(in crate::backup) fn decrypt(&self, name: &str, mut bytes: Buffer) -> Option<Buffer> {
        let (message, salt) = bytes.split_last_chunk_mut::<SALT>()?;
        let (key, nonce) = self.key_of_file(salt);
        let len = key.open_in_place(nonce, Aad::from(name), message).ok()?.len();
        bytes.truncate(len);
        Some(bytes)
    }
}

/// Not derived, so that no key can be printed.
impl fmt::Debug for Cipher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Cipher")
    }
}

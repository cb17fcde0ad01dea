//! Stands in for the cipher in a build without the feature `encryption`, where there can be none.

use crate::Result;
use crate::backup::buffer::Buffer;

#[derive(Clone, Debug)]
pub(in crate::backup) enum Cipher {}

impl Cipher {
    pub(in crate::backup) const OVERHEAD: u64 = 0;

    pub(in crate::backup) fn hash(&self, _: &[u8]) -> [u8; 32] {
        match *self {}
    }

    pub(in crate::backup) fn encrypt(&self, _: &str, _: &mut Buffer) -> Result<()> {
        match *self {}
    }

    pub(in crate::backup) fn decrypt(&self, _: &str, _: Buffer) -> Option<Buffer> {
        match *self {}
    }
}

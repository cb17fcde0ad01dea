//! The user's key, the location's own, and the cipher.

#[cfg(not(feature = "encryption"))]
mod absent;
#[cfg(feature = "encryption")]
mod cipher;
#[cfg(feature = "encryption")]
pub(super) mod envelope;
#[cfg(feature = "encryption")]
pub(super) mod key;

#[cfg(not(feature = "encryption"))]
pub(super) use absent::Cipher;
#[cfg(feature = "encryption")]
pub(super) use cipher::Cipher;

//! Tagged, length-prefixed fields: the extensible part of every format.
//!
//! A field is a 16-bit tag, a 32-bit length and a body, all little-endian. A reader skips a tag
//! that it does not know, unless the tag has the [`REQUIRED`] bit.

use std::fmt;

use zerocopy::little_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

/// The tag bit that says: refuse the whole, unless you understand this field.
pub const REQUIRED: u16 = 0x8000;

/// The bytes that a field takes besides its body.
pub const OVERHEAD: usize = size_of::<Head>();

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
struct Head {
    tag: U16,
    len: U32,
}

/// Why fields could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Invalid {
    /// They break the format.
    Malformed,
    /// They hold this required tag, from a newer release.
    Unknown(u16),
}

impl fmt::Display for Invalid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Malformed => f.write_str("a field is malformed"),
            Self::Unknown(tag) => write!(f, "it needs field {tag:#06x}, from a newer release"),
        }
    }
}

/// Appends a field whose body is `numbers`, 64 bits each, followed by `bytes`.
///
/// # Panics
/// If the body has 4 GiB or more.
#[inline]
pub fn put(out: &mut Vec<u8>, tag: u16, numbers: &[u64], bytes: &[u8]) {
    let len = u32::try_from(numbers.len() * 8 + bytes.len()).expect("callers bound their fields");
    out.extend_from_slice(Head { tag: tag.into(), len: len.into() }.as_bytes());
    for number in numbers {
        out.extend_from_slice(&number.to_le_bytes());
    }
    out.extend_from_slice(bytes);
}

/// The fields in `bytes`. After an error there are no more.
pub fn fields(mut bytes: &[u8]) -> impl Iterator<Item = Result<Field<'_>, Invalid>> {
    std::iter::from_fn(move || {
        let all = std::mem::take(&mut bytes);
        if all.is_empty() {
            return None;
        }
        let field = Head::ref_from_prefix(all).ok().and_then(|(head, rest)| {
            let (body, rest) = rest.split_at_checked(head.len.get() as usize)?;
            bytes = rest;
            Some(Field { tag: head.tag.get(), body })
        });
        Some(field.ok_or(Invalid::Malformed))
    })
}

/// One field, read from the front.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// Its tag, with the [`REQUIRED`] bit.
    pub tag: u16,
    /// What has not been read of its body.
    pub body: &'a [u8],
}

impl<'a> Field<'a> {
    /// Takes the next number.
    #[inline]
    pub fn number(&mut self) -> Result<u64, Invalid> {
        let (number, rest) = U64::read_from_prefix(self.body).map_err(|_| Invalid::Malformed)?;
        self.body = rest;
        Ok(number.get())
    }

    /// Takes the next number, unless the body has ended.
    pub fn optional_number(&mut self) -> Result<Option<u64>, Invalid> {
        if self.body.is_empty() { Ok(None) } else { self.number().map(Some) }
    }

    /// Takes the next `len` bytes.
    pub fn bytes(&mut self, len: u64) -> Result<&'a [u8], Invalid> {
        let len = usize::try_from(len).map_err(|_| Invalid::Malformed)?;
        let (bytes, rest) = self.body.split_at_checked(len).ok_or(Invalid::Malformed)?;
        self.body = rest;
        Ok(bytes)
    }

    /// Passes over a field that the reader does not know, if it may.
    pub fn skip(self) -> Result<(), Invalid> {
        if self.tag & REQUIRED == 0 { Ok(()) } else { Err(Invalid::Unknown(self.tag)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_optional_tags_can_be_skipped() {
        let mut bytes = Vec::new();
        put(&mut bytes, 7, &[1], b"x");
        put(&mut bytes, REQUIRED | 7, &[], b"");
        let skipped: Vec<_> = fields(&bytes).map(|field| field?.skip()).collect();
        assert_eq!(skipped, [Ok(()), Err(Invalid::Unknown(0x8007))]);
    }

    #[test]
    fn a_cut_field_is_malformed() {
        let mut bytes = Vec::new();
        put(&mut bytes, 7, &[1], b"x");
        for len in 1..bytes.len() {
            let errors: Vec<_> = fields(&bytes[..len]).map(Result::err).collect();
            assert_eq!(errors, [Some(Invalid::Malformed)]);
        }
    }
}

//! The named values of a shared journal. Each is one tagged field.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};

use super::{MemberId, SetId, is_member_name};
use crate::format::{Flaw, op};

const SET: u16 = REQUIRED | 0x411;
const CATALOGUE: u16 = REQUIRED | 0x412;
const REMOVAL: u16 = REQUIRED | 0x413;
const PASSAGE: u16 = REQUIRED | 0x414;

fn encode(tag: u16, numbers: &[u64], bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    tagged::put(&mut out, tag, numbers, bytes);
    out
}

/// The field that has one of `tags`.
fn find<'a>(bytes: &'a [u8], tags: &[u16]) -> Result<Field<'a>, Invalid> {
    let mut found = Err(Invalid::Malformed);
    for field in tagged::fields(bytes) {
        match field? {
            field if tags.contains(&field.tag) => found = Ok(field),
            other => other.skip()?,
        }
    }
    found
}

fn member_id(field: &mut Field<'_>) -> Result<MemberId, Invalid> {
    let id = MemberId(field.number()?);
    (MemberId(1)..MemberId::MAX).contains(&id).then_some(id).ok_or(Invalid::Malformed)
}

impl SetId {
    pub(crate) const NAME: &str = "set";

    pub(crate) fn encode(self) -> Vec<u8> {
        encode(SET, &[self.0 as u64, (self.0 >> 64) as u64], &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let mut field = find(bytes, &[SET])?;
        Ok(Self(u128::from(field.number()?) | u128::from(field.number()?) << 64))
    }
}

/// Where the newest catalogue lies in the shared journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Catalogue {
    /// It stands for all records before this one, and those from here on are replayed.
    pub(crate) cut: u64,
    /// Its entries and carried changes are among these records.
    pub(crate) indexes: Range<u64>,
    pub(crate) members: u64,
    pub(crate) next_id: MemberId,
}

impl Catalogue {
    pub(crate) const NAME: &str = "catalogue";

    /// That of a set without members, whose shared journal starts at `index`.
    pub(crate) fn empty(index: u64) -> Self {
        Self { cut: index, indexes: index..index, members: 0, next_id: MemberId(1) }
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        let Self { cut, indexes: Range { start, end }, members, next_id } = *self;
        encode(CATALOGUE, &[cut, start, end, members, next_id.0], &[])
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let mut field = find(bytes, &[CATALOGUE])?;
        let (cut, indexes) = (field.number()?, field.number()?..field.number()?);
        if !(cut..=indexes.end).contains(&indexes.start) {
            return Err(Flaw::Senseless("the catalogue's bounds contradict each other"));
        }
        Ok(Self { cut, indexes, members: field.number()?, next_id: member_id(&mut field)? })
    }
}

/// A change to a member's directory that has been begun, and that an open must finish.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Transit {
    /// The member is gone, and its directory must go.
    Removal { name: String },
    /// A lone journal is coming in, or a member is going out. If a lone journal is found there, it
    /// becomes the member `id`. `outside` is the directory that it comes from or goes into.
    Passage { name: String, id: MemberId, outside: PathBuf },
}

impl Transit {
    pub(crate) const NAME: &str = "transit";

    pub(crate) fn name(&self) -> &str {
        let (Self::Removal { name } | Self::Passage { name, .. }) = self;
        name
    }

    pub(crate) fn encode(&self) -> Vec<u8> {
        match self {
            Self::Removal { name } => encode(REMOVAL, &[], name.as_bytes()),
            Self::Passage { name, id, outside } => encode(
                PASSAGE,
                &[id.0, name.len() as u64],
                &[name.as_bytes(), outside.as_os_str().as_bytes()].concat(),
            ),
        }
    }

    pub(crate) fn decode(bytes: &[u8]) -> Result<Self, Flaw> {
        let mut field = find(bytes, &[REMOVAL, PASSAGE])?;
        let name =
            |bytes| op::text(bytes).ok().filter(|it| is_member_name(it)).ok_or(Invalid::Malformed);
        if field.tag == REMOVAL {
            return Ok(Self::Removal { name: name(field.body)? });
        }
        let (id, len) = (member_id(&mut field)?, field.number()?);
        let name = name(field.bytes(len)?)?;
        Ok(Self::Passage { name, id, outside: OsStr::from_bytes(field.body).into() })
    }
}

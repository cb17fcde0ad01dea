//! What the files of the archive hold.
//!
//! A *round* takes its stores from one consistent cut to the next. It has one part or several, and
//! counts only once its last item, the cut, is there.

use std::sync::Arc;

use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};

use super::chain::FileName;
use super::manifest::{put_member, take_member};
use super::saved::Saved;
use super::{Magic, Unreadable, begin, body_of, piece, text};
use crate::Bytes;
use crate::backup::PIECE;
use crate::backup::buffer::{Buffer, Pool};

/// The most that the parts of one file take: a full piece of a log, and the fields around it.
pub(crate) const MAX_PARTS_BYTES: usize = PIECE + 1024;
pub(crate) const MAX_FILE_BYTES: u64 = MAX_PARTS_BYTES as u64 + 1024;

const MAGIC: Magic = b"CAIRNARC";
const PART: u16 = REQUIRED | 0x21;
const REMOVED: u16 = REQUIRED | 0x22;
const ADDED: u16 = REQUIRED | 0x23;
const RECORDS: u16 = REQUIRED | 0x24;
const STORE: u16 = REQUIRED | 0x25;
const CUT: u16 = REQUIRED | 0x26;

/// The end of a round. Times are as a record stores them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Cut {
    pub(crate) time: i64,
    /// Among the times of the round's records. Without any, `earliest` is the higher.
    pub(crate) earliest: i64,
    pub(crate) latest: i64,
    /// Whether each store was [steady](super::reach::Reach::is_steady), and none was removed.
    pub(crate) is_steady: bool,
    /// As in a [manifest](super::manifest::Manifest::sequence).
    pub(crate) sequence: u64,
}

/// Each but the cut has the name of its store.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Item {
    /// A member is gone. A later one may have its name.
    Removed(String),
    /// A new member, before its first record.
    Added(String, Arc<Saved>),
    /// A piece of a store's new records, which begin at `first`. `next` is the first that the
    /// piece does not complete.
    Records {
        name: String,
        first: u64,
        next: u64,
        piece: Bytes,
    },
    /// A store that has changed, as it is at the cut of that time. Its indexes are those of the new
    /// records.
    Store(String, i64, Arc<Saved>),
    Cut(Cut),
}

impl Item {
    pub(crate) fn name(&self) -> Option<&str> {
        match self {
            Self::Removed(name)
            | Self::Added(name, _)
            | Self::Records { name, .. }
            | Self::Store(name, ..) => Some(name),
            Self::Cut(_) => None,
        }
    }

    /// Gives its start, and the rest.
    pub(crate) fn encode(&self) -> (Vec<u8>, Bytes) {
        let mut out = Vec::new();
        match self {
            Self::Removed(name) => tagged::put(&mut out, REMOVED, &[], name.as_bytes()),
            Self::Added(name, saved) => put_member(&mut out, ADDED, &[], name, saved),
            Self::Records { name, first, next, piece } => {
                let numbers = [*first, *next, name.len() as u64];
                tagged::put(&mut out, RECORDS, &numbers, name.as_bytes());
                // The field's length, which follows its tag, counts the piece too.
                let len = (out.len() - 6 + piece.len()) as u32;
                out[2..6].copy_from_slice(&len.to_le_bytes());
                return (out, piece.clone());
            }
            Self::Store(name, time, saved) => {
                put_member(&mut out, STORE, &[*time as u64], name, saved);
            }
            &Self::Cut(Cut { time, earliest, latest, is_steady, sequence }) => {
                let numbers =
                    [time as u64, earliest as u64, latest as u64, is_steady.into(), sequence];
                tagged::put(&mut out, CUT, &numbers, &[]);
            }
        }
        (out, Bytes::new())
    }

    fn parse(mut field: Field<'_>, within: &Bytes) -> Result<Option<Self>, Invalid> {
        let store = |field| {
            let (name, saved) = take_member(field)?;
            let is_bare = saved.reach.is_some() && saved.pieces().next().is_none();
            is_bare.then(|| (name, Arc::new(saved))).ok_or(Invalid::Malformed)
        };
        Ok(Some(match field.tag {
            REMOVED => Self::Removed(text(field.body)?),
            ADDED => match store(field)? {
                (name, saved) if saved.is_whole() => Self::Added(name, saved),
                _ => return Err(Invalid::Malformed),
            },
            RECORDS => {
                let (first, next, len) = (field.number()?, field.number()?, field.number()?);
                let name = text(field.bytes(len)?)?;
                Self::Records { name, first, next, piece: within.slice_ref(field.body) }
            }
            STORE => {
                let time = field.number()? as i64;
                store(field).map(|(name, saved)| Self::Store(name, time, saved))?
            }
            CUT => {
                let mut time = || field.number().map(|it| it as i64);
                let (time, earliest, latest) = (time()?, time()?, time()?);
                let (is_steady, sequence) = (field.number()? != 0, field.number()?);
                Self::Cut(Cut { time, earliest, latest, is_steady, sequence })
            }
            _ => return field.skip().map(|()| None),
        }))
    }
}

/// The start of a part, which its encoded items follow.
pub(crate) fn begin_part() -> Vec<u8> {
    let mut out = Vec::new();
    tagged::put(&mut out, PART, &[], &[]);
    out
}

/// Keeps a file from passing for another.
fn binding(name: FileName) -> [u8; 32] {
    blake3::hash(name.to_string().as_bytes()).into()
}

pub(crate) fn encode_file(name: FileName, parts: &[u8], compress: bool, pool: &Pool) -> Buffer {
    let compressed = compress.then(|| piece::compress(parts, pool)).flatten();
    let mut out = pool.copy(&begin(MAGIC));
    out.push(&binding(name));
    out.push(&(parts.len() as u64).to_le_bytes());
    out.push(compressed.as_deref().unwrap_or(parts));
    let hash = blake3::hash(&out);
    out.push(hash.as_bytes());
    out
}

/// The parts in a file.
pub(crate) fn parse_file(name: FileName, bytes: Bytes, pool: &Pool) -> Result<Bytes, Unreadable> {
    let body = body_of(&bytes, MAGIC)?.0.strip_prefix(&binding(name));
    let body = body.ok_or(Unreadable::Damaged("it belongs under another name"))?;
    let (len, stored) = body.split_first_chunk().ok_or(Invalid::Malformed)?;
    match u64::from_le_bytes(*len) {
        len if len > MAX_PARTS_BYTES as u64 => Err(Invalid::Malformed.into()),
        len if len == stored.len() as u64 => Ok(bytes.slice_ref(stored)),
        len => piece::decompress(stored, len as usize, pool).map(Bytes::from_owner),
    }
}

/// Each item after the number of its part.
pub(crate) fn parse_parts(name: FileName, parts: &Bytes) -> Result<Vec<(u64, Item)>, Invalid> {
    let (mut items, mut part, mut is_cut) = (Vec::new(), name.first - 1, true);
    for field in tagged::fields(parts) {
        match field? {
            Field { tag: PART, .. } if part < name.last => (part, is_cut) = (part + 1, false),
            field if field.tag == PART || is_cut => return Err(Invalid::Malformed),
            field => {
                is_cut = field.tag == CUT;
                items.extend(Item::parse(field, parts)?.map(|item| (part, item)));
            }
        }
    }
    if part == name.last { Ok(items) } else { Err(Invalid::Malformed) }
}

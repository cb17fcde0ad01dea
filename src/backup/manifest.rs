//! The manifest of a backup: all that it holds besides its objects, and which those are. No I/O.

use std::ops::Range;
use std::time::{Duration, SystemTime};

use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};

use super::{BackupId, BackupInfo, PIECE};
use crate::limits::journal::{MAX_HOLDS, MAX_NAME_BYTES};
use crate::{Base, Bytes, CommitBy, Digest, FORMAT_VERSION, SnapshotId};

/// Enough for a store of 40 TiB.
pub(super) const MAX_BYTES: u64 = 1 << 30;

const MAGIC: &[u8; 8] = b"CAIRNBAK";
const HEAD: u16 = REQUIRED | 1;
const BASE: u16 = REQUIRED | 2;
const CHECKPOINT: u16 = REQUIRED | 3;
const VALUE: u16 = REQUIRED | 4;
const HOLD: u16 = REQUIRED | 5;
const SNAPSHOT: u16 = REQUIRED | 6;
const SNAPSHOT_PIECE: u16 = REQUIRED | 7;
const LOG_PIECE: u16 = REQUIRED | 8;
const TIMES: u16 = REQUIRED | 9;
const STATELESS: u16 = REQUIRED | 10;

/// Stored bytes, named by their hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Object {
    pub(super) hash: [u8; 32],
    pub(super) len: u64,
}

impl Object {
    pub(super) fn of(bytes: &[u8]) -> Self {
        Self { hash: blake3::hash(bytes).into(), len: bytes.len() as u64 }
    }

    /// Nothing, if `name` is not that of an object.
    pub(super) fn named(name: &str, len: u64) -> Option<Self> {
        let object = Self { hash: blake3::Hash::from_hex(name).ok()?.into(), len };
        (object.name() == name).then_some(object)
    }

    pub(super) fn name(&self) -> String {
        Digest::from(self.hash).to_string()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SavedSnapshot {
    pub(super) id: SnapshotId,
    pub(super) hash: Digest,
    pub(super) manifest_len: u64,
    /// Each after what tells, without reading, that a piece of a later snapshot is the same.
    pub(super) pieces: Vec<([u8; 32], Object)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct SavedHold {
    pub(super) name: String,
    pub(super) from: u64,
    pub(super) broken: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Manifest {
    pub(super) number: u64,
    /// Seconds since 1970.
    pub(super) created: u64,
    pub(super) label: String,
    pub(super) commit_by: CommitBy,
    pub(super) stateless: bool,
    /// Whether the log's pieces have any, which the first release cannot read.
    pub(super) has_times: bool,
    pub(super) indexes: Range<u64>,
    pub(super) commit_end: u64,
    pub(super) base: Option<Base>,
    pub(super) checkpoint: Option<u64>,
    pub(super) values: Vec<(String, Bytes)>,
    pub(super) holds: Vec<SavedHold>,
    pub(super) snapshot: Option<SavedSnapshot>,
    /// Each after the index of the first record that it does not complete.
    pub(super) log: Vec<(u64, Object)>,
}

/// Why a manifest cannot be read.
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

impl Manifest {
    pub(super) fn objects(&self) -> impl Iterator<Item = Object> {
        let of_snapshot = self.snapshot.iter().flat_map(|snapshot| &snapshot.pieces);
        of_snapshot.map(|piece| piece.1).chain(self.log.iter().map(|piece| piece.1))
    }

    pub(super) fn size(&self) -> u64 {
        self.objects().map(|object| object.len).sum()
    }

    pub(super) fn info(&self, id: BackupId) -> BackupInfo {
        let created = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.created));
        BackupInfo {
            id,
            created: created.unwrap_or(SystemTime::UNIX_EPOCH),
            label: self.label.clone(),
            checkpoint: self.checkpoint,
            snapshot: self.snapshot.as_ref().map(|snapshot| snapshot.id),
            indexes: self.indexes.clone(),
            size: self.size(),
        }
    }

    pub(super) fn encode(&self) -> (BackupId, Vec<u8>) {
        let mut out = [&MAGIC[..], &FORMAT_VERSION.to_le_bytes()].concat();
        let mut put =
            |tag, numbers: &[u64], bytes: &[u8]| tagged::put(&mut out, tag, numbers, bytes);
        let (by_caller, Range { start, end }) = (self.commit_by == CommitBy::Caller, &self.indexes);
        let head = [self.number, self.created, by_caller.into(), *start, *end, self.commit_end];
        put(HEAD, &head, self.label.as_bytes());
        if let Some(Base { term, position, .. }) = self.base {
            put(BASE, &Vec::from_iter([term].into_iter().chain(position)), &[]);
        }
        if let Some(position) = self.checkpoint {
            put(CHECKPOINT, &[position], &[]);
        }
        for (name, value) in &self.values {
            put(VALUE, &[name.len() as u64], &[name.as_bytes(), value].concat());
        }
        for hold in &self.holds {
            put(HOLD, &[hold.from, hold.broken.into()], hold.name.as_bytes());
        }
        if let Some(SavedSnapshot { id, hash, manifest_len, pieces }) = &self.snapshot {
            put(SNAPSHOT, &[*manifest_len], &[hash.as_bytes(), id.to_string().as_bytes()].concat());
            for (source, object) in pieces {
                put(SNAPSHOT_PIECE, &[object.len], [object.hash, *source].as_flattened());
            }
        }
        for (next, object) in &self.log {
            put(LOG_PIECE, &[*next, object.len], &object.hash);
        }
        for (tag, is) in [(TIMES, self.has_times), (STATELESS, self.stateless)] {
            if is {
                put(tag, &[], &[]);
            }
        }
        let hash = seal(&mut out);
        (self.id(&hash), out)
    }

    fn id(&self, hash: &[u8; 32]) -> BackupId {
        let [a, b, c, d, ..] = *hash;
        BackupId { number: self.number, check: u32::from_be_bytes([a, b, c, d]) }
    }

    /// The hash is checked first, so that damage never passes for a newer format.
    pub(super) fn parse(bytes: &[u8]) -> Result<(BackupId, Self), Unreadable> {
        let sound = bytes.split_last_chunk().filter(|(rest, hash)| blake3::hash(rest) == **hash);
        let (rest, hash) = sound.ok_or(Unreadable::Damaged("it fails its checksum"))?;
        let rest = rest.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk);
        let (version, fields) = rest.ok_or(Unreadable::Damaged("it is no backup's manifest"))?;
        let version = u32::from_le_bytes(*version);
        if version > FORMAT_VERSION {
            return Err(Unreadable::Newer(format!(
                "it has format {version}, from a newer release"
            )));
        }
        let mut fields = tagged::fields(fields);
        let mut manifest = Self::from_head(fields.next().ok_or(Invalid::Malformed)??)?;
        fields.try_for_each(|field| manifest.take(field?))?;
        if !manifest.makes_sense() {
            return Err(Unreadable::Damaged("it contradicts itself"));
        }
        Ok((manifest.id(hash), manifest))
    }

    fn from_head(mut field: Field<'_>) -> Result<Self, Invalid> {
        if field.tag != HEAD {
            return Err(Invalid::Malformed);
        }
        Ok(Self {
            number: field.number()?,
            created: field.number()?,
            commit_by: if field.number()? == 0 { CommitBy::Journal } else { CommitBy::Caller },
            indexes: field.number()?..field.number()?,
            commit_end: field.number()?,
            label: text(field.body)?,
            ..Self::default()
        })
    }

    fn take(&mut self, mut field: Field<'_>) -> Result<(), Invalid> {
        let f = &mut field;
        match (f.tag, &mut self.snapshot) {
            (BASE, _) if self.base.is_none() => {
                let index = self.indexes.start.checked_sub(1).ok_or(Invalid::Malformed)?;
                self.base = Some(Base::new(index, f.number()?).with_position(f.optional_number()?));
            }
            (CHECKPOINT, _) if self.checkpoint.is_none() => self.checkpoint = Some(f.number()?),
            (VALUE, _) => {
                let len = f.number()?;
                self.values.push((text(f.bytes(len)?)?, Bytes::copy_from_slice(f.body)));
            }
            (HOLD, _) if self.holds.len() < MAX_HOLDS => {
                let (from, broken) = (f.number()?, f.number()? != 0);
                self.holds.push(SavedHold { name: text(f.body)?, from, broken });
            }
            (SNAPSHOT, None) => {
                let (manifest_len, hash) = (f.number()?, hash(f)?.into());
                let id = text(f.body)?.parse().map_err(|_| Invalid::Malformed)?;
                self.snapshot = Some(SavedSnapshot { id, hash, manifest_len, pieces: Vec::new() });
            }
            (SNAPSHOT_PIECE, Some(snapshot)) => {
                let object = object(f)?;
                snapshot.pieces.push((hash(f)?, object));
            }
            (LOG_PIECE, _) => self.log.push((f.number()?, object(f)?)),
            (TIMES, _) => self.has_times = true,
            (STATELESS, _) => self.stateless = true,
            (HEAD..=LOG_PIECE, _) => return Err(Invalid::Malformed),
            _ => field.skip()?,
        }
        Ok(())
    }

    fn makes_sense(&self) -> bool {
        let Range { start, end } = self.indexes;
        let ends = || [start].into_iter().chain(self.log.iter().map(|piece| piece.0));
        let manifest_ends_a_piece = |snapshot: &SavedSnapshot| {
            let mut offset = 0;
            snapshot.pieces.iter().any(|(_, object)| {
                offset += object.len;
                offset == snapshot.manifest_len
            })
        };
        (start..=end).contains(&self.commit_end)
            && ends().is_sorted()
            && ends().next_back() == Some(end)
            && self.holds.iter().all(|hold| hold.broken || (start..=end).contains(&hold.from))
            && self
                .snapshot
                .as_ref()
                .map_or(self.base.is_none() || self.stateless, manifest_ends_a_piece)
    }
}

/// Appends the hash of `out` to it.
pub(super) fn seal(out: &mut Vec<u8>) -> [u8; 32] {
    let hash = blake3::hash(out);
    out.extend_from_slice(hash.as_bytes());
    hash.into()
}

fn text(bytes: &[u8]) -> Result<String, Invalid> {
    let text = str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_NAME_BYTES);
    text.map(str::to_owned).ok_or(Invalid::Malformed)
}

fn hash(field: &mut Field<'_>) -> Result<[u8; 32], Invalid> {
    field.bytes(32)?.try_into().map_err(|_| Invalid::Malformed)
}

fn object(field: &mut Field<'_>) -> Result<Object, Invalid> {
    let (len, hash) = (field.number()?, hash(field)?);
    (1..=PIECE as u64).contains(&len).then_some(Object { hash, len }).ok_or(Invalid::Malformed)
}

//! One store as a backup has it: all that it holds besides its objects, and which those are.

use std::ops::Range;

use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};

use super::piece::{Object, Piece};
use super::reach::Reach;
use super::records::Values;
use super::{hash, text};
use crate::backup::PIECE;
use crate::limits::journal::MAX_HOLDS;
use crate::{Base, Bytes, CommitBy, Digest, SnapshotId};

const HEAD: u16 = REQUIRED | 1;
const BASE: u16 = REQUIRED | 2;
const CHECKPOINT: u16 = REQUIRED | 3;
const VALUE: u16 = REQUIRED | 4;
const HOLD: u16 = REQUIRED | 5;
const SNAPSHOT: u16 = REQUIRED | 6;
const SNAPSHOT_PIECE: u16 = REQUIRED | 7;
const LOG_PIECE: u16 = REQUIRED | 8;
/// Written where a log had times. Backups with a reach have no need of it.
const TIMES: u16 = REQUIRED | 9;
const STATELESS: u16 = REQUIRED | 10;
const REACH: u16 = REQUIRED | 11;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SavedSnapshot {
    pub(crate) id: SnapshotId,
    pub(crate) hash: Digest,
    pub(crate) manifest_len: u64,
    /// Each after what tells, without reading, that a piece of a later snapshot is the same.
    pub(crate) pieces: Vec<([u8; 32], Piece)>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct SavedHold {
    pub(crate) name: String,
    pub(crate) from: u64,
    pub(crate) broken: bool,
}

impl SavedHold {
    /// What becomes of it in a log of only `indexes`.
    pub(crate) fn within(self, indexes: &Range<u64>) -> Self {
        let broken = self.broken || self.from < indexes.start;
        Self { from: self.from.min(indexes.end), broken, ..self }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Saved {
    pub(crate) label: String,
    pub(crate) commit_by: CommitBy,
    pub(crate) stateless: bool,
    pub(crate) indexes: Range<u64>,
    pub(crate) commit_end: u64,
    pub(crate) base: Option<Base>,
    pub(crate) checkpoint: Option<u64>,
    /// As they are at the end.
    pub(crate) values: Values,
    pub(crate) holds: Vec<SavedHold>,
    pub(crate) snapshot: Option<SavedSnapshot>,
    /// Each after the index of the first record that it does not complete.
    pub(crate) log: Vec<(u64, Piece)>,
    /// Absent from earlier releases' backups, whose logs have no values.
    pub(crate) reach: Option<Reach>,
}

impl Saved {
    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece> {
        let of_snapshot = self.snapshot.iter().flat_map(|snapshot| &snapshot.pieces);
        of_snapshot.map(|piece| piece.1).chain(self.log.iter().map(|piece| piece.1))
    }

    pub(crate) fn size(&self) -> u64 {
        self.pieces().map(|piece| piece.len).sum()
    }

    /// The same without what only a restore from it needs.
    pub(crate) fn bare(&self) -> Self {
        let Self { commit_by, stateless, commit_end, base, checkpoint, reach, .. } = *self;
        let (label, indexes) = (self.label.clone(), self.indexes.clone());
        let (values, holds, snapshot, log) =
            (self.values.clone(), self.holds.clone(), None, vec![]);
        Self {
            label,
            commit_by,
            stateless,
            indexes,
            commit_end,
            base,
            checkpoint,
            values,
            holds,
            snapshot,
            log,
            reach,
        }
    }

    /// Its head starts with `leading`, which only a manifest's own has a use for.
    pub(super) fn put(&self, out: &mut Vec<u8>, leading: [u64; 2]) {
        let mut put = |tag, numbers: &[u64], bytes: &[u8]| tagged::put(out, tag, numbers, bytes);
        let (by_caller, Range { start, end }) = (self.commit_by == CommitBy::Caller, &self.indexes);
        let head = [leading[0], leading[1], by_caller.into(), *start, *end, self.commit_end];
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
            for (source, piece) in pieces {
                put(SNAPSHOT_PIECE, &[], &piece_bytes(piece, source));
            }
        }
        for (next, piece) in &self.log {
            put(LOG_PIECE, &[*next], &piece_bytes(piece, &[]));
        }
        if self.stateless {
            put(STATELESS, &[], &[]);
        }
        if let Some(reach) = &self.reach {
            put(REACH, &reach.numbers(), &[]);
        }
    }

    /// The reverse. `other` gets the fields that are not a store's.
    pub(super) fn parse<'a>(
        bytes: &'a [u8],
        mut other: impl FnMut(Field<'a>) -> Result<(), Invalid>,
    ) -> Result<(Self, [u64; 2]), Invalid> {
        let mut fields = tagged::fields(bytes);
        let mut head = fields.next().ok_or(Invalid::Malformed)??;
        if head.tag != HEAD {
            return Err(Invalid::Malformed);
        }
        let leading = [head.number()?, head.number()?];
        let mut saved = Self {
            commit_by: if head.number()? == 0 { CommitBy::Journal } else { CommitBy::Caller },
            indexes: head.number()?..head.number()?,
            commit_end: head.number()?,
            label: text(head.body)?,
            ..Self::default()
        };
        for field in fields {
            match field? {
                field @ Field { tag: HEAD..=REACH, .. } => saved.take(field)?,
                field => other(field)?,
            }
        }
        let Range { start, end } = saved.indexes;
        let is_ordered = start <= end && saved.reach.is_none_or(|it| it.last.end == end);
        is_ordered.then_some((saved, leading)).ok_or(Invalid::Malformed)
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
                self.values.insert(text(f.bytes(len)?)?, Bytes::copy_from_slice(f.body));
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
                let (object, source) = (object(f)?, hash(f)?);
                snapshot.pieces.push((source, piece(object, f)?));
            }
            (LOG_PIECE, _) => self.log.push((f.number()?, piece(object(f)?, f)?)),
            (REACH, _) if self.reach.is_none() => self.reach = Some(Reach::take(f)?),
            (TIMES, _) => {}
            (STATELESS, _) => self.stateless = true,
            _ => return Err(Invalid::Malformed),
        }
        Ok(())
    }

    /// Whether it describes a store that can be restored from its pieces alone.
    pub(super) fn is_whole(&self) -> bool {
        let Range { start, end } = self.indexes;
        let ends = || [start].into_iter().chain(self.log.iter().map(|piece| piece.0));
        let manifest_ends_a_piece = |snapshot: &SavedSnapshot| {
            let mut offset = 0;
            snapshot.pieces.iter().any(|(_, piece)| {
                offset += piece.len;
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

fn piece_bytes(Piece { object, len }: &Piece, source: &[u8]) -> Vec<u8> {
    let len = if *len == object.len { &[][..] } else { &len.to_le_bytes() };
    [&object.len.to_le_bytes()[..], &object.hash, source, len].concat()
}

fn object(field: &mut Field<'_>) -> Result<Object, Invalid> {
    Ok(Object { len: field.number()?, hash: hash(field)? })
}

fn piece(object: Object, field: &mut Field<'_>) -> Result<Piece, Invalid> {
    let len = field.optional_number()?.unwrap_or(object.len);
    let is_bounded = (1..=len).contains(&object.len) && len <= PIECE as u64;
    is_bounded.then_some(Piece { object, len }).ok_or(Invalid::Malformed)
}

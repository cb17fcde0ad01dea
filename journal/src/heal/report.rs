//! What has been healed, and what has been left.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use cairnlog_base::{Damage, Error};

use crate::log::Base;

/// Why damage was left as it was. It displays as a clause without a full stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unhealed {
    /// There was no source to ask.
    NoSource,
    /// Each source has compacted the records, or has not committed them.
    Absent,
    /// A source [failed](Healed::source_errors) before it had answered.
    SourceFailed,
    /// A source cannot read them either.
    DamagedAtSource,
    /// A source has records at these indexes, but nothing shows that they are the lost ones.
    Unproven,
    /// A source's label or records differ from what is left here.
    Mismatch,
    /// A commit is lost that may have changed named values, and no second copy covers it.
    MayHaveChangedValues,
    /// A commit is lost that has truncated the log, and nothing says where.
    MayHaveTruncated,
    /// It could be healed, but only together with other damage that could not.
    DependsOnOther,
    /// A reader keeps the file as it is, or a set's mover has yet to write to it. Try again later.
    Busy,
    /// No record can make up for it. A [repair](crate::repair) says what that would cost.
    NeedsRepair,
}

impl Unhealed {
    /// The variant's name in snake case, such as `no_source`, for logs and reports.
    pub fn kind(self) -> &'static str {
        self.words().0
    }

    /// Where several hold for one record, the one of the highest rank is given.
    pub(crate) fn rank(&self) -> u8 {
        *self as u8
    }

    pub(super) fn worse(self, other: Self) -> Self {
        std::cmp::max_by_key(self, other, Self::rank)
    }

    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::NoSource => ("no_source", "there is no source to ask"),
            Self::Absent => ("absent", "no source has these records committed"),
            Self::SourceFailed => ("source_failed", "a source failed before it had answered"),
            Self::DamagedAtSource => ("damaged_at_source", "a source's copy is damaged too"),
            Self::Unproven => ("unproven", "nothing shows that a source's records are these"),
            Self::Mismatch => ("mismatch", "a source's log is not a copy of this one"),
            Self::MayHaveChangedValues => (
                "may_have_changed_values",
                "a lost commit may have held a vote or another named value, which no source has",
            ),
            Self::MayHaveTruncated => (
                "may_have_truncated",
                "a lost commit has truncated the log, and nothing says where",
            ),
            Self::DependsOnOther => ("depends_on_other", "other damage must be healed first"),
            Self::Busy => ("busy", "the file is in use, so try again later"),
            Self::NeedsRepair => ("needs_repair", "no record can make up for it"),
        }
    }
}

impl fmt::Display for Unhealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().1)
    }
}

/// Damaged records of one term, or damage that has taken no record.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DamagedPart {
    pub(crate) member: Option<String>,
    pub(crate) damage: Damage,
    pub(crate) term: Option<u64>,
    pub(crate) why_left: Option<Unhealed>,
}

impl DamagedPart {
    /// The member of a set whose log it is in. Absent for a lone store, and for damage to a shared
    /// journal that cannot be put down to a member.
    pub fn member(&self) -> Option<&str> {
        self.member.as_deref()
    }

    /// The file, the offset, the indexes and the cause.
    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    /// The term of the records, if that has survived.
    pub fn term(&self) -> Option<u64> {
        self.term
    }

    /// Absent if it was healed.
    pub fn why_left(&self) -> Option<Unhealed> {
        self.why_left
    }
}

/// What healing has done, or in a dry run what it would do.
#[derive(Clone, Debug, Default)]
pub struct Healed {
    parts: Vec<DamagedPart>,
    left: Vec<DamagedPart>,
    pub(crate) source_errors: Vec<(usize, Error)>,
    pub(crate) bytes_fetched: u64,
    pub(crate) rewritten: Vec<PathBuf>,
    /// The files that were examined and have no damage left.
    pub(crate) sound: Vec<PathBuf>,
    /// By member, how far a source has compacted records that are left.
    pub(crate) bases: BTreeMap<String, Base>,
}

impl Healed {
    pub(crate) fn add(&mut self, part: DamagedPart) {
        if part.why_left.is_some() { &mut self.left } else { &mut self.parts }.push(part);
    }

    /// Whether no damage is left in what was examined, or after a dry run, would be.
    pub fn is_sound(&self) -> bool {
        self.left.is_empty()
    }

    /// The damage that was healed, and any that a repair without loss then dealt with.
    pub fn parts(&self) -> &[DamagedPart] {
        &self.parts
    }

    /// The damage that was left as it was.
    pub fn left(&self) -> &[DamagedPart] {
        &self.left
    }

    /// Each source that failed, counted from 0 in the order in which they were given, and why.
    pub fn source_errors(&self) -> &[(usize, Error)] {
        &self.source_errors
    }

    /// The size of the records that the sources have given.
    pub fn bytes_fetched(&self) -> u64 {
        self.bytes_fetched
    }

    /// The segments that were rewritten.
    pub fn rewritten(&self) -> &[PathBuf] {
        &self.rewritten
    }
}

/// What a store needs of a [`Healed`].
pub trait HealedExt {
    /// The files that were examined and have no damage left.
    fn sound_files(&self) -> &[PathBuf];

    /// How far a source has compacted records of `member` that are left. A lone one has no name.
    fn compacted_base(&self, member: &str) -> Option<Base>;

    /// Notes that a repair has dealt with all that was left.
    fn note_repaired(&mut self);
}

impl HealedExt for Healed {
    fn sound_files(&self) -> &[PathBuf] {
        &self.sound
    }

    fn compacted_base(&self, member: &str) -> Option<Base> {
        self.bases.get(member).copied()
    }

    fn note_repaired(&mut self) {
        let left = self.left.drain(..);
        self.parts.extend(left.map(|part| DamagedPart { why_left: None, ..part }));
    }
}

//! What a set keeps in its shared journal, as `docs/internals/set-format.md` describes it: an `item` in each
//! record, and three named `values`.

mod entry;
mod item;
mod values;

pub(crate) use entry::{Extent, MemberEntry};
pub(crate) use item::{Census, Change, Count, Item, Kind};
pub(crate) use values::{Catalogue, Transit};

/// The label of every shared journal.
pub(crate) const LABEL: &str = "\0cairnlog set";

/// The random number that ties a member's directory to one set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct SetId(pub(crate) u128);

/// A member's number within its set. The first is 1, and none is used twice.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct MemberId(pub(crate) u64);

impl MemberId {
    /// It shares a word with an item's kind.
    pub(crate) const MAX: Self = Self((1 << 56) - 1);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// Counts a member's changes. The first is 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Sequence(pub(crate) u64);

impl Sequence {
    pub(crate) fn next(self) -> Self {
        Self(self.0.wrapping_add(1))
    }
}

/// Whether `name` can be a member's: one name in a directory, and one line on a screen.
pub(crate) fn is_member_name(name: &str) -> bool {
    let is_plain = !name.chars().any(|char| char == '/' || char.is_control());
    is_plain && !matches!(name, "" | "." | "..")
}

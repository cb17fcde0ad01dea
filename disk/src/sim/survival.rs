//! Choosing what outlives a power cut.

use std::path::{Path, PathBuf};

use super::OpKind;
use super::dice::Dice;
use super::fs::{Item, Moment};

/// Something that a power cut may keep or lose. Paths are absolute, and name a file as it was
/// called just before the cut.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unsynced {
    /// A sector whose bytes have changed.
    #[non_exhaustive]
    Sector {
        /// Its file.
        path: PathBuf,
        /// Where it starts.
        offset: u64,
        /// How many times it has changed.
        versions: usize,
    },
    /// The length of a file. Sectors beyond the length that is kept are lost.
    #[non_exhaustive]
    Length {
        /// The file.
        path: PathBuf,
        /// Its unsynced lengths, from the oldest on.
        versions: Vec<u64>,
    },
    /// A change to a directory. Keeping it also keeps the changes that it builds on.
    #[non_exhaustive]
    Name {
        /// The call that made it.
        kind: OpKind,
        /// The name that was made, removed, renamed or exchanged.
        path: PathBuf,
        /// The other name of a rename or an exchange.
        to: Option<PathBuf>,
    },
    /// The new name of a file that was moved to another directory, of which only the new one was
    /// synced. If this is kept and the rename is not, the file has both names.
    #[non_exhaustive]
    SecondName {
        /// The new name.
        path: PathBuf,
    },
}

impl Unsynced {
    /// The `path` of any variant.
    pub fn path(&self) -> &Path {
        match self {
            Self::Sector { path, .. }
            | Self::Length { path, .. }
            | Self::Name { path, .. }
            | Self::SecondName { path } => path,
        }
    }
}

/// What a power cut leaves of something [`Unsynced`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Keep {
    /// What was durable.
    Old,
    /// The newest version.
    New,
    /// One of the unsynced versions, counted from 0. Past the last, the newest.
    Version(usize),
    /// Of a sector, zeros or noise as far as [`Config::spoil`](super::Config::spoil) says. Of a
    /// length, a part of its last growth. Of a name, the same as [`New`](Self::New).
    Spoiled,
}

impl From<bool> for Keep {
    /// [`New`](Self::New) if true, and otherwise [`Old`](Self::Old).
    fn from(new: bool) -> Self {
        if new { Self::New } else { Self::Old }
    }
}

/// Among many items, tossing a coin for each would never give the regular cases.
#[derive(Clone, Copy)]
enum Pattern {
    All,
    None,
    AllButOne,
    OnlyOne,
    Prefix,
    Suffix,
    /// Each with a chance of so many eighths.
    Scattered(u64),
}

/// A seeded choice for each of the items.
pub(super) fn choose(items: &[Item], spoil: bool, dice: &mut Dice) -> Vec<Keep> {
    let mut keeps = vec![Keep::Old; items.len()];
    // Data, lengths and names reach the medium by separate ways, or in one order.
    let apart = dice.one_in(2);
    let mut groups = [const { Vec::new() }; 3];
    for (n, item) in items.iter().enumerate() {
        match item {
            Item::Length { .. } if apart => groups[1].push(n),
            Item::Name { .. } | Item::SecondName { .. } if apart => groups[2].push(n),
            _ => groups[0].push(n),
        }
    }
    for group in groups.iter().filter(|group| !group.is_empty()) {
        choose_within(group, items, &mut keeps, dice);
    }
    if !items.is_empty() && spoil {
        for _ in 0..dice.below(3) {
            keeps[dice.index(items.len())] = Keep::Spoiled;
        }
    }
    for (item, keep) in items.iter().zip(&mut keeps) {
        if matches!(item, Item::Length { .. }) && *keep != Keep::Old && dice.one_in(8) {
            *keep = Keep::Spoiled;
        }
    }
    keeps
}

fn choose_within(group: &[usize], items: &[Item], keeps: &mut [Keep], dice: &mut Dice) {
    use Pattern::{All, AllButOne, None, OnlyOne, Prefix, Scattered, Suffix};
    let scattered = [Scattered(1), Scattered(4), Scattered(7)];
    let pattern = match dice.index(13) {
        n @ ..10 => {
            [None, None, All, All, AllButOne, AllButOne, Prefix, Prefix, OnlyOne, Suffix][n]
        }
        n => scattered[n - 10],
    };
    let one = pick_by_write(group, items, dice);
    let version = dice.index(items[one].versions());
    let pivot = items[one].moment(version);
    let first = |count: usize| count.checked_sub(1).map_or(Keep::Old, Keep::Version);
    for &n in group {
        let (item, versions) = (&items[n], items[n].versions());
        keeps[n] = match pattern {
            All => Keep::New,
            AllButOne if n == one => first(version),
            AllButOne => Keep::New,
            OnlyOne if n == one => Keep::Version(version),
            None | OnlyOne => Keep::Old,
            Prefix => first((0..versions).take_while(|&v| item.moment(v) <= pivot).count()),
            Suffix => (item.moment(versions - 1) >= pivot).into(),
            Scattered(eighths) if dice.below(8) < eighths => Keep::Version(dice.index(versions)),
            Scattered(_) => Keep::Old,
        };
    }
}

/// Picks a write and then one of its items, so that a large fill does not hide a small commit.
fn pick_by_write(group: &[usize], items: &[Item], dice: &mut Dice) -> usize {
    let moment = |n: usize| -> Moment { items[n].moment(0).0 };
    let writes: Vec<&[usize]> = group.chunk_by(|&a, &b| moment(a) == moment(b)).collect();
    let write = dice.pick(&writes);
    dice.pick(write)
}

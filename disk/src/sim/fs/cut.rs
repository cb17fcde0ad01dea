//! What a power cut has to decide, and carrying its decisions out.

use std::collections::BTreeSet;

use super::block::{Block, locate};
use super::{Body, Fs, Ino, Moment};
use crate::FileKind;
use crate::sim::dice::Dice;
use crate::sim::{Config, Keep, OpKind, Unsynced};

/// Something that is not durable. Versions go from the oldest to the newest.
pub(crate) enum Item {
    Sector {
        ino: Ino,
        offset: u64,
        versions: Vec<(Moment, Block)>,
    },
    Length {
        ino: Ino,
        versions: Vec<(Moment, u64)>,
    },
    Name {
        moment: Moment,
    },
    /// The new name of a file that moved to another directory, where only that one was synced.
    SecondName {
        moment: Moment,
    },
}

impl Item {
    pub(crate) fn versions(&self) -> usize {
        match self {
            Self::Sector { versions, .. } => versions.len(),
            Self::Length { versions, .. } => versions.len(),
            Self::Name { .. } | Self::SecondName { .. } => 1,
        }
    }

    /// Sorts versions in the order that they were written.
    pub(crate) fn moment(&self, version: usize) -> (Moment, u64) {
        match self {
            Self::Sector { versions, offset, .. } => (versions[version].0, *offset),
            Self::Length { versions, .. } => (versions[version].0, versions[version].1),
            Self::Name { moment } | Self::SecondName { moment } => (*moment, 0),
        }
    }
}

impl Fs {
    /// Sectors and lengths by file and offset, then names from the oldest change on.
    pub(crate) fn unsynced(&self, sector: usize) -> Vec<Item> {
        let mut items = Vec::new();
        for (ino, node) in self.inodes() {
            let Body::File(contents) = &node.body else { continue };
            contents.unsynced_sectors(sector, |offset, versions| {
                items.push(Item::Sector { ino, offset, versions });
            });
            if !contents.unsynced_lens.is_empty() {
                items.push(Item::Length { ino, versions: contents.unsynced_lens.clone() });
            }
        }
        for (&moment, change) in &self.changes {
            items.push(Item::Name { moment });
            if let (OpKind::Rename, [from, to]) = (change.kind, &*change.edits)
                && from.place.dir != to.place.dir
                && change.awaits == [from.place.dir]
                && from.before.is_some_and(|ino| self.kind(ino) == FileKind::File)
            {
                items.push(Item::SecondName { moment });
            }
        }
        items
    }

    pub(crate) fn describe(&self, item: &Item) -> Unsynced {
        let path = |moment, n: usize| Some(self.path_at(&self.changes[moment].edits.get(n)?.place));
        match item {
            Item::Sector { ino, offset, versions } => Unsynced::Sector {
                path: self.path_of(*ino),
                offset: *offset,
                versions: versions.len(),
            },
            Item::Length { ino, versions } => Unsynced::Length {
                path: self.path_of(*ino),
                versions: versions.iter().map(|&(_, len)| len).collect(),
            },
            Item::Name { moment } => Unsynced::Name {
                kind: self.changes[moment].kind,
                path: path(moment, 0).unwrap_or_default(),
                to: path(moment, 1),
            },
            Item::SecondName { moment } => {
                Unsynced::SecondName { path: path(moment, 1).unwrap_or_default() }
            }
        }
    }

    /// Leaves what `keeps` says of each of the items, and nothing else that was not durable.
    pub(crate) fn cut(&mut self, items: &[Item], keeps: &[Keep], config: &Config, dice: &mut Dice) {
        let (mut names, mut doubled, mut spoiled) = (Vec::new(), BTreeSet::new(), Vec::new());
        for (item, &keep) in items.iter().zip(keeps) {
            let version = match keep {
                Keep::Old => continue,
                Keep::Version(n) => n.min(item.versions() - 1),
                Keep::New | Keep::Spoiled => item.versions() - 1,
            };
            match *item {
                Item::Sector { ino, offset, .. } if keep == Keep::Spoiled => {
                    spoiled.push((ino, offset));
                }
                Item::Sector { ino, offset, ref versions } => {
                    let bytes = &versions[version].1.bytes()[locate(offset).1..][..config.sector];
                    self.file(ino).medium_mut(offset)[..config.sector].copy_from_slice(bytes);
                }
                Item::Length { ino, ref versions } => {
                    let file = self.file(ino);
                    let before = version.checked_sub(1).map_or(file.durable_len, |n| versions[n].1);
                    let (len, sector) = (versions[version].1, config.sector as u64);
                    file.durable_len = if keep == Keep::Spoiled && before < len {
                        ((before + dice.below(len - before)) / sector * sector).max(before)
                    } else {
                        len
                    };
                }
                Item::Name { moment } => names.push(moment),
                Item::SecondName { moment } => _ = doubled.insert(moment),
            }
        }
        let unit = config.spoil.unwrap_or(0).max(config.sector);
        for (ino, offset) in spoiled {
            let bytes = &mut self.file(ino).medium_mut(offset - offset % unit as u64)[..unit];
            if dice.one_in(3) { bytes.fill(0) } else { dice.fill(bytes) }
        }
        self.files().for_each(|file| file.lose_power());
        self.undo_all_but(names, &doubled);
    }
}

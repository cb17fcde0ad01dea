//! The manifest of a backup: its store or the members of its set, and its place among the others.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cairnlog_base::internal::tagged::{self, Field, Invalid, REQUIRED};
use cairnlog_disk::Readers;
use cairnlog_journal::internal::{NO_TIME, time_number};

use super::chain::{Node, SessionId};
use super::piece::{Object, Piece};
use super::saved::Saved;
use super::{Magic, Unreadable, add_checksum, begin, body_of, halves, text, wide_number};
use crate::backup::{BackupId, BackupInfo};

/// Enough for a store of 40 TiB.
pub(crate) const MAX_BYTES: u64 = 1 << 30;
/// The name under which a lone store stands among members, none of which can have it.
pub(crate) const LONE: &str = "";

const MAGIC: Magic = b"CAIRNBAK";
const CUT: u16 = REQUIRED | 12;
const NODE: u16 = REQUIRED | 13;
const SET: u16 = REQUIRED | 14;
const MEMBER: u16 = REQUIRED | 15;
const ENCRYPTED: u16 = REQUIRED | 16;

/// Shared by the backups of one journal, and of those that go on from it, such as a restored one.
/// Earlier releases' backups all have the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Family(pub(crate) u128);

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Manifest {
    pub(crate) number: u64,
    /// Seconds since 1970.
    pub(crate) created: u64,
    /// The same, as a record stores a time.
    pub(crate) made: i64,
    /// When its stores were as it has them, if that is known.
    pub(crate) cut: i64,
    pub(crate) family: Family,
    /// Who could read what was backed up, if the release that made it looked.
    pub(crate) readers: Option<Readers>,
    /// The place in the archive after which the records go on.
    pub(crate) node: Option<Node>,
    /// The id of the shared journal, if it is of a set.
    pub(crate) set: Option<u128>,
    /// The shared journal's next index at the cut, which orders a set's cuts whatever the clock
    /// did. It is 0 for a lone store.
    pub(crate) sequence: u64,
    pub(crate) stores: BTreeMap<String, Arc<Saved>>,
}

/// What a manifest's file holds.
#[derive(Debug, PartialEq)]
pub(crate) enum Parsed<'a> {
    /// With the file's hash.
    Plain(Manifest, [u8; 32]),
    Encrypted(&'a [u8]),
}

impl Manifest {
    pub(crate) fn lone(&self) -> Option<&Arc<Saved>> {
        self.stores.get(LONE)
    }

    /// The id of its journal, or of its set's shared one.
    pub(crate) fn journal(&self) -> Option<u128> {
        self.set.or_else(|| Some(self.lone()?.reach?.origin.journal))
    }

    pub(crate) fn pieces(&self) -> impl Iterator<Item = Piece> {
        self.stores.values().flat_map(|store| store.pieces())
    }

    pub(crate) fn objects(&self) -> impl Iterator<Item = Object> {
        self.pieces().map(|piece| piece.object)
    }

    pub(crate) fn created(&self) -> SystemTime {
        let created = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(self.created));
        created.unwrap_or(SystemTime::UNIX_EPOCH)
    }

    /// Of all of it, or else of the store `only`.
    pub(crate) fn info(&self, id: BackupId, only: Option<&Saved>) -> BackupInfo {
        let store = only.or(self.lone().map(Arc::as_ref));
        BackupInfo {
            id,
            created: self.created(),
            label: store.map(|it| it.label.clone()).unwrap_or_default(),
            checkpoint: store.and_then(|it| it.checkpoint),
            snapshot: store.and_then(|it| Some(it.snapshot.as_ref()?.id)),
            indexes: store.map_or(0..0, |it| it.indexes.clone()),
            size: store.map_or_else(|| self.stores.values().map(|it| it.size()).sum(), Saved::size),
            members: store.is_none().then(|| self.stores.keys().cloned().collect()),
        }
    }

    /// The file, and its hash.
    pub(crate) fn encode(&self) -> (Vec<u8>, [u8; 32]) {
        let mut out = begin(MAGIC);
        let lone = self.lone().cloned().unwrap_or_default();
        lone.put(&mut out, [self.number, self.created]);
        if let Some(readers) = self.readers {
            let [low, high] = halves(self.family.0);
            tagged::put(
                &mut out,
                CUT,
                &[self.made as u64, self.cut as u64, low, high, readers as u64],
                &[],
            );
        }
        if let Some(Node { session, part }) = self.node {
            tagged::put(&mut out, NODE, &[session.0, part], &[]);
        }
        if let Some(set) = self.set {
            let [low, high] = halves(set);
            tagged::put(&mut out, SET, &[low, high, self.sequence], &[]);
            self.stores
                .iter()
                .for_each(|(name, store)| put_member(&mut out, MEMBER, &[], name, store));
        }
        let hash = add_checksum(&mut out);
        (out, hash)
    }

    /// A file that every release knows for a manifest which it cannot read as it is.
    pub(crate) fn around(encrypted: &[u8]) -> Vec<u8> {
        let mut out = begin(MAGIC);
        Saved::default().put(&mut out, [0, 0]);
        tagged::put(&mut out, ENCRYPTED, &[], encrypted);
        add_checksum(&mut out);
        out
    }

    pub(crate) fn parse(bytes: &[u8]) -> Result<Parsed<'_>, Unreadable> {
        let (fields, hash) = body_of(bytes, MAGIC)?;
        let (number, created, family, readers, node, set, stores) = Default::default();
        let mut manifest = Self {
            number,
            created,
            made: NO_TIME,
            cut: NO_TIME,
            family,
            readers,
            node,
            set,
            sequence: 0,
            stores,
        };
        let mut encrypted = None;
        let (lone, leading) = Saved::parse(fields, |field| match field.tag {
            ENCRYPTED => encrypted.replace(field.body).map_or(Ok(()), |_| Err(Invalid::Malformed)),
            _ => manifest.take(field),
        })?;
        if let Some(encrypted) = encrypted {
            return Ok(Parsed::Encrypted(encrypted));
        } else if manifest.set.is_none() {
            manifest.stores.insert(LONE.to_owned(), Arc::new(lone));
        }
        [manifest.number, manifest.created] = leading;
        if manifest.readers.is_none() {
            manifest.made = time_number(manifest.created());
        }
        match manifest.stores.values().all(|store| store.is_whole()) {
            true => Ok(Parsed::Plain(manifest, hash)),
            false => Err(Unreadable::Damaged("it contradicts itself")),
        }
    }

    fn take(&mut self, mut field: Field<'_>) -> Result<(), Invalid> {
        let f = &mut field;
        match f.tag {
            CUT => {
                (self.made, self.cut) = (f.number()? as i64, f.number()? as i64);
                self.family = Family(wide_number(f)?);
                self.readers = Some(match f.number()? {
                    2 => Readers::Anyone,
                    1 => Readers::Group,
                    _ => Readers::Owner,
                });
            }
            NODE => {
                self.node = Some(Node {
                    session: SessionId(f.number()?),
                    part: f.number()?.min(u64::MAX / 2),
                })
            }
            SET => (self.set, self.sequence) = (Some(wide_number(f)?), f.number()?),
            MEMBER => {
                let (name, store) = take_member(field)?;
                let is_member = self.set.is_some() && name != LONE;
                if !is_member
                    || store.reach.is_none()
                    || self.stores.insert(name, Arc::new(store)).is_some()
                {
                    return Err(Invalid::Malformed);
                }
            }
            _ => field.skip()?,
        }
        Ok(())
    }
}

pub(super) fn put_member(out: &mut Vec<u8>, tag: u16, numbers: &[u64], name: &str, store: &Saved) {
    let mut body = name.as_bytes().to_vec();
    store.put(&mut body, [0, 0]);
    tagged::put(out, tag, &[numbers, &[name.len() as u64]].concat(), &body);
}

pub(super) fn take_member(mut field: Field<'_>) -> Result<(String, Saved), Invalid> {
    let len = field.number()?;
    Ok((text(field.bytes(len)?)?, Saved::parse(field.body, Field::skip)?.0))
}

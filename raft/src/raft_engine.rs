//! Moving in from [raft-engine](https://docs.rs/raft-engine), with all its groups.
//!
//! The engine keeps entries, and keys and values whose meaning is the application's. So the
//! application says where each group's hard state is, and how far its log was compacted:
//!
//! ```no_run
//! use cairnlog_raft::Groups;
//! use cairnlog_raft::cairnlog::{Base, StoreSet};
//! use cairnlog_raft::raft_engine::{import_blocking, raft_engine::Config};
//! use protobuf::Message;
//! use raft::prelude::{HardState, SnapshotMetadata};
//!
//! let set = StoreSet::open_blocking("data/raft", cairnlog_raft::options())?;
//! let groups = Groups::open_blocking(&set, "shop", cairnlog_raft::options())?;
//! let config = Config { dir: "data/raft-engine".into(), ..Config::default() };
//! import_blocking(&groups, &config, "data", |group| {
//!     let mut take = |key: &[u8]| group.values.remove(key).unwrap_or_default();
//!     let hard = HardState::parse_from_bytes(&take(b"hard state"))?;
//!     let compacted = SnapshotMetadata::parse_from_bytes(&take(b"compacted"))?;
//!     Ok((hard, Base::new(compacted.index, compacted.term)))
//! })?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io;
use std::ops::Range;
use std::path::Path;

use cairnlog::{Base, Batch, Error, ErrorKind, Result, Store};
use raft::eraftpb::{Entry, HardState};
pub use raft_engine;
use raft_engine::{Config, Engine, MessageExt};

use crate::Groups;
use crate::internal::{PAGE_BYTES, unfit, unreadable};
use crate::raft_rs::import::copy;

/// The most entries that are asked for at a time, since the engine makes room for all at once.
const PAGE_ENTRIES: u64 = 4096;

type Described = Result<(HardState, Base), Box<dyn std::error::Error + Send + Sync>>;

/// What the engine has of one group.
#[derive(Debug)]
#[non_exhaustive]
pub struct Group {
    /// Its id, which it keeps.
    pub id: u64,
    /// The indexes of its entries. Empty if it has none.
    pub indexes: Range<u64>,
    /// Its keys and values. Those that are left here become [named values](value_name), of which a
    /// store takes 64 KiB, with keys of up to 58 bytes.
    pub values: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// The name under which a group's journal has the engine's value for `key`.
pub fn value_name(key: &[u8]) -> String {
    key.iter().fold("raft-engine/".to_owned(), |name, byte| name + &format!("{byte:02x}"))
}

/// Makes a group in `groups` of each one in the engine that `config` describes, all or none, and
/// gives their ids. Each entry is read back and compared, and all are durable on return.
///
/// `describe` gives a group's hard state, and the index and term of the last entry that it has
/// compacted, or zeros. Entries through that one are left behind.
///
/// Opening an engine changes its files, so this opens a copy, which it makes within `scratch` and
/// deletes again. The source is only read. Fails with [`ErrorKind::Locked`] while an engine runs
/// on it, and with [`ErrorKind::AlreadyExists`] if the node has one of its groups.
///
/// There is no async twin, since the engine blocks.
pub fn import_blocking(
    groups: &Groups,
    config: &Config,
    scratch: impl AsRef<Path>,
    mut describe: impl FnMut(&mut Group) -> Described,
) -> Result<Vec<u64>> {
    let (scratch, disk) = (scratch.as_ref(), groups.set().disk());
    let _lock = lock(Path::new(&config.dir))?;
    let made = tempfile::Builder::new().prefix("raft-engine-copy-").tempdir_in(scratch);
    let dir = made.map_err(|why| failed("make a directory in", scratch, why))?;
    let engine = open_copy(config, dir.path())?;
    let mut ids = engine.raft_groups();
    ids.sort_unstable();
    let claim = groups.claim(&ids)?;
    let stores = disk.block_on(claim.empty_members())?;
    let mut batches = Vec::new();
    for (store, &id) in stores.iter().zip(&ids) {
        let copied = disk.block_on(copy_group(&engine, id, store, &mut describe));
        batches.push(copied.map_err(|why| Error::new(why.kind(), format!("group {id}: {why}")))?);
    }
    disk.block_on(claim.finish(stores, batches, None))?;
    Ok(ids)
}

fn failed(verb: &str, path: &Path, why: io::Error) -> Error {
    let is_absent = why.kind() == io::ErrorKind::NotFound;
    let kind = if is_absent { ErrorKind::NotFound } else { ErrorKind::Io };
    Error::new(kind, format!("cannot {verb} {}: {why}", path.display()))
}

/// Takes the engine's own lock, without making its file.
fn lock(dir: &Path) -> Result<Option<File>> {
    let path = dir.join("LOCK");
    let file = match File::open(&path) {
        Err(why) if why.kind() == io::ErrorKind::NotFound => return Ok(None),
        file => file.map_err(|why| failed("open", &path, why))?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::Error(why)) => Err(failed("lock", &path, why)),
        Err(TryLockError::WouldBlock) => {
            let message = format!("a raft-engine is running on {}", dir.display());
            Err(Error::new(ErrorKind::Locked, message))
        }
    }
}

fn open_copy(config: &Config, to: &Path) -> Result<Engine> {
    let mut has_files = false;
    for dir in [&config.dir].into_iter().chain(&config.spill_dir).map(Path::new) {
        for file in fs::read_dir(dir).map_err(|why| failed("list", dir, why))? {
            let file = file.map_err(|why| failed("list", dir, why))?;
            let path = file.path();
            if path.extension().is_some_and(|it| it == "raftlog" || it == "rewrite") {
                // Not `fs::copy`, which would keep a read-only file so.
                let target = File::create_new(to.join(file.file_name()));
                let copied = target.and_then(|mut to| io::copy(&mut File::open(&path)?, &mut to));
                copied.map_err(|why| failed("copy", &path, why))?;
                has_files = true;
            }
        }
    }
    if !has_files {
        let message = format!("{} holds no files of raft-engine", config.dir);
        return Err(Error::new(ErrorKind::NotFound, message));
    }
    let dir = to.to_str().ok_or_else(|| unfit("the scratch directory's path is not UTF-8"))?.into();
    let config = Config { dir, spill_dir: None, prefill_for_recycle: false, ..config.clone() };
    // The engine panics at some contents of its files.
    let opened = std::panic::catch_unwind(|| Engine::open(config));
    opened.map_err(|_| unreadable("raft-engine panicked over its files"))?.map_err(unreadable)
}

struct Entries;

impl MessageExt for Entries {
    type Entry = Entry;

    fn index(entry: &Entry) -> u64 {
        entry.index
    }
}

/// Gives the batch that makes the group whole.
async fn copy_group(
    engine: &Engine,
    id: u64,
    store: &Store,
    describe: impl FnOnce(&mut Group) -> Described,
) -> Result<Batch> {
    let ends = engine.first_index(id).zip(engine.last_index(id));
    let indexes = ends.map_or(0..0, |(first, last)| first..last.saturating_add(1));
    let mut group = Group { id, indexes: indexes.clone(), values: BTreeMap::new() };
    let keep = |key: &[u8], value: &[u8]| group.values.insert(key.into(), value.into()).is_none();
    engine.scan_raw_messages(id, None, None, false, keep).map_err(unreadable)?;
    let (hard, base) = describe(&mut group).map_err(unfit)?;
    let read = |range: Range<u64>| {
        let (mut page, end) = (Vec::new(), range.end.min(range.start.saturating_add(PAGE_ENTRIES)));
        let read =
            engine.fetch_entries_to::<Entries>(id, range.start, end, Some(PAGE_BYTES), &mut page);
        read.map(|_| page).map_err(unreadable)
    };
    check_base(&indexes, base, read)?;
    let last = base.index.max(indexes.end.saturating_sub(1));
    let whole = copy(store, &hard, base, last, read).await?;
    let mut named = Batch::new();
    for (key, value) in &group.values {
        named = named.set_value(value_name(key), value);
    }
    // Now, so that an error names the group, and the values can be read back too.
    store.journal().write(named).await?;
    for (key, value) in &group.values {
        if store.journal().value(&value_name(key)).as_deref() != Some(value) {
            let message = format!("the value of the key {key:?} does not read back");
            return Err(Error::new(ErrorKind::Conflict, message));
        }
    }
    Ok(whole)
}

/// Checks what the application says of its compaction against the entries that are there.
fn check_base(
    indexes: &Range<u64>,
    Base { index, term, .. }: Base,
    read: impl Fn(Range<u64>) -> Result<Vec<Entry>>,
) -> Result<()> {
    if indexes.start > index.saturating_add(1) {
        let first = indexes.start;
        return Err(unfit(format_args!(
            "it starts at {first}, but is compacted only through {index}"
        )));
    }
    if indexes.contains(&index) && read(index..index + 1)?.iter().any(|it| it.term != term) {
        return Err(unfit(format_args!(
            "entry {index} is not of term {term}, as its compaction says"
        )));
    }
    Ok(())
}

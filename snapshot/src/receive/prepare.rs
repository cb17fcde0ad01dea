//! Works out what need not be sent: what an interrupted transfer left, and files already held.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::{File, Lane, Open};

use super::assembly::Assembly;
use super::hash_tree::{HashTree, Leaf};
use super::partial;
use crate::check::{Checked, Scan};
use crate::publish::write_manifest;
use crate::shared::Shared;
use crate::stored::Fingerprint;
use crate::workers::{Step, Work, scratch, work_through};
use crate::{Digest, Result, Snapshot};

/// The space that a file or a directory is taken to be rounded up to.
const PAGE: u64 = 4096;

struct Prepare {
    assembly: Arc<Assembly>,
    resumes: bool,
    held: Vec<Snapshot>,
    /// For each hash that is held: the snapshot, and the file in it.
    by_hash: BTreeMap<Digest, (usize, usize)>,
}

enum Cursor {
    Resuming(Box<Leftover>),
    /// There is no file; one that is held may do.
    Absent,
    Borrowing(Box<Scan>),
}

/// A file from an interrupted transfer. Any of its blocks may have been lost.
struct Leftover {
    file: Arc<dyn File>,
    len: u64,
    is_linked: bool,
    offset: u64,
    sound: Vec<Range<u64>>,
    tree: HashTree,
    hash: Option<Digest>,
}

impl Prepare {
    fn lender(&self, item: usize) -> Option<(&Snapshot, usize)> {
        let wanted = self.assembly.manifest.file(item);
        let &(snapshot, number) = self.by_hash.get(&wanted.hash)?;
        let held = self.held[snapshot].stored().manifest.file(number);
        held.sums().eq(&wanted.sums()).then(|| (&self.held[snapshot], number))
    }

    fn open_leftover(&self, shared: &Shared, path: &Path) -> Result<Cursor> {
        // Past the cache, where pages linger that a failed sync never wrote.
        let file = match shared.disk.open(path, Open::READ.direct(true)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Cursor::Absent),
            opened => opened.at("open", path)?,
        };
        let found = file.metadata().at("inspect", path)?;
        let (offset, sound, tree, hash) = Default::default();
        let (len, is_linked) = (found.len, found.links > 1);
        Ok(Cursor::Resuming(Box::new(Leftover { file, len, is_linked, offset, sound, tree, hash })))
    }

    fn resume(
        &self,
        shared: &Shared,
        item: usize,
        mut left: Box<Leftover>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Cursor>> {
        let (listed, offset) = (self.assembly.manifest.file(item), left.offset);
        if offset < listed.size.min(left.len) {
            let block = scratch(buf, listed.block_len(offset));
            left.offset += block.len() as u64;
            if left.file.read_full_at(block, offset).is_ok_and(|len| len == block.len())
                && crc32c::crc32c(block) == listed.crc_at(offset)
            {
                left.hash = left.tree.add(Leaf::new(block, offset, listed.size));
                left.sound.push(listed.start + offset..listed.start + left.offset);
            }
            return Ok(Step::Again(Cursor::Resuming(left)));
        }
        // A linked file belongs to another snapshot too, and must never be written.
        let can_go_on = left.hash.map_or(!left.is_linked, |hash| hash == listed.hash);
        if !can_go_on || left.len > listed.size || left.sound.is_empty() {
            let path = self.assembly.path_of(item);
            shared.disk.remove_file(&path).at("remove", &path)?;
            return Ok(Step::Again(Cursor::Absent));
        }
        let mut state = self.assembly.state();
        left.sound.into_iter().for_each(|range| state.written.insert(range));
        if left.hash.is_none() {
            state.leftovers.insert(item, left.len);
            state.trees.insert(item, left.tree);
        }
        Ok(Step::Done)
    }

    /// Whatever goes wrong with a held file only means that it is sent. Damage has been recorded.
    fn borrow(
        &self,
        shared: &Shared,
        item: usize,
        mut scan: Box<Scan>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Cursor>> {
        let (listed, path) = (self.assembly.manifest.file(item), self.assembly.path_of(item));
        match scan.next(shared, buf) {
            Ok(Some(_)) => return Ok(Step::Again(Cursor::Borrowing(scan))),
            Ok(None) if shared.disk.hard_link(&scan.file.path, &path).is_ok() => {}
            _ => return Ok(Step::Done),
        }
        // A quarantine may have put another file under the name that was checked.
        if Fingerprint::of(&shared.disk.metadata(&path).at("inspect", &path)?)
            == scan.file.fingerprint
        {
            self.assembly.state().written.insert(listed.start..listed.start + listed.size);
        } else {
            shared.disk.remove_file(&path).at("remove", &path)?;
        }
        Ok(Step::Done)
    }

    /// The space for the files that `lacks` picks.
    fn space_for(&self, lacks: impl Fn(usize) -> u64) -> u64 {
        (0..self.items()).map(|item| lacks(item).next_multiple_of(PAGE)).sum()
    }
}

impl Work for Prepare {
    type Cursor = Cursor;

    fn items(&self) -> usize {
        self.assembly.manifest.file_count()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Cursor>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Cursor>> {
        let (_dir, listed) = (self.assembly.lease.borrow()?, self.assembly.manifest.file(item));
        match cursor {
            None if self.resumes => {
                self.open_leftover(shared, &self.assembly.path_of(item)).map(Step::Again)
            }
            None | Some(Cursor::Absent) if listed.size == 0 => {
                let path = self.assembly.path_of(item);
                shared.disk.open(&path, Open::CREATE_NEW).at("create", &path).map(|_| Step::Done)
            }
            None | Some(Cursor::Absent) => {
                let open = |(held, number): (&Snapshot, _)| {
                    Checked::open(shared, held.stored(), number, Open::READ).ok()
                };
                let scan = self.lender(item).and_then(open).map(Scan::new);
                Ok(scan.map_or(Step::Done, |scan| Step::Again(Cursor::Borrowing(Box::new(scan)))))
            }
            Some(Cursor::Resuming(left)) => self.resume(shared, item, left, buf),
            Some(Cursor::Borrowing(scan)) => self.borrow(shared, item, scan, buf),
        }
    }
}

/// Every snapshot whose manifest is sound, best first. A damaged one may have sound files.
fn reserve_all(shared: &Arc<Shared>) -> Vec<Snapshot> {
    let mut catalog = shared.catalog();
    let readable = catalog.offered().filter(|(_, entry)| entry.stored.is_some());
    let mut ids: Vec<_> = readable.map(|(id, entry)| (entry.damage.is_some(), id)).collect();
    ids.sort_by_key(|&(damaged, _)| damaged);
    ids.into_iter().map(|(_, id)| Snapshot::reserve(shared, &mut catalog, id)).collect()
}

/// Checks the space, and makes the directories.
fn lay_out(shared: &Arc<Shared>, assembly: Arc<Assembly>) -> Result<Prepare> {
    let (dir, manifest) = (assembly.lease.borrow()?, assembly.manifest.clone());
    let (held, mut by_hash) = (reserve_all(shared), BTreeMap::new());
    for (snapshot, held) in held.iter().enumerate() {
        for (number, file) in held.files().enumerate() {
            by_hash.entry(file.hash()).or_insert((snapshot, number));
        }
    }
    let resumes = match shared.disk.metadata(&dir.path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => false,
        found => found.at("inspect", &dir.path).map(|_| true)?,
    };
    let prepare = Prepare { assembly, resumes, held, by_hash };
    if !resumes {
        let lacks =
            |item| if prepare.lender(item).is_some() { 0 } else { manifest.file(item).size };
        let frame = manifest.bytes.len() as u64 + (manifest.directories().len() as u64 + 3) * PAGE;
        partial::make_room(shared, frame + prepare.space_for(lacks))?;
        partial::prune(shared);
    }
    for path in std::iter::once(dir.path.clone()).chain(prepare.assembly.directories()) {
        match shared.disk.create_dir(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.at("create", &path)?,
        }
    }
    write_manifest(shared, &dir.path, &manifest)?;
    shared.disk.sync_dir(&shared.pending).at("sync", &shared.pending)?;
    Ok(prepare)
}

/// Leaves in `assembly` all that can be had without the sender, if there is room for the rest.
pub(super) async fn prepare(shared: &Arc<Shared>, assembly: Arc<Assembly>) -> Result<()> {
    let prepare = shared.run(Lane::Bulk, |shared| lay_out(shared, assembly)).await?;
    let prepare = work_through(shared, prepare).await?;
    let check_space = move |shared: &Arc<Shared>| {
        let state = prepare.assembly.state();
        let space = prepare.space_for(|item| {
            let file = prepare.assembly.manifest.file(item);
            state
                .written
                .gaps(file.start..file.start + file.size)
                .map(|gap| gap.end - gap.start)
                .sum()
        });
        drop(state);
        partial::make_room(shared, space)
    };
    shared.run(Lane::Bulk, check_space).await
}

//! The long half of a persist: hashing and syncing the files that are new.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::{File, Lane, Open};

use crate::manifest::{BLOCK, Listing, Sums};
use crate::publish::{self, write_manifest};
use crate::shared::Shared;
use crate::stored::{DATA, Fingerprint};
use crate::tree::{self, Found, Node, sync_file};
use crate::workdir::WorkDir;
use crate::workers::{Results, Step, Work, for_each, scratch, work_through};
use crate::{Covers, Digest, Error, ErrorKind, Persisted, Progress, Result, Snapshot};

/// A pending snapshot whose files are hashed and durable. Dropping it aborts it.
pub struct Sealed {
    work: Arc<WorkDir>,
    listing: Listing,
    fingerprints: Vec<Fingerprint>,
}

impl Sealed {
    /// The short second half of a persist: the manifest, the rename and the syncs. It deletes
    /// nothing: `Snapshots::apply_retention` does.
    pub async fn publish(self, covers: Covers) -> Result<Persisted> {
        let Self { work, listing, fingerprints } = self;
        let dir = work.clone();
        let describe = move |shared: &Arc<Shared>| {
            let label = shared.label.get().map_or("", String::as_str);
            let manifest = listing.finish(&covers, label)?;
            write_manifest(shared, &dir.path, &manifest).map(|()| Arc::new(manifest))
        };
        match work.shared.run(Lane::Chore, describe).await {
            Ok(manifest) => publish::publish(work, manifest, fingerprints).await,
            Err(error) => {
                work.discard().await;
                Err(error)
            }
        }
    }

    /// Removes the files.
    pub async fn abort(self) {
        self.work.discard().await;
    }
}

impl fmt::Debug for Sealed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sealed").field("dir", &self.work.path).finish_non_exhaustive()
    }
}

/// The files of sound snapshots, by the fingerprint that they had when they were hashed.
struct Lenders {
    snapshots: Vec<Snapshot>,
    files: BTreeMap<Fingerprint, (usize, usize)>,
}

impl Lenders {
    fn new(snapshots: Vec<Snapshot>) -> Self {
        let mut files = BTreeMap::new();
        for (lender, snapshot) in snapshots.iter().enumerate() {
            for (file, &fingerprint) in snapshot.stored().fingerprints.iter().enumerate() {
                files.entry(fingerprint).or_insert((lender, file));
            }
        }
        Self { snapshots, files }
    }

    fn sums_of(&self, shared: &Shared, found: Found) -> Option<Sums> {
        let &(lender, file) = self.files.get(&found.fingerprint).filter(|_| found.is_linked)?;
        let stored = self.snapshots[lender].stored();
        let listed = stored.manifest.file(file);
        // Had the lender lost its file, the inode could have gone to another.
        let lent = shared.disk.metadata(&stored.path_of(file)).ok()?;
        (listed.size == found.size && Fingerprint::of(&lent) == found.fingerprint)
            .then(|| listed.sums())
    }
}

struct Seal {
    data: PathBuf,
    nodes: Vec<Node>,
    lenders: Lenders,
    sums: Results<Sums>,
    /// The nodes that were hashed.
    fresh: Results<(usize, Found)>,
    progress: Progress,
}

struct Hashing {
    file: Arc<dyn File>,
    hasher: blake3::Hasher,
    crcs: Vec<[u8; 4]>,
    /// How much is on its way to the device.
    sent: u64,
}

fn changed(path: &Path) -> Error {
    let message = format!("{} changed while the snapshot was persisted", path.display());
    Error::new(ErrorKind::InvalidInput, message)
}

impl Work for Seal {
    type Cursor = Hashing;

    fn items(&self) -> usize {
        self.nodes.len()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Hashing>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Hashing>> {
        let Some(found) = self.nodes[item].file else { return Ok(Step::Done) };
        let path = self.data.join(&self.nodes[item].name);
        let Some(mut at) = cursor else {
            if let Some(sums) = self.lenders.sums_of(shared, found) {
                self.progress.advance(sums.size);
                self.sums.put(item, sums);
                return Ok(Step::Done);
            }
            self.fresh.put(item, (item, found));
            let file = shared.disk.open(&path, Open::READ).at("open", &path)?;
            let (hasher, crcs, sent) = Default::default();
            return Ok(Step::Again(Hashing { file, hasher, crcs, sent }));
        };
        let offset = at.hasher.count();
        let block = scratch(buf, (found.size - offset).min(BLOCK) as usize);
        if at.sent == offset {
            // A commit waits behind all that the device was given, so give it two blocks at most.
            let earlier = offset.saturating_sub(2 * BLOCK)..offset.saturating_sub(BLOCK);
            at.file.await_writeback(earlier).at("write", &path)?;
        }
        if let Some(pause) =
            crate::pace::write_back(shared, &*at.file, &mut at.sent, offset + block.len() as u64)
        {
            return Ok(Step::Later(at, pause));
        }
        if at.file.read_full_at(block, offset).at("read", &path)? < block.len() {
            return Err(changed(&path));
        }
        at.hasher.update(block);
        at.crcs.extend((!block.is_empty()).then(|| crc32c::crc32c(block).to_le_bytes()));
        shared.catalog().stats.bytes_hashed += block.len() as u64;
        self.progress.advance(block.len() as u64);
        self.progress.check()?;
        if at.hasher.count() < found.size {
            return Ok(Step::Again(at));
        }
        self.sums.put(item, Sums { size: found.size, hash: Digest::of(&at.hasher), crcs: at.crcs });
        Ok(Step::Done)
    }
}

/// Syncs the directories, and the files that no snapshot has synced before. Coming after all the
/// hashing, it finds most of their data on the device already.
async fn sync(shared: &Arc<Shared>, seal: Arc<Seal>) -> Result<()> {
    let files = seal.fresh.take().map(|(node, found)| (node, Some(found)));
    let dirs = (0..seal.nodes.len()).filter(|&node| seal.nodes[node].file.is_none());
    let due: Vec<_> = files.chain(dirs.map(|node| (node, None))).collect();
    let count = due.len();
    let sync = move |shared: &Shared, item: usize| {
        let (node, found) = due[item];
        let path = seal.data.join(&seal.nodes[node].name);
        let Some(found) = found else { return shared.disk.sync_dir(&path).at("sync", &path) };
        let now = sync_file(shared, &path)?;
        let same = now.len == found.size && Fingerprint::of(&now) == found.fingerprint;
        if same { Ok(()) } else { Err(changed(&path)) }
    };
    for_each(shared, count, sync).await
}

pub(crate) async fn seal(work: &Arc<WorkDir>, progress: Progress) -> Result<Sealed> {
    let (shared, data) = (&work.shared, work.path.join(DATA));
    shared.check_writable()?;
    let plan = move |shared: &Arc<Shared>| {
        let nodes = tree::walk(shared, &data)?;
        progress.expect(tree::size_of(&nodes));
        let has_links = nodes.iter().any(|node| node.file.is_some_and(|file| file.is_linked));
        let lenders =
            Lenders::new(if has_links { Snapshot::all_sound(shared) } else { Vec::new() });
        Ok(Seal { data, nodes, lenders, sums: Results::new(), fresh: Results::new(), progress })
    };
    let seal = Arc::new(work_through(shared, shared.run(Lane::Bulk, plan).await?).await?);
    sync(shared, seal.clone()).await?;
    let work = work.clone();
    let list = move |shared: &Arc<Shared>| {
        shared.disk.sync_dir(&seal.data).at("sync", &seal.data)?;
        work.unsynced.clear();
        let (mut listing, mut fingerprints, mut sums) =
            (Listing::new(), Vec::new(), seal.sums.take());
        for node in &seal.nodes {
            match node.file {
                None => listing.directory(&node.name),
                Some(found) => {
                    listing.file(&node.name, &sums.next().expect("each file was hashed"));
                    fingerprints.push(found.fingerprint);
                }
            }
        }
        Ok(Sealed { work, listing, fingerprints })
    };
    shared.run(Lane::Bulk, list).await
}

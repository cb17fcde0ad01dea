//! Writes chunks into files, side by side and in any order, and checks them against the manifest.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::internal::lock;
use cairnlog_disk::{Lane, Open};

use super::Lease;
use super::hash_tree::{HashTree, Leaf};
use super::ranges::Ranges;
use crate::manifest::{BLOCK, Block, Manifest};
use crate::publish::write_manifest;
use crate::shared::Shared;
use crate::stored::{DATA, Fingerprint};
use crate::transfer::bad_stream;
use crate::workdir::WorkDir;
use crate::workers::{Results, for_each, scratch, within};
use crate::{Chunk, Error, ErrorKind, Progress, Result, sparse};

/// A snapshot that is arriving.
#[derive(Debug)]
pub(super) struct Assembly {
    pub(super) manifest: Arc<Manifest>,
    pub(super) lease: Arc<Lease>,
    pub(super) progress: Progress,
    data: PathBuf,
    state: Mutex<Arrived>,
}

#[derive(Debug, Default)]
pub(super) struct Arrived {
    pub(super) written: Ranges,
    /// For each file that has some of its blocks, by number.
    pub(super) trees: BTreeMap<usize, HashTree>,
    /// The length of each file that an earlier transfer has left, within which anything may lie.
    pub(super) leftovers: BTreeMap<usize, u64>,
}

impl Assembly {
    pub(super) fn new(
        manifest: Arc<Manifest>,
        lease: Arc<Lease>,
        progress: Progress,
    ) -> Result<Arc<Self>> {
        let data = lease.borrow()?.path.join(DATA);
        let mut state = Arrived::default();
        state.written.insert(0..manifest.bytes.len() as u64);
        Ok(Arc::new(Self { manifest, lease, progress, data, state: Mutex::new(state) }))
    }

    pub(super) fn state(&self) -> MutexGuard<'_, Arrived> {
        lock(&self.state)
    }

    pub(super) fn path_of(&self, file: usize) -> PathBuf {
        self.data.join(self.manifest.file(file).name)
    }

    /// Parents first.
    pub(super) fn directories(&self) -> impl Iterator<Item = PathBuf> {
        let inner = self.manifest.directories().map(|name| self.data.join(name));
        std::iter::once(self.data.clone()).chain(inner)
    }

    /// Writes the `wanted` stretches of `chunk`, in a job. No byte is wanted twice.
    pub(super) fn write(
        &self,
        shared: &Shared,
        chunk: &Chunk,
        wanted: &[Range<u64>],
    ) -> Result<()> {
        let (dir, mut buf) = (self.lease.borrow()?, Vec::new());
        for (block, part) in wanted.iter().flat_map(|range| self.manifest.parts(range.clone())) {
            let (path, bytes) = (self.path_of(block.file), within(&part, chunk.range().start));
            let bytes = &chunk.payload()[bytes];
            if part == block.range {
                let crc = if part == chunk.range() { chunk.crc() } else { crc32c::crc32c(bytes) };
                self.check(shared, &path, &block, bytes, crc)?;
            }
            // Past the cache a block costs neither a copy nor pages that the service was using.
            let is_one_block = part == chunk.range() && part == block.range;
            let direct = chunk.aligned && is_one_block && bytes.len() as u64 == BLOCK;
            let file = shared.disk.open(&path, Open::CREATE.direct(direct)).at("create", &path)?;
            let offset = block.offset + (part.start - block.range.start);
            let ends = offset + bytes.len() as u64 == self.manifest.file(block.file).size;
            let is_fresh = self.state().leftovers.get(&block.file).is_none_or(|&len| offset >= len);
            match is_fresh {
                true => sparse::write(&*file, bytes, offset, ends),
                false => file.write_all_at(bytes, offset),
            }
            .at("write", &path)?;
            self.progress.advance(bytes.len() as u64);
            let mut state = self.state();
            state.written.insert(part.clone());
            let completes_block = state.written.contains(block.range.clone());
            drop(state);
            if !completes_block {
                continue;
            }
            let len = block.range.end - block.range.start;
            if part != block.range {
                let whole = scratch(&mut buf, len as usize);
                let read = file.read_full_at(whole, block.offset).at("read", &path)?;
                // The file may end before a hole so far.
                whole[read..].fill(0);
                self.check(shared, &path, &block, whole, crc32c::crc32c(whole))?;
            }
            file.start_writeback(block.offset..block.offset + len);
            // A direct write has reported its own failure.
            if file.alignment() == 1 {
                dir.unsynced.add(&path, &*file)?;
            }
        }
        Ok(())
    }

    /// Checks a whole block, and with its last block a file.
    fn check(
        &self,
        shared: &Shared,
        path: &Path,
        block: &Block,
        bytes: &[u8],
        crc: u32,
    ) -> Result<()> {
        let listed = self.manifest.file(block.file);
        if crc != listed.crc_at(block.offset) {
            let (name, at) = (listed.name, block.offset);
            return Err(bad_stream(format!("{name:?} differs from its manifest at offset {at}")));
        }
        let leaf = Leaf::new(bytes, block.offset, listed.size);
        let mut state = self.state();
        let Some(hash) = state.trees.entry(block.file).or_default().add(leaf) else {
            return Ok(());
        };
        state.trees.remove(&block.file);
        drop(state);
        if hash == listed.hash {
            return Ok(());
        }
        // Nothing tells which block is wrong. A resume would find that out again, too.
        _ = shared.disk.remove_file(path);
        Err(bad_stream(format!("{:?} does not have the hash that its manifest gives", listed.name)))
    }

    /// Makes everything durable, once all of it is written and checked.
    ///
    /// Syncing only now lets the device work through many files at once.
    pub(super) async fn finish(
        self: Arc<Self>,
        shared: &Arc<Shared>,
    ) -> Result<(Arc<WorkDir>, Vec<Fingerprint>)> {
        let (fingerprints, files) = (Arc::new(Results::new()), self.manifest.file_count());
        let (this, found, dirs) =
            (self.clone(), fingerprints.clone(), Vec::from_iter(self.directories()));
        let items = files + dirs.len();
        let sync = move |shared: &Shared, item: usize| {
            let _dir = this.lease.borrow()?;
            match item.checked_sub(files) {
                None => {
                    this.sync_file(shared, item).map(|fingerprint| found.put(item, fingerprint))
                }
                Some(dir) => shared.disk.sync_dir(&dirs[dir]).at("sync", &dirs[dir]),
            }
        };
        for_each(shared, items, sync).await?;
        let describe = move |shared: &Arc<Shared>| {
            // Again, since an open trusts only the files that are no newer than their manifest.
            write_manifest(shared, &self.lease.borrow()?.path, &self.manifest)?;
            let dir = self.lease.settle()?;
            dir.unsynced.clear();
            shared.changed.notify();
            Ok((dir, fingerprints.take().collect()))
        };
        shared.run(Lane::Bulk, describe).await
    }

    fn sync_file(&self, shared: &Shared, number: usize) -> Result<Fingerprint> {
        let path = self.path_of(number);
        let found = crate::tree::sync_file(shared, &path)?;
        if found.len != self.manifest.file(number).size {
            let message = format!("{} changed while it was received", path.display());
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(Fingerprint::of(&found))
    }
}

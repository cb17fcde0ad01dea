//! Takes the chunks of one snapshot, in any order.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use cairnlog_disk::{Disk, Lane, Task};

use super::assembly::Assembly;
use super::ranges::Ranges;
use super::received::{Announcement, Contents};
use super::stage::Stage;
use crate::manifest::Manifest;
use crate::shared::Shared;
use crate::transfer::frame::Offer;
use crate::transfer::{MOST_RANGES, bad_stream};
use crate::{Chunk, Error, ErrorKind, Progress, Received, Result, Snapshots, limits};

/// The most that is being written at once, in jobs and in bytes.
const WRITES: usize = 6;
const WRITE_BYTES: usize = 8 << 20;
/// The most that is kept of chunks that overtook the manifest. The rest stay missing.
const EARLY_CHUNKS: usize = 256;
const EARLY_BYTES: usize = 8 << 20;

/// Takes the chunks of one snapshot, which the first chunk picks. Duplicates and any order are
/// harmless. Dropping it keeps what has arrived, for a later receiver to resume from.
///
/// ```
/// # use cairnlog_snapshot::*;
/// # let (a, b) = (tempfile::tempdir()?, tempfile::tempdir()?);
/// # let leader = Snapshots::open_blocking(&a, Options::default())?;
/// # let follower = Snapshots::open_blocking(&b, Options::default())?;
/// # let pending = leader.begin_blocking()?;
/// # std::fs::write(pending.dir().join("state"), "40")?;
/// # let snapshot = pending.persist_blocking(Covers::through(7))?.snapshot;
/// let mut chunks = snapshot.chunks(1 << 20);
/// let mut receiver = follower.receiver(Progress::default());
/// while let Some(chunk) = chunks.read_blocking()? {
///     let request = chunk.to_bytes();
///     receiver.accept_blocking(Chunk::from_bytes(request)?)?;
///     let response = receiver.missing();
///     if response.first().is_none_or(|next| next.start != chunk.range().end) {
///         chunks.select(response);
///     }
/// }
/// let persisted = receiver.finish_blocking()?.persist_blocking()?;
/// assert_eq!(persisted.snapshot.hash(), snapshot.hash());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct Receiver {
    pub(super) shared: Arc<Shared>,
    pub(super) progress: Progress,
    pub(super) offer: Option<Offer>,
    pub(super) stage: Stage,
    pub(super) announcement: Option<Announcement>,
    /// What is written or being written.
    pub(super) taken: Ranges,
    pub(super) most_stretches: usize,
    early: BTreeMap<u64, Chunk>,
    pub(super) writes: VecDeque<(usize, Task<Result<()>>)>,
}

impl Snapshots {
    /// Starts receiving a snapshot as chunks. No I/O.
    pub fn receiver(&self, progress: Progress) -> Receiver {
        let (offer, announcement, taken, most_stretches, early, writes) = Default::default();
        let (shared, stage) = (self.0.clone(), Stage::Idle);
        Receiver {
            shared,
            progress,
            offer,
            stage,
            announcement,
            taken,
            most_stretches,
            early,
            writes,
        }
    }
}

impl Receiver {
    /// Takes a chunk. Once the manifest is there, this checks the label, the names, the limits and
    /// the free space, and reads what an earlier transfer left and the files that are held already.
    ///
    /// A chunk of another snapshot is a [`BadStream`](ErrorKind::BadStream) and changes nothing.
    /// Any other error ends this receiver. Nothing is durable yet, and a failed write may show
    /// only at a later call. If the future is dropped, the chunk may still be missing.
    pub async fn accept(&mut self, chunk: Chunk) -> Result<()> {
        self.offered(chunk.offer()).await?;
        self.shared.catalog().stats.bytes_received += chunk.payload().len() as u64;
        self.announcement.iter().for_each(|it| it.listed.advance(chunk.payload().len() as u64));
        let taken = self.take(chunk).await;
        self.judge(taken).await
    }

    /// [`accept`](Self::accept), blocking.
    pub fn accept_blocking(&mut self, chunk: Chunk) -> Result<()> {
        self.disk().block_on(self.accept(chunk))
    }

    /// The stretches to [send next](crate::ChunkReader::select), in order, up to 65,536 of them;
    /// none once the snapshot is complete. Until the manifest has arrived, only the manifest is
    /// asked for, so ask again after sending these. Before the first chunk that is just `0..1`.
    pub fn missing(&self) -> Vec<Range<u64>> {
        let wanted = match (&self.stage, self.offer) {
            (_, None) => 0..1,
            (Stage::Held(..), _) => 0..0,
            (Stage::Assembling(_), Some(offer)) => 0..offer.total,
            (Stage::Gathering(have), Some(offer)) => have.len() as u64..offer.manifest_len,
            (_, Some(offer)) => return std::iter::once(0..offer.manifest_len).collect(),
        };
        self.taken.gaps(wanted).take(MOST_RANGES).collect()
    }

    /// Whether nothing is missing.
    pub fn is_complete(&self) -> bool {
        match &self.stage {
            Stage::Assembling(assembly) => self.taken.contains(0..assembly.manifest.total()),
            stage => matches!(stage, Stage::Held(..)),
        }
    }

    /// Checks that every file is whole, and makes them durable in `pending/`. If something is
    /// missing, or the future is dropped, a later receiver resumes.
    pub async fn finish(mut self) -> Result<Received> {
        let finished = self.contents().await;
        let (manifest, contents) = self.judge(finished).await?;
        let announcement = self.announcement.take().expect("made with the manifest");
        Ok(Received { manifest, contents, announcement })
    }

    /// [`finish`](Self::finish), blocking.
    pub fn finish_blocking(self) -> Result<Received> {
        self.disk().block_on(self.finish())
    }

    /// Removes what has arrived, so that nothing resumes from it. If the future is dropped, it may
    /// stay.
    pub async fn abort(mut self) {
        self.stop(Error::new(ErrorKind::Aborted, "the transfer was aborted"), true).await;
    }

    /// [`abort`](Self::abort), blocking.
    pub fn abort_blocking(self) {
        self.disk().block_on(self.abort());
    }

    fn disk(&self) -> Disk {
        self.shared.disk.clone()
    }

    async fn take(&mut self, chunk: Chunk) -> Result<()> {
        let mut next = Some(chunk);
        while let Some(chunk) = next {
            let (offer, range) = (chunk.offer(), chunk.range());
            match &mut self.stage {
                Stage::Gathering(have) if range.start <= have.len() as u64 => {
                    let known = have.len() - range.start as usize;
                    have.extend_from_slice(chunk.payload().get(known..).unwrap_or_default());
                    self.advance(offer).await?;
                }
                Stage::Gathering(_) => {
                    let kept: usize = self.early.values().map(|early| early.payload().len()).sum();
                    if self.early.len() < EARLY_CHUNKS && kept < EARLY_BYTES {
                        self.early.insert(range.start, chunk);
                    }
                    return Ok(());
                }
                Stage::Assembling(assembly) => {
                    let assembly = assembly.clone();
                    self.write(assembly, chunk).await?;
                }
                _ => {}
            }
            next = self.early.pop_first().map(|(_, chunk)| chunk);
        }
        Ok(())
    }

    async fn write(&mut self, assembly: Arc<Assembly>, chunk: Chunk) -> Result<()> {
        let (len, wanted) = (chunk.payload().len(), Vec::from_iter(self.taken.gaps(chunk.range())));
        if wanted.is_empty() {
            return Ok(());
        }
        while self.writes.len() >= WRITES
            || self.writes.iter().map(|(len, _)| len).sum::<usize>() >= WRITE_BYTES
        {
            self.await_write().await?;
        }
        self.taken.insert(chunk.range());
        limits::check(
            self.taken.stretches() as u64,
            self.most_stretches as u64,
            "scattered parts",
        )?;
        let write = move |shared: &Arc<Shared>| assembly.write(shared, &chunk, &wanted);
        self.writes.push_back((len, self.shared.start(Lane::Bulk, write)?));
        Ok(())
    }

    pub(super) async fn await_write(&mut self) -> Result<()> {
        let Some((_, write)) = self.writes.front_mut() else { return Ok(()) };
        let written = write.await;
        self.writes.pop_front();
        written
    }

    async fn contents(&mut self) -> Result<(Arc<Manifest>, Contents)> {
        while !self.writes.is_empty() {
            self.await_write().await?;
        }
        match &self.stage {
            Stage::Failed(error) => Err(error.clone()),
            Stage::Held(manifest, held) => Ok((manifest.clone(), Contents::Held(held.clone()))),
            Stage::Assembling(assembly) if self.is_complete() => {
                let (dir, fingerprints) = assembly.clone().finish(&self.shared).await?;
                Ok((
                    assembly.manifest.clone(),
                    Contents::Files(dir, fingerprints, assembly.lease.clone()),
                ))
            }
            _ => Err(bad_stream("the transfer ended before all of the snapshot had come")),
        }
    }
}

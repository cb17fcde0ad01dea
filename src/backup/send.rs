//! Cuts a snapshot and a log into objects, and stores those that the location lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::ProgressExt;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_snapshot::internal::{PiecesExt, SnapshotExt};

use super::PIECE;
use super::buffer::Buffer;
use super::job::{Flight, Job};
use super::manifest::{Manifest, Object, SavedSnapshot};
use super::records::Encoder;
use super::storage::Area;
use crate::parts::Parts;
use crate::{Reader, Result, Snapshot};

pub(super) struct Sender {
    job: Arc<Job>,
    parts: Arc<Parts>,
    /// The objects that are there or on their way. One of the wrong length does not count.
    present: Mutex<BTreeSet<Object>>,
    sent: AtomicU64,
}

impl Sender {
    pub(super) async fn new(job: &Arc<Job>, parts: &Arc<Parts>) -> Result<Arc<Self>> {
        let objects = job.objects().await?;
        let present = job.compute(|| Mutex::new(objects.into_iter().collect())).await;
        let (job, parts) = (Arc::clone(job), Arc::clone(parts));
        Ok(Arc::new(Self { job, parts, present, sent: AtomicU64::new(0) }))
    }

    pub(super) fn bytes_sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    async fn store(&self, object: Object, bytes: Buffer) -> Result<Object> {
        self.job.pace(object.len).await?;
        self.parts.life.check_open()?;
        if lock(&self.present).insert(object) {
            self.job.storage.put(Area::Objects, &object.name(), bytes).await?;
            self.sent.fetch_add(object.len, Relaxed);
        }
        Ok(object)
    }

    pub(super) async fn snapshot(
        self: &Arc<Self>,
        snapshot: Snapshot,
        previous: Option<SavedSnapshot>,
    ) -> Result<SavedSnapshot> {
        let (job, of) = (&self.job, snapshot.clone());
        let known = move || BTreeMap::from_iter(previous.into_iter().flat_map(|it| it.pieces));
        let (cut, known) = job.compute(move || (of.pieces(PIECE as u64), known())).await;
        let manifest_len = snapshot.manifest_bytes().len() as u64;
        job.progress.expect(manifest_len + snapshot.size());
        let mut work = cut.into_iter().map(|piece| {
            let (this, snapshot, source) = (Arc::clone(self), snapshot.clone(), piece.source);
            let there = known.get(&source).copied().filter(|it| lock(&self.present).contains(it));
            let (pool, len) = (job.pool.clone(), (piece.range.end - piece.range.start) as usize);
            let read = move || {
                let mut bytes = pool.take(len);
                snapshot.read_piece(&piece, bytes.grow(len)).map(|()| (Object::of(&bytes), bytes))
            };
            async move {
                let object = match there {
                    Some(object) => object,
                    None => {
                        let (object, bytes) = this.parts.disk().run(Lane::Bulk, read).await?;
                        this.store(object, bytes).await?
                    }
                };
                this.job.progress.advance(object.len);
                Ok((source, object))
            }
        });
        let (mut flight, mut pieces) = (Flight::new(), Vec::new());
        while let Some(piece) = flight.next(job, &mut work).await {
            pieces.push(piece?);
        }
        Ok(SavedSnapshot { id: snapshot.id(), hash: snapshot.hash(), manifest_len, pieces })
    }

    /// Stores the log, and lists its pieces in the manifest.
    pub(super) async fn log(
        self: &Arc<Self>,
        mut encoder: Encoder<Reader>,
        of: &mut Manifest,
        expected: u64,
    ) -> Result<()> {
        let (job, mut flight, mut pieces) = (&self.job, Flight::new(), Vec::new());
        let (first, count) = (of.indexes.start, of.indexes.end - of.indexes.start);
        let mut reported = 0;
        let mut note = |(next, object): (u64, Object)| {
            // The records' size is only a guess, so progress goes by their number.
            let done = (u128::from(expected) * u128::from(next - first) / u128::from(count)) as u64;
            job.progress.advance(done - std::mem::replace(&mut reported, done));
            pieces.push((next, object));
        };
        loop {
            let pool = job.pool.clone();
            let read;
            (read, encoder) =
                self.parts.disk().run(Lane::Bulk, move || (encoder.piece(&pool), encoder)).await;
            let Some((next, bytes)) = read? else { break };
            let this = Arc::clone(self);
            flight.start(job, async move {
                let (object, bytes) = this.job.compute(move || (Object::of(&bytes), bytes)).await;
                Ok((next, this.store(object, bytes).await?))
            });
            if flight.is_full()
                && let Some(piece) = flight.oldest().await
            {
                note(piece?);
            }
        }
        while let Some(piece) = flight.oldest().await {
            note(piece?);
        }
        (of.log, of.has_times) = (pieces, encoder.has_times());
        Ok(())
    }
}

//! Cuts snapshots and logs into objects, and stores those that the location lacks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::ProgressExt;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_journal::internal::{JournalExt, NO_TIME};
use cairnlog_snapshot::internal::{PiecesExt, SnapshotExt};

use super::PIECE;
use super::buffer::Buffer;
use super::flight::Flight;
use super::format::piece::{Object, Piece};
use super::format::reach::{Mark, Reach};
use super::format::records::{Encoder, WORTH_KEEPING};
use super::format::saved::{Saved, SavedSnapshot};
use super::job::Job;
use super::location::Area;
use super::source::{Source, Steps, Trail, rewritten};
use crate::{Disk, Result, Snapshot};

/// Fails once what is being backed up has been closed.
pub(super) type CheckOpen = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(super) struct Sender {
    job: Arc<Job>,
    check_open: CheckOpen,
    /// The objects that are there or on their way. One of the wrong length does not count.
    present: Mutex<BTreeSet<Object>>,
    sent: AtomicU64,
}

impl Sender {
    pub(super) fn new(
        job: &Arc<Job>,
        present: BTreeSet<Object>,
        check_open: CheckOpen,
    ) -> Arc<Self> {
        let (job, present) = (Arc::clone(job), Mutex::new(present));
        Arc::new(Self { job, check_open, present, sent: AtomicU64::new(0) })
    }

    pub(super) fn bytes_sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    fn has(&self, piece: &Piece) -> bool {
        lock(&self.present).contains(&piece.object)
    }

    async fn put(self: Arc<Self>, bytes: Buffer) -> Result<Piece> {
        let this = Arc::clone(&self);
        let pack = move || {
            let (piece, bytes) = this.job.pack(bytes);
            let is_new = lock(&this.present).insert(piece.object);
            let name = piece.object.name();
            (piece, is_new.then(|| this.job.encrypt(Area::Objects, &name, bytes)))
        };
        let (piece, bytes) = self.job.compute(pack).await;
        self.job.pace(piece.len).await?;
        (self.check_open)()?;
        if let Some(bytes) = bytes.transpose()? {
            let len = bytes.len() as u64;
            self.job.storage.put(Area::Objects, &piece.object.name(), bytes).await?;
            self.sent.fetch_add(len, Relaxed);
        }
        Ok(piece)
    }

    /// Stores all of `source`. `previous` tells what need not be read, and where the log was cut.
    /// `time` is when the source was fixed.
    pub(super) async fn store(
        self: Arc<Self>,
        mut source: Source,
        previous: Arc<Saved>,
        time: i64,
    ) -> Result<Saved> {
        let mut saved = std::mem::take(&mut source.saved);
        let mut reach = saved.reach.expect("a source has one");
        if let Some(snapshot) = source.snapshot.take() {
            let disk = source.log.disk().clone();
            saved.snapshot = Some(self.snapshot(&disk, snapshot, Arc::clone(&previous)).await?);
        }
        if saved.indexes.is_empty() {
            // The time of the snapshot's last record, if an archiver has seen that.
            let known = Some(reach.last.time).filter(|&known| known != NO_TIME);
            let first = Mark { time: known.unwrap_or(time), ..reach.last };
            reach.first = saved.snapshot.as_ref().map(|_| first);
            self.job.progress.advance(source.log_bytes);
        } else {
            let history = source.history.clone();
            (saved.log, reach) = self.log(source, &saved, &previous).await?;
            if !history.stands_through(saved.indexes.end - 1) {
                return Err(rewritten());
            }
        }
        Ok(Saved { reach: Some(reach), ..saved })
    }

    async fn snapshot(
        self: &Arc<Self>,
        disk: &Disk,
        snapshot: Snapshot,
        previous: Arc<Saved>,
    ) -> Result<SavedSnapshot> {
        let (job, of) = (&self.job, snapshot.clone());
        let known = move || {
            BTreeMap::from_iter(previous.snapshot.iter().flat_map(|it| &it.pieces).copied())
        };
        let (cut, known) = job.compute(move || (of.pieces(PIECE as u64), known())).await;
        let manifest_len = snapshot.manifest_bytes().len() as u64;
        job.progress.expect(manifest_len);
        let mut work = cut.into_iter().map(|piece| {
            let (this, snapshot, source) = (Arc::clone(self), snapshot.clone(), piece.source);
            let there = known.get(&source).copied().filter(|it| self.has(it));
            let (pool, len) = (job.pool.clone(), (piece.range.end - piece.range.start) as usize);
            let read = move || {
                let mut bytes = pool.take(len);
                snapshot.read_piece(&piece, bytes.grow(len)).map(|()| bytes)
            };
            let disk = disk.clone();
            async move {
                let piece = match there {
                    Some(piece) => piece,
                    None => Arc::clone(&this).put(disk.run(Lane::Bulk, read).await?).await?,
                };
                this.job.progress.advance(piece.len);
                Ok((source, piece))
            }
        });
        let (mut flight, mut pieces) = (Flight::new(), Vec::new());
        while let Some(piece) = flight.next(job, &mut work).await {
            pieces.push(piece?);
        }
        Ok(SavedSnapshot { id: snapshot.id(), hash: snapshot.hash(), manifest_len, pieces })
    }

    /// The pieces of `previous` that the log can have without their records being read, after the
    /// index at which they begin.
    fn reusable<'a>(
        &self,
        source: &Source,
        previous: &'a Saved,
    ) -> Option<(u64, &'a [(u64, Piece)])> {
        let is_same = previous.reach?.origin.journal == source.log.origin().journal;
        let log = Some(&previous.log[..]).filter(|_| source.goes_on && is_same)?;
        let start_of = |at: usize| at.checked_sub(1).map_or(previous.indexes.start, |at| log[at].0);
        // The others end within a long record.
        let ends_a_record = |&at: &usize| log[at].0 > start_of(at);
        let from =
            (0..log.len()).filter(ends_a_record).find(|&at| log[at].0 >= source.first_end)? + 1;
        let there = from + log[from..].iter().take_while(|(_, piece)| self.has(piece)).count();
        let is_kept = |&at: &usize| at + 1 < log.len() || log[at].1.len >= WORTH_KEEPING as u64;
        let last = (from..there).filter(ends_a_record).rfind(is_kept)?;
        Some((start_of(from), &log[from..=last]))
    }

    async fn log(
        self: &Arc<Self>,
        source: Source,
        saved: &Saved,
        previous: &Saved,
    ) -> Result<(Vec<(u64, Piece)>, Reach)> {
        let (reach, end) = (saved.reach.expect("a source has one"), saved.indexes.end);
        let reusable = self.reusable(&source, previous);
        let Source { log, pin, first_end, log_bytes, .. } = source;
        let known_ends = previous.log.iter().map(|&(next, _)| next).collect();
        let steps = Steps::new(&log, reach.last, reusable.map_or(end, |it| it.0), first_end);
        let encoder = Encoder::new(steps, reach.last.end, known_ends);
        // From the last record that is reused, which tells the term, the time and the values.
        let rest = reusable.and_then(|(_, pieces)| pieces.last()).map(|&(next, _)| {
            let before = Mark { end: next - 1, ..reach.last };
            Encoder::new(Steps::new(&log, before, end, 0), before.end, BTreeSet::new())
        });
        drop(pin);

        let (mut pieces, mut reported) = (Vec::new(), 0);
        let mut note = |(next, piece): (u64, Piece)| {
            // The records' size is only a guess, so progress goes by their number.
            let (done, all) = (next - saved.indexes.start, end - saved.indexes.start);
            let done = (u128::from(log_bytes) * u128::from(done) / u128::from(all)) as u64;
            self.job.progress.advance(done - std::mem::replace(&mut reported, done));
            pieces.push((next, piece));
        };
        let head = self.records(log.disk(), encoder, &mut note).await?;
        let mut is_steady = head.is_steady && head.values == saved.values;
        let (mut last, mut fingerprints) = (head.last, head.fingerprints);
        if let Some(((_, reused), mut rest)) = reusable.zip(rest) {
            reused.iter().copied().for_each(&mut note);
            let of = log.clone();
            let pass = move || {
                let position = of.position_through(end - 1)?;
                rest.pass_one().map(|()| (rest, position))
            };
            let (rest, position) = log.disk().run(Lane::Bulk, pass).await?;
            let tail = self.records(log.disk(), rest, &mut note).await?;
            is_steady &= tail.is_steady && previous.reach.is_some_and(|it| it.is_steady);
            (last, fingerprints[1]) = (Mark { position, ..tail.last }, tail.fingerprints[1]);
        }
        Ok((pieces, Reach { first: head.first, last, fingerprints, is_steady, ..reach }))
    }

    /// Hands `note` each piece once it is stored, after the first index that it does not complete.
    async fn records(
        self: &Arc<Self>,
        disk: &Disk,
        mut encoder: Encoder<Steps>,
        note: &mut (impl FnMut((u64, Piece)) + Send),
    ) -> Result<Trail> {
        let mut flight = Flight::new();
        loop {
            let pool = self.job.pool.clone();
            let read;
            (read, encoder) = disk.run(Lane::Bulk, move || (encoder.piece(&pool), encoder)).await;
            let Some((next, bytes)) = read? else { break };
            let put = Arc::clone(self).put(bytes);
            flight.start(&self.job, async move { Ok((next, put.await?)) });
            if flight.is_full()
                && let Some(piece) = flight.oldest().await
            {
                note(piece?);
            }
        }
        while let Some(piece) = flight.oldest().await {
            note(piece?);
        }
        Ok(encoder.into_steps().into_trail())
    }
}

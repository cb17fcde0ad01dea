//! Cuts a snapshot into chunks, checking each block as it is read.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use cairnlog_disk::{Lane, Open, Task};

use super::Listed;
use super::buffer::Pool;
use super::frame::{HEADER, Offer};
use crate::check::Checked;
use crate::manifest::{BLOCK, Manifest};
use crate::pace::Pause;
use crate::shared::Shared;
use crate::stored::Stored;
use crate::workers::{scratch, within};
use crate::{Chunk, Result, Snapshot, limits};

/// The bytes that are read ahead of the caller.
const AHEAD: u64 = 3 * BLOCK;
/// Keeps a job short however small the files are.
const MOST_BLOCKS: usize = 512;

/// Where to end a read of at most `most` bytes from the start of `range`. It ends with a block
/// where it can, so that neither side needs to read a block twice.
fn span_end(manifest: &Manifest, range: &Range<u64>, most: u64) -> u64 {
    let (limit, manifest_len) = (range.end.min(range.start + most), manifest.bytes.len() as u64);
    if range.start < manifest_len {
        return limit.min(manifest_len);
    }
    let parts = manifest.parts(range.start..limit).take(MOST_BLOCKS);
    let whole = parts.filter(|(block, part)| part.end == block.range.end || part.end == range.end);
    whole.last().map_or(limit, |(_, part)| part.end)
}

fn read_span(
    shared: &Shared,
    stored: &Arc<Stored>,
    pool: &Pool,
    span: Range<u64>,
) -> Result<Chunk> {
    let (manifest, offer) = (&stored.manifest, Offer::of(&stored.manifest));
    if span.start < offer.manifest_len {
        return Ok(Chunk::copy_of(&manifest.bytes[within(&span, 0)], offer, span.start));
    }
    let mut frame = pool.frame((span.end - span.start) as usize);
    let (payload, mut buf, mut known_crc) = (&mut frame.as_mut()[HEADER..], Vec::new(), None);
    for (block, part) in manifest.parts(span.clone()) {
        let file = Checked::open(shared, stored, block.file, Open::READ)?;
        let out = &mut payload[within(&part, span.start)];
        if part == block.range {
            file.read_block(shared, out, block.offset)?;
            known_crc = (part == span).then(|| manifest.file(block.file).crc_at(block.offset));
        } else {
            let whole = scratch(&mut buf, (block.range.end - block.range.start) as usize);
            file.read_block(shared, whole, block.offset)?;
            out.copy_from_slice(&whole[within(&part, block.range.start)]);
        }
    }
    let crc = known_crc.unwrap_or_else(|| crc32c::crc32c(payload));
    Ok(Chunk::seal(frame, offer, span.start, crc))
}

/// Reads a snapshot as chunks: the manifest first, and then each file. It reserves the snapshot.
#[derive(Debug)]
pub struct ChunkReader {
    snapshot: Snapshot,
    chunk_size: u64,
    pool: Pool,
    /// What is yet to be read.
    ranges: VecDeque<Range<u64>>,
    reading: VecDeque<(Range<u64>, Task<Result<Chunk>>)>,
    /// What was read, and where in it the next chunk starts.
    ready: Option<(Chunk, u64)>,
    /// What is owed to a journal's commits for the last read.
    pause: Option<Pause>,
    listed: Listed,
}

impl Snapshot {
    /// Starts reading the snapshot as chunks of at most `chunk_size` bytes and an 80-byte header.
    /// 1 MiB is fastest; a size outside 1 to [`limits::MAX_CHUNK_BYTES`] is taken as that bound.
    pub fn chunks(&self, chunk_size: usize) -> ChunkReader {
        let (pool, ranges, reading, ready, pause) = Default::default();
        let chunk_size = chunk_size.clamp(1, limits::MAX_CHUNK_BYTES) as u64;
        let listed = Listed::new(self.shared(), &self.stored().manifest, false);
        let mut reader = ChunkReader {
            snapshot: self.clone(),
            chunk_size,
            pool,
            ranges,
            reading,
            ready,
            pause,
            listed,
        };
        reader.seek(0);
        reader
    }
}

impl ChunkReader {
    /// The length of the whole transfer: the manifest and all files.
    pub fn total(&self) -> u64 {
        self.snapshot.stored().manifest.total()
    }

    /// Goes on from any byte of the transfer, to its end.
    pub fn seek(&mut self, offset: u64) {
        self.select(std::iter::once(offset..u64::MAX));
    }

    /// Goes on with just these stretches, such as those that a receiver says are
    /// [missing](crate::Receiver::missing). What lies past the end is left out.
    pub fn select(&mut self, ranges: impl IntoIterator<Item = Range<u64>>) {
        let total = self.total();
        let clipped = ranges.into_iter().map(|range| range.start..range.end.min(total));
        self.ranges = clipped.filter(|range| !range.is_empty()).collect();
        (self.reading, self.ready) = Default::default();
    }

    fn read_ahead(&mut self) -> Result<()> {
        let (stored, most) = (self.snapshot.stored(), self.chunk_size.max(BLOCK));
        while let Some(range) = self.ranges.front_mut()
            && (self.reading.len() as u64) < AHEAD.div_ceil(most)
        {
            let span = range.start..span_end(&stored.manifest, range, most);
            let (stored, pool, read) = (stored.clone(), self.pool.clone(), span.clone());
            let read = move |shared: &Arc<Shared>| read_span(shared, &stored, &pool, read);
            let task = self.snapshot.shared().start(Lane::Bulk, read)?;
            range.start = span.end;
            self.ranges.pop_front_if(|range| range.is_empty());
            self.reading.push_back((span, task));
        }
        Ok(())
    }

    /// The next chunk, or none at the end. Damage is an error, and is never handed out.
    ///
    /// After an error, or a dropped future, the next call tries the same chunk again.
    pub async fn read(&mut self) -> Result<Option<Chunk>> {
        if self.ready.is_none() {
            if let Some(pause) = self.pause {
                crate::pace::sit_out(self.snapshot.shared(), pause).await;
            }
            self.read_ahead()?;
            let Some((span, task)) = self.reading.front_mut() else { return Ok(None) };
            match task.await {
                Ok(read) => self.ready = Some((read, span.start)),
                Err(error) => {
                    self.reading.drain(..).rev().for_each(|(span, _)| self.ranges.push_front(span));
                    return Err(error);
                }
            }
            self.pause = crate::pace::charge(self.snapshot.shared(), span.end - span.start);
            self.reading.pop_front();
            self.read_ahead()?;
        }
        let (read, start) = self.ready.take().expect("just read");
        let (all, part) = (read.range(), start..read.range().end.min(start + self.chunk_size));
        let chunk = if part == all {
            read.clone()
        } else {
            Chunk::copy_of(&read.payload()[within(&part, all.start)], read.offer(), start)
        };
        self.ready = (part.end < all.end).then_some((read, part.end));
        self.snapshot.shared().catalog().stats.bytes_sent += part.end - part.start;
        self.listed.advance(part.end - part.start);
        Ok(Some(chunk))
    }

    /// [`read`](Self::read), blocking.
    pub fn read_blocking(&mut self) -> Result<Option<Chunk>> {
        self.snapshot.shared().disk.clone().block_on(self.read())
    }
}

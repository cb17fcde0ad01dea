//! A snapshot as pieces that stay the same from one snapshot to the next, for backups.

use std::ops::Range;

use cairnlog_disk::Open;

use super::buffer::Pool;
use super::frame::{HEADER, Offer};
use crate::check::Checked;
use crate::manifest::{BLOCK, Manifest};
use crate::workers::within;
use crate::{Chunk, Digest, Result, Snapshot};

/// Files below this size share pieces, since a piece costs a sync or a request.
const SMALL: u64 = 16 << 10;
/// A run of small files ends at one in this many, chosen by its hash.
const RUN: u8 = 64;

/// A stretch of a transfer.
#[derive(Clone, Debug)]
pub struct Piece {
    /// Where it lies.
    pub range: Range<u64>,
    /// Pieces of any snapshots that agree in this have the same bytes.
    pub source: [u8; 32],
}

/// Gathers parts of files into pieces.
#[derive(Default)]
struct Cutter {
    pieces: Vec<Piece>,
    open: Range<u64>,
    source: blake3::Hasher,
}

impl Cutter {
    fn add(&mut self, of: Digest, offset: u64, len: u64) {
        self.source.update(of.as_bytes()).update(&offset.to_le_bytes()).update(&len.to_le_bytes());
        self.open.end += len;
    }

    fn cut(&mut self) {
        if !self.open.is_empty() {
            let source = self.source.finalize().into();
            self.pieces.push(Piece { range: self.open.clone(), source });
            self.source.reset();
            self.open.start = self.open.end;
        }
    }

    fn split(&mut self, of: Digest, size: u64, most: u64) {
        self.cut();
        for offset in (0..size).step_by(most as usize) {
            self.add(of, offset, most.min(size - offset));
            self.cut();
        }
    }
}

fn cut(manifest: &Manifest, most: u64) -> Vec<Piece> {
    let mut cutter = Cutter::default();
    // Not the manifest's own hash, which leaves out its last bytes and could be a file's too.
    let whole = Digest::of(blake3::Hasher::new().update(&manifest.bytes));
    cutter.split(whole, manifest.bytes.len() as u64, most);
    for file in manifest.files().filter(|file| file.size > 0) {
        if file.size >= SMALL {
            cutter.split(file.hash, file.size, most);
            continue;
        }
        cutter.add(file.hash, 0, file.size);
        let full = cutter.open.end - cutter.open.start + SMALL > BLOCK;
        if full || file.hash.as_bytes()[0].is_multiple_of(RUN) {
            cutter.cut();
        }
    }
    cutter.cut();
    cutter.pieces
}

/// How a backup reads a [`Snapshot`].
pub trait PiecesExt {
    /// The whole transfer, in pieces of at most `most` bytes, which is a whole number of MiB.
    fn pieces(&self, most: u64) -> Vec<Piece>;

    /// Reads and checks one of its [`pieces`](Self::pieces) into `out`, of that length. Blocks.
    fn read_piece(&self, piece: &Piece, out: &mut [u8]) -> Result<()>;
}

impl PiecesExt for Snapshot {
    fn pieces(&self, most: u64) -> Vec<Piece> {
        assert!(most > 0 && most.is_multiple_of(BLOCK));
        cut(&self.stored().manifest, most)
    }

    fn read_piece(&self, piece: &Piece, out: &mut [u8]) -> Result<()> {
        let (shared, stored, range) = (self.shared(), self.stored(), &piece.range);
        shared.check_open()?;
        if let Some(bytes) = stored.manifest.bytes.get(within(range, 0)) {
            out.copy_from_slice(bytes);
            return Ok(());
        }
        for (block, part) in stored.manifest.parts(range.clone()) {
            let file = Checked::open(shared, stored, block.file, Open::READ)?;
            file.read_block(shared, &mut out[within(&part, range.start)], block.offset)?;
        }
        Ok(())
    }
}

/// Turns pieces back into chunks for a receiver, which checks them.
#[derive(Clone, Debug)]
pub struct Chunker {
    offer: Offer,
    pool: Pool,
}

impl Chunker {
    /// For the transfer of `total` bytes whose manifest has this hash and length.
    pub fn new(hash: Digest, manifest_len: u64, total: u64) -> Self {
        Self { offer: Offer { hash, manifest_len, total }, pool: Pool::default() }
    }

    /// `piece` lies at `offset`, and wholly within either the manifest or the files.
    pub fn chunks(&self, offset: u64, piece: &[u8]) -> Vec<Chunk> {
        let chunk = |(payload, number): (&[u8], u64)| {
            let mut frame = self.pool.frame(payload.len());
            frame.as_mut()[HEADER..].copy_from_slice(payload);
            Chunk::seal(frame, self.offer, offset + number * BLOCK, crc32c::crc32c(payload))
        };
        piece.chunks(BLOCK as usize).zip(0..).map(chunk).collect()
    }
}

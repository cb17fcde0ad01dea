//! A frame as a series of writes, so that a large one is never copied whole.

use std::io;

use cairnlog_disk::{File, Write};

use crate::format::frame::{Draft, Encoder, Site};

#[derive(Debug)]
pub(super) struct Pieces {
    encoder: Encoder,
    /// Where the next piece goes.
    offset: u64,
    /// Whether a sync follows the last piece.
    sync: bool,
}

impl Pieces {
    /// `before` is what precedes the frame in its first block.
    pub(super) fn new(draft: Draft, site: Site, before: Vec<u8>, sync: bool) -> Self {
        let offset = u64::from(site.offset) - before.len() as u64;
        Self { encoder: draft.encoder(site, before), offset, sync }
    }

    pub(super) fn is_done(&self) -> bool {
        self.encoder.is_done()
    }

    /// If `frugal`, the piece takes no more memory than it fills.
    pub(super) fn next(&mut self, frugal: bool) -> Write {
        let (buf, offset) = (self.encoder.next_piece(frugal), self.offset);
        self.offset += buf.len() as u64;
        Write { buf, offset, sync: self.sync && self.is_done() }
    }

    /// Writes `first` and the rest on the calling thread, and syncs them.
    pub(super) fn write_here(mut self, file: &dyn File, first: Write) -> io::Result<()> {
        assert!(self.sync, "a caller leads only a lone frame");
        let rest = std::iter::from_fn(|| (!self.is_done()).then(|| self.next(false)));
        for Write { buf, offset, .. } in std::iter::once(first).chain(rest) {
            file.write_all_at(&buf, offset)?;
        }
        file.sync_data()
    }
}

//! A frame as a series of writes, so that a large one is never copied whole.

use std::io;
use std::sync::Arc;

use cairnlog_disk::{AlignedBuf, Completion, File, Write};

use crate::format::frame::{Draft, Encoder, Site};

/// What makes a write durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Durable {
    /// A sync that is started later.
    Later,
    /// A sync that follows it at once.
    BySync,
    /// The write itself, which covers nothing else. So all frames before it must be durable.
    ByItself,
}

#[derive(Debug)]
pub(super) struct Piece {
    pub(super) buf: AlignedBuf,
    offset: u64,
    durable: Durable,
}

impl Piece {
    pub(super) fn start(self, file: Arc<dyn File>, done: Completion) {
        let Self { buf, offset, durable } = self;
        match durable {
            Durable::ByItself => file.start_write_through(buf, offset, done),
            _ => file.start_write(Write { buf, offset, sync: durable == Durable::BySync }, done),
        }
    }

    fn write(self, file: &dyn File) -> io::Result<()> {
        let Self { buf, offset, durable } = self;
        match durable {
            Durable::Later => file.write_all_at(&buf, offset),
            Durable::BySync => file.write_all_at(&buf, offset).and_then(|()| file.sync_data()),
            Durable::ByItself => file.write_through(&buf, offset),
        }
    }
}

#[derive(Debug)]
pub(super) struct Pieces {
    encoder: Encoder,
    /// Where the next piece goes.
    offset: u64,
    /// That of the last piece.
    durable: Durable,
}

impl Pieces {
    /// `before` is what precedes the frame in its first block.
    pub(super) fn new(draft: Draft, site: Site, before: Vec<u8>, durable: Durable) -> Self {
        let offset = u64::from(site.offset) - before.len() as u64;
        Self { encoder: draft.encoder(site, before), offset, durable }
    }

    pub(super) fn is_done(&self) -> bool {
        self.encoder.is_done()
    }

    /// If `frugal`, the piece takes no more memory than it fills.
    pub(super) fn next(&mut self, frugal: bool) -> Piece {
        let (buf, offset) = (self.encoder.next_piece(frugal), self.offset);
        self.offset += buf.len() as u64;
        if self.is_done() {
            return Piece { buf, offset, durable: self.durable };
        }
        // The last piece must cover this one too.
        if self.durable == Durable::ByItself {
            self.durable = Durable::BySync;
        }
        Piece { buf, offset, durable: Durable::Later }
    }

    /// Writes `first` and the rest on the calling thread, and makes them durable.
    pub(super) fn write_here(mut self, file: &dyn File, first: Piece) -> io::Result<()> {
        assert!(self.durable != Durable::Later, "a caller leads only a lone frame");
        let rest = std::iter::from_fn(|| (!self.is_done()).then(|| self.next(false)));
        std::iter::once(first).chain(rest).try_for_each(|piece| piece.write(file))
    }
}

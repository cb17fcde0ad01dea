//! Reading a file that may be damaged anywhere, past the page cache.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::{Damage, IoContext, Result};
use cairnlog_disk::{Disk, File, Open, try_resize};

use crate::file::open_if_present;
use crate::format::footer::{self, Summary};
use crate::format::frame::{self, HEADER, SALT_AT};
use crate::format::header::{self, Header, Link};
use crate::format::op::Op;
use crate::format::record::Slot;
use crate::format::{BLOCK, Flaw, Salt, block_end};
use crate::log::{Mark, State, Terms};

/// The cache would hide what is on the device.
pub(super) const PAST_THE_CACHE: Open = Open::READ.direct(true);
/// EIO, and what ext4 and XFS return for a failed checksum of their own: EBADMSG and EUCLEAN.
const MEDIA_ERRORS: [i32; 3] = [5, 74, 117];
/// Reads start with a block, for whoever wants only a header, and grow to this.
const MAX_READ: usize = 1 << 20;
/// Enough for the head of a record or of any other item.
const ITEM_HEAD: usize = 16;

/// A frame whose header is sound.
#[derive(Debug)]
pub(super) struct Frame {
    pub(super) header: frame::Header,
    /// Where its unchecked records lie, and its operations.
    pub(super) body: Result<(Range<u64>, Vec<Op>), Flaw>,
}

/// Consecutive records that are all intact, or all not.
#[derive(Clone, Debug)]
pub(super) struct Stretch {
    pub(super) indexes: Range<u64>,
    pub(super) offset: u64,
    pub(super) intact: bool,
}

/// Reads ahead. A block that the device cannot read shows as zeros.
#[derive(Debug)]
pub(super) struct Source {
    file: Arc<dyn File>,
    pub(super) path: PathBuf,
    pub(super) len: u64,
    /// The first block that could not be read.
    pub(super) unreadable: Option<Damage>,
    buffer: Vec<u8>,
    origin: u64,
    step: usize,
}

impl Source {
    pub(super) fn open(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        open_if_present(disk, path, PAST_THE_CACHE)?.map(|file| Self::new(file, path)).transpose()
    }

    pub(super) fn new(file: Arc<dyn File>, path: &Path) -> Result<Self> {
        let (len, path) = (file.metadata().at("inspect", path)?.len, path.to_owned());
        Ok(Self { file, path, len, unreadable: None, buffer: Vec::new(), origin: 0, step: BLOCK })
    }

    /// Drops what was read ahead, which a writer may have changed since.
    pub(super) fn forget(&mut self) {
        self.buffer.clear();
    }

    /// At least `len` bytes from `offset` on, unless the file ends first.
    fn ahead(&mut self, offset: u64, len: usize) -> Result<&[u8]> {
        let (offset, end) = (offset.min(self.len), self.len.min(offset + len as u64));
        if offset < self.origin || end > self.origin + self.buffer.len() as u64 {
            self.fill(offset / BLOCK as u64 * BLOCK as u64, end)?;
        }
        Ok(self.buffer.get((offset - self.origin) as usize..).unwrap_or_default())
    }

    fn fill(&mut self, origin: u64, least: u64) -> Result<()> {
        let end = least.max(origin + self.step as u64).next_multiple_of(BLOCK as u64);
        (self.origin, self.step) = (origin, MAX_READ.min(self.step * 4));
        let resized = try_resize(&mut self.buffer, (end.min(self.len) - origin) as usize);
        resized.inspect_err(|_| self.buffer.clear()).at("read", &self.path)?;
        if let Ok(len) = self.file.read_full_at(&mut self.buffer, origin) {
            self.buffer.truncate(len);
            return Ok(());
        }
        self.buffer.fill(0);
        for (offset, block) in (origin..).step_by(BLOCK).zip(self.buffer.chunks_mut(BLOCK)) {
            match self.file.read_full_at(block, offset) {
                Err(error) if error.raw_os_error().is_some_and(|n| MEDIA_ERRORS.contains(&n)) => {
                    block.fill(0);
                    let cause = format!("it cannot be read: {error}");
                    self.unreadable.get_or_insert(Damage::new(&self.path, offset, cause));
                }
                read => _ = read.at("read", &self.path)?,
            }
        }
        Ok(())
    }

    /// The bytes of `range`, or as many as the file has.
    pub(super) fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let len = (range.end - range.start) as usize;
        self.ahead(range.start, len).map(|bytes| &bytes[..len.min(bytes.len())])
    }

    pub(super) fn header(&mut self) -> Result<Result<Header, Flaw>> {
        self.read(0..header::FIXED as u64).map(Header::parse)
    }

    pub(super) fn state(&mut self, header: &Header) -> Result<Result<State, Flaw>> {
        let range = header::FIXED as u64..(header::FIXED + header.state_len()) as u64;
        self.read(range).map(|bytes| header.parse_state(bytes))
    }

    pub(super) fn footer(&mut self, link: Link) -> Result<Result<(Summary, Vec<Mark>), Flaw>> {
        let bytes = self.ahead(block_end(link.end), footer::HEAD)?;
        let head = match footer::Head::parse(bytes, link) {
            Ok(head) => head,
            Err(flaw) => return Ok(Err(flaw)),
        };
        let summary = head.parse_summary(self.read(head.summary_range())?);
        let marks = head.parse_marks(self.read(head.marks_range())?);
        Ok(summary.and_then(|summary| Ok((summary, marks?.to_vec()))))
    }

    /// The terms in a footer that was sound when it was read before.
    pub(super) fn terms(&mut self, link: Link) -> Result<Terms> {
        match self.footer(link)? {
            Ok((summary, _)) => Ok(Terms::from_iter(summary.terms)),
            Err(flaw) => Err(self.damage(block_end(link.end), flaw)?.into()),
        }
    }

    pub(super) fn frame(&mut self, salt: Salt, offset: u32) -> Result<Result<Frame, Flaw>> {
        const SHORT: Flaw = Flaw::Broken("the file is cut short");
        let (start, len) = (u64::from(offset), self.len);
        let Some(header) = frame::Header::parse(self.ahead(start, HEADER)?, salt, offset) else {
            let broken = Flaw::Broken("a frame is missing or its header fails its checksum");
            return Ok(Err(if start + HEADER as u64 > len { SHORT } else { broken }));
        };
        let bytes = self.ahead(start, header.len())?.get(..header.len());
        let body = bytes.ok_or(SHORT).and_then(|bytes| header.split(bytes));
        let start = start + HEADER as u64;
        let body = body.map(|(records, ops)| (start..start + records.len() as u64, ops));
        Ok(Ok(Frame { header, body }))
    }

    /// The first sound frame header that starts within `offsets`.
    pub(super) fn find_frame(
        &mut self,
        salt: Salt,
        offsets: Range<u32>,
    ) -> Result<Option<(u32, frame::Header)>> {
        let (needle, mut at) = (salt.0.to_le_bytes(), offsets.start);
        while at < offsets.end {
            let bytes = self.ahead(at.into(), HEADER)?;
            let Some(last) = bytes.len().checked_sub(HEADER) else { break };
            let last = last.min((offsets.end - at - 1) as usize);
            let salts = &bytes[SALT_AT..last + SALT_AT + needle.len()];
            for start in memchr::memmem::find_iter(salts, &needle) {
                let offset = at + start as u32;
                if let Some(header) = frame::Header::parse(&bytes[start..], salt, offset) {
                    return Ok(Some((offset, header)));
                }
            }
            at += last as u32 + 1;
        }
        Ok(None)
    }

    /// The next record within `offsets`, as a read would find it: its offset, and its place in the
    /// bytes from there on.
    pub(super) fn record(&mut self, offsets: Range<u64>) -> Result<Option<(u64, Slot, &[u8])>> {
        let mut at = offsets.start;
        while at < offsets.end {
            match frame::next_slot(self.ahead(at, ITEM_HEAD)?, at as usize, 0) {
                Ok(slot) if slot.start == 0 => {
                    if at + slot.data.end as u64 > offsets.end {
                        break;
                    }
                    return self.ahead(at, slot.data.end).map(|bytes| Some((at, slot, bytes)));
                }
                Err(0) => break,
                Ok(Slot { start: further, .. }) | Err(further) => at += further as u64,
            }
        }
        Ok(None)
    }

    /// Checks the records `indexes`, which lie within `offsets`, stepping over bad ones by their
    /// length. Returns where they end, if the last is intact.
    pub(super) fn check_records(
        &mut self,
        salt: Salt,
        offsets: Range<u64>,
        indexes: Range<u64>,
        found: &mut Vec<Stretch>,
    ) -> Result<Option<u64>> {
        let (mut at, mut index, known) = (offsets.start, indexes.start, found.len());
        let mut intact = true;
        while index < indexes.end {
            let (offset, end);
            (offset, end, intact) = match self.record(at..offsets.end)? {
                Some((start, slot, bytes)) => {
                    at = start + slot.data.end as u64;
                    (start, index + 1, slot.is_intact(bytes, salt, index))
                }
                None => (at, indexes.end, false),
            };
            match found[known..].last_mut().filter(|last| last.intact == intact) {
                Some(last) => last.indexes.end = end,
                None => found.push(Stretch { indexes: index..end, offset, intact }),
            }
            index = end;
        }
        Ok(intact.then_some(at))
    }

    /// Checks the records at `offsets` against `ops`. Each append gets stretches of its own.
    pub(super) fn check_body(
        &mut self,
        salt: Salt,
        offsets: Range<u64>,
        ops: &[Op],
    ) -> Result<Result<Vec<Stretch>, Flaw>> {
        let (mut found, mut at) = (Vec::new(), Some(offsets.start));
        for indexes in ops.iter().filter_map(Op::appended) {
            if indexes.is_empty() {
                return Ok(Err(Flaw::Senseless("a frame appends nothing")));
            }
            // A walk that has lost count could take a truncated record for its replacement.
            match at {
                Some(start) => {
                    at = self.check_records(salt, start..offsets.end, indexes, &mut found)?;
                }
                None => {
                    let offset = found.last().map_or(offsets.start, |last| last.offset);
                    found.push(Stretch { indexes, offset, intact: false });
                }
            }
        }
        Ok(match at {
            Some(end) if end != offsets.end => Err(Flaw::Senseless("a frame has surplus records")),
            _ => Ok(found),
        })
    }

    /// The damage that `flaw` at `offset` amounts to. A newer format is an error.
    pub(super) fn damage(&self, offset: u64, flaw: Flaw) -> Result<Damage> {
        let error = flaw.into_error(&self.path, offset, None);
        error.damage().cloned().ok_or(error)
    }

    pub(super) fn bad_records(&self, stretch: &Stretch) -> Damage {
        let cause = "a record is missing or fails its checksum";
        Damage::new(&self.path, stretch.offset, cause).affecting(stretch.indexes.clone())
    }
}

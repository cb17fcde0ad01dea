//! The one reader of a file's headers, frames and footers. The file may be damaged anywhere.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{DamageExt, IoContext};
use cairnlog_base::{Damage, Result};
use cairnlog_disk::internal::try_resize;
use cairnlog_disk::{Disk, File, Open};

use super::open_if_present;
use crate::format::footer::{self, Index, Summary, TimesHead};
use crate::format::frame::{self, HEADER, SALT_AT};
use crate::format::header::{self, Header, Link};
use crate::format::op::Op;
use crate::format::record::Slot;
use crate::format::state::StoredState;
use crate::format::time::{Time, TimeIndex};
use crate::format::{BLOCK, Flaw, Found, Salt, block_end};

/// The page cache would hide what is on the device.
pub(crate) const PAST_THE_CACHE: Open = Open::READ.direct(true);
/// EIO, and what ext4 and XFS return for a failed checksum of their own: EBADMSG and EUCLEAN.
const MEDIA_ERRORS: [i32; 3] = [5, 74, 117];
/// Reads start with a block, for whoever wants only a header, and grow to this.
const MAX_READ: usize = 1 << 20;
/// Enough for the head of a record or of any other item.
const ITEM_HEAD: usize = 16;
const CUT_SHORT: Flaw = Flaw::Broken("the footer is cut short");

/// What lies where a frame should. Its records are not checked.
#[derive(Debug)]
pub(crate) enum RawFrame {
    Whole {
        header: frame::Header,
        records: Range<u64>,
        ops: Vec<Op>,
    },
    /// The header is sound, and so says where the next frame is.
    BadBody(frame::Header, Flaw),
    BadHeader(Flaw),
}

/// It reads ahead, so it does not see what was written after it passed. All its calls block.
#[derive(Debug)]
pub(crate) struct Scanner {
    file: Arc<dyn File>,
    path: PathBuf,
    /// Nothing is read beyond this, so no length in the file can allocate more than it holds.
    len: u64,
    /// Whether a block that the device cannot read shows as zeros, and not as an error.
    salvages: bool,
    /// The first such block.
    unreadable: Option<Damage>,
    buffer: Vec<u8>,
    /// The offset of the buffer in the file.
    origin: u64,
    step: usize,
}

impl Scanner {
    pub(crate) fn new(file: Arc<dyn File>, path: &Path) -> Result<Self> {
        let (len, path) = (file.metadata().at("inspect", path)?.len, path.to_owned());
        let (salvages, unreadable, buffer, origin) = Default::default();
        Ok(Self { file, path, len, salvages, unreadable, buffer, origin, step: BLOCK })
    }

    /// For a check: opens the file, if it is there, to salvage what the device has of it.
    pub(crate) fn open_to_check(disk: &Disk, path: &Path) -> Result<Option<Self>> {
        let file = open_if_present(disk, path, PAST_THE_CACHE)?;
        file.map(|file| Self::new(file, path).map(Self::salvaging)).transpose()
    }

    pub(crate) fn salvaging(self) -> Self {
        Self { salvages: true, ..self }
    }

    pub(crate) fn file(&self) -> &Arc<dyn File> {
        &self.file
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// The file's length when it was opened.
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    /// The first block that the device could not read.
    pub(crate) fn take_unreadable(&mut self) -> Option<Damage> {
        self.unreadable.take()
    }

    /// Drops what was read ahead, which a writer may have changed since.
    pub(crate) fn forget(&mut self) {
        self.buffer.clear();
        self.step = BLOCK;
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
        match self.file.read_full_at(&mut self.buffer, origin) {
            Err(_) if self.salvages => self.salvage(),
            read => {
                self.buffer.truncate(*read.as_ref().unwrap_or(&0));
                read.map(drop).at("read", &self.path)
            }
        }
    }

    /// Fills the buffer a block at a time.
    fn salvage(&mut self) -> Result<()> {
        self.buffer.fill(0);
        for (offset, block) in (self.origin..).step_by(BLOCK).zip(self.buffer.chunks_mut(BLOCK)) {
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
    pub(crate) fn read(&mut self, range: Range<u64>) -> Result<&[u8]> {
        let len = (range.end - range.start) as usize;
        self.ahead(range.start, len).map(|bytes| &bytes[..len.min(bytes.len())])
    }

    pub(crate) fn header(&mut self) -> Result<Found<Header>> {
        self.read(0..header::FIXED as u64).map(|bytes| Header::parse(bytes).into())
    }

    pub(crate) fn state(&mut self, header: &Header) -> Result<Found<StoredState>> {
        let range = header::FIXED as u64..(header::FIXED + header.state_len()) as u64;
        self.read(range).map(|bytes| header.parse_state(bytes).into())
    }

    /// The head of the footer of a segment that ends as `link` says.
    pub(super) fn footer_head(&mut self, link: Link) -> Result<Found<footer::Head>> {
        Ok(match footer::Head::parse(self.ahead(block_end(link.end), footer::HEAD)?, link) {
            Ok(head) if head.marks_range().end > self.len => Found::Flawed(CUT_SHORT),
            parsed => parsed.into(),
        })
    }

    /// The footer without its marks, whose size follows the number of records.
    pub(crate) fn summary(&mut self, link: Link) -> Result<Found<Summary>> {
        Ok(match self.footer_head(link)? {
            Found::Sound(head) => head.parse_summary(self.read(head.summary_range())?).into(),
            Found::Flawed(flaw) => Found::Flawed(flaw),
        })
    }

    /// The head of the index of times in the footer that has `head`.
    pub(super) fn times_head(&mut self, head: &footer::Head) -> Result<Found<TimesHead>> {
        Ok(match TimesHead::parse(self.ahead(head.marks_range().end, footer::TIMES_HEAD)?, head) {
            Ok(times) if times.range(head).end > self.len => Found::Flawed(CUT_SHORT),
            parsed => parsed.into(),
        })
    }

    pub(crate) fn footer(&mut self, link: Link) -> Result<Found<(Summary, Index)>> {
        let head = match self.footer_head(link)? {
            Found::Sound(head) => head,
            Found::Flawed(flaw) => return Ok(Found::Flawed(flaw)),
        };
        let summary = head.parse_summary(self.read(head.summary_range())?);
        let marks = head.parse_marks(self.read(head.marks_range())?).map(<[_]>::to_vec);
        let times = match summary.as_ref().is_ok_and(|it| it.latest != Time::NONE) {
            false => Ok(TimeIndex::default()),
            true => match self.times_head(&head)? {
                Found::Sound(times) => times.parse_index(self.read(times.range(&head))?),
                Found::Flawed(flaw) => Err(flaw),
            },
        };
        Ok(summary
            .and_then(|summary| Ok((summary, Index { marks: marks?, ..Index::new(&[], times?) })))
            .into())
    }

    /// The end of all that counts in a segment whose frames end as `link` says.
    pub(super) fn used_len(&mut self, link: Link) -> Result<u64> {
        let Found::Sound(head) = self.footer_head(link)? else { return Ok(block_end(link.end)) };
        let times = self.times_head(&head)?.sound().map(|times| times.range(&head));
        Ok(times.unwrap_or(head.marks_range()).end.next_multiple_of(BLOCK as u64))
    }

    pub(crate) fn frame(&mut self, salt: Salt, offset: u32) -> Result<RawFrame> {
        const SHORT: Flaw = Flaw::Broken("the file is cut short");
        let start = u64::from(offset);
        let bytes = self.ahead(start, HEADER)?;
        let Some(header) = frame::Header::parse(bytes, salt, offset) else {
            let broken = Flaw::Broken("a frame is missing or its header fails its checksum");
            return Ok(RawFrame::BadHeader(if bytes.len() < HEADER { SHORT } else { broken }));
        };
        let bytes = self.ahead(start, header.len())?.get(..header.len());
        let start = start + HEADER as u64;
        Ok(match bytes.ok_or(SHORT).and_then(|bytes| header.split(bytes)) {
            Ok((records, ops)) => {
                RawFrame::Whole { header, records: start..start + records.len() as u64, ops }
            }
            Err(flaw) => RawFrame::BadBody(header, flaw),
        })
    }

    /// Whether there are remains of the header of a frame at `offset`.
    pub(crate) fn frame_was_begun(&mut self, salt: Salt, offset: u32) -> Result<bool> {
        Ok(frame::Header::was_begun(self.ahead(offset.into(), HEADER)?, salt, offset))
    }

    /// The first sound frame header that starts within `offsets`.
    pub(crate) fn find_frame(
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

    /// The furthest that a frame from `at` on says that the segment was durable.
    pub(crate) fn furthest_vouched(&mut self, salt: Salt, mut at: u32) -> Result<u32> {
        let mut vouched = 0;
        while let Some((_, header)) = self.find_frame(salt, at..u32::MAX)? {
            (vouched, at) = (vouched.max(header.durable()), header.next());
        }
        Ok(vouched)
    }

    /// Where the frames end, going by a footer that no frame follows.
    pub(crate) fn find_end(&mut self, salt: Salt) -> Result<Option<u32>> {
        let mut found = None;
        for offset in (0..self.len).step_by(BLOCK) {
            let end = footer::Head::stated_end(self.ahead(offset, footer::HEAD)?, salt);
            found = end.filter(|&end| block_end(end) == offset).or(found);
        }
        let Some(end) = found else { return Ok(None) };
        Ok(self.find_frame(salt, end..u32::MAX)?.is_none().then_some(end))
    }

    /// Whether `offsets` have the trailer of a frame that is followed at their end.
    pub(crate) fn has_trailer(&mut self, offsets: Range<u32>) -> Result<bool> {
        let bytes = self.read(offsets.start.into()..offsets.end.into())?;
        Ok(memchr::memmem::rfind(bytes, &frame::trailer_bytes(offsets.end)).is_some())
    }

    /// Whether the device cannot read some block from that of `offset` on.
    pub(crate) fn is_unreadable_from(&mut self, offset: u64) -> Result<bool> {
        self.forget();
        self.unreadable = None;
        for at in (offset..self.len).step_by(BLOCK) {
            self.ahead(at, BLOCK)?;
        }
        Ok(self.unreadable.is_some())
    }

    /// The next record within `offsets`, as a read would find it: its offset, and its place in the
    /// bytes from there on.
    pub(crate) fn record(&mut self, offsets: Range<u64>) -> Result<Option<(u64, Slot, &[u8])>> {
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

    /// The damage that `flaw` at `offset` amounts to. A newer format is an error.
    pub(crate) fn damage(&self, offset: u64, flaw: Flaw) -> Result<Damage> {
        let error = flaw.into_error(&self.path, offset, None);
        error.damage().cloned().ok_or(error)
    }
}

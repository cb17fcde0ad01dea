//! A frame, the unit of commit: a header, records, a trailer and operations.

use bytes::Bytes;
use cairnlog_disk::AlignedBuf;
use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use super::op::Op;
use super::record::{self, Binder, HEAD, Head, Slot};
use super::{BLOCK, Flaw, Salt, is_sealed, seal};

const HEADER_WORD: u32 = 0xffff_ff46;
const TRAILER_WORD: u32 = 0xffff_ff54;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(C)]
pub(crate) struct Header {
    crc: U32,
    word: U32,
    salt: U64,
    offset: U32,
    next: U32,
    durable: U32,
    records_len: U32,
    ops_len: U32,
    /// Covers the trailer and the operations.
    ops_crc: U32,
    /// The journal's count of truncations and resets, this frame's included.
    pub(crate) cuts: U32,
    /// Zero. Kept for several logs in one journal.
    stream: U32,
}

pub(crate) const HEADER: usize = size_of::<Header>();
/// The bytes that a frame takes besides its records and operations.
pub(crate) const OVERHEAD: usize = HEADER + HEAD;
/// Where the salt lies in a header, for finding frames past a bad one.
pub(crate) const SALT_AT: usize = 8;

impl Header {
    /// The header that `bytes` start with, if it is that of a frame at `offset` under `salt`.
    pub(crate) fn parse(bytes: &[u8], salt: Salt, offset: u32) -> Option<Self> {
        let (header, _) = Self::read_from_prefix(bytes).ok()?;
        let ours = header.word == HEADER_WORD && header.salt == salt.0 && header.offset == offset;
        let end = u64::from(offset) + header.len() as u64;
        let ordered = header.durable() <= offset && end <= u64::from(header.next());
        (ours && ordered && is_sealed(header.as_bytes())).then_some(header)
    }

    /// Whether `bytes` look like the remains of the header of a frame at `offset`.
    pub(crate) fn was_begun(bytes: &[u8], salt: Salt, offset: u32) -> bool {
        Self::read_from_prefix(bytes).is_ok_and(|(header, _)| {
            let resalted = Self { salt: salt.0.into(), ..header };
            let ours =
                header.salt == salt.0 && (header.word == HEADER_WORD || header.offset == offset);
            // A closed segment's footer starts with the salt and this offset too.
            (ours && header.word != super::footer::WORD)
                || resalted.word == HEADER_WORD && is_sealed(resalted.as_bytes())
        })
    }

    /// The offset of the following frame.
    pub(crate) fn next(&self) -> u32 {
        self.next.get()
    }

    /// The frame vouches that everything before this offset was durable when it was written.
    pub(crate) fn durable(&self) -> u32 {
        self.durable.get()
    }

    /// The frame's length without padding.
    pub(crate) fn len(&self) -> usize {
        OVERHEAD + self.records_len.get() as usize + self.ops_len.get() as usize
    }

    /// Splits `frame`, the [`len`](Self::len) bytes from this header on, into its unchecked
    /// records and its checked operations.
    pub(crate) fn split<'a>(&self, frame: &'a [u8]) -> Result<(&'a [u8], Vec<Op>), Flaw> {
        let (records, rest) = frame[HEADER..].split_at(self.records_len.get() as usize);
        if crc32c::crc32c(rest) != self.ops_crc.get() {
            return Err(Flaw::Broken("a frame's operations fail their checksum"));
        }
        if self.stream != 0 {
            return Err(Flaw::Newer("it holds several streams".to_owned()));
        }
        if rest[..HEAD] != *trailer(self.next()).as_bytes() {
            return Err(Flaw::Senseless("a frame's trailer contradicts its header"));
        }
        Ok((records, Op::decode_all(&rest[HEAD..])?))
    }
}

fn trailer(next: u32) -> Head {
    Head { value: next.into(), word: TRAILER_WORD.into() }
}

/// The trailer of a frame that is followed at `next`.
pub(crate) fn trailer_bytes(next: u32) -> [u8; HEAD] {
    zerocopy::transmute!(trailer(next))
}

/// A frame that passes all its checksums.
#[derive(Debug)]
pub(crate) struct Frame<'a> {
    pub(crate) offset: u32,
    pub(crate) header: Header,
    pub(crate) records: &'a [u8],
    pub(crate) ops: Vec<Op>,
}

impl Frame<'_> {
    /// Hands `apply` each operation, the records from there on and their offset in the segment.
    /// It returns how many bytes of them the operation has taken.
    pub(crate) fn each_op(&self, mut apply: impl FnMut(&Op, &[u8], usize) -> usize) {
        let mut at = 0;
        for op in &self.ops {
            at += apply(op, &self.records[at..], self.offset as usize + HEADER + at);
        }
    }
}

/// The first record of a frame that is not intact.
#[derive(Debug)]
pub(crate) struct BadRecord {
    /// Counted from the frame's first record.
    pub(crate) at: usize,
    pub(crate) index: Option<u64>,
    pub(crate) flaw: Flaw,
}

/// Checks that `records` are exactly the ones that `ops` announce.
pub(crate) fn check_records(records: &[u8], ops: &[Op], salt: Salt) -> Result<(), BadRecord> {
    let mut at = 0;
    for index in ops.iter().filter_map(Op::appended).flatten() {
        let intact = record::slot_at(records, at).filter(|s| s.is_intact(records, salt, index));
        let flaw = Flaw::Broken("a record fails its checksum");
        at = intact.ok_or(BadRecord { at, index: Some(index), flaw })?.data.end;
    }
    if at == records.len() {
        return Ok(());
    }
    Err(BadRecord { at, index: None, flaw: Flaw::Senseless("a frame has surplus records") })
}

/// The first record at or after `at`, passing over the ends and starts of frames, in `bytes` that
/// start at offset `origin` of a segment. An error says how far it got.
#[inline]
pub(crate) fn next_slot(bytes: &[u8], origin: usize, mut at: usize) -> Result<Slot, usize> {
    loop {
        if let Some(slot) = record::slot_at(bytes, at) {
            return Ok(slot);
        }
        let (head, _) = bytes.get(at..).and_then(|b| Head::ref_from_prefix(b).ok()).ok_or(at)?;
        at = match head.word.get() {
            HEADER_WORD => at + HEADER,
            TRAILER_WORD if head.value.get() as usize > origin + at => {
                head.value.get() as usize - origin
            }
            _ => return Err(at),
        };
    }
}

/// The contents of a frame that is yet to be written.
#[derive(Debug, Default)]
pub(crate) struct Draft {
    /// Unbound records, each run with the index of its first.
    runs: Vec<(u64, Bytes)>,
    records_len: usize,
    ops: Vec<Op>,
    ops_len: usize,
    pub(crate) cuts: u32,
}

/// Where a frame goes, and what it vouches for.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Site {
    pub(crate) salt: Salt,
    pub(crate) offset: u32,
    pub(crate) next: u32,
    pub(crate) durable: u32,
}

impl Draft {
    pub(crate) fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// The frame's length without padding.
    pub(crate) fn len(&self) -> usize {
        OVERHEAD + self.records_len + self.ops_len
    }

    /// Where the next record would lie, counted from the start of the frame.
    pub(crate) fn records_end(&self) -> usize {
        HEADER + self.records_len
    }

    /// Adds an operation, with its records if it is an append.
    pub(crate) fn push(&mut self, op: Op, records: Bytes) {
        if let Some(indexes) = op.appended() {
            self.records_len += records.len();
            self.runs.push((indexes.start, records));
        }
        if let Some(last) = self.ops.last_mut()
            && let before = last.encoded_len()
            && last.absorb(&op)
        {
            self.ops_len += last.encoded_len() - before;
        } else {
            self.ops_len += op.encoded_len();
            self.ops.push(op);
        }
    }

    /// `before` is what precedes the frame in its first block.
    pub(crate) fn encoder(self, site: Site, before: Vec<u8>) -> Encoder {
        assert_eq!(before.len(), site.offset as usize % BLOCK);
        let left = (before.len() + self.len()).next_multiple_of(BLOCK);
        let mut ops = Vec::with_capacity(HEAD + self.ops_len);
        ops.extend_from_slice(trailer(site.next).as_bytes());
        self.ops.iter().for_each(|op| op.encode(&mut ops));
        assert_eq!(ops.len(), HEAD + self.ops_len);
        let mut header = Header {
            crc: U32::ZERO,
            word: HEADER_WORD.into(),
            salt: site.salt.0.into(),
            offset: site.offset.into(),
            next: site.next.into(),
            durable: site.durable.into(),
            records_len: (self.records_len as u32).into(),
            ops_len: (self.ops_len as u32).into(),
            ops_crc: crc32c::crc32c(&ops).into(),
            cuts: self.cuts.into(),
            stream: U32::ZERO,
        };
        seal(header.as_mut_bytes());
        let (start, runs) = (Some((before, header)), self.runs.into_iter());
        Encoder { salt: site.salt, left, start, runs, run: None, ops, ops_copied: 0 }
    }
}

/// Gives the whole blocks that hold a frame, in pieces, so that a large one is never copied whole.
#[derive(Debug)]
pub(crate) struct Encoder {
    salt: Salt,
    /// The bytes that are yet to be given.
    left: usize,
    start: Option<(Vec<u8>, Header)>,
    runs: std::vec::IntoIter<(u64, Bytes)>,
    /// The run that the last piece ended in.
    run: Option<(Bytes, Binder)>,
    ops: Vec<u8>,
    ops_copied: usize,
}

impl Encoder {
    pub(crate) fn is_done(&self) -> bool {
        self.left == 0
    }

    /// The next blocks. If `frugal`, they take no more memory than they fill.
    pub(crate) fn next_piece(&mut self, frugal: bool) -> AlignedBuf {
        let large = self.left.min(AlignedBuf::PIECE);
        let small = self.left.min(AlignedBuf::SMALL_PIECE);
        let wanted = if frugal && large < AlignedBuf::PIECE { small } else { large };
        let (mut buf, len) = match AlignedBuf::piece(wanted) {
            Ok(buf) => (buf, wanted),
            Err(_) => (AlignedBuf::with_capacity(small), small),
        };
        self.left -= len;
        if let Some((before, header)) = self.start.take() {
            buf.extend_from_slice(&before);
            buf.extend_from_slice(header.as_bytes());
        }
        self.copy_records(&mut buf, len);
        let ops = &self.ops[self.ops_copied..];
        let ops = &ops[..ops.len().min(len - buf.len())];
        buf.extend_from_slice(ops);
        self.ops_copied += ops.len();
        buf.resize(len);
        buf
    }

    /// Adds records until there are no more, or `buf` has `len` bytes.
    fn copy_records(&mut self, buf: &mut AlignedBuf, len: usize) {
        let begin = |(first, records)| (records, Binder::new(self.salt, first));
        while let Some((records, mut binder)) =
            self.run.take().or_else(|| self.runs.next().map(begin))
        {
            let (rest, start) = (&records[binder.copied()..], buf.len());
            buf.extend_from_slice(&rest[..rest.len().min(len - start)]);
            binder.bind(&records, &mut buf[start..]);
            if binder.copied() < records.len() {
                self.run = Some((records, binder));
                return;
            }
        }
    }
}

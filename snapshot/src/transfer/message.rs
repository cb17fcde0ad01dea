//! What the two ends of a stream say to each other.

use std::ops::Range;

use bytes::Bytes;
use zerocopy::little_endian::U64;
use zerocopy::{FromBytes, IntoBytes};

use super::bad_stream;
use super::buffer::Buffer;
use super::frame::{ASK, BUSY, CHUNK, DONE, END, FAILED, HEADER, Header, MISSING, NEED, Offer};
use crate::{Chunk, Error, ErrorKind, Result};

/// The stretches in one answer. A receiver that lacks more names the rest in its next.
pub(crate) const MOST_RANGES: usize = 1 << 16;
const MOST_CHARACTERS: usize = 4096;

/// The kinds of error that cross the wire, by their code. Code 0 stands for all others.
const KINDS: [ErrorKind; 8] = [
    ErrorKind::Refused,
    ErrorKind::BadStream,
    ErrorKind::InvalidInput,
    ErrorKind::TooLarge,
    ErrorKind::WrongLabel,
    ErrorKind::Unsupported,
    ErrorKind::DiskFull,
    ErrorKind::Aborted,
];

#[derive(Debug)]
pub(crate) enum Message {
    Chunk(Chunk),
    /// Sender: that was all, and I hear no answer.
    End,
    /// Sender: what do you lack of this snapshot?
    Ask(Offer),
    /// Receiver: this.
    Missing(Vec<Range<u64>>),
    /// Receiver: my answer is coming.
    Busy,
    /// Receiver: nothing; it is installed.
    Done,
    /// Either: I give up.
    Failed(Error),
    /// Follower: send me the newest snapshot.
    Need,
}

impl Message {
    pub(crate) fn encode(&self) -> Bytes {
        let (kind, payload) = match self {
            Self::Chunk(chunk) => return chunk.to_bytes(),
            Self::End => (END, Vec::new()),
            Self::Ask(_) => (ASK, Vec::new()),
            Self::Missing(ranges) => {
                let bounds = ranges.iter().flat_map(|range| [range.start, range.end]);
                (MISSING, bounds.flat_map(u64::to_le_bytes).collect())
            }
            Self::Busy => (BUSY, Vec::new()),
            Self::Done => (DONE, Vec::new()),
            Self::Failed(error) => {
                let code = KINDS.iter().position(|&kind| kind == error.kind()).unwrap_or(0);
                let text: String = error.to_string().chars().take(MOST_CHARACTERS).collect();
                (FAILED, [&[code as u8], text.as_bytes()].concat())
            }
            Self::Need => (NEED, Vec::new()),
        };
        let offer = if let Self::Ask(offer) = self { *offer } else { Offer::none() };
        let header = Header::new(kind, offer, 0, payload.len(), crc32c::crc32c(&payload));
        [header.as_bytes(), &payload].concat().into()
    }

    pub(super) fn decode(frame: Buffer) -> Result<Self> {
        let (aligned, frame) = (frame.is_aligned(), frame.freeze());
        let header = Header::parse(&frame)?;
        if header.kind == CHUNK {
            let mut chunk = Chunk::from_bytes(frame)?;
            chunk.aligned = aligned;
            return Ok(Self::Chunk(chunk));
        }
        let payload = &frame[HEADER..];
        header.check_payload(payload)?;
        Ok(match header.kind.get() {
            END => Self::End,
            ASK => Self::Ask(header.offer()),
            MISSING => {
                let pairs = <[[U64; 2]]>::ref_from_bytes(payload)
                    .map_err(|_| bad_stream("the list of what is missing is malformed"))?;
                Self::Missing(pairs.iter().map(|[start, end]| start.get()..end.get()).collect())
            }
            BUSY => Self::Busy,
            DONE => Self::Done,
            FAILED => Self::Failed(decode_error(payload)),
            NEED => Self::Need,
            kind => {
                let message =
                    format!("the stream has a frame of kind {kind}, from a newer release");
                return Err(Error::new(ErrorKind::Unsupported, message));
            }
        })
    }

    /// The error for a message that makes no sense where it came.
    pub(crate) fn out_of_step(&self) -> Error {
        let what = match self {
            Self::Chunk(_) | Self::End | Self::Ask(_) => "a sender",
            _ => "a receiver",
        };
        bad_stream(format!("the stream is out of step: it has an unexpected frame from {what}"))
    }
}

/// The text is a stranger's, and will reach a log or a terminal.
fn decode_error(payload: &[u8]) -> Error {
    let (&code, text) = payload.split_first().unwrap_or((&0, &[]));
    let mut message = String::new();
    for character in String::from_utf8_lossy(text).chars().take(MOST_CHARACTERS) {
        if character.is_control() {
            message.extend(character.escape_default());
        } else {
            message.push(character);
        }
    }
    Error::new(KINDS.get(usize::from(code)).copied().unwrap_or(KINDS[0]), message)
}

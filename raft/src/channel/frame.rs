//! What a channel carries between transfers. `docs/internals/streams.md` has the layout.

use cairnlog::{Error, ErrorKind, Result};
use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::{AsyncReadExt, AsyncWriteExt};

const MAGIC: [u8; 8] = *b"CAIRNGRP";
const VERSION: u16 = 1;
const HEADER_BYTES: usize = 28;
const MAX_PAYLOAD_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Offer = 1,
    Accept = 2,
    Refuse = 3,
    Answer = 4,
}

#[derive(Debug)]
pub(super) struct Frame {
    pub(super) kind: Kind,
    pub(super) group: u64,
    pub(super) payload: Vec<u8>,
}

pub(super) fn bad(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::BadStream, format!("the snapshot channel {why}"))
}

pub(super) fn encode(kind: Kind, group: u64, payload: &[u8]) -> Result<Vec<u8>> {
    let len = payload.len();
    if len > MAX_PAYLOAD_BYTES {
        let message = format!("a note or answer has at most {MAX_PAYLOAD_BYTES} bytes, not {len}");
        return Err(Error::new(ErrorKind::TooLarge, message));
    }
    let (version, kind) = (VERSION.to_le_bytes(), (kind as u16).to_le_bytes());
    let mut out =
        [&MAGIC[..], &version, &kind, &(len as u32).to_le_bytes(), &group.to_le_bytes()].concat();
    out.extend(checksum(&out, payload).to_le_bytes());
    out.extend(payload);
    Ok(out)
}

fn checksum(fields: &[u8], payload: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(fields), payload)
}

pub(super) async fn write(mut writer: impl AsyncWrite + Unpin, frame: &[u8]) -> Result<()> {
    writer.write_all(frame).await?;
    Ok(writer.flush().await?)
}

/// Nothing, if the stream ends before the frame's first byte.
pub(super) async fn read(mut reader: impl AsyncRead + Unpin) -> Result<Option<Frame>> {
    let mut header = Vec::with_capacity(HEADER_BYTES);
    match (&mut reader).take(HEADER_BYTES as u64).read_to_end(&mut header).await? {
        0 => return Ok(None),
        HEADER_BYTES => {}
        _ => return Err(bad("ends within a frame")),
    }
    let number = |at: usize, len: usize| {
        header[at..at + len].iter().rev().fold(0, |high, &byte| high << 8 | u64::from(byte))
    };
    let (version, kind, len) = (number(8, 2), number(10, 2), number(12, 4));
    if header[..8] != MAGIC {
        return Err(bad("carries something else"));
    } else if version != u64::from(VERSION) {
        let message = format!("the peer's snapshot channel has version {version}, not {VERSION}");
        return Err(Error::new(ErrorKind::Unsupported, message));
    } else if len > MAX_PAYLOAD_BYTES as u64 {
        return Err(bad(format_args!("announces a frame of {len} bytes")));
    }
    let mut payload = Vec::new();
    if reader.take(len).read_to_end(&mut payload).await? as u64 != len {
        return Err(bad("ends within a frame"));
    } else if u64::from(checksum(&header[..24], &payload)) != number(24, 4) {
        return Err(bad("has a frame that fails its checksum"));
    }
    let kinds = [Kind::Offer, Kind::Accept, Kind::Refuse, Kind::Answer];
    let known = kinds.into_iter().find(|&known| known as u64 == kind);
    let kind = known.ok_or_else(|| bad(format_args!("has a frame of the unknown kind {kind}")))?;
    Ok(Some(Frame { kind, group: number(16, 8), payload }))
}

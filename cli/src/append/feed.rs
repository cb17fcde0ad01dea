//! Turning lines into batches. Each read's lines are submitted at once, and the journal gathers
//! the batches that wait into commits.

use std::sync::mpsc::SyncSender;

use cairnlog::{Accepted, Batch, Entry, ErrorKind, Journal};

use super::input::{Arrived, Input};
use crate::args::Format;
use crate::failure::{Failure, Result};
use crate::jsonl::{self, Parsed};
use crate::messages;

/// About what a record takes beside its data.
const RECORD_OVERHEAD: usize = 16;

#[derive(Debug)]
pub(super) struct Feed {
    pub(super) journal: Journal,
    pub(super) accepted: SyncSender<Accepted>,
    pub(super) format: Format,
    pub(super) term: Option<u64>,
    pub(super) batch_bytes: usize,
    pub(super) max_record: usize,
}

/// A batch of the first lines of some text.
struct Packed {
    batch: Batch,
    bytes: usize,
    lines: u64,
    /// What is wrong with the line after them.
    bad: Option<String>,
}

impl Feed {
    /// Submits all of `input` up to the first bad line.
    pub(super) fn run(mut self, mut input: Input, progress: impl Fn(u64, u64)) -> Result {
        let (name, total) = (input.name.clone(), input.len().unwrap_or(0));
        let bad = |line, why: String| Failure::failed(format_args!("line {line} of {name}: {why}"));
        let longest_line = match self.format {
            Format::Lines => self.max_record,
            Format::Jsonl => jsonl::longest_line(self.max_record),
        };
        let (mut line, mut done) = (1_u64, 0);
        loop {
            let mut text = match input.next(longest_line)? {
                Arrived::Lines(text) => text,
                Arrived::TooLong => return Err(bad(line, self.too_long())),
                Arrived::End => return Ok(()),
            };
            if let (0, Format::Lines, Some(wide)) =
                (done, self.format, jsonl::marked_encoding(text))
            {
                messages::warn(format_args!(
                    "{name} looks like {wide}, but is split at newline bytes and stored as it is; \
                     for text, convert it first with `iconv -f {wide} -t UTF-8`"
                ));
            }
            done += text.len() as u64;
            while !text.is_empty() {
                let packed = self.pack(text);
                match self.submit(packed.batch) {
                    Ok(()) => (text, line) = (&text[packed.bytes..], line + packed.lines),
                    Err(error) if !blames_input(error.kind()) => return Err(error.into()),
                    Err(error) if packed.lines == 1 => return Err(bad(line, error.to_string())),
                    // A refused batch leaves no trace, so its lines can be tried one by one.
                    Err(_) => {
                        self.batch_bytes = 0;
                        continue;
                    }
                }
                if let Some(why) = packed.bad {
                    return Err(bad(line, why));
                }
            }
            progress(done, total.max(done));
        }
    }

    fn submit(&self, batch: Batch) -> cairnlog::Result<()> {
        if !batch.is_empty() {
            // If nobody listens the store is being closed, which the next submit hears.
            _ = self.accepted.send(self.journal.submit_blocking(batch)?);
        }
        Ok(())
    }

    fn pack(&self, text: &[u8]) -> Packed {
        let mut batch = Batch::with_capacity(1, self.batch_bytes.min(2 * text.len()));
        let (mut bytes, mut lines, mut size, mut bad) = (0, 0, 0, None);
        // The index that the batch has made sure its next record gets.
        let mut assured = None;
        let unterminated = (!text.ends_with(b"\n")).then_some(text.len());
        for end in memchr::memchr_iter(b'\n', text).chain(unterminated) {
            let line = &text[bytes..end];
            size += line.len() + RECORD_OVERHEAD;
            if size > self.batch_bytes && lines > 0 {
                break;
            }
            match self.parse(line) {
                Ok(Some(Parsed { index, term, position, data })) => {
                    if let Some(index) = index.filter(|_| index != assured) {
                        (batch, assured) = (batch.start_at(index), Some(index));
                    }
                    let entry = Entry::new(&data);
                    let entry = term.or(self.term).map_or(entry, |term| entry.term(term));
                    batch.push(position.map_or(entry, |position| entry.position(position)));
                    assured = assured.and_then(|index| index.checked_add(1));
                }
                Ok(None) => {}
                Err(why) => {
                    bad = Some(why);
                    break;
                }
            }
            (bytes, lines) = (text.len().min(end + 1), lines + 1);
        }
        Packed { batch, bytes, lines, bad }
    }

    fn parse<'a>(&self, line: &'a [u8]) -> Result<Option<Parsed<'a>>, String> {
        let parsed = match self.format {
            Format::Lines => Some(Parsed { data: line.into(), ..Parsed::default() }),
            Format::Jsonl => jsonl::parse(line)?,
        };
        match parsed {
            Some(parsed) if parsed.data.len() > self.max_record => Err(self.too_long()),
            parsed => Ok(parsed),
        }
    }

    fn too_long(&self) -> String {
        format!("it is over the limit of {} bytes a record (--max-record-size)", self.max_record)
    }
}

fn blames_input(kind: ErrorKind) -> bool {
    matches!(kind, ErrorKind::Conflict | ErrorKind::InvalidInput | ErrorKind::TooLarge)
}

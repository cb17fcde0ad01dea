//! Turning lines into batches. Each read's lines are submitted at once, and the journal gathers
//! the batches that wait into commits.

use std::collections::BTreeMap;
use std::sync::mpsc::SyncSender;

use cairnlog::{Accepted, Batch, Entry, Error, ErrorKind};

use super::input::{Arrived, Input};
use super::target::Target;
use crate::args::Format;
use crate::failure::{Failure, Result};
use crate::jsonl::{self, Parsed};
use crate::messages;

/// About what a record takes beside its data.
const RECORD_OVERHEAD: usize = 16;

#[derive(Debug)]
pub(super) struct Feed {
    pub(super) target: Target,
    /// Each with how many lines have been read through its last.
    pub(super) accepted: SyncSender<(Accepted, u64)>,
    pub(super) format: Format,
    pub(super) term: Option<u64>,
    pub(super) batch_bytes: usize,
    pub(super) max_record: usize,
}

/// Batches of the first lines of some text.
struct Packed {
    /// By the number of their journal, each with the index that it has made sure its next record
    /// gets.
    batches: BTreeMap<usize, (Batch, Option<u64>)>,
    bytes: usize,
    lines: u64,
    /// What is wrong with the line after them.
    bad: Option<Error>,
}

impl Feed {
    /// Submits all of `input` up to the first bad line.
    pub(super) fn run(mut self, input: Input, progress: impl Fn(u64, u64)) -> Result {
        self.submit_all(input, progress).inspect_err(|_| self.target.remove_unused())
    }

    fn submit_all(&mut self, mut input: Input, progress: impl Fn(u64, u64)) -> Result {
        let (name, total) = (input.name.clone(), input.len().unwrap_or(0));
        let bad = |line, why: String| Failure::failed(format_args!("line {line} of {name}: {why}"));
        let longest_line = match self.format {
            Format::Lines => self.max_record,
            Format::Jsonl => jsonl::longest_line(self.max_record),
        };
        let (mut line, mut done, mut last) = (1_u64, 0, None);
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
                match self
                    .target
                    .submit(packed.batches.into_iter().map(|(number, (it, _))| (number, it)))
                {
                    Ok(accepted) => {
                        (text, line) = (&text[packed.bytes..], line + packed.lines);
                        // Blank lines are as durable as what came before them.
                        last = accepted.or(last.filter(|_| matches!(self.target, Target::Set(_))));
                        // If nobody listens the store is being closed, which the next submit hears.
                        last.iter()
                            .for_each(|last| _ = self.accepted.send((last.clone(), line - 1)));
                    }
                    Err(error) if !blames_input(error.kind()) => return Err(error.into()),
                    Err(error) if packed.lines == 1 => return Err(bad(line, error.to_string())),
                    // A refused batch leaves no trace, so its lines can be tried one by one.
                    Err(_) => {
                        self.batch_bytes = 0;
                        continue;
                    }
                }
                if let Some(error) = packed.bad {
                    return Err(Failure::from(error)
                        .reworded(|why| format!("line {line} of {name}: {why}")));
                }
            }
            progress(done, total.max(done));
        }
    }

    fn pack(&mut self, text: &[u8]) -> Packed {
        let unterminated = (!text.ends_with(b"\n")).then_some(text.len());
        let (mut parsed, mut start, mut size, mut bad) = (Vec::new(), 0, 0, None);
        for end in memchr::memchr_iter(b'\n', text).chain(unterminated) {
            size += end - start + RECORD_OVERHEAD;
            if size > self.batch_bytes && !parsed.is_empty() {
                break;
            }
            match self.parse(&text[start..end]) {
                Ok(line) => parsed.push((text.len().min(end + 1), line)),
                Err(why) => {
                    bad = Some(Error::new(ErrorKind::InvalidInput, why));
                    break;
                }
            }
            start = end + 1;
        }
        self.target.prepare(parsed.iter().filter_map(|(_, line)| line.as_ref()?.store.as_deref()));
        let mut packed = Packed { batches: BTreeMap::new(), bytes: 0, lines: 0, bad };
        let capacity = if matches!(self.target, Target::One(..)) {
            self.batch_bytes.min(2 * text.len())
        } else {
            0
        };
        for (end, line) in parsed {
            if let Some(Parsed { store, index, term, position, time, data }) = line {
                let number = match self.target.number_of(store.as_deref()) {
                    Ok(number) => number,
                    Err(error) => return Packed { bad: Some(error), ..packed },
                };
                let (batch, assured) = packed
                    .batches
                    .entry(number)
                    .or_insert_with(|| (Batch::with_capacity(1, capacity), None));
                if let Some(index) = index.filter(|_| index != *assured) {
                    (*batch, *assured) = (std::mem::take(batch).start_at(index), Some(index));
                }
                let entry = Entry::new(&data);
                let entry = term.or(self.term).map_or(entry, |term| entry.term(term));
                let entry = time.map_or(entry, |time| entry.time(time));
                batch.push(position.map_or(entry, |position| entry.position(position)));
                *assured = assured.and_then(|index| index.checked_add(1));
            }
            (packed.bytes, packed.lines) = (end, packed.lines + 1);
        }
        packed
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

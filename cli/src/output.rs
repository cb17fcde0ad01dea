//! All that goes to stdout.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::os::fd::AsFd;

use serde::Serialize;
use serde_json::ser::Formatter;

use crate::failure::{Failure, Result, Status};
use crate::text::{self, Escaped};

/// Standard input or output, without the buffering of `std`.
pub(crate) fn unbuffered(stream: impl AsFd) -> Result<File> {
    let fd = stream.as_fd().try_clone_to_owned();
    fd.map(File::from).map_err(|error| Failure::cannot("use a standard stream", error))
}

/// Buffered stdout. Only [`flush`](Self::flush) reports whether the end was written.
#[derive(Debug)]
pub(crate) struct Output {
    out: BufWriter<File>,
    terminal: bool,
}

impl Output {
    pub(crate) fn new() -> Result<Self> {
        let out = unbuffered(io::stdout())?;
        Ok(Self { terminal: out.is_terminal(), out: BufWriter::with_capacity(64 << 10, out) })
    }

    /// A line of a report. Control characters are escaped everywhere, so that it stays one line.
    pub(crate) fn line(&mut self, line: impl Display) -> Result {
        writeln!(self.out, "{}", Escaped(line.to_string().as_bytes())).map_err(unwritten)
    }

    /// Columns, two spaces apart at least.
    pub(crate) fn table<const N: usize>(&mut self, rows: &[[String; N]]) -> Result {
        let escape = |cell: &String| Escaped(cell.as_bytes()).to_string();
        let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(escape)).collect();
        let widest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
        let widths: [usize; N] = std::array::from_fn(|column| widest(column).unwrap_or(0));
        rows.iter().try_for_each(|row| {
            // `format!` cannot pad to more than 65,535 characters.
            let pad = |(cell, width): (&String, usize)| format!("{cell:0$}  ", width.min(200));
            self.line(row.iter().zip(widths).map(pad).collect::<String>().trim_end())
        })
    }

    /// The program's own text, before a record on the same line.
    pub(crate) fn prefix(&mut self, text: &str) -> Result {
        write!(self.out, "{text}\t").map_err(unwritten)
    }

    /// A record and a newline: exact, except on a terminal.
    pub(crate) fn record(&mut self, data: &[u8]) -> Result {
        let written = match self.terminal {
            true => writeln!(self.out, "{}", Escaped(data)),
            false => self.out.write_all(data).and_then(|()| self.out.write_all(b"\n")),
        };
        written.map_err(unwritten)
    }

    /// JSON on one line.
    pub(crate) fn json(&mut self, value: &impl Serialize) -> Result {
        let out = &mut self.out;
        let written = match self.terminal {
            true => value.serialize(&mut serde_json::Serializer::with_formatter(out, ForTerminal)),
            false => serde_json::to_writer(out, value),
        };
        written.map_err(io::Error::from).and_then(|()| self.out.write_all(b"\n")).map_err(unwritten)
    }

    pub(crate) fn flush(&mut self) -> Result {
        self.out.flush().map_err(unwritten)
    }
}

/// Prints all that `write` writes.
pub(crate) fn print(write: impl FnOnce(&mut Output) -> Result) -> Result {
    let mut output = Output::new()?;
    let outcome = write(&mut output);
    outcome.and(output.flush())
}

/// Prints the program's own text as it is.
pub(crate) fn print_bytes(bytes: &[u8]) -> Result {
    print(|output| output.out.write_all(bytes).map_err(unwritten))
}

fn unwritten(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::quiet(Status::Done),
        _ => Failure::cannot("write to stdout", error),
    }
}

/// Also escapes the control characters that JSON lets through.
struct ForTerminal;

impl Formatter for ForTerminal {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, s: &str) -> io::Result<()> {
        s.chars().try_for_each(|c| match text::is_control(c) {
            true => write!(out, "\\u{:04x}", u32::from(c)),
            false => write!(out, "{c}"),
        })
    }
}

//! Reading whole lines as they arrive, in bounded memory.

use std::fs::File;
use std::io::{self, IsTerminal, Read};
use std::path::Path;

use crate::failure::{Failure, Result};
use crate::output;

const READ_BYTES: usize = 1 << 20;

#[derive(Debug)]
pub(super) struct Input {
    file: File,
    pub(super) name: String,
    buffer: Vec<u8>,
    /// The bytes of the buffer that were handed out, and those that were read.
    taken: usize,
    filled: usize,
    ended: bool,
}

#[derive(Debug)]
pub(super) enum Arrived<'a> {
    /// One or more lines. Only the input's last may lack its newline.
    Lines(&'a [u8]),
    /// The next line is over the limit.
    TooLong,
    End,
}

impl Input {
    pub(super) fn open(path: Option<&Path>) -> Result<Self> {
        let (file, name) = match path.filter(|path| *path != Path::new("-")) {
            Some(path) => {
                let name = path.display().to_string();
                let cannot = |error| Failure::cannot(format_args!("open {name}"), error);
                (File::open(path).map_err(cannot)?, name)
            }
            None => (output::unbuffered(io::stdin())?, "stdin".to_owned()),
        };
        if file.metadata().is_ok_and(|found| found.is_dir()) {
            return Err(Failure::failed(format_args!("cannot read {name}: it is a directory")));
        }
        Ok(Self { file, name, buffer: Vec::new(), taken: 0, filled: 0, ended: false })
    }

    /// Its size, if it is a file.
    pub(super) fn len(&self) -> Option<u64> {
        self.file.metadata().ok().filter(|found| found.is_file()).map(|found| found.len())
    }

    pub(super) fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    /// Waits for a line, and for nothing more once there is one.
    pub(super) fn next(&mut self, longest_line: usize) -> Result<Arrived<'_>> {
        self.buffer.copy_within(self.taken..self.filled, 0);
        (self.filled, self.taken) = (self.filled - self.taken, 0);
        if self.buffer.len() > 4 * READ_BYTES {
            self.buffer.truncate(self.filled + READ_BYTES);
            self.buffer.shrink_to_fit();
        }
        while self.taken == 0 && !self.ended {
            if self.filled > longest_line {
                return Ok(Arrived::TooLong);
            }
            let start = self.filled;
            self.fill()?;
            self.taken = match memchr::memrchr(b'\n', &self.buffer[start..self.filled]) {
                Some(newline) => start + newline + 1,
                None if self.ended => self.filled,
                None => 0,
            };
        }
        Ok(if self.taken == 0 { Arrived::End } else { Arrived::Lines(&self.buffer[..self.taken]) })
    }

    fn fill(&mut self) -> Result {
        let end = self.filled + READ_BYTES;
        let cannot = |error| Failure::cannot(format_args!("read {}", self.name), error);
        let more = end.saturating_sub(self.buffer.len());
        let room = self.buffer.try_reserve(more).or_else(|_| self.buffer.try_reserve_exact(more));
        room.map_err(|error| cannot(io::Error::from(error)))?;
        self.buffer.resize(self.buffer.len().max(end), 0);
        let read = loop {
            match self.file.read(&mut self.buffer[self.filled..end]) {
                Ok(read) => break read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(cannot(error)),
            }
        };
        (self.filled, self.ended) = (self.filled + read, read == 0);
        Ok(())
    }
}

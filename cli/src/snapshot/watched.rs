//! A stream that the library writes to, and what became of that.

use std::fs::File;
use std::io::{self, Write};

#[derive(Debug)]
pub(super) struct Watched {
    file: File,
    pub(super) used: bool,
    /// The library would call it a broken link, but on stdout it may be a closed pipe or a full disk.
    pub(super) error: Option<io::Error>,
}

impl Watched {
    pub(super) fn new(file: File) -> Self {
        Self { file, used: false, error: None }
    }
}

impl Write for Watched {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.used = true;
        self.file.write_all(bytes).map(|()| bytes.len()).map_err(|error| {
            let kind = error.kind();
            self.error = Some(error);
            kind.into()
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

//! Changes to a file's contents, and the space that they take.

use std::io;
use std::ops::Range;

use super::{BLOCK, Body, Fs, Ino, MAX_LEN, Moment, Route, errno};

const UNIT: u64 = BLOCK as u64;

impl Fs {
    /// A file uses its allocated blocks while it has a name or is open; a directory uses one.
    pub(crate) fn used_space(&self) -> u64 {
        let present = self.inodes().filter(|(_, node)| node.links + node.opens > 0);
        let blocks = present.map(|(_, node)| match &node.body {
            Body::File(contents) => contents.allocated.count(),
            Body::Directory(_) => 1,
            Body::Symlink(_) | Body::Special => 0,
        });
        blocks.sum::<u64>() * UNIT
    }

    pub(crate) fn free_space(&self) -> u64 {
        let left = |capacity: u64| capacity.saturating_sub(self.used_space()) / UNIT * UNIT;
        self.capacity.map_or(MAX_LEN, left)
    }

    /// Allocates as much of `bytes` as there is room for, and returns where that ends.
    fn reserve(&mut self, ino: Ino, bytes: Range<u64>) -> u64 {
        let budget = self.free_space() / UNIT;
        let (first, allocated) = (bytes.start / UNIT, &mut self.file(ino).allocated);
        let end = allocated.reach(first..bytes.end.div_ceil(UNIT), budget);
        allocated.insert(first..end);
        (end * UNIT).clamp(bytes.start, bytes.end)
    }

    fn touch(&mut self, ino: Ino) -> Moment {
        let moment = self.moment();
        self.node_mut(ino).modified = moment;
        moment
    }

    /// Writes as many of the bytes as there is room for.
    pub(crate) fn write(
        &mut self,
        ino: Ino,
        bytes: &[u8],
        offset: u64,
        route: Route,
    ) -> io::Result<usize> {
        if bytes.is_empty() {
            return Ok(0);
        }
        let end = within_limit(offset.saturating_add(bytes.len() as u64))?;
        let len = (self.reserve(ino, offset..end) - offset) as usize;
        if len == 0 {
            return Err(errno(libc::ENOSPC));
        }
        let moment = self.touch(ino);
        self.file(ino).write(&bytes[..len], offset, route, moment);
        Ok(len)
    }

    /// Like ext4, keeps what it got when the space runs out.
    pub(crate) fn allocate(&mut self, ino: Ino, len: u64) -> io::Result<()> {
        let end = self.reserve(ino, 0..within_limit(len)?);
        if end > self.file(ino).len() {
            self.set_len(ino, end)?;
        }
        if end < len { Err(errno(libc::ENOSPC)) } else { Ok(()) }
    }

    pub(crate) fn set_len(&mut self, ino: Ino, len: u64) -> io::Result<()> {
        let (len, moment) = (within_limit(len)?, self.touch(ino));
        self.file(ino).set_len(len, moment);
        Ok(())
    }
}

fn within_limit(len: u64) -> io::Result<u64> {
    match len {
        ..=MAX_LEN => Ok(len),
        _ if i64::try_from(len).is_ok() => Err(errno(libc::EFBIG)),
        _ => Err(errno(libc::EINVAL)),
    }
}

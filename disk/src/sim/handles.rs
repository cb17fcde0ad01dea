//! Open files: their locks and maps, and their reads, writes and syncs.

use std::io;
use std::ops::Range;

use super::Effect;
use super::fs::{Ino, Moment, Route, errno};
use super::op::span;
use super::perform::How;
use super::ranges::Ranges;
use super::state::{Id, State};
use crate::Lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Cache {
    Used,
    Bypassed {
        alignment: usize,
    },
    /// `O_DIRECT` was asked for and refused.
    Evicted,
}

/// What never changes about an open file.
#[derive(Clone, Copy, Debug)]
pub(super) struct Handle {
    pub(super) id: Id,
    pub(super) process: u32,
    pub(super) ino: Ino,
    pub(super) writable: bool,
    pub(super) cache: Cache,
}

impl Handle {
    pub(super) fn alignment(&self) -> usize {
        match self.cache {
            Cache::Bypassed { alignment } => alignment,
            Cache::Used | Cache::Evicted => 1,
        }
    }

    pub(super) fn route(&self) -> Route {
        match self.cache {
            Cache::Bypassed { .. } => Route::Direct,
            Cache::Used | Cache::Evicted => Route::Buffered,
        }
    }

    pub(super) fn check_write(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let bits = bytes.as_ptr().addr() | bytes.len() | offset as usize;
        if !self.writable {
            Err(errno(libc::EBADF))
        } else if !bytes.is_empty() && !bits.is_multiple_of(self.alignment()) {
            Err(errno(libc::EINVAL))
        } else {
            Ok(())
        }
    }
}

/// What a sync makes durable.
pub(super) struct Cover {
    /// What was written up to this moment.
    pub(super) through: Moment,
    /// The range of a write-through, which leaves the rest of the file as it is.
    pub(super) only: Option<Range<u64>>,
}

/// An open file description.
pub(super) struct Description {
    pub(super) handle: Handle,
    /// The file, its maps and its started operations.
    pub(super) users: usize,
    /// The length of each map.
    pub(super) maps: Vec<u64>,
    shared: Ranges,
    exclusive: Ranges,
    failures_heard: u64,
}

impl State {
    pub(super) fn register(&mut self, handle: Handle) {
        self.fs.hold(handle.ino);
        let (maps, shared, exclusive) = Default::default();
        let failures_heard = self.fs.file(handle.ino).failures;
        let description = Description { handle, users: 1, maps, shared, exclusive, failures_heard };
        self.open.insert(handle.id, description);
    }

    pub(super) fn description(&mut self, handle: Handle) -> &mut Description {
        self.open.get_mut(&handle.id).expect("a live process's files are open")
    }

    /// Takes one user from a description, and closes it after the last.
    pub(super) fn release(&mut self, handle: Handle) {
        let Some(description) = self.open.get_mut(&handle.id) else { return };
        description.users -= 1;
        if description.users == 0 {
            self.open.remove(&handle.id);
            self.fs.release(handle.ino);
        }
    }

    pub(super) fn read(&mut self, handle: Handle, buf: &mut [u8], offset: u64, how: How) -> usize {
        let file = self.fs.file(handle.ino);
        if handle.cache == Cache::Evicted {
            file.drop_clean_pages();
        }
        let mut len = file.len().saturating_sub(offset).min(buf.len() as u64) as usize;
        if how.short && len > 1 {
            len = 1 + self.dice.index(len - 1);
        }
        file.read(&mut buf[..len], offset, handle.route())
    }

    pub(super) fn write(
        &mut self,
        handle: Handle,
        bytes: &[u8],
        offset: u64,
        how: How,
    ) -> io::Result<usize> {
        handle.check_write(bytes, offset)?;
        let (unit, mut len) = (handle.alignment(), bytes.len());
        if (how.short || how.effect == Effect::Part) && len > unit {
            len = (1 + self.dice.index(len / unit - 1)) * unit;
        }
        self.check_unmapped(handle, span(offset, len), "a write to");
        self.fs.write(handle.ino, &bytes[..len], offset, handle.route())
    }

    pub(super) fn check_unmapped(&mut self, handle: Handle, range: Range<u64>, what: &str) {
        if !self.config.self_checks || range.is_empty() {
            return;
        }
        let mut same_file = self.open.values().filter(|other| other.handle.ino == handle.ino);
        if let Some(other) = same_file.find(|other| other.maps.iter().any(|&len| range.start < len))
        {
            let (path, process) = (self.fs.path_of(handle.ino), other.handle.process);
            let path = path.display();
            self.violation(format!(
                "{what} {range:?} of {path}, which process {process} has mapped"
            ));
        }
    }

    pub(super) fn sync(&mut self, handle: Handle, cover: &Cover, how: How) -> io::Result<()> {
        let file = self.fs.file(handle.ino);
        match how.effect {
            Effect::All | Effect::Late(_) => match cover.only.clone() {
                Some(range) => file.sync_within(cover.through, range),
                None => file.sync(cover.through),
            },
            Effect::Part if how.failing => {
                file.fail_sync(self.config.sector, || self.dice.one_in(2))
            }
            Effect::None if how.failing => file.fail_sync(self.config.sector, || false),
            Effect::Part | Effect::None => {}
        }
        file.failures += u64::from(how.failing);
        let failures = file.failures;
        let heard = std::mem::replace(&mut self.description(handle).failures_heard, failures);
        if heard == failures { Ok(()) } else { Err(errno(libc::EIO)) }
    }

    /// Where a lock of another open file starts that conflicts with `lock`.
    pub(super) fn conflict(&self, handle: Handle, range: &Range<u64>, lock: Lock) -> Option<u64> {
        let is_rival = |other: &Handle| other.ino == handle.ino && other.id != handle.id;
        self.open.values().filter(|other| is_rival(&other.handle)).find_map(|other| {
            let shared = other.shared.find(range).filter(|_| lock == Lock::Exclusive);
            shared.into_iter().chain(other.exclusive.find(range)).min()
        })
    }

    /// Replaces the file's own locks within `range`.
    pub(super) fn set_lock(&mut self, handle: Handle, range: Range<u64>, lock: Option<Lock>) {
        let Description { shared, exclusive, .. } = self.description(handle);
        shared.remove(range.clone());
        exclusive.remove(range.clone());
        match lock {
            Some(Lock::Shared) => shared.insert(range),
            Some(Lock::Exclusive) => exclusive.insert(range),
            None => {}
        }
    }
}

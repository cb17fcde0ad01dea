//! A simulated open [`File`], and its maps.

use std::ops::Range;
use std::sync::Arc;
use std::{fmt, io};

use super::fs::errno;
use super::handles::{Cover, Description, Handle};
use super::op::{Call, Target, span};
use super::perform::How;
use super::started::Unwritten;
use super::state::{Flight, Machine, State};
use super::{Effect, OpKind, teardown};
use crate::{AlignedBuf, Completion, File, Lock, Mapping, Metadata, Write};

/// One user of an open file description.
pub(super) struct SimFile {
    pub(super) machine: Arc<Machine>,
    pub(super) handle: Handle,
}

impl SimFile {
    fn perform<T>(
        &self,
        kind: OpKind,
        range: Range<u64>,
        deed: impl FnOnce(&mut State, How) -> io::Result<T>,
    ) -> io::Result<T> {
        let Handle { process, ino, .. } = self.handle;
        self.machine.perform(&Call { process, kind, target: Target::File(ino), range }, deed)
    }

    fn on_locks<T>(
        &self,
        kind: OpKind,
        range: &Range<u64>,
        deed: impl FnOnce(&mut State) -> io::Result<T>,
    ) -> io::Result<T> {
        if range.is_empty() || i64::try_from(range.end).is_err() {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        self.perform(kind, range.clone(), |state, _| deed(state))
    }

    fn sync(&self, only: Option<Range<u64>>) -> io::Result<()> {
        let cover = Cover { through: self.machine.lock().fs.clock, only };
        let range = cover.only.clone().unwrap_or_default();
        self.perform(OpKind::Sync, range, |state, how| state.sync(self.handle, &cover, how))
    }

    fn start(&self, write: Option<Unwritten>, done: Completion) {
        let mut state = self.machine.lock();
        state.start(self.handle, write, done);
        teardown::note_work(&self.machine, &state);
    }

    fn writable(&self, otherwise: i32) -> io::Result<()> {
        if self.handle.writable { Ok(()) } else { Err(errno(otherwise)) }
    }
}

impl File for SimFile {
    fn alignment(&self) -> usize {
        self.handle.alignment()
    }

    fn metadata(&self) -> io::Result<Metadata> {
        self.perform(OpKind::Metadata, 0..0, |state, _| Ok(state.fs.metadata(self.handle.ino)))
    }

    fn read_at(&self, buf: &mut [u8], offset: u64) -> io::Result<usize> {
        let range = span(offset, buf.len());
        i64::try_from(range.end).map_err(|_| errno(libc::EINVAL))?;
        self.perform(OpKind::Read, range, |state, how| {
            Ok(state.read(self.handle, buf, offset, how))
        })
    }

    fn write_at(&self, buf: &[u8], offset: u64) -> io::Result<usize> {
        let (Handle { process, ino, .. }, range) = (self.handle, span(offset, buf.len()));
        let mut state = self.machine.lock();
        state.alive(process)?;
        let id = state.id();
        state.begin_flight(Flight { id, process, ino, range: range.clone() });
        drop(state);
        let written = self
            .perform(OpKind::Write, range, |state, how| state.write(self.handle, buf, offset, how));
        self.machine.lock().end_flight(id);
        written
    }

    fn sync_data(&self) -> io::Result<()> {
        self.sync(None)
    }

    fn start_write(self: Arc<Self>, write: Write, done: Completion) {
        self.start(Some(Unwritten::new(write, false)), done);
    }

    fn start_sync(self: Arc<Self>, done: Completion) {
        self.start(None, done);
    }

    fn is_abandoned(&self) -> bool {
        let (mut state, Handle { id, ino, .. }) = (self.machine.lock(), self.handle);
        let is_other = |open: &Description| open.handle.ino == ino && open.handle.id != id;
        state.alive(self.handle.process).is_ok()
            && state.fs.metadata(ino).links == 0
            && !state.open.values().any(is_other)
    }

    fn write_through(&self, buf: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(buf, offset).and_then(|()| self.sync(Some(span(offset, buf.len()))))
    }

    fn start_write_through(self: Arc<Self>, buf: AlignedBuf, offset: u64, done: Completion) {
        self.start(Some(Unwritten::new(Write { buf, offset, sync: true }, true)), done);
    }

    fn allocate(&self, len: u64) -> io::Result<()> {
        self.perform(OpKind::Allocate, 0..len, |state, how| {
            if len == 0 {
                return Ok(());
            }
            self.writable(libc::EBADF)?;
            let len = if how.effect == Effect::Part { state.dice.below(len) & !4095 } else { len };
            state.fs.allocate(self.handle.ino, len)
        })
    }

    fn set_len(&self, len: u64) -> io::Result<()> {
        self.perform(OpKind::SetLen, 0..len, |state, _| {
            self.writable(libc::EINVAL)?;
            let old = state.fs.file(self.handle.ino).len();
            state.check_unmapped(self.handle, len..old, "a truncation of");
            state.fs.set_len(self.handle.ino, len)
        })
    }

    fn map(&self, len: u64) -> io::Result<Box<dyn Mapping>> {
        let bytes = self.perform(OpKind::Map, 0..len, |state, how| {
            let file = state.fs.file(self.handle.ino);
            if file.len() < len {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let bytes = file.to_vec(len as usize);
            if !how.failing {
                let description = state.description(self.handle);
                description.users += 1;
                description.maps.push(len);
            }
            Ok(bytes)
        })?;
        let file = Self { machine: self.machine.clone(), handle: self.handle };
        Ok(Box::new(Map { file, bytes }))
    }

    fn try_lock(&self, range: Range<u64>, lock: Lock) -> io::Result<bool> {
        self.on_locks(OpKind::Lock, &range, |state| {
            if lock == Lock::Exclusive {
                self.writable(libc::EBADF)?;
            }
            let free = state.conflict(self.handle, &range, lock).is_none();
            if free {
                state.set_lock(self.handle, range.clone(), Some(lock));
            }
            Ok(free)
        })
    }

    fn unlock(&self, range: Range<u64>) -> io::Result<()> {
        self.on_locks(OpKind::Unlock, &range, |state| {
            state.set_lock(self.handle, range.clone(), None);
            Ok(())
        })
    }

    fn find_lock(&self, range: Range<u64>) -> io::Result<Option<u64>> {
        self.on_locks(OpKind::FindLock, &range, |state| {
            Ok(state.conflict(self.handle, &range, Lock::Exclusive))
        })
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        let mut state = self.machine.lock();
        // Death has closed a process's files already.
        if state.death(self.handle.process).is_none() {
            state.release(self.handle);
        }
    }
}

impl fmt::Debug for SimFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.handle.fmt(f)
    }
}

/// A copy of the bytes, which is as good as a map since changing them is refused.
struct Map {
    file: SimFile,
    bytes: Vec<u8>,
}

impl Mapping for Map {
    fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        let end = range.end.min(self.bytes.len());
        self.file.perform(OpKind::Populate, range.start.min(end) as u64..end as u64, |_, _| Ok(()))
    }
}

impl Drop for Map {
    fn drop(&mut self) {
        if let Some(open) = self.file.machine.lock().open.get_mut(&self.file.handle.id)
            && let Some(index) = open.maps.iter().position(|&len| len == self.bytes.len() as u64)
        {
            open.maps.swap_remove(index);
        }
    }
}

impl fmt::Debug for Map {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Map").field("file", &self.file).field("len", &self.bytes.len()).finish()
    }
}

//! raft-engine, with compression off and recycling and prefill on. Each writer is a Raft group.

use std::any::Any;
use std::borrow::Cow;
use std::path::Path;
use std::sync::Mutex;

use anyhow::{Context, Result};
use protobuf::reflect::MessageDescriptor;
use protobuf::{CodedInputStream, CodedOutputStream, Message, ProtobufResult, UnknownFields};
use raft_engine::{Command, Config, Engine, LogBatch, MessageExt, ReadableSize};

use super::{Log, Plan, UNSYNCED};
use crate::records::{Records, Tally};

/// How many entries a scan fetches at once.
const PAGE: u64 = 1024;

pub(super) struct RaftEngine {
    engine: Engine,
    /// Each group, and its next index at the last compaction.
    marks: Mutex<Vec<(u64, u64)>>,
}

pub(crate) fn config(dir: &Path, prefill: u64) -> Result<Config> {
    let defaults = Config::default();
    // It prefills half as much again as the limit, in whole files.
    let limit = (prefill * 2).div_ceil(3).next_multiple_of(defaults.target_file_size.0);
    Ok(Config {
        dir: dir.to_str().context("raft-engine needs a UTF-8 path")?.to_owned(),
        batch_compression_threshold: ReadableSize(0),
        enable_log_recycle: true,
        prefill_for_recycle: limit > 0,
        prefill_limit: (limit > 0).then_some(ReadableSize(limit)),
        ..defaults
    })
}

impl RaftEngine {
    pub(super) fn open(dir: &Path, plan: Plan) -> Result<Self> {
        Ok(Self { engine: Engine::open(config(dir, plan.prefill)?)?, marks: Mutex::default() })
    }

    fn write(&self, group: u64, records: &Records, sync: bool) -> Result<()> {
        let first = self.engine.last_index(group).unwrap_or(0) + 1;
        let entry = |(index, data)| Entry::new(index, Cow::Borrowed(data));
        let entries: Vec<_> = (first..).zip(records.iter()).map(entry).collect();
        let mut batch = LogBatch::default();
        batch.add_entries::<Entry>(group, &entries)?;
        Ok(self.engine.write(&mut batch, sync).map(drop)?)
    }
}

impl Log for RaftEngine {
    fn append(&self, writer: usize, records: Records) -> Result<()> {
        self.write(writer as u64 + 1, &records, true)
    }

    fn stream(&self, records: Records, batch: u64) -> Result<()> {
        for stretch in records.batches(UNSYNCED / records.len as u64) {
            for records in stretch.batches(batch) {
                self.write(1, &records, records.numbers.end == stretch.numbers.end)?;
            }
        }
        Ok(())
    }

    fn scan(&self, mut tally: Tally) -> Result<Tally> {
        let mut page = Vec::new();
        for group in self.engine.raft_groups() {
            let end = self.engine.last_index(group).unwrap_or(0) + 1;
            for from in (self.engine.first_index(group).unwrap_or(end)..end).step_by(PAGE as usize)
            {
                let to = end.min(from + PAGE);
                self.engine.fetch_entries_to::<Entry>(group, from, to, None, &mut page)?;
                page.drain(..).for_each(|entry| tally.add(&entry.data));
            }
        }
        Ok(tally)
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        for number in numbers {
            tally.add(
                &self.engine.get_entry::<Entry>(1, number + 1)?.context("no such entry")?.data,
            );
        }
        Ok(tally)
    }

    fn compact(&self) -> Result<()> {
        let mark = |group| Some((group, self.engine.last_index(group)? + 1));
        let marks = self.engine.raft_groups().into_iter().filter_map(mark).collect();
        let mut batch = LogBatch::default();
        for (group, index) in std::mem::replace(&mut *self.marks.lock().unwrap(), marks) {
            batch.add_command(group, Command::Compact { index });
        }
        self.engine.write(&mut batch, true)?;
        Ok(self.engine.purge_expired_files().map(drop)?)
    }

    fn close(&self) -> Result<()> {
        Ok(())
    }
}

/// The least that raft-engine takes for an entry. Written out, so that building needs no `protoc`.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Entry {
    index: u64,
    pub(crate) data: Cow<'static, [u8]>,
    unknown: UnknownFields,
}

impl Entry {
    pub(crate) fn new(index: u64, data: Cow<'static, [u8]>) -> Self {
        Self { index, data, ..Self::default() }
    }
}

impl MessageExt for Entry {
    type Entry = Self;

    fn index(entry: &Self) -> u64 {
        entry.index
    }
}

impl protobuf::Clear for Entry {
    fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Message for Entry {
    fn merge_from(&mut self, input: &mut CodedInputStream<'_>) -> ProtobufResult<()> {
        (self.index, self.data) = (input.read_uint64()?, input.read_bytes()?.into());
        Ok(())
    }

    fn write_to_with_cached_sizes(&self, output: &mut CodedOutputStream<'_>) -> ProtobufResult<()> {
        output.write_uint64_no_tag(self.index)?;
        output.write_bytes_no_tag(&self.data)
    }

    fn compute_size(&self) -> u32 {
        let varint = protobuf::rt::compute_raw_varint64_size;
        varint(self.index) + varint(self.data.len() as u64) + self.data.len() as u32
    }

    fn get_cached_size(&self) -> u32 {
        self.compute_size()
    }

    fn is_initialized(&self) -> bool {
        true
    }

    fn get_unknown_fields(&self) -> &UnknownFields {
        &self.unknown
    }

    fn mut_unknown_fields(&mut self) -> &mut UnknownFields {
        &mut self.unknown
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn new() -> Self {
        Self::default()
    }

    fn descriptor(&self) -> &'static MessageDescriptor {
        unreachable!("raft-engine uses no reflection")
    }

    fn default_instance() -> &'static Self {
        unreachable!("raft-engine uses no reflection")
    }
}

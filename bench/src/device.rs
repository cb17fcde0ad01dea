//! The device's limit: the same bytes and syncs as a log would need, with no log.
//!
//! Writes are direct, in whole 4 KiB blocks, into a file that was written once before, so a sync
//! needs no metadata. Nothing is copied, framed or checksummed.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::{Result, bail};
use cairnlog_disk::{AlignedBuf, Disk, File, Io, Open};

use crate::logs::UNSYNCED;
use crate::meter::{Cost, Meter};
use crate::steady::STRETCH;
use crate::turns::{Player, Turn};
use crate::writes::{Load, Style};

/// Its name among the contenders.
pub const DEVICE: &str = "device";

const BLOCK: u64 = 4096;
/// The size of a streamed write, and how many are in flight. Both are cairnlog's.
const STREAMED: u64 = 1 << 20;
const IN_FLIGHT: usize = 8;

/// A file that takes a load in each turn, round and round.
#[derive(Debug)]
pub struct Device {
    dir: PathBuf,
    file: Arc<dyn File>,
    len: u64,
    noise: AlignedBuf,
    load: Load,
    /// Where the next turn begins.
    at: u64,
}

impl Device {
    /// Writes a file in `dir` that is as long as a log in its steady state.
    pub fn new(load: Load, dir: &Path) -> Result<Self> {
        let mut noise = AlignedBuf::zeroed((commit(&load).max(STREAMED) + 2 * BLOCK) as usize);
        fastrand::fill(&mut noise);
        std::fs::create_dir_all(dir)?;
        let file = Disk::new(Io::Blocking)?.open(&dir.join("device"), Open::CREATE.direct(true))?;
        let len = load.records(0).bytes().next_multiple_of(STREAMED).max(2 * STRETCH);
        file.allocate(len)?;
        stream(&*file, &noise, 0..len)?;
        rustix::fs::syncfs(std::fs::File::open(dir)?)?;
        Ok(Self { dir: dir.to_owned(), file, len, noise, load, at: 0 })
    }

    /// Times the load. Each sync covers one batch from every writer, as a perfect group commit would.
    pub fn measure(&mut self) -> Result<Cost> {
        let (records, commit) = (self.load.records(0), commit(&self.load));
        let start = if self.at + records.bytes() > self.len { 0 } else { self.at };
        let range = start..start + records.bytes();
        self.at = range.end.next_multiple_of(STREAMED);
        let meter = Meter::start(&self.dir);
        if self.load.style == Style::Stream {
            stream(&*self.file, &self.noise, range)?;
        } else {
            for at in range.step_by(commit as usize) {
                let (start, end) = (at / BLOCK * BLOCK, (at + commit).next_multiple_of(BLOCK));
                self.file.write_all_at(&self.noise[..(end - start) as usize], start)?;
                self.file.sync_data()?;
            }
        }
        Ok(meter.stop(records.count(), records.bytes()))
    }
}

impl Player for Device {
    fn turn(&mut self, turn: Turn) -> Result<Cost> {
        let Turn::Append(load) = turn else { bail!("the device is only written to") };
        self.load = load;
        self.measure()
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

fn commit(load: &Load) -> u64 {
    load.writers as u64 * load.batch * load.len as u64
}

fn stream(file: &dyn File, noise: &[u8], range: Range<u64>) -> std::io::Result<()> {
    let next = AtomicU64::new(range.start);
    let write = || loop {
        let at = next.fetch_add(STREAMED, Relaxed);
        if at >= range.end {
            return Ok::<_, std::io::Error>(());
        }
        file.write_all_at(&noise[..STREAMED as usize], at)?;
        if (at + STREAMED).is_multiple_of(UNSYNCED) {
            file.sync_data()?;
        }
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..IN_FLIGHT).map(|_| scope.spawn(write)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a writer panicked"))
    })?;
    file.sync_data()
}

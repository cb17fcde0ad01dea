//! The device's limit: the same bytes and syncs as a log would need, with no log.
//!
//! Writes are direct, in whole 4 KiB blocks, into a file that was written once before, so a sync
//! needs no metadata. Nothing is copied, framed or checksummed.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use anyhow::Result;
use cairnlog_disk::{AlignedBuf, Disk, File, Io, Open};

use crate::logs::UNSYNCED;
use crate::meter::{Cost, Meter};
use crate::writes::{Load, Style};

/// Its name among the contenders.
pub const DEVICE: &str = "device";

const BLOCK: u64 = 4096;
/// The size of a streamed write, and how many are in flight. Both are cairnlog's.
const STREAMED: u64 = 1 << 20;
const IN_FLIGHT: usize = 8;

/// Times `load` in `dir`. Each sync covers one batch from every writer, as a perfect group commit
/// would.
pub fn measure(load: &Load, dir: &Path) -> Result<Cost> {
    let records = load.records(0);
    let commit = load.writers as u64 * load.batch * load.len as u64;
    let mut noise = AlignedBuf::zeroed((commit.max(STREAMED) + 2 * BLOCK) as usize);
    fastrand::fill(&mut noise);
    std::fs::create_dir_all(dir)?;
    let file = Disk::new(Io::Blocking)?.open(&dir.join("device"), Open::CREATE.direct(true))?;
    file.allocate(records.bytes().next_multiple_of(STREAMED))?;
    stream(&*file, cairnlog_disk::zeros(), records.bytes())?;
    rustix::fs::syncfs(std::fs::File::open(dir)?)?;

    let meter = Meter::start(dir);
    if load.style == Style::Stream {
        stream(&*file, &noise, records.bytes())?;
    } else {
        for at in (0..records.bytes()).step_by(commit as usize) {
            let (start, end) = (at / BLOCK * BLOCK, (at + commit).next_multiple_of(BLOCK));
            file.write_all_at(&noise[..(end - start) as usize], start)?;
            file.sync_data()?;
        }
    }
    Ok(meter.stop(records.count(), records.bytes()))
}

fn stream(file: &dyn File, noise: &[u8], bytes: u64) -> std::io::Result<()> {
    let next = AtomicU64::new(0);
    let write = || loop {
        let at = next.fetch_add(STREAMED, Relaxed);
        if at >= bytes {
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

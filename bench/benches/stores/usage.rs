//! What this process uses, as the kernel tells it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use rustix::time::{ClockId, clock_gettime};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    /// Resident memory that no file backs.
    pub(crate) memory_kib: u64,
    pub(crate) disk_kib: u64,
    pub(crate) descriptors: u64,
    /// Of files in the directory.
    pub(crate) maps: u64,
    pub(crate) threads: u64,
}

impl Usage {
    pub(crate) fn of(dir: &Path) -> Result<Self> {
        let (name, maps) = (dir.to_string_lossy(), fs::read_to_string("/proc/self/maps")?);
        Ok(Self {
            memory_kib: field("status", "RssAnon:")?,
            disk_kib: allocated(dir) / 1024,
            descriptors: fs::read_dir("/proc/self/fd")?.count() as u64,
            maps: maps.lines().filter(|line| line.contains(&*name)).count() as u64,
            threads: field("status", "Threads:")?,
        })
    }
}

pub(crate) fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// The bytes that it has had the device read and write.
pub(crate) fn device_bytes() -> Result<u64> {
    Ok(field("io", "read_bytes:")? + field("io", "write_bytes:")?)
}

fn field(file: &str, name: &str) -> Result<u64> {
    let text = fs::read_to_string(format!("/proc/self/{file}"))?;
    let number = text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next());
    Ok(number.with_context(|| format!("the kernel does not report {name}"))?.parse()?)
}

/// A file that goes meanwhile counts as nothing.
fn allocated(path: &Path) -> u64 {
    let own = fs::metadata(path).map_or(0, |found| found.blocks() * 512);
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    own + entries.map(|entry| allocated(&entry.path())).sum::<u64>()
}

//! What a stretch of work cost, in time, CPU, memory and bytes sent to the device.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::{MIB, Workload};

/// One measurement.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cost {
    /// The records that were written or read.
    pub records: u64,
    /// Their total length.
    pub bytes: u64,
    /// The time that passed.
    pub seconds: f64,
    /// The CPU time of all the process's threads, in user and kernel mode.
    pub cpu_seconds: f64,
    /// What the block device was sent meanwhile, by any process. Absent if it does not say.
    pub device_bytes: Option<u64>,
    /// The process's resident memory at the end, in MiB.
    pub resident: f64,
    /// The most that it has been so far, in MiB.
    pub peak_resident: f64,
}

impl Cost {
    /// This and a `later` one together.
    #[must_use]
    pub fn then(self, later: Self) -> Self {
        Self {
            records: self.records + later.records,
            bytes: self.bytes + later.bytes,
            seconds: self.seconds + later.seconds,
            cpu_seconds: self.cpu_seconds + later.cpu_seconds,
            device_bytes: self.device_bytes.zip(later.device_bytes).map(|(a, b)| a + b),
            ..later
        }
    }

    /// The figure in the unit of `workload`.
    pub fn figure(&self, workload: Workload) -> f64 {
        match workload.unit() {
            "s" => self.seconds,
            "MiB" => self.resident,
            "MiB/s" => self.bytes as f64 / MIB / self.seconds,
            _ => self.records as f64 / self.seconds,
        }
    }
}

/// A measurement that is under way.
#[derive(Debug)]
pub struct Meter {
    device: Option<(PathBuf, u64)>,
    cpu_seconds: f64,
    began: Instant,
}

impl Meter {
    /// Starts measuring work on the file system of `dir`.
    pub fn start(dir: &Path) -> Self {
        let device = fs::metadata(dir).ok().and_then(|found| {
            let (major, minor) = (rustix::fs::major(found.dev()), rustix::fs::minor(found.dev()));
            let stat = PathBuf::from(format!("/sys/dev/block/{major}:{minor}/stat"));
            bytes_written(&stat).map(|bytes| (stat, bytes))
        });
        Self { device, cpu_seconds: cpu_seconds(), began: Instant::now() }
    }

    /// Ends it, after `records` records of `bytes` in all.
    pub fn stop(self, records: u64, bytes: u64) -> Cost {
        Cost {
            records,
            bytes,
            seconds: self.began.elapsed().as_secs_f64(),
            cpu_seconds: cpu_seconds() - self.cpu_seconds,
            device_bytes: self.device.and_then(|(stat, at)| bytes_written(&stat)?.checked_sub(at)),
            resident: memory("VmRSS:"),
            peak_resident: memory("VmHWM:"),
        }
    }
}

fn cpu_seconds() -> f64 {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

fn bytes_written(stat: &Path) -> Option<u64> {
    let sectors: u64 = fs::read_to_string(stat).ok()?.split_whitespace().nth(6)?.parse().ok()?;
    Some(sectors * 512)
}

fn memory(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    let kib = line.and_then(|line| line.split_whitespace().next()?.parse::<f64>().ok());
    kib.expect("the kernel reports a process's memory") / 1024.0
}

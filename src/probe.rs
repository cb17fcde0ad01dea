//! Measures a disk through the journal, to choose a driver and a write mode for it.

use std::collections::VecDeque;
use std::path::Path;
use std::time::Duration;

use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{FileKind, Open};
use cairnlog_journal::{Journal, Options};

use crate::{Batch, Disk, DriverKind, Error, ErrorKind, Io, Progress, Result};

const RECORD: usize = 256;
const IN_FLIGHT: usize = 64;
/// Bounds the space that a probe takes on a fast disk.
const MOST_BYTES: u64 = 128 << 20;
/// Another setting must beat the default by this factor, which is more than runs vary.
const CLEARLY: f64 = 1.25;
/// No device that keeps data through a power cut is known to sync faster.
const TOO_FAST: Duration = Duration::from_micros(8);

/// What [`probe_blocking`] found.
#[derive(Clone, Debug)]
pub struct Probe {
    /// Never empty.
    results: Vec<ProbeResult>,
    notes: Vec<String>,
}

/// The figures for one driver and write mode. Every record was durable before it counted.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProbeResult {
    /// See [`Options::io`](crate::Options::io).
    pub io: Io,
    /// The driver that this gave.
    pub driver: DriverKind,
    /// See [`Options::direct_io`](crate::Options::direct_io).
    pub direct: bool,
    /// See [`Options::write_through`](crate::Options::write_through).
    pub write_through: bool,
    /// The median time to commit one record of 256 B through the driver.
    pub commit_p50: Duration,
    /// The 99th percentile of that time.
    pub commit_p99: Duration,
    /// How many such commits followed one another in a second.
    pub commits_per_second: f64,
    /// The records of 256 B committed in a second, with 64 in flight.
    pub grouped_records_per_second: f64,
    /// The bytes committed in a second, from a stream of 1 MiB batches.
    pub bulk_bytes_per_second: f64,
}

impl Probe {
    /// Each driver and write mode that works here, the default first.
    pub fn results(&self) -> &[ProbeResult] {
        &self.results
    }

    /// What suits the disk: the default, unless another is a quarter faster over all three rates.
    pub fn best(&self) -> &ProbeResult {
        let score = |r: &ProbeResult| {
            (r.commits_per_second * r.grouped_records_per_second * r.bulk_bytes_per_second).cbrt()
        };
        let default = &self.results[0];
        let better = self.results.iter().filter(|other| score(other) > CLEARLY * score(default));
        better.max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(default)
    }

    /// What an operator should know, in sentences: what was refused, and what looks unsafe.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }
}

/// Measures the disk that holds the directory `dir`, with each driver and write mode, for about
/// `time` in all. `progress` counts measurements, not bytes.
///
/// It works in a directory of its own under `dir`, needs up to 400 MiB there, and removes it, also
/// after an error. It has no async twin, since it occupies a thread and the disk throughout.
pub fn probe_blocking(dir: impl AsRef<Path>, time: Duration, progress: &Progress) -> Result<Probe> {
    let (dir, disk) = (dir.as_ref(), Disk::new(Io::Blocking)?);
    if disk.metadata(dir).at("inspect", dir)?.kind != FileKind::Directory {
        let message = format!("{} is not a directory", dir.display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let scratch = dir.join(format!(".cairnlog-probe-{:016x}", disk.random()));
    disk.create_dir(&scratch).at("create a directory in", dir)?;
    let probe = probe_in(&disk, &scratch, time, progress);
    let removed = disk.remove_tree(&scratch).at("remove", &scratch);
    probe.and_then(|probe| removed.map(|()| probe))
}

fn probe_in(plain: &Disk, scratch: &Path, time: Duration, progress: &Progress) -> Result<Probe> {
    let (mut results, mut notes) = (Vec::new(), Vec::new());
    let mut disks = vec![(Io::Blocking, plain.clone())];
    match Disk::new(Io::Uring) {
        Ok(uring) => {
            drop(disks.splice(..0, [(Io::Auto, Disk::new(Io::Auto)?), (Io::Uring, uring)]))
        }
        Err(error) => notes.push(format!("{error}.")),
    }
    let path = scratch.join("direct");
    let can_bypass =
        plain.open(&path, Open::CREATE.direct(true)).at("create", &path)?.alignment() > 1;
    if !can_bypass {
        notes.push("The file system refuses O_DIRECT, so writes are buffered.".to_owned());
    }
    let modes: &[_] =
        if can_bypass { &[(true, false), (true, true), (false, false)] } else { &[(false, false)] };
    let (steps, dir) = ((3 * disks.len() * modes.len()) as u32, &scratch.join("journal"));
    progress.expect(steps.into());
    for &(io, ref disk) in &disks {
        for &(direct, write_through) in modes {
            let time = time / steps;
            results.push(Run { io, disk, direct, write_through, dir, time, progress }.all()?);
        }
    }
    let quickest = results.iter().map(|result| result.commit_p50).min();
    if quickest.is_some_and(|commit| commit < TOO_FAST) {
        notes.push("Commits are so fast that syncs may not reach a durable device.".to_owned());
    }
    Ok(Probe { results, notes })
}

struct Run<'a> {
    io: Io,
    disk: &'a Disk,
    direct: bool,
    write_through: bool,
    dir: &'a Path,
    /// For each measurement.
    time: Duration,
    progress: &'a Progress,
}

impl Run<'_> {
    fn all(&self) -> Result<ProbeResult> {
        let (commits_per_second, mut times) = self.measure(1, 1)?;
        times.sort_unstable();
        let bulk = (1 << 20) / RECORD;
        Ok(ProbeResult {
            io: self.io,
            driver: self.disk.kind(),
            direct: self.direct,
            write_through: self.write_through,
            commit_p50: times[times.len() / 2],
            commit_p99: times[times.len() * 99 / 100],
            commits_per_second,
            grouped_records_per_second: self.measure(1, IN_FLIGHT)?.0,
            bulk_bytes_per_second: self.measure(bulk, IN_FLIGHT)?.0 * RECORD as f64,
        })
    }

    /// Commits batches of `records` to a new journal, `in_flight` at a time. Gives the records a
    /// second, and the time that each batch took, of which there is at least one.
    fn measure(&self, records: usize, in_flight: usize) -> Result<(f64, Vec<Duration>)> {
        let disk = self.disk;
        let options = Options::default().disk(disk.clone()).direct_io(self.direct);
        let options = options.write_through(self.write_through);
        let journal = Journal::open_blocking(self.dir, options)?;
        // Random, because some file systems compress.
        let noise: Vec<_> =
            (0..records * RECORD / 8).flat_map(|_| disk.random().to_le_bytes()).collect();
        let batch = noise.chunks(RECORD).fold(Batch::new(), Batch::append);
        let (mut flying, mut times, began) = (VecDeque::new(), Vec::new(), disk.now());
        let mut left = MOST_BYTES / noise.len() as u64;
        while left > 0 || !flying.is_empty() {
            self.progress.check()?;
            if left > 0 && flying.len() < in_flight {
                flying.push_back((disk.now(), journal.submit_blocking(batch.clone())?));
                left = if disk.now() - began < self.time { left - 1 } else { 0 };
            } else if let Some((since, accepted)) = flying.pop_front() {
                accepted.durable_blocking()?;
                times.push(disk.now() - since);
            }
        }
        let rate = (times.len() * records) as f64 / (disk.now() - began).as_secs_f64();
        journal.close_blocking()?;
        disk.remove_tree(self.dir).at("remove", self.dir)?;
        self.progress.advance(1);
        Ok((rate, times))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Mutex};

    use super::*;

    #[test]
    fn a_probe_measures_each_mode_and_leaves_the_directory_as_it_was() {
        let (dir, heard) = (tempfile::tempdir().unwrap(), Arc::new(Mutex::new((0, 0))));
        std::fs::write(dir.path().join("journal"), "theirs").unwrap();
        let last = Arc::clone(&heard);
        let progress = Progress::new(move |done, total| *last.lock().unwrap() = (done, total));
        let probe = probe_blocking(dir.path(), Duration::ZERO, &progress).unwrap();

        let results = probe.results();
        assert!(results.iter().any(|r| r.driver == DriverKind::Blocking && !r.direct));
        let tried = results.iter().any(|r| r.write_through);
        assert_eq!((results[0].write_through, tried), (false, results[0].direct));
        assert!(
            results.iter().all(|r| r.commit_p50 <= r.commit_p99 && r.bulk_bytes_per_second > 0.0)
        );
        assert_eq!(*heard.lock().unwrap(), (3 * results.len() as u64, 3 * results.len() as u64));
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
        assert_eq!(std::fs::read(dir.path().join("journal")).unwrap(), b"theirs");
    }

    #[test]
    fn a_wrong_path_is_refused_and_not_created() {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("file"), "").unwrap();
        for (name, kind) in [("absent", ErrorKind::NotFound), ("file", ErrorKind::InvalidInput)] {
            let probe = probe_blocking(dir.path().join(name), Duration::ZERO, &Progress::default());
            assert_eq!(probe.unwrap_err().kind(), kind);
        }
        assert_eq!(std::fs::read_dir(dir.path()).unwrap().count(), 1);
    }

    #[test]
    fn the_default_is_best_unless_clearly_beaten() {
        let result = |direct, rate| ProbeResult {
            io: Io::Auto,
            driver: DriverKind::Uring,
            direct,
            write_through: false,
            commit_p50: Duration::ZERO,
            commit_p99: Duration::ZERO,
            commits_per_second: rate,
            grouped_records_per_second: rate,
            bulk_bytes_per_second: rate,
        };
        let direct_wins = |other| {
            let results = vec![result(true, 100.0), result(false, other)];
            Probe { results, notes: Vec::new() }.best().direct
        };
        assert_eq!([50.0, 120.0, 130.0].map(direct_wins), [true, true, false]);
    }
}

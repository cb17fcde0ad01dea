//! The workloads of `compare` under criterion, for finding regressions.

use std::time::Duration;

use cairnlog_bench::device::{DEVICE, Device};
use cairnlog_bench::logs::{self, CAIRNLOG, PEERS, Plan};
use cairnlog_bench::writes::Load;
use cairnlog_bench::{Workload, reads};
use criterion::{Criterion, SamplingMode, Throughput};
use tempfile::TempDir;

/// The share of a round's records that one iteration appends.
const SCALE: f64 = 0.25;
const RECORDS: u64 = 1_000_000;
const POINT_READS: u64 = 10_000;

/// Not the system's temporary directory, which may be in memory.
fn scratch() -> TempDir {
    tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap()
}

fn append(name: &str, load: &Load) -> f64 {
    let dir = scratch();
    let cost = match name {
        DEVICE => Device::new(*load, dir.path()).and_then(|mut device| device.measure()),
        _ => load.measure(name, dir.path(), &load.warm_up()),
    };
    cost.unwrap().seconds
}

fn sum(iterations: u64, seconds: impl FnMut(u64) -> f64) -> Duration {
    Duration::from_secs_f64((0..iterations).map(seconds).sum())
}

fn appends(criterion: &mut Criterion) {
    use Workload::{BigBatches, LoneWriter, ManyWriters, Pipelined};
    for workload in [LoneWriter, ManyWriters, BigBatches, Pipelined] {
        let load = workload.round_load(SCALE).unwrap();
        let mut group = criterion.benchmark_group(workload.to_string());
        group.sampling_mode(SamplingMode::Flat).throughput(match load.batch {
            1 => Throughput::Elements(load.records(0).count()),
            _ => Throughput::Bytes(load.records(0).bytes()),
        });
        for name in [&[CAIRNLOG], PEERS, &[DEVICE]].concat() {
            group.bench_function(name, |b| b.iter_custom(|n| sum(n, |_| append(name, &load))));
        }
    }
}

fn reading(criterion: &mut Criterion) {
    for name in [&[CAIRNLOG], PEERS].concat() {
        let dir = scratch();
        let dir = dir.path();
        // Made only if the filter lets one of its benchmarks run.
        let log = std::cell::LazyCell::new(|| {
            let log = logs::open(name, dir, Plan::default()).unwrap();
            reads::fill(&*log, RECORDS).and_then(|()| log.close()).unwrap();
            drop(log);
            let (log, _) = reads::open(name, dir).unwrap();
            reads::check(&*log, RECORDS).and_then(|()| log.index()).unwrap();
            log
        });
        let scan = |_| reads::scan(&**log, dir, RECORDS).unwrap().seconds;
        let get = |_| {
            let seed = fastrand::u64(..);
            reads::point_reads(&**log, dir, RECORDS, POINT_READS, seed).unwrap().seconds
        };
        let jobs: [(_, _, &dyn Fn(u64) -> f64); 2] =
            [(Workload::Scan, RECORDS, &scan), (Workload::PointReads, POINT_READS, &get)];
        for (workload, records, job) in jobs {
            criterion
                .benchmark_group(workload.to_string())
                .sampling_mode(SamplingMode::Flat)
                .throughput(Throughput::Elements(records))
                .bench_function(name, |b| b.iter_custom(|n| sum(n, job)));
        }
    }
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(3))
        .configure_from_args();
    appends(&mut criterion);
    reading(&mut criterion);
    criterion.final_summary();
}

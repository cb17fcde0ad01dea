//! A local transfer of a snapshot, beside `cp -r` followed by `sync`.
//!
//! `cargo bench -p cairnlog-bench --features criterion --bench transfer` times each with
//! criterion, and then prints ratios from alternating rounds, memory, and the cost of 5% new
//! data. The files go under `TMPDIR`.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use cairnlog_snapshot::{Covers, Options, Progress, Received, Snapshot, Snapshots};
use criterion::{Criterion, SamplingMode, Throughput};

const MIB: usize = 1 << 20;
/// A name, how many files, and the bytes of each.
const SHAPES: [(&str, usize, usize); 3] =
    [("one_file", 1, 256 * MIB), ("checkpoint", 32, 8 * MIB), ("small_files", 2000, 4096)];

/// Makes a durable copy of a snapshot in an empty directory.
type Way = fn(&Snapshot, &Path);
const WAYS: [(&str, Way); 3] = [("cp_sync", cp_sync), ("chunks", chunks), ("stream", stream)];

fn open(dir: &Path) -> Snapshots {
    Snapshots::open_blocking(dir, Options::default()).unwrap()
}

fn run(command: &mut Command) {
    assert!(command.status().unwrap().success(), "{command:?} failed");
}

fn cp_sync(snapshot: &Snapshot, to: &Path) {
    run(Command::new("cp").args(["-r", "--reflink=never"]).arg(snapshot.dir()).arg(to));
    run(&mut Command::new("sync"));
}

fn chunks(snapshot: &Snapshot, to: &Path) {
    let follower = open(to);
    let (mut chunks, mut receiver) = (snapshot.chunks(MIB), follower.receiver(Progress::default()));
    while let Some(chunk) = chunks.read_blocking().unwrap() {
        receiver.accept_blocking(chunk).unwrap();
    }
    receiver.finish_blocking().unwrap().persist_blocking().unwrap();
    follower.close_blocking().unwrap();
}

fn stream(snapshot: &Snapshot, to: &Path) {
    let (follower, (near, far)) = (open(to), UnixStream::pair().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(move || snapshot.send_blocking(&near, &near, Progress::default()).unwrap());
        follower.receive_blocking(&far, &far, Progress::default(), Received::persist).unwrap();
    });
    follower.close_blocking().unwrap();
}

fn time(way: Way, snapshot: &Snapshot) -> Duration {
    let to = tempfile::tempdir().unwrap();
    // Or `sync` would be charged with whatever came before.
    run(&mut Command::new("sync"));
    let start = Instant::now();
    way(snapshot, to.path());
    start.elapsed()
}

/// Takes a snapshot of `files` new files, and of links to all of the latest snapshot's.
fn take(leader: &Snapshots, index: u64, files: usize, size: usize) -> Snapshot {
    let pending = leader.begin_blocking().unwrap();
    if let Some(latest) = leader.latest().unwrap() {
        for name in latest.files().map(|file| file.name()) {
            fs::hard_link(latest.dir().join(name), pending.dir().join(name)).unwrap();
        }
    }
    let (mut rng, mut block) = (fastrand::Rng::with_seed(index), vec![0; size.min(MIB)]);
    for number in 0..files {
        let mut file = fs::File::create(pending.dir().join(format!("{index}-{number}"))).unwrap();
        for _ in 0..size / block.len() {
            rng.fill(&mut block);
            std::io::Write::write_all(&mut file, &block).unwrap();
        }
    }
    pending.persist_blocking(Covers::through(index)).unwrap().snapshot
}

/// Rounds alternate, so that a busy machine slows every way alike.
fn print_ratios(shape: &str, snapshot: &Snapshot) {
    let rounds: Vec<_> = (0..7).map(|_| WAYS.map(|(_, way)| time(way, snapshot))).collect();
    for (at, (name, _)) in WAYS.iter().enumerate().skip(1) {
        let mut ratios: Vec<_> = rounds.iter().map(|it| it[0].div_duration_f64(it[at])).collect();
        ratios.sort_by(f64::total_cmp);
        let (least, median, most) = (ratios[0], ratios[3], ratios[6]);
        println!("{shape}/{name}: {median:.2}x the speed of cp_sync ({least:.2} to {most:.2})");
    }
}

fn print_incremental() {
    let (from, to) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let leader = open(from.path());
    stream(&take(&leader, 1, 95, MIB), to.path());
    let before = leader.stats();
    let next = take(&leader, 2, 5, MIB);
    stream(&next, to.path());
    let share = |bytes: u64| 100.0 * bytes as f64 / next.size() as f64;
    let hashed = share(leader.stats().bytes_hashed - before.bytes_hashed);
    let sent = share(leader.stats().bytes_sent - before.bytes_sent);
    println!("with 5% new data: {hashed:.2}% hashed, {sent:.2}% sent");
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    for (shape, files, size) in SHAPES {
        let from = tempfile::tempdir().unwrap();
        let leader = open(from.path());
        let snapshot = take(&leader, 1, files, size);
        let mut group = criterion.benchmark_group(format!("transfer/{shape}"));
        group.throughput(Throughput::Bytes(snapshot.size())).sampling_mode(SamplingMode::Flat);
        group.warm_up_time(Duration::from_millis(1));
        for (name, way) in WAYS {
            group.bench_function(name, |bencher| {
                bencher.iter_custom(|rounds| (0..rounds).map(|_| time(way, &snapshot)).sum());
            });
        }
        group.finish();
        print_ratios(shape, &snapshot);
    }
    print_incremental();
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    println!("peak memory, both sides and the harness together: {}", peak.trim());
    criterion.final_summary();
}

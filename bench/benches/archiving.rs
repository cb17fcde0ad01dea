//! What an archiver costs the appends beside it, and a week's archive those who read it.
//!
//! `cargo bench -p cairnlog-bench --bench archiving` alternates turns with an archiver and without.
//! `ROUNDS` sets their number (9). `-- week` writes a round for each second of a week, or for
//! `SECONDS`. The stores go under `TMPDIR`, and the location under `LOCATION` or beside them.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs};

use cairnlog::backup::{ArchiverOptions, Backups, Point};
use cairnlog::{Batch, Options, Store};
use tempfile::TempDir;

const RECORD: [u8; 256] = [7; 256];
const TURN: Duration = Duration::from_secs(2);
/// A name, how many tasks append, and the records in each batch.
const LOADS: [(&str, usize, usize); 3] =
    [("lone_writer", 1, 1), ("many_writers", 64, 1), ("big_batches", 1, 4096)];

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

fn location() -> TempDir {
    tempfile::tempdir_in(env::var_os("LOCATION").map_or_else(env::temp_dir, Into::into)).unwrap()
}

/// Records a second, and the longest lag that was seen.
async fn turn(writers: usize, records: usize, is_archived: bool) -> (f64, Duration) {
    let (dir, vault) = (tempfile::tempdir().unwrap(), location());
    let store = Store::open(dir.path(), Options::default().stateless(true)).await.unwrap();
    let archive =
        || Backups::open(vault.path()).unwrap().archive(&store, ArchiverOptions::default());
    let archiver = is_archived.then(archive);
    if let Some(archiver) = &archiver {
        archiver.flush().await.unwrap();
    }
    rustix::fs::sync();
    let start = Instant::now();
    let tasks = Vec::from_iter((0..writers).map(|_| {
        let journal = store.journal().clone();
        tokio::spawn(async move {
            while start.elapsed() < TURN {
                let batch = (0..records).fold(Batch::new(), |batch, _| batch.append(&RECORD));
                journal.write(batch).await.unwrap();
            }
        })
    }));
    let mut lag = Duration::ZERO;
    while !tasks.iter().all(|task| task.is_finished()) {
        lag = lag.max(archiver.as_ref().map_or(lag, |it| it.stats().lag));
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    let rate = store.journal().indexes().count() as f64 / start.elapsed().as_secs_f64();
    if let Some(archiver) = archiver {
        archiver.stop().await.unwrap();
    }
    store.close().await.unwrap();
    (rate, lag)
}

async fn appends() {
    for (name, writers, records) in LOADS {
        let (mut ratios, mut rates, mut lag) = (Vec::new(), Vec::new(), Duration::ZERO);
        for round in 0..setting("ROUNDS", 9) {
            let mut rate = [0.0; 2];
            for is_archived in [round % 2 == 0, round % 2 == 1] {
                let turn = turn(writers, records, is_archived).await;
                (rate[usize::from(is_archived)], lag) = (turn.0, lag.max(turn.1));
            }
            ratios.push(rate[1] / rate[0]);
            rates.push(rate[0]);
        }
        [&mut ratios, &mut rates].into_iter().for_each(|all| all.sort_by(f64::total_cmp));
        let (least, median, most) = (ratios[0], ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
        let rate = rates[rates.len() / 2];
        println!(
            "{name}: {median:.2}x ({least:.2} to {most:.2}) of {rate:.0} records/s, lag up to {lag:.2?}"
        );
    }
}

fn timed<T>(what: &str, work: impl FnOnce() -> cairnlog::Result<T>) {
    let start = Instant::now();
    work().unwrap();
    println!("{what}: {:.2?}", start.elapsed());
}

fn week() {
    let (dir, vault) = (tempfile::tempdir().unwrap(), location());
    let store = Store::open_blocking(dir.path().join("store"), Options::default()).unwrap();
    let (backups, seconds) = (Backups::open(vault.path()).unwrap(), setting("SECONDS", 604_800));
    let archiver = backups.archive(&store, ArchiverOptions::default());
    for _ in 0..seconds {
        store.journal().append_blocking(&RECORD).and_then(|_| archiver.flush_blocking()).unwrap();
    }
    archiver.stop_blocking().unwrap();
    let files =
        |dir: &Path| fs::read_dir(dir).unwrap().map(|it| it.unwrap().metadata().unwrap().len());
    let lengths = Vec::from_iter(files(&vault.path().join("archive")));
    println!(
        "{seconds} rounds: {} files, {} MiB",
        lengths.len(),
        lengths.iter().sum::<u64>() >> 20
    );
    timed("spans", || backups.spans_blocking());
    timed("restore", || {
        backups.restore_to_blocking(Point::Latest, dir.path().join("copy"), Options::default())
    });
}

fn main() {
    match env::args().any(|argument| argument == "week") {
        true => week(),
        false => tokio::runtime::Runtime::new().unwrap().block_on(appends()),
    }
}

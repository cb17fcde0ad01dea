//! A backup to a directory and its restore, beside `cp -r` followed by `sync`.
//!
//! `cargo bench -p cairnlog-bench --bench backup` prints ratios from alternating rounds, peak
//! memory, and the cost of 5% new data. The shape `archive` is a log that an archiver has sent.
//! `MIB` sets the size of each store (256) and `ROUNDS` the
//! rounds (7). The files go under `TMPDIR`, and take up to three times the store's size.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs};

use cairnlog::backup::{Backups, Key, Point};
use cairnlog::{Batch, Covers, Options, Store};

const MIB: u64 = 1 << 20;
const RECORD: usize = 1024;
/// A name, and the percentage that is snapshot.
const SHAPES: [(&str, u64); 4] = [("snapshot", 100), ("half", 50), ("log", 0), (ARCHIVE, 0)];
const ARCHIVE: &str = "archive";
/// Ends the name of a step that has a key.
const ENCRYPTED: &str = ", encrypted";

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().expect("a number"))
}

/// Adds `bytes` to the store: files of up to 8 MiB beside links to the earlier ones, and records.
fn grow(dir: &Path, bytes: u64, percent: u64, index: u64) {
    let store = Store::open_blocking(dir, Options::default().keep_snapshots(1)).unwrap();
    let (mut rng, mut block) = (fastrand::Rng::with_seed(index), vec![0; 8 * MIB as usize]);
    let mut blocks = |bytes: u64, take: &mut dyn FnMut(u64, &[u8])| {
        for offset in (0..bytes).step_by(block.len()) {
            rng.fill(&mut block);
            take(offset, &block[..block.len().min((bytes - offset) as usize)]);
        }
    };
    store.journal().append_blocking("first").unwrap();
    blocks(bytes * (100 - percent) / 100, &mut |_, block| {
        let batch = block.chunks(RECORD).fold(Batch::new(), Batch::append);
        store.journal().submit_blocking(batch).unwrap();
    });
    if percent > 0 {
        let pending = store
            .recover_from_blocking(store.journal().indexes().start)
            .unwrap()
            .snapshotter
            .begin_blocking()
            .unwrap();
        if let Some(latest) = store.latest_snapshot().unwrap() {
            let link = |name| fs::hard_link(latest.dir().join(name), pending.dir().join(name));
            latest.files().try_for_each(|file| link(file.name())).unwrap();
        }
        blocks(bytes * percent / 100, &mut |offset, block| {
            fs::write(pending.dir().join(format!("{index}-{offset}.sst")), block).unwrap();
        });
        pending.persist_blocking(Covers::through(index)).unwrap();
    }
    store.close_blocking().unwrap();
}

/// One step in a process of its own, so that its memory is its own. Prints the bytes sent, the
/// backup's size, and the peak memory in KiB.
fn step(what: &str, from: &str, to: &str) {
    let (what, key) = what.strip_suffix(ENCRYPTED).map_or((what, None), |it| (it, Some([1; 32])));
    let open =
        |url| key.map(Key::from_bytes).into_iter().fold(Backups::open(url).unwrap(), Backups::key);
    let source =
        || Store::open_blocking(from, Options::default().read_only(true).mmap(false)).unwrap();
    let (sent, size) = match what {
        "create" => {
            let created = open(to).create_blocking(&source()).unwrap();
            (created.bytes_sent, created.backup.size)
        }
        ARCHIVE => {
            let archiver = open(to).archive(&source(), Default::default());
            archiver.flush_blocking().unwrap();
            (archiver.stats().bytes_sent, 0)
        }
        _ => {
            open(from).restore_to_blocking(Point::Latest, to, Options::default()).unwrap();
            (0, 0)
        }
    };
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    println!("{sent} {size} {}", peak.trim_end_matches("kB"));
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn run_step(what: &str, from: &Path, to: &Path) -> [u64; 3] {
    let printed = run(Command::new(env::current_exe().unwrap()).arg(what).args([from, to]));
    let mut numbers = printed.split_whitespace().map(|number| number.parse().unwrap());
    [(); 3].map(|()| numbers.next().unwrap())
}

/// Times `copy`, with all of `from` in the page cache and nothing waiting to be synced.
fn time<T>(from: &Path, to: &Path, copy: impl FnOnce() -> T) -> (Duration, T) {
    _ = fs::remove_dir_all(to);
    let warm = "find \"$0\" -type f -exec cat {} + >/dev/null; sync";
    run(Command::new("sh").args(["-c", warm]).arg(from));
    let start = Instant::now();
    let outcome = copy();
    (start.elapsed(), outcome)
}

fn cp_sync(from: &Path, to: &Path) {
    run(Command::new("cp").args(["-r", "--reflink=never"]).args([from, to]));
    run(&mut Command::new("sync"));
}

fn measure(shape: (&str, u64), suffix: &str) {
    let (dir, bytes) = (tempfile::tempdir().unwrap(), setting("MIB", 256) * MIB);
    let [store, start, vault, copy] =
        ["store", "start", "vault", "copy"].map(|it| dir.path().join(it));
    let send = if shape.0 == ARCHIVE { ARCHIVE } else { "create" };
    let (send, restore) = (format!("{send}{suffix}"), format!("restore{suffix}"));
    fs::create_dir(&start).unwrap();
    if shape.0 == ARCHIVE {
        // So that all records go to the archive, and none to its backup.
        Store::open_blocking(&store, Options::default()).unwrap().close_blocking().unwrap();
        run_step(&send, &store, &start);
    }
    grow(&store, bytes, shape.1, 1);
    let round = |_| {
        let (create, [.., creating]) = time(&store, &vault, || {
            run(Command::new("cp").arg("-r").args([&start, &vault]));
            run_step(&send, &store, &vault)
        });
        let (restore, [.., restoring]) = time(&vault, &copy, || run_step(&restore, &vault, &copy));
        // Of the backup, since the store also has spare segments, which would slow `cp` down.
        let (cp, ()) = time(&vault, &copy, || cp_sync(&vault, &copy));
        (cp, [(create, creating), (restore, restoring)])
    };
    let rounds: Vec<_> = (0..setting("ROUNDS", 7)).map(round).collect();
    for (at, what) in ["create", "restore"].into_iter().enumerate() {
        let mut ratios: Vec<_> =
            rounds.iter().map(|(cp, it)| cp.div_duration_f64(it[at].0)).collect();
        ratios.sort_by(f64::total_cmp);
        let (least, median, most) = (ratios[0], ratios[ratios.len() / 2], ratios[ratios.len() - 1]);
        let peak = rounds.iter().map(|(_, it)| it[at].1).max().unwrap() / 1024;
        let name = shape.0;
        println!(
            "{name}{suffix}/{what}: {median:.2}x the speed of cp_sync ({least:.2} to {most:.2}), {peak} MiB of memory"
        );
    }
    let cp: Duration = rounds.iter().map(|(cp, _)| cp).sum();
    println!(
        "{}/cp_sync: {:.0} MiB/s",
        shape.0,
        (bytes / MIB) as f64 * rounds.len() as f64 / cp.as_secs_f64()
    );
    if suffix.is_empty() && shape.0 != ARCHIVE {
        grow(&store, bytes / 19, shape.1, 2);
        let [sent, size, _] = run_step("create", &store, &vault);
        println!("{} with 5% new data: {:.2}% sent", shape.0, 100.0 * sent as f64 / size as f64);
    }
}

fn main() {
    let arguments: Vec<_> = env::args().skip(1).filter(|it| it != "--bench").collect();
    match &arguments[..] {
        [what, from, to] => step(what, from, to),
        named => {
            let wanted = |shape: &(&str, _)| named.iter().all(|name| name == shape.0);
            for shape in SHAPES.into_iter().filter(wanted) {
                ["", ENCRYPTED].into_iter().for_each(|suffix| measure(shape, suffix));
            }
        }
    }
}

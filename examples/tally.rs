//! Journals the lines of a text file, counts them as `wc` does, snapshots the counts and compacts
//! the log. Kill it at any moment and run it again: it goes on where it was, to the same result.
//!
//! ```text
//! cargo run --release --example tally -- FILE [DIR]
//! ```

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Instant;

use cairnlog::{Batch, Covers, Disk, Io, Options, Recovered, Snapshotter, Store};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const BATCH_BYTES: usize = 1 << 20;
const SNAPSHOT_BYTES: u64 = 32 << 20;
/// What a batch may hold by default. Reading stops just past it, and the journal refuses that.
const LINE_BYTES: u64 = 256 << 20;

/// The service's state. Each record is one line, with its newline.
#[derive(Default)]
struct Tally {
    lines: u64,
    words: u64,
    bytes: u64,
    /// Of all lines in order, so that a lost, repeated or altered one shows.
    checksum: u32,
}

impl Tally {
    fn apply(&mut self, line: &[u8]) {
        self.lines += 1;
        self.words += line.split(u8::is_ascii_whitespace).filter(|w| !w.is_empty()).count() as u64;
        self.bytes += line.len() as u64;
        self.checksum = crc32c::crc32c_append(self.checksum, line);
    }

    fn load(dir: &Path) -> Result<Self> {
        let text = fs::read_to_string(dir.join("tally"))?;
        let numbers = text.split(' ').map(|number| Ok(number.parse()?));
        let [lines, words, bytes, checksum] = numbers.collect::<Result<Vec<u64>>>()?[..] else {
            return Err("the snapshot is not a tally".into());
        };
        Ok(Self { lines, words, bytes, checksum: checksum.try_into()? })
    }

    /// The files need no sync, and the store waits for the lines to be durable.
    fn snapshot(&self, snapshotter: &Snapshotter) -> Result<()> {
        let Self { lines, words, bytes, checksum } = self;
        let pending = snapshotter.begin_blocking()?;
        fs::write(pending.dir().join("tally"), format!("{lines} {words} {bytes} {checksum}"))?;
        let id = pending.persist_blocking(Covers::through(*lines))?.snapshot.id();
        println!("snapshot   {id}");
        Ok(())
    }
}

pub(crate) fn run(path: &Path, dir: &Path) -> Result<()> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let mut input = BufReader::with_capacity(BATCH_BYTES, File::open(path).map_err(unreadable)?);
    input.fill_buf().map_err(unreadable)?;

    // The label keeps the tally of one file from being continued with another.
    let label =
        format!("tally-{:08x}", crc32c::crc32c(path.canonicalize()?.as_os_str().as_bytes()));
    // The default would hand the few commits of a small file to plain calls.
    let disk = Disk::new(Io::Uring).or_else(|_| Disk::new(Io::Blocking))?;
    let store =
        Store::open_blocking(dir, Options::default().disk(disk).label(label).keep_snapshots(1))?;
    let journal = store.journal();

    let Recovered { snapshot, replay, snapshotter, .. } = store.recover_blocking()?;
    let mut tally =
        snapshot.map_or(Ok(Tally::default()), |snapshot| Tally::load(snapshot.dir()))?;
    let (from_snapshot, mut snapshotted) = (tally.lines, tally.bytes);
    for record in replay {
        tally.apply(record?.data());
    }
    let from_log = tally.lines - from_snapshot;
    println!("recovered  {from_snapshot} lines from a snapshot and {from_log} from the log");
    if input.seek(SeekFrom::End(0))? < tally.bytes {
        return Err(format!("{} is shorter than what was journalled of it", path.display()).into());
    }
    input.seek(SeekFrom::Start(tally.bytes))?;

    let (began, first_line, first_byte) = (Instant::now(), tally.lines, tally.bytes);
    let (mut line, mut at_end) = (Vec::new(), false);
    while !at_end {
        let mut batch = Batch::new();
        while batch.data_bytes() < BATCH_BYTES {
            line.clear();
            at_end = input.by_ref().take(LINE_BYTES + 1).read_until(b'\n', &mut line)? == 0;
            if at_end {
                break;
            }
            tally.apply(&line);
            batch.push(&line);
        }
        // This waits only for room in the queue, so reading overlaps with writing.
        let accepted = journal.submit_blocking(batch)?;
        if at_end {
            accepted.durable_blocking()?;
        }
        if tally.bytes - snapshotted >= if at_end { 1 } else { SNAPSHOT_BYTES } {
            tally.snapshot(&snapshotter)?;
            snapshotted = tally.bytes;
        }
    }

    let (lines, seconds) = (tally.lines - first_line, began.elapsed().as_secs_f64());
    let mib = (tally.bytes - first_byte) as f64 / f64::from(1 << 20);
    println!(
        "journalled {lines} lines through {} in {seconds:.3} s: {:.0} lines/s, {:.1} MiB/s",
        journal.stats().driver,
        lines as f64 / seconds,
        mib / seconds,
    );
    println!("compacted  the log, which now starts at index {}", journal.indexes().start);
    let Tally { lines, words, bytes, checksum } = tally;
    println!("state      {lines} lines, {words} words, {bytes} bytes, checksum {checksum:08x}");
    Ok(store.close_blocking()?)
}

fn main() -> ExitCode {
    let outcome = match &std::env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>()[..] {
        [file] => run(file, &Path::new("target/tally").join(file.file_name().unwrap_or_default())),
        [file, dir] => run(file, dir),
        _ => Err("usage: tally FILE [DIR]".into()),
    };
    outcome
        .inspect_err(|error| eprintln!("tally: {error}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

//! `kill -9` of a real process in mid-write.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use cairnlog_journal::{Batch, ErrorKind, Io, Journal, Options};

use crate::support::*;

/// Set in the child, to its driver and its directory.
const CHILD: &str = "CAIRNLOG_TEST_WRITER";
const BATCH: u64 = 3;

fn options(io: Io) -> Options {
    roomy().io(io).segment_size(1 << 20).queue_bytes(1 << 20)
}

fn record(index: u64) -> Vec<u8> {
    data(index, if index.is_multiple_of(16) { BULK } else { index as usize % 5 * 300 })
}

/// Writes batches for as long as it lives, and prints how far they are durable.
fn write_for_ever(io: Io, dir: &Path) -> ! {
    let journal = Journal::open_blocking(dir, options(io)).unwrap();
    loop {
        let indexes = journal.next_index()..journal.next_index() + BATCH;
        let end = indexes.end;
        let batch = indexes.fold(Batch::new(), |batch, index| batch.append(&record(index)));
        let batch =
            batch.set_value("end", end.to_string()).compact_through(end.saturating_sub(200));
        let accepted = journal.submit_blocking(batch).unwrap();
        if end % 7 == 0 {
            accepted.durable_blocking().unwrap();
            // Without a parent to read it, this ends the process.
            println!("durable {end}");
        } else {
            accepted
                .on_durable(move |outcome| outcome.map(|()| println!("durable {end}")).unwrap());
        }
    }
}

struct Writer(Child);

impl Drop for Writer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

#[test]
fn killed_writer_loses_nothing_acknowledged_and_frees_the_journal() {
    if let Ok(task) = std::env::var(CHILD) {
        let (io, dir) = task.split_once(' ').unwrap();
        write_for_ever(if io == "Uring" { Io::Uring } else { Io::Blocking }, Path::new(dir));
    }
    let name = std::thread::current().name().unwrap().to_owned();
    for io in drivers() {
        let dir = tempfile::tempdir().unwrap();
        for round in 0..8 {
            let mut command = Command::new(std::env::current_exe().unwrap());
            command.args(["--exact", &name, "--nocapture"]).stdout(Stdio::piped());
            command.env(CHILD, format!("{io:?} {}", dir.path().display()));
            let mut writer = Writer(command.spawn().unwrap());
            let lines = BufReader::new(writer.0.stdout.take().unwrap()).lines().map(Result::unwrap);
            let mut acks = lines.filter_map(|line| line.split_once("durable ")?.1.parse().ok());
            let early: u64 = acks.nth(round * 11).unwrap();

            let error = Journal::open_blocking(dir.path(), options(io)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Locked);
            assert!(error.to_string().ends_with(&format!("process {}", writer.0.id())), "{error}");

            drop(writer);
            let journal = Journal::open_blocking(dir.path(), options(io)).unwrap();
            let end = journal.next_index();
            assert!(journal.open_report().unclean && end >= acks.fold(early, u64::max));
            assert_eq!((end % BATCH, journal.value("end").unwrap()), (1, end.to_string().into()));
            assert_eq!(journal.indexes().start, end.saturating_sub(200) + 1);
            records(&journal).iter().for_each(|it| assert!(*it.data() == record(it.index())));
        }
    }
}

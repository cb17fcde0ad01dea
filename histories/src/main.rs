//! Runs histories for as long as wanted, or replays one.

use std::process::ExitCode;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use cairnlog_histories::{Subject, Tally, Trace, set_trace};

const USAGE: &str = "\
usage: histories run SECONDS [SUBJECT [FIRST_SEED]]   new seeds until the time is up or ten fail
       histories replay SUBJECT SEED [--operations]   one seed, with its steps or all disk operations
SUBJECT is journal, store, backup, archive, set, set-store, set-backup or set-archive; `run` also takes
all, its default.";

fn main() -> ExitCode {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match obey(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        Some(true) => ExitCode::SUCCESS,
        Some(false) => ExitCode::FAILURE,
        None => {
            eprintln!("{USAGE}");
            ExitCode::from(2)
        }
    }
}

/// Whether all histories passed, or nothing if the arguments make no sense.
fn obey(arguments: &[&str]) -> Option<bool> {
    let subject = |name: &str| Subject::ALL.into_iter().find(|subject| subject.name() == name);
    match *arguments {
        ["run", seconds, ref rest @ ..] if rest.len() <= 2 => {
            let subjects = match rest.first() {
                None | Some(&"all") => Subject::ALL.to_vec(),
                Some(name) => vec![subject(name)?],
            };
            let first = rest.get(1).map_or(Some(fastrand::u64(..1 << 40)), |n| n.parse().ok())?;
            Some(run(&subjects, first, Duration::from_secs(seconds.parse().ok()?)))
        }
        ["replay", name, seed, ref rest @ ..] if matches!(rest, [] | ["--operations"]) => {
            set_trace(if rest.is_empty() { Trace::Steps } else { Trace::Operations });
            Some(subject(name)?.run(seed.parse().ok()?).map(|tally| println!("{tally:?}")).is_ok())
        }
        _ => None,
    }
}

/// Ends the program if a history that is announced to it has no successor in time. The simulation
/// cannot tell a call that timers wake for ever from one that is getting on.
fn watchdog() -> Sender<(Subject, u64)> {
    let (sender, started) = channel::<(Subject, u64)>();
    std::thread::spawn(move || {
        let Ok(mut last) = started.recv() else { return };
        loop {
            match started.recv_timeout(Duration::from_secs(120)) {
                Ok(next) => last = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    println!("this does not end: histories replay {} {}", last.0.name(), last.1);
                    std::process::exit(1);
                }
            }
        }
    });
    sender
}

fn run(subjects: &[Subject], first: u64, time: Duration) -> bool {
    let (start, mut reports) = (Instant::now(), 1);
    let (mut tally, mut failed, mut seed) = (Tally::default(), 0, first);
    let watchdog = watchdog();
    loop {
        for subject in subjects {
            watchdog.send((*subject, seed)).expect("it outlives its sender");
            match subject.run(seed) {
                Ok(more) => tally += more,
                Err(failure) => {
                    println!("{failure}");
                    failed += 1;
                }
            }
        }
        let done = start.elapsed() >= time || failed >= 10;
        if done || start.elapsed().as_secs() >= 60 * reports {
            println!("seeds {first} to {seed}: {failed} failed, {tally:?}");
            reports += 1;
        }
        if done {
            return failed == 0;
        }
        seed = seed.wrapping_add(1);
    }
}

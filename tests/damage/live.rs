//! `verify` beside a writer.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{Batch, Progress};

use crate::support::*;

#[test]
fn verify_reports_nothing_whenever_a_writer_appends_takes_snapshots_or_compacts() {
    for seed in 0..12 {
        let (service, mut rng) = (sample(), fastrand::Rng::with_seed(seed));
        let sim = Arc::clone(&service.sim);
        sim.set_hook(move |sim, op| {
            if op.process == service.disk.process_id() || rng.u8(..6) > 0 {
                return;
            }
            let next = service.store.journal().next_index();
            service.append_through(next);
            match rng.u8(..4) {
                0 => sim.advance(Duration::from_secs(6)),
                1 => service.write(Batch::new().append(&vec![7; 40_000])),
                _ => {
                    service.snapshot(next);
                    service.write(Batch::new().force_compact_through(next));
                }
            }
        });
        for _ in 0..2 {
            let report = verify(&sim);
            assert_eq!(
                (report.findings(), report.needs_snapshot()),
                (&[][..], None),
                "seed {seed}"
            );
        }
        sim.clear_hook();
    }
}

#[test]
fn progress_ends_at_the_size_of_the_segments_and_the_snapshots_files() {
    let sim = sample().close();
    let heard = Arc::new(Mutex::new((0, 0)));
    let last = Arc::clone(&heard);
    let progress = Progress::new(move |done, total| *last.lock().unwrap() = (done, total));
    let report = cairnlog::verify_blocking(DIR, options(&sim.process()), progress).unwrap();
    let counted = files(&sim)
        .into_iter()
        .filter(|it| !it.ends_with("watermark") && !it.ends_with("manifest"));
    let bytes = counted.map(|path| sim.read(path).unwrap().len() as u64).sum();
    assert_eq!((*heard.lock().unwrap(), report.bytes_checked()), ((bytes, bytes), bytes));
}

//! A panic in the library's own work, here in the application's logger.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use cairnlog::{Batch, ErrorKind, Health, Options, Store};
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::child::alone;

static ARMED: AtomicBool = AtomicBool::new(false);

struct PanicsOnce;

impl Subscriber for PanicsOnce {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.is_event()
    }

    fn event(&self, _: &Event<'_>) {
        assert!(!ARMED.swap(false, Relaxed), "the logger has a bug");
    }

    fn new_span(&self, _: &Attributes<'_>) -> Id {
        unreachable!("spans are not enabled")
    }

    fn record(&self, _: &Id, _: &Record<'_>) {}

    fn record_follows_from(&self, _: &Id, _: &Id) {}

    fn enter(&self, _: &Id) {}

    fn exit(&self, _: &Id) {}
}

#[test]
fn a_panic_in_a_roll_fails_the_store_and_every_waiter_hears_of_it() {
    alone(|| {
        tracing::subscriber::set_global_default(PanicsOnce).unwrap();
        let (dir, options) = (tempfile::tempdir().unwrap(), Options::default());
        let store = Store::open_blocking(dir.path(), options.segment_size(64 << 10)).unwrap();
        let journal = store.journal();
        let write = || {
            let mut last = 0;
            loop {
                match journal.write_blocking(Batch::new().append(&[7; 10_000])) {
                    Ok(indexes) => last = indexes.start,
                    Err(error) => return (last, error),
                }
            }
        };
        ARMED.store(true, Relaxed);
        let acknowledged = std::thread::scope(|scope| {
            let writers = [(); 4].map(|()| scope.spawn(write));
            let follower = scope.spawn(|| {
                let mut follow = journal.follow(1);
                std::iter::from_fn(|| follow.recv_blocking()).find_map(Result::err).unwrap()
            });
            assert!(store.failed_blocking().unwrap().to_string().contains("the logger has a bug"));
            assert_eq!(follower.join().unwrap().kind(), ErrorKind::Failed);
            writers.map(|writer| {
                let (last, error) = writer.join().unwrap();
                assert!(error.to_string().contains("panicked"), "{error}");
                last
            })
        });
        assert!(matches!(store.health(), Health::Failed(_)) && store.close_blocking().is_err());
        let store = Store::open_blocking(dir.path(), Options::default()).unwrap();
        assert!(acknowledged.iter().all(|&last| last < store.journal().next_index()));
    });
}

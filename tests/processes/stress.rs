//! All calls at once on real threads, many dropped or set aside, while limits come and go.
//!
//! `CAIRNLOG_STRESS_SECONDS` makes it longer.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread::sleep;
use std::time::{Duration, Instant};

use cairnlog::backup::Backups;
use cairnlog::{Batch, Budget, Covers, ErrorKind, Io, Options, Progress, Result, Store};
use cairnlog_journal::internal::JournalExt;
use fastrand::Rng;
use futures_lite::future::{block_on, or, poll_once};
use rustix::process::Resource;

use crate::child::alone;
use crate::limit::{can_limit_threads, lower};

struct Subject {
    store: Store,
    backups: Backups,
    options: Options,
    /// The length of each record that was acknowledged. Its bytes are the length's lowest.
    acknowledged: Mutex<BTreeMap<u64, usize>>,
}

impl Subject {
    fn open(dir: PathBuf, io: Io) -> Self {
        let budget = Budget::default().memory(1 << 20).descriptors(4).scrub_rate(0);
        let options = Options::default().io(io).segment_size(1 << 20).budget(budget);
        let store = Store::open_blocking(dir.join("store"), options.clone()).unwrap();
        let backups = Backups::open(dir.join("backups")).unwrap();
        Self { store, backups, options, acknowledged: Mutex::default() }
    }

    async fn call(&self, mut rng: Rng) -> Result<()> {
        let (store, journal) = (&self.store, self.store.journal());
        let (first, next) = (journal.indexes().start, journal.indexes().end);
        match rng.u32(..24) {
            0..10 => {
                let len = rng.choice([10, 1000, 20_000, 300_000]).unwrap() + rng.usize(..256);
                let index = journal.append(&vec![len as u8; len]).await?;
                self.acknowledged.lock().unwrap().insert(index, len);
            }
            10 | 11 => drop(journal.submit(Batch::new().append(&vec![0; 200 << 10])).await?),
            12 => _ = journal.write(Batch::new().set_value("vote", [rng.u8(..)])).await?,
            13 | 14 => {
                let page = journal.read(rng.u64(first..=next).., 1 << 20).await?;
                assert!(page.iter().all(|it| it.data().last() == Some(&(it.data().len() as u8))));
            }
            15 => journal.follow(next).recv().await.transpose().map(drop)?,
            16..19 => {
                let pending = store.recover_from(next).await?.snapshotter.begin().await?;
                std::fs::write(pending.dir().join("state"), [7; 5000])?;
                pending.persist(Covers::through(next - 1)).await?;
            }
            19 => journal.preallocate(rng.u64(..2 << 20)).await?,
            20 => assert_eq!(store.scrub().await?, []),
            21 => {
                let verify =
                    cairnlog::verify(store.dir(), self.options.clone(), Progress::default());
                let report = verify.await?;
                assert!(report.is_sound(), "{report:?}");
            }
            22 => drop(self.backups.create(store).await?),
            _ => {
                Store::open(store.dir(), self.options.clone().read_only(true))
                    .await?
                    .close()
                    .await?
            }
        }
        Ok(())
    }

    /// Makes calls until it is stopped. Each is finished, dropped or set aside.
    fn work(&self, mut rng: Rng, stop: &AtomicBool) {
        let mut aside: Vec<Pin<Box<dyn Future<Output = Result<()>>>>> = Vec::new();
        while !stop.load(Relaxed) {
            let mut call = Box::pin(self.call(rng.fork()));
            let patience = Duration::from_micros(rng.choice([0, 300, 5000, 500_000]).unwrap());
            let give_up = async {
                self.store.journal().disk().delay(patience).await;
                None
            };
            let outcome = match patience.is_zero() {
                true => block_on(poll_once(&mut call)),
                false => block_on(or(async { Some(call.as_mut().await) }, give_up)),
            };
            match outcome {
                Some(Err(error)) => {
                    use ErrorKind::{Closed, Damaged, Failed, OutcomeUnknown};
                    let is_grave =
                        matches!(error.kind(), Closed | Damaged | Failed | OutcomeUnknown);
                    assert!(!is_grave, "{error:?}");
                }
                None if rng.u32(..8) == 0 => aside.push(call),
                _ => {}
            }
            if aside.len() > 3 {
                drop(aside.remove(0));
            }
        }
        // What is still set aside must hold up none of this.
        while block_on(self.store.journal().append(&[1])).is_err() {
            assert!(self.store.health().is_sound(), "{}", self.store.health());
        }
    }

    fn check(self) {
        assert!(self.store.health().is_sound(), "{}", self.store.health());
        self.store.close_blocking().unwrap();
        let store = Store::open_blocking(self.store.dir(), self.options).unwrap();
        let acknowledged = self.acknowledged.into_inner().unwrap();
        assert!(!acknowledged.is_empty());
        for (&index, &len) in acknowledged.range(store.journal().indexes().start..) {
            assert!(*store.journal().get(index).unwrap().data() == vec![len as u8; len]);
        }
    }
}

#[test]
fn no_mix_of_calls_and_limits_hangs_or_fails_a_store() {
    alone(|| {
        let seconds = std::env::var("CAIRNLOG_STRESS_SECONDS").map_or(4, |it| it.parse().unwrap());
        let limits_threads = can_limit_threads();
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), Rng::with_seed(seconds));
        let open = |io| Subject::open(dir.path().join(format!("{io:?}")), io);
        let (subjects, stop) = ([Io::Auto, Io::Blocking].map(open), AtomicBool::new(false));
        std::thread::scope(|scope| {
            for subject in subjects.iter().cycle().take(6) {
                let (rng, stop) = (rng.fork(), &stop);
                scope.spawn(move || subject.work(rng, stop));
            }
            let began = Instant::now();
            while began.elapsed().as_secs() < seconds {
                let descriptors = lower(Resource::Nofile, rng.choice([0, 20, 30, 200]).unwrap());
                let threads = (limits_threads && rng.bool()).then(|| lower(Resource::Nproc, 1));
                sleep(Duration::from_millis(rng.u64(..150)));
                drop((descriptors, threads));
                sleep(Duration::from_millis(rng.u64(..150)));
            }
            stop.store(true, Relaxed);
        });
        subjects.into_iter().for_each(Subject::check);
    });
}

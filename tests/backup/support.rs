//! A small application on the simulated disk. Its state is the concatenation of its records.

use std::ops::RangeInclusive;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use cairnlog::backup::{Archiver, ArchiverOptions, BackupId, Backups, Created, Point};
use cairnlog::sim::{Fault, Rule, Sim};
use cairnlog::{Batch, Covers, Disk, ErrorKind, Options, Recovered, Result, Store};
use cairnlog_disk::{Open, Task};

/// Where the member `store` of a set in `/set` has its files, so that tests serve for both.
pub(crate) const DIR: &str = "/set/stores/store";
pub(crate) const VAULT: &str = "/vault";
pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn options() -> Options {
    Options::default().segment_size(64 << 10).scrub_interval(None).keep_snapshots(1)
}

/// Six of these fill a segment.
pub(crate) fn record(index: u64) -> String {
    format!("{index:09} ").repeat(1000)
}

/// The state after the records through `last`.
pub(crate) fn state(last: u64) -> Vec<u8> {
    (1..=last).map(record).collect::<String>().into()
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

pub(crate) fn kind<T>(result: Result<T>) -> Option<ErrorKind> {
    result.err().map(|error| error.kind())
}

pub(crate) fn write_file(disk: &Disk, path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    disk.open(path, Open::CREATE_NEW)?.write_all_at(bytes, 0)
}

pub(crate) fn vault(sim: &Sim) -> Backups {
    Backups::on_disk(sim.process(), VAULT)
}

pub(crate) fn objects(sim: &Sim) -> Vec<std::path::PathBuf> {
    sim.files(format!("{VAULT}/objects")).unwrap()
}

/// The files of the archive, in order.
pub(crate) fn archived(sim: &Sim) -> Vec<std::path::PathBuf> {
    let mut files = sim.files(format!("{VAULT}/archive")).unwrap();
    let first_part = |file: &std::path::PathBuf| {
        file.file_name()?.to_str()?.split('-').next()?.parse::<u64>().ok()
    };
    files.sort_by_key(first_part);
    files
}

/// Has every call on the location fail, until the faults are cleared.
pub(crate) fn begin_outage(sim: &Sim) {
    sim.inject(Rule::new(Fault::EIO).path(VAULT).times(u64::MAX));
}

/// Restores `point` into a new directory, and opens that.
pub(crate) fn restore_to(sim: &Sim, backups: &Backups, point: Point) -> Result<Store> {
    let (dir, options) = (format!("/copy-{}", sim.operations()), options().disk(sim.process()));
    backups.restore_to_blocking(point, &dir, options.clone())?;
    Store::open_blocking(dir, options)
}

#[track_caller]
pub(crate) fn assert_restores_to(sim: &Sim, point: Point, last: u64) -> Store {
    let store = restore_to(sim, &vault(sim), point).unwrap();
    assert_eq!(store.journal().next_index(), last + 1, "{point:?}");
    assert!(recover(sim, &store) == state(last), "{point:?} restores to another state");
    store
}

/// The state, as the application would rebuild it.
pub(crate) fn recover(sim: &Sim, store: &Store) -> Vec<u8> {
    let Recovered { snapshot, replay, .. } = store.recover_blocking().unwrap();
    let mut state = snapshot.map_or(Vec::new(), |it| sim.read(it.dir().join("state")).unwrap());
    replay.for_each(|record| state.extend_from_slice(record.unwrap().data()));
    state
}

/// Restores a backup into a new directory, and opens that.
#[track_caller]
pub(crate) fn restore(sim: &Sim, backups: &Backups, id: BackupId) -> Store {
    let (dir, options) = (format!("/copy-{}", sim.operations()), options().disk(sim.process()));
    backups.restore_blocking(id, &dir, options.clone()).unwrap();
    Store::open_blocking(dir, options).unwrap()
}

#[track_caller]
pub(crate) fn assert_restores(sim: &Sim, id: BackupId, last: u64) {
    let store = restore(sim, &vault(sim), id);
    assert_eq!(store.journal().next_index(), last + 1);
    assert!(recover(sim, &store) == state(last), "backup {id} restores to another state");
}

/// One process with the store open.
pub(crate) struct Node {
    pub(crate) store: Store,
    pub(crate) backups: Backups,
    pub(crate) disk: Disk,
    pub(crate) sim: Rc<Sim>,
}

impl Node {
    pub(crate) fn open(sim: &Rc<Sim>, options: Options) -> Self {
        let disk = sim.process();
        let store = crate::site::open(DIR, options.disk(disk.clone())).unwrap();
        Self { store, backups: Backups::on_disk(disk.clone(), VAULT), disk, sim: sim.clone() }
    }

    /// A new machine whose log has the records 1 to `last`.
    pub(crate) fn with_log(options: Options, last: u64) -> Self {
        let node = Self::open(&Rc::new(Sim::new(last)), options);
        node.append(1..=last);
        node
    }

    /// Another process, with the store open read-only.
    pub(crate) fn beside(&self) -> Self {
        Self::open(&self.sim, options().read_only(true))
    }

    pub(crate) fn after_a_power_cut(&self) -> Self {
        self.sim.power_cut();
        Self::open(&self.sim, options())
    }

    #[track_caller]
    pub(crate) fn write(&self, batch: Batch) {
        self.store.journal().write_blocking(batch).unwrap();
    }

    pub(crate) fn append(&self, indexes: RangeInclusive<u64>) {
        indexes.for_each(|at| self.write(Batch::new().expect_index(at).append(&record(at))));
    }

    pub(crate) fn checkpoint(&self, at: u64) {
        self.write(
            Batch::new().expect_index(at).append(&record(at)).checkpoint(format!("at {at}")),
        );
    }

    pub(crate) fn snapshot_with(&self, covers: Covers, fill: impl FnOnce(&Path)) {
        let recovered =
            self.store.recover_from_blocking(self.store.journal().indexes().start).unwrap();
        let pending = recovered.snapshotter.begin_blocking().unwrap();
        fill(pending.dir());
        pending.persist_blocking(covers).unwrap();
        self.sim.run_until_idle();
    }

    pub(crate) fn snapshot(&self, index: u64) {
        let fill = |dir: &Path| write_file(&self.disk, &dir.join("state"), &state(index)).unwrap();
        self.snapshot_with(Covers::through(index), fill);
    }

    pub(crate) fn snapshot_indexes(&self) -> Vec<u64> {
        self.store.snapshots().iter().map(|info| info.id().index()).collect()
    }

    #[track_caller]
    pub(crate) fn back_up(&self) -> BackupId {
        self.backups.create_blocking(&self.store).unwrap().backup.id
    }

    /// An archiver that has caught up.
    pub(crate) fn archive(&self) -> Archiver {
        self.archive_with(ArchiverOptions::default())
    }

    pub(crate) fn archive_with(&self, options: ArchiverOptions) -> Archiver {
        let archiver = self.backups.archive(&self.store, options);
        archiver.flush_blocking().unwrap();
        archiver
    }

    pub(crate) fn wait(&self, seconds: u64) {
        self.sim.advance(Duration::from_secs(seconds));
    }

    pub(crate) fn back_up_at(&self, position: u64) -> Result<BackupId> {
        Ok(self.backups.create_at_blocking(&self.store, position)?.backup.id)
    }

    /// Starts a backup that its rate limit keeps from ending until it is awaited.
    pub(crate) fn stalled_backup(&self, position: Option<u64>) -> Task<Result<Created>> {
        let (backups, store) = (self.backups.clone().rate_limit(1000), self.store.clone());
        let task = self.disk.spawn_task(async move {
            match position {
                Some(position) => backups.create_at(&store, position).await,
                None => backups.create(&store).await,
            }
        });
        self.sim.advance(Duration::from_secs(1));
        task
    }
}

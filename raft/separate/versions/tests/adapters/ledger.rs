//! A state machine of the application's own: async, durable, and applying in batches. `glue` gives
//! it each version's trait.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog::{Snapshot, Store};
use tokio::sync::watch;

use super::adapter::{Resumed, SnapshotBuilder, Snapshots, resume};
use super::glue::{Members, Meta, Taken};
use super::*;

/// All that the database holds.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(super) struct Page {
    pub(super) applied: Option<Id>,
    pub(super) members: Members,
    pub(super) digest: u64,
    /// The snapshots that this replica has ever loaded.
    pub(super) loads: u64,
}

pub(super) struct Ledger {
    file: PathBuf,
    snapshots: Snapshots<Types>,
    pub(super) page: Arc<watch::Sender<Page>>,
}

fn read(file: &Path) -> io::Result<Page> {
    rmp_serde::from_slice(&fs::read(file)?).map_err(failed)
}

fn write(file: &Path, page: &Page) -> io::Result<()> {
    let draft = file.with_extension("draft");
    fs::write(&draft, rmp_serde::to_vec_named(page).map_err(failed)?)?;
    fs::rename(draft, file)
}

impl Ledger {
    pub(super) async fn open(store: &Store, node: u64, file: PathBuf) -> (LogStore<Types>, Self) {
        let page = if file.exists() { read(&file).unwrap() } else { Page::default() };
        let Resumed { log, snapshots, snapshot, .. } =
            resume::<Types>(store, node, page.applied).await.unwrap();
        let mut this = Self { file, snapshots, page: Arc::new(watch::Sender::new(page)) };
        if let Some(snapshot) = snapshot {
            this.load(snapshot).await.unwrap();
        }
        (log, this)
    }

    pub(super) fn page(&self) -> Page {
        self.page.borrow().clone()
    }

    async fn commit(&mut self, page: Page) -> io::Result<()> {
        let file = self.file.clone();
        let written = tokio::task::spawn_blocking(move || write(&file, &page).map(|()| page));
        self.page.send_replace(written.await??);
        Ok(())
    }

    async fn load(&mut self, snapshot: Snapshot) -> io::Result<()> {
        let loads = self.page().loads + 1;
        self.commit(Page { loads, ..read(&snapshot.dir().join("page"))? }).await
    }

    pub(super) async fn apply_all(&mut self, entries: Vec<Entry>) -> io::Result<Vec<u64>> {
        let (mut page, mut answers) = (self.page(), Vec::new());
        for Entry { log_id, payload } in entries {
            match payload {
                EntryPayload::Normal(command) => page.digest = mix(page.digest, command.amount),
                EntryPayload::Membership(members) => {
                    page.members = Members::new(Some(log_id), members)
                }
                EntryPayload::Blank => {}
            }
            page.applied = Some(log_id);
            answers.push(page.digest);
        }
        self.commit(page).await.map(|()| answers)
    }

    pub(super) async fn builder(&self) -> SnapshotBuilder<Types> {
        let page = self.page();
        let (applied, members) = (page.applied, page.members.clone());
        self.snapshots.begin(applied, members, move |dir| write(&dir.join("page"), &page)).await
    }

    pub(super) async fn install(&mut self, meta: &Meta, data: SnapshotData) -> io::Result<()> {
        let snapshot = self.snapshots.install(meta, data).await?;
        self.load(snapshot).await
    }

    pub(super) async fn current(&self) -> io::Result<Option<Taken>> {
        if self.snapshots.is_missing() {
            return self.builder().await.build_snapshot().await.map(Some).map_err(failed);
        }
        Ok(self.snapshots.current()?)
    }
}

/// Builds what openraft's suite runs on.
pub(super) struct Ledgers;

impl Ledgers {
    pub(super) async fn make() -> (tempfile::TempDir, LogStore<Types>, Ledger) {
        let dir = tempfile::tempdir().unwrap();
        let store =
            crate::site::open(support::home(dir.path().join("raft")), cairnlog_raft::options());
        let (log, ledger) = Ledger::open(&store.unwrap(), 1, dir.path().join("page")).await;
        (dir, log, ledger)
    }
}

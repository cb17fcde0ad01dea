//! A snapshot that is being taken.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::{Disk, Lane};

use crate::covers::CoversExt;
use crate::seal::Sealed;
use crate::shared::Shared;
use crate::stored::DATA;
use crate::workdir::{TAKE, WorkDir};
use crate::{Covers, Persisted, Progress, Result, seal, tree};

/// A snapshot that is being taken: write the state into [`dir`](Self::dir), then
/// [`persist`](Self::persist) it. Dropping it aborts it, in the background.
#[derive(Debug)]
pub struct Pending {
    work: Arc<WorkDir>,
    /// As the application reaches it.
    data: PathBuf,
    progress: Progress,
}

impl Pending {
    pub(crate) async fn begin(shared: &Arc<Shared>) -> Result<Self> {
        shared.check_writable()?;
        crate::open::make_ready(shared).await?;
        let create = |shared: &Arc<Shared>| {
            shared.location.refresh()?;
            let work = Arc::new(WorkDir::unique(shared, TAKE));
            let data = work.path.join(DATA);
            for dir in [&work.path, &data] {
                shared.disk.create_dir(dir).at("create", dir).inspect_err(|_| work.remove())?;
            }
            let data = shared.location.of(&data);
            Ok(Self { work, data, progress: Progress::default() })
        };
        shared.run(Lane::Chore, create).await
    }

    /// An empty directory for the state: files and directories only, which need no sync. The path
    /// is absolute, and was checked as the snapshot began.
    ///
    /// Hard links cost nothing to persist again, but a linked file must never change.
    pub fn dir(&self) -> &Path {
        &self.data
    }

    /// Tells `progress` of the bytes that it copies and hashes from now on.
    #[must_use]
    pub fn with_progress(self, progress: Progress) -> Self {
        Self { progress, ..self }
    }

    /// Copies a file, or all that a directory holds, into [`dir`](Self::dir). A symbolic link
    /// or a device in the tree is refused by name.
    ///
    /// Nothing is durable yet. An error, or dropping the future, leaves a part of the copy.
    pub async fn copy_from(&self, source: impl AsRef<Path>) -> Result<()> {
        tree::copy_in(&self.work, source.as_ref().to_owned(), self.progress.clone()).await
    }

    /// [`copy_from`](Self::copy_from), blocking.
    pub fn copy_from_blocking(&self, source: impl AsRef<Path>) -> Result<()> {
        self.disk().block_on(self.copy_from(source))
    }

    /// Makes the snapshot durable and visible, tells listeners, and deletes the snapshots that
    /// are then too old.
    ///
    /// An error costs only this attempt, unless it is
    /// [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown). If the future is dropped, the
    /// snapshot is either aborted or persisted whole.
    pub async fn persist(self, covers: Covers) -> Result<Persisted> {
        if let Err(error) = covers.check() {
            self.abort().await;
            return Err(error);
        }
        let persisted = self.seal().await?.publish(covers).await?;
        Ok(persisted.tidied().await)
    }

    /// [`persist`](Self::persist), blocking.
    pub fn persist_blocking(self, covers: Covers) -> Result<Persisted> {
        self.disk().block_on(self.persist(covers))
    }

    /// Removes what was written. That goes on if the future is dropped; what cannot be removed
    /// is tried again at the next persist or open.
    pub async fn abort(self) {
        self.work.discard().await;
    }

    /// [`abort`](Self::abort), blocking.
    pub fn abort_blocking(self) {
        self.disk().block_on(self.abort());
    }

    fn disk(&self) -> Disk {
        self.work.shared.disk.clone()
    }
}

/// How a store persists a [`Pending`] in two halves.
#[allow(async_fn_in_trait, reason = "its one type's futures are `Send`")]
pub trait PendingExt: Sized {
    /// The long first half of `persist`: hashes and syncs the files. Nothing becomes visible.
    async fn seal(self) -> Result<Sealed>;
}

impl PendingExt for Pending {
    async fn seal(self) -> Result<Sealed> {
        let sealed = seal::seal(&self.work, self.progress.clone()).await;
        if sealed.is_err() {
            self.abort().await;
        }
        sealed
    }
}

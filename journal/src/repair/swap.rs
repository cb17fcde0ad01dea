//! Puts a rebuilt journal in the place of a damaged one, in one step.
//!
//! The new journal is built in a sibling directory, which is then exchanged with the old one and
//! moved into quarantine. A marker file tells the two apart after a crash: a sibling that has it
//! is an unfinished copy, and any other holds originals.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext, LockFile, PINS};
use cairnlog_base::{Error, ErrorKind, Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, FileKind, Lane, Lock, Open};

use super::rebuild::rebuild;
use crate::check::{Checked, Plan, Survey, check_locked};
use crate::format::name::Name;
use crate::options::{Options, OptionsExt};
use crate::recovery::Listing;
use crate::segment::{lock_for_writing, open_if_present, retry_briefly};

const MARKER: &str = "unfinished-repair";

/// The right to repair a journal. Nothing else can open it while this lives.
#[derive(Clone, Debug)]
pub struct Repair(Arc<Site>);

#[derive(Debug)]
struct Site {
    disk: Disk,
    options: Options,
    dir: PathBuf,
    parent: PathBuf,
    sibling: PathBuf,
    quarantine: PathBuf,
    _lock: LockFile,
}

/// `dir` with `suffix` added to its name.
pub(super) fn sibling(dir: &Path, suffix: &str) -> Result<PathBuf> {
    let Some(mut name) = dir.file_name().map(ToOwned::to_owned) else {
        let message = format!("a repair needs a path that ends in a name, not {}", dir.display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    };
    name.push(suffix);
    Ok(dir.with_file_name(name))
}

impl Repair {
    /// Takes the writer's lock, and waits briefly for readers to leave. Blocks.
    pub fn begin(disk: &Disk, dir: &Path, quarantine: &Path, options: &Options) -> Result<Self> {
        // A first look, so that a wrong path gains no lock file.
        Survey::take(disk, dir)?;
        Self::begin_anew(disk, dir, quarantine, options)
    }

    /// The same, where the journal may be missing altogether. Blocks.
    pub fn begin_anew(
        disk: &Disk,
        dir: &Path,
        quarantine: &Path,
        options: &Options,
    ) -> Result<Self> {
        options.check()?;
        if options.read_only {
            return Err(Error::new(ErrorKind::ReadOnly, "a repair cannot be read-only"));
        }
        let sibling = sibling(dir, ".repair")?;
        let parent = dir.parent().filter(|parent| !parent.as_os_str().is_empty());
        disk.create_dir_durably(dir).at("create", dir)?;
        let lock = LockFile::writer(disk, &Name::Lock.within(dir), dir)?;
        if !retry_briefly(disk, || lock.try_lock(0..PINS, Lock::Exclusive))? {
            let message = format!("another process is reading {}", dir.display());
            return Err(Error::new(ErrorKind::Locked, message));
        }
        // A killed writer's last writes may still be on their way.
        if let Some(last) = Listing::read(disk, dir)?.segments.pop()
            && let path = Name::Segment(last).within(dir)
            && let Some(file) = open_if_present(disk, &path, Open::WRITE)?
        {
            lock_for_writing(disk, &*file, &path)?;
        }
        Ok(Self(Arc::new(Site {
            disk: disk.clone(),
            options: options.clone(),
            dir: dir.to_owned(),
            parent: parent.unwrap_or(Path::new(".")).to_owned(),
            sibling,
            quarantine: quarantine.to_owned(),
            _lock: lock,
        })))
    }

    /// Checks the journal.
    pub async fn check(&self, progress: &Progress) -> Result<Checked> {
        check_locked(&self.0.disk, &self.0.dir, &self.0.options, progress).await
    }

    /// Finishes or undoes an interrupted repair, and carries out `plan`, durably. Returns where
    /// originals went. It must be polled to its end.
    pub async fn apply(&self, plan: &Plan, progress: &Progress) -> Result<Vec<PathBuf>> {
        let Site { disk, dir, sibling, options, .. } = &*self.0;
        let build = rebuild(disk, dir, sibling, options, plan, progress);
        self.replace((!plan.report.is_sound()).then_some(build)).await
    }

    /// Where the journal that takes this one's place must be built.
    pub(crate) fn sibling(&self) -> &Path {
        &self.0.sibling
    }

    /// Works like [`apply`](Self::apply), with the closed journal that `build` leaves in the
    /// [`sibling`](Self::sibling).
    pub(crate) async fn replace(
        &self,
        build: Option<impl Future<Output = Result<()>>>,
    ) -> Result<Vec<PathBuf>> {
        let Site { disk, sibling, options, .. } = &*self.0;
        let mut quarantined = Vec::from_iter(self.run(Site::tidy).await?);
        let Some(build) = build else { return Ok(quarantined) };
        let swapped = async {
            self.run(Site::prepare).await?;
            build.await?;
            let copy = check_locked(disk, sibling, options, &Progress::default()).await?;
            if let Some(finding) = copy.plan(&[]).report.findings().first() {
                let message = format!("cannot repair: the copy is unsound: {}", finding.damage());
                return Err(Error::new(ErrorKind::Io, message));
            }
            self.run(Site::swap).await
        };
        let swapped = swapped.await.map_err(|error| match error.kind() {
            _ if error.is_disk_full() => error.wrap(ErrorKind::DiskFull, "cannot repair"),
            // Only the copy has failed.
            ErrorKind::OutcomeUnknown | ErrorKind::Failed => {
                error.wrap(ErrorKind::Io, "cannot repair")
            }
            _ => error,
        });
        let tidied = self.run(Site::tidy).await;
        quarantined.extend(swapped.and(tidied)?);
        Ok(quarantined)
    }

    async fn run<T: Send + 'static>(&self, work: fn(&Site) -> Result<T>) -> Result<T> {
        let site = Arc::clone(&self.0);
        self.0.disk.run(Lane::Bulk, move || work(&site)).await
    }
}

impl Site {
    fn sync(&self, dir: &Path) -> Result<()> {
        self.disk.sync_dir(dir).at("sync", dir)
    }

    fn exists(&self, path: &Path) -> Result<bool> {
        match self.disk.metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            found => found.at("inspect", path).map(|_| true),
        }
    }

    fn remove(&self, path: &Path) -> Result<()> {
        match self.disk.remove_file(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed.at("remove", path),
        }
    }

    fn prepare(&self) -> Result<()> {
        let Self { disk, dir, sibling, quarantine, .. } = self;
        // All that takes space comes before the exchange.
        disk.create_dir_durably(quarantine).at("create", quarantine)?;
        disk.create_dir(sibling).at("create", sibling)?;
        let marker = sibling.join(MARKER);
        disk.open(&marker, Open::CREATE_NEW).at("create", &marker)?;
        self.sync(sibling)?;
        let inspect = |path| disk.metadata(path).at("inspect", path);
        let found = inspect(dir)?;
        let beside = disk.list(&self.parent).at("list", &self.parent)?;
        let entry = beside.iter().find(|entry| Some(&*entry.name) == dir.file_name());
        let obstacle = if entry.is_some_and(|entry| entry.kind != FileKind::Directory) {
            // The exchange would move the link, and leave the journal off its device.
            "it is a symbolic link".to_owned()
        } else if found.device != inspect(sibling)?.device
            || found.device != inspect(quarantine)?.device
        {
            format!("it is on another file system than {}", self.parent.display())
        } else {
            return Ok(());
        };
        let message =
            format!("cannot repair {} in place, as {obstacle}; repair a copy", dir.display());
        Err(Error::new(ErrorKind::Unsupported, message))
    }

    /// Puts the copy in place.
    fn swap(&self) -> Result<()> {
        let Self { disk, dir, sibling, .. } = self;
        // With the same lock file on both sides, the locks hold throughout.
        let lock = Name::Lock.within(sibling);
        self.remove(&lock)?;
        disk.hard_link(&Name::Lock.within(dir), &lock).at("link", &lock)?;
        self.sync(sibling)?;
        disk.exchange(dir, sibling).at("replace", dir)
    }

    /// Removes an unfinished copy, or moves originals into quarantine and says where.
    fn tidy(&self) -> Result<Option<PathBuf>> {
        let Self { disk, dir, sibling, quarantine, .. } = self;
        let (left, marked) = (self.exists(sibling)?, self.exists(&dir.join(MARKER))?);
        if self.exists(quarantine)? {
            // A killed repair may have moved directories without syncing. They must stay so.
            self.sync(quarantine)?;
        }
        self.sync(&self.parent)?;
        if marked {
            self.remove(&dir.join(MARKER))?;
        }
        // Even if a killed repair removed it: a marker among the originals would get them deleted.
        self.sync(dir)?;
        if !left {
            return Ok(None);
        }
        let entries = disk.list(sibling).at("list", sibling)?;
        if entries.iter().any(|entry| entry.name == MARKER) || !marked && entries.is_empty() {
            let files = entries.iter().filter(|entry| entry.name != MARKER);
            files.into_iter().try_for_each(|entry| self.remove(&sibling.join(&entry.name)))?;
            self.sync(sibling)?;
            disk.remove_tree(sibling).at("remove", sibling)?;
            return self.sync(&self.parent).map(|()| None);
        }
        // These hold nothing, and a second name for the lock file would lock the live journal.
        let Listing { spares, reserves, .. } = Listing::read(disk, sibling)?;
        for name in spares.into_iter().chain(reserves).chain([Name::Lock]) {
            self.remove(&name.within(sibling))?;
        }
        self.sync(sibling)?;
        if disk.list(sibling).at("list", sibling)?.is_empty() {
            disk.remove_dir(sibling).at("remove", sibling)?;
            return self.sync(&self.parent).map(|()| None);
        }
        disk.create_dir_durably(quarantine).at("create", quarantine)?;
        let taken = disk.list(quarantine).at("list", quarantine)?;
        let mut names = (1..).map(|number| format!("journal-{number}"));
        let name = names.find(|name| taken.iter().all(|entry| entry.name != name.as_str()));
        let to = quarantine.join(name.expect("the names never end"));
        disk.rename(sibling, &to).at("rename", sibling)?;
        self.sync(quarantine)?;
        self.sync(&self.parent)?;
        tracing::warn!(originals = %to.display(), "repaired {}", dir.display());
        Ok(Some(to))
    }
}

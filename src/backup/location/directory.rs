//! Backups in a directory.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{fmt, io};

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::{DiskExt, readers_reaching};
use cairnlog_disk::{AlignedBuf, File, FileKind, Lane, Lock, Open, Readers};

use super::{Area, Claim, Fetched, Listed, Op, Purpose, Storage};
use crate::backup::buffer::{Buffer, Pool};
use crate::{Disk, Result};

/// Ends the name of a file that is being written, or whose writer died.
const PARTIAL: &str = ".partial";
/// From this size on, writes go past the page cache, which the running service has better uses for.
const DIRECT: usize = 256 << 10;
/// Archivers write without the lock, so only age tells that a partial file of theirs is dead.
const DEAD_AFTER: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug)]
pub(crate) struct Directory {
    disk: Disk,
    root: PathBuf,
    /// The disk once it has entered the root, which a first backup has to make.
    entered: Arc<OnceLock<Disk>>,
}

impl Directory {
    pub(crate) fn new(disk: Disk, root: PathBuf) -> Self {
        Self { disk, root, entered: Arc::default() }
    }

    /// Runs `work` on the threads of the location's device.
    fn start<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self, &Disk) -> Result<T> + Send + 'static,
    ) -> Op<T> {
        let this = self.clone();
        Box::pin(async move {
            let disk = match this.entered.get() {
                Some(entered) => entered.clone(),
                None => this.disk.near(&this.root).await,
            };
            disk.clone().run(Lane::Bulk, move || work(&this, this.enter(&disk)?)).await
        })
    }

    /// Gives `outside` if there is no root. Blocks.
    fn enter<'a>(&'a self, outside: &'a Disk) -> Result<&'a Disk> {
        if self.entered.get().is_none()
            && let Some(entered) = if_present(outside.enter(&self.root)).at("open", &self.root)?
        {
            _ = self.entered.set(entered);
        }
        Ok(self.entered.get().unwrap_or(outside))
    }

    fn run<T: Send + 'static>(
        &self,
        area: Area,
        work: impl FnOnce(&Disk, &Path) -> Result<T> + Send + 'static,
    ) -> Op<T> {
        self.start(move |this, disk| work(disk, &this.root.join(area.name())))
    }

    fn lock(&self, disk: &Disk, purpose: Purpose) -> Result<Option<Box<dyn Claim>>> {
        let areas = [Area::Objects, Area::Manifests].map(|area| self.root.join(area.name()));
        areas.iter().try_for_each(|dir| disk.create_dir_durably(dir).at("create", dir))?;
        let (disk, path) = (self.enter(disk)?, self.root.join("lock"));
        let file = disk.open(&path, Open::CREATE).at("open", &path)?;
        let lock = if purpose == Purpose::Create { Lock::Shared } else { Lock::Exclusive };
        if !file.try_lock(0..1, lock).at("lock", &path)? {
            return Ok(None);
        }
        Ok(Some(Box::new(Locked { file, lock, directory: self.clone() })))
    }

    /// `file` has the `lock`. Only when nobody else is at work are the partial files known to be dead.
    fn tidy(&self, disk: &Disk, file: &dyn File, lock: Lock) -> Result<()> {
        let (path, dir) = (self.root.join("lock"), |area: Area| self.root.join(area.name()));
        if file.try_lock(0..1, Lock::Exclusive).at("lock", &path)? {
            remove_partial_files(disk, &dir(Area::Objects), Duration::ZERO)?;
            remove_partial_files(disk, &dir(Area::Manifests), Duration::ZERO)?;
            remove_partial_files(disk, &dir(Area::Archive), DEAD_AFTER)?;
            file.try_lock(0..1, lock).at("lock", &path)?;
        }
        Ok(())
    }
}

/// `age` is counted back from the newest file there, since our clock may not be the location's.
fn remove_partial_files(disk: &Disk, dir: &Path, age: Duration) -> Result<()> {
    let entries = if_present(disk.list(dir)).at("list", dir)?.unwrap_or_default();
    let names = entries.iter().filter_map(|entry| entry.name.to_str());
    let mut partial = Vec::from_iter(names.clone().filter(|name| name.ends_with(PARTIAL)));
    if !age.is_zero() && !partial.is_empty() {
        let modified = |name: &str| disk.metadata(&dir.join(name)).ok().map(|it| it.modified);
        let born_by = names.filter_map(modified).max().unwrap_or(0) - age.as_nanos() as i128;
        partial.retain(|name| modified(name).is_some_and(|at| at < born_by));
    }
    partial.into_iter().try_for_each(|name| remove(disk, &dir.join(name)))
}

fn remove(disk: &Disk, path: &Path) -> Result<()> {
    if_present(disk.remove_file(path)).at("remove", path).map(drop)
}

fn if_present<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some),
    }
}

fn write(disk: &Disk, path: &Path, mut contents: Buffer) -> io::Result<()> {
    let len = contents.len();
    let file = disk.open(path, Open::CREATE_NEW.direct(len >= DIRECT))?;
    if file.alignment() > 1 {
        contents.grow(len.next_multiple_of(AlignedBuf::ALIGN) - len).fill(0);
    }
    file.write_all_at(&contents, 0)?;
    if contents.len() > len {
        file.set_len(len as u64)?;
    }
    drop(contents);
    file.sync_data()
}

impl Storage for Directory {
    fn for_one_job(&self) -> Option<Arc<dyn Storage>> {
        Some(Arc::new(Self::new(self.disk.clone(), self.root.clone())))
    }

    fn claim(&self, purpose: Purpose) -> Op<Option<Box<dyn Claim>>> {
        self.start(move |this, disk| this.lock(disk, purpose))
    }

    fn list(&self, area: Area) -> Op<Vec<Listed>> {
        let root = self.root.clone();
        self.run(area, move |disk, dir| {
            // A wrong path is an error, and not a place without backups.
            disk.metadata(&root).at("open", &root)?;
            let mut listed = Vec::new();
            for entry in if_present(disk.list(dir)).at("list", dir)?.unwrap_or_default() {
                let path = dir.join(&entry.name);
                let found = if_present(disk.metadata(&path)).at("inspect", &path)?;
                let found = found.filter(|found| found.kind == FileKind::File);
                if let (Ok(name), Some(found)) = (entry.name.into_string(), found) {
                    listed.push(Listed { name, len: found.len });
                }
            }
            Ok(listed)
        })
    }

    fn get(&self, area: Area, name: &str, most: u64, pool: &Pool) -> Op<Fetched> {
        let (name, pool) = (name.to_owned(), pool.clone());
        self.run(area, move |disk, dir| {
            let path = dir.join(name);
            let Some(file) = if_present(disk.open(&path, Open::READ)).at("open", &path)? else {
                return Ok(Fetched::Missing);
            };
            let len = file.metadata().at("inspect", &path)?.len;
            if len > most {
                return Ok(Fetched::TooLong);
            }
            let mut contents = pool.take(len as usize);
            let len = file.read_full_at(contents.grow(len as usize), 0).at("read", &path)?;
            contents.truncate(len);
            Ok(Fetched::Found(contents))
        })
    }

    fn put(&self, area: Area, name: &str, contents: Buffer) -> Op<()> {
        let name = name.to_owned();
        self.run(area, move |disk, dir| {
            let partial = dir.join(format!("{name}.{:016x}{PARTIAL}", disk.random()));
            let path = dir.join(name);
            if matches!(area, Area::Keys | Area::Suspects) {
                disk.create_dir_durably(dir).at("create", dir)?;
            }
            let put = write(disk, &partial, contents).and_then(|()| disk.rename(&partial, &path));
            put.inspect_err(|_| _ = disk.remove_file(&partial)).at("write", &path)
        })
    }

    fn remove(&self, area: Area, names: Vec<String>) -> Op<()> {
        self.run(area, move |disk, dir| names.iter().try_for_each(|n| remove(disk, &dir.join(n))))
    }

    fn sync(&self, area: Area) -> Op<()> {
        self.run(area, |disk, dir| disk.sync_dir(dir).at("sync", dir))
    }

    fn readers(&self) -> Op<Readers> {
        self.run(Area::Manifests, |disk, dir| readers_reaching(disk, dir).at("inspect", dir))
    }

    fn restrict(&self, area: Area, readers: Readers) -> Op<()> {
        self.run(area, move |disk, dir| {
            // A claim has made the others.
            if area == Area::Archive {
                disk.create_dir_durably(dir).at("create", dir)?;
            }
            // Some file systems have no permissions, and only its owner can change a directory's.
            if let Err(error) = disk.restrict(dir, readers) {
                tracing::warn!(dir = %dir.display(), %error, "cannot keep the backups private");
            }
            Ok(())
        })
    }
}

impl fmt::Display for Directory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.root.display().fmt(f)
    }
}

/// The kernel ends the lock with the process, so it needs no renewing.
struct Locked {
    file: Arc<dyn File>,
    lock: Lock,
    directory: Directory,
}

impl Claim for Locked {
    fn check(&self) -> Op<()> {
        Box::pin(async { Ok(()) })
    }

    fn tidy(&self) -> Op<()> {
        let (file, lock) = (Arc::clone(&self.file), self.lock);
        self.directory.start(move |this, disk| this.tidy(disk, &*file, lock))
    }

    fn release(self: Box<Self>) -> Op<()> {
        drop(self);
        Box::pin(async { Ok(()) })
    }
}

impl Drop for Locked {
    fn drop(&mut self) {
        // A child between fork and exec shares the descriptor, so closing ours is not enough.
        _ = self.file.unlock(0..1);
    }
}

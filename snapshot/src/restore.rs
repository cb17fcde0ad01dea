//! Makes a verified working copy of a snapshot.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, File, FileKind, Lane, Open};

use crate::check::{Checked, Scan};
use crate::manifest::Manifest;
use crate::shared::Shared;
use crate::tree::sync_file;
use crate::unsynced::Unsynced;
use crate::workers::{Step, Work, for_each, work_through};
use crate::{Error, ErrorKind, Progress, Result, Snapshot};

const LOST_AND_FOUND: &str = "lost+found";

/// What becomes of the `lost+found` that a mount point has. It is never removed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LostAndFound {
    Absent,
    /// It may not even be ours to read.
    Untouched,
    /// It was empty, and takes what the snapshot has under that name.
    Filled,
}

impl LostAndFound {
    /// Nothing, if it is in the way of the snapshot's own.
    fn judge(disk: &Disk, to: &Path, kind: FileKind, manifest: &Manifest) -> Result<Option<Self>> {
        let (name, path) = (Path::new(LOST_AND_FOUND), to.join(LOST_AND_FOUND));
        let names = manifest.directories().chain(manifest.files().map(|file| file.name));
        Ok(match names.filter(|own| own.starts_with(name)).take(2).count() {
            0 => Some(Self::Untouched),
            _ if kind != FileKind::Directory || manifest.directories().all(|own| own != name) => {
                None
            }
            1 => Some(Self::Untouched),
            _ => disk.list(&path).at("list", &path)?.is_empty().then_some(Self::Filled),
        })
    }
}

/// Where the copy is built. Unless it is finished, dropping it takes the copy away.
struct Site {
    disk: Disk,
    dir: PathBuf,
    /// The name that `dir` gets at the end; none if the caller's own directory is being filled.
    rename_to: Option<PathBuf>,
    lost_and_found: LostAndFound,
    armed: bool,
}

impl Site {
    fn prepare(disk: &Disk, to: PathBuf, manifest: &Manifest) -> Result<Self> {
        let site = |dir, rename_to, lost_and_found| Self {
            disk: disk.clone(),
            dir,
            rename_to,
            lost_and_found,
            armed: true,
        };
        let taken = || {
            let message = format!("{} is neither absent nor an empty directory", to.display());
            Error::new(ErrorKind::AlreadyExists, message)
        };
        let name = match (disk.list(&to), to.file_name()) {
            (Ok(entries), _) => {
                let found = match &entries[..] {
                    [] => Some(LostAndFound::Absent),
                    [only] if only.name == LOST_AND_FOUND => {
                        LostAndFound::judge(disk, &to, only.kind, manifest)?
                    }
                    _ => None,
                };
                let found = found.ok_or_else(taken)?;
                return Ok(site(to, None, found));
            }
            (Err(error), _) if error.kind() == io::ErrorKind::NotADirectory => return Err(taken()),
            (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => name,
            (Err(error), _) => return Err(error).at("list", &to),
        };
        let parent = parent_of(&to);
        disk.create_dir_durably(parent).at("create", parent)?;
        let prefix = format!(".cairnlog-partial-{:08x}-", crc32c::crc32c(name.as_bytes()));
        let dir = parent.join(format!("{prefix}{:016x}", disk.random()));
        for entry in disk.list(parent).unwrap_or_default() {
            // What a killed attempt left. The rename makes one that is still running fail.
            if entry.name.as_bytes().starts_with(prefix.as_bytes())
                && disk.rename(&parent.join(entry.name), &dir).is_ok()
            {
                disk.remove_tree(&dir).at("remove", &dir)?;
            }
        }
        disk.create_dir(&dir).at("create", &to)?;
        Ok(site(dir, Some(to), LostAndFound::Absent))
    }

    fn finish(&mut self) -> Result<()> {
        self.disk.sync_dir(&self.dir).at("sync", &self.dir)?;
        if let Some(to) = &self.rename_to {
            self.disk.rename(&self.dir, to).at("create", to)?;
            self.dir.clone_from(to);
            self.disk.sync_dir(parent_of(to)).at("sync", parent_of(to))?;
        }
        self.armed = false;
        Ok(())
    }

    /// Starts taking the copy away.
    fn undo(&mut self) -> impl Future<Output = ()> + use<> {
        self.armed = false;
        let (disk, dir, ours) = (self.disk.clone(), self.dir.clone(), self.rename_to.is_some());
        let found = self.lost_and_found;
        let clear = move || {
            if found == LostAndFound::Filled {
                empty(&disk, &dir.join(LOST_AND_FOUND), None)?;
            }
            empty(&disk, &dir, (found != LostAndFound::Absent).then_some(LOST_AND_FOUND))?;
            if ours { disk.remove_dir(&dir) } else { Ok(()) }
        };
        self.disk.run(Lane::Bulk, move || {
            clear().unwrap_or_else(|error| tracing::warn!(%error, "cannot remove a partial copy"));
        })
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        if self.armed {
            drop(self.undo());
        }
    }
}

fn empty(disk: &Disk, dir: &Path, spared: Option<&str>) -> io::Result<()> {
    let entries = disk.list(dir)?.into_iter();
    entries.filter(|entry| spared.is_none_or(|name| entry.name != name)).try_for_each(|entry| {
        match entry.kind {
            FileKind::Directory => disk.remove_tree(&dir.join(entry.name)),
            _ => disk.remove_file(&dir.join(entry.name)),
        }
    })
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

struct CopyOut {
    snapshot: Snapshot,
    site: Arc<Site>,
    linked: Vec<bool>,
    progress: Progress,
    unsynced: Unsynced,
}

impl Work for CopyOut {
    /// There is no file to write if it was linked.
    type Cursor = (Scan, Option<Arc<dyn File>>);

    fn items(&self) -> usize {
        self.linked.len()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Self::Cursor>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Self::Cursor>> {
        let stored = self.snapshot.stored();
        let to = self.site.dir.join(stored.manifest.file(item).name);
        let Some((mut scan, target)) = cursor else {
            let source = Checked::open(shared, stored, item, Open::READ)?;
            // Another file system, or one without links, gets a copy.
            let linked = self.linked[item] && shared.disk.hard_link(&source.path, &to).is_ok();
            let target = (!linked).then(|| shared.disk.open(&to, Open::CREATE_NEW)).transpose();
            return Ok(Step::Again((Scan::new(source), target.at("create", &to)?)));
        };
        let offset = scan.offset();
        let Some(block) = scan.next(shared, buf)? else {
            target.map_or(Ok(()), |target| self.unsynced.add(&to, &*target))?;
            return Ok(Step::Done);
        };
        if let Some(target) = &target {
            target.write_all_at(block, offset).at("write", &to)?;
            target.start_writeback(offset..offset + block.len() as u64);
        }
        self.progress.advance(block.len() as u64);
        Ok(Step::Again((scan, target)))
    }
}

async fn fill(copy: CopyOut) -> Result<()> {
    let shared = copy.snapshot.shared().clone();
    let make_directories = move |shared: &Arc<Shared>| {
        let mut dirs = Vec::new();
        for name in copy.snapshot.stored().manifest.directories() {
            let dir = copy.site.dir.join(name);
            match (name == Path::new(LOST_AND_FOUND), copy.site.lost_and_found) {
                (true, LostAndFound::Untouched) => continue,
                (true, LostAndFound::Filled) => {}
                _ => shared.disk.create_dir(&dir).at("create", &dir)?,
            }
            dirs.push(dir);
        }
        Ok((dirs, copy))
    };
    let (dirs, copy) = shared.run(Lane::Bulk, make_directories).await?;
    let copy = work_through(&shared, copy).await?;
    let (files, count) = (copy.items(), copy.items() + dirs.len());
    let sync = move |shared: &Shared, item: usize| match item.checked_sub(files) {
        None => {
            let name = copy.snapshot.stored().manifest.file(item).name;
            sync_file(shared, &copy.site.dir.join(name)).map(drop)
        }
        Some(dir) => shared.disk.sync_dir(&dirs[dir]).at("sync", &dirs[dir]),
    };
    for_each(&shared, count, sync).await
}

/// `linked` says for each file whether a hard link will do.
pub(crate) async fn restore(
    snapshot: &Snapshot,
    to: PathBuf,
    linked: Vec<bool>,
    progress: Progress,
) -> Result<()> {
    let shared = snapshot.shared();
    let manifest = snapshot.stored().manifest.clone();
    let prepare = move |shared: &Arc<Shared>| Site::prepare(&shared.disk, to, &manifest);
    let site = Arc::new(shared.run(Lane::Bulk, prepare).await?);
    progress.expect(snapshot.size());
    let (snapshot, unsynced) = (snapshot.clone(), Unsynced::default());
    let filled = fill(CopyOut { snapshot, site: site.clone(), linked, progress, unsynced }).await;
    let mut site = Arc::into_inner(site).expect("the workers have ended");
    let finish = move || (filled.and_then(|()| site.finish()), site);
    let (finished, mut site) = shared.disk.run(Lane::Bulk, finish).await;
    if finished.is_err() {
        site.undo().await;
    }
    finished
}

//! Where a store or a set is restored, and how it then appears at once.
//!
//! An absent directory is built beside its place and renamed. One that exists may be a mount point
//! and has its own owner and mode, so it is filled from within: a store's journal or a set's
//! members move in last, and until then no open takes the directory for either, or for an empty one.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Mutex};

use cairnlog_base::internal::{IoContext, LockFile, lock};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{FileKind, Lane, Open, Readers};

use super::resume::Note;
use crate::open::{JOURNAL, RESTORING};
use crate::{Disk, Error, ErrorKind, Result};

/// What a store and a set have, in the order in which it moves in.
const OF_A_STORE: [&str; 4] = ["snapshots.lock", "pending", "snapshots", JOURNAL];
const OF_A_SET: [&str; 5] = ["ballast", "pins", "shared", "watermark", "stores"];
const NOTE: &str = "note";

#[derive(Clone, Copy, Debug)]
pub(super) struct Needs {
    pub(super) bytes: u64,
    /// Who may read what is restored.
    pub(super) readers: Readers,
    pub(super) is_set: bool,
}

#[derive(Debug)]
pub(super) struct Site(Arc<Place>);

/// All of its calls block.
#[derive(Debug)]
struct Place {
    disk: Disk,
    to: PathBuf,
    /// Holds the lock file, the note and the store that is being built.
    work: PathBuf,
    in_place: bool,
    needs: Needs,
    note: Mutex<Option<Note>>,
    was_resumed: AtomicBool,
    lock: LockFile,
}

impl Site {
    /// Also gives the note of a restore that was interrupted there.
    pub(super) async fn prepare(
        disk: &Disk,
        to: PathBuf,
        needs: Needs,
    ) -> Result<(Self, Option<Note>)> {
        let on = disk.clone();
        let (place, left) = disk.run(Lane::Bulk, move || Place::prepare(on, to, needs)).await?;
        Ok((Self(Arc::new(place)), left))
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Place) -> T + Send + 'static) -> T {
        let place = Arc::clone(&self.0);
        self.0.disk.run(Lane::Bulk, move || work(&place)).await
    }

    /// Clears away what an earlier restore has left, and makes room for the one of `note`.
    pub(super) async fn begin(&self, note: Note) -> Result<()> {
        self.0.was_resumed.store(false, SeqCst);
        self.run(|place| place.make_room().and_then(|()| place.write(note))).await
    }

    /// Goes on with what an earlier restore has left.
    pub(super) async fn resume(&self, note: Note) -> Result<()> {
        self.0.was_resumed.store(true, SeqCst);
        self.run(|place| place.write(note)).await
    }

    pub(super) fn was_resumed(&self) -> bool {
        self.0.was_resumed.load(SeqCst)
    }

    /// Notes, durably, the part through which the restore is done.
    pub(super) async fn note(&self, done: Option<u64>) -> Result<()> {
        let mut note = lock(&self.0.note).clone().expect("it has begun");
        note.done = done;
        self.run(|place| place.write(note)).await
    }

    pub(super) fn work(&self) -> &Path {
        &self.0.work
    }

    /// The directory in which to build.
    pub(super) fn store(&self) -> PathBuf {
        self.0.store()
    }

    /// Puts what was built in its place, durably, and tidies up whatever comes of that.
    pub(super) async fn publish(&self) -> Result<()> {
        let published = self.run(Place::publish).await;
        self.remove().await;
        published
    }

    /// Removes all that is not published.
    pub(super) async fn remove(&self) {
        let removed = self.run(Place::remove).await;
        removed.unwrap_or_else(|error| tracing::warn!(%error, "cannot tidy up after a restore"));
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        // A job that has just ended may still have the place.
        self.0.lock.release();
    }
}

impl Place {
    fn prepare(disk: Disk, to: PathBuf, needs: Needs) -> Result<(Self, Option<Note>)> {
        let (work, in_place) = match (disk.metadata(&to), to.file_name()) {
            (Ok(found), _) if found.kind != FileKind::Directory => return Err(taken(&to)),
            (Ok(_), _) => (check_empty(&disk, &to).map(|()| to.join(RESTORING))?, true),
            (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
                let hash = blake3::hash(name.as_bytes()).to_hex();
                (parent_of(&to).join(format!(".{RESTORING}-{hash:.16}")), false)
            }
            (Err(error), _) => return Err(error).at("inspect", &to),
        };
        disk.create_dir_durably(&work).at("create", &to)?;
        let lock = LockFile::writer(&disk, &work.join("lock"), &to)?;
        // One that cannot be read costs only time.
        let left = disk.read(&work.join(NOTE)).ok().and_then(|bytes| Note::parse(&bytes));
        let (note, was_resumed) = Default::default();
        let place = Self { disk, to, work, in_place, needs, note, was_resumed, lock };
        place.restrict(&place.work);
        Ok((place, left))
    }

    /// Some file systems have no permissions.
    fn restrict(&self, path: &Path) {
        if let Err(error) = self.disk.restrict(path, self.needs.readers) {
            tracing::warn!(path = %path.display(), %error, "cannot keep what is restored private");
        }
    }

    fn make_room(&self) -> Result<()> {
        self.clear()?;
        if self.in_place {
            // Again, since another restore may have finished before the lock was ours.
            check_empty(&self.disk, &self.to)?;
        }
        let (bytes, free) =
            (self.needs.bytes, self.disk.free_space(&self.work).at("inspect", &self.to)?);
        if free < bytes {
            let to = self.to.display();
            let message =
                format!("the backup needs {bytes} bytes, and the disk of {to} has {free} free");
            return Err(Error::new(ErrorKind::DiskFull, message));
        }
        self.disk.create_dir_durably(&self.store()).at("create", &self.store())
    }

    fn write(&self, note: Note) -> Result<()> {
        let (new, path) = (self.work.join("note.new"), self.work.join(NOTE));
        self.discard(&new)?;
        let file = self.disk.open(&new, Open::CREATE_NEW).at("create", &new)?;
        file.write_all_at(note.encode().as_bytes(), 0)
            .and_then(|()| file.sync_data())
            .at("write", &new)?;
        self.disk.rename(&new, &path).at("create", &path)?;
        *lock(&self.note) = Some(note);
        self.disk.sync_dir(&self.work).at("sync", &self.work)
    }

    /// From now on no later restore goes on from what is here.
    fn forget(&self) -> Result<()> {
        self.discard(&self.work.join(NOTE))?;
        self.disk.sync_dir(&self.work).at("sync", &self.work)
    }

    fn store(&self) -> PathBuf {
        self.work.join("store")
    }

    fn publish(&self) -> Result<()> {
        let store = self.store();
        self.forget()?;
        if !self.in_place {
            self.restrict(&store);
            return self.move_durably(&store, &self.to);
        }
        for name in if self.needs.is_set { &OF_A_SET[..] } else { &OF_A_STORE } {
            let from = store.join(name);
            // A set makes its ballast when it needs one.
            if *name != "ballast" || self.disk.exists(&from).at("inspect", &from)? {
                self.restrict(&from);
                self.move_durably(&from, &self.to.join(name))?;
            }
        }
        Ok(())
    }

    fn move_durably(&self, from: &Path, to: &Path) -> Result<()> {
        self.disk.rename(from, to).at("create", to)?;
        let mut parents = [to, from].map(parent_of).into_iter();
        parents.try_for_each(|dir| self.disk.sync_dir(dir).at("sync", dir))
    }

    fn remove(&self) -> Result<()> {
        self.clear()?;
        self.disk.remove_tree(&self.work).at("remove", &self.work)?;
        self.disk.sync_dir(parent_of(&self.work)).at("sync", parent_of(&self.work))
    }

    fn clear(&self) -> Result<()> {
        self.forget()?;
        let ahead = if self.in_place { moved_ahead(&self.disk, &self.to)? } else { &[] };
        ahead.iter().try_for_each(|name| self.discard(&self.to.join(name)))?;
        // Also since a rename that was not synced could leave a published store under both its names.
        let parent = parent_of(&self.work);
        self.disk.sync_dir(parent).at("sync", parent)?;
        self.discard(&self.store())
    }

    fn discard(&self, path: &Path) -> Result<()> {
        match self.disk.metadata(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            Ok(found) if found.kind == FileKind::Directory => self.disk.remove_tree(path),
            Ok(_) => self.disk.remove_file(path),
            Err(error) => Err(error),
        }
        .at("remove", path)
    }
}

/// What a restore into `dir` may have moved in, if it has not moved in the last.
fn moved_ahead(disk: &Disk, dir: &Path) -> Result<&'static [&'static str]> {
    let exists = |path: PathBuf| disk.exists(&path).at("inspect", &path);
    for (last, ahead) in [&OF_A_STORE[..], &OF_A_SET].into_iter().filter_map(<[_]>::split_last) {
        if exists(dir.join(RESTORING).join("store").join(last))? && !exists(dir.join(last))? {
            return Ok(ahead);
        }
    }
    Ok(&[])
}

fn check_empty(disk: &Disk, dir: &Path) -> Result<()> {
    let ahead = moved_ahead(disk, dir)?;
    let harmless = |name: &OsStr| {
        let litter = name.as_bytes().starts_with(b".") || name.as_bytes().ends_with(b"~");
        let ours = name == RESTORING || ahead.iter().any(|&ahead| name == ahead);
        litter || ours || name == "lost+found"
    };
    let entries = disk.list(dir).at("list", dir)?;
    if entries.iter().all(|entry| harmless(&entry.name)) { Ok(()) } else { Err(taken(dir)) }
}

fn taken(dir: &Path) -> Error {
    let message = format!("{} is neither absent nor an empty directory", dir.display());
    Error::new(ErrorKind::AlreadyExists, message)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

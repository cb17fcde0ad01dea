//! Where a working copy of a snapshot is built, and how it then gets its name.
//!
//! It is built under a hidden name: beside its place if that is absent, and otherwise within it,
//! since that may be a mount point. So no file that is cut short ever has its real name.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Entry, FileKind, Lane};

use crate::manifest::Manifest;
use crate::{Error, ErrorKind, Result};

/// A mount point has it. It is never removed, and may not even be ours to read.
const LOST_AND_FOUND: &str = "lost+found";
const PARTIAL: &str = ".cairnlog-partial-";
/// A finished copy whose entries are being moved up. Those that are there already are ours too.
const MOVING: &str = ".cairnlog-partial-moving";

/// Unless it is finished, dropping it takes the copy away.
pub(crate) struct Site {
    /// The directory to fill.
    pub(crate) dir: PathBuf,
    /// The name that it had, once it has its real one.
    hidden: Option<PathBuf>,
    place: Place,
    armed: bool,
}

#[derive(Clone)]
struct Place {
    disk: Disk,
    to: PathBuf,
    existed: bool,
    has_lost_and_found: bool,
    manifest: Arc<Manifest>,
}

impl Site {
    /// Clears away what an attempt that was killed has left. Blocks.
    pub(crate) fn prepare(disk: &Disk, to: PathBuf, manifest: &Arc<Manifest>) -> Result<Self> {
        let (disk, manifest) = (disk.clone(), Arc::clone(manifest));
        let mut place = Place { disk, to, existed: true, has_lost_and_found: false, manifest };
        let (disk, to) = (&place.disk, &place.to);
        let (parent, prefix) = match (disk.list(to), to.file_name()) {
            (Ok(entries), _) => {
                place.has_lost_and_found = entries.iter().any(|it| it.name == LOST_AND_FOUND);
                place.check_vacant(&entries)?;
                place.take_back().at("empty", to)?;
                (&**to, PARTIAL.to_owned())
            }
            (Err(error), _) if error.kind() == io::ErrorKind::NotADirectory => {
                return Err(place.taken());
            }
            (Err(error), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
                place.existed = false;
                disk.create_dir_durably(parent_of(to)).at("create", parent_of(to))?;
                (parent_of(to), format!("{PARTIAL}{:08x}-", crc32c::crc32c(name.as_bytes())))
            }
            (Err(error), _) => return Err(error).at("list", to),
        };
        let dir = parent.join(format!("{prefix}{:016x}", disk.random()));
        for entry in disk.list(parent).unwrap_or_default() {
            // The rename makes an attempt that is still running fail.
            if entry.name.as_bytes().starts_with(prefix.as_bytes())
                && disk.rename(&parent.join(entry.name), &dir).is_ok()
            {
                disk.remove_tree(&dir).at("remove", &dir)?;
            }
        }
        disk.create_dir(&dir).at("create", to)?;
        Ok(Self { dir, hidden: None, place, armed: true })
    }

    /// Gives the copy its name, durably. Blocks.
    pub(crate) fn finish(&mut self) -> Result<()> {
        let Place { disk, to, existed, has_lost_and_found, .. } = &self.place;
        let sync = |dir: &Path| disk.sync_dir(dir).at("sync", dir);
        sync(&self.dir)?;
        let name = if *existed { to.join(MOVING) } else { to.clone() };
        disk.rename(&self.dir, &name).at("create", &name)?;
        self.hidden = Some(std::mem::replace(&mut self.dir, name)).filter(|_| !existed);
        sync(parent_of(&self.dir))?;
        if *existed {
            let inner = self.dir.join(LOST_AND_FOUND);
            if *has_lost_and_found && disk.exists(&inner).at("inspect", &inner)? {
                move_entries(disk, &inner, &to.join(LOST_AND_FOUND))?;
            }
            move_entries(disk, &self.dir, to)?;
            sync(to)?;
        }
        self.armed = false;
        Ok(())
    }

    /// Starts taking the copy away.
    pub(crate) fn undo(&mut self) -> impl Future<Output = ()> + use<> {
        self.armed = false;
        let (place, dir, hidden) = (self.place.clone(), self.dir.clone(), self.hidden.clone());
        self.place.disk.run(Lane::Bulk, move || {
            let disk = &place.disk;
            let unnamed = match &hidden {
                // Durably, or a crash could leave a part of it under its real name.
                Some(hidden) => {
                    disk.rename(&dir, hidden).and_then(|()| disk.sync_dir(parent_of(hidden)))
                }
                None if dir.ends_with(MOVING) => place.remove_moved(),
                None => Ok(()),
            };
            unnamed.and_then(|()| remove(disk, hidden.as_ref().unwrap_or(&dir))).unwrap_or_else(
                |error| {
                    tracing::warn!(%error, "cannot remove a partial copy");
                },
            );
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

impl Place {
    fn taken(&self) -> Error {
        let message = format!("{} is neither absent nor an empty directory", self.to.display());
        Error::new(ErrorKind::AlreadyExists, message)
    }

    /// The names in the manifest.
    fn names(&self) -> impl Iterator<Item = &Path> {
        self.manifest.directories().chain(self.manifest.files().map(|file| file.name))
    }

    /// Those that are directly within `dir`.
    fn names_in<'a>(&'a self, dir: &'a str) -> impl Iterator<Item = &'a Path> {
        self.names().filter(move |name| name.parent() == Some(Path::new(dir)))
    }

    fn check_vacant(&self, entries: &[Entry]) -> Result<()> {
        let is_moving = entries.iter().any(|it| it.name == MOVING);
        let ours = std::collections::BTreeSet::from_iter(self.names_in("").map(Path::as_os_str));
        for Entry { name, kind, .. } in entries {
            let is_harmless = match name == LOST_AND_FOUND {
                true if !ours.contains(OsStr::new(LOST_AND_FOUND)) => true,
                true => *kind == FileKind::Directory && self.can_share_lost_and_found(is_moving)?,
                false => {
                    name.as_bytes().starts_with(PARTIAL.as_bytes())
                        || (is_moving && ours.contains(&**name))
                }
            };
            if !is_harmless {
                return Err(self.taken());
            }
        }
        Ok(())
    }

    /// Whether the one that is there can take what the snapshot has under that name.
    fn can_share_lost_and_found(&self, is_moving: bool) -> Result<bool> {
        let (name, path) = (Path::new(LOST_AND_FOUND), self.to.join(LOST_AND_FOUND));
        Ok(self.manifest.directories().any(|own| own == name)
            && (is_moving
                || self.names_in(LOST_AND_FOUND).next().is_none()
                || self.disk.list(&path).at("list", &path)?.is_empty()))
    }

    /// Removes what an attempt had moved in when it was killed.
    fn take_back(&self) -> io::Result<()> {
        if self.disk.exists(&self.to.join(MOVING))? { self.remove_moved() } else { Ok(()) }
    }

    /// Durably, since nothing tells that they are ours once the hidden directory has gone.
    fn remove_moved(&self) -> io::Result<()> {
        let is_shared =
            |name: &&Path| self.has_lost_and_found && *name == Path::new(LOST_AND_FOUND);
        let moved =
            self.names_in(LOST_AND_FOUND).chain(self.names_in("").filter(|it| !is_shared(it)));
        moved.into_iter().try_for_each(|name| remove(&self.disk, &self.to.join(name)))?;
        self.disk.sync_dir(&self.to)
    }
}

/// Empties `from` into `to`, durably, and removes it.
fn move_entries(disk: &Disk, from: &Path, to: &Path) -> Result<()> {
    let entries = disk.list(from).at("list", from)?;
    for Entry { name, .. } in &entries {
        disk.rename(&from.join(name), &to.join(name)).at("create", &to.join(name))?;
    }
    if !entries.is_empty() {
        disk.sync_dir(to).at("sync", to)?;
    }
    disk.remove_dir(from).at("remove", from)
}

fn remove(disk: &Disk, path: &Path) -> io::Result<()> {
    match disk.metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        Ok(found) if found.kind == FileKind::Directory => disk.remove_tree(path),
        found => found.and_then(|_| disk.remove_file(path)),
    }
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

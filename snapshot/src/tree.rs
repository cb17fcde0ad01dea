//! Walks a tree that is to become a snapshot, and copies one into a pending snapshot.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext, ProgressExt};
use cairnlog_disk::{File, FileKind, Lane, Metadata, Open};

use crate::manifest::{BLOCK, check_path};
use crate::shared::Shared;
use crate::stored::{DATA, Fingerprint};
use crate::workdir::WorkDir;
use crate::workers::{Step, Work, scratch, work_through};
use crate::{Error, ErrorKind, Progress, Result, limits, pace, sparse};

/// A file or a directory, named from the root of its tree.
#[derive(Clone)]
pub(crate) struct Node {
    pub(crate) name: PathBuf,
    /// Absent for a directory.
    pub(crate) file: Option<Found>,
}

#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) size: u64,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) is_linked: bool,
}

impl From<Metadata> for Found {
    fn from(file: Metadata) -> Self {
        Self { size: file.len, fingerprint: Fingerprint::of(&file), is_linked: file.links > 1 }
    }
}

pub(crate) fn size_of(nodes: &[Node]) -> u64 {
    nodes.iter().filter_map(|node| node.file).fold(0, |sum, file| sum.saturating_add(file.size))
}

fn refuse(path: &Path, kind: FileKind) -> Error {
    let what = if kind == FileKind::Symlink { "symbolic link" } else { "device, socket or pipe" };
    let message = format!("{} is a {what}, which a snapshot cannot hold", path.display());
    Error::new(ErrorKind::InvalidInput, message)
}

/// Everything under `root`, in the order of a manifest, if it is within the limits.
pub(crate) fn walk(shared: &Shared, root: &Path) -> Result<Vec<Node>> {
    let mut nodes = Vec::new();
    walk_into(shared, root, Path::new(""), &mut nodes)?;
    limits::check(size_of(&nodes), limits::MAX_DATA_BYTES, "bytes")?;
    Ok(nodes)
}

fn walk_into(shared: &Shared, dir: &Path, name: &Path, nodes: &mut Vec<Node>) -> Result<()> {
    shared.check_open()?;
    let entries = shared.disk.list(dir).at("list", dir)?;
    for entry in entries {
        let (path, name) = (dir.join(&entry.name), name.join(&entry.name));
        limits::check(nodes.len() as u64 + 1, limits::MAX_ENTRIES, "files and directories")?;
        check_path(name.as_os_str().as_bytes())
            .map_err(|error| error.wrap(error.kind(), format!("cannot take {}", path.display())))?;
        match entry.kind {
            FileKind::File => {
                let file = shared.disk.metadata(&path).at("inspect", &path)?;
                nodes.push(Node { name, file: Some(file.into()) });
            }
            FileKind::Directory => {
                nodes.push(Node { name: name.clone(), file: None });
                walk_into(shared, &path, &name, nodes)?;
            }
            kind => return Err(refuse(&path, kind)),
        }
    }
    Ok(())
}

/// Refuses a snapshot that needs `bytes` more than the disk has.
pub(crate) fn check_room(shared: &Shared, bytes: u64) -> Result<()> {
    let dir = &shared.pending;
    let free = shared.disk.free_space(dir).at("measure the free space of", dir)?;
    if bytes <= free {
        return Ok(());
    }
    let root = shared.root.display();
    let message =
        format!("the snapshot needs {bytes} bytes, and the disk of {root} has {free} free");
    Err(Error::new(ErrorKind::DiskFull, message))
}

/// Syncs a file that was written through another descriptor, and describes it.
pub(crate) fn sync_file(shared: &Shared, path: &Path) -> Result<Metadata> {
    let file = shared.disk.open(path, Open::READ).at("open", path)?;
    file.sync_data().at("sync", path)?;
    file.metadata().at("inspect", path)
}

struct CopyIn {
    from: PathBuf,
    to: PathBuf,
    files: Vec<Node>,
    progress: Progress,
    /// Also keeps a dropped `Pending` from being removed beneath the workers.
    dir: Arc<WorkDir>,
}

struct Copying {
    source: Arc<dyn File>,
    target: Arc<dyn File>,
    copied: u64,
    /// How much is on its way to the device.
    sent: u64,
    ended: bool,
}

impl Work for CopyIn {
    type Cursor = Copying;

    fn items(&self) -> usize {
        self.files.len()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Self::Cursor>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Self::Cursor>> {
        self.progress.check()?;
        let Node { name, file } = &self.files[item];
        let size = file.map_or(0, |file| file.size);
        let (from, to) = (self.from.join(name), self.to.join(name));
        let mut at = match cursor {
            Some(cursor) => cursor,
            None => Copying {
                source: shared.disk.open(&from, Open::READ).at("open", &from)?,
                target: shared.disk.open(&to, Open::CREATE_NEW).at("create", &to)?,
                copied: 0,
                sent: 0,
                ended: false,
            },
        };
        if at.sent == at.copied && !at.ended {
            let block = scratch(buf, BLOCK as usize);
            let len = at.source.read_full_at(block, at.copied).at("read", &from)?;
            // The kernel caches a large write in one large page, which it writes back only whole.
            for piece in block[..len].chunks(pace::STEP as usize) {
                let ends = at.copied + piece.len() as u64 >= size;
                sparse::write(&*at.target, piece, at.copied, ends).at("write", &to)?;
                at.copied += piece.len() as u64;
            }
            self.progress.advance(len as u64);
            at.ended = len < block.len();
            // A file that keeps growing would never end.
            if at.copied > size || (at.ended && at.copied < size) {
                return Err(changed(&from));
            }
        }
        Ok(match crate::pace::write_back(shared, &*at.target, &mut at.sent, at.copied) {
            Some(pause) => Step::Later(at, pause),
            None if at.ended => self.dir.unsynced.add(&to, &*at.target).map(|()| Step::Done)?,
            None => Step::Again(at),
        })
    }
}

fn changed(path: &Path) -> Error {
    let message = format!("{} changed while it was copied into the snapshot", path.display());
    Error::new(ErrorKind::Conflict, message)
}

/// A file, or all that a directory holds, after the directory from which they are named.
fn survey(shared: &Shared, source: &Path) -> Result<(PathBuf, Vec<Node>)> {
    let found = shared.disk.metadata(source).at("read", source)?;
    match (found.kind, source.parent().zip(source.file_name())) {
        (FileKind::Directory, _) => Ok((source.to_owned(), walk(shared, source)?)),
        (FileKind::File, Some((parent, name))) => {
            Ok((parent.to_owned(), vec![Node { name: name.into(), file: Some(found.into()) }]))
        }
        (kind, _) => Err(refuse(source, kind)),
    }
}

/// Fails unless `source` is as it was `before`, since the copy may otherwise be of no one moment.
fn check_unchanged(shared: &Shared, source: &Path, before: &[Node]) -> Result<()> {
    let (from, after) = survey(shared, source)?;
    let facts = |node: &Node| node.file.map(|file| (file.size, file.fingerprint));
    let differs = |(a, b): &(&Node, &Node)| a.name != b.name || facts(a) != facts(b);
    let first = before.iter().zip(&after).find(differs).map(|(a, b)| (&a.name).min(&b.name));
    let extra = || before.get(after.len()).or(after.get(before.len())).map(|node| &node.name);
    first.or_else(extra).map_or(Ok(()), |name| Err(changed(&from.join(name))))
}

/// Copies a file, or what a directory holds, into the data of `dir`.
pub(crate) async fn copy_in(dir: &Arc<WorkDir>, source: PathBuf, progress: Progress) -> Result<()> {
    let (owned, surveyed) = (dir.clone(), source.clone());
    let plan = move |shared: &Arc<Shared>| {
        let (from, mut files) = survey(shared, &surveyed)?;
        let before = files.clone();
        check_room(shared, size_of(&files))?;
        progress.expect(size_of(&files));
        let to = owned.path.join(DATA);
        for node in files.extract_if(.., |node| node.file.is_none()) {
            let path = to.join(node.name);
            match shared.disk.create_dir(&path) {
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {}
                created => created.at("create", &path)?,
            }
        }
        Ok((CopyIn { from, to, files, progress, dir: owned }, before))
    };
    let (copy, before) = dir.shared.run(Lane::Bulk, plan).await?;
    work_through(&dir.shared, copy).await?;
    dir.shared.run(Lane::Bulk, move |shared| check_unchanged(shared, &source, &before)).await
}

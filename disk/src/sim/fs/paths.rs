//! From paths to inodes and back. Every process works in the root directory.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use super::{Body, Fs, Ino, Moment, Node, Place, ROOT, errno};
use crate::Entry;

const MAX_NAME: usize = 255;
const MAX_PATH: usize = 4095;
const MAX_SYMLINKS: u32 = 40;

/// A directory, wherever it is moved to.
#[derive(Debug)]
pub(crate) struct OpenDir {
    ino: Ino,
    born: Moment,
}

impl Fs {
    pub(crate) fn open_dir(&self, path: &Path) -> io::Result<OpenDir> {
        let ino = self.resolve(path)?;
        self.directory(ino).map(|_| OpenDir { ino, born: self.node(ino).born })
    }

    /// The path from the root to what `path` names within `dir`. A removed directory has none.
    pub(crate) fn path_from(&self, dir: &OpenDir, path: &Path) -> io::Result<PathBuf> {
        let node = self.nodes.get(dir.ino.0).and_then(Option::as_ref);
        match node.filter(|node| node.born == dir.born && node.links > 0) {
            Some(_) => Ok(self.path_of(dir.ino).join(path).components().collect()),
            None => Err(errno(libc::ENOENT)),
        }
    }

    /// What `path` refers to, following links.
    pub(crate) fn resolve(&self, path: &Path) -> io::Result<Ino> {
        check(path)?;
        self.walk(ROOT, path, &mut 0)
    }

    /// The regular file that `path` refers to.
    pub(crate) fn resolve_file(&self, path: &Path) -> io::Result<Ino> {
        let ino = self.resolve(path)?;
        match self.body(ino) {
            Body::File(_) => Ok(ino),
            Body::Directory(_) => Err(errno(libc::EISDIR)),
            _ => Err(io::Error::new(io::ErrorKind::InvalidInput, "not a regular file")),
        }
    }

    fn walk(&self, mut at: Ino, path: &Path, followed: &mut u32) -> io::Result<Ino> {
        for component in path.components() {
            let directory = self.directory(at)?;
            at = match component {
                Component::Prefix(_) | Component::RootDir => ROOT,
                Component::CurDir => at,
                Component::ParentDir => self.node(at).place.dir,
                Component::Normal(name) => {
                    let child = *directory.entries.get(name).ok_or_else(|| errno(libc::ENOENT))?;
                    match self.body(child) {
                        Body::Symlink(_) if *followed == MAX_SYMLINKS => Err(errno(libc::ELOOP))?,
                        Body::Symlink(target) => {
                            *followed += 1;
                            self.walk(at, target, followed)?
                        }
                        _ => child,
                    }
                }
            };
        }
        Ok(at)
    }

    /// Where the last name of `path` is or would be. Fails with `otherwise` if it ends in none.
    pub(super) fn place(&self, path: &Path, otherwise: i32) -> io::Result<Place> {
        check(path)?;
        let (Some(parent), Some(name)) = (path.parent(), path.file_name()) else {
            return self.resolve(path).and(Err(errno(otherwise)));
        };
        let dir = self.walk(ROOT, parent, &mut 0)?;
        self.directory(dir)?;
        Ok(Place { dir, name: name.to_owned() })
    }

    pub(super) fn occupant(&self, place: &Place) -> Option<Ino> {
        match &self.nodes[place.dir.0].as_ref()?.body {
            Body::Directory(directory) => directory.entries.get(&place.name).copied(),
            _ => None,
        }
    }

    /// `dir` and the directories above it, without the root.
    pub(super) fn ancestry(&self, dir: Ino) -> impl Iterator<Item = (Ino, &Place)> {
        let at = |ino: Ino| Some((ino, &self.nodes[ino.0].as_ref()?.place));
        // Above a removed directory, numbers may have been reused and so form a loop.
        let chain = std::iter::successors(at(dir), move |(_, place)| at(place.dir));
        chain.take_while(|&(ino, _)| ino != ROOT).take(self.nodes.len())
    }

    pub(super) fn path_at(&self, place: &Place) -> PathBuf {
        let mut names = vec![&*place.name];
        names.extend(self.ancestry(place.dir).map(|(_, place)| &*place.name));
        names.push("/".as_ref());
        names.into_iter().rev().collect()
    }

    /// A name that the inode has now, or else the last that it had.
    pub(crate) fn path_of(&self, ino: Ino) -> PathBuf {
        let Node { place, links, .. } = self.node(ino);
        if *links > 0 && self.occupant(place) != Some(ino) {
            for (dir, node) in self.inodes() {
                if let Body::Directory(directory) = &node.body
                    && let Some((name, _)) = directory.entries.iter().find(|entry| *entry.1 == ino)
                {
                    return self.path_at(&Place { dir, name: name.clone() });
                }
            }
        }
        self.path_at(place)
    }

    pub(crate) fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let entries = self.directory(self.resolve(path)?)?.entries.iter();
        Ok(entries.map(|(name, &ino)| Entry { name: name.clone(), kind: self.kind(ino) }).collect())
    }

    /// `top` and everything beneath it, parents first, without following links.
    pub(crate) fn tree(&self, top: &Path) -> io::Result<Vec<(PathBuf, Ino)>> {
        let ino = match self.place(top, libc::EINVAL) {
            Ok(place) => self.occupant(&place).ok_or_else(|| errno(libc::ENOENT))?,
            Err(_) => self.resolve(top)?,
        };
        let (mut found, mut stack) = (Vec::new(), vec![(top.to_owned(), ino)]);
        while let Some((path, ino)) = stack.pop() {
            if let Body::Directory(directory) = self.body(ino) {
                let children = directory.entries.iter().rev();
                stack.extend(children.map(|(name, &child)| (path.join(name), child)));
            }
            found.push((path, ino));
        }
        Ok(found)
    }
}

fn check(path: &Path) -> io::Result<()> {
    let bytes = path.as_os_str().as_bytes();
    let has_long_name = || path.iter().any(|name| name.len() > MAX_NAME);
    match bytes.len() {
        0 => Err(errno(libc::ENOENT)),
        _ if bytes.contains(&0) => Err(errno(libc::EINVAL)),
        len if len > MAX_PATH || len > MAX_NAME && has_long_name() => {
            Err(errno(libc::ENAMETOOLONG))
        }
        _ => Ok(()),
    }
}

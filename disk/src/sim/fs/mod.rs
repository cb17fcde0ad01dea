//! The simulated file system, as plain data: it knows nothing of processes, time or faults.

mod block;
mod changes;
mod contents;
mod cut;
mod names;
mod paths;
mod space;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

pub(super) use block::BLOCK;
use changes::{Change, Place};
pub(super) use contents::{Contents, Route};
pub(super) use cut::Item;
pub(super) use paths::OpenDir;

use crate::{FileKind, Metadata};

/// Orders the changes to a file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Moment(u64);

/// The number of an inode. Numbers are reused, as on ext4.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Ino(pub(super) usize);

const ROOT: Ino = Ino(0);

/// The largest file, as on ext4.
const MAX_LEN: u64 = 1 << 44;

#[derive(Clone, Default)]
pub(super) struct Directory {
    entries: BTreeMap<OsString, Ino>,
    /// The newest change of each name, which may have become durable since.
    changed: BTreeMap<OsString, Moment>,
    /// The changes since the last sync.
    unsynced: Vec<Moment>,
}

#[derive(Clone)]
pub(super) enum Body {
    File(Contents),
    Directory(Directory),
    Symlink(PathBuf),
    Special,
}

#[derive(Clone)]
struct Node {
    body: Body,
    /// The name that it got last.
    place: Place,
    links: u64,
    opens: u64,
    /// Unsynced removals of its names, which a power cut may undo.
    removals: u64,
    modified: Moment,
    /// Tells it from the other inodes that have had its number.
    born: Moment,
}

#[derive(Clone)]
pub(super) struct Fs {
    nodes: Vec<Option<Node>>,
    vacant: Vec<Ino>,
    changes: BTreeMap<Moment, Change>,
    /// The moment of the newest change.
    pub(super) clock: Moment,
    /// In bytes; `None` for no limit.
    pub(super) capacity: Option<u64>,
    fragile: bool,
}

pub(super) fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}

impl Fs {
    /// An empty root directory. `fragile` says whether a power cut can spoil sectors.
    pub(super) fn new(fragile: bool) -> Self {
        let (nodes, vacant, changes) = Default::default();
        let mut fs = Self { nodes, vacant, changes, clock: Moment(0), capacity: None, fragile };
        let place = Place { dir: ROOT, name: OsString::new() };
        fs.add_node(Body::Directory(Directory::default()), place);
        fs.node_mut(ROOT).links = 1;
        fs
    }

    fn moment(&mut self) -> Moment {
        self.clock.0 += 1;
        self.clock
    }

    fn add_node(&mut self, body: Body, place: Place) -> Ino {
        let born = self.moment();
        let node = Node { body, place, links: 0, opens: 0, removals: 0, modified: born, born };
        let ino = self.vacant.pop().unwrap_or_else(|| {
            self.nodes.push(None);
            Ino(self.nodes.len() - 1)
        });
        self.nodes[ino.0] = Some(node);
        ino
    }

    /// Frees an inode if nothing can reach it any more, not even a power cut.
    fn collect(&mut self, ino: Ino) {
        let unreachable = |node: &mut Node| node.links + node.opens + node.removals == 0;
        let Some(node) = self.nodes[ino.0].take_if(unreachable) else { return };
        self.vacant.push(ino);
        if let Body::Directory(directory) = node.body {
            for child in directory.entries.into_values() {
                self.node_mut(child).links -= 1;
                self.collect(child);
            }
        }
    }

    fn node(&self, ino: Ino) -> &Node {
        self.nodes[ino.0].as_ref().expect("a reachable inode is not freed")
    }

    fn node_mut(&mut self, ino: Ino) -> &mut Node {
        self.nodes[ino.0].as_mut().expect("a reachable inode is not freed")
    }

    fn inodes(&self) -> impl Iterator<Item = (Ino, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(n, node)| Some((Ino(n), node.as_ref()?)))
    }

    fn directory(&self, ino: Ino) -> io::Result<&Directory> {
        match self.body(ino) {
            Body::Directory(directory) => Ok(directory),
            _ => Err(errno(libc::ENOTDIR)),
        }
    }

    fn directory_mut(&mut self, ino: Ino) -> &mut Directory {
        match &mut self.node_mut(ino).body {
            Body::Directory(directory) => directory,
            _ => unreachable!("a place is in a directory"),
        }
    }

    pub(super) fn body(&self, ino: Ino) -> &Body {
        &self.node(ino).body
    }

    pub(super) fn file(&mut self, ino: Ino) -> &mut Contents {
        match &mut self.node_mut(ino).body {
            Body::File(contents) => contents,
            _ => unreachable!("only regular files are opened"),
        }
    }

    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut Contents> {
        self.nodes.iter_mut().flatten().filter_map(|node| match &mut node.body {
            Body::File(contents) => Some(contents),
            _ => None,
        })
    }

    /// Keeps a file's contents until as many calls of [`release`](Self::release).
    pub(super) fn hold(&mut self, ino: Ino) {
        self.node_mut(ino).opens += 1;
    }

    pub(super) fn release(&mut self, ino: Ino) {
        self.node_mut(ino).opens -= 1;
        self.collect(ino);
    }

    fn kind(&self, ino: Ino) -> FileKind {
        match self.body(ino) {
            Body::File(_) => FileKind::File,
            Body::Directory(_) => FileKind::Directory,
            Body::Symlink(_) => FileKind::Symlink,
            Body::Special => FileKind::Special,
        }
    }

    pub(super) fn metadata(&self, ino: Ino) -> Metadata {
        const EPOCH: i128 = 1_700_000_000_000_000_000;
        let node = self.node(ino);
        let (len, links) = match &node.body {
            Body::File(contents) => (contents.len(), node.links),
            Body::Directory(directory) => {
                let children = directory.entries.values();
                (BLOCK as u64, 2 + children.filter(|&&ino| self.is_dir(ino)).count() as u64)
            }
            Body::Symlink(_) | Body::Special => (0, node.links),
        };
        let modified = EPOCH + i128::from(node.modified.0) * 1000;
        Metadata { kind: self.kind(ino), len, links, device: 1, inode: ino.0 as u64 + 2, modified }
    }

    fn is_dir(&self, ino: Ino) -> bool {
        self.kind(ino) == FileKind::Directory
    }
}

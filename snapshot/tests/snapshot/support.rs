//! Directories of snapshots on the real file system, and trees to put in them.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use cairnlog_snapshot::{
    Chunk, Covers, Disk, Event, Listener, Options, Persisted, Progress, Received, Result, Sent,
    Snapshot, Snapshots,
};
use tempfile::TempDir;

pub(crate) const MIB: usize = 1 << 20;

pub(crate) fn disk() -> Disk {
    Disk::new(cairnlog_disk::Io::Blocking).unwrap()
}

pub(crate) fn quiet() -> Progress {
    Progress::default()
}

pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// Snapshots in a directory of their own.
pub(crate) struct Node {
    snapshots: Snapshots,
    options: Options,
    dir: TempDir,
}

impl Node {
    pub(crate) fn new() -> Self {
        Self::with(Options::default())
    }

    pub(crate) fn with(options: Options) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let snapshots = Snapshots::open_blocking(&dir, options.clone()).unwrap();
        Self { snapshots, options, dir }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(crate) fn reopen(&mut self) {
        self.snapshots.close_blocking().unwrap();
        self.snapshots = Snapshots::open_blocking(&self.dir, self.options.clone()).unwrap();
    }

    pub(crate) fn take_with(&self, index: u64, write: impl FnOnce(&Path)) -> Snapshot {
        let pending = self.begin_blocking().unwrap();
        write(pending.dir());
        pending.persist_blocking(Covers::through(index)).unwrap().snapshot
    }

    /// A snapshot with one file, `state`.
    pub(crate) fn take(&self, index: u64, len: usize) -> Snapshot {
        self.take_with(index, |dir| fs::write(dir.join("state"), noise(index, len)).unwrap())
    }

    /// A snapshot that links the `state` of `from`, and adds a file of `len` bytes.
    pub(crate) fn take_linking(&self, index: u64, from: &Snapshot, len: usize) -> Snapshot {
        self.take_with(index, |dir| {
            fs::hard_link(from.dir().join("state"), dir.join("state")).unwrap();
            fs::write(dir.join("new"), noise(index, len)).unwrap();
        })
    }

    pub(crate) fn indexes(&self) -> Vec<u64> {
        self.list().iter().map(|info| info.id().index()).collect()
    }

    pub(crate) fn names_in(&self, dir: &str) -> Vec<String> {
        let entries = disk().list(&self.path(dir)).unwrap();
        entries.into_iter().map(|entry| entry.name.into_string().unwrap()).collect()
    }
}

impl Deref for Node {
    type Target = Snapshots;

    fn deref(&self) -> &Snapshots {
        &self.snapshots
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        _ = self.snapshots.close_blocking();
    }
}

/// The shapes that other snapshot stores have got wrong.
pub(crate) fn write_awkward_tree(dir: &Path) {
    for name in ["a", "a/deep", "a.b", "b", "hollow"] {
        fs::create_dir(dir.join(name)).unwrap();
    }
    let sizes = [("a/x", 10), ("a/deep/x", MIB), ("a.b/x", 1), ("b/x", 2 * MIB + 7), ("empty", 0)];
    for (seed, (name, len)) in sizes.into_iter().enumerate() {
        fs::write(dir.join(name), noise(seed as u64, len)).unwrap();
    }
    let odd: &std::ffi::OsStr = std::os::unix::ffi::OsStrExt::from_bytes(b"not \xff text\n");
    fs::write(dir.join(odd), "odd").unwrap();
    fs::write(dir.join("manifest"), "not ours").unwrap();
}

/// The hash of each file under `root`, and none for each directory.
pub(crate) fn tree(root: &Path) -> BTreeMap<PathBuf, Option<blake3::Hash>> {
    let (mut found, mut left) = (BTreeMap::new(), vec![root.to_owned()]);
    while let Some(dir) = left.pop() {
        for entry in fs::read_dir(dir).unwrap() {
            let path = entry.unwrap().path();
            let hash = path.is_file().then(|| {
                let file = fs::File::open(&path).unwrap();
                blake3::Hasher::new().update_reader(file).unwrap().finalize()
            });
            found.insert(path.strip_prefix(root).unwrap().to_owned(), hash);
            left.extend(hash.is_none().then_some(path));
        }
    }
    found
}

/// Flips a bit as a failing device would: the file's time stays.
pub(crate) fn flip(path: &Path, offset: u64) {
    let file = fs::File::options().read(true).write(true).open(path).unwrap();
    let (modified, mut byte) = (file.metadata().unwrap().modified().unwrap(), [0]);
    file.read_exact_at(&mut byte, offset).unwrap();
    file.write_all_at(&[byte[0] ^ 1], offset).unwrap();
    file.set_modified(modified).unwrap();
}

/// The events that are waiting, in short.
pub(crate) fn heard(listener: &mut Listener) -> Vec<String> {
    let describe = |event| match event {
        Event::Persisted(id) => format!("persisted {}", id.index()),
        Event::Removed(id) => format!("removed {}", id.index()),
        Event::Damaged { id, .. } => format!("damaged {}", id.index()),
        Event::ReceiveStarted(id) => format!("started {}", id.index()),
        Event::ReceiveEnded { id, outcome, .. } => {
            format!("ended {} {:?}", id.index(), outcome.map_err(|error| error.kind()))
        }
        other => format!("{other:?}"),
    };
    std::iter::from_fn(|| listener.try_recv()).map(describe).collect()
}

pub(crate) fn chunks_of(snapshot: &Snapshot, size: usize) -> Vec<Chunk> {
    let mut reader = snapshot.chunks(size);
    std::iter::from_fn(|| reader.read_blocking().unwrap()).collect()
}

/// What a pipe with no way back would carry.
pub(crate) fn stream_of(snapshot: &Snapshot) -> Vec<u8> {
    let mut stream = Vec::new();
    snapshot.write_to_blocking(&mut stream, quiet()).unwrap();
    stream
}

pub(crate) fn receive_stream(node: &Snapshots, stream: &[u8]) -> Result<Persisted> {
    let mut answers = Vec::new();
    let received = node.receive_blocking(stream, &mut answers, quiet(), Received::persist);
    assert!(answers.is_empty(), "nobody asked");
    received
}

/// Sends both ways over a pair of pipes.
pub(crate) fn send(snapshot: &Snapshot, to: &Snapshots) -> (Result<Sent>, Result<Persisted>) {
    let ((down_in, down_out), (up_in, up_out)) =
        (std::io::pipe().unwrap(), std::io::pipe().unwrap());
    std::thread::scope(|scope| {
        let sender = scope.spawn(|| snapshot.send_blocking(up_in, down_out, quiet()));
        let received = to.receive_blocking(down_in, up_out, quiet(), Received::persist);
        (sender.join().unwrap(), received)
    })
}

/// Sends, checks the copy, and says how many bytes that took.
pub(crate) fn deliver(snapshot: &Snapshot, to: &Snapshots) -> u64 {
    let (sent, received) = send(snapshot, to);
    let copy = received.unwrap().snapshot;
    assert_eq!((copy.hash(), tree(copy.dir())), (snapshot.hash(), tree(snapshot.dir())));
    sent.unwrap().bytes
}

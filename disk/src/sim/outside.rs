//! Looking at and tampering with files from outside any process.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Sim;
use super::dice::Digest;
use super::fs::{Body, Fs, Ino, Route};
use crate::{Access, Entry};

/// These calls are not operations: they take no time, meet no fault, hook, lock or capacity, and
/// are not counted. They read what a buffered read would. Their changes are durable at once, along
/// with the earlier writes to the same file, and a map that exists already does not show them.
impl Sim {
    /// The contents of a file.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        let fs = &mut self.machine.lock().fs;
        let file = fs.file(fs.resolve_file(path.as_ref())?);
        Ok(file.to_vec(file.len() as usize))
    }

    /// The names in a directory, sorted.
    pub fn list(&self, path: impl AsRef<Path>) -> io::Result<Vec<Entry>> {
        self.machine.lock().fs.list(path.as_ref())
    }

    /// Whether `path` leads to anything.
    pub fn exists(&self, path: impl AsRef<Path>) -> bool {
        self.machine.lock().fs.resolve(path.as_ref()).is_ok()
    }

    /// The regular files at or beneath `path`, sorted, each starting with `path`.
    pub fn files(&self, path: impl AsRef<Path>) -> io::Result<Vec<PathBuf>> {
        let fs = &self.machine.lock().fs;
        let tree = fs.tree(path.as_ref())?.into_iter();
        Ok(tree.filter(|(_, ino)| matches!(fs.body(*ino), Body::File(_))).map(|it| it.0).collect())
    }

    /// Gives a file these contents, making it and its directories if they are missing.
    pub fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        let (path, bytes) = (path.as_ref(), bytes.as_ref());
        self.create_dir_all(path.parent().unwrap_or(path))?;
        self.edit(path, Access::Create, |fs, ino| {
            fs.set_len(ino, 0)?;
            fs.write(ino, bytes, 0, Route::Buffered).map(drop)
        })
    }

    /// Overwrites a part of a file.
    pub fn write_at(&self, path: impl AsRef<Path>, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.edit(path.as_ref(), Access::Write, |fs, ino| {
            fs.write(ino, bytes, offset, Route::Buffered).map(drop)
        })
    }

    /// Cuts or grows a file.
    pub fn set_len(&self, path: impl AsRef<Path>, len: u64) -> io::Result<()> {
        self.edit(path.as_ref(), Access::Write, |fs, ino| fs.set_len(ino, len))
    }

    /// Flips bit 0 to 7 of a byte, as rot does: the file's time stays and nothing is synced.
    pub fn flip_bit(&self, path: impl AsRef<Path>, offset: u64, bit: u8) -> io::Result<()> {
        self.flip(path.as_ref(), offset, bit, false)
    }

    /// Makes a directory and its missing parents.
    pub fn create_dir_all(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        self.tamper(|fs| {
            let is_missing = |dir: &&Path| !dir.as_os_str().is_empty() && fs.list(dir).is_err();
            let missing: Vec<_> = path.ancestors().take_while(is_missing).collect();
            missing.into_iter().rev().try_for_each(|dir| fs.create_dir(dir))
        })
    }

    /// Removes a name, and for a directory everything in it.
    pub fn remove(&self, path: impl AsRef<Path>) -> io::Result<()> {
        let path = path.as_ref();
        self.tamper(|fs| {
            fs.tree(path)?.iter().rev().try_for_each(|(path, ino)| match fs.body(*ino) {
                Body::Directory(_) => fs.remove_dir(path),
                _ => fs.remove_file(path),
            })
        })
        .inspect(|()| self.machine.lock().alert_watchers())
    }

    /// Renames a file or a directory.
    pub fn rename(&self, from: impl AsRef<Path>, to: impl AsRef<Path>) -> io::Result<()> {
        self.tamper(|fs| fs.rename(from.as_ref(), to.as_ref()))
            .inspect(|()| self.machine.lock().alert_watchers())
    }

    /// Makes `link` a symbolic link to `target`.
    pub fn symlink(&self, target: impl AsRef<Path>, link: impl AsRef<Path>) -> io::Result<()> {
        let body = Body::Symlink(target.as_ref().to_owned());
        self.tamper(|fs| fs.create(link.as_ref(), body).map(drop))
    }

    fn flip(&self, path: &Path, offset: u64, bit: u8, cached: bool) -> io::Result<()> {
        let fs = &mut self.machine.lock().fs;
        let file = fs.file(fs.resolve_file(path)?);
        if offset >= file.len() || bit >= 8 {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "the file has no such bit"));
        }
        file.flip(offset, bit, cached);
        Ok(())
    }

    fn edit(
        &self,
        path: &Path,
        access: Access,
        change: impl FnOnce(&mut Fs, Ino) -> io::Result<()>,
    ) -> io::Result<()> {
        self.tamper(|fs| {
            let ino = fs.open(path, access)?;
            let (result, now) = (change(fs, ino), fs.clock);
            fs.file(ino).sync(now);
            result
        })
    }

    fn tamper(&self, change: impl FnOnce(&mut Fs) -> io::Result<()>) -> io::Result<()> {
        let fs = &mut self.machine.lock().fs;
        let (before, capacity) = (fs.clock, fs.capacity.take());
        let result = change(fs);
        fs.capacity = capacity;
        fs.sync_names_after(before);
        result
    }
}

/// What only cairnlog's own tests do to the files.
pub trait SimFilesExt {
    /// A hash of the contents of `path`, and of the names and contents beneath it.
    fn digest(&self, path: impl AsRef<Path>) -> io::Result<u64>;

    /// Like [`flip_bit`](Sim::flip_bit), but the page cache keeps the sound page, so that only a
    /// direct read sees the damage until the page is dropped.
    fn flip_bit_beneath_cache(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        bit: u8,
    ) -> io::Result<()>;

    /// Puts something like a pipe or a socket at `path`.
    fn special(&self, path: impl AsRef<Path>) -> io::Result<()>;
}

impl SimFilesExt for Sim {
    fn digest(&self, path: impl AsRef<Path>) -> io::Result<u64> {
        let (fs, mut digest) = (&self.machine.lock().fs, Digest::default());
        for (found, ino) in fs.tree(path.as_ref())? {
            digest.add_bytes(found.strip_prefix(&path).unwrap_or(&found).as_os_str().as_bytes());
            digest.add(fs.metadata(ino).kind as u64);
            match fs.body(ino) {
                Body::File(contents) => {
                    digest.add(contents.len());
                    for (number, block) in contents.blocks() {
                        digest.add(number);
                        digest.add_bytes(block);
                    }
                }
                Body::Symlink(target) => digest.add_bytes(target.as_os_str().as_bytes()),
                Body::Directory(_) | Body::Special => {}
            }
        }
        Ok(digest.0)
    }

    fn flip_bit_beneath_cache(
        &self,
        path: impl AsRef<Path>,
        offset: u64,
        bit: u8,
    ) -> io::Result<()> {
        self.flip(path.as_ref(), offset, bit, true)
    }

    fn special(&self, path: impl AsRef<Path>) -> io::Result<()> {
        self.tamper(|fs| fs.create(path.as_ref(), Body::Special).map(drop))
    }
}

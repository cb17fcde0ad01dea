//! Reads stored files against their manifest, and condemns the snapshot if they differ.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{DamageExt, IoContext, ProgressExt};
use cairnlog_disk::{Disk, File, FileKind, Metadata, Open};

use crate::catalog::BadFile;
use crate::manifest::BLOCK;
use crate::shared::Shared;
use crate::stored::{Fingerprint, MANIFEST, Stored};
use crate::workers::{Results, Step, Work, scratch, work_through};
use crate::{Damage, Digest, Error, ErrorKind, Progress, Result};

/// EIO, and what ext4 and XFS return for a failed checksum of their own: EBADMSG and EUCLEAN.
const MEDIA_ERRORS: [i32; 3] = [5, 74, 117];

/// The cache would hide what is on the device.
pub(crate) const PAST_THE_CACHE: Open = Open::READ.direct(true);

/// A check ends after this many damaged files, since each is looked up in all other snapshots.
const MOST_REPORTED: usize = 1000;
const MISSING: &str = "it is missing";
const MISSING_DIRECTORY: &str = "it is missing, and is a directory";

/// Describes `path`. That it is missing, or of another kind, is damage.
pub(crate) fn inspect(disk: &Disk, path: &Path, kind: FileKind) -> Result<Metadata> {
    use io::ErrorKind::{NotADirectory, NotFound};
    let cause = match disk.metadata(path) {
        Ok(found) if found.kind == kind => return Ok(found),
        Ok(_) if kind == FileKind::File => "it is not a regular file",
        Ok(_) => "it is not a directory",
        Err(error) if matches!(error.kind(), NotFound | NotADirectory) => MISSING,
        Err(error) => return Err(error).at("inspect", path),
    };
    Err(Damage::new(path, 0, cause).into())
}

pub(crate) fn check_size(path: &Path, found: u64, listed: u64) -> Result<()> {
    if found == listed {
        return Ok(());
    }
    let cause = format!("it has {found} bytes, not {listed}");
    Err(Damage::new(path, found.min(listed), cause).into())
}

/// Opens a file that ought to be there.
pub(crate) fn open(disk: &Disk, path: &Path, how: Open) -> Result<Arc<dyn File>> {
    disk.open(path, how).at("open", path).map_err(|error| {
        // Passed on, `NotFound` would say that there is no such store or snapshot.
        let says_more =
            |found: &Error| found.damage().is_some() || error.kind() == ErrorKind::NotFound;
        inspect(disk, path, FileKind::File).err().filter(says_more).unwrap_or(error)
    })
}

/// Fills `buf`. A short file is damage, and so is a sector that fails twice.
pub(crate) fn read(file: &dyn File, path: &Path, buf: &mut [u8], offset: u64) -> Result<()> {
    let (offset, cause) = match file
        .read_full_at(buf, offset)
        .or_else(|_| file.read_full_at(buf, offset))
    {
        Ok(len) if len == buf.len() => return Ok(()),
        Ok(len) => (offset + len as u64, "it ends early".to_owned()),
        Err(error) if error.raw_os_error().is_some_and(|errno| MEDIA_ERRORS.contains(&errno)) => {
            (offset, format!("it cannot be read: {error}"))
        }
        Err(error) => return Err(error).at("read", path),
    };
    Err(Damage::new(path, offset, cause).into())
}

/// If `error` is damage, records it against `stored`, and against whatever else links `file`.
fn condemn(
    shared: &Shared,
    stored: &Arc<Stored>,
    file: Option<(Fingerprint, Digest)>,
    error: &Error,
) {
    if let Some(damage) = error.damage() {
        let bad =
            file.map(|(fingerprint, hash)| BadFile { fingerprint, hash, damage: damage.clone() });
        shared.update(|catalog| catalog.condemn(stored, damage, bad));
    }
}

/// An open file of a snapshot, which gives out only what matches the manifest.
#[derive(Debug)]
pub(crate) struct Checked {
    stored: Arc<Stored>,
    pub(crate) number: usize,
    pub(crate) path: PathBuf,
    pub(crate) fingerprint: Fingerprint,
    file: Arc<dyn File>,
}

impl Checked {
    pub(crate) fn open(
        shared: &Shared,
        stored: &Arc<Stored>,
        number: usize,
        how: Open,
    ) -> Result<Self> {
        let path = stored.path_of(number);
        let file = open(&shared.disk, &path, how)
            .inspect_err(|error| condemn(shared, stored, None, error))?;
        let found = file.metadata().at("inspect", &path)?;
        let this = Self {
            stored: stored.clone(),
            number,
            path,
            fingerprint: Fingerprint::of(&found),
            file,
        };
        this.judge(shared, check_size(&this.path, found.len, stored.manifest.file(number).size))?;
        Ok(this)
    }

    /// Reads the block that starts at `offset` into `block`, which has its length.
    pub(crate) fn read_block(&self, shared: &Shared, block: &mut [u8], offset: u64) -> Result<()> {
        let checked = read(&*self.file, &self.path, block, offset).and_then(|()| {
            if crc32c::crc32c(block) == self.stored.manifest.file(self.number).crc_at(offset) {
                return Ok(());
            }
            Err(Damage::new(&self.path, offset, "a block fails its checksum").into())
        });
        self.judge(shared, checked)
    }

    fn judge(&self, shared: &Shared, result: Result<()>) -> Result<()> {
        result.inspect_err(|error| {
            let hash = self.stored.manifest.file(self.number).hash;
            condemn(shared, &self.stored, Some((self.fingerprint, hash)), error);
        })
    }
}

/// Reads a file from its start, and checks its hash at the end.
#[derive(Debug)]
pub(crate) struct Scan {
    pub(crate) file: Checked,
    hasher: blake3::Hasher,
}

impl Scan {
    pub(crate) fn new(file: Checked) -> Self {
        Self { file, hasher: blake3::Hasher::new() }
    }

    pub(crate) fn offset(&self) -> u64 {
        self.hasher.count()
    }

    /// The next block, or none if the whole file has proved sound.
    pub(crate) fn next<'a>(
        &mut self,
        shared: &Shared,
        buf: &'a mut Vec<u8>,
    ) -> Result<Option<&'a [u8]>> {
        let (listed, offset) = (self.file.stored.manifest.file(self.file.number), self.offset());
        if offset < listed.size {
            let block = scratch(buf, listed.block_len(offset));
            self.file.read_block(shared, block, offset)?;
            self.hasher.update(block);
            return Ok(Some(block));
        }
        if Digest::of(&self.hasher) != listed.hash {
            let damage = Damage::new(&self.file.path, 0, "it fails its hash");
            self.file.judge(shared, Err(damage.into()))?;
        }
        Ok(None)
    }
}

/// Checks all but the files: that the manifest is as it was, and that the directories are there.
pub(crate) fn check_frame(shared: &Shared, stored: &Arc<Stored>, how: Open) -> Result<()> {
    let check = || {
        let (path, known) = (stored.root.join(MANIFEST), &stored.manifest.bytes);
        let file = open(&shared.disk, &path, how)?;
        check_size(&path, file.metadata().at("inspect", &path)?.len, known.len() as u64)?;
        let mut buf = Vec::new();
        for (known, offset) in known.chunks(BLOCK as usize).zip((0..).step_by(BLOCK as usize)) {
            let found = scratch(&mut buf, known.len());
            read(&*file, &path, found, offset)?;
            if let Some(at) = found.iter().zip(known).position(|(found, known)| found != known) {
                return Err(Damage::new(&path, offset + at as u64, "it has changed").into());
            }
        }
        check_directories(&shared.disk, stored)
    };
    check().inspect_err(|error| condemn(shared, stored, None, error))
}

/// Tells of a directory that is missing only if nothing worse is wrong with any.
pub(crate) fn check_directories(disk: &Disk, stored: &Stored) -> Result<()> {
    let mut outcome = Ok(());
    for path in stored.directories() {
        match inspect(disk, &path, FileKind::Directory) {
            Err(error) if error.damage().is_some_and(|it| it.cause() == MISSING) => {
                outcome = outcome.and(Err(Damage::new(path, 0, MISSING_DIRECTORY).into()));
            }
            found => _ = found?,
        }
    }
    outcome
}

/// If no file is missing with it, it was empty, and the manifest has all there is to know of it.
pub fn is_missing_directory(damage: &Damage) -> bool {
    damage.cause() == MISSING_DIRECTORY
}

/// Item 0 is the frame, and the files follow.
struct Verify {
    stored: Arc<Stored>,
    how: Open,
    found: Results<Damage>,
    progress: Progress,
}

impl Work for Verify {
    type Cursor = Scan;

    fn items(&self) -> usize {
        1 + self.stored.manifest.file_count()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Scan>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Scan>> {
        let stepped = match (item.checked_sub(1), cursor) {
            _ if self.found.len() >= MOST_REPORTED => Ok(Step::Done),
            (None, _) => check_frame(shared, &self.stored, self.how).map(|()| Step::Done),
            (Some(number), None) => Checked::open(shared, &self.stored, number, self.how)
                .map(|file| Step::Again(Scan::new(file))),
            (_, Some(mut scan)) => scan.next(shared, buf).map(|block| match block {
                Some(block) => {
                    self.progress.advance(block.len() as u64);
                    Step::Again(scan)
                }
                None => Step::Done,
            }),
        };
        stepped.or_else(|error| {
            self.found.put(item, error.damage().cloned().ok_or(error)?);
            Ok(Step::Done)
        })
    }
}

/// The first damage in each file of `stored`.
pub(crate) async fn verify(
    shared: &Arc<Shared>,
    stored: Arc<Stored>,
    how: Open,
    progress: Progress,
) -> Result<Vec<Damage>> {
    progress.expect(stored.manifest.size);
    let verify =
        work_through(shared, Verify { stored, how, found: Results::new(), progress }).await?;
    Ok(verify.found.take().collect())
}

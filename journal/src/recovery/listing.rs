//! What a journal's directory holds.

use std::io;
use std::path::Path;

use cairnlog_base::internal::{ErrorExt, IoContext, LockFile, PINS};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::{Disk, FileKind, Open};

use crate::format::Seq;
use crate::format::marker::Marker;
use crate::format::name::Name;
use crate::format::watermark::{self, Watermark};
use crate::segment::{Directory, missing, open_if_present, read_range, retry_briefly};

/// The directory within a set's that holds one for each member.
pub(crate) const MEMBERS: &str = "stores";

#[derive(Debug, Default)]
pub(crate) struct Listing {
    /// In order.
    pub(crate) segments: Vec<Seq>,
    pub(crate) spares: Vec<Name>,
    pub(crate) reserves: Vec<Name>,
}

impl Listing {
    /// Empty if the directory is missing.
    pub(crate) fn read(disk: &Disk, dir: &Path) -> Result<Self> {
        let entries = match disk.list(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.at("list", dir)?,
        };
        let mut listing = Self::default();
        for entry in entries.iter().filter(|entry| entry.kind != FileKind::Directory) {
            match Name::parse(&entry.name) {
                Some(Name::Segment(seq)) => listing.segments.push(seq),
                Some(name @ Name::Spare(_)) => listing.spares.push(name),
                Some(name @ Name::Reserve(_)) => listing.reserves.push(name),
                Some(Name::Lock | Name::Watermark) | None => {}
            }
        }
        Ok(listing)
    }
}

/// The watermark and the files, if `dir` holds a journal whose creation got as far as a segment.
///
/// The watermark is read first, so that beside a live writer the files are at least as new.
pub(crate) fn survey(disk: &Disk, dir: &Path) -> Result<Option<(Watermark, Listing)>> {
    let mut watermark = read_watermark(disk, dir)?;
    let listing = Listing::read(disk, dir)?;
    // Reserves are made after the first segment, so they too show that there was a journal.
    let was_created = !listing.segments.is_empty() || !listing.reserves.is_empty();
    if watermark.is_none() && was_created {
        // A writer may have created the journal between the two looks.
        watermark = read_watermark(disk, dir)?;
    }
    match watermark {
        Some(mark) if was_created || mark.place.segment > Seq(0) => Ok(Some((mark, listing))),
        None if was_created => Err(missing(&Name::Watermark.within(dir)).into()),
        _ => Ok(None),
    }
}

pub(crate) fn read_watermark(disk: &Disk, dir: &Path) -> Result<Option<Watermark>> {
    let path = Name::Watermark.within(dir);
    let Some(file) = open_if_present(disk, &path, Open::READ)? else { return Ok(None) };
    let bytes = read_range(&*file, &path, 0..watermark::LEN as u64)?;
    refuse_marker(dir, &bytes)?;
    Watermark::parse(&bytes).map(Some).map_err(|flaw| flaw.into_error(&path, 0, None))
}

/// Fails if what stands in the watermark's place in `dir` says that a set has the directory.
pub(crate) fn refuse_marker(dir: &Path, bytes: &[u8]) -> Result<()> {
    match Marker::parse(bytes) {
        Some(marker) if marker.is_of_a_member() => Err(within_a_set(dir)),
        Some(_) => Err(is_a_set(dir)),
        None => Ok(()),
    }
}

/// The marker in `dir`, if it has a sound one.
pub(crate) fn read_marker(disk: &Disk, dir: &Path) -> Result<Option<Marker>> {
    let path = Name::Watermark.within(dir);
    // Here the name may be a stranger's, and anything.
    let found = match disk.metadata(&path).at("inspect", &path) {
        Err(error) if error.is_gone() => return Ok(None),
        found => found?,
    };
    if found.kind != FileKind::File || found.len == 0 {
        return Ok(None);
    }
    let Some(file) = open_if_present(disk, &path, Open::READ)? else { return Ok(None) };
    Ok(Marker::parse(&read_range(&*file, &path, 0..watermark::LEN as u64)?))
}

/// Fails if `dir` is a set's, or is where a set keeps the files of a member.
pub(crate) fn refuse_set(disk: &Disk, dir: &Path) -> Result<()> {
    let is_set = |dir: &Path| {
        Result::<_>::Ok(read_marker(disk, dir)?.is_some_and(|it| !it.is_of_a_member()))
    };
    if is_set(dir)? {
        return Err(is_a_set(dir));
    }
    let absolute = std::path::absolute(dir).at("find", dir)?;
    for members in absolute.ancestors().take(3).filter(|above| above.ends_with(MEMBERS)) {
        if members.parent().map_or(Ok(false), is_set)? {
            return Err(within_a_set(dir));
        }
    }
    Ok(())
}

fn is_a_set(dir: &Path) -> Error {
    let message = format!("{} is a set, not a lone store: use one of its members", dir.display());
    Error::new(ErrorKind::InvalidInput, message)
}

pub(super) fn within_a_set(dir: &Path) -> Error {
    let message = format!("{} is part of a set, and can be used only through that", dir.display());
    Error::new(ErrorKind::InvalidInput, message)
}

pub(crate) fn no_journal(dir: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no journal in {}", dir.display()))
}

/// Enters the directory of a journal that must exist.
pub(crate) fn enter(disk: &Disk, dir: &Path) -> Result<Directory> {
    Directory::enter(disk, dir)
        .map_err(|error| if error.kind() == ErrorKind::NotFound { no_journal(dir) } else { error })
}

/// Pins every segment. That comes before looking, so that no file goes meanwhile.
pub(crate) fn pin_all(disk: &Disk, dir: &Path) -> Result<Option<LockFile>> {
    let lock = LockFile::reader(disk, &Name::Lock.within(dir))?;
    if let Some(lock) = &lock
        && !retry_briefly(disk, || lock.try_pin_all(0..PINS))?
    {
        let message =
            format!("another process is removing or repairing files in {}", dir.display());
        return Err(Error::new(ErrorKind::Locked, message));
    }
    Ok(lock)
}

//! The steps of an open, in order.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::lock::{LockFile, PINS};
use cairnlog_base::{Damage, Error, ErrorKind, IoContext, Result};
use cairnlog_disk::{Disk, Lock, Open};

use super::listing::{no_journal, survey};
use super::load::{Loader, last_seq};
use super::resume;
use crate::file::{lock_for_writing, open_if_present, retry_briefly};
use crate::format::name::Name;
use crate::log::{Identity, Log, State};
use crate::shared::{Home, Shared};
use crate::write::Writer;
use crate::{Existence, Options};

/// Blocks.
pub(crate) fn open(disk: Disk, dir: PathBuf, options: Options) -> Result<Arc<Shared>> {
    options.check()?;
    if options.read_only {
        open_to_read(disk, dir, options)
    } else {
        open_to_write(disk, dir, options)
    }
}

fn open_to_write(outer: Disk, dir: PathBuf, options: Options) -> Result<Arc<Shared>> {
    // A first look, so that a wrong path gains neither a directory nor a lock file.
    let exists = survey(&outer, &dir)?.is_some();
    check_existence(&dir, &options, exists)?;
    outer.create_dir_durably(&dir).at("create", &dir)?;
    let disk = outer.enter(&dir).at("open", &dir)?;
    let absolute_dir = disk.locate(&dir).at("find", &dir)?;
    let lock = LockFile::writer(&disk, &Name::Lock.within(&dir), &dir)?;
    let found = survey(&disk, &dir)?;
    check_existence(&dir, &options, found.is_some())?;
    let (log, mut writer, report) = match found {
        None => resume::create(&disk, &dir, &options)?,
        Some((watermark, listing)) => {
            let path = Name::Segment(last_seq(&watermark, &listing)).within(&dir);
            let file = open_if_present(&disk, &path, Open::WRITE.direct(options.direct_io))?;
            if let Some(file) = &file {
                lock_for_writing(&disk, &**file, &path)?;
            }
            let loader = Loader { disk: &disk, dir: &dir, watermark, read_only: false };
            let loaded = loader.load(&listing)?;
            check_identity(&dir, &options, &loaded.log.state.named.identity)?;
            check_reach(&dir, &options, &loaded.log)?;
            let file = file.ok_or_else(|| crate::file::missing(&path))?;
            resume::resume(&disk, &dir, &options, watermark, &listing, loaded, file)?
        }
    };
    if let Some(torn) = &report.torn_tail {
        tracing::warn!("{torn}");
    }
    for damage in &report.harmless_damage {
        tracing::warn!("{damage}; no record is lost");
    }
    writer.presence.lock = lock.id()?;
    // Within a store, whose directory is open already, the journal's costs no descriptor.
    let found = disk.metadata(&dir).at("inspect", &dir)?;
    let disk = outer.enter_by_name(&dir, &found).unwrap_or(disk);
    let home = Home { disk, dir, absolute_dir };
    let shared = Shared::new(home, options, report, log, writer, Some(lock));
    shared.disk.watch(Arc::<Shared>::downgrade(&shared));
    shared.retire_garbage()?;
    shared.schedule(&mut shared.core());
    Ok(shared)
}

/// Enters the directory of a journal that must exist.
pub(crate) fn enter(disk: &Disk, dir: &Path) -> Result<Disk> {
    match disk.enter(dir) {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Err(no_journal(dir)),
        entered => entered.at("open", dir),
    }
}

/// Pins every segment. That comes before looking, so that no file goes meanwhile.
pub(crate) fn pin_all(disk: &Disk, dir: &Path) -> Result<Option<LockFile>> {
    let lock = LockFile::reader(disk, &Name::Lock.within(dir))?;
    if let Some(lock) = &lock
        && !retry_briefly(disk, || lock.try_lock(0..PINS, Lock::Shared))?
    {
        let message =
            format!("another process is removing or repairing files in {}", dir.display());
        return Err(Error::new(ErrorKind::Locked, message));
    }
    Ok(lock)
}

fn open_to_read(disk: Disk, dir: PathBuf, options: Options) -> Result<Arc<Shared>> {
    let disk = enter(&disk, &dir)?;
    let absolute_dir = disk.locate(&dir).at("find", &dir)?;
    let lock = pin_all(&disk, &dir)?;
    let (watermark, listing) = survey(&disk, &dir)?.ok_or_else(|| no_journal(&dir))?;
    let loaded = Loader { disk: &disk, dir: &dir, watermark, read_only: true }.load(&listing)?;
    check_identity(&dir, &options, &loaded.log.state.named.identity)?;
    check_reach(&dir, &options, &loaded.log)?;
    let home = Home { disk, dir, absolute_dir };
    let shared = Shared::new(home, options, loaded.report, loaded.log, Writer::default(), lock);
    shared.repin()?;
    Ok(shared)
}

fn check_existence(dir: &Path, options: &Options, exists: bool) -> Result<()> {
    match (options.existence, exists) {
        (Existence::MustExist, false) => Err(no_journal(dir)),
        (Existence::MustBeNew, true) => {
            let message = format!("there is a journal in {} already", dir.display());
            Err(Error::new(ErrorKind::AlreadyExists, message))
        }
        _ => Ok(()),
    }
}

fn check_reach(dir: &Path, options: &Options, log: &Log) -> Result<()> {
    let short = options.must_reach.and_then(|index| short_of_snapshot(dir, &log.state, index));
    short.map_or(Ok(()), |damage| Err(damage.into()))
}

/// An older copy of the journal is sound in itself, and only the snapshots can tell.
pub(crate) fn short_of_snapshot(dir: &Path, state: &State, index: u64) -> Option<Damage> {
    (state.next <= index && state.named.intent.is_empty()).then(|| {
        let cause = format!("the log ends before the snapshot at index {index}");
        Damage::new(dir, 0, cause).affecting(state.next..index.saturating_add(1))
    })
}

pub(crate) fn check_identity(dir: &Path, options: &Options, found: &Identity) -> Result<()> {
    let dir = dir.display();
    if let Some(label) = options.label.as_ref().filter(|&label| *label != found.label) {
        let message = format!("the journal in {dir} is labelled {:?}, not {label:?}", found.label);
        return Err(Error::new(ErrorKind::WrongLabel, message));
    }
    if let Some(who) = options.commit_by.filter(|&who| who != found.commit_by) {
        let made = found.commit_by;
        let message = format!("the journal in {dir} was made with CommitBy::{made:?}, not {who:?}");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

//! The steps of an open, in order. All of it blocks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_base::internal::{IoContext, LockFile};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Open};

use super::need::segment_size;
use super::resume::{self, Ready};
use super::route::Route;
use super::{Parts, Writer};
use crate::commit::{self, Allocator, Pipeline, adopt_reserves, watermark};
use crate::format::name::Name;
use crate::format::watermark::Watermark;
use crate::log::OpenLog;
use crate::options::{Options, OptionsExt};
use crate::read::View;
use crate::recovery::{
    Listing, Loader, check_existence, check_log, enter, last_seq, no_journal, pin_all, refuse_set,
    survey,
};
use crate::segment::{Directory, Pins, lock_for_writing, missing, open_if_present};

pub(super) fn open(disk: &Disk, path: &Path, options: Options) -> Result<Parts> {
    options.check()?;
    if options.read_only {
        open_to_read(disk, path, options)
    } else {
        open_to_write(disk, path, options)
    }
}

fn open_to_read(disk: &Disk, path: &Path, options: Options) -> Result<Parts> {
    let dir = enter(disk, path)?;
    let (absolute_dir, pins) = (locate(&dir)?, Pins::new(pin_all(&dir.disk, path)?));
    let (watermark, listing) = survey(&dir.disk, path)?.ok_or_else(|| no_journal(path))?;
    let loaded = Loader { dir: &dir, watermark, read_only: true }.load(&listing)?;
    check_log(path, &options, loaded.log.state())?;
    let log = OpenLog::new(loaded.log, &options);
    let view = View::new(dir, options, pins.into(), log);
    view.repin().map(|()| Parts {
        view,
        route: Route::Nowhere,
        absolute_dir,
        report: loaded.report,
        set: None,
    })
}

fn open_to_write(outer: &Disk, path: &Path, options: Options) -> Result<Parts> {
    // A first look, so that a wrong path gains neither a directory nor a lock file.
    let exists = survey(outer, path)?.is_some();
    if !exists {
        refuse_set(outer, path)?;
    }
    check_existence(path, &options, exists)?;
    outer.create_dir_durably(path).at("create", path)?;
    let dir = Directory::enter(outer, path)?;
    let absolute_dir = locate(&dir)?;
    let lock = LockFile::writer(&dir.disk, &dir.path_of(Name::Lock), path)?;
    let (Ready { log, tip, file, before, mut saved, report }, listing) = recover(&dir, &options)?;
    report.torn_tail.iter().for_each(|torn| tracing::warn!("{torn}"));
    report.harmless_damage.iter().for_each(|damage| tracing::warn!("{damage}; no record is lost"));

    let state = log.state();
    let now = Watermark { place: log.place(), next_index: state.next, cuts: state.cuts, ..saved };
    if saved.place != now.place {
        saved = watermark::save(&dir, now.advanced())?;
    }
    let ids = [lock.id()?, file.metadata().at("inspect", &log.active().file.path)?.id()];
    let garbage =
        &listing.segments[..listing.segments.partition_point(|&it| it < state.first_segment)];
    let reserves = adopt_reserves(&dir, &listing.reserves);
    let allocator = Allocator::new(segment_size(&options, state), reserves, garbage);
    let pipeline = Pipeline::new(tip, file, before, &now, options.pad_commits);

    // Within a store, whose directory is open already, the journal's costs no descriptor.
    let found = dir.disk.metadata(path).at("inspect", path)?;
    let dir = Directory { disk: outer.enter_by_name(path, &found).unwrap_or(dir.disk), ..dir };
    let (pins, log) = (Arc::new(Pins::new(Some(lock))), OpenLog::new(log, &options));
    let view = View::new(dir, options, Arc::clone(&pins), log);
    let state = commit::State::new(Arc::clone(&view.status), pipeline, allocator, saved, ids);
    let route = Route::Own(Writer::start(&view, pins, state)?);
    Ok(Parts { route, view, absolute_dir, report, set: None })
}

/// Creates the journal, or judges the one that is there and only then changes it. Also returns the
/// files as they were found.
fn recover(dir: &Directory, options: &Options) -> Result<(Ready, Listing)> {
    let found = survey(&dir.disk, &dir.path)?;
    check_existence(&dir.path, options, found.is_some())?;
    let Some((watermark, listing)) = found else {
        let listing = Listing::read(&dir.disk, &dir.path)?;
        return Ok((resume::create(dir, options, &listing)?, listing));
    };
    let path = dir.path_of(Name::Segment(last_seq(&watermark, &listing)));
    let file = open_if_present(&dir.disk, &path, Open::WRITE.direct(options.direct_io))?;
    file.iter().try_for_each(|file| lock_for_writing(&dir.disk, &**file, &path))?;
    let loaded = Loader { dir, watermark, read_only: false }.load(&listing)?;
    check_log(&dir.path, options, loaded.log.state())?;
    let file = file.ok_or_else(|| missing(&path))?;
    Ok((resume::resume(dir, options, watermark, &listing, loaded, file)?, listing))
}

fn locate(dir: &Directory) -> Result<PathBuf> {
    dir.disk.locate(&dir.path).at("find", &dir.path)
}

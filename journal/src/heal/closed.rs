//! A journal that is not open, and may be too damaged to open.

use std::path::Path;
use std::sync::Arc;

use cairnlog_base::internal::{IoContext, LockFile};
use cairnlog_base::{Damage, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane, Open};

use super::bridge::final_state;
use super::fetch::Healing;
use super::install::Installed;
use super::layout::ops_of;
use super::patch::Patch;
use super::segments::{self, Lone, part};
use super::site::{Site, Tail};
use super::{DamagedPart, Unhealed};
use crate::check::Survey;
use crate::format::name::Name;
use crate::format::second_copy::{Annex, SecondCopy};
use crate::format::watermark::{self, Watermark};
use crate::format::{JournalId, Seq};
use crate::log::State;
use crate::options::{Options, OptionsExt};
use crate::recovery::{check_identity, enter, pin_all};
use crate::segment::{Directory, Pins, Scanner, lock_for_writing, missing, open_if_present};

/// No writer can open the journal while this lives, unless it is for a dry run. Readers can, so
/// that nodes which heal at the same time can still serve each other.
#[derive(Clone, Debug)]
pub(crate) struct Closed {
    pub(crate) site: Arc<Site>,
    pins: Arc<Pins>,
}

impl Closed {
    /// Nothing, if too little is left to go by. The report then says so.
    pub(crate) async fn lock(
        disk: &Disk,
        dir: &Path,
        options: &Options,
        healing: &mut Healing<'_>,
    ) -> Result<Option<Self>> {
        let (on, dir, options) = (disk.clone(), dir.to_owned(), options.clone());
        let is_dry_run = healing.is_dry_run;
        let locked =
            disk.run(Lane::Scan, move || Self::read(&on, &dir, &options, is_dry_run)).await?;
        let needs_repair = Some(Unhealed::NeedsRepair);
        let note =
            |damage| healing.healed.add(DamagedPart { why_left: needs_repair, ..part("", damage) });
        Ok(locked.map_err(note).ok())
    }

    /// Blocks.
    fn read(
        disk: &Disk,
        dir: &Path,
        options: &Options,
        is_dry_run: bool,
    ) -> Result<Result<Self, Damage>> {
        options.check()?;
        let dir = enter(disk, dir)?;
        let Directory { disk, path } = &dir;
        // A first look, so that a wrong path gains no lock file.
        Survey::take(disk, path)?;
        let lock = match is_dry_run {
            true => pin_all(disk, path)?,
            false => Some(LockFile::writer(disk, &dir.path_of(Name::Lock), path)?),
        };
        let survey = Survey::take(disk, path)?;
        let (journal, last) = (survey.journal, survey.last);
        let Some(Watermark { place, clean, .. }) = survey.watermark else {
            let gone = || missing(&dir.path_of(Name::Watermark));
            return Ok(Err(survey.watermark_damage.first().cloned().unwrap_or_else(gone)));
        };
        if !is_dry_run {
            settle(&dir, last)?;
        }
        let (vouched, is_closed) =
            if place.segment == last { (place.offset, clean) } else { (0, false) };
        let tail = Tail::Active { vouched, is_closed, copy: read_copy(&dir, journal)? };
        let mut site =
            Site::new(dir.clone(), journal, survey.first..=last, State::created(options), tail);
        let layout = site.layout(last)?;
        let after = site.stated_after(&layout)?;
        let mut before = layout.before.clone().ok().or(after.clone());
        let mut older = site.backwards()?;
        while before.is_none()
            && let Some(Ok(seq)) = older.next()
        {
            before = site.start_of(seq)?.and_then(|(_, state, _)| state);
        }
        let Some(before) = before else {
            return Ok(Err(layout.before.err().unwrap_or_else(|| missing(&layout.path))));
        };
        site.state = final_state(&before, ops_of(&layout.pieces), after.as_ref());
        check_identity(path, options, &site.state.named.identity)?;
        site.seqs = site.state.first_segment.min(last)..=last;
        if let Some(damage) = site.backwards()?.find_map(Result::err) {
            return Ok(Err(damage));
        }
        if options.is_shared {
            site.terms.0.push((0..u64::MAX, site.state.last.term));
        }
        Ok(Ok(Self { site: site.into(), pins: Pins::new(lock).into() }))
    }

    pub(crate) async fn install(&self, patch: Patch) -> Result<bool> {
        let Self { site, pins } = self.clone();
        let install = move || match patch.install(&site.dir, &pins)? {
            Installed::Done(_) => site.dir.sync().map(|()| true),
            Installed::Busy => Ok(false),
        };
        self.site.dir.disk.run(Lane::Bulk, install).await
    }

    /// A job that has just ended may still have the lock file.
    pub(crate) fn release(&self) {
        self.pins.release();
    }
}

/// Makes durable what a killed writer has left, since what is healed goes by it. Blocks.
fn settle(dir: &Directory, last: Seq) -> Result<()> {
    for path in [Name::Segment(last), Name::Watermark].map(|name| dir.path_of(name)) {
        if let Some(file) = open_if_present(&dir.disk, &path, Open::WRITE)? {
            lock_for_writing(&dir.disk, &*file, &path)?;
            file.sync_data().at("sync", &path)?;
        }
    }
    dir.sync()
}

/// The newest second copy that is sound. Blocks.
fn read_copy(dir: &Directory, journal: JournalId) -> Result<Option<SecondCopy>> {
    let Some(mut scanner) = Scanner::open_to_check(&dir.disk, &dir.path_of(Name::Watermark))?
    else {
        return Ok(None);
    };
    for annex in Annex::all_in(scanner.read(0..watermark::LEN as u64)?, journal) {
        let fields = match &annex {
            Annex::Inline(fields) => Some(&fields[..]),
            Annex::Behind(area) if area.range().end > scanner.len() => None,
            Annex::Behind(area) => {
                Some(scanner.read(area.range())?).filter(|it| crc32c::crc32c(it) == area.crc)
            }
        };
        if let Some(copy) = fields.and_then(|fields| SecondCopy::decode(fields).ok()) {
            return Ok(Some(copy));
        }
    }
    Ok(None)
}

/// Examines all of the lone journal in `dir`, which must not be open for writing, and heals it.
pub async fn heal_closed(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    healing: &mut Healing<'_>,
) -> Result<()> {
    let Some(closed) = Closed::lock(disk, dir, options, healing).await? else { return Ok(()) };
    let mut lone = Lone::new(&closed.site, healing, |patch| closed.install(patch));
    let healed = segments::heal(&closed.site, |_| true, &mut lone, healing).await;
    closed.release();
    healed.map(drop)
}

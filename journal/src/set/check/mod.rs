//! Finding damage in a set, and mending it.
//!
//! What is intact of the shared journal is sorted by member in a `salvage`. Each member is then
//! checked as a lone journal is, and gets a plan of its own, which `mend` carries out. Members
//! that the shared journal has lost altogether are taken in as `orphans`.

mod mend;
mod orphans;
mod report;
mod salvage;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::PINS;
use cairnlog_base::internal::{DamageExt, IoContext, LockFile};
use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane, Lock};

use self::salvage::{Salvage, Salvaged};
use crate::check::{Checked, Loss, MemberCheck, Outline, Plan, Report, check_live};
use crate::format::marker::Marker;
use crate::format::set::{Change, Sequence};
use crate::options::{Options, OptionsExt};
use crate::recovery;
use crate::recovery::{Listing, MEMBERS};
use crate::repair::Repair;
use crate::segment::{Directory, retry_briefly};
use crate::set::home::{Home, Sign};
use crate::set::member::Basis;
use crate::set::{JournalSet, open};

pub use report::{SetReport, SetReportExt};

/// Where a repair puts the originals, within a set's directory.
const QUARANTINE: &str = "quarantine";

/// A check of a set, one member after another.
#[derive(Clone, Debug)]
pub struct SetCheck(Arc<Site>);

#[derive(Debug)]
struct Site {
    dir: Directory,
    /// Those of the shared journal.
    options: Options,
    shared_size: u64,
    progress: Progress,
    salvage: Salvage,
    /// The damage to the shared journal, and the size of its files.
    shared: Report,
    for_repair: bool,
    /// Present if that is so, unless the shared journal is missing.
    repair: Option<Repair>,
    _pins: Option<LockFile>,
}

impl SetCheck {
    /// Enters the directory of a set. Blocks.
    pub fn enter(disk: &Disk, dir: &Path) -> Result<Disk> {
        match open::exists(disk, dir)? {
            true => disk.enter(dir).at("open", dir),
            false => Err(open::no_set(dir)),
        }
    }

    /// Checks the shared journal of the set that `disk` has [entered](Self::enter). If that is
    /// `for_repair`, with what healing has left for that, nothing else can open the set while the
    /// result lives.
    pub async fn begin(
        disk: &Disk,
        path: &Path,
        options: &Options,
        for_repair: Option<&Outline>,
        progress: &Progress,
    ) -> Result<Self> {
        match Self::read(disk, path, options, for_repair, progress).await {
            // It is read twice, and in between a writer's failed sync may take back what was seen.
            Err(error) if error.kind() == ErrorKind::Damaged && for_repair.is_none() => {
                Self::read(disk, path, options, None, progress).await
            }
            read => read,
        }
    }

    async fn read(
        disk: &Disk,
        path: &Path,
        options: &Options,
        for_repair: Option<&Outline>,
        progress: &Progress,
    ) -> Result<Self> {
        let (outline, for_repair) = (for_repair.cloned().unwrap_or_default(), for_repair.is_some());
        let (dir, of_set) =
            (Directory { disk: disk.clone(), path: path.to_owned() }, options.clone());
        let lock = move || lock(&dir, &of_set, for_repair).map(|locked| (dir, locked));
        let (dir, Locked { options, shared_size, pins, shared_pins, repair, is_missing }) =
            disk.run(Lane::Bulk, lock).await?;
        let shared_dir = path.join(open::SHARED);
        let checked = match &repair {
            Some(repair) => repair.check(progress).await?,
            None if is_missing => {
                let damage = Damage::new(&shared_dir, 0, "the shared journal is missing");
                Checked::missing(damage, &shared_dir, &options)
            }
            None => check_live(disk, &shared_dir, &options, progress).await?,
        };
        let progress = progress.clone();
        let salvage = move || {
            let (salvage, shared) =
                (Salvage::read(&dir, &shared_dir, &checked, &outline)?, checked.plan(&[]).report);
            drop(shared_pins);
            Ok(Self(Arc::new(Site {
                dir,
                options,
                shared_size,
                progress,
                salvage,
                shared,
                for_repair,
                repair,
                _pins: pins,
            })))
        };
        disk.run(Lane::Scan, salvage).await
    }

    /// The members' names, in order, but for one that was being detached. The next open sees to that.
    pub fn members(&self) -> Vec<String> {
        let Salvage { members, transit, .. } = &self.0.salvage;
        members
            .keys()
            .filter(|name| transit.as_ref().is_none_or(|it| it.name() != *name))
            .cloned()
            .collect()
    }

    /// The directory that holds those of the members, in the set at `dir`.
    pub fn members_dir(dir: &Path) -> PathBuf {
        dir.join(MEMBERS)
    }

    /// The report on the shared journal, to which those on the members are to be added.
    pub fn report(&self) -> SetReport {
        SetReport::new(&self.0.shared, &self.0.salvage)
    }

    /// Checks the journal of the member `name`.
    pub async fn member(&self, name: &str) -> Result<Checked> {
        let check = |trusts_time| {
            let (site, name) = (Arc::clone(&self.0), name.to_owned());
            self.0.dir.disk.run(Lane::Scan, move || site.check(&name, trusts_time))
        };
        let first = check(false).await;
        let is_suspect = match &first {
            Ok(checked) => !checked.plan(&[]).report.is_sound(),
            Err(error) => error.kind() == ErrorKind::WrongLabel,
        };
        if !is_suspect || !self.has_changed().await {
            return first;
        }
        // A writer may have moved more of the member, or removed it, since the rest was read.
        let options = Options::default().read_only(true).disk(self.0.dir.disk.clone());
        let id = self.0.member(name)?.0.id;
        let Ok(set) = JournalSet::open_only(&self.0.dir.path, options.clone(), Some(id)).await
        else {
            return first;
        };
        let opened = set.journal(name, options).await.map(drop);
        _ = set.close().await;
        match opened {
            Err(error) if error.kind() != ErrorKind::Damaged => Err(error),
            _ => check(true).await,
        }
    }

    /// The change in the shared journal that the member `name` has as its `number`th.
    pub(in crate::set) fn change(&self, name: &str, number: u64) -> Option<&Change> {
        Some(&self.0.salvage.members.get(name)?.changes().nth(number as usize)?.1)
    }

    /// The directory with the segments of the member `name`.
    pub(in crate::set) fn journal_of(&self, name: &str) -> Result<Directory> {
        Ok(self.0.member(name)?.1.journal)
    }

    /// Whether a writer may have been at work since the shared journal was read.
    async fn has_changed(&self) -> bool {
        let site = Arc::clone(&self.0);
        let look = move || {
            recovery::read_watermark(&site.dir.disk, &site.dir.path.join(open::SHARED))
                .ok()
                .flatten()
        };
        let now = self.0.dir.disk.run(Lane::Scan, look).await;
        !self.0.for_repair
            && now.is_some_and(|now| !now.clean || now.next_index != self.0.salvage.next)
    }

    /// Mends the shared journal, and the members that have `plans`, in one durable step. Returns
    /// where originals went. It must be polled to its end.
    pub async fn apply(&self, plans: Vec<(String, Plan)>) -> Result<Vec<PathBuf>> {
        mend::apply(&self.0, plans).await
    }
}

struct Locked {
    options: Options,
    shared_size: u64,
    pins: Option<LockFile>,
    shared_pins: Option<LockFile>,
    repair: Option<Repair>,
    /// Whether the shared journal has no segment left.
    is_missing: bool,
}

/// Keeps a writer from removing files or, `for_repair`, everyone from the set. Blocks.
fn lock(dir: &Directory, options: &Options, for_repair: bool) -> Result<Locked> {
    let (Directory { disk, path }, shared_size) = (dir, open::shared_size(dir, options)?);
    let (options, shared_dir) =
        (open::shared_options(options, disk, shared_size), path.join(open::SHARED));
    let (pins, kind) = match for_repair {
        true => (Some(LockFile::writer(disk, &path.join(open::PINS_FILE), path)?), Lock::Exclusive),
        false => (LockFile::reader(disk, &path.join(open::PINS_FILE))?, Lock::Shared),
    };
    if let Some(pins) = &pins
        && !retry_briefly(disk, || pins.try_lock(0..PINS, kind))?
    {
        let what = if for_repair { "reading" } else { "repairing" };
        return Err(Error::new(
            ErrorKind::Locked,
            format!("another process is {what} {}", path.display()),
        ));
    }
    let is_missing = Listing::read(disk, &shared_dir)?.segments.is_empty();
    let repair = (for_repair && !is_missing)
        .then(|| Repair::begin(disk, &shared_dir, &path.join(QUARANTINE), &options))
        .transpose()?;
    let shared_pins = if for_repair { None } else { recovery::pin_all(disk, &shared_dir)? };
    Ok(Locked { options, shared_size, pins, shared_pins, repair, is_missing })
}

impl Site {
    fn member(&self, name: &str) -> Result<(&Salvaged, Home)> {
        let missing = || {
            Error::new(
                ErrorKind::NotFound,
                format!("the set in {} has no member {name:?}", self.dir.path.display()),
            )
        };
        let member = self.salvage.members.get(name).ok_or_else(missing)?;
        Ok((member, Home::new(&self.dir, self.salvage.id, member.id, name)))
    }

    /// With `trusts_time`, a directory is not refused for being too new. Blocks.
    fn check(&self, name: &str, trusts_time: bool) -> Result<Checked> {
        let (member, home) = self.member(name)?;
        // The changes that would explain a newer directory may be among those that are lost.
        let latest =
            if trusts_time || member.is_harmed() { Sequence(u64::MAX) } else { member.latest() };
        let Basis { state, extent, .. } = &member.basis;
        let marker = match home.check(|| latest, !extent.is_empty()) {
            Ok(_) => None,
            Err(error) => Some(error.damage().cloned().ok_or(error)?),
        };
        // A repair that was killed may have put the marker back without syncing its name.
        if self.for_repair
            && matches!(home.sign()?, Sign::Marker(it) if it.log_end.offset == Marker::UNDER_REPAIR)
        {
            home.journal.sync()?;
        }
        let mut check = MemberCheck::begin(&home.journal, extent, state.clone(), &self.progress)?;
        marker.into_iter().for_each(|damage| check.note(damage));
        member.replay(&mut check, &self.salvage.lacking, &self.dir.path.join(open::SHARED));
        Ok(check.finish(&home.journal.path))
    }
}

impl JournalSet {
    /// Checks every checksum of the set in `dir`, past the page cache, and plans its repair.
    ///
    /// Damage is not an error: it is in the report, for the shared journal and for each member that
    /// may have lost anything. This needs no open to succeed, changes nothing, and works beside a
    /// writer. It holds the shared journal in memory.
    pub async fn verify(
        dir: impl AsRef<Path>,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        run(dir.as_ref(), options, None, progress).await
    }

    /// The blocking twin of [`verify`](Self::verify).
    pub fn verify_blocking(
        dir: impl AsRef<Path>,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        let disk = options.open_disk()?;
        disk.block_on(Self::verify(dir, options.disk(disk.clone()), progress))
    }

    /// Mends the set in `dir` as [`verify`](Self::verify) plans, and reports what it found and did.
    /// The originals go into its `quarantine/`. For a set of stores use their own `repair`, which
    /// knows what their snapshots cover.
    ///
    /// It needs room for a copy of the shared journal and of each damaged member, and fails with
    /// [`Locked`](ErrorKind::Locked) while the set is open. After a crash or an error the set is as
    /// before or as after. Once the future has been polled, it goes on even if it is dropped.
    pub async fn repair(
        dir: impl AsRef<Path>,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        run(dir.as_ref(), options, Some(loss), progress).await
    }

    /// The blocking twin of [`repair`](Self::repair).
    pub fn repair_blocking(
        dir: impl AsRef<Path>,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        let disk = options.open_disk()?;
        disk.block_on(Self::repair(dir, options.disk(disk.clone()), loss, progress))
    }
}

/// Verifies the set or, given what `loss` is allowed, repairs it.
async fn run(
    dir: &Path,
    options: Options,
    loss: Option<Loss>,
    progress: Progress,
) -> Result<SetReport> {
    let (disk, path) = (options.open_disk()?, dir.to_owned());
    let work = move |disk: Disk| async move {
        let (on, at) = (disk.clone(), path.clone());
        let disk = disk.run(Lane::Bulk, move || SetCheck::enter(&on, &at)).await?;
        let outline = loss.map(|_| Outline::default());
        let check = SetCheck::begin(&disk, &path, &options, outline.as_ref(), &progress).await?;
        let (mut report, mut plans) = (check.report(), Vec::new());
        for name in check.members() {
            let plan = match check.member(&name).await {
                // A writer has removed it meanwhile.
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                checked => checked?.plan(&[]),
            };
            report.add_member(name.clone(), plan.report.clone());
            plans.extend((!plan.report.is_sound()).then_some((name, plan)));
        }
        if let Some(loss) = loss {
            report.permit(loss)?;
            report.add_quarantined(check.apply(plans).await?);
        }
        Ok(report)
    };
    disk.spawn_near(dir, work).await
}

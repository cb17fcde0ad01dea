//! Finding damage in a set of stores, and mending it.

use std::collections::BTreeSet;
use std::future::Future;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::SetReportExt;
use cairnlog_journal::internal::{OptionsExt, SetCheck};
use cairnlog_snapshot::internal::{Location, Nest};
use cairnlog_snapshot::internal::{SnapshotsExt, StoreOptionsExt};

use super::Job;
use crate::open::JOURNAL;
use crate::{
    Disk, Error, ErrorKind, Loss, Options, Progress, Result, SetReport, SnapshotId, StoreSet,
};

impl StoreSet {
    /// Checks every checksum of the set in `dir`, past the page cache, and says what
    /// [`repair`](Self::repair) would do.
    ///
    /// Damage is not an error: it is in the report, for the shared journal and for each member that
    /// may have lost anything. This needs no open to succeed, changes nothing, and works beside a
    /// writer. It holds the shared journal in memory. Once the future has been polled, the check
    /// runs to its end even if it is dropped.
    pub async fn verify(
        dir: impl AsRef<Path>,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        start(dir.as_ref(), None, options, None, progress).await
    }

    /// The blocking twin of [`verify`](Self::verify).
    pub fn verify_blocking(
        dir: impl AsRef<Path>,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        block_on(options, |options| Self::verify(dir, options, progress))
    }

    /// Like [`verify`](Self::verify), for the shared journal and the member `name` only.
    pub async fn verify_member(
        dir: impl AsRef<Path>,
        name: &str,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        start(dir.as_ref(), Some(name.to_owned()), options, None, progress).await
    }

    /// The blocking twin of [`verify_member`](Self::verify_member).
    pub fn verify_member_blocking(
        dir: impl AsRef<Path>,
        name: &str,
        options: Options,
        progress: Progress,
    ) -> Result<SetReport> {
        block_on(options, |options| Self::verify_member(dir, name, options, progress))
    }

    /// Mends the set in `dir` as [`verify`](Self::verify) plans, and reports what it found and did.
    /// The originals go into a `quarantine/`: the set's, or for snapshots their member's.
    ///
    /// It needs room for a copy of the shared journal and of each damaged log, and fails with
    /// [`Locked`](ErrorKind::Locked) while the set is open. After a crash or an error the logs are
    /// all as before or all as after, and repairing again finishes the job. Once the future has
    /// been polled, the repair goes on even if it is dropped.
    pub async fn repair(
        dir: impl AsRef<Path>,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        start(dir.as_ref(), None, options, Some(loss), progress).await
    }

    /// The blocking twin of [`repair`](Self::repair).
    pub fn repair_blocking(
        dir: impl AsRef<Path>,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        block_on(options, |options| Self::repair(dir, options, loss, progress))
    }

    /// Like [`repair`](Self::repair), for the member `name` only. It fails with
    /// [`Damaged`](ErrorKind::Damaged) if damage to the shared journal has cost any member anything.
    pub async fn repair_member(
        dir: impl AsRef<Path>,
        name: &str,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        start(dir.as_ref(), Some(name.to_owned()), options, Some(loss), progress).await
    }

    /// The blocking twin of [`repair_member`](Self::repair_member).
    pub fn repair_member_blocking(
        dir: impl AsRef<Path>,
        name: &str,
        options: Options,
        loss: Loss,
        progress: Progress,
    ) -> Result<SetReport> {
        block_on(options, |options| Self::repair_member(dir, name, options, loss, progress))
    }
}

fn block_on<F: Future<Output = Result<SetReport>>>(
    options: Options,
    work: impl FnOnce(Options) -> F,
) -> Result<SetReport> {
    let disk = options.journal.open_disk()?;
    disk.block_on(work(options.disk(disk.clone())))
}

/// Verifies the set or, given what `loss` is allowed, repairs it. `only` names one member.
async fn start(
    dir: &Path,
    only: Option<String>,
    options: Options,
    loss: Option<Loss>,
    progress: Progress,
) -> Result<SetReport> {
    if loss.is_some() && options.read_only {
        return Err(Error::new(ErrorKind::ReadOnly, "a repair cannot be read-only"));
    }
    start_job(Job::new(dir, options, progress)?, only, loss).await
}

pub(super) async fn start_job(
    set: Job,
    only: Option<String>,
    loss: Option<Loss>,
) -> Result<SetReport> {
    let (anywhere, dir) = (set.disk.clone(), set.dir.clone());
    let run = move |disk: Disk| async move {
        let near = Job { disk, ..set };
        let disk = near.run(|job| SetCheck::enter(&job.disk, &job.dir)).await?;
        check(Job { disk, ..near }, only, loss).await
    };
    anywhere.spawn_near(&dir, run).await
}

async fn check(set: Job, only: Option<String>, loss: Option<Loss>) -> Result<SetReport> {
    // Beside a writer, a log must reach only the snapshots that were there before it was read.
    let earlier = set.run(list_snapshots).await?;
    let journals = SetCheck::begin(
        &set.disk,
        &set.dir,
        &set.options.journal,
        loss.map(|_| &*set.outline),
        &set.progress,
    )
    .await?;
    let mut report = journals.report();
    if let Some(finding) =
        report.findings().iter().find(|it| it.loses_data() && loss.is_some() && only.is_some())
    {
        let what = "the whole set must be repaired, since other members may have lost records";
        return Err(Error::from(finding.damage().clone()).wrap(ErrorKind::Damaged, what));
    }
    let mut unsound = Vec::new();
    for name in only.clone().map_or_else(|| journals.members(), |name| vec![name]) {
        let mut checked = match journals.member(&name).await {
            // A writer has removed it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound && only.is_none() => continue,
            checked => checked?,
        };
        let member = member_job(&set, &name);
        if let Some(label) = set
            .options
            .journal
            .stated_label()
            .filter(|&it| only.is_some() && it != checked.label_or(None))
        {
            let message = format!(
                "the member {name:?} is labelled {:?}, not {label:?}",
                checked.label_or(None)
            );
            return Err(Error::new(ErrorKind::WrongLabel, message));
        }
        let snapshots = member.look(loss.is_none()).await?;
        let is_due = |id| earlier.contains(&(name.clone(), id));
        let plan = member.plan(checked, &snapshots, is_due).await?;
        match loss.is_some() && !plan.report.is_sound() {
            true => unsound.push((name.clone(), snapshots, plan.damaged, plan.journal)),
            false => _ = snapshots.close().await,
        }
        report.add_member(name, plan.report);
    }
    let Some(loss) = loss else { return Ok(report) };
    report.permit(loss)?;
    let mut plans = Vec::new();
    for (name, snapshots, damaged, plan) in unsound {
        // In the same order as for a lone store, and for the same reasons.
        snapshots.activate().await?;
        for id in damaged {
            report.add_quarantined(vec![snapshots.quarantine(id).await?]);
        }
        _ = snapshots.close().await;
        plans.extend((!plan.report.is_sound()).then_some((name, plan)));
    }
    report.add_quarantined(journals.apply(plans).await?);
    Ok(report)
}

/// The set's check has pinned all snapshots, and none is begun.
fn member_job(set: &Job, name: &str) -> Job {
    let (dir, mut options) = (SetCheck::members_dir(&set.dir).join(name), Options::default());
    let location = Location::new(&set.disk, &set.dir);
    let nest = Nest { lock: None, location, member: 0, make: Arc::new(|| Ok(())) };
    options.snapshots = options.snapshots.nested(nest);
    Job { journal: dir.join(JOURNAL), dir, options, member: name.to_owned(), ..set.clone() }
}

/// Each member's name with each of its snapshots. Blocks.
fn list_snapshots(set: &Job) -> Result<BTreeSet<(String, SnapshotId)>> {
    let names = |dir: PathBuf| match set.disk.list(&dir).at("list", &dir) {
        Err(error) if error.is_gone() => Ok(Vec::new()),
        listed => listed
            .map(|all| Vec::from_iter(all.into_iter().filter_map(|it| it.name.into_string().ok()))),
    };
    let (members, mut found) = (SetCheck::members_dir(&set.dir), BTreeSet::new());
    for member in names(members.clone())? {
        let ids = names(members.join(&member).join("snapshots"))?
            .into_iter()
            .filter_map(|name| name.parse().ok());
        found.extend(ids.map(|id| (member.clone(), id)));
    }
    Ok(found)
}

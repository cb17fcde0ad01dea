//! What an archiver knows the location to have: a backup, and the rounds after it without a gap.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::JournalExt;

use super::read::Walk;
use super::round::{Tip, Tips};
use super::write::Writer;
use crate::backup::create::Made;
use crate::backup::files::notice;
use crate::backup::format::manifest::LONE;
use crate::backup::format::part::Item;
use crate::backup::format::saved::Saved;
use crate::backup::job::Job;
use crate::backup::location::{Area, Fetched};
use crate::backup::source::{Followed, View};
use crate::backup::timeline::Timeline;
use crate::{ErrorKind, Result, SnapshotId};

/// How many members are looked at for new snapshots in each interval.
const LOOKED_AT: usize = 64;
/// A log that is compacted without snapshots gets a new backup this often, so that what was archived
/// before can be pruned.
const RENEWAL: Duration = Duration::from_secs(60 * 60);

#[derive(Debug)]
pub(super) struct Line {
    pub(super) writer: Writer,
    /// The newest backup that the archive goes on from.
    pub(super) base: Made,
    pub(super) tips: Arc<Tips>,
    /// The newest snapshot that was noticed of each store, which may have been of no use.
    noticed: BTreeMap<String, SnapshotId>,
    /// The last member that was looked at for one.
    looked_until: Option<String>,
}

impl Line {
    /// The one that begins with `base`.
    pub(super) fn new(writer: Writer, base: Made) -> Self {
        let tip = |(name, saved): (&String, &Arc<_>)| (name.clone(), tip_of(saved));
        let tips = Arc::new(base.manifest.stores.iter().map(tip).collect());
        Self { writer, base, tips, noticed: BTreeMap::new(), looked_until: None }
    }

    /// The one that the location has of the journal or set `id`, if that is sound. Also gives the
    /// highest part in the archive.
    pub(super) async fn find(job: &Arc<Job>, id: u128) -> Result<(Option<Self>, u64)> {
        let mut timeline = match Timeline::of_all(job).await {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok((None, 0)),
            timeline => timeline?,
        };
        let (mut last_part, mut is_newest) = (timeline.chain().last_part(), true);
        while let Some(base) = timeline.older().await? {
            // A newer backup of another journal would pass for the latest.
            is_newest &= base.manifest.journal() == Some(id);
            let Some(node) = base.manifest.node else { continue };
            last_part = last_part.max(node.part);
            if !is_newest || timeline.unreadable.is_some() {
                break;
            }
            let leg = timeline.leg(&base).await?;
            let mut line = Self::new(Writer::new(&job.disk, leg.end, last_part), base);
            let read = async {
                leg.damage.map_or(Ok(()), Err)?;
                match (leg.tip, leg.end) {
                    (Some(tip), _) => {
                        line.tips = Arc::new([(LONE.to_owned(), tip_of(&tip))].into())
                    }
                    (_, end) => {
                        let walk = Walk::new(job, timeline.chain(), node.part, end.unwrap_or(node));
                        line.follow(walk).await?;
                    }
                }
                line.writer.take_over(job, timeline.chain()).await
            };
            match read.await {
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    tracing::warn!(%error, "the archive cannot be added to, so it begins again");
                    break;
                }
                read => read?,
            }
            // A copy of the location may lack the directory, if that was empty.
            job.storage
                .restrict(Area::Archive, line.base.manifest.readers.unwrap_or_default())
                .await?;
            // Whoever wrote them may have been killed before its sync.
            job.storage.sync(Area::Manifests).await?;
            job.storage.sync(Area::Archive).await?;
            return Ok((Some(line), last_part));
        }
        Ok((None, last_part))
    }

    async fn follow(&mut self, mut walk: Walk) -> Result<()> {
        while let Some((_, items)) = walk.next().await? {
            let tips = Arc::make_mut(&mut self.tips);
            for (_, item) in items {
                match item {
                    Item::Removed(name) => tips.remove(&name),
                    Item::Store(name, _, saved) => tips.insert(name, Tip { saved, history: None }),
                    _ => None,
                };
            }
        }
        Ok(())
    }

    /// Whether its backup is there to stay, without which the rounds are of no use.
    pub(super) async fn stands(&self, job: &Job) -> Result<bool> {
        let has = async |area, name: String| {
            let fetched = job.storage.get(area, &name, 0, &job.pool).await;
            fetched.map(|fetched| !matches!(fetched, Fetched::Missing))
        };
        // In this order, since a notice goes after its backup.
        Ok(!has(Area::Suspects, notice(self.base.id)).await?
            && has(Area::Manifests, self.base.id.to_string()).await?)
    }

    /// Whether a check has found fault with an object of its backup, or with the rounds after it.
    pub(super) async fn is_suspect(&self, job: &Job) -> Result<bool> {
        let (suspects, manifest) = (job.suspects().await?, Arc::clone(&self.base.manifest));
        if suspects.is_empty() || suspects.contains(&self.base.id.to_string()) {
            return Ok(!suspects.is_empty());
        }
        Ok(job.compute(move || manifest.objects().any(|it| suspects.contains(&it.name()))).await)
    }

    /// Whether its backup is old, and has records that the stores have dropped.
    pub(super) fn is_stale(&self, view: &View, now: i64) -> bool {
        let manifest = &self.base.manifest;
        let has_moved = |(name, saved): (&String, &Arc<Saved>)| {
            view.logs.get(name).is_none_or(|it| it.log.indexes().start > saved.indexes.start)
        };
        let is_compacted = |(name, it): (&String, &Arc<Followed>)| {
            !manifest.stores.contains_key(name) && it.log.base().is_some()
        };
        now.saturating_sub(manifest.made) >= RENEWAL.as_micros() as i64
            && (manifest.stores.iter().any(has_moved) || view.logs.iter().any(is_compacted))
    }

    /// Looks at the next few stores, and says whether any has a new snapshot.
    pub(super) async fn notice_snapshots(&mut self, view: &View) -> bool {
        let from = self.looked_until.take().filter(|_| view.logs.len() > LOOKED_AT);
        let next = view.logs.range(from.unwrap_or_default()..).take(LOOKED_AT + 1);
        let mut dirs =
            Vec::from_iter(next.map(|(name, it)| (name.clone(), view.snapshots_dir(it))));
        self.looked_until = dirs.split_off(dirs.len().min(LOOKED_AT)).pop().map(|(name, _)| name);
        dirs.retain(|(name, _)| !view.logs[name].log.is_stateless());
        let disk = view.subject.disk.clone();
        let newest = move |(name, dir): (String, std::path::PathBuf)| {
            // A backup reports it, if a directory that is there cannot be listed.
            let entries = disk.list(&dir).ok()?.into_iter();
            Some((
                name,
                entries.filter_map(|it| it.name.to_str()?.parse::<SnapshotId>().ok()).max()?,
            ))
        };
        let look = move || Vec::from_iter(dirs.into_iter().filter_map(newest));
        let mut found = view.commits.disk().run(Lane::Read, look).await;
        found.retain(|(name, id)| {
            let sent = self.base.manifest.stores.get(name).and_then(|it| it.snapshot.as_ref());
            sent.map(|it| it.id) != Some(*id) && self.noticed.get(name) != Some(id)
        });
        self.noticed.retain(|name, _| found.is_empty() || view.logs.contains_key(name));
        let is_any_new = !found.is_empty();
        self.noticed.extend(found);
        is_any_new
    }
}

fn tip_of(saved: &Arc<Saved>) -> Tip {
    Tip { saved: Arc::new(saved.bare()), history: None }
}

//! How far each backup of a location reaches, together with what was archived after it.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::BackupId;
use super::archive::read;
use super::create::Made;
use super::format::chain::{Chain, Node};
use super::format::manifest::LONE;
use super::format::part::{Cut, Item};
use super::format::reach::Reach;
use super::format::saved::Saved;
use super::job::Job;
use crate::{Error, ErrorKind, Result};

/// How often the archive is listed, where a file is gone each time.
const LISTINGS: usize = 8;

/// From a backup up to the next that goes on from it, or else to the last cut.
#[derive(Clone, Debug)]
pub(super) struct Leg {
    /// Absent unless an archiver has made the backup.
    pub(super) end: Option<Node>,
    /// The time of the cut there.
    pub(super) time: i64,
    /// Of a set.
    sequence: u64,
    /// Of a lone store.
    pub(super) reach: Option<Reach>,
    /// A lone store there, if that was read from the archive.
    pub(super) tip: Option<Arc<Saved>>,
    /// What has ended it early.
    pub(super) damage: Option<Error>,
}

impl Leg {
    /// The one without any rounds.
    fn of(Made { manifest, .. }: &Made) -> Self {
        let reach = manifest.lone().and_then(|store| store.reach);
        Self {
            end: manifest.node,
            time: manifest.cut,
            sequence: manifest.sequence,
            reach,
            tip: None,
            damage: None,
        }
    }

    pub(super) fn part(&self) -> u64 {
        self.end.map_or(0, |end| end.part)
    }

    /// Never falls along the history of one journal or set, as the clock may.
    pub(super) fn progress(&self) -> (u32, u64) {
        self.reach.map_or((0, self.sequence), |reach| (reach.origin.cuts, reach.last.end))
    }

    /// Whether it ends later than `other`, in the same tree. Parts do not tell that between two
    /// branches, since two archivers may have run side by side.
    pub(super) fn is_after(&self, other: &Self, chain: &Chain) -> bool {
        match self.end.zip(other.end) {
            Some((end, other)) if chain.leads(end, other) => false,
            Some((end, other)) if chain.leads(other, end) => true,
            _ => (self.progress(), self.time) > (other.progress(), other.time),
        }
    }
}

/// The last cut on the way to a node, and the first damage that was met in looking for it.
type LastCut = (Option<Leg>, Option<Error>);

/// Goes through the backups from the newest to the oldest.
pub(super) struct Timeline {
    job: Arc<Job>,
    chain: Chain,
    leaves: Vec<Node>,
    /// Those that are yet to come, oldest first.
    ids: Vec<BackupId>,
    /// Those of an archiver that have come, with the last one apart.
    newer: Vec<Leg>,
    current: Option<Leg>,
    cuts: BTreeMap<Node, LastCut>,
    /// Why the newest backup that was passed over could not be read.
    pub(super) unreadable: Option<(BackupId, Error)>,
}

impl Timeline {
    pub(super) async fn of_all(job: &Arc<Job>) -> Result<Self> {
        Self::of(job, job.ids().await?).await
    }

    /// `ids` are oldest first.
    pub(super) async fn of(job: &Arc<Job>, ids: Vec<BackupId>) -> Result<Self> {
        let (chain, (newer, current, cuts, unreadable)) =
            (read::chain(job).await?, Default::default());
        let (job, leaves) = (Arc::clone(job), chain.leaves());
        Ok(Self { job, chain, leaves, ids, newer, current, cuts, unreadable })
    }

    pub(super) fn chain(&self) -> &Chain {
        &self.chain
    }

    pub(super) fn into_chain(self) -> Chain {
        self.chain
    }

    /// The next backup that can be read.
    pub(super) async fn older(&mut self) -> Result<Option<Made>> {
        while let Some(id) = self.ids.pop() {
            match self.job.manifest(id).await {
                Ok(manifest) => {
                    let base = Made { id, manifest };
                    self.meet(&base);
                    return Ok(Some(base));
                }
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error)
                    if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) =>
                {
                    self.unreadable.get_or_insert((id, error));
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Has `base` come next, for a caller that reads the manifests itself.
    pub(super) fn meet(&mut self, base: &Made) {
        self.newer.extend(self.current.take());
        self.current = Some(Leg::of(base)).filter(|leg| leg.end.is_some());
    }

    /// The last cut on the way to `leaf`, if it can be read.
    pub(super) async fn cut_before(&mut self, leaf: Node) -> Result<Option<Leg>> {
        Ok(self.last_cut(leaf).await?.ok().and_then(|(cut, _)| cut))
    }

    /// That of the backup which has just come.
    pub(super) async fn leg(&mut self, base: &Made) -> Result<Leg> {
        let Some(node) = base.manifest.node else { return Ok(Leg::of(base)) };
        let mut listings = 1;
        loop {
            match self.try_leg(base, node).await? {
                Ok(leg) => return Ok(leg),
                Err(part) if listings == LISTINGS => return Err(read::missing(&self.job, part)),
                Err(_) => {
                    self.chain = read::chain(&self.job).await?;
                    (self.leaves, listings) = (self.chain.leaves(), listings + 1);
                }
            }
        }
    }

    /// The inner error is a part whose file has gone since the listing.
    async fn try_leg(&mut self, base: &Made, from: Node) -> Result<Result<Leg, u64>> {
        let next =
            self.newer.iter().rfind(|it| it.end.is_some_and(|to| self.chain.leads(from, to)));
        let next_node = next.and_then(|next| next.end);
        let (mut leg, mut damage) = (next.cloned().unwrap_or_else(|| Leg::of(base)), None);
        for leaf in self.leaves.clone() {
            if leaf.part <= from.part {
                break;
            } else if !self.chain.leads(from, leaf) {
                // A whole session may be gone from between the two.
                if let Some(lost) = self.chain.lost_before(leaf)
                    && lost.part > leg.part()
                    && self.newer.is_empty()
                    && !self.has_a_backup_at(lost).await?
                {
                    damage.get_or_insert((lost.part, read::missing(&self.job, lost.part)));
                }
            } else if next_node.is_none_or(|next| !self.chain.leads(next, leaf)) {
                let (cut, met) = match self.last_cut(leaf).await? {
                    Ok(found) => found,
                    Err(part) => return Ok(Err(part)),
                };
                damage = damage.or(met.map(|error| (leaf.part, error)));
                let is_later =
                    |cut: &Leg| cut.part() > from.part && cut.is_after(&leg, &self.chain);
                leg = cut.filter(is_later).unwrap_or(leg);
            }
        }
        let mut damage = damage.filter(|(part, _)| *part > leg.part()).map(|(_, error)| error);
        let route = self.chain.route(from.part, leg.end.unwrap_or(from));
        // Only the rounds tell where a store that was empty begins.
        let lacks_start =
            Leg::of(base).reach.is_some_and(|it| it.first.is_none()) && leg.tip.is_none();
        if route.missing.is_some() || lacks_start {
            damage = route.missing.map(|part| read::missing(&self.job, part)).or(damage);
            let last = route
                .stretches
                .last()
                .map(|it| Node { session: it.file.session.id, part: it.last });
            let found = match last {
                Some(last) => self.last_cut(last).await?,
                None => Ok((None, None)),
            };
            let (cut, met) = match found {
                Ok(found) => found,
                Err(part) => return Ok(Err(part)),
            };
            let cut = cut.filter(|cut| cut.part() > from.part).unwrap_or_else(|| Leg::of(base));
            damage = damage.or(met);
            leg = Leg { time: if damage.is_none() { leg.time } else { cut.time }, ..cut };
        }
        Ok(Ok(Leg { damage, ..leg }))
    }

    /// If so, the parts before `node` have been pruned, and are not missing.
    async fn has_a_backup_at(&self, node: Node) -> Result<bool> {
        for id in self.job.ids().await?.into_iter().rev() {
            if self.job.sound_manifest(id).await?.is_some_and(|it| it.node == Some(node)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn last_cut(&mut self, to: Node) -> Result<Result<LastCut, u64>> {
        if let Some(known) = self.cuts.get(&to) {
            return Ok(Ok(known.clone()));
        }
        let (mut found, mut damage) = (None, None);
        for stretch in Vec::from_iter(self.chain.backwards(to)) {
            let mut items = match read::items(Arc::clone(&self.job), stretch).await {
                Ok(Some(items)) => items.into_iter().rev(),
                Ok(None) => return Ok(Err(stretch.first)),
                Err(error) if error.kind() == ErrorKind::Damaged => {
                    damage.get_or_insert(error);
                    continue;
                }
                Err(error) => return Err(error),
            };
            let cut =
                items.find_map(
                    |(part, item)| if let Item::Cut(cut) = item { Some((part, cut)) } else { None },
                );
            let Some((part, cut)) = cut else { continue };
            let tip = match items.next() {
                Some((_, Item::Store(name, _, saved))) if name == LONE => Some(saved),
                _ => None,
            };
            let (end, reach) = (
                Node { session: stretch.file.session.id, part },
                tip.as_ref().and_then(|it| it.reach),
            );
            let Cut { time, sequence, .. } = cut;
            found = Some(Leg { end: Some(end), time, sequence, reach, tip, damage: None });
            break;
        }
        Ok(Ok(self.cuts.entry(to).or_insert((found, damage)).clone()))
    }
}

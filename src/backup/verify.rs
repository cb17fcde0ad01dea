//! Reading backups through, without restoring them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cairnlog_base::internal::ProgressExt;

use super::archive::read::Walk;
use super::flight::Flight;
use super::format::piece::{Object, Piece};
use super::job::Job;
use super::timeline::Timeline;
use super::{BackupId, Verified};
use crate::{Damage, Error, ErrorKind, Result};

fn damage_in(error: Error) -> Result<Damage> {
    error.damage().cloned().ok_or(error)
}

/// Backups share most of their objects, and each is read once.
#[derive(Debug, Default)]
pub(super) struct Verdicts(BTreeMap<Object, Option<Box<Damage>>>);

impl Verdicts {
    /// What is wrong with those `pieces` of backup `id`. Nothing, if that has been deleted, since its
    /// objects then go without being damaged. The next backup sends the bad ones again.
    pub(super) async fn check(
        &mut self,
        job: &Arc<Job>,
        id: BackupId,
        pieces: BTreeSet<Piece>,
    ) -> Result<Option<Vec<Damage>>> {
        let unread =
            Vec::from_iter(pieces.iter().copied().filter(|it| !self.0.contains_key(&it.object)));
        job.progress.expect(unread.iter().map(|piece| piece.len).sum());
        let mut work = unread.clone().into_iter().map(|piece| Arc::clone(job).fetch(piece, drop));
        let mut flight = Flight::new();
        for piece in &unread {
            let checked = flight.next(job, &mut work).await.expect("one for each piece");
            self.0.insert(piece.object, checked.err().map(damage_in).transpose()?.map(Box::new));
        }
        let damage =
            Vec::from_iter(pieces.iter().filter_map(|it| self.0[&it.object].as_deref().cloned()));
        if !damage.is_empty() && !job.ids().await?.contains(&id) {
            return Ok(None);
        }
        let bad = unread.iter().map(|piece| piece.object).filter(|object| self.0[object].is_some());
        job.suspect(bad.map(|object| object.name()).collect()).await;
        Ok(Some(damage))
    }
}

pub(super) async fn verify(job: Arc<Job>, ids: Vec<BackupId>) -> Result<Verified> {
    let (mut verdicts, mut archived) = (Verdicts::default(), BTreeSet::new());
    let mut found = Verified { damage: Vec::new(), gone: Vec::new() };
    for &id in &ids {
        let manifest = match job.manifest(id).await {
            Ok(manifest) => manifest,
            Err(error) if error.kind() == ErrorKind::NotFound => {
                // This fails if it is the location that is missing.
                job.ids().await?;
                found.gone.push(id);
                continue;
            }
            Err(error) => {
                found.damage.push((id, damage_in(error)?));
                continue;
            }
        };
        archived.extend(manifest.node.map(|_| id));
        match verdicts
            .check(&job, id, job.compute(move || manifest.pieces().collect()).await)
            .await?
        {
            Some(damage) => found.damage.extend(damage.into_iter().map(|damage| (id, damage))),
            None => found.gone.push(id),
        }
    }
    if !archived.is_empty() {
        check_archive(&job, archived, &mut found).await?;
        let place = BTreeMap::from_iter(ids.iter().zip(0..));
        found.damage.sort_by_key(|(id, _)| place[id]);
    }
    Ok(found)
}

/// Reads what was archived after each of `ids`, up to the next of them or to the first damage.
async fn check_archive(
    job: &Arc<Job>,
    ids: BTreeSet<BackupId>,
    found: &mut Verified,
) -> Result<()> {
    let mut timeline = Timeline::of(job, ids.into_iter().collect()).await?;
    while let Some(base) = timeline.older().await? {
        let read = async {
            let leg = timeline.leg(&base).await?;
            if let Some((from, to)) = base.manifest.node.zip(leg.end) {
                let mut walk = Walk::new(job, timeline.chain(), from.part, to);
                while walk.next().await?.is_some() {}
            }
            leg.damage.map_or(Ok(()), Err)
        };
        let Some(damage) = read.await.err().map(damage_in).transpose()? else { continue };
        if job.ids().await?.contains(&base.id) {
            job.suspect(vec![base.id.to_string()]).await;
            found.damage.push((base.id, damage));
        } else if !found.gone.contains(&base.id) {
            found.gone.push(base.id);
        }
    }
    Ok(())
}

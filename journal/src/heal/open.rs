//! A journal that is open, and has a committer of its own.

use std::collections::BTreeSet;
use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::fetch::Healing;
use super::install::Installed;
use super::patch::Patch;
use super::segments::{self, Lone, Target};
use super::site::Site;
use crate::commit::Erasure;
use crate::format::Seq;
use crate::format::name::Name;
use crate::journal::Journal;
use crate::segment::{Maker, Segment};

/// The segments of a journal that are under suspicion, all of them sealed.
#[derive(Debug)]
pub(crate) struct Open {
    pub(crate) journal: Journal,
    pub(crate) site: Arc<Site>,
    suspects: BTreeSet<Seq>,
}

impl Open {
    /// With `seals`, the active segment is sealed in any case. Nothing, if there is nothing to do.
    pub(crate) async fn seal(journal: &Journal, seals: bool) -> Result<Option<Self>> {
        let (view, committer) = (journal.view(), journal.writer()?.committer());
        view.status.check()?;
        let mut suspects = view.suspects.segments();
        let (oldest, active) = {
            let log = view.log();
            (log.oldest().header.seq, log.active().header.seq)
        };
        suspects.extract_if(..oldest, |_| true).for_each(|seq| view.suspects.clear(seq));
        if suspects.is_empty() {
            return Ok(None);
        }
        if seals || suspects.contains(&active) {
            let this = journal.clone();
            view.disk().spawn_task(async move { this.begin_segment().await }).await?;
        }
        let site = Site::of_sealed(view.dir.clone(), &view.log());
        committer.all_accepted().durable().await?;
        // A roll that was only planned a moment ago has not put its files in place.
        let is_sealed = |site: &Site| {
            view.log().parts().all(|it| it.header.seq > *site.seqs.end() || it.marks().is_none())
        };
        let Some(site) = site else { return Ok(None) };
        view.status
            .work_done
            .until(|| view.status.check().map(|()| is_sealed(&site).then_some(())).transpose())
            .await?;
        Ok(Some(Self { journal: journal.clone(), site: site.into(), suspects }))
    }

    pub(crate) async fn heal(
        &self,
        target: &mut impl Target,
        healing: &mut Healing<'_>,
    ) -> Result<()> {
        let sound =
            segments::heal(&self.site, |seq| self.suspects.contains(&seq), target, healing).await?;
        let suspects = &self.journal.view().suspects;
        sound.into_iter().filter(|_| !healing.is_dry_run).for_each(|seq| suspects.clear(seq));
        Ok(())
    }

    pub(crate) async fn install(&self, patch: Patch) -> Result<bool> {
        self.site.dir.disk.spawn_task(install(self.journal.clone(), patch)).await
    }
}

async fn install(journal: Journal, patch: Patch) -> Result<bool> {
    let (view, committer, seq) =
        (Arc::clone(journal.view()), journal.writer()?.committer(), patch.seq);
    let _turn = committer.rewrites.take().await;
    // It keeps a close waiting, and the old file from being reused meanwhile.
    let erasure = Arc::new(Erasure::begin(committer)?);
    let is_garbage = || seq < view.log().state().first_segment;
    if is_garbage() {
        return Ok(true);
    }
    let (this, guard) = (journal.clone(), Arc::clone(&erasure));
    let replace = move || {
        let (view, dir) = (this.view(), this.view().dir.entered()?);
        let Installed::Done(sealed) = patch.install(&dir, guard.pins())? else { return Ok(false) };
        let new = sealed
            .map(|it| *it)
            .map(|(header, summary)| (Segment::new(&view.dir, header, Maker::PastWriter), summary));
        let old =
            view.change().replace(seq, new.map(|(file, summary)| (file.header, file, summary)));
        old.inspect(|segment| segment.close());
        // After a failed sync, a later one may succeed without writing what this one lost.
        dir.sync().inspect_err(|error| this.stop(error.clone())).map(|()| true)
    };
    let is_done = view.disk().run(Lane::Bulk, replace).await?;
    // The copy may have taken its name just after it was removed.
    if is_garbage() && erasure.remove_old_files().await.is_ok() {
        let dir = view.dir.clone();
        view.disk().run(Lane::Chore, move || dir.discard(Name::Segment(seq))).await;
    }
    Ok(is_done)
}

/// Heals what reads and the scrub have found in a lone journal.
pub(crate) async fn heal_lone(journal: &Journal, healing: &mut Healing<'_>) -> Result<()> {
    let Some(open) = Open::seal(journal, false).await? else { return Ok(()) };
    let mut lone = Lone::new(&open.site, healing, |patch| open.install(patch));
    open.heal(&mut lone, healing).await
}

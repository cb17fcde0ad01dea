//! Healing a member's own segments, whether or not it is open.

use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_disk::Lane;

use super::{leave_to_repair, records_of};
use crate::format::Seq;
use crate::format::set::{Extent, Item};
use crate::heal::fetch::{DamagedLog, Wanted};
use crate::heal::segments::{self, Supplied, Target, fetch_all};
use crate::heal::{Healing, Installed, Lent, Patch, Site, Tail};
use crate::set::member::Member;
use crate::set::parts::Set;

/// Unless it `examines_all`, it looks only at what reads and the scrub have found.
pub(super) async fn heal(
    set: &Arc<Set>,
    member: &Arc<Member>,
    examines_all: bool,
    healing: &mut Healing<'_>,
) -> Result<()> {
    let view = member.view();
    let suspects = view.as_ref().map(|view| view.suspects.segments()).unwrap_or_default();
    if suspects.is_empty() && !examines_all {
        return Ok(());
    }
    let it = Arc::clone(member);
    let (site, extent) = match set.run(Lane::Scan, move |set| survey(set, &it)).await {
        Ok(found) => found,
        Err(error) => {
            leave_to_repair(healing, &member.name, error.damage().cloned().ok_or(error)?);
            return Ok(());
        }
    };
    let mut cleared = suspects.clone();
    if let Some(site) = site.map(Arc::new) {
        if let Ok(writer) = set.shared.writer() {
            writer.committer().all_accepted().durable().await?;
        }
        let (set, damaged_log) = (Arc::clone(set), DamagedLog::new(&member.name, &site.state));
        let mut target = Own { set, member: Arc::clone(member), extent, damaged_log };
        let is_due = |seq| examines_all || suspects.contains(&seq);
        let sound = segments::heal(&site, is_due, &mut target, healing).await?;
        cleared.retain(|seq| sound.contains(seq) || !site.seqs.contains(seq));
    }
    if let Some(view) = view.filter(|_| !healing.is_dry_run) {
        cleared.into_iter().for_each(|seq| view.suspects.clear(seq));
    }
    Ok(())
}

/// The segments that it needs, if any, and the extent that they are of. Blocks.
fn survey(set: &Set, member: &Member) -> Result<(Option<Site>, Extent)> {
    let (home, log) = (set.home(member.id, &member.name), member.read());
    let (basis, is_loaded, end) = (member.basis(), member.is_loaded(), log.active().indexes.start);
    let (extent, state) = (basis.extent, log.state().clone());
    let remembered = Site::of_sealed(home.journal.clone(), &log).filter(|_| is_loaded);
    let address = log.addresses().front().filter(|_| log.needs_own_segments());
    let is_needed = log.needs_own_segments() && !extent.is_empty();
    drop(log);
    if !is_needed {
        return Ok((None, extent));
    }
    home.check(|| member.sequence(), true)?;
    let tail = Tail::Sealed { link: extent.link, state: Some(basis.state.clone()) };
    let mut site = match remembered {
        Some(mut site) => {
            site.tail = tail;
            site
        }
        None => {
            let mut site =
                Site::new(home.journal, extent.journal, extent.first..=extent.last, state, tail);
            site.seqs = oldest_needed(&site)?..=extent.last;
            site
        }
    };
    site.end = end;
    site.following = address.and_then(|address| first_record(set, address.at.index));
    Ok((Some(site), extent))
}

/// Those before it may have been removed already. Blocks.
fn oldest_needed(site: &Site) -> Result<Seq> {
    for seq in site.backwards()? {
        let seq = seq?;
        if site.floor_of(seq)? <= site.state.first {
            return Ok(seq);
        }
    }
    Ok(*site.seqs.start())
}

/// That of the change which is the shared record `index`, if it can be read. Blocks.
fn first_record(set: &Set, index: u64) -> Option<Lent> {
    let mut found = None;
    let take = |_, item| {
        if let Item::Change(change) | Item::Carried(change) = item {
            found = records_of(&change).into_iter().next();
        }
        Ok(())
    };
    set.source().each(index..index + 1, take).ok().and(found).map(|(_, record)| record)
}

#[derive(Clone)]
struct Own {
    set: Arc<Set>,
    member: Arc<Member>,
    /// As it was when the segments were examined.
    extent: Extent,
    damaged_log: DamagedLog,
}

impl Target for Own {
    async fn supply(&mut self, healing: &mut Healing<'_>, wanted: &[Wanted]) -> Result<Supplied> {
        Ok(fetch_all(healing, &self.damaged_log, &self.member.name, wanted).await)
    }

    async fn install(&self, patch: Patch) -> Result<bool> {
        let this = self.clone();
        let install = async move {
            let _right = this.member.opening.take().await;
            let _turn = this.set.turns.take().await;
            Arc::clone(&this.set).run(Lane::Bulk, move |_| this.replace(&patch)).await
        };
        self.set.disk().spawn_task(install).await
    }

    fn member(&self) -> &str {
        &self.member.name
    }
}

impl Own {
    /// The caller has the right to open the member, and the set's turn. Blocks.
    fn replace(&self, patch: &Patch) -> Result<bool> {
        let Self { set, member, extent, .. } = self;
        set.check_writable()?;
        if set.roster().get(member.id).is_none() || patch.seq < member.first_needed() {
            return Ok(true);
        }
        let (basis, state) = (member.basis(), member.read().state().clone());
        let has_grown = patch.seq == extent.last && basis.extent.link != extent.link;
        // If the shared journal were lost, only these files would say that a record was dropped.
        let is_known_dropped = |&index: &u64| {
            index < basis.state.first || index >= state.first && basis.state.cuts == state.cuts
        };
        if has_grown || !patch.stand_ins.iter().all(is_known_dropped) {
            return Ok(false);
        }
        let home = set.home(member.id, &member.name);
        let dir = home.journal.entered()?;
        let Installed::Done(sealed) = patch.install(&dir, &home.pins(set.pins.as_ref()))? else {
            return Ok(false);
        };
        let new =
            sealed.map(|it| *it).map(|(header, summary)| (header, home.segment(header), summary));
        let old = member.change().replace(patch.seq, new);
        old.inspect(|segment| segment.close());
        // After a failed sync, a later one may succeed without writing what this one lost.
        dir.sync().inspect_err(|error| member.fail(error.clone())).map(|()| true)
    }
}

//! Keeps a read-only set up to date with what a writer in another process has made durable. All of
//! it blocks. Calls may overlap: each skips what another has done.

use std::sync::Arc;

use cairnlog_base::Result;

use super::laggards::{Laggard, Laggards};
use super::member::{Basis, Rebase};
use super::parts::Set;
use super::replay::{Listed, News, Replay, addresses_of};
use crate::format::set::{Catalogue, MemberId};
use crate::journal::Journal;
use crate::log::Watch;

/// What only a read-only set has.
#[derive(Debug)]
pub(super) struct Following {
    /// Keeps the shared records that members' addresses lead to readable, and on the disk.
    pub(super) watch: Arc<Watch>,
    /// The one member that is wanted.
    pub(super) only: Option<MemberId>,
    pub(super) laggards: Laggards,
}

pub(super) fn catch_up(set: &Set) -> Result<()> {
    let Some(Following { watch, only, laggards }) = &set.following else { return Ok(()) };
    set.check_open()?;
    set.shared.refresh_blocking()?;
    // Before the replay, which then has all changes that it stands for.
    let catalogue = set.source().catalogue()?;
    let replay =
        Replay { source: set.source(), commons: &set.commons, options: &set.options, only: *only };
    let News { changed, removed } = replay.catch_up(&set.roster)?;
    for member in removed {
        member.handle().inspect(Journal::begin_close);
    }
    let is_new = catalogue.cut > set.roster().catalogue.cut;
    let open = if is_new { set.members() } else { changed.into_values().collect() };
    let mut behind = Vec::new();
    for member in open.iter().filter(|member| member.is_loaded()) {
        let mut log = member.change();
        let unneeded = log.trim_behind_readers();
        behind.extend(Laggard::of(member, &log));
        drop((log, unneeded));
        let Some(view) = member.view() else { continue };
        view.status.log_changed.notify();
        view.repin()?;
    }
    if is_new && let Some(catalogue) = laggards.allow(catalogue, behind) {
        rebase(set, &catalogue, *only)?;
        let mut roster = set.roster();
        if catalogue.cut > roster.catalogue.cut {
            watch.acknowledge(catalogue.cut);
            roster.catalogue = catalogue;
        }
        drop(roster);
        set.shared.view().repin()?;
    }
    Ok(())
}

fn rebase(set: &Set, catalogue: &Catalogue, only: Option<MemberId>) -> Result<()> {
    let cut = catalogue.cut;
    let listed = match set.source().listed(catalogue, only) {
        Err(_) if set.roster().catalogue.cut >= cut => return Ok(()),
        listed => listed?,
    };
    for (id, Listed { entry, carried }) in listed {
        let Some(member) = set.roster().get(id).cloned() else { continue };
        let (basis, home) = (Basis::of(entry), set.home(id, &member.name));
        loop {
            let addresses = addresses_of(&basis, carried.iter().map(|(at, change)| (*at, change)));
            let carried =
                addresses.map_err(|flaw| set.source().senseless(catalogue.indexes.start, flaw))?;
            let log = member.read();
            let wanted =
                log.readable_from()..log.addresses().start_after(cut, &carried, log.state().next);
            let (old, is_loaded) = (member.basis().extent, member.is_loaded());
            drop(log);
            let is_due = is_loaded && old.link != basis.extent.link && member.cut() < cut;
            let own = match is_due
                .then(|| home.load(&basis, wanted, old.last, &set.commons.placeholder))
                .transpose()
            {
                Ok(own) => own.map(|(own, _)| own),
                Err(error) if error.damage().is_some() => {
                    // It can serve no more, and must not keep the others back.
                    member.fail(error);
                    member.handle().inspect(Journal::begin_close);
                    Some(basis.log(&set.commons.placeholder))
                }
                Err(error) => return Err(error),
            };
            if member.rebase(Rebase { cut, basis: basis.clone(), carried, own }) {
                break;
            }
        }
    }
    Ok(())
}

//! What all handles on one set share. Each part guards its own state.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use cairnlog_base::internal::{DamageExt, LockFile, Turns, lock};
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};

use super::commits::Commits;
use super::home::Home;
use super::member::Commons;
use super::member::Member;
use super::mover::Pressure;
use super::replay::Source;
use super::roster::Roster;
use super::secondary::Following;
use crate::commit::{Accepted, Claim, InLine, Intake, Offer};
use crate::format::set::{
    Census, Change, Count, Item, Kind, MemberEntry, MemberId, SetId, Transit,
};
use crate::format::time::Time;
use crate::journal::Journal;
use crate::log::{Batch, Frozen, Lookups};
use crate::options::Options;
use crate::segment::Directory;
use crate::status::Status;
use crate::ticket::Ticket;

#[derive(Debug)]
pub(super) struct Set {
    /// Its disk has entered it.
    pub(super) dir: Directory,
    pub(super) absolute_dir: PathBuf,
    pub(super) id: SetId,
    pub(super) shared_size: u64,
    pub(super) options: Options,
    pub(super) status: Status,
    pub(super) shared: Journal,
    /// The lock file in which readers pin members' files. A read-only open may find none.
    pub(super) pins: Option<Arc<LockFile>>,
    pub(super) commons: Commons,
    pub(super) roster: Mutex<Roster>,
    pub(super) commits: Commits,
    pub(super) pressure: Pressure,
    /// The right to change members' directories: for a move, or to let one in or out.
    pub(super) turns: Turns,
    /// Present in a read-only set.
    pub(super) following: Option<Following>,
}

impl Set {
    pub(super) fn disk(&self) -> &Disk {
        &self.dir.disk
    }

    pub(super) fn roster(&self) -> MutexGuard<'_, Roster> {
        lock(&self.roster)
    }

    pub(super) fn members(&self) -> Vec<Arc<Member>> {
        self.roster().members().cloned().collect()
    }

    /// An index of the shared journal, and the members, which have carried out all before that.
    pub(super) fn settled_members(&self) -> (u64, Vec<Arc<Member>>) {
        let next = || self.shared.view().log().state().next;
        // Under the committer's lock, no batch is halfway between the shared log and theirs.
        let next =
            self.shared.writer().map_or_else(|_| next(), |it| it.committer().inspect(|_| next()));
        (next, self.members())
    }

    pub(super) fn source(&self) -> Source<'_> {
        Source(self.shared.view())
    }

    pub(super) fn home(&self, id: MemberId, name: &str) -> Home {
        Home::new(&self.dir, self.id, id, name)
    }

    pub(super) fn transit(&self) -> Result<Option<Transit>> {
        self.source().value(Transit::NAME, Transit::decode)
    }

    pub(super) fn check_open(&self) -> Result<()> {
        let closed = |message| Err(Error::new(ErrorKind::Closed, message));
        match (self.disk().is_inherited(), self.status.is_open()) {
            (true, _) => closed("the set was opened before this process was forked"),
            (_, false) => closed("the set is closed"),
            _ => Ok(()),
        }
    }

    pub(super) fn check_writable(&self) -> Result<()> {
        self.check_open()?;
        match self.options.read_only {
            true => Err(Error::new(ErrorKind::ReadOnly, "the set is open read-only")),
            false => self.status.check_sound(),
        }
    }

    pub(super) fn no_member(&self, name: &str) -> Error {
        Error::new(
            ErrorKind::NotFound,
            format!("the set in {} has no member {name:?}", self.dir.path.display()),
        )
    }

    pub(super) fn name_is_taken(&self, name: &str) -> Error {
        let message =
            format!("the set in {} has a member {name:?} already", self.dir.path.display());
        Error::new(ErrorKind::AlreadyExists, message)
    }

    /// Runs blocking `work` on a thread of the library's.
    pub(super) async fn run<T: Send + 'static>(
        self: &Arc<Self>,
        lane: Lane,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> T {
        let this = Arc::clone(self);
        self.disk().run(lane, move || work(&this)).await
    }

    /// Offers the shared journal a batch of the set's own. `accepted` hears the index of its first
    /// record, under the committer's lock.
    pub(super) fn offer(
        &self,
        intake: &mut Intake<'_>,
        batch: &Frozen,
        claim: Claim,
        accepted: impl FnOnce(Ticket, u64),
    ) -> Result<Offer> {
        let offer =
            self.shared.writer()?.offer(intake, batch, Some(claim), &mut Lookups::default())?;
        if let Offer::Accepted(ticket, indexes) = &offer {
            accepted(*ticket, indexes.start);
        }
        Ok(offer)
    }

    /// Hands the shared journal what `offer` does, ahead of all members' submits, which may be
    /// waiting for it. Only a task of the library's may call this.
    pub(super) async fn submit_ahead(
        &self,
        offer: impl FnMut(&mut Intake<'_>) -> Result<Offer>,
    ) -> Result<Accepted> {
        let place = InLine::reserve_ahead(self.shared.writer()?.committer()).await;
        // Nothing, if the batch needs a position to be looked up.
        let has_positions = || Damage::new(self.shared.dir(), 0, "its records have positions");
        Ok(place.submit(offer).await?.ok_or_else(has_positions)?)
    }

    /// The same for `batch`. Returns the indexes of its records once it is durable.
    pub(super) async fn write_ahead(&self, batch: Batch, claim: Claim) -> Result<Range<u64>> {
        let batch = batch.freeze(usize::MAX)?;
        let accepted =
            self.submit_ahead(|intake| self.offer(intake, &batch, claim, |_, _| ())).await?;
        accepted.durable().await.map(|()| accepted.indexes())
    }

    /// Writes `batch` durably, followed by a census.
    pub(super) async fn write_with_census(&self, batch: Batch, claim: Claim) -> Result<()> {
        // Counted under the committer's lock, so that it is true of its own place.
        let offer = |intake: &mut Intake<'_>| {
            let (mut batch, roster) = (batch.clone(), self.roster());
            let counts = roster.members().map(|member| member.count());
            let len = Change::OVERHEAD + roster.len() * size_of::<Count>();
            batch.push_item(len, Time::CLOCK, |out| Census::put(out, roster.next_id(), counts));
            drop(roster);
            self.offer(intake, &batch.freeze(usize::MAX)?, claim, |_, _| ())
        };
        self.submit_ahead(offer).await?.durable().await
    }
}

/// Adds a member's entry to `batch`.
pub(super) fn push_entry(batch: &mut Batch, kind: Kind, entry: &MemberEntry) {
    batch.push_item(0, Time::CLOCK, |out| Item::put_entry(out, kind, entry));
}

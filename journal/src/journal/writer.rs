//! A writable journal: the log on one side of the seam, and its committer on the other.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, OnceLock, Weak};

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use futures_lite::FutureExt;

use super::Guest;
use super::need::need;
use crate::commit::{
    self, Accepted, Capture, Claim, Client, Committer, InLine, Intake, Lead, Obstacle, Offer,
    Submitted,
};
use crate::format::time::Time;
use crate::format::{Place, Salt, Seq};
use crate::limits::MAX_ENCODED_BATCH_BYTES;
use crate::log::{Frozen, Lookups, check_size};
use crate::read::{self, View};
use crate::segment::{Maker, Pins, Segment};
use crate::ticket::Ticket;

#[derive(Debug)]
pub(crate) struct Writer {
    view: Arc<View>,
    committer: Arc<Committer>,
    /// Whether a batch is on its way that only saves rises of the commit index and of holds.
    is_saving: AtomicBool,
    /// Present if this is a set's shared journal.
    guest: OnceLock<Weak<dyn Guest>>,
}

impl Writer {
    /// Blocks.
    pub(super) fn start(
        view: &Arc<View>,
        pins: Arc<Pins>,
        state: commit::State,
    ) -> Result<Arc<Self>> {
        let (dir, options, status) = (view.dir.clone(), view.options.clone(), view.status.clone());
        let writer = Arc::<Self>::new_cyclic(|client| {
            let committer = Committer::new(dir, options, status, pins, client.clone(), state);
            Self {
                view: Arc::clone(view),
                committer,
                is_saving: false.into(),
                guest: OnceLock::new(),
            }
        });
        writer.committer.start().map(|()| writer)
    }

    pub(crate) fn committer(&self) -> &Arc<Committer> {
        &self.committer
    }

    /// Has `guest` hear from now on all that the log hears from its committer.
    pub(crate) fn admit(&self, guest: Weak<dyn Guest>) {
        self.guest.get_or_init(|| guest);
    }

    fn guest(&self) -> Option<Arc<dyn Guest>> {
        self.guest.get()?.upgrade()
    }

    pub(super) async fn submit(&self, batch: &Frozen, lead: Lead) -> Result<Accepted> {
        let offer =
            |intake: &mut Intake<'_>| self.offer(intake, batch, None, &mut Lookups::default());
        match commit::submit(&self.committer, lead, offer)? {
            Submitted::Accepted(accepted) => Ok(accepted),
            Submitted::InLine(place) => Box::pin(self.submit_from(&place, batch)).await,
        }
    }

    /// Hands over a batch ahead of all that wait. Only a task of the library's may call this.
    pub(super) async fn submit_ahead(&self, batch: &Frozen) -> Result<Accepted> {
        self.submit_from(&InLine::reserve_ahead(&self.committer).await, batch).await
    }

    pub(super) async fn submit_from(&self, place: &InLine, batch: &Frozen) -> Result<Accepted> {
        let mut lookups = Lookups::default();
        loop {
            match place.submit(|intake| self.offer(intake, batch, None, &mut lookups)).await? {
                Some(accepted) => return Ok(accepted),
                None => place.during(look_up(&self.view, &mut lookups)).await?,
            }
        }
    }

    /// Checks a batch, has the committer make room for it, and then carries it out. No I/O.
    /// A `claim` overrules the one that the batch would have.
    pub(crate) fn offer(
        &self,
        intake: &mut Intake<'_>,
        batch: &Frozen,
        claim: Option<Claim>,
        lookups: &mut Lookups,
    ) -> Result<Offer> {
        let View { dir, options, .. } = &*self.view;
        if !intake.has_room(batch.encoded.len()) {
            return Ok(Offer::Blocked(Obstacle::FullQueue));
        }
        let mut log = self.view.change();
        let Some(mut batch) = log.resolve(batch, lookups, Time::of(dir.disk.clock()))? else {
            return Ok(Offer::Withheld);
        };
        log.add_unsaved(&mut batch);
        let indexes = batch.indexes();
        if batch.ops.is_empty() {
            return Ok(Offer::Accepted(intake.last_ticket(), indexes));
        }
        let need = need(&log, &batch, claim, options);
        check_size(need.bytes, MAX_ENCODED_BATCH_BYTES)?;
        let new_segment = |header| Segment::new(dir, header, Maker::ThisWriter);
        let roll = |end| log.roll(end, Salt(dir.disk.random()), new_segment);
        if let Some(obstacle) = intake.make_way(need, roll)? {
            return Ok(Offer::Blocked(obstacle));
        }
        let write = |ticket, frame: &mut _, offset| log.accept(batch, ticket, frame, offset);
        let ticket = intake.accept(need.bytes, indexes.end, || dir.disk.now(), write);
        Ok(Offer::Accepted(ticket, indexes))
    }

    /// Makes all durable and stops the committer, once the journal has begun to close.
    pub(super) async fn finish(&self) -> Result<()> {
        let save = async { self.submit_ahead(&Frozen::default()).await.is_ok() };
        // After a panic the journal has failed, and must still let go of its files.
        let is_saved = AssertUnwindSafe(save).catch_unwind().await.unwrap_or(false);
        let view = Arc::clone(&self.view);
        let footer = is_saved.then_some(move || view.log().footer());
        let shut_down = AssertUnwindSafe(commit::shut_down(&self.committer, footer));
        shut_down.catch_unwind().await.unwrap_or(Ok(()))
    }
}

/// Reads the record that a batch needs.
pub(crate) async fn look_up(view: &Arc<View>, lookups: &mut Lookups) -> Result<()> {
    let (on, index) = (Arc::clone(view), lookups.wanted());
    let stamp = view.disk().run(Lane::Read, move || read::stamp_of(&on, index));
    stamp.await.map(|stamp| lookups.supply(stamp))
}

impl Client for Writer {
    fn durable(&self, ticket: Ticket, place: Place) {
        self.view.change().durable(ticket, place);
        self.guest().inspect(|guest| guest.durable(ticket));
    }

    fn announce(&self) {
        self.guest().inspect(|guest| guest.announce());
    }

    fn sealed(&self, seq: Seq) {
        self.view.change().sealed(seq);
    }

    fn capture(&self, whole: bool) -> Option<Capture> {
        super::second_copy::capture(&self.view, self.guest().as_deref(), whole)
    }

    fn tick(self: Arc<Self>, idle: Option<Ticket>) -> bool {
        let guest_wants_tick = self.guest().is_some_and(Guest::tick);
        let mut log = self.view.change();
        // An idle journal leaves the shared memory to busy ones.
        let is_empty = idle.is_some_and(|durable| log.drop_cache(durable));
        let has_unsaved = log.has_unsaved();
        drop(log);
        if has_unsaved && !self.is_saving.swap(true, SeqCst) {
            drop(self.view.disk().clone().spawn_task(async move {
                // If it is refused they stay unsaved, and the next tick tries again.
                _ = self.submit(&Frozen::default(), Lead::Library).await;
                self.is_saving.store(false, SeqCst);
            }));
        }
        has_unsaved || !is_empty || guest_wants_tick
    }
}

//! The way of members' batches into the shared journal.
//!
//! Each is checked and numbered by its own log, and all together become one batch of the shared
//! journal's. Both happen under the committer's lock, and the logs change only if it is accepted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::slice::from_ref;
use std::sync::PoisonError;
use std::sync::{Arc, RwLockWriteGuard};

use cairnlog_base::{ErrorKind, Result};
use cairnlog_disk::internal::prefetch;

use super::changes;
use super::parts::Set;
use super::tenant::Tenant;
use crate::commit;
use crate::commit::{Accepted, Claim, Committer, InLine, Intake, Lead, Obstacle, Offer, Submitted};
use crate::format::op::Op;
use crate::format::time::Time;
use crate::journal::{claim_of, look_up};
use crate::limits::MAX_ENCODED_BATCH_BYTES;
use crate::log::State;
use crate::log::{Batch, Frozen, Lookups, Resolved, check_size};
use crate::read::Contents;
use crate::ticket::Ticket;

/// How many shares ahead a member's memory is asked for. With many members, that of each has left
/// the processor's cache since its last batch.
const PREFETCH: usize = 6;

/// One member's part of an atomic write.
#[derive(Clone, Copy)]
pub(super) struct Share<'a> {
    pub(super) tenant: &'a Tenant,
    pub(super) batch: &'a Frozen,
}

/// Who submits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sender {
    Application,
    /// It has excluded the member's other submits.
    Installer,
    /// It saves the last changes of a member that is closing.
    Closer,
}

/// What a batch has been withheld for.
#[derive(Clone, Copy, Debug)]
enum Wait {
    /// With the number of the share.
    Lookup(usize),
    Install(usize),
    Mover(Claim),
}

pub(super) struct Submission<'a> {
    set: &'a Set,
    shares: &'a [Share<'a>],
    sender: Sender,
    /// By the number of the share.
    lookups: BTreeMap<usize, Lookups>,
    wait: Option<Wait>,
    /// Whether it goes ahead although the mover is behind.
    overrules_mover: bool,
    /// Whether any of the members has readers to wake.
    is_watched: bool,
    /// Those of each share, if there are several.
    indexes: Vec<Range<u64>>,
}

impl<'a> Submission<'a> {
    /// No two `shares` may be of one member.
    pub(super) fn new(set: &'a Set, shares: &'a [Share<'a>], sender: Sender) -> Self {
        let (lookups, wait, is_watched, indexes) = Default::default();
        Self {
            set,
            shares,
            sender,
            lookups,
            wait,
            overrules_mover: sender == Sender::Closer,
            is_watched,
            indexes,
        }
    }

    /// The indexes of each share, once [`submit`](Self::submit) has given `accepted`.
    pub(super) fn into_indexes(self, accepted: &Accepted) -> Vec<Range<u64>> {
        if self.shares.len() == 1 { vec![accepted.indexes()] } else { self.indexes }
    }

    pub(super) async fn submit(&mut self, lead: Lead) -> Result<Accepted> {
        let committer = self.set.shared.writer()?.committer();
        let accepted = match commit::submit(committer, lead, |intake| self.offer(intake))? {
            Submitted::Accepted(accepted) => accepted,
            Submitted::InLine(place) => Box::pin(self.submit_from(committer, place)).await?,
        };
        let watched =
            self.shares.iter().filter(|share| self.is_watched && share.tenant.status.is_watched());
        watched.for_each(|share| share.tenant.status.log_changed.notify());
        self.set.pressure.announce();
        Ok(accepted)
    }

    async fn submit_from(
        &mut self,
        committer: &Arc<Committer>,
        mut place: InLine,
    ) -> Result<Accepted> {
        self.shares.iter().try_for_each(|share| self.check(share.tenant))?;
        let (mut may_drain, mut first_asked) = (true, None);
        loop {
            match place.submit(|intake| self.offer(intake)).await {
                Ok(Some(accepted)) => return Ok(accepted),
                Ok(None) => {}
                // What members have dropped may still take room in the shared journal.
                Err(error)
                    if error.kind() == ErrorKind::DiskFull
                        && may_drain
                        && self.set.pressure.ask_for_drain() =>
                {
                    may_drain = false;
                    continue;
                }
                Err(error) => return Err(error),
            }
            match self.wait.take().expect("a batch is withheld for a reason") {
                Wait::Lookup(share) => {
                    let lookups = self.lookups.entry(share).or_default();
                    place.during(look_up(&self.shares[share].tenant.view, lookups)).await?;
                }
                Wait::Install(share) => {
                    // The other members must not wait too.
                    drop(place);
                    self.shares[share].tenant.installed().await;
                    place = InLine::new(committer);
                }
                Wait::Mover(claim) => {
                    let relieved =
                        self.set.pressure.relieved(claim, &mut first_asked, &self.set.status);
                    match place.during(relieved).await {
                        Err(error) if claim == Claim::Records => return Err(error),
                        // Whatever keeps the mover back, compaction may end it.
                        outcome => self.overrules_mover = outcome.is_err(),
                    }
                }
            }
        }
    }

    fn check(&self, tenant: &Tenant) -> Result<()> {
        let status = &tenant.status;
        if self.sender == Sender::Application { status.check() } else { status.check_sound() }
    }

    fn withhold(&mut self, wait: Wait) -> Result<Offer> {
        self.wait = Some(wait);
        Ok(Offer::Withheld)
    }

    /// Checks each batch, offers all as one, and then carries them out. No I/O.
    fn offer(&mut self, intake: &mut Intake<'_>) -> Result<Offer> {
        let (shares, now) = (self.shares, Time::of(self.set.disk().clock()));
        if !intake.has_room(shares.iter().map(|share| share.batch.encoded.len()).sum()) {
            return Ok(Offer::Blocked(Obstacle::FullQueue));
        }
        let (mut logs, mut claim, mut len) =
            (Vec::with_capacity(shares.len()), Claim::Compaction, 0);
        for (number, &Share { tenant, batch }) in shares.iter().enumerate() {
            prefetch_after(&shares[number..]);
            let mut log = tenant.log.write().unwrap_or_else(PoisonError::into_inner);
            self.check(tenant)?;
            if tenant.is_installing() && self.sender != Sender::Installer {
                return self.withhold(Wait::Install(number));
            }
            let checked = match log
                .plain_append(batch, now)
                .filter(|_| batch.encoded.len() <= changes::PIECE)
            {
                Some((append, None)) => Checked::Plain([(append, &batch.encoded[..])]),
                Some((append, Some(commit))) => {
                    Checked::Committing([(append, &batch.encoded[..]), (commit, &[])])
                }
                None => match self.resolve(number, &mut log, now)? {
                    Some(resolved) => Checked::Other(resolved),
                    None => return self.withhold(Wait::Lookup(number)),
                },
            };
            (claim, len) = (claim.min(checked.claim(log.state())), len + checked.len());
            logs.push((log, checked));
        }
        if len > 0 && !self.overrules_mover && self.set.pressure.holds_up(claim) {
            return self.withhold(Wait::Mover(claim));
        }
        check_size(len, MAX_ENCODED_BATCH_BYTES)?;
        let mut shared = Batch::with_capacity(1, len);
        for (number, (share, (log, checked))) in shares.iter().zip(&logs).enumerate() {
            if let Some(coming) = shares.get(number + PREFETCH) {
                prefetch(&coming.batch.encoded[..coming.batch.encoded.len().min(512)]);
            }
            match checked {
                Checked::Plain(ops) => changes::encode(&mut shared, share.tenant.id, log, now, ops),
                Checked::Committing(ops) => {
                    changes::encode(&mut shared, share.tenant.id, log, now, ops)
                }
                Checked::Other(batch) => {
                    changes::encode(&mut shared, share.tenant.id, log, now, &batch.ops)
                }
            }
        }
        let (set, mut indexes) = (self.set, logs.iter().map(|(_, checked)| checked.indexes()));
        if shares.len() > 1 {
            self.indexes = indexes.clone().collect();
        }
        let indexes = indexes.next().unwrap_or_default();
        let carry_out = |ticket, index| self.carry_out(logs, ticket, index);
        Ok(match set.offer(intake, &shared.freeze(usize::MAX)?, claim, carry_out)? {
            Offer::Accepted(ticket, _) => Offer::Accepted(ticket, indexes),
            blocked => blocked,
        })
    }

    /// Nothing, if a record must be looked up first.
    fn resolve(
        &mut self,
        share: usize,
        log: &mut Contents,
        now: Time,
    ) -> Result<Option<Box<Resolved>>> {
        let mut lookups = self.lookups.remove(&share).unwrap_or_default();
        let resolved = log.resolve(self.shares[share].batch, &mut lookups, now)?;
        if !lookups.is_unused() {
            self.lookups.insert(share, lookups);
        }
        let Some(mut batch) = resolved.map(Box::new) else { return Ok(None) };
        log.add_unsaved(&mut batch);
        changes::split(&mut batch.ops, log.state());
        Ok(Some(batch))
    }

    /// Changes the logs, whose changes are the shared records from `index` on.
    fn carry_out(
        &mut self,
        logs: Vec<(RwLockWriteGuard<'_, Contents>, Checked<'_>)>,
        ticket: Ticket,
        mut index: u64,
    ) {
        let mut logs = logs.into_iter();
        for (number, Share { tenant, .. }) in self.shares.iter().enumerate() {
            prefetch_after(&self.shares[number..]);
            if let Some((coming, _)) = logs.as_slice().get(PREFETCH / 2) {
                coming.prefetch_ends();
            }
            let (mut log, checked) = logs.next().expect("each share has its log");
            match checked {
                Checked::Plain(ops) => changes::accept(&mut log, &ops, &mut index),
                Checked::Committing(ops) => changes::accept(&mut log, &ops, &mut index),
                Checked::Other(batch) if batch.ops.is_empty() => continue,
                Checked::Other(batch) => {
                    // While it shares the values, changing one would copy all.
                    drop(batch.state);
                    changes::accept(&mut log, &batch.ops, &mut index);
                    if batch.ops.iter().any(|(op, _)| {
                        matches!(op, Op::Compact { .. } | Op::Cut { .. } | Op::Reset { .. })
                    }) {
                        self.set.pressure.note_dropped(tenant.id, log.trim_compacted());
                    }
                }
            }
            log.end_batch(ticket);
            if tenant.status.is_watched() {
                self.set.commits.wake_after(ticket, &tenant.status);
                self.is_watched = true;
            }
        }
    }
}

/// Asks for what later `shares` will need, one step for each pointer on the way there.
#[inline]
fn prefetch_after(shares: &[Share<'_>]) {
    if let Some(Share { tenant, batch }) = shares.get(PREFETCH) {
        prefetch(from_ref(&*tenant.log));
        prefetch(from_ref(&*tenant.status));
        prefetch(batch.requests.get(..1).unwrap_or_default());
    }
    if let Some(&Share { tenant, .. }) = shares.get(2 * PREFETCH) {
        prefetch(from_ref(tenant));
    }
}

/// A share that its log admits.
enum Checked<'a> {
    Plain([(Op, &'a [u8]); 1]),
    /// An append, and then a commit.
    Committing([(Op, &'a [u8]); 2]),
    Other(Box<Resolved>),
}

impl Checked<'_> {
    /// For a log that is in the state `before`. One that does nothing weakens no other's claim.
    fn claim(&self, before: &State) -> Claim {
        match self {
            Self::Plain(_) | Self::Committing(_) => Claim::Records,
            Self::Other(batch) if batch.ops.is_empty() => Claim::Compaction,
            Self::Other(batch) => claim_of(before, batch),
        }
    }

    /// What it takes in the shared journal.
    fn len(&self) -> usize {
        match self {
            Self::Plain(ops) => changes::len(ops),
            Self::Committing(ops) => changes::len(ops),
            Self::Other(batch) => changes::each(&batch.ops).map(changes::len).sum(),
        }
    }

    fn indexes(&self) -> Range<u64> {
        match self {
            Self::Plain([(append, _)]) | Self::Committing([(append, _), _]) => {
                append.appended().unwrap_or_default()
            }
            Self::Other(batch) => batch.indexes(),
        }
    }
}

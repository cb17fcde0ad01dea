//! The way of members' batches into the shared journal.
//!
//! Each is checked and numbered by its own log, and all together become one batch of the shared
//! journal's. Both happen under the committer's lock, and the logs change only if it is accepted.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, RwLockWriteGuard};

use cairnlog_base::{ErrorKind, Result};

use super::changes;
use super::parts::Set;
use super::tenant::Tenant;
use crate::commit;
use crate::commit::{Accepted, Claim, Committer, InLine, Intake, Lead, Obstacle, Offer, Submitted};
use crate::format::op::Op;
use crate::journal::{claim_of, look_up};
use crate::limits::MAX_ENCODED_BATCH_BYTES;
use crate::log::{Batch, Frozen, Lookups, Resolved, SharedAt, check_size};
use crate::read::Contents;
use crate::ticket::Ticket;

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
    /// Those of each share, if there are several.
    indexes: Vec<Range<u64>>,
}

impl<'a> Submission<'a> {
    /// No two `shares` may be of one member.
    pub(super) fn new(set: &'a Set, shares: &'a [Share<'a>], sender: Sender) -> Self {
        let (lookups, wait, indexes) = Default::default();
        Self {
            set,
            shares,
            sender,
            lookups,
            wait,
            overrules_mover: sender == Sender::Closer,
            indexes,
        }
    }

    /// The indexes of each share, once [`submit`](Self::submit) has given `accepted`.
    pub(super) fn into_indexes(self, accepted: &Accepted) -> Vec<Range<u64>> {
        if self.shares.len() == 1 { vec![accepted.indexes()] } else { self.indexes }
    }

    pub(super) async fn submit(&mut self, lead: Lead) -> Result<Accepted> {
        let committer = self.set.shared.writer()?.committer();
        self.check_members()?;
        let accepted = match commit::submit(committer, lead, |intake| self.offer(intake))? {
            Submitted::Accepted(accepted) => accepted,
            Submitted::InLine(place) => Box::pin(self.submit_from(committer, place)).await?,
        };
        self.shares.iter().for_each(|share| share.tenant.view.status.log_changed.notify());
        self.set.pressure.announce();
        Ok(accepted)
    }

    async fn submit_from(
        &mut self,
        committer: &Arc<Committer>,
        mut place: InLine,
    ) -> Result<Accepted> {
        let mut may_drain = true;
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
                    match place.during(self.set.pressure.relieved(claim, &self.set.status)).await {
                        Err(error) if claim == Claim::Records => return Err(error),
                        // Whatever keeps the mover back, compaction may end it.
                        outcome => self.overrules_mover = outcome.is_err(),
                    }
                }
            }
        }
    }

    fn check_members(&self) -> Result<()> {
        self.shares.iter().try_for_each(|share| self.check(share.tenant))
    }

    fn check(&self, tenant: &Tenant) -> Result<()> {
        let status = &tenant.view.status;
        if self.sender == Sender::Application { status.check() } else { status.check_sound() }
    }

    fn withhold(&mut self, wait: Wait) -> Result<Offer> {
        self.wait = Some(wait);
        Ok(Offer::Withheld)
    }

    /// Checks each batch, offers all as one, and then carries them out. No I/O.
    fn offer(&mut self, intake: &mut Intake<'_>) -> Result<Offer> {
        let shares = self.shares;
        if !intake.has_room(shares.iter().map(|share| share.batch.encoded.len()).sum()) {
            return Ok(Offer::Blocked(Obstacle::FullQueue));
        }
        let (mut checked, mut claim, mut len) =
            (Vec::with_capacity(shares.len()), Claim::Compaction, 0);
        for (number, &Share { tenant, batch }) in shares.iter().enumerate() {
            let mut log = tenant.view.change();
            self.check(tenant)?;
            if tenant.is_installing() && self.sender != Sender::Installer {
                return self.withhold(Wait::Install(number));
            }
            let mut fresh = Lookups::default();
            let Some(mut batch) =
                log.resolve(batch, self.lookups.get_mut(&number).unwrap_or(&mut fresh))?
            else {
                self.lookups.entry(number).or_insert(fresh);
                return self.withhold(Wait::Lookup(number));
            };
            log.add_unsaved(&mut batch);
            if !batch.ops.is_empty() {
                claim = claim.min(claim_of(log.state(), &batch));
            }
            changes::split(&mut batch.ops, log.state());
            len += changes::each(&batch.ops).map(changes::len).sum::<usize>();
            checked.push((log, batch));
        }
        if len > 0 && !self.overrules_mover && self.set.pressure.holds_up(claim) {
            return self.withhold(Wait::Mover(claim));
        }
        let mut shared = Batch::with_capacity(0, len);
        check_size(len, MAX_ENCODED_BATCH_BYTES)?;
        for (share, (log, batch)) in shares.iter().zip(&checked) {
            changes::encode(&mut shared, &share.tenant.member, log.state(), &batch.ops);
        }
        let carry_out = |ticket, index| self.carry_out(&mut checked, ticket, index);
        let ticket = match self.set.offer(intake, &shared.freeze(usize::MAX)?, claim, carry_out)? {
            Offer::Accepted(ticket, _) => ticket,
            blocked => return Ok(blocked),
        };
        let mut indexes = checked.iter().map(|(_, batch)| batch.indexes());
        if shares.len() > 1 {
            self.indexes = indexes.clone().collect();
        }
        Ok(Offer::Accepted(ticket, indexes.next().unwrap_or_default()))
    }

    /// Changes the logs, whose changes are the shared records from `index` on.
    fn carry_out(
        &self,
        checked: &mut [(RwLockWriteGuard<'_, Contents>, Resolved)],
        ticket: Ticket,
        mut index: u64,
    ) {
        for (Share { tenant, .. }, (log, batch)) in self.shares.iter().zip(&mut *checked) {
            for change in changes::each(&batch.ops) {
                log.accept_change(
                    change,
                    SharedAt { index, len: changes::len(change) as u32, is_carried: false },
                );
                tenant.member.count_change();
                index += 1;
            }
            if batch
                .ops
                .iter()
                .any(|(op, _)| matches!(op, Op::Compact { .. } | Op::Cut { .. } | Op::Reset { .. }))
            {
                self.set.pressure.note_dropped(tenant.member.id, log.trim_compacted());
            }
            if !batch.ops.is_empty() {
                log.end_batch(ticket);
            }
        }
        let changed =
            self.shares.iter().zip(&*checked).filter(|(_, (_, batch))| !batch.ops.is_empty());
        self.set.commits.queue(ticket, changed.map(|(share, _)| &share.tenant.view));
    }
}

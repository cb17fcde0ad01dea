//! Installing a received snapshot, and bringing the log into step with it, as one step.
//!
//! The journal first makes an intent durable, which holds the whole batch. Then the snapshot is
//! renamed into place, and then the intent is carried out. An open that finds an intent carries it
//! out if the snapshot arrived, and otherwise cancels it.

use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::internal::tagged::{self, Invalid, REQUIRED};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::internal::{InstallGuard, JournalExt, go_on_from};
use cairnlog_snapshot::internal::{CoversExt, ReceivedExt, SnapshotsExt};

use crate::inventory::starts_after;
use crate::tidy::{self, Floor, set_compaction_floor};
use crate::turn::Turn;
use crate::{
    Base, Batch, Covers, Digest, Error, ErrorKind, Journal, PersistOutcome, Persisted, Received,
    Result, Snapshot, SnapshotId, SnapshotInfo, Store, Visibility,
};

const INSTALL: u16 = REQUIRED | 1;
/// How long the second half of an install waits out a shortage, while all other submits wait too.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(100);

/// Whether the log's record at a snapshot's index is the one that the snapshot was taken over.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LogMatch {
    /// It is, if it has the snapshot's term.
    #[default]
    ByTerm,
    /// It is, if the log has a record there.
    Matches,
    /// It is not, unless it is committed.
    Differs,
}

/// What an install came to.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Installed {
    /// The latest snapshot, which is durable.
    pub snapshot: Snapshot,
    /// Whether that is the one which was handed in. If not, only the batch was carried out.
    pub outcome: PersistOutcome,
    /// Whether the log was dropped, to go on after the snapshot.
    pub log_reset: bool,
}

impl Store {
    /// Makes `received` the latest snapshot, brings the log into step with it and carries out
    /// `batch`, all durably and as one step, crash or not. Other submits wait meanwhile.
    ///
    /// The log is kept if it has the snapshot's record, and is otherwise reset to go on after it.
    /// The commit index rises to the snapshot's index, and named values stay. What
    /// [`recover`](Self::recover) gave dies, so recover again. Once the future has been polled,
    /// the install goes on even if it is dropped.
    pub async fn install(&self, received: Received, batch: Batch) -> Result<Installed> {
        self.install_judged(received, LogMatch::ByTerm, batch).await
    }

    /// The blocking twin of [`install`](Self::install).
    pub fn install_blocking(&self, received: Received, batch: Batch) -> Result<Installed> {
        self.block_on(self.install(received, batch))
    }

    /// Like [`install`](Self::install), for a Raft library whose log ids hold more than a term.
    pub async fn install_judged(
        &self,
        received: Received,
        judged: LogMatch,
        batch: Batch,
    ) -> Result<Installed> {
        if !received.belongs_to(&self.parts.snapshots) {
            return Err(Error::new(
                ErrorKind::InvalidInput,
                "another store received this snapshot",
            ));
        }
        self.parts.check_has_state()?;
        let step =
            move |turn: Arc<Turn>| async move { install(&turn, received, judged, batch).await };
        Turn::change(&self.parts, step).await
    }

    /// The blocking twin of [`install_judged`](Self::install_judged).
    pub fn install_judged_blocking(
        &self,
        received: Received,
        judged: LogMatch,
        batch: Batch,
    ) -> Result<Installed> {
        self.block_on(self.install_judged(received, judged, batch))
    }
}

/// What the journal keeps beside the batch.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Intent {
    id: SnapshotId,
    hash: Digest,
    log_reset: bool,
}

impl Intent {
    fn encode(self) -> Vec<u8> {
        let mut out = Vec::new();
        let body = [&self.hash.as_bytes()[..], self.id.to_string().as_bytes()].concat();
        tagged::put(&mut out, INSTALL, &[self.log_reset.into()], &body);
        out
    }

    pub(crate) fn read(note: &[u8]) -> Result<Self> {
        Self::decode(note).map_err(|invalid| {
            let message = format!("cannot read the journal's unfinished install: {invalid}");
            Error::new(ErrorKind::Unsupported, message)
        })
    }

    /// A manifest that has rotted since does not undo the rename.
    pub(crate) fn is_for(self, info: &SnapshotInfo) -> bool {
        info.id() == self.id && info.hash().is_none_or(|hash| hash == self.hash)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Invalid> {
        let mut intent = None;
        for field in tagged::fields(bytes) {
            let mut field = field?;
            if field.tag != INSTALL {
                field.skip()?;
                continue;
            }
            let log_reset = field.number()? != 0;
            let (hash, id) = field.body.split_first_chunk::<32>().ok_or(Invalid::Malformed)?;
            let id = str::from_utf8(id).ok().and_then(|id| id.parse().ok());
            intent = id.map(|id| Self { id, hash: Digest::from(*hash), log_reset });
        }
        intent.ok_or(Invalid::Malformed)
    }
}

/// Whether the log can stay beneath a snapshot that covers `covers`. `term` is that of the log's
/// record there.
fn keeps_log(journal: &Journal, covers: &Covers, term: Option<u64>, judged: LogMatch) -> bool {
    let (log, index) = (journal.showing(Visibility::Accepted), covers.index());
    log.commit_index() >= Some(index)
        || (starts_after(journal, index) && !log.indexes().is_empty())
        || match judged {
            LogMatch::ByTerm => term == Some(covers.term()),
            LogMatch::Matches => term.is_some(),
            LogMatch::Differs => false,
        }
}

/// The whole of an install, in order.
async fn install(
    turn: &Turn,
    received: Received,
    judged: LogMatch,
    batch: Batch,
) -> Result<Installed> {
    let (id, covers) = (received.id(), received.covers().clone());
    if turn.snapshots.outcome_for(id) != PersistOutcome::New {
        // Not published, since damage found just now would let it in with the log out of step.
        let Persisted { snapshot, outcome, .. } = received.yield_to_held().await?;
        turn.write(batch).await?;
        return Ok(Installed { snapshot, outcome, log_reset: false });
    }
    // Otherwise an open could take the damaged one for the new one.
    if turn.inventory().damaged().any(|damaged| damaged.id == id) {
        turn.snapshots.quarantine(id).await?;
    }
    let guard = turn.life.unless_stopped(turn.journal.guard_install()).await?;
    let log = turn.journal.showing(Visibility::Accepted);
    let term = turn.disk().run(Lane::Read, move || log.try_term(id.index())).await?;
    let log_reset = !keeps_log(&turn.journal, &covers, term, judged);
    let base = Base::new(id.index(), id.term()).with_position(covers.position());
    let in_step = match (log_reset, starts_after(&turn.journal, base.index)) {
        (true, _) => Batch::new().reset(base),
        (false, true) => go_on_from(base.index, base.term),
        (false, false) => Batch::new().commit_through(base.index),
    };
    let intent = Intent { id, hash: received.hash(), log_reset };
    // The batch may compact as far as the snapshots will allow once this one is among them.
    let needed = turn.inventory().first_needed();
    let floor = if !log_reset && needed > 0 { needed } else { base.index.saturating_add(1) };
    set_compaction_floor(turn, Floor::At(floor));
    let announced = guard.announce(&intent.encode(), in_step.then(batch)).await;
    set_compaction_floor(turn, Floor::Snapshots);
    announced?;
    turn.life.begin_generation();
    let published = received.publish().await;
    turn.share_failure();
    conclude(turn, &guard, intent, published.is_ok(), Some(PATIENCE)).await?;
    drop(guard);
    let Persisted { snapshot, outcome, .. } = published?;
    tracing::info!(dir = %turn.dir.display(), snapshot = %id, log_reset, "installed a snapshot");
    tidy::after_snapshot(turn, snapshot.id(), None).await;
    Ok(Installed { snapshot, outcome, log_reset })
}

/// Carries out or cancels the intent. If that fails only a reopen can, so the store stops.
/// A refusal, as for a shortage, is waited out for `patience`. An open has none, and just returns it.
async fn conclude(
    turn: &Turn,
    guard: &InstallGuard,
    intent: Intent,
    arrived: bool,
    patience: Option<Duration>,
) -> Result<()> {
    let deadline = patience.map(|patience| turn.disk().now() + patience);
    let concluded = loop {
        let tried = if arrived { guard.fulfil().await } else { guard.cancel().await };
        let may_pass = |error: &Error| error.shortage().is_some() || error.kind() == ErrorKind::Io;
        match (tried.as_ref().is_err_and(may_pass) && turn.check_writable().is_ok(), deadline) {
            (true, None) => return tried,
            (true, Some(deadline)) if turn.disk().now() < deadline => {
                turn.disk().delay(RETRY).await
            }
            _ => break tried,
        }
    };
    if let Err(error) = concluded {
        turn.journal.fail(error.clone());
        let what = format!(
            "whether snapshot {} is installed is unknown until the store is reopened",
            intent.id
        );
        return Err(error.wrap(ErrorKind::OutcomeUnknown, what));
    }
    if arrived && intent.log_reset {
        turn.snapshots.retire(|older| older < intent.id);
    }
    Ok(())
}

/// Ends an install that a crash interrupted. The snapshots' directory must have been synced.
pub(crate) async fn settle_intent(turn: &Turn) -> Result<()> {
    let Some(note) = turn.journal.intent()? else { return Ok(()) };
    let intent = Intent::read(&note)?;
    let arrived = turn.snapshots.list().iter().any(|info| intent.is_for(info));
    tracing::warn!(snapshot = %intent.id, arrived, "ending an install that was interrupted");
    conclude(turn, &turn.journal.guard_install().await?, intent, arrived, None).await?;
    if arrived && intent.log_reset {
        turn.snapshots.apply_retention().await?;
    }
    Ok(())
}

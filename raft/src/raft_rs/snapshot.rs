//! Snapshots. Raft's message only names one, and the files go ahead of it by cairnlog's transfer.

use cairnlog::{Covers, Error, ErrorKind, Received, Result, Snapshot};
use raft::RawNode;
use raft::eraftpb::{self, ConfState, Message, MessageType};

use super::{Storage, codec, wire};
use crate::internal;

impl Storage {
    /// What to [persist](cairnlog::Pending::persist) a snapshot with, whose state includes the
    /// entries through `applied`. `members` is what `apply_conf_change` last gave for those.
    ///
    /// No node can start from a snapshot that was persisted with other covers.
    ///
    /// Raises the commit index to `applied`. No I/O.
    pub fn covers(&self, applied: u64, members: &ConfState) -> Result<Covers> {
        if applied == 0 || members.voters.is_empty() {
            let message = "a snapshot for raft-rs needs an applied entry and a voter";
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        self.advance_commit(applied)?;
        let metadata = wire::encode_members(members)?;
        self.state().wants_snapshot = false;
        // Raft's snapshot is at the applied index, whatever holds there are.
        Ok(Covers::through(applied).with_exported(applied).with_metadata(metadata))
    }

    /// Whether a follower has been waiting for a new snapshot since the last [`covers`](Self::covers).
    /// There may be none that is sound, recent enough and has that follower as a member.
    pub fn wants_snapshot(&self) -> bool {
        self.state().wants_snapshot
    }

    pub(super) fn offer(&self, at_least: u64, to: u64) -> Option<eraftpb::Snapshot> {
        let snapshot = internal::current_snapshot(&self.store)?;
        let (id, members) = (snapshot.id(), codec::members(snapshot.covers()).ok()?);
        // A follower throws away a snapshot that does not know it.
        let lists = [&members.voters, &members.learners, &members.voters_outgoing];
        if id.index() < at_least.max(1) || !lists.iter().any(|list| list.contains(&to)) {
            return None;
        }
        let mut offer = eraftpb::Snapshot::default();
        let meta = offer.mut_metadata();
        (meta.index, meta.term) = (id.index(), id.term());
        meta.set_conf_state(members);
        Some(offer)
    }

    /// If `message` is a `MsgSnapshot`, reserves the snapshot to [send](Snapshot::send) with it.
    /// The follower hands both to [`step_snapshot`](Self::step_snapshot).
    ///
    /// Tell Raft the outcome with `report_snapshot`, which is a failure too if this fails because
    /// the snapshot has gone. No I/O.
    pub fn outgoing(&self, message: &Message) -> Result<Option<Snapshot>> {
        if message.get_msg_type() != MessageType::MsgSnapshot {
            return Ok(None);
        }
        let meta = message.get_snapshot().get_metadata();
        self.store.snapshot(Covers::through(meta.index).with_term(meta.term).id()).map(Some)
    }

    /// Steps a `MsgSnapshot` whose files were `received`. If Raft takes it, persisting the next
    /// `Ready` installs them, and otherwise they are dropped. Nothing is durable yet.
    pub fn step_snapshot(
        &self,
        node: &mut RawNode<Self>,
        message: Message,
        received: Received,
    ) -> Result<()> {
        let invalid = |why: String| Error::new(ErrorKind::InvalidInput, why);
        if !is_named_by(&received, message.get_snapshot()) {
            return Err(invalid(format!("the message does not name snapshot {}", received.id())));
        }
        codec::members(received.covers())?;
        node.step(message).map_err(|why| invalid(format!("Raft refused the message: {why}")))?;
        if node.snap().is_some_and(|taken| is_named_by(&received, taken)) {
            let _replaced = self.state().incoming.replace(received);
        }
        Ok(())
    }

    pub(super) fn take_incoming(&self, named: &eraftpb::Snapshot) -> Result<Received> {
        let incoming = self.state().incoming.take();
        incoming.filter(|received| is_named_by(received, named)).ok_or_else(|| {
            let index = named.get_metadata().index;
            let message = format!(
                "the files of the snapshot at index {index} are not here: \
                 hand each MsgSnapshot to Storage::step_snapshot"
            );
            Error::new(ErrorKind::InvalidInput, message)
        })
    }
}

fn is_named_by(received: &Received, named: &eraftpb::Snapshot) -> bool {
    let (id, meta) = (received.id(), named.get_metadata());
    (id.index(), id.term()) == (meta.index, meta.term)
}

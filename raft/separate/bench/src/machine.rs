//! A state machine without a state.

use std::{fmt, io};

use futures_lite::{Stream, StreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotMetaOf, SnapshotOf};
use openraft::type_config::alias::{StoredMembershipOf, VoteOf};
use openraft::{EmptyNode, EntryPayload, RaftSnapshotBuilder, StoredMembership};

openraft::declare_raft_types!(pub(crate) Types: D = Write, R = (), Node = EmptyNode);

pub(crate) type Id = LogIdOf<Types>;
pub(crate) type Entry = EntryOf<Types>;
pub(crate) type Vote = VoteOf<Types>;
pub(crate) type Snapshot = SnapshotOf<Types, ()>;
pub(crate) type Raft = openraft::Raft<Types, Machine>;

#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub(crate) struct Write(#[serde(with = "serde_bytes")] pub(crate) Vec<u8>);

impl fmt::Display for Write {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

#[derive(Clone, Default)]
pub(crate) struct Machine(SnapshotMetaOf<Types>);

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = ();
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<Id>, StoredMembershipOf<Types>)> {
        Ok((self.0.last_log_id, self.0.last_membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.0.last_log_id = Some(entry.log_id);
            if let EntryPayload::Membership(members) = entry.payload {
                self.0.last_membership = StoredMembership::new(Some(entry.log_id), members);
            }
            responder.into_iter().for_each(|responder| responder.send(()));
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _: &SnapshotMetaOf<Types>, (): ()) -> io::Result<()> {
        Err(io::Error::other("a follower fell so far behind that it would skip its log"))
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.0.last_log_id.map(|_| Snapshot { meta: self.0.clone(), snapshot: () }))
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = ();

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        Ok(Snapshot { meta: self.0.clone(), snapshot: () })
    }
}

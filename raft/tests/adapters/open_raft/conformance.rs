//! openraft's own suite, on the real disk.

use std::io;
use std::path::Path;

use cairnlog::Snapshot;
use openraft::StorageError;
use openraft::testing::log::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::adapter::{LogStore, Saving, State, StateMachine, TypeConfig};
use super::start;

/// The suite has no command to apply, so this has only a file to carry.
struct Constant;

impl<C: TypeConfig<R: Default>> State<C> for Constant {
    fn apply(&mut self, _: C::Entry) -> io::Result<C::R> {
        Ok(C::R::default())
    }

    fn save(&mut self, _: &Path) -> io::Result<Saving> {
        Ok(Saving::later(|dir| std::fs::write(dir.join("state"), "40")))
    }

    fn load(&mut self, snapshot: &Snapshot) -> io::Result<()> {
        std::fs::read(snapshot.dir().join("state")).map(|state| assert_eq!(state, b"40"))
    }
}

type Machine<C> = StateMachine<C, Constant>;

impl<C: TypeConfig<R: Default, NodeId = u64>> StoreBuilder<C, LogStore<C>, Machine<C>, TempDir>
    for Constant
{
    async fn build(&self) -> Result<(TempDir, LogStore<C>, Machine<C>), StorageError<C>> {
        let dir = tempfile::tempdir().unwrap();
        let store =
            crate::site::open(crate::support::home(&dir), cairnlog_raft::options()).unwrap();
        let (log, machine) = start(&store, Constant).await.unwrap();
        Ok((dir, log, machine))
    }
}

#[tokio::test]
async fn passes_openrafts_suite() {
    Suite::<super::Types, _, _, _, _>::test_all(Constant).await.unwrap();
}

#[tokio::test]
async fn passes_it_with_one_leader_to_a_term() {
    openraft::declare_raft_types!(Standard: LeaderId = openraft::vote::leader_id_std::LeaderId<u64, u64>);
    Suite::<Standard, _, _, _, _>::test_all(Constant).await.unwrap();
}

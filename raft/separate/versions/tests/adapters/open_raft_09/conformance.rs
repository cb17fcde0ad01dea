//! openraft's own suite, on the real disk.

use cairnlog_journal::internal::JournalExt;
use openraft09::StorageError;
use openraft09::testing::{StoreBuilder, Suite};
use tempfile::TempDir;

use super::*;

type Machine = StateMachine<Types, Digest>;

struct WithState;

impl StoreBuilder<Types, LogStore<Types>, Machine, TempDir> for WithState {
    async fn build(&self) -> Result<(TempDir, LogStore<Types>, Machine), StorageError<u64>> {
        let dir = tempfile::tempdir().unwrap();
        let store = crate::site::open(support::home(&dir), cairnlog_raft::options()).unwrap();
        let (log, machine) = start(&store, Digest::new(store.journal().disk())).await.unwrap();
        Ok((dir, log, machine))
    }
}

#[test]
fn passes_openrafts_suite() {
    Suite::test_all(WithState).unwrap();
}

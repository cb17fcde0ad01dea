//! What both adapters ask of a store.

use cairnlog::{CommitBy, Error, ErrorKind, Journal, Result, Snapshot, Store, Visibility};
use cairnlog_journal::internal::JournalExt;

/// The log as Raft sees it: an entry is there once it is accepted.
pub(crate) fn log_of(store: &Store) -> Result<Journal> {
    if store.journal().commit_by() != CommitBy::Caller || store.auto_compacts() {
        let message = format!(
            "the store in {} commits or compacts by itself, which is for Raft to decide: \
             create and open it with cairnlog_raft::options()",
            store.dir().display()
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(store.journal().showing(Visibility::Accepted).patient())
}

/// Reserves the newest snapshot that is not known to be damaged, if the log goes on from it.
pub(crate) fn current_snapshot(store: &Store) -> Option<Snapshot> {
    let newest = store.snapshots().iter().rev().find_map(|info| store.snapshot(info.id()).ok())?;
    store.journal().base().is_none_or(|base| base.index <= newest.id().index()).then_some(newest)
}

/// For bytes that pass their checksum, but were written by another program or with other types.
pub(crate) fn foreign(what: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot decode {what}: {why}"))
}

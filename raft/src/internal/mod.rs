//! What all adapters ask of a store. It is public only for `cairnlog-raft-prost`.

mod import;

use std::time::Duration;

use cairnlog::{CommitBy, Delay, Error, ErrorKind, Journal, Result, Snapshot, Store, Visibility};
use cairnlog_journal::internal::JournalExt;

pub(crate) use self::import::{IMPORTING, has_log};
pub use self::import::{Import, unfit, unreadable};

/// The entries that are written, sent or applied at a time, unless a single one is larger.
pub const PAGE_BYTES: usize = 1 << 20;

/// The log for Raft to run on.
pub fn log_of(store: &Store) -> Result<Journal> {
    if store.journal().value(IMPORTING).is_some() {
        let dir = store.dir().display();
        let message = format!("an import into the store in {dir} did not finish: import again");
        return Err(Error::new(ErrorKind::Conflict, message));
    }
    as_raft_sees_it(store)
}

/// An entry is there once it is accepted.
fn as_raft_sees_it(store: &Store) -> Result<Journal> {
    if store.journal().commit_by() != CommitBy::Caller || store.auto_compacts() {
        let message = format!(
            "the store in {} commits or compacts by itself, which is for Raft to decide: \
             create and open it with cairnlog_raft::options(), and without a retention",
            store.dir().display()
        );
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(store.journal().showing(Visibility::Accepted).patient())
}

/// How long a read has waited for a damaged record to be healed.
#[derive(Debug, Default)]
pub struct Patience(Duration);

impl Patience {
    /// The pause after which a read that has met `error` is worth trying again, if it is.
    pub fn pause(&mut self, journal: &Journal, error: &Error) -> Option<Delay> {
        const EIO: i32 = 5;
        const PAUSE: Duration = Duration::from_millis(50);
        let is_damage = error.kind() == ErrorKind::Damaged || error.raw_os_error() == Some(EIO);
        self.0 += PAUSE;
        let may_heal =
            is_damage && journal.is_watched_for_damage() && self.0 <= Duration::from_secs(60);
        may_heal.then(|| journal.disk().delay(PAUSE))
    }
}

/// Reserves the newest snapshot that is not known to be damaged, if the log goes on from it.
pub fn current_snapshot(store: &Store) -> Option<Snapshot> {
    let newest = store.snapshots().iter().rev().find_map(|info| store.snapshot(info.id()).ok())?;
    store.journal().base().is_none_or(|base| base.index <= newest.id().index()).then_some(newest)
}

/// For bytes that pass their checksum, but were written by another program or with other types.
pub fn foreign(what: impl std::fmt::Display, why: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Unsupported, format!("cannot decode {what}: {why}"))
}

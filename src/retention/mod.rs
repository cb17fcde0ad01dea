//! Dropping records by their age and by the log's size.

mod apply;
mod clock;
mod keeper;

use std::ops::Range;
use std::time::Duration;

pub(crate) use self::apply::Standing;
pub(crate) use self::keeper::keep_up;
use crate::{Blocker, Result, Store};

/// Which records a store keeps. By default, all.
///
/// Records that are past either limit are dropped from the log's start, exactly and within about a
/// second, unless a hold or the state needs them. A [`Director`](crate::Director) then takes the
/// snapshot that lets them go. A [stateless](crate::Options::stateless) store needs none.
///
/// ```
/// use std::time::Duration;
/// use cairnlog::{Options, Retention, Store};
///
/// # let dir = tempfile::tempdir()?;
/// let retention = Retention::default().age(Duration::from_secs(7 * 86_400)).size(10 << 30);
/// let options = Options::default().stateless(true).retention(retention);
/// let topic = Store::open_blocking(dir.path(), options)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Retention {
    age: Option<Duration>,
    size: Option<u64>,
    break_holds: bool,
    erase_within: Option<Duration>,
}

impl Default for Retention {
    fn default() -> Self {
        let erase_within = Some(Duration::from_secs(60 * 60));
        Self { age: None, size: None, break_holds: false, erase_within }
    }
}

impl Retention {
    /// Drops a record once its [time](crate::Record::time), and that of each before it, is this
    /// long ago.
    ///
    /// A record without a time, or dated over an hour ahead, goes with the next that expires.
    /// Whatever its time, none outlasts this age in a store that stays open. A step forward of the
    /// clock is ignored until the store is reopened.
    pub fn age(self, age: impl Into<Option<Duration>>) -> Self {
        Self { age: age.into(), ..self }
    }

    /// Keeps only the newest records that take this much together, as they are stored. The files
    /// take a few segments more.
    pub fn size(self, bytes: impl Into<Option<u64>>) -> Self {
        Self { size: bytes.into(), ..self }
    }

    /// Whether a hold that keeps records past the limits is [broken](crate::Hold::broken). By
    /// default it is not, and the log grows.
    pub fn break_holds(self, break_holds: bool) -> Self {
        Self { break_holds, ..self }
    }

    /// How soon a dropped record is [erased](crate::Journal::erase_compacted) from the files; an
    /// hour by default. With none, it stays until its segment is deleted or overwritten.
    pub fn erase_within(self, time: impl Into<Option<Duration>>) -> Self {
        Self { erase_within: time.into(), ..self }
    }
}

/// What [`Store::retain`] came to.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Retained {
    /// The records that it dropped.
    pub dropped: Range<u64>,
    /// How many more are past the limits.
    pub overdue: u64,
    /// What keeps those, if there are any.
    pub blocker: Option<Blocker>,
}

impl Store {
    /// Applies `retention` once, durably. It then [erases](crate::Journal::erase_compacted) all
    /// that has been compacted, unless [that is off](Retention::erase_within).
    ///
    /// It drops only what the latest snapshot covers, which it verifies first, and deletes older
    /// snapshots that would keep those records. It takes none. If the future is dropped, a part of
    /// this may be done.
    pub async fn retain(&self, retention: Retention) -> Result<Retained> {
        let parts = &self.parts;
        parts.check_writable()?;
        let mut search = apply::Search::default();
        let end = search.find_end(parts, retention).await?;
        let retained = search.drop_before(parts, end, retention.break_holds).await?;
        if retention.erase_within.is_some() && parts.journal.base().is_some() {
            parts.journal.erase_compacted().await?;
        }
        Ok(retained)
    }

    /// The blocking twin of [`retain`](Self::retain).
    pub fn retain_blocking(&self, retention: Retention) -> Result<Retained> {
        self.block_on(self.retain(retention))
    }
}

//! Reading one record, and finding one by its position or its time.

use std::time::SystemTime;

use cairnlog_base::Result;
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::Journal;
use crate::format::time::Time;
use crate::read::{self, Record, refreshing};

impl Journal {
    /// Reads one record and checks its checksum. May block on the disk.
    ///
    /// Fails with [`Compacted`](crate::ErrorKind::Compacted) before the first index,
    /// [`NotFound`](crate::ErrorKind::NotFound) past the last visible one, and
    /// [`Damaged`](crate::ErrorKind::Damaged) if the record does not match its checksum.
    pub fn get(&self, index: u64) -> Result<Record> {
        refreshing(self.view(), || read::get(self.view(), index, self.visibility))
    }

    /// Like [`get`](Self::get), but never blocks the executor. Dropping the future changes nothing.
    pub async fn get_async(&self, index: u64) -> Result<Record> {
        self.off_the_executor(move |journal| journal.get(index)).await
    }

    /// The index of the first visible record whose position is `position` or higher; if there is
    /// none yet, the end of the visible log. Where no record has a position, indexes stand in for
    /// them. May block on the disk.
    ///
    /// Fails with [`Compacted`](crate::ErrorKind::Compacted) if that record has been compacted.
    /// [`find_position_or_first`](Self::find_position_or_first) does not.
    pub fn find_position(&self, position: u64) -> Result<u64> {
        refreshing(self.view(), || read::find_position(self.view(), position, self.visibility))
    }

    /// Like [`find_position`](Self::find_position), but never blocks the executor. Dropping the
    /// future changes nothing.
    pub async fn find_position_async(&self, position: u64) -> Result<u64> {
        self.off_the_executor(move |journal| journal.find_position(position)).await
    }

    /// Like [`find_position`](Self::find_position), among the records that are left.
    pub fn find_position_or_first(&self, position: u64) -> Result<u64> {
        self.find_position(position)
            .or_else(|error| error.log_indexes().map(|it| it.start).ok_or(error))
    }

    /// The index of the first visible record whose [time](Record::time) is `time` or later; if there
    /// is none yet, the end of the visible log. Times need not be in order, so earlier ones may
    /// follow it. May block on the disk.
    ///
    /// ```
    /// # use cairnlog_journal::{Journal, Options};
    /// # let dir = tempfile::tempdir()?;
    /// # let journal = Journal::open_blocking(dir.path(), Options::default())?;
    /// use std::time::{Duration, SystemTime};
    ///
    /// journal.append_blocking(b"paid 40")?;
    /// let from = journal.find_time(SystemTime::now() - Duration::from_secs(3600))?;
    /// assert_eq!(journal.reader(from..).count(), 1);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn find_time(&self, time: SystemTime) -> Result<u64> {
        refreshing(self.view(), || read::find_time(self.view(), Time::of(time), self.visibility))
    }

    /// Like [`find_time`](Self::find_time), but never blocks the executor. Dropping the future
    /// changes nothing.
    pub async fn find_time_async(&self, time: SystemTime) -> Result<u64> {
        self.off_the_executor(move |journal| journal.find_time(time)).await
    }

    async fn off_the_executor<T: Send + 'static>(
        &self,
        call: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.parts.route()?;
        let this = self.clone();
        self.view().disk().run(Lane::Read, move || call(&this)).await
    }
}

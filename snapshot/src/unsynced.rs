//! Files that were written and closed, and are synced later, many at once.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::lock;
use cairnlog_disk::{File, Reminder};

use crate::Result;

/// Keeps the kernel from forgetting that one of them could not be written back.
#[derive(Debug, Default)]
pub(crate) struct Unsynced(Mutex<BTreeMap<PathBuf, Reminder>>);

impl Unsynced {
    fn reminders(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Reminder>> {
        lock(&self.0)
    }

    /// To be called after writing to `file`, and before closing it.
    pub(crate) fn add(&self, path: &Path, file: &dyn File) -> Result<()> {
        if !self.reminders().contains_key(path)
            && let Some(reminder) = file.remember_errors().at("write", path)?
        {
            self.reminders().insert(path.to_owned(), reminder);
        }
        Ok(())
    }

    /// To be called once they are synced or are to be removed.
    pub(crate) fn clear(&self) {
        let reminders = std::mem::take(&mut *self.reminders());
        drop(reminders);
    }
}

//! A file that only takes up room, and gives it to the mover when the disk is full.

use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_base::{Error, Result};
use cairnlog_disk::{Lane, Open};

use crate::set::parts::Set;

const NAME: &str = "ballast";

#[derive(Debug, Default)]
pub(super) struct Ballast {
    /// What is known to be allocated. An earlier run may have left more.
    len: u64,
    is_spent: bool,
}

impl Ballast {
    pub(super) fn is_held(&self) -> bool {
        !self.is_spent
    }

    /// Frees its room, and the shared journal's spares. No record is taken until it is restored.
    pub(super) async fn release(&mut self, set: &Arc<Set>) -> Result<()> {
        (self.len, self.is_spent) = (0, true);
        set.pressure.note_ballast(None);
        set.shared.writer()?.committer().free_all().await;
        set.run(Lane::Chore, |set| resize(set, 0)).await
    }

    /// Gives it the length that the shared journal's size calls for. Fails if it stays spent.
    pub(super) async fn restore(&mut self, set: &Arc<Set>) -> Result<()> {
        let wanted = set.pressure.ballast_wanted();
        let grow = || set.run(Lane::Chore, move |set| resize(set, wanted));
        if wanted > self.len {
            let mut grown = grow().await;
            if self.is_spent && grown.as_ref().is_err_and(Error::is_disk_full) {
                set.shared.writer()?.committer().free_all().await;
                grown = grow().await;
            }
            match grown {
                Ok(()) => (self.len, self.is_spent) = (wanted, false),
                Err(error) if self.is_spent => return Err(error),
                // What it has must do. The shared journal cannot grow much either.
                Err(error) => tracing::debug!("{error}"),
            }
        }
        set.pressure.note_ballast(Some(wanted.max(self.len)));
        Ok(())
    }
}

/// Empties the file, or has it take at least `len` bytes. Blocks.
fn resize(set: &Set, len: u64) -> Result<()> {
    let path = set.dir.path.join(NAME);
    let file = set.disk().open(&path, Open::CREATE).at("create", &path)?;
    if len == 0 {
        // Some file systems free nothing before their next commit.
        return file.set_len(0).and_then(|()| file.sync_data()).at("shorten", &path);
    }
    let before = file.metadata().at("inspect", &path)?.len;
    // A failed allocation may keep what it got.
    file.allocate(len).inspect_err(|_| _ = file.set_len(before)).at("allocate", &path)
}

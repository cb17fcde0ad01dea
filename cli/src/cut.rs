//! `cairnlog truncate` and `cairnlog compact`, which cut the log at either end.

use std::path::PathBuf;

use cairnlog::{Batch, Health};
use clap::Args;

use crate::args::Common;
use crate::failure::{Failure, Result};
use crate::{messages, text};

/// Drop the records after an index
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog truncate data --after 41")]
pub(crate) struct Truncate {
    /// The store's directory
    dir: PathBuf,
    /// The last index to keep
    #[arg(long, value_name = "I")]
    after: u64,
}

impl Truncate {
    pub(crate) fn run(self, common: &Common) -> Result {
        common.change(&self.dir, |store| {
            let (journal, end) = (store.journal(), store.journal().next_index());
            journal.write_blocking(Batch::new().truncate_after(self.after))?;
            messages::note(format_args!("dropped {}", text::records(journal.next_index()..end)));
            Ok(())
        })
    }
}

/// Drop the records through an index, as far as snapshots and holds allow
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog compact data --up-to 1000")]
pub(crate) struct Compact {
    /// The store's directory
    dir: PathBuf,
    /// The last index to drop
    #[arg(long, value_name = "I")]
    up_to: u64,
    /// Also drop records that a hold keeps or that no snapshot covers
    #[arg(long)]
    force: bool,
}

impl Compact {
    pub(crate) fn run(self, common: &Common) -> Result {
        let batch = match self.force {
            true => Batch::new().force_compact_through(self.up_to),
            false => Batch::new().compact_through(self.up_to),
        };
        common.change(&self.dir, |store| {
            let journal = store.journal();
            let (before, holds, was_sound) =
                (journal.indexes(), journal.holds(), store.health().is_sound());
            let refused = |error| Failure::refusal(error, "--force drops them all the same");
            journal.write_blocking(batch).map_err(refused)?;
            let dropped = before.start..journal.indexes().start.min(before.end);
            messages::note(format_args!("dropped {}", text::records(dropped)));
            for hold in journal.holds().iter().filter(|hold| hold.broken && !holds.contains(hold)) {
                messages::warn(format_args!("the hold {:?} is now broken", hold.name));
            }
            if let (true, health @ Health::NeedsSnapshot { .. }) = (was_sound, store.health()) {
                messages::warn(format_args!("to rebuild its state, the store now {health}"));
            }
            Ok(())
        })
    }
}

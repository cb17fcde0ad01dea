//! `cairnlog snapshot create`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use cairnlog::{Covers, Existence, PersistOutcome, SnapshotId, Store};
use clap::Args;

use crate::args::Common;
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{interrupt, messages, output};

const EXAMPLES: &str = "\
Examples:
  cairnlog snapshot create data --from state/ --index 1000
  cairnlog snapshot create data --from db/ --index 591 --processed 714 --exported 591 --keep 3";

/// Copy a file or tree in as a snapshot, print its id, delete older ones, and compact the log
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Create {
    /// The store's directory
    dir: PathBuf,
    /// The file or directory that holds the state
    #[arg(long, value_name = "PATH")]
    from: PathBuf,
    /// The last record that neither the state nor an exporter still needs
    #[arg(long, value_name = "I")]
    index: u64,
    /// The position that the state includes [default: that of record I]
    #[arg(long, value_name = "P")]
    processed: Option<u64>,
    /// The slowest exporter's position [default: the lowest hold's, or the processed one]
    #[arg(long, value_name = "P")]
    exported: Option<u64>,
    /// The highest position that the state may depend on [default: the processed one]
    #[arg(long, value_name = "P")]
    last_written: Option<u64>,
    /// How many snapshots to keep
    #[arg(long, value_name = "N", default_value = "2")]
    keep: NonZeroUsize,
}

impl Create {
    pub(crate) fn run(self, common: &Common) -> Result {
        let options = common.options().existence(Existence::MustExist);
        let options = options.keep_snapshots(self.keep.get());
        let id = common.with_store(&self.dir, options, |store| self.create(store))?;
        output::print(|output| output.line(id))
    }

    fn covers(&self) -> Covers {
        let mut covers = Covers::through(self.index);
        if let Some(processed) = self.processed {
            covers = covers.with_processed(processed);
        }
        if let Some(exported) = self.exported {
            covers = covers.with_exported(exported);
        }
        if let Some(last_written) = self.last_written {
            covers = covers.with_last_written(last_written);
        }
        covers
    }

    fn create(&self, store: &Store) -> Result<SnapshotId> {
        if let (Ok(dir), Ok(from)) = (self.dir.canonicalize(), self.from.canonicalize())
            && dir.starts_with(from)
        {
            let from = self.from.display();
            return Err(Failure::failed(format_args!("cannot copy {from}: it holds the store")));
        }
        // The state comes from outside, so no snapshot is read and nothing is replayed.
        let snapshotter = store.recover_from_blocking(store.journal().next_index())?.snapshotter;
        // Before a long copy, and since nobody else can commit while this process has the store.
        snapshotter.check_blocking(&self.covers())?;
        interrupt::catch()?;
        let copying = Bar::bytes("copying");
        let pending = snapshotter.begin_blocking()?.with_progress(copying.progress());
        if let Err(error) = pending.copy_from_blocking(&self.from) {
            pending.abort_blocking();
            return Err(error.into());
        }
        drop(copying);
        let hashing = Bar::bytes("hashing");
        let persisted =
            pending.with_progress(hashing.progress()).persist_blocking(self.covers())?;
        let id = persisted.snapshot.id();
        if persisted.outcome != PersistOutcome::New {
            let which =
                if persisted.outcome == PersistOutcome::Existing { "" } else { "the newer " };
            let from = self.from.display();
            messages::warn(format_args!("{from} was not stored, as {which}snapshot {id} is there"));
        }
        Ok(id)
    }
}

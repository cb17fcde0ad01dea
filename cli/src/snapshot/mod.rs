//! `cairnlog snapshot`.

mod create;
mod receive;
mod send;

use std::path::{Path, PathBuf};

use cairnlog::{Covers, Snapshot, SnapshotId, SnapshotInfo, Store};
use clap::Subcommand;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::Common;
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{interrupt, messages, output, text, time};

const EXAMPLES: &str = "\
Examples:
  cairnlog snapshot create data --from state/ --index 1000
  cairnlog snapshot list data
  cairnlog snapshot export data --to restored/
  cairnlog snapshot send data --exec 'ssh host cairnlog snapshot receive data'";

/// Take, list, delete, export and transfer snapshots
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Command {
    Create(create::Create),
    /// List the snapshots, oldest first (live)
    List {
        /// The store's directory
        dir: PathBuf,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Delete a snapshot, unless the log depends on it
    Delete {
        /// The store's directory
        dir: PathBuf,
        /// The snapshot, as `list` names it
        #[arg(long)]
        id: SnapshotId,
        /// Delete it even if the state can then not be rebuilt
        #[arg(long)]
        force: bool,
    },
    /// Make a verified copy of a snapshot's files (live)
    Export {
        /// The store's directory
        dir: PathBuf,
        /// The snapshot [default: the latest]
        #[arg(long)]
        id: Option<SnapshotId>,
        /// The directory to make, which may exist if it is empty
        #[arg(long, value_name = "PATH")]
        to: PathBuf,
    },
    Send(send::Send),
    Receive(receive::Receive),
}

impl Command {
    pub(crate) fn run(self, common: &Common) -> Result {
        match self {
            Self::Create(command) => command.run(common),
            Self::List { dir, json } => list(common, &dir, json),
            Self::Delete { dir, id, force } => common.change(&dir, |store| match force {
                true => Ok(store.force_delete_snapshot_blocking(id)?),
                false => store.delete_snapshot_blocking(id).map_err(|error| {
                    Failure::refusal(error, "--force deletes it unless it is being read")
                }),
            }),
            Self::Export { dir, id, to } => {
                let (_store, snapshot) = reserve(common, &dir, id)?;
                interrupt::catch()?;
                snapshot.restore_into_blocking(
                    &to,
                    |_| false,
                    Bar::bytes("exporting").progress(),
                )?;
                messages::note(format_args!("exported {} to {}", snapshot.id(), to.display()));
                Ok(())
            }
            Self::Send(command) => command.run(common),
            Self::Receive(command) => command.run(common),
        }
    }
}

/// Picks a snapshot beside a writer, which cannot delete it while the store is kept.
fn reserve(common: &Common, dir: &Path, id: Option<SnapshotId>) -> Result<(Store, Snapshot)> {
    let store = common.open_live(dir)?;
    let none = || Failure::failed(format_args!("there is no snapshot in {}", dir.display()));
    let snapshot = match id {
        Some(id) => store.snapshot(id)?,
        None => store.latest_snapshot()?.ok_or_else(none)?,
    };
    // A long copy must not keep the writer from freeing segments.
    store.journal().close_blocking()?;
    Ok((store, snapshot))
}

fn list(common: &Common, dir: &Path, json: bool) -> Result {
    let snapshots = common.open_live(dir)?.snapshots();
    let row = |info: &SnapshotInfo| [info.id().to_string(), describe(info)];
    output::print(|output| match json {
        true => output.json(&snapshots.iter().map(object).collect::<Vec<_>>()),
        false => output.table(&snapshots.iter().map(row).collect::<Vec<_>>()),
    })
}

pub(crate) fn describe(info: &SnapshotInfo) -> String {
    let files = text::count(info.file_count() as u64, "file");
    match info.damage() {
        Some(damage) => damage.to_string(),
        None => format!("{files}, {}", HumanBytes(info.size())),
    }
}

fn object(info: &SnapshotInfo) -> Value {
    let id = info.id();
    json!({
        "id": id.to_string(),
        "index": id.index(),
        "term": id.term(),
        "processed": id.processed(),
        "exported": id.exported(),
        "last_written": info.covers().map(Covers::last_written),
        "time": info.persisted_at().map(time::show),
        "files": info.file_count(),
        "bytes": info.size(),
        "hash": info.hash().map(|hash| hash.to_string()),
        "damage": info.damage().map(ToString::to_string),
    })
}

//! `cairnlog hold`.

use std::path::{Path, PathBuf};

use cairnlog::{Batch, HoldLag};
use clap::Subcommand;
use serde::Serialize;

use crate::args::Common;
use crate::failure::{Failure, Result};
use crate::{output, text};

const EXAMPLES: &str = "\
Examples:
  cairnlog hold list data
  cairnlog hold set data audit --from 100
  cairnlog hold release data audit";

/// List, set or release holds, the readers' named places, which keep compaction back
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Command {
    /// List the holds (live)
    List {
        /// The store's directory
        dir: PathBuf,
        /// Only this one
        name: Option<String>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Make or move a hold
    Set {
        /// The store's directory
        dir: PathBuf,
        /// The hold's name
        name: String,
        /// The first index that it keeps
        #[arg(long, value_name = "I")]
        from: u64,
    },
    /// Remove a hold, so that compaction may pass it
    Release {
        /// The store's directory
        dir: PathBuf,
        /// The hold's name
        name: String,
    },
}

impl Command {
    pub(crate) fn run(self, common: &Common) -> Result {
        match self {
            Self::List { dir, name, json } => {
                let mut holds = Shown::all(common.open_live(&dir)?.stats().holds);
                if let Some(name) = name {
                    holds.retain(|hold| hold.name == name);
                    holds.first().ok_or_else(|| no_hold(&dir, &name))?;
                }
                let rows: Vec<_> =
                    holds.iter().map(|hold| [hold.name.clone(), hold.state()]).collect();
                output::print(|output| if json { output.json(&holds) } else { output.table(&rows) })
            }
            Self::Set { dir, name, from } => common.change(&dir, |store| {
                store.journal().write_blocking(Batch::new().hold_from(name, from))?;
                Ok(())
            }),
            Self::Release { dir, name } => common.change(&dir, |store| {
                store.journal().hold(&name).ok_or_else(|| no_hold(&dir, &name))?;
                store.journal().write_blocking(Batch::new().release_hold(name))?;
                Ok(())
            }),
        }
    }
}

fn no_hold(dir: &Path, name: &str) -> Failure {
    Failure::failed(format_args!("there is no hold {name:?} in {}", dir.display()))
}

#[derive(Debug, Serialize)]
pub(crate) struct Shown {
    pub(crate) name: String,
    from: u64,
    /// The records from the hold on.
    lag: u64,
    broken: bool,
}

impl Shown {
    pub(crate) fn all(holds: Vec<HoldLag>) -> Vec<Self> {
        let show = |HoldLag { hold, records, .. }| Self {
            name: hold.name,
            from: hold.from,
            lag: records,
            broken: hold.broken,
        };
        holds.into_iter().map(show).collect()
    }

    pub(crate) fn state(&self) -> String {
        match self.broken {
            true => format!("from {}, broken: the log has gone past it", self.from),
            false => format!("from {}, {} behind", self.from, text::count(self.lag, "record")),
        }
    }
}

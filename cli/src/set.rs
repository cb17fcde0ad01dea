//! `cairnlog set`.

use std::path::{Path, PathBuf};

use cairnlog::limits::journal::{MAX_SHARED_SIZE, MIN_SHARED_SIZE};
use cairnlog::{ErrorKind, Existence, Store, StoreSet};
use clap::Subcommand;
use indicatif::HumanBytes;
use serde::Serialize;

use crate::args::{Common, directory, open_set, size_within, with_set};
use crate::failure::Result;
use crate::{info, messages, output, text};

const EXAMPLES: &str = "\
Examples:
  cairnlog set create data
  cairnlog append data --store orders-17 events.txt
  cairnlog set list data
  cairnlog set adopt data billing --from old/billing";

/// Make a set of stores that share their syncs, and list, remove, adopt or detach its members
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Command {
    /// Make an empty set
    Create {
        /// The set's directory
        dir: PathBuf,
        /// How large the shared journal grows before records are moved, from 4MiB to 8GiB
        #[arg(long, value_name = "S", default_value = "128MiB")]
        #[arg(value_parser = size_within(MIN_SHARED_SIZE..=MAX_SHARED_SIZE))]
        shared_size: u64,
    },
    /// List the members (live)
    List {
        /// The set's directory
        dir: PathBuf,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Remove a member with its records and snapshots
    Remove {
        /// The set's directory
        dir: PathBuf,
        /// The member
        name: String,
    },
    /// Move a lone store into the set
    Adopt {
        /// The set's directory
        dir: PathBuf,
        /// The name that it gets
        name: String,
        /// The store's directory, on the same file system
        #[arg(long, value_name = "STORE")]
        from: PathBuf,
    },
    /// Move a member out of the set, to be a lone store
    Detach {
        /// The set's directory
        dir: PathBuf,
        /// The member
        name: String,
        /// The directory to make, on the same file system
        #[arg(long, value_name = "PATH")]
        to: PathBuf,
    },
}

impl Command {
    pub(crate) fn run(self, common: &Common) -> Result {
        common.refuse_label()?;
        let change =
            |dir: &Path, done: String, work: &dyn Fn(&StoreSet) -> cairnlog::Result<()>| {
                with_set(dir, common.options(), |set| Ok(work(set)?)).map(|()| messages::note(done))
            };
        match self {
            Self::Create { dir, shared_size } => {
                let options =
                    common.options().shared_size(shared_size).existence(Existence::MustBeNew);
                Ok(StoreSet::open_blocking(directory(&dir)?, options)?.close_blocking()?)
            }
            Self::List { dir, json } => {
                // It is closed before printing, so that a pager keeps nothing from the writer.
                let members =
                    list(common, &open_set(&dir, common.options().read_only(true))?, |_| Ok(()))?;
                let members = Vec::from_iter(members.into_iter().map(|(listed, ())| listed));
                let rows = Vec::from_iter(members.iter().map(Listed::row));
                output::print(
                    |output| if json { output.json(&members) } else { output.table(&rows) },
                )
            }
            Self::Remove { dir, name } => {
                change(&dir, format!("removed {name:?}"), &|set| set.remove_blocking(&name))
            }
            Self::Adopt { dir, name, from } => {
                let from = directory(&from)?;
                change(&dir, format!("adopted {} as {name:?}", from.display()), &|set| {
                    set.adopt_blocking(&name, from)
                })
            }
            Self::Detach { dir, name, to } => {
                change(&dir, format!("detached {name:?} to {}", to.display()), &|set| {
                    set.detach_blocking(&name, &to)
                })
            }
        }
    }
}

#[derive(Debug, Default, Serialize)]
pub(crate) struct Listed {
    pub(crate) name: String,
    first_index: Option<u64>,
    last_index: Option<u64>,
    pub(crate) records: Option<u64>,
    pub(crate) health: &'static str,
    /// Those of its log, wherever that lies, and of its snapshots.
    pub(crate) bytes: Option<u64>,
    /// Why it cannot be opened.
    error: Option<String>,
}

impl Listed {
    pub(crate) fn row(&self) -> [String; 4] {
        let indexes =
            self.first_index.zip(self.last_index).map_or(0..0, |(first, last)| first..last + 1);
        let bytes = self.bytes.map(|bytes| HumanBytes(bytes).to_string()).unwrap_or_default();
        let contents = self.error.clone().unwrap_or_else(|| text::records(indexes));
        [self.name.clone(), self.health.replace('_', " "), bytes, contents]
    }
}

/// Each member, with the `details` of those that can be opened.
pub(crate) fn list<T: Default>(
    common: &Common,
    set: &StoreSet,
    details: impl Fn(&Store) -> Result<T>,
) -> Result<Vec<(Listed, T)>> {
    let (options, mut members) = (common.options().read_only(true), Vec::new());
    for name in set.members() {
        let store = match set.store_blocking(&name, options.clone()) {
            Ok(store) => store,
            // The writer has removed it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::WrongLabel) => {
                members.push((
                    Listed {
                        name,
                        health: "damaged",
                        error: Some(error.to_string()),
                        ..Listed::default()
                    },
                    T::default(),
                ));
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let (journal, snapshots) =
            (store.journal(), store.snapshots().iter().map(|it| it.size()).sum::<u64>());
        members.push((
            Listed {
                name,
                first_index: journal.first_index(),
                last_index: journal.last_index(),
                records: Some(journal.indexes().end - journal.indexes().start),
                health: info::health(&store.health()),
                bytes: Some(journal.stats().log_bytes + snapshots),
                error: None,
            },
            details(&store)?,
        ));
    }
    Ok(members)
}

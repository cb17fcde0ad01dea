//! `cairnlog set`, and `cairnlog info` on a set.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cairnlog::limits::journal::{MAX_SHARED_SIZE, MIN_SHARED_SIZE};
use cairnlog::{ErrorKind, Existence, SetStats, StoreSet};
use clap::Subcommand;
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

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
                let (members, _) = list(common, &dir)?;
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
struct Listed {
    name: String,
    first_index: Option<u64>,
    last_index: Option<u64>,
    records: Option<u64>,
    health: &'static str,
    /// Those of its log, wherever that lies, and of its snapshots.
    bytes: Option<u64>,
    /// Why it cannot be opened.
    error: Option<String>,
}

impl Listed {
    fn row(&self) -> [String; 4] {
        let indexes =
            self.first_index.zip(self.last_index).map_or(0..0, |(first, last)| first..last + 1);
        let bytes = self.bytes.map(|bytes| HumanBytes(bytes).to_string()).unwrap_or_default();
        let contents = self.error.clone().unwrap_or_else(|| text::records(indexes));
        [self.name.clone(), self.health.replace('_', " "), bytes, contents]
    }
}

/// The set is closed on return, so that a pager keeps nothing from the writer.
fn list(common: &Common, dir: &Path) -> Result<(Vec<Listed>, SetStats)> {
    let options = common.options().read_only(true);
    let (set, mut members) = (open_set(dir, options.clone())?, Vec::new());
    for name in set.members() {
        let store = match set.store_blocking(&name, options.clone()) {
            Ok(store) => store,
            // The writer has removed it meanwhile.
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::WrongLabel) => {
                members.push(Listed {
                    name,
                    health: "damaged",
                    error: Some(error.to_string()),
                    ..Listed::default()
                });
                continue;
            }
            Err(error) => return Err(error.into()),
        };
        let (journal, snapshots) =
            (store.journal(), store.snapshots().iter().map(|it| it.size()).sum::<u64>());
        members.push(Listed {
            name,
            first_index: journal.first_index(),
            last_index: journal.last_index(),
            records: Some(journal.indexes().end - journal.indexes().start),
            health: info::health(&store.health()),
            bytes: Some(journal.stats().log_bytes + snapshots),
            error: None,
        });
    }
    Ok((members, set.stats()))
}

pub(crate) fn describe(common: &Common, dir: &Path, json: bool) -> Result {
    let (members, SetStats { shared, shared_size, .. }) = list(common, dir)?;
    let sum =
        |of: fn(&Listed) -> Option<u64>| members.iter().filter_map(of).fold(0, u64::saturating_add);
    let (records, bytes) = (sum(|it| it.records), sum(|it| it.bytes));
    let unsound = BTreeMap::from_iter(
        members.iter().filter(|it| it.health != "sound").map(|it| (&it.name, it.health)),
    );
    let health = ["damaged", "needs_snapshot", "catching_up"]
        .into_iter()
        .find(|worst| unsound.values().any(|it| it == worst));
    let health = health.unwrap_or("sound");
    let object = json!({
        "members": members.len(),
        "records": records,
        "health": health,
        "unsound_members": unsound,
        "io": shared.driver.to_string(),
        "shared_size": shared_size,
        "shared_segments": shared.segments,
        "bytes": { "members": bytes, "shared": shared.log_bytes },
    });
    let mut rows = vec![
        ["health".to_owned(), health.replace('_', " ")],
        ["members".to_owned(), format!("{}, with {}", members.len(), HumanBytes(bytes))],
        ["records".to_owned(), records.to_string()],
        [
            "shared journal".to_owned(),
            format!("{} of {}", HumanBytes(shared.log_bytes), HumanBytes(shared_size)),
        ],
        ["io".to_owned(), shared.driver.to_string()],
    ];
    rows.extend(unsound.iter().map(|(name, health)| [health.replace('_', " "), name.to_string()]));
    output::print(|output| if json { output.json(&object) } else { output.table(&rows) })
}

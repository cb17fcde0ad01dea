//! `cairnlog backup`.

use std::ffi::OsString;
use std::path::Path;
use std::path::PathBuf;
use std::time::SystemTime;
use std::{fs, io};

use cairnlog::backup::{BackupId, BackupInfo, Backups, Deleted, Verified};
use cairnlog::limits::journal::{MAX_SEGMENT_SIZE, MIN_SEGMENT_SIZE};
use cairnlog::{Disk, ErrorKind};
use cairnlog::{Existence, Options, StoreSet};
use clap::{Args, Subcommand};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::with_set;
use crate::args::{Common, size_within};
use crate::failure::{Failure, Result, Status};
use crate::progress::Bar;
use crate::{interrupt, messages, output, text};

const EXAMPLES: &str = "\
Examples:
  cairnlog backup create data --to /mnt/backups/data
  cairnlog backup create data --to s3://bucket/data --checkpoint 1200
  cairnlog backup list s3://bucket/data
  cairnlog backup restore s3://bucket/data --to restored
  cairnlog backup delete s3://bucket/data --keep 7

S3 takes AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION and
AWS_ENDPOINT_URL from the environment.";

/// Make, list, verify, delete or restore backups, in a directory or S3
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Command {
    /// Back up a store, sending only what is not there yet, and print the id (live)
    Create {
        /// The store's directory
        dir: PathBuf,
        /// A path, or s3://bucket/prefix; one for each store
        #[arg(long, value_name = "URL")]
        to: OsString,
        /// End at the committed record with this position, or without positions this index; or at
        /// the checkpoint of this name
        #[arg(long, value_name = "P|NAME")]
        checkpoint: Option<String>,
        #[command(flatten)]
        pace: Pace,
    },
    /// List the backups, oldest first
    List {
        #[command(flatten)]
        location: Location,
        /// Only this one
        #[arg(long)]
        id: Option<BackupId>,
        /// Print a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Read backups through, and name what is missing or altered
    Verify {
        #[command(flatten)]
        location: Location,
        /// Only this one, and not all
        #[arg(long)]
        id: Option<BackupId>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Delete backups, print their ids, and free what no other backup uses
    Delete {
        #[command(flatten)]
        location: Location,
        /// This one
        #[arg(long, required_unless_present = "keep", conflicts_with = "keep")]
        id: Option<BackupId>,
        /// All but the newest N
        #[arg(long, value_name = "N")]
        keep: Option<usize>,
    },
    /// Make a new store from a backup, verifying every byte
    Restore {
        #[command(flatten)]
        location: Location,
        /// The new store's directory, which must be absent or empty; with --store, the set's
        #[arg(long, value_name = "DIR")]
        to: PathBuf,
        /// This one, and not the latest
        #[arg(long)]
        id: Option<BackupId>,
        /// The most that a segment file takes [default: 64MiB]
        #[arg(long, value_name = "S", value_parser = size_within(MIN_SEGMENT_SIZE..=MAX_SEGMENT_SIZE))]
        segment_size: Option<u64>,
        #[command(flatten)]
        pace: Pace,
    },
}

#[derive(Debug, Args)]
pub(crate) struct Location {
    /// A path, or s3://bucket/prefix
    url: OsString,
}

#[derive(Debug, Args)]
pub(crate) struct Pace {
    /// Read at most this much a second
    #[arg(long, value_name = "S", value_parser = size_within(1..=u64::MAX))]
    rate_limit: Option<u64>,
}

impl Pace {
    fn apply(&self, backups: Backups, bar: &Bar) -> Backups {
        self.rate_limit.into_iter().fold(backups.with_progress(bar.progress()), Backups::rate_limit)
    }
}

impl Command {
    pub(crate) fn takes_a_store(&self) -> bool {
        matches!(self, Self::Create { .. } | Self::Restore { .. })
    }

    pub(crate) fn run(self, common: &Common) -> Result {
        // Not every command here opens a store, and `--io uring` must fail in all of them alike.
        if common.io() == cairnlog::Io::Uring {
            Disk::new(common.io()).map_err(Failure::failed)?;
        }
        match self {
            Self::Create { dir, to, checkpoint, pace } => {
                let backups = Backups::open(to)?;
                let store = common.open_live(&dir)?;
                interrupt::catch()?;
                let bar = Bar::bytes("backing up");
                let backups = pace.apply(backups, &bar);
                let created = match checkpoint {
                    Some(at) => match at.parse() {
                        Ok(position) => backups.create_at_blocking(&store, position),
                        Err(_) => backups.create_at_checkpoint_blocking(&store, &at),
                    },
                    None => backups.create_blocking(&store),
                }?;
                drop(bar);
                let (sent, held) = (HumanBytes(created.bytes_sent), contents(&created.backup));
                messages::note(format_args!("backed up {held}; sent {sent}"));
                output::print(|output| output.line(created.backup.id))
            }
            Self::List { location, id, json } => list(&Backups::open(location.url)?, id, json),
            Self::Verify { location, id, pace } => verify(Backups::open(location.url)?, id, &pace),
            Self::Delete { location, id, keep } => {
                let backups = Backups::open(location.url)?;
                report(match id {
                    Some(id) => backups.delete_blocking(id)?,
                    None => backups.keep_newest_blocking(keep.expect("one of them is required"))?,
                })
            }
            Self::Restore { location, to, id, segment_size, pace } => {
                let (backups, bar) = (Backups::open(location.url)?, Bar::bytes("restoring"));
                let id = match id {
                    Some(id) => id,
                    None => backups.latest_blocking()?.ok_or_else(|| no_backup(&backups))?,
                };
                let options = segment_size
                    .into_iter()
                    .fold(common.options(), |all, size| all.segment_size(size));
                interrupt::catch()?;
                let backups = pace.apply(backups, &bar);
                let restore = |to: &Path| Ok(backups.restore_blocking(id, to, options)?);
                let restored = match &common.member {
                    Some(name) => {
                        with_set(&to, common.options(), |set| restore_member(set, name, restore))?
                    }
                    None => restore(&to)?,
                };
                messages::note(format_args!("restored backup {id}: {}", contents(&restored)));
                Ok(())
            }
        }
    }
}

/// Has `restore` make a lone store within the set's directory, which the set then adopts.
fn restore_member(
    set: &StoreSet,
    name: &str,
    restore: impl FnOnce(&Path) -> Result<BackupInfo>,
) -> Result<BackupInfo> {
    // Before a long download. This also refuses a name that no member can have.
    match set.store_blocking(name, Options::default().existence(Existence::MustExist)) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) if error.kind() == ErrorKind::InvalidInput => return Err(error.into()),
        _ => return Err(Failure::failed(format_args!("the set has a member {name:?} already"))),
    }
    let lone = set.dir().join("restoring");
    let clear = || match fs::remove_dir_all(&lone) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed
            .map_err(|error| Failure::cannot(format_args!("remove {}", lone.display()), error)),
    };
    // Only a restore that was killed can have left it, since this process has the set.
    clear()?;
    let restored = restore(&lone)
        .and_then(|restored| Ok(set.adopt_blocking(name, &lone).map(|()| restored)?));
    restored.inspect_err(|_| _ = clear())
}

fn no_backup(backups: &Backups) -> Failure {
    Failure::failed(format_args!("there is no backup in {backups}"))
}

fn contents(backup: &BackupInfo) -> String {
    let snapshot = backup.snapshot.map(|id| format!("snapshot {id} and ")).unwrap_or_default();
    let at = backup.checkpoint.map(|at| format!(", at checkpoint {at}")).unwrap_or_default();
    format!("{snapshot}{}{at}, {}", text::records(backup.indexes.clone()), HumanBytes(backup.size))
}

fn list(backups: &Backups, id: Option<BackupId>, json: bool) -> Result {
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    for each in id.map_or_else(|| backups.list_blocking(), |id| Ok(vec![id]))? {
        let (row, object) = match backups.describe_blocking(each) {
            Ok(backup) => {
                let created = humantime::format_rfc3339_seconds(backup.created.min(year_9999()));
                let object = as_json(&backup, &created.to_string());
                ([created.to_string(), contents(&backup)], object)
            }
            // It has been deleted since it was listed.
            Err(error) if error.kind() == ErrorKind::NotFound && id.is_none() => continue,
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
                let why = |kind| (error.kind() == kind).then(|| error.to_string());
                let object = json!({
                    "id": each.to_string(),
                    "damage": why(ErrorKind::Damaged),
                    "unsupported": why(ErrorKind::Unsupported),
                });
                (["unreadable".to_owned(), error.to_string()], object)
            }
            Err(error) => return Err(error.into()),
        };
        let [created, contents] = row;
        rows.push([each.to_string(), created, contents]);
        objects.push(object);
    }
    output::print(|output| if json { output.json(&objects) } else { output.table(&rows) })
}

/// Later times cannot be written.
fn year_9999() -> SystemTime {
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799)
}

fn as_json(backup: &BackupInfo, created: &str) -> Value {
    json!({
        "id": backup.id.to_string(),
        "created": created,
        "label": backup.label,
        "checkpoint": backup.checkpoint,
        "snapshot": backup.snapshot.map(|id| id.to_string()),
        "first_index": backup.indexes.clone().next(),
        "last_index": backup.indexes.clone().next_back(),
        "bytes": backup.size,
        "damage": null,
        "unsupported": null,
    })
}

fn verify(backups: Backups, id: Option<BackupId>, pace: &Pace) -> Result {
    let mut ids = id.map_or_else(|| backups.list_blocking(), |id| Ok(vec![id]))?;
    let bar = Bar::bytes("verifying");
    let Verified { damage: found, gone, .. } =
        pace.apply(backups.clone(), &bar).verify_blocking(&ids)?;
    drop(bar);
    if let Some(id) = id.filter(|id| gone.contains(id)) {
        return Err(Failure::failed(format_args!("there is no backup {id} in {backups}")));
    }
    gone.iter().for_each(|id| messages::note(format_args!("backup {id} was deleted meanwhile")));
    ids.retain(|id| !gone.contains(id));
    if ids.is_empty() {
        return Err(no_backup(&backups));
    }
    let printed = output::print(|output| {
        ids.iter().try_for_each(|id| {
            let mut own = found.iter().filter(|(of, _)| of == id).peekable();
            if own.peek().is_none() {
                output.line(format_args!("{id}: sound"))?;
            }
            own.try_for_each(|(_, damage)| output.line(format_args!("{id}: {damage}")))
        })
    });
    match found.first() {
        None => printed,
        Some((id, damage)) => Err(Failure::new(
            Status::Damaged,
            format_args!("backup {id} cannot be restored: {damage}"),
        )),
    }
}

fn report(deleted: Deleted) -> Result {
    match deleted.postponed {
        Some(why) => messages::warn(format_args!("a later delete will free the space: {why}")),
        None => messages::note(format_args!("freed {}", HumanBytes(deleted.bytes_freed))),
    }
    output::print(|output| deleted.backups.iter().try_for_each(|id| output.line(id)))
}

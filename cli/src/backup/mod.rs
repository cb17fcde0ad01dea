//! `cairnlog backup`.

mod create;
mod list;
mod location;
mod restore;

use std::path::PathBuf;
use std::time::Duration;

use cairnlog::Disk;
use cairnlog::backup::{BackupId, Backups, Deleted, Verified};
use clap::{ArgGroup, Subcommand};
use indicatif::HumanBytes;

pub(crate) use self::location::KeyFile;
use self::location::{Location, Pace, failure, keys, no_backup};
use crate::args::Common;
use crate::failure::{Failure, Result, Status};
use crate::progress::Bar;
use crate::{messages, output, time};

const EXAMPLES: &str = "\
Examples:
  cairnlog backup create data --to /mnt/backups/data
  cairnlog backup keygen backup.key
  cairnlog backup create data --to s3://bucket/data --follow --compress --key-file backup.key
  cairnlog backup list s3://bucket/data --key-file backup.key
  cairnlog backup restore /mnt/backups/data --to restored --until-time 2025-03-14T09:30:00Z
  cairnlog backup delete /mnt/backups/data --keep-within 7d

S3 takes AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN, AWS_REGION and
AWS_ENDPOINT_URL from the environment.";

/// Make, list, verify, delete or restore backups, in a directory or S3
#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum Command {
    /// Back up a store or a set, sending only what is not there yet, and print the id (live)
    Create(create::Create),
    /// List the backups, oldest first, with the points that each restores to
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
    #[command(group(ArgGroup::new("which").required(true)))]
    Delete {
        #[command(flatten)]
        location: Location,
        /// This one
        #[arg(long, group = "which")]
        id: Option<BackupId>,
        /// All but the newest N
        #[arg(long, value_name = "N", group = "which")]
        keep: Option<usize>,
        /// All that is not needed to restore to any moment of the last D
        #[arg(long, value_name = "D", group = "which", value_parser = time::duration)]
        keep_within: Option<Duration>,
    },
    /// Make a new store or set from the backups, verifying every byte
    Restore(restore::Restore),
    /// Write a new key for encrypted backups to a file that only its owner can read
    Keygen {
        /// The file, which must not exist
        file: PathBuf,
    },
    /// Have an encrypted location open with another key, without sending its data again
    #[command(mut_arg("key_file", |arg| arg.required(true)))]
    Rekey {
        #[command(flatten)]
        location: Location,
        /// The key that takes the place of --key-file
        #[arg(long, value_name = "FILE")]
        new_key_file: PathBuf,
    },
}

impl Command {
    pub(crate) fn takes_a_store(&self) -> bool {
        matches!(self, Self::Create(_) | Self::List { .. } | Self::Restore(_))
    }

    pub(crate) fn run(self, common: &Common) -> Result {
        // Not every command here opens a store, and `--io uring` must fail in all of them alike.
        if common.io() == cairnlog::Io::Uring {
            Disk::new(common.io()).map_err(Failure::failed)?;
        }
        match self {
            Self::Create(create) => create.run(common),
            Self::List { location, id, json } => {
                let backups = common.member.iter().fold(location.open()?, Backups::member);
                list::list(&backups, id, json)
            }
            Self::Verify { location, id, pace } => verify(location.open()?, id, &pace),
            Self::Delete { location, id, keep, keep_within } => {
                let backups = location.open()?;
                let deleted = match (id, keep, keep_within) {
                    (Some(id), ..) => backups.delete_blocking(id),
                    (_, Some(count), _) => backups.keep_newest_blocking(count),
                    (.., span) => backups.keep_within_blocking(span.expect("one is required")),
                };
                report(deleted.map_err(|error| failure(&backups, error))?)
            }
            Self::Restore(restore) => restore.run(common),
            Self::Keygen { file } => {
                keys::generate(&file)?;
                messages::note("keep a copy elsewhere: without the key its backups are lost");
                Ok(())
            }
            Self::Rekey { location, new_key_file } => {
                keys::change(&location.open()?, &new_key_file)?;
                messages::note("if a follower sends to it, start that again with the new key");
                Ok(())
            }
        }
    }
}

fn verify(backups: Backups, id: Option<BackupId>, pace: &Pace) -> Result {
    let mut ids = id
        .map_or_else(|| backups.list_blocking(), |id| Ok(vec![id]))
        .map_err(|it| failure(&backups, it))?;
    let bar = Bar::bytes("verifying");
    let Verified { damage: found, gone, .. } = pace
        .apply(backups.clone(), &bar)
        .verify_blocking(&ids)
        .map_err(|it| failure(&backups, it))?;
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

//! `cairnlog backup restore`.

use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use cairnlog::backup::{BackupId, Point, Restored};
use cairnlog::limits::journal::{MAX_SEGMENT_SIZE, MIN_SEGMENT_SIZE};
use cairnlog::{ErrorKind, Existence, Options, StoreSet};
use clap::Args;

use super::location::{Location, Pace, failure};
use crate::args::{Common, size_within, with_set};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{interrupt, messages, text, time};

#[derive(Debug, Args)]
pub(crate) struct Restore {
    #[command(flatten)]
    location: Location,
    /// The new directory, which must be absent or empty; or with --store, a set to add the member to
    #[arg(long, value_name = "DIR")]
    to: PathBuf,
    /// This backup as it is, and not the latest state; with --until-…, the one to start from
    #[arg(long)]
    id: Option<BackupId>,
    /// End with the record that has this index
    #[arg(long, value_name = "I", group = "until")]
    until_index: Option<u64>,
    /// End with the record that has this position, or before the first with a higher one
    #[arg(long, value_name = "P", group = "until")]
    until_position: Option<u64>,
    /// End before the first record with a later time
    #[arg(long, value_name = "T", group = "until", value_parser = time::parse)]
    until_time: Option<SystemTime>,
    /// The most that a segment file takes [default: 64MiB]
    #[arg(long, value_name = "S", value_parser = size_within(MIN_SEGMENT_SIZE..=MAX_SEGMENT_SIZE))]
    segment_size: Option<u64>,
    #[command(flatten)]
    pace: Pace,
}

impl Restore {
    pub(super) fn run(self, common: &Common) -> Result {
        let (backups, bar) = (self.location.open()?, Bar::bytes("restoring"));
        let backups = common.member.iter().fold(backups, |backups, name| backups.member(name));
        let options = self.segment_size.into_iter().fold(common.options(), Options::segment_size);
        let point = (self.until_index.map(Point::Index))
            .or(self.until_position.map(Point::Position))
            .or(self.until_time.map(Point::Time));
        interrupt::catch()?;
        let backups = self.pace.apply(backups, &bar);
        let restore = |to: &Path| {
            let restored = match (self.id, point) {
                (Some(id), None) => backups
                    .restore_blocking(id, to, options)
                    .map(|backup| format!("backup {id}: {}", super::list::contents(&backup))),
                (Some(id), Some(point)) => {
                    backups.restore_from_blocking(id, point, to, options).map(describe)
                }
                (None, point) => backups
                    .restore_to_blocking(point.unwrap_or(Point::Latest), to, options)
                    .map(describe),
            };
            restored.map_err(|error| failure(&backups, error))
        };
        let restored = match &common.member {
            Some(name) if StoreSet::exists(&self.to, &common.options())? => {
                with_set(&self.to, common.options(), |set| {
                    restore_member(set, name, common, restore)
                })?
            }
            _ => restore(&self.to)?,
        };
        drop(bar);
        messages::note(format_args!("restored {restored}"));
        Ok(())
    }
}

fn describe(Restored { backup, indexes, members, as_of, .. }: Restored) -> String {
    let what = members.map_or_else(|| text::records(indexes), |all| super::list::members(&all));
    let when = as_of.map(|time| format!(", as of {}", time::show(time))).unwrap_or_default();
    format!("{what}{when}, from backup {backup}")
}

/// Has `restore` make a lone store within the set's directory, which the set then adopts.
fn restore_member<T>(
    set: &StoreSet,
    name: &str,
    common: &Common,
    restore: impl FnOnce(&Path) -> Result<T>,
) -> Result<T> {
    // Before a long download. This also refuses a name that no member can have.
    match set.store_blocking(name, common.options().existence(Existence::MustExist)) {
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

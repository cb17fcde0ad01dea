//! Opening a location as the arguments say, and what to tell of its errors.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use cairnlog::backup::Backups;
use cairnlog::{Error, ErrorKind, Options, StoreSet};
use clap::Args;

use crate::args::{is_lone_store, size_within};
use crate::failure::{Failure, Result, Status};
use crate::messages;
use crate::progress::Bar;

#[derive(Debug, Args)]
pub(crate) struct Location {
    /// A path, or s3://bucket/prefix
    url: OsString,
    #[command(flatten)]
    key: KeyFile,
}

impl Location {
    pub(super) fn open(&self) -> Result<Backups> {
        self.key.open(&self.url)
    }
}

#[derive(Debug, Args)]
pub(crate) struct KeyFile {
    /// The key of an encrypted location, from `backup keygen`
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
}

impl KeyFile {
    pub(crate) fn is_given(&self) -> bool {
        self.key_file.is_some()
    }

    pub(crate) fn open(&self, url: &OsStr) -> Result<Backups> {
        let (backups, path) = (Backups::open(url)?, Path::new(url));
        // Only a warning, since a location may lie in any directory.
        if path.is_dir()
            && (is_lone_store(path) || StoreSet::exists(path, &Options::default()).unwrap_or(false))
        {
            messages::warn(format_args!(
                "{backups} holds a store or a set, but is given as the backup location"
            ));
        }
        match &self.key_file {
            Some(file) => keys::unlock(backups, file),
            None => Ok(backups),
        }
    }
}

#[derive(Debug, Args)]
pub(crate) struct Pace {
    /// Read at most this much a second
    #[arg(long, value_name = "S", value_parser = size_within(1..=u64::MAX))]
    rate_limit: Option<u64>,
}

impl Pace {
    pub(super) fn limit(&self, backups: Backups) -> Backups {
        self.rate_limit.into_iter().fold(backups, Backups::rate_limit)
    }

    pub(super) fn apply(&self, backups: Backups, bar: &Bar) -> Backups {
        self.limit(backups.with_progress(bar.progress()))
    }
}

/// Damage in a location has another remedy than that in a store.
pub(super) fn failure(backups: &Backups, error: Error) -> Failure {
    let url = backups.to_string();
    match error.kind() {
        ErrorKind::Damaged if error.damage().is_some_and(|it| it.file().starts_with(&url)) => {
            let remedy = "`cairnlog backup verify` says which backups are sound";
            Failure::new(Status::Damaged, format_args!("{error}; {remedy}"))
        }
        _ => error.into(),
    }
}

pub(super) fn no_backup(backups: &Backups) -> Failure {
    Failure::failed(format_args!("there is no backup in {backups}"))
}

#[cfg(not(all(feature = "compression", feature = "encryption")))]
pub(super) fn lacks(feature: &str) -> Failure {
    Failure::failed(format_args!("this program was built without the feature `{feature}`"))
}

#[cfg(feature = "encryption")]
pub(super) mod keys {
    use cairnlog::backup::Key;

    use super::*;

    pub(crate) fn generate(file: &Path) -> Result {
        Ok(Key::generate_file(file).map(drop)?)
    }

    pub(crate) fn unlock(backups: Backups, file: &Path) -> Result<Backups> {
        Ok(backups.key(Key::from_file(file)?))
    }

    pub(crate) fn change(backups: &Backups, file: &Path) -> Result {
        backups.rekey_blocking(Key::from_file(file)?).map_err(|error| failure(backups, error))
    }
}

#[cfg(not(feature = "encryption"))]
pub(super) mod keys {
    use super::*;

    pub(crate) fn generate(_: &Path) -> Result {
        Err(lacks("encryption"))
    }

    pub(crate) fn unlock(_: Backups, _: &Path) -> Result<Backups> {
        Err(lacks("encryption"))
    }

    pub(crate) fn change(_: &Backups, _: &Path) -> Result {
        Err(lacks("encryption"))
    }
}

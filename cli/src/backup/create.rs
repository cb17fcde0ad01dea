//! `cairnlog backup create`.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use cairnlog::backup::{Archiver, ArchiverOptions, Backups};
use cairnlog::{Disk, Error, ErrorKind, Io, Store, StoreSet};
use clap::Args;
use futures_lite::future;
use indicatif::HumanBytes;

use super::list::contents;
use super::location::{KeyFile, Pace, failure};
use crate::args::{Common, open_set, size_within};
use crate::failure::{Failure, Result};
use crate::progress::Bar;
use crate::{interrupt, messages, output, time};

/// How often it looks whether a signal has come.
const POLL: Duration = Duration::from_millis(50);

#[derive(Debug, Args)]
pub(crate) struct Create {
    /// The directory of the store, or of the whole set
    dir: PathBuf,
    /// A path, or s3://bucket/prefix; one for each store or set
    #[arg(long, value_name = "URL")]
    to: OsString,
    /// End at the committed record with this position, or without positions this index; or at
    /// the checkpoint of this name
    #[arg(long, value_name = "P|NAME", conflicts_with = "follow")]
    checkpoint: Option<String>,
    /// Go on sending what is new until stopped, also across restarts of the writer
    #[arg(long)]
    follow: bool,
    /// With --follow, how often to send [default: 500ms]
    #[arg(long, value_name = "D", value_parser = time::duration, requires = "follow")]
    interval: Option<Duration>,
    /// With --follow, how much to keep on the store's disk while it cannot send [default: 1GiB]
    #[arg(long, value_name = "S", value_parser = size_within(0..=u64::MAX), requires = "follow")]
    max_backlog: Option<u64>,
    /// Compress what is sent
    #[arg(long)]
    compress: bool,
    #[command(flatten)]
    key: KeyFile,
    #[command(flatten)]
    pace: Pace,
}

enum Source {
    Store(Store),
    Set(StoreSet),
}

impl Create {
    pub(super) fn run(self, common: &Common) -> Result {
        let backups = self.key.open(&self.to)?;
        let backups = if self.compress { compressing(backups)? } else { backups };
        let source = match common.means_a_whole_set(&self.dir) {
            true => {
                common.refuse_label()?;
                Source::Set(open_set(&self.dir, common.options().read_only(true))?)
            }
            false => Source::Store(common.open_live(&self.dir)?),
        };
        interrupt::catch()?;
        if self.follow { self.follow(backups, source) } else { self.once(backups, source) }
    }

    fn once(&self, backups: Backups, source: Source) -> Result {
        let bar = Bar::bytes("backing up");
        let backups = self.pace.apply(backups, &bar);
        let created = match (&source, &self.checkpoint) {
            (Source::Set(set), None) => backups.create_set_blocking(set),
            (Source::Set(_), Some(_)) => {
                return Err(Failure::failed("a checkpoint is one member's: name it with --store"));
            }
            (Source::Store(store), None) => backups.create_blocking(store),
            (Source::Store(store), Some(at)) => match at.parse() {
                Ok(position) => backups.create_at_blocking(store, position),
                Err(_) => backups.create_at_checkpoint_blocking(store, at),
            },
        };
        drop(bar);
        let created = created.map_err(|error| failure(&backups, error))?;
        let (sent, held) = (HumanBytes(created.bytes_sent), contents(&created.backup));
        messages::note(format_args!("backed up {held}; sent {sent}"));
        output::print(|output| output.line(created.backup.id))
    }

    fn follow(&self, backups: Backups, source: Source) -> Result {
        let options =
            self.interval.into_iter().fold(ArchiverOptions::default(), ArchiverOptions::interval);
        let options = self.max_backlog.into_iter().fold(options, ArchiverOptions::max_backlog);
        let backups = self.pace.limit(backups);
        // The source is dropped here, or it would keep the writer from freeing anything.
        let archiver = match source {
            Source::Store(store) => backups.archive(&store, options),
            Source::Set(set) => backups.archive_set(&set, options),
        };
        let timers = Disk::new(Io::Blocking).map_err(Failure::failed)?;
        let stopped = || async {
            while !interrupt::is_caught() {
                timers.delay(POLL).await;
            }
        };
        let begin = async { Some(begin(&archiver, &backups).await) };
        let Some(begun) = timers.block_on(future::or(begin, async {
            stopped().await;
            None
        })) else {
            return Ok(());
        };
        begun?;
        let refused = async {
            loop {
                match archiver.stats().last_error.filter(is_lasting) {
                    Some(error) => return Err(failure(&backups, error)),
                    None => timers.delay(POLL).await,
                }
            }
        };
        timers.block_on(future::or(refused, async {
            stopped().await;
            Ok(())
        }))?;
        archiver.stop_blocking().map_err(|error| failure(&backups, error))
    }
}

/// Whether no later attempt will mend it, as after a change of the key.
fn is_lasting(error: &Error) -> bool {
    matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::Unsupported | ErrorKind::WrongLabel)
}

async fn begin(archiver: &Archiver, backups: &Backups) -> Result {
    match archiver.flush().await {
        Ok(()) => messages::note(format_args!("{backups} is up to date, and follows the log")),
        Err(error) if is_lasting(&error) => {
            return Err(failure(backups, error));
        }
        // The archiver has warned of it.
        Err(_) => {}
    }
    Ok(())
}

#[cfg(feature = "compression")]
fn compressing(backups: Backups) -> Result<Backups> {
    Ok(backups.compress(true))
}

#[cfg(not(feature = "compression"))]
fn compressing(_: Backups) -> Result<Backups> {
    Err(super::location::lacks("compression"))
}

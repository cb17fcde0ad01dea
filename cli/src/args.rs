//! The arguments that several commands take, and opening a store as they say.

use std::ops::RangeInclusive;
use std::path::Path;

use cairnlog::StoreSet;
use cairnlog::{ErrorKind, Existence, Io, Options, Store};
use clap::{Args, ValueEnum};
use indicatif::HumanBytes;

use crate::failure::{Failure, Result, Status};
use crate::{messages, text};

#[derive(Debug, Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Common {
    /// The I/O driver; uring fails rather than fall back
    #[arg(long, global = true, value_enum, default_value_t = Driver::Auto)]
    io: Driver,
    /// Refuse a store with another label; a new store gets this one
    #[arg(long, global = true)]
    label: Option<String>,
    /// Work on this member of the set in DIR; what creates a store creates a member
    #[arg(long = "store", global = true, value_name = "NAME")]
    pub(crate) member: Option<String>,
    /// Say what is being done, also when stderr is no terminal
    #[arg(short, long, global = true)]
    pub(crate) verbose: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Driver {
    Auto,
    Uring,
    Blocking,
}

/// How records are written as text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Format {
    Lines,
    Jsonl,
}

/// Who decides that a record is committed.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub(crate) enum CommitBy {
    Journal,
    Caller,
}

impl CommitBy {
    pub(crate) fn apply(who: Option<Self>, options: Options) -> Options {
        match who {
            Some(Self::Journal) => options.commit_by(cairnlog::CommitBy::Journal),
            Some(Self::Caller) => options.commit_by(cairnlog::CommitBy::Caller),
            None => options,
        }
    }
}

impl Common {
    pub(crate) fn io(&self) -> Io {
        match self.io {
            Driver::Auto => Io::Auto,
            Driver::Uring => Io::Uring,
            Driver::Blocking => Io::Blocking,
        }
    }

    /// Options that create a store if there is none.
    pub(crate) fn options(&self) -> Options {
        // A command does what it was asked, and no background reading. It reads a record once, so
        // maps would only swell the process, and turn a failing device's error into SIGBUS.
        let options = Options::default().io(self.io()).scrub_interval(None).mmap(false);
        match &self.label {
            Some(label) => options.label(label),
            None => options,
        }
    }

    /// Whether `dir` is a set of which no member is named. If that cannot be told, opening it as a
    /// store says why.
    pub(crate) fn means_a_whole_set(&self, dir: &Path) -> bool {
        self.member.is_none() && StoreSet::exists(dir, &self.options()).unwrap_or(false)
    }

    /// Refuses `--store` on a lone store.
    pub(crate) fn check_member(&self, dir: &Path) -> Result {
        if self.member.is_some() && is_lone_store(dir) {
            return Err(Failure::failed(format_args!(
                "{} holds a lone store, not a set: leave out --store",
                dir.display()
            )));
        }
        Ok(())
    }

    /// For a command on a whole set, where a label would look like a safeguard and be none.
    pub(crate) fn refuse_label(&self) -> Result {
        let why = "a set has no label, only its members have: leave out --label";
        self.label.as_ref().map_or(Ok(()), |_| Err(Failure::new(Status::Usage, why)))
    }

    /// Opens the store in `dir`, or the member that is named together with its set.
    fn open(&self, dir: &Path, options: Options) -> Result<(Store, Option<StoreSet>)> {
        let Some(name) = &self.member else {
            if self.means_a_whole_set(dir) {
                let dir = dir.display();
                return Err(Failure::failed(format_args!(
                    "{dir} is a set: name a member with --store"
                )));
            }
            return Ok((Store::open_blocking(directory(dir)?, options)?, None));
        };
        self.check_member(dir)?;
        let set = open_set(dir, options.clone())?;
        Ok((set.store_blocking(name, options)?, Some(set)))
    }

    /// Opens a store without changing it, also beside a writer.
    pub(crate) fn open_live(&self, dir: &Path) -> Result<Store> {
        Ok(self.open(dir, self.options().read_only(true))?.0)
    }

    /// Changes a store that exists.
    pub(crate) fn change<T>(
        &self,
        dir: &Path,
        work: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        self.with_store(dir, self.options().existence(Existence::MustExist), work)
    }

    /// Opens a store for `work`, and closes it whatever comes of that.
    pub(crate) fn with_store<T>(
        &self,
        dir: &Path,
        options: Options,
        work: impl FnOnce(&Store) -> Result<T>,
    ) -> Result<T> {
        let (store, set) = self.open(dir, options)?;
        let outcome = work(&store);
        let closed = store.close_blocking().and(set.map_or(Ok(()), |set| set.close_blocking()));
        outcome.and_then(|value| Ok(closed.map(|()| value)?))
    }

    /// The store in `dir` as arguments that can be pasted into a shell.
    pub(crate) fn words(&self, dir: &Path) -> String {
        text::store_words(dir, self.member.as_deref())
    }
}

/// Opens a set that exists.
pub(crate) fn open_set(dir: &Path, options: Options) -> Result<StoreSet> {
    let opened = StoreSet::open_blocking(directory(dir)?, options.existence(Existence::MustExist));
    opened.map_err(|error| match error.kind() {
        ErrorKind::NotFound if !dir.exists() => {
            Failure::failed(format_args!("{error}; `cairnlog set create` makes one"))
        }
        _ => error.into(),
    })
}

pub(crate) fn is_lone_store(dir: &Path) -> bool {
    dir.join("journal").is_dir()
}

/// Names are taken exactly, so a stray space makes a second member that looks like the first.
pub(crate) fn warn_if_padded(name: &str) {
    if name.trim() != name {
        messages::warn(format_args!("the member's name {name:?} starts or ends with a space"));
    }
}

/// Opens a set that exists for `work`, and closes it whatever comes of that.
pub(crate) fn with_set<T>(
    dir: &Path,
    options: Options,
    work: impl FnOnce(&StoreSet) -> Result<T>,
) -> Result<T> {
    let set = open_set(dir, options)?;
    let (outcome, closed) = (work(&set), set.close_blocking());
    outcome.and_then(|value| Ok(closed.map(|()| value)?))
}

/// Refuses a file where a store's directory is meant, as when two arguments are swapped.
pub(crate) fn directory(dir: &Path) -> Result<&Path> {
    if dir.exists() && !dir.is_dir() {
        let dir = dir.display();
        return Err(Failure::failed(format_args!("{dir} is not a directory, so it is no store")));
    }
    Ok(dir)
}

/// A parser of sizes within `range`.
pub(crate) fn size_within(
    range: RangeInclusive<u64>,
) -> impl Fn(&str) -> Result<u64, String> + Clone {
    move |text| match parse_size::parse_size(text) {
        Ok(size) if range.contains(&size) => Ok(size),
        Ok(size) => {
            let (least, most) = (HumanBytes(*range.start()), HumanBytes(*range.end()));
            // 4M is less than 4MiB, which a bare range would not explain.
            Err(format!("it must be from {least} to {most}, and is {}", HumanBytes(size)))
        }
        Err(_) => Err("a size reads like 4096, 64KiB, 1MiB or 1GB".to_owned()),
    }
}

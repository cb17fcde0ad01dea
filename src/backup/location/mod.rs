//! All that backups need of the place that keeps them.

#[cfg(feature = "object-store-014")]
pub(super) mod bucket;
pub(super) mod directory;

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use cairnlog_disk::Readers;

use super::buffer::{Buffer, Pool};
use crate::Result;

/// Runs on any executor. It may begin before it is polled, and go on after it is dropped.
pub(crate) type Op<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// A set of named files or objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Area {
    Objects,
    Manifests,
    /// What archivers have sent between their backups.
    Archive,
    /// The envelopes of an encrypted location's key.
    Keys,
    /// An empty file for each thing not to build on: what a check has found missing or altered,
    /// and a backup that is about to be deleted.
    Suspects,
}

impl Area {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Objects => "objects",
            Self::Manifests => "backups",
            Self::Archive => "archive",
            Self::Keys => "keys",
            Self::Suspects => "suspects",
        }
    }
}

pub(super) fn is_envelope(name: &str) -> bool {
    name.len() == 16 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

#[derive(Debug)]
pub(crate) struct Listed {
    pub(crate) name: String,
    pub(crate) len: u64,
}

#[derive(Debug)]
pub(crate) enum Fetched {
    Found(Buffer),
    Missing,
    TooLong,
}

/// Any number of backups may be made at once, but none while unused objects are removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Create,
    Sweep,
    /// Giving an empty location its key, which excludes all else.
    #[cfg_attr(not(any(feature = "encryption", feature = "object-store-014")), expect(dead_code))]
    FirstKey,
}

/// Displays as its path or URL. A change shows to every later call, of any process.
pub(crate) trait Storage: fmt::Debug + fmt::Display + Send + Sync {
    /// A handle that keeps to one place from its first use on, if its name could come to mean another.
    fn for_one_job(&self) -> Option<Arc<dyn Storage>> {
        None
    }

    /// Nothing, if someone is at work for the other purpose.
    fn claim(&self, purpose: Purpose) -> Op<Option<Box<dyn Claim>>>;
    fn list(&self, area: Area) -> Op<Vec<Listed>>;
    fn get(&self, area: Area, name: &str, most: u64, pool: &Pool) -> Op<Fetched>;
    /// The name shows with all the contents or not at all, even after a crash.
    fn put(&self, area: Area, name: &str, contents: Buffer) -> Op<()>;
    /// Names that are absent are no error.
    fn remove(&self, area: Area, names: Vec<String>) -> Op<()>;
    /// Makes every earlier change durable, whoever made it.
    fn sync(&self, area: Area) -> Op<()>;

    /// Who can read the backups. The defaults of these two suit a place without local users.
    fn readers(&self) -> Op<Readers> {
        Box::pin(async { Ok(Readers::Anyone) })
    }

    /// Makes the area ready for use, and keeps all others out of it.
    fn restrict(&self, _: Area, _: Readers) -> Op<()> {
        Box::pin(async { Ok(()) })
    }
}

pub(crate) trait Claim: Send + Sync {
    /// Fails unless the claim has held without a break.
    fn check(&self) -> Op<()>;
    /// Removes what dead processes have left half written, if nobody else is at work. That lists all
    /// objects, and must come before the claimant's own writes.
    fn tidy(&self) -> Op<()> {
        Box::pin(async { Ok(()) })
    }
    /// It also ends with its process, though perhaps only after a while.
    fn release(self: Box<Self>) -> Op<()>;
}

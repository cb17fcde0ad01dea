//! All that backups need of the place that keeps them.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;

use super::buffer::{Buffer, Pool};
use crate::Result;

/// Runs on any executor. It may begin before it is polled, and go on after it is dropped.
pub(super) type Op<T> = Pin<Box<dyn Future<Output = Result<T>> + Send>>;

/// A set of named files or objects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Area {
    Objects,
    Manifests,
}

impl Area {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Objects => "objects",
            Self::Manifests => "backups",
        }
    }
}

#[derive(Debug)]
pub(super) struct Listed {
    pub(super) name: String,
    pub(super) len: u64,
}

#[derive(Debug)]
pub(super) enum Fetched {
    Found(Buffer),
    Missing,
    TooLong,
}

/// Any number of backups may be made at once, but none while unused objects are removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Create,
    Sweep,
}

/// Displays as its path or URL. A change shows to every later call, of any process.
pub(super) trait Storage: fmt::Debug + fmt::Display + Send + Sync {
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
}

pub(super) trait Claim: Send + Sync {
    /// Fails unless the claim has held without a break.
    fn check(&self) -> Op<()>;
    /// It also ends with its process, though perhaps only after a while.
    fn release(self: Box<Self>) -> Op<()>;
}

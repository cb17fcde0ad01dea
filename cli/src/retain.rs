//! `cairnlog retain`.

use std::path::PathBuf;
use std::time::Duration;

use cairnlog::{Existence, Journal, Retention, Store, StoreSet};
use clap::Args;
use futures_lite::future;

use crate::args::{Common, size_within, with_set};
use crate::failure::{Failure, Result};
use crate::{messages, text, time};

/// How many members are erased together, and so share a move of the shared journal.
const TOGETHER: usize = 256;

const EXAMPLES: &str = "\
Examples:
  cairnlog retain data --age 7d
  cairnlog retain data --age 90d --size 10GiB --break-holds";

/// Drop the records that are past an age or a size, and erase all that was ever dropped
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Retain {
    /// The directory of a store, or of a set for each of its members
    dir: PathBuf,
    /// Drop the records from the log's start that are older than this, such as 12h or 7d
    #[arg(long, value_name = "D", value_parser = time::duration, allow_hyphen_values = true)]
    age: Option<Duration>,
    /// Keep only the newest records that take this much, such as 10GiB
    #[arg(long, value_name = "S", value_parser = size_within(0..=u64::MAX))]
    size: Option<u64>,
    /// Break the holds that would keep such records
    #[arg(long)]
    break_holds: bool,
}

impl Retain {
    pub(crate) fn run(self, common: &Common) -> Result {
        if common.means_a_whole_set(&self.dir) {
            return with_set(&self.dir, common.options(), |set| self.on_set(common, set));
        }
        common.change(&self.dir, |store| {
            self.drop_records(store, "")?;
            erase(&[store.journal().clone()])
        })
    }

    fn drop_records(&self, store: &Store, whose: &str) -> Result {
        let retention = Retention::default().age(self.age).size(self.size);
        let retained =
            store.retain_blocking(retention.break_holds(self.break_holds).erase_within(None))?;
        messages::note(format_args!("{whose}dropped {}", text::records(retained.dropped)));
        if let Some(blocker) = retained.blocker {
            let overdue = text::count(retained.overdue, "more record");
            messages::warn(format_args!("{whose}kept {overdue} past the limits, since {blocker}"));
        }
        Ok(())
    }

    /// One member's trouble does not keep the others' records.
    fn on_set(&self, common: &Common, set: &StoreSet) -> Result {
        let (options, mut outcome) = (common.options().existence(Existence::MustExist), Ok(()));
        let mut each = |name: &String| -> Option<Journal> {
            let retained = set
                .store_blocking(name, options.clone())
                .map_err(Failure::from)
                .and_then(|store| {
                    self.drop_records(&store, &format!("{name}: "))
                        .map(|()| store.journal().clone())
                });
            let note = |failure: Failure| match outcome.is_ok() {
                true => outcome = Err(failure.reworded(|why| format!("{name}: {why}"))),
                false => _ = failure.reworded(|why| format!("{name}: {why}")).report(),
            };
            retained.map_err(note).ok()
        };
        let journals = Vec::from_iter(set.members().iter().filter_map(&mut each));
        outcome.and(journals.chunks(TOGETHER).map(erase).fold(Ok(()), Result::and))
    }
}

fn erase(journals: &[Journal]) -> Result {
    let compacted = journals.iter().filter(|journal| journal.base().is_some());
    let mut calls = Vec::from_iter(compacted.map(|journal| Box::pin(journal.erase_compacted())));
    let started =
        Vec::from_iter(calls.iter_mut().map(|it| future::block_on(future::poll_once(it))));
    let outcomes = started.into_iter().zip(calls);
    let outcomes =
        outcomes.map(|(started, call)| started.unwrap_or_else(|| future::block_on(call)));
    outcomes.fold(Ok(()), cairnlog::Result::and).map_err(|error| {
        Failure::from(error)
            .reworded(|why| format!("the dropped records are not erased yet: {why}"))
    })
}

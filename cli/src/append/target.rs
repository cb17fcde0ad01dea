//! Where lines go: into one journal, or each into the member of a set that it names.

use std::collections::{BTreeSet, HashMap};

use cairnlog::limits::journal::MAX_MEMBERS;
use cairnlog::{Accepted, Batch, Error, ErrorKind, Journal, Options, Result, StoreSet};
use futures_lite::future;

use crate::args::warn_if_padded;

#[derive(Debug)]
pub(super) enum Target {
    /// With its name, if it is a member.
    One(Journal, Option<String>),
    Set(Box<Members>),
}

/// The members that lines have named so far, each with a number.
#[derive(Debug)]
pub(super) struct Members {
    set: StoreSet,
    options: Options,
    numbers: HashMap<String, usize>,
    journals: Vec<Journal>,
}

impl Target {
    pub(super) fn set(set: StoreSet, options: Options) -> Self {
        Self::Set(Box::new(Members { set, options, numbers: HashMap::new(), journals: Vec::new() }))
    }

    /// Opens the members with these `names` side by side, so that those which are new share a sync.
    /// Any error is met again at its own line.
    pub(super) fn prepare<'a>(&mut self, names: impl Iterator<Item = &'a str>) {
        let Self::Set(members) = self else { return };
        let names = BTreeSet::from_iter(names.filter(|name| !members.numbers.contains_key(*name)));
        // At the limit, the earlier lines must get the places.
        if names.len() < 2 || members.set.stats().members + names.len() > MAX_MEMBERS {
            return;
        }
        let (set, options) = (members.set.clone(), members.options.clone());
        let mut opening =
            Vec::from_iter(names.iter().map(|name| Box::pin(set.store(name, options.clone()))));
        let started = Vec::from_iter(
            opening.iter_mut().map(|open| future::block_on(future::poll_once(open))),
        );
        for ((name, open), started) in names.iter().zip(opening).zip(started) {
            if let Ok(store) = started.unwrap_or_else(|| future::block_on(open)) {
                members.add(name, store.journal());
            }
        }
    }

    /// Removes the members that were created for lines which have not been stored.
    pub(super) fn remove_unused(&self) {
        let Self::Set(members) = self else { return };
        // Records show once they are durable.
        let Ok(_) = members.set.write_blocking([]) else { return };
        let is_unused = |it: &Journal| it.open_report().created && it.last_index().is_none();
        let mut unused =
            members.numbers.iter().filter(|(_, number)| is_unused(&members.journals[**number]));
        // One that stays is only empty.
        _ = unused.try_for_each(|(name, _)| members.set.remove_blocking(name));
    }

    /// The number of the journal for a line that names the member `store`.
    pub(super) fn number_of(&mut self, store: Option<&str>) -> Result<usize> {
        let refuse = |why: String| Err(Error::new(ErrorKind::InvalidInput, why));
        match (self, store) {
            (Self::One(..), None) => Ok(0),
            (Self::One(_, Some(name)), Some(store)) if name == store => Ok(0),
            (Self::One(_, Some(name)), Some(store)) => {
                refuse(format!("its `store` is {store:?}, but --store is {name:?}"))
            }
            (Self::One(_, None), Some(_)) => {
                refuse("it has a `store`, which only a set takes (`cairnlog set create` makes one in a new directory)".to_owned())
            }
            (Self::Set(_), None) => {
                refuse("it has no `store`, which says which member it is for".to_owned())
            }
            (Self::Set(members), Some(name)) => match members.numbers.get(name) {
                Some(&number) => Ok(number),
                None => {
                    let store = members.set.store_blocking(name, members.options.clone())?;
                    Ok(members.add(name, store.journal()))
                }
            },
        }
    }

    /// Submits all or none, each to the journal with its number. Nothing, if there are none.
    pub(super) fn submit(
        &self,
        batches: impl Iterator<Item = (usize, Batch)>,
    ) -> Result<Option<Accepted>> {
        match self {
            Self::One(journal, _) => {
                batches.last().map(|(_, it)| journal.submit_blocking(it)).transpose()
            }
            Self::Set(members) => Ok(members
                .set
                .submit_blocking(batches.map(|(number, it)| (&members.journals[number], it)))?
                .pop()),
        }
    }
}

impl Members {
    /// Only the journal stays open, which takes less memory.
    fn add(&mut self, name: &str, journal: &Journal) -> usize {
        warn_if_padded(name);
        self.numbers.insert(name.to_owned(), self.journals.len());
        self.journals.push(journal.clone());
        self.journals.len() - 1
    }
}

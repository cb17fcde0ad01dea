//! Whether a sound journal is the one that the options ask for.

use std::path::Path;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Error, ErrorKind, Result};

use super::no_journal;
use crate::format::set;
use crate::log::{Identity, State};
use crate::options::{Existence, Options};

pub(crate) fn check_existence(dir: &Path, options: &Options, exists: bool) -> Result<()> {
    match (options.existence, exists) {
        (Existence::MustExist, false) => Err(no_journal(dir)),
        (Existence::MustBeNew, true) => {
            let message = format!("there is a journal in {} already", dir.display());
            Err(Error::new(ErrorKind::AlreadyExists, message))
        }
        _ => Ok(()),
    }
}

pub(crate) fn check_log(dir: &Path, options: &Options, state: &State) -> Result<()> {
    check_identity(dir, options, &state.named.identity)?;
    if options.stateless.is_some_and(|stateless| stateless != state.is_stateless()) {
        let how = if state.is_stateless() { "stateless" } else { "with a state" };
        let message = format!("the store of {} was made {how}, and stays so", dir.display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    let short = options.must_reach.and_then(|index| short_of_snapshot(dir, state, index));
    short.map_or(Ok(()), |damage| Err(damage.into()))
}

/// An older copy of the journal is sound in itself, and only the snapshots can tell.
pub(crate) fn short_of_snapshot(dir: &Path, state: &State, index: u64) -> Option<Damage> {
    (state.next <= index && state.named.intent.is_empty()).then(|| {
        let cause = format!("the log ends before the snapshot at index {index}");
        Damage::new(dir, 0, cause).affecting(state.next..index.saturating_add(1))
    })
}

pub(crate) fn check_identity(dir: &Path, options: &Options, found: &Identity) -> Result<()> {
    if found.label == set::LABEL && !options.is_shared {
        return Err(super::listing::within_a_set(dir));
    }
    let dir = dir.display();
    if let Some(label) = options.label.as_ref().filter(|&label| *label != found.label) {
        let message = format!("the journal in {dir} is labelled {:?}, not {label:?}", found.label);
        return Err(Error::new(ErrorKind::WrongLabel, message));
    }
    if let Some(who) = options.commit_by.filter(|&who| who != found.commit_by) {
        let made = found.commit_by;
        let message = format!("the journal in {dir} was made with CommitBy::{made:?}, not {who:?}");
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(())
}

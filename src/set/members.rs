//! The members of a set that are open as stores, and opening one.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, OnceLock};

use cairnlog_base::internal::{Turn, Turns};
use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::{JournalExt, JournalSetExt};
use cairnlog_journal::internal::{MemberHome, not_inherited};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::{Location, Nest};
use cairnlog_snapshot::internal::{SnapshotsExt, StoreOptionsExt};

use super::SetParts;
use crate::open;
use crate::parts::Parts;
use crate::store::{Duties, WeakStore};
use crate::{Error, ErrorKind, Journal, Options, Result, Store};

/// By name. A name is here while its store lives or somebody has its [`Place`].
#[derive(Debug, Default)]
pub(crate) struct Members(Mutex<BTreeMap<String, Slot>>);

#[derive(Debug, Default)]
struct Slot {
    turns: Turns,
    /// How many have the turn or wait for it.
    users: usize,
    store: WeakStore,
}

impl Members {
    pub(crate) fn open(&self) -> Vec<Arc<Parts>> {
        let all = Vec::from_iter(lock(&self.0).values().filter_map(|slot| slot.store.parts()));
        all.into_iter().filter(|parts| parts.life.check_open().is_ok()).collect()
    }

    /// Closes the snapshots of all, once the set has stopped.
    pub(super) async fn stop_all(&self) {
        let turns = Vec::from_iter(lock(&self.0).values().map(|slot| slot.turns.clone()));
        for turns in turns {
            // Whoever takes it next finds the set stopped.
            drop(turns.take().await);
        }
        let all = Vec::from_iter(lock(&self.0).values().filter_map(|slot| slot.store.parts()));
        all.iter().for_each(|parts| parts.life.stop());
        for parts in all {
            parts.life.ended().await;
        }
    }
}

/// The right to open the member of one name, or to take it in or out.
pub(super) struct Place {
    set: Arc<SetParts>,
    name: String,
    turn: Option<Turn>,
}

impl Place {
    /// Only a task of the library's may call this.
    pub(super) async fn take(set: &Arc<SetParts>, name: String) -> Result<Self> {
        let mut place = Self { set: Arc::clone(set), name, turn: None };
        let turns = place.slot(|slot| {
            slot.users += 1;
            slot.turns.clone()
        });
        place.turn = Some(turns.take().await);
        set.check_open().map(|()| place)
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    fn slot<T>(&self, change: impl FnOnce(&mut Slot) -> T) -> T {
        change(lock(&self.set.members.0).entry(self.name.clone()).or_default())
    }

    /// Closes the store, or waits until it is closed.
    pub(super) async fn close(&self) {
        if let Some(parts) = self.slot(|slot| std::mem::take(&mut slot.store)).parts() {
            parts.life.stop();
            parts.life.ended().await;
            // Its own handles hear the outcome.
            _ = parts.journal.close().await;
        }
    }

    /// `owner` keeps the set at work for as long as the store has a handle.
    pub(super) async fn open(&self, options: Options, owner: crate::StoreSet) -> Result<Store> {
        let set = &self.set;
        if let Some(store) = self.slot(|slot| slot.store.clone()).upgrade()
            && store.journal().check().err().is_none_or(|error| error.kind() != ErrorKind::Closed)
        {
            if options.retention.is_some() && options.retention != store.parts.retention.option {
                let message = format!(
                    "the member {:?} is open without this retention: close it to change that",
                    self.name
                );
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            // That checks the label, who commits, and whether it must be new.
            return set.journals.journal(&self.name, options.journal).await.map(|_| store);
        }
        if set.was_given_a_retention && options.retention.is_none() {
            return Err(not_inherited(&self.name, "retention"));
        }
        self.close().await;
        let read_only = set.journals.shared().is_read_only();
        let parts = open::start_anew(read_only, || self.assemble(&options, read_only)).await?;
        let duties = Duties {
            scrub_interval: None,
            #[cfg(feature = "metrics")]
            series: set.series.of_member(options.own_metrics),
        };
        let store = Store::start(parts, duties, Some(owner));
        self.slot(|slot| slot.store = store.downgrade());
        Ok(store)
    }

    async fn assemble(&self, options: &Options, read_only: bool) -> Result<Arc<Parts>> {
        let SetParts { journals, outside, budget, location, archivers, .. } = &*self.set;
        let journal = journals.journal(&self.name, options.journal.clone()).await?;
        let of_snapshots = open::paced(options, budget).read_only(read_only);
        let snapshots = look_at_snapshots(&journal, location, of_snapshots).await?;
        let reaches = async {
            let Some(index) = open::newest_index(&snapshots) else { return Ok(()) };
            // Beside a writer, the log must be at least as new as the snapshots.
            journal.refresh().await.and_then(|()| journal.check_reaches(index))
        };
        if let Err(error) = reaches.await {
            _ = snapshots.close().await;
            return Err(error);
        }
        let member = Some((self.name.as_str(), archivers));
        Ok(Parts::new(outside.clone(), journal, snapshots, budget.clone(), options, member))
    }
}

/// Begins to open the snapshots of the member that has `journal`. All members share one `location`.
pub(crate) async fn look_at_snapshots(
    journal: &Journal,
    location: &OnceLock<Arc<Location>>,
    options: cairnlog_snapshot::Options,
) -> Result<Snapshots> {
    let home = MemberHome::of(journal).expect("a set's journals are members");
    let (dir, (lock, member)) = (home.path().to_owned(), home.pins());
    let of_set = dir.ancestors().nth(2).expect("a member lies two names within its set");
    let location =
        Arc::clone(location.get_or_init(|| Location::new(journal.disk(), of_set).follow()));
    let nest = Nest { lock, location, member, make: Arc::new(move || home.make()) };
    Snapshots::look(journal.disk(), dir, options.nested(nest)).await
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut slots = lock(&self.set.members.0);
        let is_unused = slots.get_mut(&self.name).is_some_and(|slot| {
            slot.users -= 1;
            slot.users == 0 && slot.store.is_gone()
        });
        if is_unused {
            slots.remove(&self.name);
        }
    }
}

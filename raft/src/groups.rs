//! Many Raft groups as the members of one set.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};

use cairnlog::{Batch, Error, ErrorKind, Options, Result, Store, StoreSet};
use cairnlog_disk::internal::lock;

use crate::internal::{IMPORTING, has_log};

/// The named value that a member gets in the batch that makes it a group. Creating the member is a
/// commit of its own, so without this a crash could leave half of a split.
const GROUP: &str = "raft/group";

/// A node's Raft groups, each a store in one [`StoreSet`], so that they share their syncs. It goes
/// with every adapter, and clones share it.
///
/// Group 7 is the member `group-7`. Members with other names are left alone.
///
/// ```
/// use cairnlog_raft::Groups;
/// use cairnlog_raft::cairnlog::StoreSet;
///
/// # let dir = tempfile::tempdir()?;
/// let set = StoreSet::open_blocking(dir.path(), cairnlog_raft::options())?;
/// let groups = Groups::open_blocking(&set, "shop", cairnlog_raft::options())?;
/// let stores = groups.create_blocking(1..=64)?; // hand each to an adapter
/// groups.remove_blocking(7)?;
/// assert_eq!(groups.stores().len(), 63);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Groups(Arc<Shared>);

struct Shared {
    set: StoreSet,
    cluster: String,
    options: Options,
    stores: Mutex<BTreeMap<u64, Store>>,
    /// The groups that are being made or removed.
    claimed: Mutex<BTreeSet<u64>>,
}

fn name_of(id: u64) -> String {
    format!("group-{id}")
}

fn id_of(name: &str) -> Option<u64> {
    name.strip_prefix("group-")?.parse().ok().filter(|&id| name_of(id) == name)
}

/// Whether it holds nothing, or only a part of an import.
fn is_unmade(store: &Store) -> bool {
    let journal = store.journal();
    journal.value(IMPORTING).is_some() || (journal.values().is_empty() && !has_log(store))
}

impl Groups {
    /// Opens each group of `set` with `options`, which come from [`options`](crate::options), and
    /// durably removes any that a crash left half made. Have one `Groups` for a set at a time.
    ///
    /// Group 7 gets the label `{cluster}/7`, so it refuses the snapshots of other groups and
    /// clusters. Dropping the future does no harm.
    pub async fn open(set: &StoreSet, cluster: &str, options: Options) -> Result<Self> {
        let (set, cluster, stores, claimed) =
            (set.clone(), cluster.to_owned(), Mutex::default(), Mutex::default());
        let this = Self(Arc::new(Shared { set, cluster, options, stores, claimed }));
        let ids = Vec::from_iter(this.set().members().iter().filter_map(|name| id_of(name)));
        for (store, id) in this.open_members(&ids).await?.into_iter().zip(ids) {
            if is_unmade(&store) {
                this.set().remove(&name_of(id)).await?;
            } else {
                lock(&this.0.stores).insert(id, store);
            }
        }
        Ok(this)
    }

    /// The blocking twin of [`open`](Self::open).
    pub fn open_blocking(set: &StoreSet, cluster: &str, options: Options) -> Result<Self> {
        set.disk().block_on(Self::open(set, cluster, options))
    }

    /// Its set.
    pub fn set(&self) -> &StoreSet {
        &self.0.set
    }

    /// The store of a group, if the node has that. No I/O.
    pub fn store(&self, id: u64) -> Option<Store> {
        lock(&self.0.stores).get(&id).cloned()
    }

    /// The store of each group. No I/O.
    pub fn stores(&self) -> BTreeMap<u64, Store> {
        lock(&self.0.stores).clone()
    }

    /// Makes empty groups, all or none, and gives their stores in order. They are durable on
    /// return.
    ///
    /// Fails with [`ErrorKind::AlreadyExists`] if the node has one of them, and with
    /// [`ErrorKind::Conflict`] while another call makes or removes one. Once the future has been
    /// polled, it goes on even if it is dropped.
    pub async fn create(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<Store>> {
        self.make(None, ids.into_iter().map(|id| (id, Batch::new())).collect()).await
    }

    /// The blocking twin of [`create`](Self::create).
    pub fn create_blocking(&self, ids: impl IntoIterator<Item = u64>) -> Result<Vec<Store>> {
        self.set().disk().block_on(self.create(ids))
    }

    /// Like [`create`](Self::create), but in one durable step with a `batch` for the store of
    /// their `parent`. After a crash there are both the new groups and the batch, or neither.
    ///
    /// Each new group comes with its first batch: its adapter's `founding`, and any named values.
    /// The parent's may set named values and raise the commit index, but must leave the entries
    /// to Raft.
    pub async fn split(
        &self,
        parent: &Store,
        batch: Batch,
        children: impl IntoIterator<Item = (u64, Batch)>,
    ) -> Result<Vec<Store>> {
        self.make(Some((parent.clone(), batch)), children.into_iter().collect()).await
    }

    /// The blocking twin of [`split`](Self::split).
    pub fn split_blocking(
        &self,
        parent: &Store,
        batch: Batch,
        children: impl IntoIterator<Item = (u64, Batch)>,
    ) -> Result<Vec<Store>> {
        self.set().disk().block_on(self.split(parent, batch, children))
    }

    /// Removes a group with its log, its vote and its snapshots, durably. Stop its Raft first. A
    /// node that made it again could vote twice, so remember that it was removed.
    ///
    /// Fails with [`ErrorKind::NotFound`] if the node has no such group. Once the future has been
    /// polled, it goes on even if it is dropped.
    pub async fn remove(&self, id: u64) -> Result<()> {
        let claim = self.claim(&[id])?;
        let remove = async move {
            let this = &claim.groups;
            if this.store(id).is_none() {
                return Err(Error::new(ErrorKind::NotFound, format!("there is no group {id}")));
            }
            this.set().remove(&name_of(id)).await?;
            let _closed = lock(&this.0.stores).remove(&id);
            Ok(())
        };
        self.set().disk().spawn_task(remove).await
    }

    /// The blocking twin of [`remove`](Self::remove).
    pub fn remove_blocking(&self, id: u64) -> Result<()> {
        self.set().disk().block_on(self.remove(id))
    }

    async fn make(
        &self,
        parent: Option<(Store, Batch)>,
        children: Vec<(u64, Batch)>,
    ) -> Result<Vec<Store>> {
        let (ids, batches): (Vec<_>, Vec<_>) = children.into_iter().unzip();
        let claim = self.claim(&ids)?;
        let make = async move {
            let stores = claim.empty_members().await?;
            claim.finish(stores, batches, parent).await
        };
        self.set().disk().spawn_task(make).await
    }

    pub(crate) fn claim(&self, ids: &[u64]) -> Result<Claim> {
        let mut claim = Claim { groups: self.clone(), ids: Vec::new() };
        for &id in ids {
            if !lock(&self.0.claimed).insert(id) {
                let message = format!("group {id} is being made or removed already");
                return Err(Error::new(ErrorKind::Conflict, message));
            }
            claim.ids.push(id);
        }
        Ok(claim)
    }

    /// Side by side, so that new ones share a sync.
    async fn open_members(&self, ids: &[u64]) -> Result<Vec<Store>> {
        let open = |&id: &u64| {
            let options = self.0.options.clone().label(format!("{}/{id}", self.0.cluster));
            let set = self.set().clone();
            self.set().disk().spawn_task(async move { set.store(&name_of(id), options).await })
        };
        let mut opened = Vec::with_capacity(ids.len());
        for task in Vec::from_iter(ids.iter().map(open)) {
            opened.push(task.await);
        }
        opened.into_iter().collect()
    }
}

impl fmt::Debug for Groups {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = f.debug_struct("Groups");
        out.field("set", self.set()).field("cluster", &self.0.cluster).finish_non_exhaustive()
    }
}

/// The right to make or remove some groups.
pub(crate) struct Claim {
    groups: Groups,
    ids: Vec<u64>,
}

impl Claim {
    /// A member for each, which is not yet a group.
    pub(crate) async fn empty_members(&self) -> Result<Vec<Store>> {
        let mut stores = self.groups.open_members(&self.ids).await?;
        for (store, &id) in stores.iter_mut().zip(&self.ids) {
            if self.groups.store(id).is_some() || !is_unmade(store) {
                return Err(Error::new(ErrorKind::AlreadyExists, format!("group {id} exists")));
            }
            if store.journal().value(IMPORTING).is_some() {
                self.groups.set().remove(&name_of(id)).await?;
                *store = self.groups.open_members(&[id]).await?.remove(0);
            }
        }
        Ok(stores)
    }

    /// Makes groups of the members, each with its batch, in one commit.
    pub(crate) async fn finish(
        self,
        stores: Vec<Store>,
        batches: Vec<Batch>,
        parent: Option<(Store, Batch)>,
    ) -> Result<Vec<Store>> {
        let (parent, of_parent) = parent.unzip();
        let batches = batches.into_iter().map(|batch| batch.set_value(GROUP, [])).chain(of_parent);
        let journals = stores.iter().chain(&parent).map(Store::journal);
        let shares = Vec::from_iter(journals.zip(batches));
        self.groups.set().write(shares).await?;
        lock(&self.groups.0.stores).extend(self.ids.iter().copied().zip(stores.iter().cloned()));
        Ok(stores)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut claimed = lock(&self.groups.0.claimed);
        self.ids.iter().for_each(|id| _ = claimed.remove(id));
    }
}

//! The `Ready`s of many groups in one commit.

use cairnlog::{Accepted, Base, Batch, Journal, Result, StoreSet};
use raft::Ready;

use super::Storage;

/// [Persists](Storage::persist) a `Ready` for each of several groups in `set`, with one write and
/// one sync. All are durable on return. A group can be named once.
///
/// Those without a snapshot are stored all or none. Each that holds one is installed first, in a
/// step of its own. If none has more than a new commit index, there is no I/O.
///
/// [`DiskFull`](cairnlog::ErrorKind::DiskFull) can be retried if no `Ready` holds a snapshot. After
/// any other error, or a dropped future, drop those nodes and reopen the set.
pub async fn persist_all<'a>(
    set: &StoreSet,
    readies: impl IntoIterator<Item = (&'a Storage, &'a Ready)>,
) -> Result<()> {
    match submit_all(set, readies).await? {
        Some(accepted) => accepted.durable().await,
        None => Ok(()),
    }
}

/// The blocking twin of [`persist_all`]. It does the I/O on the calling thread.
pub fn persist_all_blocking<'a>(
    set: &StoreSet,
    readies: impl IntoIterator<Item = (&'a Storage, &'a Ready)>,
) -> Result<()> {
    let round = set.disk().block_on(Round::gather(readies))?;
    if !round.shares.is_empty() {
        set.write_blocking(round.shares)?;
    }
    round.joint.iter().for_each(|(storage, ready)| _ = storage.note(ready, None));
    Ok(())
}

/// The pipelined form of [`persist_all`], as [`Storage::submit`] is of `persist`. Once the result
/// is durable, so are all these `Ready`s and all earlier ones. There is none if they are already.
pub async fn submit_all<'a>(
    set: &StoreSet,
    readies: impl IntoIterator<Item = (&'a Storage, &'a Ready)>,
) -> Result<Option<Accepted>> {
    let round = Round::gather(readies).await?;
    if round.shares.is_empty() {
        return Ok(None);
    }
    let accepted = set.submit(round.shares).await?;
    let noted = round.joint.iter().zip(accepted);
    Ok(noted.map(|((storage, ready), it)| storage.note(ready, Some(it))).last())
}

/// The blocking twin of [`submit_all`].
pub fn submit_all_blocking<'a>(
    set: &StoreSet,
    readies: impl IntoIterator<Item = (&'a Storage, &'a Ready)>,
) -> Result<Option<Accepted>> {
    set.disk().block_on(submit_all(set, readies))
}

/// The first batch of a group that [splits](crate::Groups::split) off with a state of its own. Its
/// log goes on after the entry `index` of `term`, and all its replicas must be given the same.
/// Start it with [`Storage::recover_after`]. No I/O.
///
/// With an `index` above 0, a replica that missed the split is sent a snapshot.
pub fn founding(index: u64, term: u64) -> Batch {
    Batch::new().reset(Base::new(index, term))
}

/// The `Ready`s that must wait for the disk, and a batch for each.
struct Round<'a> {
    joint: Vec<(&'a Storage, &'a Ready)>,
    shares: Vec<(&'a Journal, Batch)>,
}

impl<'a> Round<'a> {
    /// Deals with the other `Ready`s on the way.
    async fn gather(readies: impl IntoIterator<Item = (&'a Storage, &'a Ready)>) -> Result<Self> {
        let (mut joint, mut shares) = (Vec::new(), Vec::new());
        for (storage, ready) in readies {
            let batch = if ready.must_sync() && ready.snapshot().is_empty() {
                storage.without_snapshot(ready)?
            } else {
                let earlier = storage.submit(ready).await?;
                if !shares.is_empty() || earlier.is_durable() {
                    continue;
                }
                // Its messages may depend on an earlier `Ready`, which any later batch waits for.
                Batch::new()
            };
            joint.push((storage, ready));
            shares.push((&storage.journal, batch));
        }
        Ok(Self { joint, shares })
    }
}

//! The stages of a receiver: from the first word of a snapshot until its files can be written,
//! and what an error leaves behind.

use std::sync::Arc;

use cairnlog_base::internal::{ErrorExt, ProgressExt};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::Shortage;

use super::assembly::Assembly;
use super::received::{Announcement, held_instead};
use super::{Lease, Receiver, partial, prepare};
use crate::manifest::Manifest;
use crate::shared::Shared;
use crate::stored::Stored;
use crate::transfer::bad_stream;
use crate::transfer::frame::Offer;
use crate::{Error, ErrorKind, Progress, Result, Snapshot};

/// The most holes that chunks may leave between them, each of which costs memory.
const HOLES: usize = 1 << 16;

#[derive(Debug)]
pub(super) enum Stage {
    /// No chunk has come.
    Idle,
    /// This much of the manifest has.
    Gathering(Vec<u8>),
    Described(Arc<Manifest>),
    Assembling(Arc<Assembly>),
    Held(Arc<Manifest>, Snapshot),
    Failed(Error),
}

impl Receiver {
    /// Hears which snapshot is coming, and gets as far as it can without a chunk.
    pub(super) async fn offered(&mut self, offer: Offer) -> Result<()> {
        let ours = *self.offer.get_or_insert(offer);
        if ours != offer {
            let (theirs, ours) = (offer.hash, ours.hash);
            return Err(bad_stream(format!(
                "a chunk of snapshot {theirs:.16} came amid {ours:.16}"
            )));
        }
        let advanced = self.advance(offer).await;
        self.judge(advanced).await
    }

    /// Moves on through the stages until one needs a chunk.
    pub(super) async fn advance(&mut self, offer: Offer) -> Result<()> {
        loop {
            self.stage = match &mut self.stage {
                Stage::Idle => {
                    self.shared.check_writable()?;
                    offer.check()?;
                    let known = known_manifest(&self.shared, offer).await?;
                    known.map_or(Stage::Gathering(Vec::new()), Stage::Described)
                }
                Stage::Gathering(bytes) if bytes.len() as u64 == offer.manifest_len => {
                    let bytes = std::mem::take(bytes);
                    let parse = move |_: &Arc<Shared>| Manifest::parse(bytes.into());
                    Stage::Described(Arc::new(self.shared.run(Lane::Bulk, parse).await?))
                }
                Stage::Described(manifest) => {
                    let manifest = manifest.clone();
                    self.begin(manifest, offer).await?
                }
                Stage::Failed(error) => return Err(error.clone()),
                _ => return Ok(()),
            };
        }
    }

    async fn begin(&mut self, manifest: Arc<Manifest>, offer: Offer) -> Result<Stage> {
        let (shared, id) = (&self.shared, manifest.id());
        if Offer::of(&manifest) != offer {
            return Err(bad_stream("the manifest is not the one that its chunks name"));
        }
        if self.announcement.is_none() {
            self.announcement = Some(Announcement::new(shared, &manifest));
            self.progress.expect(offer.total);
        }
        shared.check_label(&manifest)?;
        while let Some(held) = held_instead(shared, id).map(|held| held.snapshot) {
            // A snapshot is often sent again because it is damaged, and that may not be known yet.
            let sound =
                if held.id() == id { held.verify(Progress::default()).await } else { Ok(()) };
            match sound {
                Ok(()) => {
                    self.progress.advance(offer.total);
                    return Ok(Stage::Held(manifest, held));
                }
                Err(error) if error.kind() == ErrorKind::Damaged => {}
                Err(error) => return Err(error),
            }
        }
        let lease = Lease::acquire(shared, offer.hash).await?;
        let assembly = Assembly::new(manifest, lease, self.progress.clone())?;
        if let Err(error) = prepare::prepare(shared, assembly.clone()).await {
            // So that the failure is followed by the same clearing up as any other.
            self.stage = Stage::Assembling(assembly);
            return Err(error);
        }
        self.taken = assembly.state().written.clone();
        self.most_stretches = self.taken.stretches() + HOLES;
        self.progress.advance(self.taken.bytes());
        Ok(Stage::Assembling(assembly))
    }

    /// Ends the receiver if `result` is an error.
    pub(super) async fn judge<T>(&mut self, result: Result<T>) -> Result<T> {
        match result {
            Ok(value) => Ok(value),
            Err(error) => Err(self.stop(error, false).await),
        }
    }

    /// What has arrived stays, unless this disk is at fault: a full one needs the space, and after
    /// a failed write or sync nothing on it can be trusted.
    pub(super) async fn stop(&mut self, mut error: Error, discard: bool) -> Error {
        let is_local = |error: &Error| {
            matches!(error.kind(), ErrorKind::DiskFull | ErrorKind::Io | ErrorKind::NotFound)
                && error.shortage() != Some(Shortage::Descriptors)
        };
        let stage = std::mem::replace(&mut self.stage, Stage::Failed(error.clone()));
        while !self.writes.is_empty() {
            error = self.await_write().await.err().filter(is_local).unwrap_or(error);
        }
        if let Stage::Assembling(assembly) = stage {
            if (discard || is_local(&error))
                && let Ok(dir) = assembly.lease.borrow()
            {
                dir.discard().await;
            }
            assembly.lease.revoke();
        }
        if let Some(announcement) = self.announcement.take() {
            announcement.fail(&error);
        }
        error
    }
}

/// The manifest that `offer` names, if it is held or an interrupted transfer left it.
async fn known_manifest(shared: &Arc<Shared>, offer: Offer) -> Result<Option<Arc<Manifest>>> {
    let is_offered = |stored: &&Arc<Stored>| stored.manifest.hash == offer.hash;
    let held = shared.catalog().stored().find(is_offered).map(|held| held.manifest.clone());
    if held.is_some() {
        return Ok(held);
    }
    let read = move |shared: &Arc<Shared>| Ok(partial::stored_manifest(shared, offer.hash));
    Ok(shared.run(Lane::Bulk, read).await?.map(Arc::new))
}

//! Claims made of plain objects, since an object store has no locks.
//!
//! A claimant writes `claims/<purpose>-<random>`, and then lists: of two that conflict, at least
//! one sees the other, and gives way. It keeps rewriting a second object, its pulse. A claim whose
//! pulse has stopped, by the server's clock, is broken by deleting the first object, which its owner
//! never writes again. So an owner that still finds that object has held the claim throughout.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use object_store::path::Path;
use tokio::task::JoinHandle;

use super::Bucket;
use crate::backup::location::{Claim, Op, Purpose};
use crate::{Bytes, Error, ErrorKind, Result};

const CLAIMS: &str = "claims";
const PULSE: &str = ".pulse";
/// How long a release may take. A claim that is left behind runs out.
const RELEASE: Duration = Duration::from_secs(3);

fn prefix(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Create => "create-",
        Purpose::Sweep => "sweep-",
        Purpose::FirstKey => "key-",
    }
}

fn purpose_of(claim: &str) -> Option<Purpose> {
    let all = [Purpose::Create, Purpose::Sweep, Purpose::FirstKey];
    all.into_iter().find(|&purpose| claim.starts_with(prefix(purpose)))
}

struct Held {
    bucket: Bucket,
    name: String,
    pulse: JoinHandle<()>,
}

pub(super) async fn take(bucket: Bucket, purpose: Purpose) -> Result<Option<Box<dyn Claim>>> {
    let random = || RandomState::new().hash_one(std::process::id());
    let name = format!("{}{:016x}{:016x}", prefix(purpose), random(), random());
    let [claim, pulse] = paths(&bucket, &name);
    bucket.write(&claim, Bytes::new()).await?;
    let pulse = tokio::spawn(beat(bucket.clone(), pulse));
    let held = Box::new(Held { bucket, name, pulse });
    match held.is_unopposed(purpose).await {
        Ok(true) => Ok(Some(held)),
        opposed => {
            _ = held.release().await;
            opposed.map(|_| None)
        }
    }
}

fn paths(bucket: &Bucket, name: &str) -> [Path; 2] {
    [bucket.path(CLAIMS, name), bucket.path(CLAIMS, &format!("{name}{PULSE}"))]
}

async fn beat(bucket: Bucket, pulse: Path) {
    loop {
        tokio::time::sleep(bucket.0.settings.lease / 8).await;
        // If these fail for long, the claim may be broken, and a check will say so.
        _ = bucket.write(&pulse, Bytes::new()).await;
    }
}

fn lost(bucket: &Bucket) -> Error {
    let message = format!("this process stalled for so long that another took over {bucket}");
    Error::new(ErrorKind::Aborted, message)
}

impl Held {
    /// Breaks the conflicting claims that have run out, and says whether no other is left.
    async fn is_unopposed(&self, purpose: Purpose) -> Result<bool> {
        let listed = self.bucket.names(CLAIMS).await?;
        let written = |name: &str| {
            let parts = listed.iter().filter(|(part, _)| part.trim_end_matches(PULSE) == name);
            parts.map(|(_, meta)| meta.last_modified).max()
        };
        let now = written(&self.name).ok_or_else(|| lost(&self.bucket))?;
        // Two backups do each other no harm, nor do two sweeps.
        let is_rival = |other: Purpose| other != purpose || other == Purpose::FirstKey;
        let mut unopposed = true;
        for (name, _) in &listed {
            let claim = name.trim_end_matches(PULSE);
            let silence = written(claim).and_then(|last| (now - last).to_std().ok());
            let Some(other) = purpose_of(claim).filter(|_| claim != self.name) else { continue };
            if silence > Some(self.bucket.0.settings.lease) {
                self.bucket.delete(vec![self.bucket.path(CLAIMS, name)]).await?;
            } else if name == claim && is_rival(other) {
                unopposed = false;
            }
        }
        Ok(unopposed)
    }
}

impl Claim for Held {
    fn check(&self) -> Op<()> {
        let name = self.name.clone();
        self.bucket.run(|bucket| async move {
            let held = bucket.names(CLAIMS).await?.iter().any(|(found, _)| *found == name);
            if held { Ok(()) } else { Err(lost(&bucket)) }
        })
    }

    fn release(self: Box<Self>) -> Op<()> {
        let paths = paths(&self.bucket, &self.name).to_vec();
        self.pulse.abort();
        self.bucket.run(|bucket| async move {
            tokio::time::timeout(RELEASE, bucket.delete(paths)).await.unwrap_or(Ok(()))
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.pulse.abort();
    }
}

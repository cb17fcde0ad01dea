//! Claims made of plain objects, since S3 has no locks.
//!
//! A claimant writes `claims/<purpose>-<random>`, and then lists: of two that conflict, at least
//! one sees the other, and gives way. It keeps rewriting a second object, its pulse. A claim whose
//! pulse has stopped, by the server's clock, is broken by deleting the first object, which its owner
//! never writes again. So an owner that still finds that object has held the claim throughout.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use object_store::path::Path;
use tokio::task::JoinHandle;

use super::S3;
use crate::backup::storage::{Claim, Op, Purpose};
use crate::{Bytes, Error, ErrorKind, Result};

const CLAIMS: &str = "claims";
const PULSE: &str = ".pulse";
/// How long a release may take. A claim that is left behind runs out.
const RELEASE: Duration = Duration::from_secs(3);

fn prefix(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Create => "create-",
        Purpose::Sweep => "sweep-",
    }
}

struct Held {
    s3: S3,
    name: String,
    pulse: JoinHandle<()>,
}

pub(super) async fn take(s3: S3, purpose: Purpose) -> Result<Option<Box<dyn Claim>>> {
    let random = || RandomState::new().hash_one(std::process::id());
    let name = format!("{}{:016x}{:016x}", prefix(purpose), random(), random());
    let [claim, pulse] = paths(&s3, &name);
    s3.write(&claim, Bytes::new()).await?;
    let pulse = tokio::spawn(beat(s3.clone(), pulse));
    let held = Box::new(Held { s3, name, pulse });
    match held.is_unopposed(purpose).await {
        Ok(true) => Ok(Some(held)),
        opposed => {
            _ = held.release().await;
            opposed.map(|_| None)
        }
    }
}

fn paths(s3: &S3, name: &str) -> [Path; 2] {
    [s3.path(CLAIMS, name), s3.path(CLAIMS, &format!("{name}{PULSE}"))]
}

async fn beat(s3: S3, pulse: Path) {
    loop {
        tokio::time::sleep(s3.0.settings.lease / 8).await;
        // If these fail for long, the claim may be broken, and a check will say so.
        _ = s3.write(&pulse, Bytes::new()).await;
    }
}

fn lost(s3: &S3) -> Error {
    let message = format!("this process stalled for so long that another took over {s3}");
    Error::new(ErrorKind::Aborted, message)
}

impl Held {
    /// Breaks the conflicting claims that have run out, and says whether no other is left.
    async fn is_unopposed(&self, purpose: Purpose) -> Result<bool> {
        let listed = self.s3.names(CLAIMS).await?;
        let written = |name: &str| {
            let parts = listed.iter().filter(|(part, _)| part.trim_end_matches(PULSE) == name);
            parts.map(|(_, meta)| meta.last_modified).max()
        };
        let now = written(&self.name).ok_or_else(|| lost(&self.s3))?;
        // Two sweeps do each other no harm.
        let rival = if purpose == Purpose::Create { Purpose::Sweep } else { Purpose::Create };
        let mut unopposed = true;
        for (name, _) in &listed {
            let claim = name.trim_end_matches(PULSE);
            let silence = written(claim).and_then(|last| (now - last).to_std().ok());
            let is_ours = [purpose, rival].iter().any(|&kind| claim.starts_with(prefix(kind)));
            if is_ours && silence > Some(self.s3.0.settings.lease) {
                self.s3.delete(vec![self.s3.path(CLAIMS, name)]).await?;
            } else if name == claim && claim.starts_with(prefix(rival)) {
                unopposed = false;
            }
        }
        Ok(unopposed)
    }
}

impl Claim for Held {
    fn check(&self) -> Op<()> {
        let name = self.name.clone();
        self.s3.run(|s3| async move {
            let held = s3.names(CLAIMS).await?.iter().any(|(found, _)| *found == name);
            if held { Ok(()) } else { Err(lost(&s3)) }
        })
    }

    fn release(self: Box<Self>) -> Op<()> {
        let paths = paths(&self.s3, &self.name).to_vec();
        self.pulse.abort();
        self.s3.run(|s3| async move {
            tokio::time::timeout(RELEASE, s3.delete(paths)).await.unwrap_or(Ok(()))
        })
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.pulse.abort();
    }
}

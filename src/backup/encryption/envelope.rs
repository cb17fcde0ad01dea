//! The key of a location, which is random and is kept there in envelopes that the user's key opens.
//! So changing the user's key rewrites only those.

use std::sync::Arc;

use cairnlog_base::internal::DamageExt;

use super::cipher::{self, Cipher};
use crate::backup::buffer::Buffer;
use crate::backup::format::{self, Magic, Unreadable};
use crate::backup::job::Job;
use crate::backup::location::{Area, Fetched, Purpose, is_envelope};
use crate::{Damage, DriverKind, Error, ErrorKind, Result};

const MAGIC: Magic = b"CAIRNKEY";
const MAX_BYTES: u64 = 4096;
/// Without its envelope the whole location is lost.
const COPIES: usize = 2;

fn path(name: &str) -> String {
    format!("{}/{name}", Area::Keys.name())
}

async fn names(job: &Job) -> Result<Vec<String>> {
    let names = job.storage.list(Area::Keys).await?.into_iter().map(|it| it.name);
    Ok(names.filter(|name| is_envelope(name)).collect())
}

/// Gives nothing if `key` is another's.
async fn open_one(job: &Job, key: &Cipher, name: &str) -> Result<Option<Cipher>> {
    let body = match job.storage.get(Area::Keys, name, MAX_BYTES, &job.pool).await? {
        Fetched::Found(bytes) => format::body_of(&bytes, MAGIC).map(|it| job.pool.copy(it.0)),
        Fetched::TooLong => Err(Unreadable::Damaged("it is longer than any envelope")),
        // The key has just been changed.
        Fetched::Missing => return Ok(None),
    };
    let body = body.map_err(|why| job.unreadable(Area::Keys, name, why))?;
    let secret = |bytes: Buffer| bytes[..].try_into().ok();
    Ok(key.decrypt(&path(name), body).and_then(secret).map(Cipher::new))
}

/// The location's own key. Nothing, if it has neither that nor a backup.
pub(in crate::backup) async fn open(job: &Job, key: &Cipher) -> Result<Option<Cipher>> {
    // First, since a backup is made only after its envelopes.
    let newest = job.ids().await?.pop();
    let (names, mut damage) = (names(job).await?, Vec::new());
    for name in &names {
        match open_one(job, key, name).await {
            Ok(Some(cipher)) => return Ok(Some(cipher)),
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Damaged => damage.push(error),
            Err(error) => return Err(error),
        }
    }
    let refuse = |why: &str| {
        Err(Error::new(ErrorKind::InvalidInput, format!("the backups in {} {why}", job.storage)))
    };
    match newest {
        _ if damage.len() < names.len() => refuse("are encrypted with another key"),
        _ if !damage.is_empty() => Err(damage.swap_remove(0)),
        None => Ok(None),
        Some(id) if job.is_encrypted(id).await? => {
            let keys = format!("{}/{}", job.storage, Area::Keys.name());
            Err(Damage::new(keys, 0, "the envelopes of the location's key are missing").into())
        }
        Some(_) => refuse("are not encrypted, so they take no key"),
    }
}

async fn write(job: &Job, key: &Cipher, own: &Cipher) -> Result<()> {
    for _ in 0..COPIES {
        let (name, mut body) = (format!("{:016x}", job.disk.random()), job.pool.copy(own.secret()));
        key.encrypt(&path(&name), &mut body)?;
        let mut bytes = [&format::begin(MAGIC), &body[..]].concat();
        format::add_checksum(&mut bytes);
        job.storage.put(Area::Keys, &name, job.pool.copy(&bytes)).await?;
    }
    job.storage.sync(Area::Keys).await
}

/// Like [`open`], but it gives an empty location a key.
pub(in crate::backup) async fn open_or_create(job: &Job, key: &Cipher) -> Result<Cipher> {
    match open(job, key).await {
        // Whoever wrote the envelopes may have been killed before its sync.
        Ok(Some(own)) => return job.storage.sync(Area::Keys).await.map(|()| own),
        Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
        _ => {}
    }
    let claim = job.claim(Purpose::FirstKey).await?;
    let create = async {
        if let Some(own) = open(job, key).await? {
            return job.storage.sync(Area::Keys).await.map(|()| own);
        }
        let own = Cipher::new(match job.disk.kind() {
            // Objects are named by it, and a simulation must replay.
            DriverKind::Simulated => blake3::hash(&job.disk.random().to_le_bytes()).into(),
            _ => cipher::random()?,
        });
        claim.check().await?;
        write(job, key, &own).await.map(|()| own)
    };
    let created = create.await;
    // A claim that cannot be released runs out.
    _ = claim.release().await;
    created
}

/// The new envelopes are durable before the old ones go, so after a crash one of the keys works.
pub(in crate::backup) async fn rekey(job: Arc<Job>, new: Cipher) -> Result<()> {
    let Some(own) = job.cipher() else {
        let message = format!("there are no encrypted backups in {}", job.storage);
        return Err(Error::new(ErrorKind::InvalidInput, message));
    };
    let old = names(&job).await?;
    write(&job, &new, own).await?;
    job.storage.remove(Area::Keys, old).await?;
    job.storage.sync(Area::Keys).await
}

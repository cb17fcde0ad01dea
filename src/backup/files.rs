//! A job's reads and writes of manifests and objects. Encryption and compression happen here.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cairnlog_base::internal::ProgressExt;

use super::BackupId;
use super::buffer::Buffer;
use super::encryption::Cipher;
use super::format::manifest::{self, Manifest, Parsed};
use super::format::piece::{self, Object, Piece};
use super::job::Job;
use super::location::{Area, Claim, Fetched, Purpose, is_envelope};
use crate::{Error, ErrorKind, Result};

/// Encryption.
impl Job {
    pub(super) fn cipher(&self) -> Option<&Cipher> {
        self.cipher.get()
    }

    /// Finds the location's key, or sees that it needs none.
    pub(super) async fn unlock(&self) -> Result<()> {
        #[cfg(feature = "encryption")]
        if let Some(key) = &self.key {
            let own = super::encryption::envelope::open(self, key).await?;
            own.into_iter().for_each(|own| _ = self.cipher.set(own));
            return Ok(());
        }
        let envelopes = self.storage.list(Area::Keys).await?;
        if envelopes.iter().any(|it| is_envelope(&it.name)) { Err(self.no_key()) } else { Ok(()) }
    }

    /// The same for a location that may be new, and then gives a claim to add a backup to it.
    pub(super) async fn unlock_to_create(&self) -> Result<Box<dyn Claim>> {
        #[cfg(feature = "encryption")]
        if let Some(key) = self.key.as_ref().filter(|_| self.cipher().is_none()) {
            _ = self.cipher.set(super::encryption::envelope::open_or_create(self, key).await?);
        }
        let claim = self.claim(Purpose::Create).await?;
        // Under the claim, so that nobody gives the location a key meanwhile.
        if self.key.is_none()
            && let Err(error) = self.unlock().await
        {
            _ = claim.release().await;
            return Err(error);
        }
        Ok(claim)
    }

    /// Like [`cipher`](Self::cipher), but a job with a key never works in the clear. It has none
    /// only if the location was empty or absent when it was unlocked.
    fn needed_cipher(&self) -> Result<Option<&Cipher>> {
        if self.key.is_some() && self.cipher().is_none() {
            let message = format!("{} was empty a moment ago; try again", self.storage);
            return Err(Error::new(ErrorKind::Io, message));
        }
        Ok(self.cipher())
    }

    fn hash(&self, bytes: &[u8]) -> [u8; 32] {
        self.cipher().map_or_else(|| blake3::hash(bytes).into(), |cipher| cipher.hash(bytes))
    }

    /// What a file is longer than its contents.
    pub(super) fn overhead(&self) -> u64 {
        self.cipher().map_or(0, |_| Cipher::OVERHEAD)
    }

    /// Blocks.
    pub(super) fn encrypt(&self, area: Area, name: &str, mut bytes: Buffer) -> Result<Buffer> {
        if let Some(cipher) = self.needed_cipher()? {
            cipher.encrypt(&format!("{}/{name}", area.name()), &mut bytes)?;
        }
        Ok(bytes)
    }

    /// Blocks.
    pub(super) fn decrypt(&self, area: Area, name: &str, bytes: Buffer) -> Result<Buffer> {
        let Some(cipher) = self.needed_cipher()? else { return Ok(bytes) };
        let decrypted = cipher.decrypt(&format!("{}/{name}", area.name()), bytes);
        decrypted.ok_or_else(|| self.damage(area, name, "it was altered, or swapped for another"))
    }

    /// The file as it is stored, if its contents have no more than `most` bytes.
    pub(super) async fn get(&self, area: Area, name: &str, most: u64) -> Result<Fetched> {
        let fetched = self.storage.get(area, name, most + self.overhead(), &self.pool).await;
        match &fetched {
            Ok(Fetched::Found(bytes)) => _ = self.fetched.fetch_add(bytes.len() as u64, SeqCst),
            Ok(_) => {}
            Err(_) => self.could_not_read.store(true, SeqCst),
        }
        fetched
    }
}

/// Manifests.
impl Job {
    /// Oldest first.
    pub(super) async fn ids(&self) -> Result<Vec<BackupId>> {
        let listed = self.storage.list(Area::Manifests).await?;
        let mut ids: Vec<_> = listed.iter().filter_map(|found| found.name.parse().ok()).collect();
        ids.sort();
        Ok(ids)
    }

    /// Fails if backup `id` has been deleted, since its objects then go without being damaged.
    pub(super) async fn check_listed(&self, id: BackupId) -> Result<()> {
        if self.ids().await?.contains(&id) { Ok(()) } else { Err(self.no_backup(id)) }
    }

    fn id_of(&self, manifest: &Manifest, hash: [u8; 32]) -> BackupId {
        let [a, b, c, d, ..] = self.cipher().map_or(hash, |cipher| cipher.hash(&hash));
        BackupId { number: manifest.number, check: u32::from_be_bytes([a, b, c, d]) }
    }

    /// Its id and its file. Blocks.
    pub(super) fn encode(&self, manifest: &Manifest) -> Result<(BackupId, Buffer)> {
        let (bytes, hash) = manifest.encode();
        let (id, bytes) = (self.id_of(manifest, hash), self.pool.copy(&bytes));
        if self.needed_cipher()?.is_none() {
            return Ok((id, bytes));
        }
        let encrypted = self.encrypt(Area::Manifests, &id.to_string(), bytes)?;
        Ok((id, self.pool.copy(&Manifest::around(&encrypted))))
    }

    async fn manifest_file(&self, id: BackupId) -> Result<Buffer> {
        let name = id.to_string();
        match self.get(Area::Manifests, &name, manifest::MAX_BYTES).await? {
            Fetched::Found(bytes) => Ok(bytes),
            Fetched::Missing => Err(self.no_backup(id)),
            Fetched::TooLong => {
                Err(self.damage(Area::Manifests, &name, "it is longer than any manifest"))
            }
        }
    }

    #[cfg(feature = "encryption")]
    pub(super) async fn is_encrypted(&self, id: BackupId) -> Result<bool> {
        let bytes = self.manifest_file(id).await?;
        Ok(self.compute(move || matches!(Manifest::parse(&bytes), Ok(Parsed::Encrypted(_)))).await)
    }

    pub(super) async fn manifest(self: &Arc<Self>, id: BackupId) -> Result<Arc<Manifest>> {
        let (this, bytes) = (Arc::clone(self), self.manifest_file(id).await?);
        self.compute(move || this.decode(id, &bytes).map(Arc::new)).await
    }

    /// Like [`manifest`](Self::manifest), with nothing for one that is damaged or gone.
    pub(super) async fn sound_manifest(
        self: &Arc<Self>,
        id: BackupId,
    ) -> Result<Option<Arc<Manifest>>> {
        match self.manifest(id).await {
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::NotFound) => {
                Ok(None)
            }
            read => read.map(Some),
        }
    }

    fn decode(&self, id: BackupId, bytes: &[u8]) -> Result<Manifest> {
        let (area, name) = (Area::Manifests, id.to_string());
        let parse = |bytes| Manifest::parse(bytes).map_err(|why| self.unreadable(area, &name, why));
        let decrypted;
        let parsed = match (parse(bytes)?, self.needed_cipher()?) {
            (Parsed::Encrypted(_), None) => return Err(self.no_key()),
            (Parsed::Encrypted(inner), Some(_)) => {
                decrypted = self.decrypt(area, &name, self.pool.copy(inner))?;
                parse(&decrypted)?
            }
            (Parsed::Plain(..), Some(_)) => {
                return Err(self.damage(area, &name, "it is not encrypted, as the others are"));
            }
            (plain, None) => plain,
        };
        match parsed {
            Parsed::Plain(manifest, hash) if self.id_of(&manifest, hash) == id => Ok(manifest),
            _ => Err(self.damage(area, &name, "it is the manifest of another backup")),
        }
    }
}

/// Objects.
impl Job {
    /// The names of the objects that a check has found missing or altered, and the ids of the
    /// backups after which it has found the archive so.
    pub(super) async fn suspects(&self) -> Result<BTreeSet<String>> {
        Ok(self.storage.list(Area::Suspects).await?.into_iter().map(|it| it.name).collect())
    }

    /// Tells archivers that the backups `ids` may be deleted at any moment.
    pub(super) async fn give_notice(&self, ids: &[BackupId]) -> Result<()> {
        for &id in ids {
            match self.storage.put(Area::Suspects, &notice(id), self.pool.take(0)).await {
                // Deleting is how a full location gets room.
                Err(error) if error.kind() == ErrorKind::DiskFull => {
                    tracing::warn!(%error, "cannot tell archivers which backups are deleted");
                    break;
                }
                put => put?,
            }
        }
        Ok(())
    }

    /// Has the next backup mend those `names`. Whoever checks may have no right to write.
    pub(super) async fn suspect(&self, names: Vec<String>) {
        for name in names {
            let put = self.storage.put(Area::Suspects, &name, self.pool.take(0));
            if let Err(error) =
                async { put.await.and(self.storage.sync(Area::Suspects).await) }.await
            {
                return tracing::warn!(%error, "cannot tell later backups what is damaged");
            }
        }
    }

    /// Every object that is there, whether or not a backup uses it.
    pub(super) async fn objects(&self) -> Result<BTreeSet<Object>> {
        let (listed, overhead) = (self.storage.list(Area::Objects).await?, self.overhead());
        let named =
            move |name: String, len: u64| Object::named(&name, len.saturating_sub(overhead));
        let parse = move || listed.into_iter().filter_map(|it| named(it.name, it.len)).collect();
        Ok(self.compute(parse).await)
    }

    /// The piece that `bytes` make, and the contents of its object. Blocks.
    pub(super) fn pack(&self, bytes: Buffer) -> (Piece, Buffer) {
        let len = bytes.len() as u64;
        let compressed = self.compress.then(|| piece::compress(&bytes, &self.pool)).flatten();
        let bytes = compressed.unwrap_or(bytes);
        (Piece { object: Object { hash: self.hash(&bytes), len: bytes.len() as u64 }, len }, bytes)
    }

    /// Reads a piece, checks it, and hands it to `then` on a thread that may block.
    pub(super) async fn fetch<T: Send + 'static>(
        self: Arc<Self>,
        Piece { object, len }: Piece,
        then: impl FnOnce(Buffer) -> T + Send + 'static,
    ) -> Result<T> {
        self.pace(object.len).await?;
        let (this, area, name) = (Arc::clone(&self), Area::Objects, object.name());
        let fetched = self.get(area, &name, object.len).await?;
        let check = move || {
            let altered = || this.damage(area, &name, "the object does not match its hash");
            let bytes = match fetched {
                Fetched::Found(bytes) => this.decrypt(area, &name, bytes)?,
                Fetched::TooLong => return Err(altered()),
                Fetched::Missing => return Err(this.damage(area, &name, "the object is missing")),
            };
            // The cipher has vouched for the contents under this name already.
            let has_its_hash = || this.cipher().is_some() || this.hash(&bytes) == object.hash;
            if bytes.len() as u64 != object.len || !has_its_hash() {
                return Err(altered());
            } else if len == object.len {
                return Ok(then(bytes));
            }
            let decompressed = piece::decompress(&bytes, len as usize, &this.pool);
            drop(bytes);
            decompressed.map(then).map_err(|why| this.unreadable(area, &name, why))
        };
        let checked = self.compute(check).await;
        self.progress.advance(len);
        checked
    }
}

/// The name, among the suspects, which says that backup `id` may be deleted at any moment.
pub(super) fn notice(id: BackupId) -> String {
    format!("{id}.delete")
}

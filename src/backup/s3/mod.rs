//! Backups in S3. Its client needs tokio, so each location has a thread with a runtime of its own.
//!
//! No object is larger than one request, so there is no multipart upload to run into a limit or to
//! be left unfinished. The client follows a listing's pages, and retries what is safe to repeat.

mod claim;
mod errors;
mod settings;

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use futures_lite::{StreamExt, stream};
use object_store::aws::AmazonS3;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime;
use tokio::sync::oneshot;

use super::buffer::{Buffer, Pool};
use super::storage::{Area, Claim, Fetched, Listed, Op, Purpose, Storage};
use crate::{Bytes, Error, ErrorKind, Result};
use settings::Settings;

#[derive(Clone)]
pub(super) struct S3(Arc<Client>);

struct Client {
    store: AmazonS3,
    settings: Settings,
    runtime: runtime::Handle,
    /// Its end is the thread's.
    _alive: oneshot::Sender<()>,
}

impl S3 {
    pub(super) fn new(url: &str, variables: BTreeMap<String, String>) -> Result<Self> {
        let (settings, builder) = Settings::parse(url, variables)?;
        // This fails if the application has chosen a provider, which then serves.
        #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds far faster")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let store = builder.build().map_err(|error| settings.unusable(&error))?;
        let (alive, dropped) = oneshot::channel();
        let runtime = runtime::Builder::new_current_thread().enable_all().build()?;
        let handle = runtime.handle().clone();
        let thread = std::thread::Builder::new().name("cairnlog-s3".to_owned());
        thread.spawn(move || _ = runtime.block_on(dropped))?;
        Ok(Self(Arc::new(Client { store, settings, runtime: handle, _alive: alive })))
    }

    fn run<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
        &self,
        work: impl FnOnce(Self) -> F,
    ) -> Op<T> {
        let (this, task) = (self.clone(), self.0.runtime.spawn(work(self.clone())));
        Box::pin(async move {
            let failed = |_| Error::new(ErrorKind::Io, format!("the client for {this} has failed"));
            task.await.map_err(failed)?
        })
    }

    fn path(&self, dir: &str, name: &str) -> Path {
        self.0.settings.prefix.clone().join(dir).join(name)
    }

    fn error(&self, verb: &str, error: &object_store::Error) -> Error {
        errors::explain(&self.0.settings, verb, error)
    }

    /// What lies directly in `dir`, by name.
    async fn names(&self, dir: &str) -> Result<Vec<(String, ObjectMeta)>> {
        let dir = self.0.settings.prefix.clone().join(dir);
        let listed = self.0.store.list_with_delimiter(Some(&dir)).await;
        let objects = listed.map_err(|error| self.error("list", &error))?.objects.into_iter();
        Ok(objects.filter_map(|meta| Some((meta.location.filename()?.to_owned(), meta))).collect())
    }

    async fn read(&self, path: Path, most: u64, pool: Pool) -> object_store::Result<Fetched> {
        let found = match self.0.store.get(&path).await {
            Err(error) if errors::is_missing_object(&error) => return Ok(Fetched::Missing),
            found => found?,
        };
        let len = found.meta.size;
        if len > most {
            return Ok(Fetched::TooLong);
        }
        let (mut contents, mut body) = (pool.take(len as usize), found.into_stream());
        while let Some(bytes) = body.try_next().await? {
            if (contents.len() + bytes.len()) as u64 > len {
                return Ok(Fetched::TooLong);
            }
            contents.push(&bytes);
        }
        Ok(Fetched::Found(contents))
    }

    async fn write(&self, path: &Path, contents: Bytes) -> Result<()> {
        let written = self.0.store.put(path, contents.into()).await;
        written.map(drop).map_err(|error| self.error("write to", &error))
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let mut deleted = self.0.store.delete_stream(stream::iter(paths).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Err(error) if !errors::is_missing_object(&error) => {
                    return Err(self.error("delete from", &error));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

impl Storage for S3 {
    fn claim(&self, purpose: Purpose) -> Op<Option<Box<dyn Claim>>> {
        self.run(|this| claim::take(this, purpose))
    }

    fn list(&self, area: Area) -> Op<Vec<Listed>> {
        self.run(|this| async move {
            let names = this.names(area.name()).await?.into_iter();
            Ok(names.map(|(name, meta)| Listed { name, len: meta.size }).collect())
        })
    }

    fn get(&self, area: Area, name: &str, most: u64, pool: &Pool) -> Op<Fetched> {
        let (path, pool) = (self.path(area.name(), name), pool.clone());
        self.run(|this| async move {
            this.read(path, most, pool).await.map_err(|error| this.error("read from", &error))
        })
    }

    fn put(&self, area: Area, name: &str, contents: Buffer) -> Op<()> {
        let path = self.path(area.name(), name);
        self.run(|this| async move { this.write(&path, Bytes::from_owner(contents)).await })
    }

    fn remove(&self, area: Area, names: Vec<String>) -> Op<()> {
        let paths = names.iter().map(|name| self.path(area.name(), name)).collect();
        self.run(|this| async move { this.delete(paths).await })
    }

    /// S3 answers only once a change is durable.
    fn sync(&self, _: Area) -> Op<()> {
        Box::pin(async { Ok(()) })
    }
}

impl fmt::Display for S3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.settings.url)
    }
}

/// Not derived, so that no credential can be printed.
impl fmt::Debug for S3 {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

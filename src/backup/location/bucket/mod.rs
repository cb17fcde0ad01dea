//! Backups in S3 or another object store. Its client needs tokio, so each location has a thread with
//! a runtime of its own.
//!
//! No object is larger than one request, so there is no multipart upload to run into a limit or to
//! be left unfinished. The client follows a listing's pages. Every request is safe to repeat.

mod claim;
mod errors;
#[cfg(feature = "s3")]
mod s3;

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use futures_lite::{StreamExt, stream};
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt};
use tokio::runtime;
use tokio::sync::oneshot;

use super::{Area, Claim, Fetched, Listed, Op, Purpose, Storage};
use crate::backup::buffer::{Buffer, Pool};
use crate::{Bytes, Error, ErrorKind, Result};

const DEFAULT_LEASE: Duration = Duration::from_secs(120);
/// How often a request is made whose answers break off.
const TRIES: u32 = 5;

#[derive(Clone)]
pub(crate) struct Bucket(Arc<Client>);

struct Client {
    store: Arc<dyn ObjectStore>,
    settings: Settings,
    /// The same store with one request for each object that it deletes, and whether the server
    /// has shown that it needs that.
    one_by_one: Option<(Arc<dyn ObjectStore>, AtomicBool)>,
    runtime: runtime::Handle,
    /// Its end is the thread's.
    _alive: oneshot::Sender<()>,
}

struct Settings {
    url: String,
    prefix: Path,
    /// For messages.
    endpoint: String,
    /// How long a claim outlives its last pulse.
    lease: Duration,
    secrets: Vec<String>,
}

impl Settings {
    fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "…"))
    }
}

fn parse_prefix(prefix: &str) -> Result<Path> {
    let message = "a prefix can hold no empty name, `.`, `..` or control character";
    Path::parse(prefix).map_err(|_| Error::new(ErrorKind::InvalidInput, message))
}

impl Bucket {
    pub(crate) fn of_the_user(store: Arc<dyn ObjectStore>, prefix: &str) -> Result<Self> {
        let (prefix, endpoint) = (parse_prefix(prefix)?, store.to_string());
        let (url, secrets) = (format!("{endpoint}/{prefix}"), Vec::new());
        Self::new(store, None, Settings { url, prefix, endpoint, lease: DEFAULT_LEASE, secrets })
    }

    #[cfg(feature = "s3")]
    pub(crate) fn s3(url: &str, variables: s3::Variables) -> Result<Self> {
        let (settings, [store, one_by_one]) = s3::connect(url, variables)?;
        Self::new(store, Some(one_by_one), settings)
    }

    fn new(
        store: Arc<dyn ObjectStore>,
        one_by_one: Option<Arc<dyn ObjectStore>>,
        settings: Settings,
    ) -> Result<Self> {
        let (_alive, dropped) = oneshot::channel();
        let own = runtime::Builder::new_current_thread().enable_all().build()?;
        let (runtime, one_by_one) = (own.handle().clone(), one_by_one.map(|it| (it, false.into())));
        let thread = std::thread::Builder::new().name("cairnlog-s3".to_owned());
        thread.spawn(move || _ = own.block_on(dropped))?;
        Ok(Self(Arc::new(Client { store, settings, one_by_one, runtime, _alive })))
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
        let listed = retried(|| self.0.store.list_with_delimiter(Some(&dir))).await;
        let objects = listed.map_err(|error| self.error("list", &error))?.objects.into_iter();
        Ok(objects.filter_map(|meta| Some((meta.location.filename()?.to_owned(), meta))).collect())
    }

    async fn read(&self, path: &Path, most: u64, pool: &Pool) -> object_store::Result<Fetched> {
        let found = match self.0.store.get(path).await {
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
        let written = retried(|| self.0.store.put(path, contents.clone().into())).await;
        written.map(drop).map_err(|error| self.error("write to", &error))
    }

    async fn delete(&self, paths: Vec<Path>) -> Result<()> {
        let deleted = match &self.0.one_by_one {
            Some((store, is_needed)) if is_needed.load(SeqCst) => delete(store, paths).await,
            Some((store, is_needed)) => match delete(&self.0.store, paths.clone()).await {
                Err(error) if errors::is_refusal(&error) => {
                    delete(store, paths).await.inspect(|()| is_needed.store(true, SeqCst))
                }
                deleted => deleted,
            },
            None => delete(&self.0.store, paths).await,
        };
        deleted.map_err(|error| self.error("delete from", &error))
    }
}

/// Makes a request again while its answer breaks off, or that of the request for its credentials.
async fn retried<T, F>(mut request: impl FnMut() -> F) -> object_store::Result<T>
where
    F: Future<Output = object_store::Result<T>>,
{
    for tried in 1..TRIES {
        match request().await {
            Err(error) if errors::is_cut_short(&error) => {}
            outcome => return outcome,
        }
        tokio::time::sleep(Duration::from_millis(100) * tried).await;
    }
    request().await
}

async fn delete(store: &Arc<dyn ObjectStore>, paths: Vec<Path>) -> object_store::Result<()> {
    retried(|| delete_once(store, paths.clone())).await
}

async fn delete_once(store: &Arc<dyn ObjectStore>, paths: Vec<Path>) -> object_store::Result<()> {
    let mut deleted = store.delete_stream(stream::iter(paths).map(Ok).boxed());
    while let Some(outcome) = deleted.next().await {
        match outcome {
            Err(error) if !errors::is_missing_object(&error) => return Err(error),
            _ => {}
        }
    }
    Ok(())
}

impl Storage for Bucket {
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
            let read = retried(|| this.read(&path, most, &pool)).await;
            read.map_err(|error| this.error("read from", &error))
        })
    }

    fn put(&self, area: Area, name: &str, contents: Buffer) -> Op<()> {
        let path = self.path(area.name(), name);
        // A store in memory would keep the whole buffer for as long as the object.
        let is_small = contents.len() < crate::backup::PIECE / 2;
        let bytes =
            if is_small { Bytes::copy_from_slice(&contents) } else { Bytes::from_owner(contents) };
        self.run(|this| async move { this.write(&path, bytes).await })
    }

    fn remove(&self, area: Area, names: Vec<String>) -> Op<()> {
        let paths = names.iter().map(|name| self.path(area.name(), name)).collect();
        self.run(|this| async move { this.delete(paths).await })
    }

    /// An object store answers only once a change is durable.
    fn sync(&self, _: Area) -> Op<()> {
        Box::pin(async { Ok(()) })
    }
}

impl fmt::Display for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.settings.url)
    }
}

/// Not derived, so that no credential can be printed.
impl fmt::Debug for Bucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

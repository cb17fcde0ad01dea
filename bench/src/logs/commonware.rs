//! commonware-storage's contiguous journal of variable-size items, made durable by `commit()`. It has
//! one owner, so writers share it through a fair lock, and one commit serves all that appended
//! before it.

use std::num::{NonZeroU64, NonZeroUsize};
use std::path::Path;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use bytes::Bytes;
use commonware_runtime::buffer::paged::{CacheRef, page_size};
use commonware_runtime::tokio::{Config, Context, Runner};
use commonware_runtime::{BLOB_PAGE_SIZE, ReadOptions, Runner as _};
use commonware_storage::journal::contiguous::{Contiguous, Many, variable};
use futures_lite::StreamExt;
use tokio::runtime::Handle;
use tokio::sync::{Mutex, oneshot};

use super::{Appending, Log, Plan, UNSYNCED};
use crate::records::{Records, Tally};

const BUFFER: NonZeroUsize = NonZeroUsize::new(1 << 20).unwrap();
/// As in its own benchmarks, unless it is given more.
const CACHED_PAGES: NonZeroUsize = NonZeroUsize::new(10_000).unwrap();
const ITEMS_PER_SECTION: NonZeroU64 = NonZeroU64::new(1 << 18).unwrap();
/// With this, `commit()` streams faster than `start_sync()` does with either buffer.
const STREAM_BUFFER: NonZeroUsize = NonZeroUsize::new(UNSYNCED as usize * 5 / 8).unwrap();
const GONE: &str = "the journal is closed or has failed";

type Journal = variable::Journal<Context, Bytes>;

pub(super) struct Commonware {
    state: Mutex<State>,
    runtime: Runtime,
}

struct State {
    journal: Option<Journal>,
    durable: u64,
    /// The size at the last compaction.
    mark: u64,
}

/// commonware's runtime, which lasts as long as a thread is inside it.
struct Runtime {
    handle: Handle,
    startup: Duration,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Runtime {
    fn start(dir: &Path) -> Result<(Self, Context)> {
        let began = Instant::now();
        let runner = Runner::new(Config::new().with_storage_directory(dir));
        let ((report, started), (stop, stopped)) = (mpsc::channel(), oneshot::channel());
        let thread = std::thread::spawn(move || {
            runner.start(|context| async move {
                _ = report.send((Handle::current(), context));
                _ = stopped.await;
            });
        });
        let (handle, context) = started.recv()?;
        Ok((Self { handle, startup: began.elapsed(), running: Some((stop, thread)) }, context))
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Commonware {
    pub(super) fn open(dir: &Path, plan: Plan) -> Result<Self> {
        let (runtime, context) = Runtime::start(dir)?;
        let pages = NonZeroUsize::new((plan.cache / u64::from(BLOB_PAGE_SIZE)) as usize);
        let config = variable::Config {
            partition: "log".to_owned(),
            items_per_section: ITEMS_PER_SECTION,
            compression: None,
            codec_config: (..).into(),
            page_cache: CacheRef::new(page_size(BLOB_PAGE_SIZE), pages.unwrap_or(CACHED_PAGES)),
            write_buffer: if plan.streams { STREAM_BUFFER } else { BUFFER },
            replay_buffer: BUFFER,
        };
        let journal = runtime.handle.block_on(Journal::init(context, config))?;
        let state = Mutex::new(State { journal: Some(journal), durable: 0, mark: 0 });
        Ok(Self { state, runtime })
    }

    /// Returns the position of the last record.
    async fn put(&self, records: Records) -> Result<u64> {
        let items: Vec<_> = records.iter().map(Bytes::from_static).collect();
        let mut state = self.state.lock().await;
        let journal = state.journal.take().context(GONE)?;
        let (journal, last) = journal.append_many(Many::Flat(&items)).await?;
        state.journal = Some(journal);
        Ok(last)
    }

    async fn commit_through(&self, position: u64) -> Result<()> {
        let mut state = self.state.lock().await;
        if state.durable <= position {
            let journal = state.journal.take().context(GONE)?.commit().await?;
            (state.durable, state.journal) = (journal.size(), Some(journal));
        }
        Ok(())
    }

    async fn write(&self, records: Records) -> Result<()> {
        self.commit_through(self.put(records).await?).await
    }
}

impl Log for Commonware {
    fn append(&self, _writer: usize, records: Records) -> Result<()> {
        self.runtime.handle.block_on(self.write(records))
    }

    fn is_async(&self) -> bool {
        true
    }

    fn append_async(self: Arc<Self>, _writer: usize, records: Records) -> Appending {
        Box::pin(async move { self.write(records).await })
    }

    fn stream(&self, records: Records, batch: u64) -> Result<()> {
        self.runtime.handle.block_on(async {
            for stretch in records.batches(UNSYNCED / records.len as u64) {
                let mut last = 0;
                for records in stretch.batches(batch) {
                    last = self.put(records).await?;
                }
                self.commit_through(last).await?;
            }
            Ok(())
        })
    }

    fn scan(&self, mut tally: Tally) -> Result<Tally> {
        self.runtime.handle.block_on(async {
            let state = self.state.lock().await;
            let journal = state.journal.as_ref().context(GONE)?;
            let replay = journal.replay(journal.bounds(), BUFFER, ReadOptions::default());
            let mut batches = pin!(replay.await?);
            while let Some(batch) = batches.next().await {
                batch?.items.iter().for_each(|item| tally.add(item));
            }
            Ok(tally)
        })
    }

    fn get_each(&self, numbers: &[u64], mut tally: Tally) -> Result<Tally> {
        self.runtime.handle.block_on(async {
            let state = self.state.lock().await;
            let journal = state.journal.as_ref().context(GONE)?;
            for &number in numbers {
                match journal.try_read_sync(number) {
                    Some(cached) => tally.add(&cached),
                    None => tally.add(&journal.read(number).await?),
                }
            }
            Ok(tally)
        })
    }

    fn recycles(&self) -> bool {
        false
    }

    fn compact(&self) -> Result<()> {
        self.runtime.handle.block_on(async {
            let mut state = self.state.lock().await;
            let (journal, _) = state.journal.take().context(GONE)?.prune(state.mark).await?;
            (state.mark, state.journal) = (journal.size(), Some(journal));
            Ok(())
        })
    }

    fn runtime_startup(&self) -> Duration {
        self.runtime.startup
    }

    /// `sync()` also saves the offsets, which spares the next open a replay.
    fn close(&self) -> Result<()> {
        self.runtime.handle.block_on(async {
            let journal = self.state.lock().await.journal.take().context(GONE)?;
            Ok(journal.sync().await.map(drop)?)
        })
    }
}

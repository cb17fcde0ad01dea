//! Reading the archive, while an archiver may be merging its files.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use cairnlog_base::internal::ProgressExt;

use crate::backup::flight::Flight;
use crate::backup::format::chain::{Chain, FileName, Node, Stretch};
use crate::backup::format::part::{self, Item, MAX_FILE_BYTES};
use crate::backup::job::Job;
use crate::backup::location::{Area, Fetched};
use crate::{Bytes, Error, Result};

/// Each item after the number of its part.
pub(crate) type Items = VecDeque<(u64, Item)>;

/// The files, with their lengths. Some may come twice, and some may be gone.
pub(crate) async fn list(job: &Job) -> Result<Vec<(FileName, u64)>> {
    // A listing that runs beside a merge may miss both the new file and the old ones.
    let list = || async {
        let listed = job.storage.list(Area::Archive).await;
        listed.inspect_err(|_| job.could_not_read.store(true, SeqCst))
    };
    let mut listed = list().await?;
    if !listed.is_empty() {
        listed.extend(list().await?);
    }
    let parse =
        move || listed.iter().filter_map(|it| Some((FileName::parse(&it.name)?, it.len))).collect();
    Ok(job.compute(parse).await)
}

pub(crate) async fn chain(job: &Job) -> Result<Chain> {
    let files = list(job).await?;
    Ok(job.compute(move || Chain::of(files.into_iter().map(|(name, _)| name))).await)
}

pub(crate) fn missing(job: &Job, part: u64) -> Error {
    job.damage(
        Area::Archive,
        &format!("{part}-*"),
        "the file with this part of the archive is missing",
    )
}

/// Hands `then` the parts in a file, on a thread that may block. Nothing, if the file is gone.
pub(crate) async fn parts<T: Send + 'static>(
    job: Arc<Job>,
    file: FileName,
    then: impl FnOnce(Bytes) -> Result<T> + Send + 'static,
) -> Result<Option<T>> {
    let (area, name) = (Area::Archive, file.to_string());
    let bytes = match job.get(area, &name, MAX_FILE_BYTES).await? {
        Fetched::Found(bytes) => bytes,
        Fetched::Missing => return Ok(None),
        Fetched::TooLong => return Err(job.damage(area, &name, "it is longer than any such file")),
    };
    job.pace(bytes.len() as u64).await?;
    let this = Arc::clone(&job);
    let parse = move || {
        let bytes = Bytes::from_owner(this.decrypt(area, &name, bytes)?);
        let parts = part::parse_file(file, bytes, &this.pool);
        then(parts.map_err(|why| this.unreadable(area, &name, why))?).map(Some)
    };
    job.compute(parse).await
}

/// Nothing, if the file is gone.
pub(crate) async fn items(
    job: Arc<Job>,
    Stretch { file, first, last }: Stretch,
) -> Result<Option<Items>> {
    let this = Arc::clone(&job);
    let parse = move |parts: Bytes| {
        let unreadable = |why| this.unreadable(Area::Archive, &file.to_string(), why);
        let items = part::parse_parts(file, &parts).map_err(|why| unreadable(why.into()))?;
        this.progress.expect(parts.len() as u64);
        this.progress.advance(parts.len() as u64);
        Ok(items.into_iter().filter(|(part, _)| (first..=last).contains(part)).collect())
    };
    parts(job, file, parse).await
}

/// Goes through the parts on the way to a node, a file at a time.
pub(crate) struct Walk {
    job: Arc<Job>,
    /// The last part that was given.
    after: u64,
    to: Node,
    /// The stretches that are being fetched, and then the others.
    ahead: VecDeque<Stretch>,
    fetching: usize,
    flight: Flight<Option<Items>>,
    /// The file that was last found gone.
    gone: Option<FileName>,
}

impl Walk {
    pub(crate) fn new(job: &Arc<Job>, chain: &Chain, after: u64, to: Node) -> Self {
        let (job, ahead) = (Arc::clone(job), chain.route(after, to).stretches.into());
        Self { job, after, to, ahead, fetching: 0, flight: Flight::new(), gone: None }
    }

    pub(crate) async fn next(&mut self) -> Result<Option<(FileName, Items)>> {
        while self.after < self.to.part {
            while !self.flight.is_full()
                && let Some(&stretch) = self.ahead.get(self.fetching)
            {
                self.flight.start(&self.job, items(Arc::clone(&self.job), stretch));
                self.fetching += 1;
            }
            let (stretch, fetched) = (self.ahead.pop_front(), self.flight.oldest().await);
            if let (Some(stretch), Some(items)) = (stretch, fetched.transpose()?.flatten()) {
                (self.after, self.fetching) = (stretch.last, self.fetching - 1);
                return Ok(Some((stretch.file, items)));
            }
            // It may have been merged into another.
            let (gone, chain) = (stretch.map(|it| it.file), chain(&self.job).await?);
            let (route, was_gone) = (chain.route(self.after, self.to), self.gone);
            match route.stretches.first().map(|it| it.file) {
                Some(next) if Some(next) != gone || gone != was_gone => {
                    *self = Self { gone, ..Self::new(&self.job, &chain, self.after, self.to) };
                }
                _ => return Err(missing(&self.job, route.missing.unwrap_or(self.after + 1))),
            }
        }
        Ok(None)
    }
}

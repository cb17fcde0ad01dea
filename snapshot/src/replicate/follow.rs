//! The follower's side: one transfer after another, and a word when it needs one.

use std::io::{Read, Write};

use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future;

use crate::receive::attend;
use crate::shared::State;
use crate::transfer::{Blocking, Message, Wire};
use crate::{Progress, Received, Result, Snapshots};

/// If a snapshot is needed, a number that changes with each new reason for it.
fn need(state: &State) -> Option<u64> {
    let newest = state.catalog.entries.values().rfind(|entry| entry.is_offered());
    let lacks_one = newest.is_none_or(|entry| entry.damage.is_some());
    let stats = &state.catalog.stats;
    (state.requested || lacks_one).then_some(state.requests + stats.damaged + stats.removed)
}

impl Snapshots {
    /// Receives each snapshot that a [`Replicator`](crate::Replicator) sends, and hands it to
    /// `install`, until the stream ends between two transfers or the snapshots are closed.
    ///
    /// It asks for a snapshot when there is none, when the newest is found damaged, and on
    /// [request](Self::request_snapshot). After an error, or a dropped future, drop the stream:
    /// the replicator makes a new one and resumes.
    pub async fn replicate_from<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl AsyncRead + Unpin,
        writer: impl AsyncWrite + Unpin,
        mut install: impl FnMut(Received) -> F,
    ) -> Result<()> {
        let (mut wire, mut said) = (Wire::new(&self.0.disk, reader, writer), None);
        let follow = async {
            loop {
                let news = self.0.until(|state| need(state).filter(|&why| Some(why) != said));
                let heard = async { Ok(wire.read().await) };
                match future::or(async { Err(news.await) }, heard).await {
                    Err(why) => {
                        said = Some(why);
                        wire.write(&Message::Need).await?;
                    }
                    Ok(Ok(None)) => return Ok(()),
                    Ok(first) => {
                        attend(self, &mut wire, first?, Progress::default(), &mut install).await?;
                    }
                }
            }
        };
        future::or(
            follow,
            self.0.until(|state| (state.closed && state.jobs == 0).then_some(Ok(()))),
        )
        .await
    }

    /// [`replicate_from`](Self::replicate_from), blocking. Give the reader a timeout: only at that
    /// does a waiting call notice damage, a request or the close.
    pub fn replicate_from_blocking<T, F: Future<Output = Result<T>>>(
        &self,
        reader: impl Read,
        writer: impl Write,
        install: impl FnMut(Received) -> F,
    ) -> Result<()> {
        let disk = &self.0.disk;
        let (reader, writer) = (Blocking::patient(disk, reader), Blocking::patient(disk, writer));
        disk.block_on(self.replicate_from(reader, writer, install))
    }

    /// Has [`replicate_from`](Self::replicate_from) ask for the newest snapshot, now and on each
    /// new stream, until one has come. No I/O.
    pub fn request_snapshot(&self) {
        self.0.update(|state| (state.requested, state.requests) = (true, state.requests + 1));
    }
}

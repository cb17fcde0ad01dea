//! The follower's side: one transfer after another, and a word when it needs one.

use std::io::{Read, Write};

use futures_io::{AsyncRead, AsyncWrite};
use futures_lite::future;

use crate::gate::Gate;
use crate::receive::attend;
use crate::transfer::{Blocking, Message, Wire};
use crate::{Progress, Received, Result, Snapshots};

/// What an idle follower wakes for.
enum News {
    /// With a number for the reason.
    Need(u64),
    Heard(Result<Option<Message>>),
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
                let need = || self.0.catalog().need().filter(|&why| Some(why) != said);
                let needed = async { News::Need(self.0.changed.until(need).await) };
                match future::or(needed, async { News::Heard(wire.read().await) }).await {
                    News::Need(why) => {
                        said = Some(why);
                        wire.write(&Message::Need).await?;
                    }
                    News::Heard(Ok(None)) => return Ok(()),
                    News::Heard(first) => {
                        attend(self, &mut wire, first?, Progress::default(), &mut install).await?;
                    }
                }
            }
        };
        let closed = async {
            self.0.until(Gate::is_finished).await;
            Ok(())
        };
        future::or(follow, closed).await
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
        self.0.update(|catalog| catalog.request_snapshot());
    }
}

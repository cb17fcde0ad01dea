//! Writing rounds to the archive, and merging its small files.

use std::sync::Arc;

use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::read;
use super::round::Round;
use crate::backup::buffer::Buffer;
use crate::backup::flight::Flight;
use crate::backup::format::chain::{Chain, FileName, Node, Session, SessionId};
use crate::backup::format::part::{MAX_PARTS_BYTES, encode_file};
use crate::backup::job::Job;
use crate::backup::location::Area;
use crate::{Disk, Result};

/// A round below this size is merged with its neighbours.
const SMALL: usize = 1 << 20;
/// So many files of one tier make one of the next.
const FAN_IN: usize = 32;
/// How many tails wait for a merge while that fails. Older ones stay as small files.
const MOST_DUE: usize = 3;
/// Above the parts that an archiver which was killed may still have on their way.
const LEAP: u64 = 64;

/// The newest files of a session, which fit in one.
#[derive(Debug, Default)]
struct Tail {
    /// Each with its tier, and the offset of its parts.
    files: Vec<(FileName, u8, usize)>,
    parts: Vec<u8>,
}

impl Tail {
    fn push(&mut self, file: FileName, parts: &[u8]) {
        self.files.push((file, 0, self.parts.len()));
        self.parts.extend_from_slice(parts);
    }

    /// Where the last files begin, if those make a tier.
    fn full_tier(&self) -> Option<usize> {
        let from = self.files.len().checked_sub(FAN_IN)?;
        (self.files[from].1 == self.files.last()?.1).then_some(from)
    }

    /// Makes one of the files from `from` on, and gives its size. The others go only then, so that
    /// no part is ever lost.
    async fn merge(&mut self, job: &Arc<Job>, from: usize) -> Result<u64> {
        let [(first, tier, offset), .., (last, ..)] = self.files[from..] else { return Ok(0) };
        let merged = FileName { last: last.last, ..first };
        let len = put(Arc::clone(job), merged, job.pool.copy(&self.parts[offset..])).await?;
        job.storage.sync(Area::Archive).await?;
        let old = self.files.splice(from.., [(merged, tier + 1, offset)]);
        let old = Vec::from_iter(old.map(|(file, ..)| file.to_string()));
        job.storage.remove(Area::Archive, old).await.map(|()| len)
    }
}

async fn put(job: Arc<Job>, file: FileName, parts: Buffer) -> Result<u64> {
    job.pace(parts.len() as u64).await?;
    let this = Arc::clone(&job);
    let encode = move || {
        let bytes = encode_file(file, &parts, this.compress, &this.pool);
        this.encrypt(Area::Archive, &file.to_string(), bytes)
    };
    let bytes = job.compute(encode).await?;
    let len = bytes.len() as u64;
    job.storage.put(Area::Archive, &file.to_string(), bytes).await.map(|()| len)
}

#[derive(Debug)]
pub(super) struct Writer {
    /// The last cut that is known to be durable.
    node: Node,
    next_part: u64,
    /// Absent after a failure, which may have left parts or not.
    session: Option<Session>,
    tail: Tail,
    /// Tails that have ended, and are yet to be merged.
    due: Vec<Tail>,
}

impl Writer {
    /// One that goes on from `node`, or else from a new root. No part is higher than `last_part`.
    pub(super) fn new(disk: &Disk, node: Option<Node>, last_part: u64) -> Self {
        let part = last_part.max(node.map_or(0, |node| node.part)) + LEAP;
        let node =
            node.unwrap_or_else(|| Node { session: SessionId::of_a_root(disk.random()), part });
        Self { node, next_part: part + 1, session: None, tail: Tail::default(), due: Vec::new() }
    }

    pub(super) fn node(&self) -> Node {
        self.node
    }

    pub(super) fn last_part(&self) -> u64 {
        self.next_part - 1
    }

    /// Reads the small files that an earlier archiver ended with, to merge them.
    pub(super) async fn take_over(&mut self, job: &Arc<Job>, chain: &Chain) -> Result<()> {
        let (mut found, mut len, mut next) = (Vec::new(), 0, self.node.part + 1);
        for stretch in chain.backwards(self.node) {
            let file = stretch.file;
            if file.session.id != self.node.session || file.last + 1 != next {
                break;
            }
            let parts = read::parts(Arc::clone(job), file, |parts| Ok(parts.to_vec())).await?;
            let Some(parts) = parts.filter(|it| len + it.len() <= MAX_PARTS_BYTES) else { break };
            (len, next) = (len + parts.len(), file.first);
            found.push((file, parts));
        }
        found.into_iter().rev().for_each(|(file, parts)| self.tail.push(file, &parts));
        Ok(())
    }

    fn end_tail(&mut self) {
        self.due.extend(Some(std::mem::take(&mut self.tail)).filter(|tail| tail.files.len() > 1));
        self.due.drain(..self.due.len().saturating_sub(MOST_DUE));
    }

    /// Makes `round` durable, reading it on `disk`. Gives it back, with the bytes that were sent.
    pub(super) async fn send(
        &mut self,
        job: &Arc<Job>,
        disk: &Disk,
        mut round: Round,
    ) -> Result<(Round, u64)> {
        let session = self.session.take().unwrap_or_else(|| {
            self.end_tail();
            Session {
                parent: self.node,
                id: SessionId::new(job.disk.random()),
                start: self.next_part,
            }
        });
        let (first, mut flight, mut sent) = (self.next_part, Flight::new(), 0);
        let (file, last) = loop {
            let pool = job.pool.clone();
            let read;
            (read, round) = disk.run(Lane::Bulk, move || (round.part(&pool), round)).await;
            let (part, is_last) = read?;
            let file = FileName { session, first: self.next_part, last: self.next_part };
            self.next_part += 1;
            if is_last {
                break (file, part);
            }
            flight.start(job, put(Arc::clone(job), file, part));
            if flight.is_full() {
                sent += flight.oldest().await.transpose()?.unwrap_or(0);
            }
        };
        while let Some(len) = flight.oldest().await {
            sent += len?;
        }
        // So a part that is missing before a cut is damage, and no crash.
        if file.first > first {
            job.storage.sync(Area::Archive).await?;
        }
        let small = (file.first == first && last.len() < SMALL).then(|| last.to_vec());
        sent += put(Arc::clone(job), file, last).await?;
        job.storage.sync(Area::Archive).await?;

        (self.node, self.session) = (Node { session: session.id, part: file.last }, Some(session));
        if small.as_ref().is_none_or(|small| self.tail.parts.len() + small.len() > MAX_PARTS_BYTES)
        {
            self.end_tail();
        }
        small.into_iter().for_each(|small| self.tail.push(file, &small));
        Ok((round, sent))
    }

    /// Does the merges that are due, and gives the bytes that were sent.
    pub(super) async fn merge(&mut self, job: &Arc<Job>) -> Result<u64> {
        let mut sent = 0;
        while let Some(tail) = self.due.last_mut() {
            sent += tail.merge(job, 0).await?;
            self.due.pop();
        }
        while let Some(from) = self.tail.full_tier() {
            sent += self.tail.merge(job, from).await?;
        }
        Ok(sent)
    }
}

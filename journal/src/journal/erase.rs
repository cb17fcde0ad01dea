//! Erasing what is left of compacted records.

use std::sync::Arc;

use cairnlog_base::{ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::Journal;
use crate::commit::Erasure;
use crate::format::Seq;
use crate::format::name::Name;
use crate::log::{Batch, Request};
use crate::read::View;
use crate::segment::Erasable;

impl Journal {
    /// Erases the data of all records that have been compacted: once this returns, no file of the
    /// journal or its set has any of it. Compaction alone frees only whole segments, and keeps some
    /// of those for reuse.
    ///
    /// It begins a new segment and copies at most one, for which it needs room. A member also has
    /// its set move all records that are in the shared journal; calls that are made together share
    /// that. It leaves `quarantine/` alone, and does not overwrite blocks that the file system frees.
    ///
    /// Fails with [`Locked`](ErrorKind::Locked) while a read-only open or a backup pins such records.
    /// Once the future has been polled, it goes on even if it is dropped.
    pub async fn erase_compacted(&self) -> Result<()> {
        self.writer()?;
        self.view().status.check()?;
        let this = self.clone();
        let erase = async move {
            match this.membership() {
                Some(member) => member.erase().await,
                None => this.erase_own().await,
            }
        };
        self.view().disk().spawn_task(erase).await
    }

    /// The blocking twin of [`erase_compacted`](Self::erase_compacted).
    pub fn erase_compacted_blocking(&self) -> Result<()> {
        self.block_on(self.erase_compacted())
    }

    /// Durably begins a segment that has none of the records so far. Returns its first index.
    pub(crate) async fn begin_segment(&self) -> Result<u64> {
        let active = || {
            let log = self.view().log();
            (log.active().header.seq, log.active().indexes.start)
        };
        let (before, batch) = (active().0, Batch::new().with(Request::NewSegment).freeze(0)?);
        // One without frames is not left before it has one.
        loop {
            self.writer()?.submit_ahead(&batch).await?.durable().await?;
            if let (seq, first) = active()
                && seq > before
            {
                // Other batches may have begun a further one meanwhile.
                return self.writer()?.committer().all_accepted().durable().await.map(|()| first);
            }
        }
    }

    /// For a journal with a committer of its own. Only a task of the library's may call this.
    pub(crate) async fn erase_own(&self) -> Result<()> {
        let (view, first) = (self.view(), self.view().log().state().first);
        let _turn = self.writer()?.committer().rewrites.take().await;
        let erasure = Arc::new(Erasure::begin(self.writer()?.committer())?);
        erasure.remove_old_files().await?;
        // The active segment may have been recycled too.
        self.begin_segment().await?;
        let active = view.log().active().header.seq;
        let sealed = view
            .log()
            .parts()
            .filter(|it| it.times().is_none())
            .map(|it| (Arc::clone(&it.file), it.end))
            .collect::<Vec<_>>();
        // The log may have started again at a lower index meanwhile.
        let first = first.min(view.log().state().first);
        self.writer()?.committer().all_accepted().durable().await?;
        let oldest = sealed.first().map_or(active, |(segment, _)| segment.header.seq);
        for (segment, end) in sealed {
            let (on, erasure) = (Arc::clone(view), Arc::clone(&erasure));
            let erase = move || {
                let file = Erasable { dir: &on.dir, segment: &segment, end };
                let erased = on.status.check().and_then(|()| match segment.header.seq == oldest {
                    true => file.erase_before(first, erasure.pins(), &on.status),
                    false => Ok(()),
                });
                match erased.and_then(|()| file.clear_tail()) {
                    // It has been compacted as a whole meanwhile.
                    Err(error)
                        if error.kind() == ErrorKind::Damaged
                            && is_garbage(&on, segment.header.seq) =>
                    {
                        Ok(())
                    }
                    outcome => outcome,
                }
            };
            view.disk().run(Lane::Bulk, erase).await?;
        }
        let (this, has_gone) = (self.clone(), is_garbage(view, oldest));
        erasure.remove_old_files().await?;
        let finish = move || {
            let dir = this.view().dir.entered()?;
            // The copy may have taken its name just after it was removed.
            if has_gone {
                dir.discard(Name::Segment(oldest));
            }
            // After a failed sync, a later one may succeed without writing what this one lost.
            dir.sync().inspect_err(|error| this.stop(error.clone()))
        };
        view.disk().run(Lane::Chore, finish).await
    }
}

fn is_garbage(view: &View, seq: Seq) -> bool {
    seq < view.log().state().first_segment
}

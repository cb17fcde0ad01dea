//! Makes a verified working copy of a snapshot.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::{IoContext, ProgressExt};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{File, Lane, Open, Readers};

use crate::check::{Checked, Scan};
use crate::shared::Shared;
use crate::site::Site;
use crate::snapshot::SnapshotExt;
use crate::tree::sync_file;
use crate::unsynced::Unsynced;
use crate::workers::{Step, Work, for_each, work_through};
use crate::{Progress, Result, Snapshot, sparse};

struct CopyOut {
    snapshot: Snapshot,
    site: Arc<Site>,
    linked: Vec<bool>,
    readers: Readers,
    progress: Progress,
    unsynced: Unsynced,
}

impl CopyOut {
    /// Keeps the copy as private as the snapshot. A directory that exists keeps its own mode, so
    /// each thing that is moved into it needs this.
    fn restrict(&self, path: &Path) {
        if let Err(error) = self.snapshot.shared().disk.restrict(path, self.readers) {
            tracing::warn!(path = %path.display(), %error, "cannot keep the copy private");
        }
    }
}

impl Work for CopyOut {
    /// There is no file to write if it was linked.
    type Cursor = (Scan, Option<Arc<dyn File>>);

    fn items(&self) -> usize {
        self.linked.len()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Self::Cursor>,
        buf: &mut Vec<u8>,
    ) -> Result<Step<Self::Cursor>> {
        self.progress.check()?;
        let stored = self.snapshot.stored();
        let to = self.site.dir.join(stored.manifest.file(item).name);
        let Some((mut scan, target)) = cursor else {
            let source = Checked::open(shared, stored, item, Open::READ)?;
            // Another file system, or one without links, gets a copy.
            let linked = self.linked[item] && shared.disk.hard_link(&source.path, &to).is_ok();
            let target = (!linked).then(|| shared.disk.open(&to, Open::CREATE_NEW)).transpose();
            let target = target.at("create", &to)?;
            self.restrict(&to);
            return Ok(Step::Again((Scan::new(source), target)));
        };
        let offset = scan.offset();
        let Some(block) = scan.next(shared, buf)? else {
            target.map_or(Ok(()), |target| self.unsynced.add(&to, &*target))?;
            return Ok(Step::Done);
        };
        if let Some(target) = &target {
            let ends = offset + block.len() as u64 == stored.manifest.file(item).size;
            sparse::write(&**target, block, offset, ends).at("write", &to)?;
            target.start_writeback(offset..offset + block.len() as u64);
        }
        self.progress.advance(block.len() as u64);
        Ok(Step::Again((scan, target)))
    }
}

async fn fill(mut copy: CopyOut) -> Result<()> {
    let shared = copy.snapshot.shared().clone();
    let make_directories = move |shared: &Arc<Shared>| {
        let mut dirs = Vec::new();
        copy.readers = copy.snapshot.readers().unwrap_or(Readers::Owner);
        copy.restrict(&copy.site.dir);
        for name in copy.snapshot.stored().manifest.directories() {
            let dir = copy.site.dir.join(name);
            shared.disk.create_dir(&dir).at("create", &dir)?;
            copy.restrict(&dir);
            dirs.push(dir);
        }
        Ok((dirs, copy))
    };
    let (dirs, copy) = shared.run(Lane::Bulk, make_directories).await?;
    let copy = work_through(&shared, copy).await?;
    let (files, count) = (copy.items(), copy.items() + dirs.len());
    let sync = move |shared: &Shared, item: usize| match item.checked_sub(files) {
        None => {
            let name = copy.snapshot.stored().manifest.file(item).name;
            sync_file(shared, &copy.site.dir.join(name)).map(drop)
        }
        Some(dir) => shared.disk.sync_dir(&dirs[dir]).at("sync", &dirs[dir]),
    };
    for_each(&shared, count, sync).await
}

/// `linked` says for each file whether a hard link will do.
pub(crate) async fn restore(
    snapshot: &Snapshot,
    to: PathBuf,
    linked: Vec<bool>,
    progress: Progress,
) -> Result<()> {
    let shared = snapshot.shared();
    let manifest = snapshot.stored().manifest.clone();
    let prepare = move |shared: &Arc<Shared>| Site::prepare(&shared.disk, to, &manifest);
    let site = Arc::new(shared.run(Lane::Bulk, prepare).await?);
    progress.expect(snapshot.size());
    let (snapshot, unsynced) = (snapshot.clone(), Unsynced::default());
    let readers = Readers::Owner;
    let copy = CopyOut { snapshot, site: site.clone(), linked, readers, progress, unsynced };
    let filled = fill(copy).await;
    let mut site = Arc::into_inner(site).expect("the workers have ended");
    let finish = move || (filled.and_then(|()| site.finish()), site);
    let (finished, mut site) = shared.disk.run(Lane::Bulk, finish).await;
    if finished.is_err() {
        site.undo().await;
    }
    finished
}

//! Freeing a deleted snapshot's large files in paced steps.
//!
//! Freeing a large file at once stalls the device, above all where the file system discards what it
//! frees, and commits wait behind that.

use std::path::PathBuf;
use std::sync::Arc;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::{File, Open};

use crate::Result;
use crate::manifest::Manifest;
use crate::pace;
use crate::shared::Shared;
use crate::stored::DATA;
use crate::workdir::WorkDir;
use crate::workers::{Step, Work, work_through};

/// Freeing this much costs commits about as long as writing a [`pace::STEP`], and is paced as that.
const STEP: u64 = 1 << 20;

/// The large files of a snapshot that has been moved out durably.
pub(crate) struct Shrink {
    files: Vec<PathBuf>,
    /// Keeps a sweep away. The next one removes all that is left.
    _trash: WorkDir,
}

impl Shrink {
    /// Nothing, if the snapshot in `trash` has no large file.
    pub(crate) fn new(trash: WorkDir, manifest: &Manifest) -> Option<Self> {
        let large = manifest.files().filter(|file| file.size > STEP);
        let files = Vec::from_iter(large.map(|file| trash.path.join(DATA).join(file.name)));
        (!files.is_empty()).then_some(Self { files, _trash: trash })
    }

    /// A failure only leaves more for the sweep.
    pub(crate) async fn run(self, shared: &Arc<Shared>) {
        _ = work_through(shared, self).await;
    }
}

impl Work for Shrink {
    /// A file without a name, and its length.
    type Cursor = (Arc<dyn File>, u64);

    fn items(&self) -> usize {
        self.files.len()
    }

    fn step(
        &self,
        shared: &Shared,
        item: usize,
        cursor: Option<Self::Cursor>,
        _: &mut Vec<u8>,
    ) -> Result<Step<Self::Cursor>> {
        let path = &self.files[item];
        // Without commits to give way to, the rest goes at once.
        let Some(pause) = pace::charge(shared, pace::STEP) else { return Ok(Step::Done) };
        let Some((file, len)) = cursor else {
            // One that is read-only cannot be cut.
            let Ok(file) = shared.disk.open(path, Open::WRITE) else { return Ok(Step::Done) };
            shared.disk.remove_file(path).at("remove", path)?;
            // Another snapshot may share it, and the application may still be reading it.
            if !file.is_abandoned() {
                return Ok(Step::Done);
            }
            let len = file.metadata().at("inspect", path)?.len;
            return Ok(Step::Later((file, len), pause));
        };
        let len = len.saturating_sub(1) / STEP * STEP;
        file.set_len(len).at("shorten", path)?;
        Ok(if len == 0 { Step::Done } else { Step::Later((file, len), pause) })
    }
}

//! The directories in `pending/`: who owns each, and when it goes.
//!
//! | name | holds |
//! |---|---|
//! | `take-<random>` | a snapshot being taken |
//! | `receive-<manifest hash>` | a snapshot being received, which may outlive its process |
//! | `drop-<random>` | a snapshot being deleted |

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::Ordering::SeqCst;

use cairnlog_base::internal::IoContext;
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{FileKind, Lane};

use crate::Result;
use crate::shared::Shared;
use crate::unsynced::Unsynced;

pub(crate) const TAKE: &str = "take-";
pub(crate) const RECEIVE: &str = "receive-";
pub(crate) const DROP: &str = "drop-";

/// For a name in `pending/`, whether a snapshot is being received there or taken, if either.
pub fn is_incoming(name: &str) -> Option<bool> {
    let kinds = [(TAKE, false), (RECEIVE, true)];
    kinds.into_iter().find(|(prefix, _)| name.starts_with(prefix)).map(|(_, is)| is)
}

/// Owns a name in `pending/`, and removes what is under it when dropped.
#[derive(Debug)]
pub(crate) struct WorkDir {
    pub(crate) shared: Arc<Shared>,
    pub(crate) path: PathBuf,
    /// How many bad files were known when this began. It cannot have borrowed their hashes.
    pub(crate) known_bad: usize,
    name: String,
    kept: AtomicBool,
    pub(crate) unsynced: Unsynced,
}

impl WorkDir {
    /// Takes `name`, unless someone has it. Nothing is created.
    pub(crate) fn claim(shared: &Arc<Shared>, name: String) -> Option<Self> {
        let known_bad = shared.catalog().take_name(name.clone())?;
        let (path, (kept, unsynced)) = (shared.pending.join(&name), Default::default());
        Some(Self { shared: shared.clone(), path, known_bad, name, kept, unsynced })
    }

    pub(crate) fn unique(shared: &Arc<Shared>, prefix: &str) -> Self {
        loop {
            let name = format!("{prefix}{:016x}", shared.disk.random());
            if let Some(claimed) = Self::claim(shared, name) {
                return claimed;
            }
        }
    }

    /// Whether a drop leaves the directory alone.
    pub(crate) fn keep(&self, kept: bool) {
        self.kept.store(kept, Relaxed);
    }

    /// Removes the directory now, in a job. A failure leaves an orphan for the next sweep.
    pub(crate) fn remove(&self) {
        self.keep(true);
        self.unsynced.clear();
        remove_or_warn(&self.shared, &self.path);
    }

    /// Removes the directory, and resolves when it is gone.
    pub(crate) async fn discard(self: Arc<Self>) {
        let shared = self.shared.clone();
        let remove = move |_: &_| {
            self.remove();
            Ok(())
        };
        _ = shared.run(Lane::Bulk, remove).await;
    }
}

impl Drop for WorkDir {
    fn drop(&mut self) {
        let (name, path) = (std::mem::take(&mut self.name), std::mem::take(&mut self.path));
        if self.kept.load(Relaxed) {
            return release(&self.shared, &name);
        }
        // If this is refused, `close` has swept or will.
        _ = self.shared.start(Lane::Bulk, move |shared| {
            remove_or_warn(shared, &path);
            release(shared, &name);
            Ok(())
        });
    }
}

fn release(shared: &Shared, name: &str) {
    shared.update(|catalog| catalog.free_names(|other| other == name));
}

fn remove_or_warn(shared: &Shared, path: &Path) {
    match shared.disk.remove_tree(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            tracing::warn!(path = %path.display(), %error, "cannot remove; will try again later");
        }
        _ => {}
    }
}

/// The directories in `pending/` that are named `prefix` and then `digits` hexadecimal digits.
/// Anything else there is someone else's.
pub(crate) fn named(shared: &Shared, prefix: &str, digits: usize) -> Result<Vec<String>> {
    let is_ours = |name: &String| {
        let rest = name.strip_prefix(prefix).unwrap_or_default();
        rest.len() == digits && rest.bytes().all(|byte| byte.is_ascii_hexdigit())
    };
    if !shared.has_dirs.load(SeqCst) {
        return Ok(Vec::new());
    }
    let entries = shared.disk.list(&shared.pending).at("list", &shared.pending)?;
    let directories = entries.into_iter().filter(|entry| entry.kind == FileKind::Directory);
    Ok(directories.filter_map(|entry| entry.name.into_string().ok()).filter(is_ours).collect())
}

/// Removes what interrupted takes and deletions left, and superseded receives, in a job.
pub(crate) fn sweep(shared: &Arc<Shared>) {
    for prefix in [TAKE, DROP] {
        let names = named(shared, prefix, 16).unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look for orphans; will try again later");
            Vec::new()
        });
        for orphan in names.into_iter().filter_map(|name| WorkDir::claim(shared, name)) {
            // After a failed sync, a power cut could put the orphan back under `snapshots/`.
            let in_doubt = shared.gate.failure().is_some();
            if in_doubt { orphan.keep(true) } else { orphan.remove() }
        }
    }
    crate::receive::prune(shared);
}

//! Opening, in two phases: lock and look; then sync and tidy. And closing.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, SystemTime};

use cairnlog_base::internal::{DamageExt, ErrorExt, IoContext, LockFile};
use cairnlog_disk::internal::{DiskExt, lock, try_resize};
use cairnlog_disk::{Disk, DriverKind, FileKind, Lane, Lock, Open};

use crate::gate::Gate;
use crate::manifest::Manifest;
use crate::shared::{LOCK, Shared};
use crate::stored::{DATA, Fingerprint, MANIFEST, Stored};
use crate::{Damage, Error, ErrorKind, Options, Result, SnapshotId, check, limits, workdir};

/// Locks `root` and reads what is there. It creates `root` and the lock file, and nothing else.
pub(crate) fn look(disk: Disk, root: PathBuf, options: Options) -> Result<Arc<Shared>> {
    options.check()?;
    let (disk, lock) = match &options.nest {
        Some(nest) => (disk, nest.lock.clone()),
        None => enter(&disk, &root, options.read_only)?,
    };
    let shared = Arc::new(Shared::new(disk, root, options, lock));
    shared.location.refresh()?;
    let ids = match &shared.lock {
        Some(lock) if shared.options.read_only => pin_all(&shared, lock)?,
        _ => list(&shared)?,
    };
    for id in ids {
        let (stored, damage) = load(&shared, id)?;
        shared.catalog().found(id, stored, damage);
    }
    if shared.options.nest.is_none() {
        shared.disk.watch(Arc::<Shared>::downgrade(&shared));
    }
    Ok(shared)
}

fn enter(disk: &Disk, root: &Path, read_only: bool) -> Result<(Disk, Option<Arc<LockFile>>)> {
    if !read_only {
        disk.create_dir_durably(root).at("create", root)?;
    }
    let (disk, lock_path) = (disk.enter(root).at("open", root)?, root.join(LOCK));
    let lock = match read_only {
        true => LockFile::reader(&disk, &lock_path)?,
        false => Some(LockFile::writer(&disk, &lock_path, root)?),
    };
    Ok((disk, lock.map(Arc::new)))
}

fn list(shared: &Shared) -> Result<BTreeSet<SnapshotId>> {
    let entries = match shared.disk.list(&shared.snapshots) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        listed => listed.at("list", &shared.snapshots)?,
    };
    Ok(entries.iter().filter_map(|entry| entry.name.to_str()?.parse().ok()).collect())
}

/// Pins, then looks again, until all that is there was pinned beforehand. Otherwise a snapshot
/// that the writer replaces just now would be missed together with its successor.
fn pin_all(shared: &Shared, lock: &LockFile) -> Result<BTreeSet<SnapshotId>> {
    let (mut pinned, deadline) = (BTreeSet::new(), shared.disk.now() + Duration::from_secs(10));
    'tries: for _ in 0..10_000 {
        let found = list(shared)?;
        if found.is_subset(&pinned) {
            pinned.difference(&found).try_for_each(|gone| lock.unlock(shared.pin(*gone)))?;
            return Ok(found);
        }
        for id in found {
            if lock.try_lock(shared.pin(id), Lock::Shared)? {
                pinned.insert(id);
                shared.pinned().push(id);
            } else if shared.disk.now() < deadline {
                shared.disk.sleep(Duration::from_millis(1));
            } else {
                break 'tries;
            }
        }
    }
    let message = format!("the writer keeps changing {}", shared.snapshots.display());
    Err(Error::new(ErrorKind::Locked, message))
}

/// Reads the manifest in `dir`, and says when it was written. A bad one is damage.
pub(crate) fn read_manifest(disk: &Disk, dir: &Path) -> Result<(Manifest, i128)> {
    let path = dir.join(MANIFEST);
    let file = check::open(disk, &path, Open::READ)?;
    let found = file.metadata().at("inspect", &path)?;
    if found.len > limits::MAX_MANIFEST_BYTES {
        return Err(Damage::new(&path, 0, "it is longer than any manifest").into());
    }
    let mut bytes = Vec::new();
    try_resize(&mut bytes, found.len as usize).at("read", &path)?;
    check::read(&*file, &path, &mut bytes, 0)?;
    let manifest = Manifest::parse(bytes.into()).map_err(|error| match error.kind() {
        ErrorKind::Unsupported => error.wrap(error.kind(), path.display()),
        _ => Damage::new(&path, 0, error.to_string()).into(),
    })?;
    Ok((manifest, found.modified))
}

/// Tells damage, which an open records, from errors that fail it.
fn damage_in(error: Error) -> Result<Damage> {
    error.damage().cloned().ok_or(error)
}

/// Checks one snapshot's manifest, names and sizes.
fn load(shared: &Shared, id: SnapshotId) -> Result<(Option<Arc<Stored>>, Option<Damage>)> {
    let (disk, dir) = (&shared.disk, shared.snapshots.join(id.to_string()));
    let (manifest, written) = match read_manifest(disk, &dir) {
        Ok(read) => read,
        Err(error) => return Ok((None, Some(damage_in(error)?))),
    };
    shared.check_label(&manifest)?;
    if manifest.id() != id {
        let cause = format!("it belongs to snapshot {}", manifest.id());
        return Ok((None, Some(Damage::new(dir.join(MANIFEST), 0, cause))));
    }
    let (data, mut fingerprints, mut damage) = (dir.join(DATA), Vec::new(), None);
    for file in manifest.files() {
        let path = data.join(file.name);
        let found = check::inspect(disk, &path, FileKind::File)
            .and_then(|found| check::check_size(&path, found.len, file.size).map(|()| found));
        fingerprints.push(match found {
            Ok(found) if found.modified <= written => Fingerprint::of(&found),
            // Touched since it was hashed, so its hash is not to be lent.
            Ok(found) => Fingerprint::of(&found).undated(),
            Err(error) => {
                damage.get_or_insert(damage_in(error)?);
                Fingerprint::NONE
            }
        });
    }
    // A simulated file's date only orders it.
    let nanos = u64::try_from(written).ok().filter(|_| disk.kind() != DriverKind::Simulated);
    let written = nanos.map(|nanos| SystemTime::UNIX_EPOCH + Duration::from_nanos(nanos));
    let stored = Stored::new(dir, Arc::new(manifest), fingerprints, written);
    let mends = shared.options.managed && !shared.options.read_only;
    match check::check_directories(disk, &stored).err().map(damage_in).transpose()? {
        // All its files are there, so only empty ones are missing, as some ways of copying leave it.
        Some(found) if damage.is_none() && check::is_missing_directory(&found) && mends => {
            lock(&shared.lack_directories).push(Arc::clone(&stored));
        }
        found => damage = damage.or(found),
    }
    Ok((Some(stored), damage))
}

/// Makes the directories, syncs what a killed writer may have left unsynced, and only then
/// removes its orphans.
pub(crate) fn activate(shared: &Arc<Shared>) -> Result<()> {
    if shared.options.nest.is_none() || has_begun(shared)? {
        make_dirs(shared)?;
    }
    let lacking = std::mem::take(&mut *lock(&shared.lack_directories));
    lacking.iter().try_for_each(|stored| make_empty_directories(&shared.disk, stored))?;
    shared.gate.set_active(true);
    workdir::sweep(shared);
    Ok(())
}

/// Whether a member has got as far as beginning a snapshot. Until then its open needs no space.
fn has_begun(Shared { disk, snapshots, pending, .. }: &Shared) -> Result<bool> {
    let exists = |dir| disk.exists(dir).at("inspect", dir);
    Ok(exists(snapshots)?
        && (exists(pending)? || !disk.list(snapshots).at("list", snapshots)?.is_empty()))
}

fn make_empty_directories(disk: &Disk, stored: &Stored) -> Result<()> {
    tracing::warn!(snapshot = %stored.id(), "making the empty directories that a snapshot lacks");
    for dir in stored.directories() {
        if !disk.exists(&dir).at("inspect", &dir)? {
            disk.create_dir_durably(&dir).at("create", &dir)?;
        }
    }
    Ok(())
}

/// Sees to it that a snapshot can be begun. A set's member gets its directories only now.
pub(crate) async fn make_ready(shared: &Arc<Shared>) -> Result<()> {
    if let Some(nest) = shared.options.nest.clone() {
        let make = move |shared: &Arc<Shared>, _: &_| {
            (nest.make)()?;
            if shared.has_dirs.load(SeqCst) { Ok(()) } else { make_dirs(shared) }
        };
        shared.change(make).await?;
    }
    match shared.disk.kind() {
        DriverKind::Simulated => Ok(()),
        _ => shared.run(Lane::Chore, |shared| check_one_mount(shared)).await,
    }
}

/// Two mounts may share a device. The kernel refuses a rename between them before it looks for the
/// name, which here is one that nothing has.
fn check_one_mount(shared: &Shared) -> Result<()> {
    let (from, to, name) =
        (&shared.pending, &shared.snapshots, format!("{:016x}", shared.disk.random()));
    match shared.disk.rename(&from.join(&name), &to.join(&name)) {
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
            let rule = "must be on one mount, since a snapshot is renamed from one into the other";
            Err(Error::from(error)
                .wrap(ErrorKind::Io, format!("{} and {} {rule}", from.display(), to.display())))
        }
        _ => Ok(()),
    }
}

fn make_dirs(shared: &Shared) -> Result<()> {
    let disk = &shared.disk;
    for dir in [&shared.snapshots, &shared.pending] {
        if !disk.exists(dir).at("inspect", dir)? {
            disk.create_dir(dir).at("create", dir)?;
        }
    }
    let quarantine = shared.root.join("quarantine");
    let quarantine = disk.exists(&quarantine).at("inspect", &quarantine)?.then_some(quarantine);
    for dir in quarantine.iter().chain([&shared.root, &shared.snapshots, &shared.pending]) {
        // A member goes on running, and a second sync might pass for the one that failed.
        match shared.options.nest {
            Some(_) => shared.sync_change(&shared.open_dir(dir)?)?,
            None => disk.sync_dir(dir).at("sync", dir)?,
        }
    }
    shared.has_dirs.store(true, SeqCst);
    Ok(())
}

pub(crate) async fn close(shared: Arc<Shared>) {
    shared.until(Gate::is_finished).await;
    let turn = shared.turn().await;
    let disk = shared.disk.clone();
    let finish = move || {
        if shared.gate.set_active(false) {
            // Whatever is still pending can no longer be persisted.
            shared.catalog().free_names(|name| name.starts_with(workdir::TAKE));
            workdir::sweep(&shared);
        }
        release(&shared);
        drop(turn);
    };
    disk.run(Lane::Chore, finish).await;
}

/// Lets go of the locks and the directory, but not of those that are a set's.
fn release(shared: &Shared) {
    if shared.options.nest.is_none() {
        shared.lock.iter().for_each(|lock| lock.release());
        return shared.disk.leave();
    }
    let pinned = std::mem::take(&mut *shared.pinned());
    for (file, id) in shared.lock.iter().flat_map(|file| pinned.iter().map(move |&id| (file, id))) {
        // If this fails, the set's close still releases it.
        _ = file.unlock(shared.pin(id));
    }
}

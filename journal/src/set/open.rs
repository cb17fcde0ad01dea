//! Opening a set, and closing it.

use std::panic::AssertUnwindSafe;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError};

use cairnlog_base::internal::{DamageExt, ErrorExt, IoContext, LockFile, Turns};
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane, Open, Task};
use futures_lite::FutureExt;

use super::commits::Commits;
use super::laggards::Laggards;
use super::member::Commons;
use super::mover::Pressure;
use super::parts::Set;
use super::replay::{Replay, Source};
use super::roster::Roster;
use super::secondary::Following;
use super::{mover, transit};
use crate::commit::Claim;
use crate::format::header::{Header, Link};
use crate::format::marker::Marker;
use crate::format::name::Name;
use crate::format::set::{LABEL, MemberId, SetId, Transit};
use crate::format::{JournalId, Seq};
use crate::journal::Journal;
use crate::limits::MIN_SEGMENT_SIZE;
use crate::limits::{MAX_SHARED_SIZE, MIN_SHARED_SIZE};
use crate::log::Batch;
use crate::log::Watch;
use crate::options::{CommitBy, Existence, Options, OptionsExt};
use crate::recovery;
use crate::recovery::MEMBERS;
use crate::segment::{Directory, Maker, Segment};
use crate::status::Status;

/// The shared journal's directory within a set's.
pub(super) const SHARED: &str = "shared";
/// The lock file in which readers pin members' files.
pub(crate) const PINS_FILE: &str = "pins";
const DEFAULT_SHARED_SIZE: u64 = 128 << 20;

pub(super) fn no_set(dir: &Path) -> Error {
    Error::new(ErrorKind::NotFound, format!("there is no set in {}", dir.display()))
}

/// Whether `dir` holds a set whose creation has ended. Blocks.
pub(super) fn is_set(disk: &Disk, dir: &Path) -> Result<bool> {
    let has = |path: PathBuf| disk.exists(&path).at("inspect", &path);
    // It may have lost its marker, which says nothing that is needed.
    Ok(has(dir.join(MEMBERS))?
        && (is_marked(disk, dir)? || has(dir.join(PINS_FILE))? && has(dir.join(SHARED))?))
}

fn is_marked(disk: &Disk, dir: &Path) -> Result<bool> {
    Ok(recovery::read_marker(disk, dir)?.is_some_and(|marker| !marker.is_of_a_member()))
}

/// The same, but it fails if `dir` holds a lone store or lies within a set. Blocks.
pub(super) fn exists(disk: &Disk, dir: &Path) -> Result<bool> {
    if is_set(disk, dir)? {
        return Ok(true);
    } else if is_marked(disk, dir)? {
        return Ok(false);
    }
    recovery::refuse_set(disk, dir)?;
    let is_store = recovery::survey(disk, &dir.join("journal"))?.is_some();
    if is_store || recovery::survey(disk, dir)?.is_some() {
        let what = if is_store { "store" } else { "journal" };
        let message =
            format!("{} holds a lone {what}, not a set: a set can adopt it", dir.display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    Ok(false)
}

pub(super) fn shared_segment_size(shared_size: u64) -> u64 {
    (shared_size / 8).max(MIN_SEGMENT_SIZE)
}

/// Those of the shared journal, for a set that is opened with `options` on `disk`.
pub(super) fn shared_options(options: &Options, disk: &Disk, shared_size: u64) -> Options {
    let mut options = options.clone().disk(disk.clone()).label(LABEL).commit_by(CommitBy::Journal);
    (options.is_shared, options.must_reach, options.stateless) = (true, None, None);
    options.segment_size(shared_segment_size(shared_size)).existence(Existence::Any)
}

/// The shared size that `options` state, or else the one that is remembered in `dir`. Blocks.
pub(super) fn shared_size(dir: &Directory, options: &Options) -> Result<u64> {
    let remembered = recovery::read_marker(&dir.disk, &dir.path)?.map(|marker| marker.shared_size);
    let remembered = remembered.filter(|size| (MIN_SHARED_SIZE..=MAX_SHARED_SIZE).contains(size));
    Ok(options
        .tiny_shared_size
        .or(options.shared_size)
        .or(remembered)
        .unwrap_or(DEFAULT_SHARED_SIZE))
}

/// A set's directory, which a writer has locked.
struct Entered {
    dir: Directory,
    absolute_dir: PathBuf,
    pins: Option<Arc<LockFile>>,
    shared_size: u64,
    options: Options,
    only: Option<MemberId>,
    commons: Commons,
    /// Whether its creation had ended.
    existed: bool,
}

/// With `only`, a read-only set has no other member. A writable one comes with its mover.
pub(super) async fn open(
    outer: Disk,
    path: PathBuf,
    options: Options,
    only: Option<MemberId>,
) -> Result<(Arc<Set>, Option<Task<()>>)> {
    let on = outer.clone();
    let entered = outer.run(Lane::Bulk, move || enter(&on, &path, options, only)).await;
    let entered = entered.map_err(name_damage)?;
    // A job that has just ended may still have the lock file.
    let (pins, set) = (entered.pins.clone(), read(entered).await);
    let set = set.inspect_err(|_| pins.iter().for_each(|it| it.release())).map_err(name_damage)?;
    let Ok(writer) = set.shared.writer() else { return Ok((set, None)) };
    writer.admit(Arc::<Set>::downgrade(&set));
    if let Err(error) = transit::settle(&set, &set.turns.take().await).await {
        tracing::warn!("cannot finish removing, adopting or detaching a member for now: {error}");
    }
    set.pressure.measure(&set.shared.view().log());
    Ok((Arc::clone(&set), Some(set.disk().clone().spawn_task(mover::run(set)))))
}

/// Reads the members through a read-only journal, so that damage is found with no file changed.
async fn read(entered: Entered) -> Result<Arc<Set>> {
    let (disk, entered) = (entered.dir.disk.clone(), Arc::new(entered));
    let open_shared = |read_only| {
        let Entered { dir, options, shared_size, .. } = &*entered;
        Journal::open(
            dir.path.join(SHARED),
            shared_options(options, &disk, *shared_size).read_only(read_only),
        )
    };
    let replay = |shared: &Journal, roster| {
        let (entered, view) = (Arc::clone(&entered), Arc::clone(shared.view()));
        disk.run(Lane::Bulk, move || entered.replay(Source(&view), roster))
    };
    let mut roster = None;
    if entered.existed && !entered.options.read_only {
        let shared = open_shared(true).await?;
        let replayed = replay(&shared, None).await;
        roster = Some(shared.close().await.and(replayed)?);
    }
    if !entered.options.read_only {
        let entered = Arc::clone(&entered);
        disk.run(Lane::Bulk, move || mark(&entered.dir, entered.shared_size)).await?;
    }
    let shared = open_shared(entered.options.read_only).await?;
    // From before the replay, whose own readers would let the pins move on.
    let watch = entered.options.read_only.then(|| shared.view().log().watch(0));
    let found = async {
        Result::<_>::Ok((identify(&entered.dir, &shared).await?, replay(&shared, roster).await?))
    }
    .await;
    let (entered, journal) = (Arc::clone(&entered), shared.clone());
    let set = disk
        .run(Lane::Bulk, move || {
            found.and_then(|(id, roster)| entered.assemble(journal, id, roster, watch))
        })
        .await;
    if set.is_err() {
        _ = shared.close().await;
    }
    set
}

fn name_damage(error: Error) -> Error {
    match error.damage() {
        Some(_) => error.wrap(
            ErrorKind::Damaged,
            "the set cannot be opened; verify it to see which members are affected",
        ),
        None => error,
    }
}

/// Blocks.
fn enter(outer: &Disk, path: &Path, options: Options, only: Option<MemberId>) -> Result<Entered> {
    options.check()?;
    let existed = exists(outer, path)?;
    if !existed && (options.read_only || options.existence == Existence::MustExist) {
        return Err(no_set(path));
    } else if existed && options.existence == Existence::MustBeNew {
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("there is a set in {} already", path.display()),
        ));
    } else if !options.read_only {
        outer.create_dir_durably(path).at("create", path)?;
    }
    let dir = Directory::enter(outer, path)?;
    let (absolute_dir, shared_dir) = (dir.disk.locate(path).at("find", path)?, path.join(SHARED));
    if existed && recovery::survey(&dir.disk, &shared_dir)?.is_none() {
        return Err(Damage::new(shared_dir, 0, "the shared journal is missing").into());
    }
    let pins = match options.read_only {
        true => LockFile::reader(&dir.disk, &path.join(PINS_FILE))?,
        false => Some(LockFile::writer(&dir.disk, &path.join(PINS_FILE), path)?),
    };
    let (shared_size, pins) = (shared_size(&dir, &options)?, pins.map(Arc::new));
    let unwritten = Header::unwritten(JournalId::default(), Seq::default(), Link::default());
    let commons = Commons {
        placeholder: Segment::new(&dir, unwritten, Maker::OtherWriter),
        durable: Arc::default(),
    };
    Ok(Entered { dir, absolute_dir, pins, shared_size, options, only, commons, existed })
}

/// Says that `dir` is a set's, so that no release makes a lone journal in it. Blocks.
pub(super) fn mark(dir: &Directory, shared_size: u64) -> Result<()> {
    let marker = Marker { shared_size, ..Marker::default() };
    if recovery::read_marker(&dir.disk, &dir.path)? != Some(marker) {
        let (from, to) = (dir.path_of(Name::Spare(0)), dir.path_of(Name::Watermark));
        let file = dir.disk.open(&from, Open::CREATE).at("create", &from)?;
        file.write_all_at(&marker.encode().repeat(2), 0)
            .and_then(|()| file.sync_data())
            .at("write", &from)?;
        dir.disk.rename(&from, &to).at("rename", &from)?;
    }
    dir.sync()
}

/// The set's id, which a new one is given now.
async fn identify(dir: &Directory, shared: &Journal) -> Result<SetId> {
    if let Some(id) = Source(shared.view()).value(SetId::NAME, SetId::decode)? {
        return Ok(id);
    } else if shared.next_index() == 1 && shared.writer().is_err() {
        return Ok(SetId::default());
    } else if shared.next_index() != 1 {
        return Err(Damage::new(
            dir.path.join(SHARED),
            0,
            "it does not say which set it belongs to",
        )
        .into());
    }
    let id = SetId(u128::from(dir.disk.random()) << 64 | u128::from(dir.disk.random()));
    shared.write(Batch::new().set_value(SetId::NAME, id.encode())).await.map(|_| id)
}

impl Entered {
    /// Reads the members, or what `roster` still lacks. Blocks.
    fn replay(&self, source: Source<'_>, roster: Option<Roster>) -> Result<Roster> {
        let replay =
            Replay { source, commons: &self.commons, options: &self.options, only: self.only };
        let (catalogue, end) = (source.catalogue()?, source.0.log().state().next);
        let roster = roster.filter(|it| it.catalogue == catalogue && it.replayed <= end);
        let roster = Mutex::new(roster.map_or_else(|| replay.begin(), Ok)?);
        replay.catch_up(&roster)?;
        // The maps would count as this process's memory.
        let segments = Vec::from_iter(source.0.log().parts().map(|part| Arc::clone(&part.file)));
        segments.iter().for_each(|segment| segment.close());
        Ok(roster.into_inner().unwrap_or_else(PoisonError::into_inner))
    }

    /// Ends the creation, and puts the set together. Blocks.
    fn assemble(
        &self,
        shared: Journal,
        id: SetId,
        mut roster: Roster,
        watch: Option<Arc<Watch>>,
    ) -> Result<Arc<Set>> {
        if let Some(Transit::Passage { id, .. }) =
            Source(shared.view()).value(Transit::NAME, Transit::decode)?
        {
            roster.spend(id);
        }
        let (cut, members) = (roster.catalogue.cut, self.dir.path.join(MEMBERS));
        if !self.options.read_only {
            // It syncs the name even if that is there, as a killed process may have left it.
            self.dir.disk.create_dir_durably(&members).at("create", &members)?;
        }
        watch.iter().for_each(|watch| watch.acknowledge(cut));
        Ok(Arc::new(Set {
            dir: self.dir.clone(),
            absolute_dir: self.absolute_dir.clone(),
            id,
            shared_size: self.shared_size,
            options: self.options.clone(),
            status: Status::within(&shared.view().status),
            pins: self.pins.clone(),
            commons: self.commons.clone(),
            pressure: Pressure::new(self.shared_size, cut, roster.catalogue_bytes),
            roster: roster.into(),
            commits: Commits::default(),
            turns: Turns::default(),
            following: watch.map(|watch| Following {
                watch,
                only: self.only,
                laggards: Laggards::default(),
            }),
            shared,
        }))
    }
}

/// Closes the members and then the set, which has begun to close.
pub(super) async fn close(set: Arc<Set>, mover: Option<Task<()>>) {
    set.pressure.interrupt();
    if let Some(mover) = mover {
        mover.await;
    }
    // An adoption that is under way may yet add a member, but none that is open.
    let members = set.members();
    for member in &members {
        let _right = member.opening.take().await;
        member.handle().inspect(Journal::begin_close);
    }
    for member in &members {
        // The failure of one is not the set's.
        _ = member.close().await;
    }
    let _turn = set.turns.take().await;
    if set.shared.view().log().bytes_appended() > 0 {
        // It only makes a later report of damage more exact.
        _ = AssertUnwindSafe(set.write_with_census(Batch::new(), Claim::Records))
            .catch_unwind()
            .await;
    }
    let outcome = set.shared.close().await;
    let release = move |set: &Arc<Set>| {
        set.pressure.take_garbage().1.iter().for_each(|segment| segment.close());
        set.pins.iter().for_each(|pins| pins.release());
        set.disk().leave();
        set.status.end_close(outcome);
    };
    set.run(Lane::Commit, release).await;
}

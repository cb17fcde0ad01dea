//! Removing, adopting and detaching a member.
//!
//! Each changes both the shared journal and a directory. So each first notes a [`Transit`] in the
//! journal, then changes the directory, and is then settled by what the directory shows. After a
//! crash or an error, the next open or the next of these calls settles it the same way.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::internal::PINS;
use cairnlog_base::internal::{IoContext, LockFile, Turn};
use cairnlog_base::{Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Entry as DirEntry, FileKind, Lane, Lock, Open};

use super::appender;
use super::home::{Home, Sign};
use super::member::{Basis, Member};
use super::mover::{self, Plan};
use super::parts::{Set, push_entry};
use crate::commit::{Claim, Intake, watermark};
use crate::format::Place;
use crate::format::marker::Marker;
use crate::format::name::Name;
use crate::format::set::{Extent, Item, Kind, MemberEntry, MemberId, Sequence, Transit};
use crate::format::time::Time;
use crate::format::watermark::Watermark;
use crate::journal::Journal;
use crate::log::{Batch, State};
use crate::options::Existence;
use crate::recovery;
use crate::recovery::{Listing, MEMBERS};
use crate::segment::{Directory, SegmentFile, missing, retry_briefly};

const EACCES: i32 = 13;

/// What is adopted or detached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// A journal's directory.
    Journal,
    /// A store's directory, with the journal's in it.
    Store,
}

impl Unit {
    fn within(self, home: &Home) -> &Path {
        if self == Self::Store { home.root() } else { &home.journal.path }
    }
}

/// Takes the turn, with no earlier transit left.
async fn begin(set: &Arc<Set>) -> Result<Turn> {
    let turn = set.turns.take().await;
    set.check_writable()?;
    settle(set, &turn).await.map(|()| turn)
}

/// Finds a member, and takes the right to open it.
async fn claim(set: &Arc<Set>, name: &str) -> Result<(Arc<Member>, Turn)> {
    drop(begin(set).await?);
    let member = set.roster().named(name).ok_or_else(|| set.no_member(name))?;
    let right = member.opening.take().await;
    set.check_open().map(|()| (member, right))
}

/// Closes a member, and only then takes the turn: its last batch may stand in line behind one that
/// waits for the mover.
async fn close_and_begin(set: &Arc<Set>, member: &Member) -> Result<Turn> {
    _ = member.close().await;
    let turn = begin(set).await?;
    set.roster().get(member.id).map(|_| turn).ok_or_else(|| set.no_member(&member.name))
}

/// Writes `batch` durably, in which the member `gone` is removed and the entry `new` is added.
async fn exchange(
    set: &Set,
    mut batch: Batch,
    gone: Option<MemberId>,
    new: Option<MemberEntry>,
) -> Result<()> {
    // Twice, lest one fault bring a member back or leave it without a name.
    for _ in 0..2 {
        gone.into_iter()
            .for_each(|id| batch.push_item(0, Time::CLOCK, |out| Item::put_remove(out, id)));
    }
    (0..2).for_each(|_| new.iter().for_each(|entry| push_entry(&mut batch, Kind::Create, entry)));
    let batch = batch.freeze(usize::MAX)?;
    let offer = |intake: &mut Intake<'_>| {
        let mut roster = set.roster();
        set.offer(intake, &batch, Claim::Compaction, |_, index| {
            gone.into_iter().for_each(|id| drop(roster.remove(id)));
            new.clone().into_iter().for_each(|new| {
                _ = roster.insert(Member::new(new, index, &set.commons, &set.options))
            });
        })
    };
    set.submit_ahead(offer).await?.durable().await
}

/// Notes that a lone journal may appear under `name`, which `member` must have until then, by a
/// rename from or to `path`.
async fn announce(set: &Set, name: &str, member: Option<MemberId>, path: &Path) -> Result<()> {
    let outside = std::path::absolute(parent_of(path)).at("find", path)?;
    let offer = |intake: &mut Intake<'_>| {
        let mut roster = set.roster();
        if roster.named(name).map(|it| it.id) != member {
            return Err(set.name_is_taken(name));
        }
        member.map_or_else(|| roster.check_room(), |_| Ok(()))?;
        let id = roster.next_id();
        let batch = Batch::new().set_value(
            Transit::NAME,
            Transit::Passage { name: name.to_owned(), id, outside: outside.clone() }.encode(),
        );
        set.offer(intake, &batch.freeze(0)?, Claim::Bookkeeping, |_, _| roster.spend(id))
    };
    set.submit_ahead(offer).await?.durable().await
}

pub(super) async fn remove(set: Arc<Set>, name: String) -> Result<()> {
    let (member, _right) = claim(&set, &name).await?;
    let it = Arc::clone(&member);
    let look = move |set: &Arc<Set>| {
        let home = set.home(it.id, &it.name);
        match home.check(|| it.sequence(), false) {
            Err(error) if error.damage().is_none() => Err(error),
            _ => set.disk().exists(home.root()).at("inspect", home.root()),
        }
    };
    // Before its handle is closed for nothing, and again once that can make no directory.
    set.run(Lane::Chore, look.clone()).await?;
    let turn = close_and_begin(&set, &member).await?;
    let mut batch = Batch::new();
    if set.run(Lane::Chore, look).await? {
        batch = batch.set_value(Transit::NAME, Transit::Removal { name }.encode());
    }
    exchange(&set, batch, Some(member.id), None).await?;
    set.pressure.note_dropped(member.id, Vec::new());
    settle(&set, &turn).await
}

pub(super) async fn adopt(set: Arc<Set>, name: String, from: PathBuf, unit: Unit) -> Result<()> {
    let turn = begin(&set).await?;
    if set.roster().named(&name).is_some() {
        return Err(set.name_is_taken(&name));
    }
    let (home, journal) = (
        set.home(MemberId::default(), &name),
        if unit == Unit::Store { from.join("journal") } else { from.clone() },
    );
    let (of, at) = (home.clone(), from.clone());
    set.run(Lane::Chore, move |set| of.check_vacant().and_then(|()| check_movable(set, &at, &at)))
        .await?;
    close_cleanly(&set, &journal).await?;
    let lock = set.run(Lane::Bulk, move |set| lock_alone(set.disk(), &journal)).await?;
    announce(&set, &name, None, &from).await?;
    let move_in = move |set: &Arc<Set>| {
        // No more than an unfinished making can be there.
        home.check_vacant().and_then(|()| home.remove())?;
        if unit == Unit::Journal {
            home.create_dir(home.root()).and_then(|()| home.sync(home.parent()))?;
        }
        let moved = move_durably(set, &from, unit.within(&home));
        drop(lock);
        moved
    };
    let moved = set.run(Lane::Chore, move_in).await;
    moved.and(settle(&set, &turn).await)
}

pub(super) async fn detach(set: Arc<Set>, name: String, to: PathBuf, unit: Unit) -> Result<()> {
    let (member, _right) = claim(&set, &name).await?;
    let home = set.home(member.id, &name);
    let (of, at) = (home.clone(), to.clone());
    set.run(Lane::Chore, move |set| check_destination(set, &of, &at, unit)).await?;
    let turn = close_and_begin(&set, &member).await?;
    set.shared.writer()?.committer().all_accepted().durable().await?;
    let it = Arc::clone(&member);
    let watermark = set.run(Lane::Bulk, move |set| complete(set, it)).await?;
    announce(&set, &name, Some(member.id), &to).await?;
    let move_out = move |set: &Arc<Set>| {
        watermark::replace(&home.journal, watermark)?;
        move_durably(set, unit.within(&home), &to)
    };
    let moved = set.run(Lane::Chore, move_out).await;
    set.pressure.note_dropped(member.id, Vec::new());
    moved.and(settle(&set, &turn).await)
}

fn parent_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fails unless a rename can reach from the set to `path`, going by `near`. Blocks.
fn check_movable(set: &Set, path: &Path, near: &Path) -> Result<()> {
    let device =
        |path: &Path| set.disk().metadata(path).at("inspect", path).map(|found| found.device);
    let is_link = |entry: &DirEntry| {
        Some(&*entry.name) == path.file_name() && entry.kind == FileKind::Symlink
    };
    let obstacle = if device(near)? != device(&set.dir.path.join(MEMBERS))? {
        "is on another file system than the set; copy the store instead"
    } else if path.file_name().is_none() {
        "does not end in a name"
    } else if set.disk().list(parent_of(path)).at("list", parent_of(path))?.iter().any(is_link) {
        "is a symbolic link"
    } else {
        return Ok(());
    };
    Err(Error::new(ErrorKind::Unsupported, format!("{} {obstacle}", path.display())))
}

/// Blocks.
fn check_destination(set: &Set, home: &Home, to: &Path, unit: Unit) -> Result<()> {
    if set.disk().exists(to).at("inspect", to)? {
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            format!("{} exists already", to.display()),
        ));
    } else if unit == Unit::Journal && home.holds_more_than_a_journal()? {
        let message =
            format!("{} holds a store, which must be detached whole", home.root().display());
        return Err(Error::new(ErrorKind::InvalidInput, message));
    }
    recovery::refuse_set(set.disk(), to)?;
    set.disk().create_dir_durably(parent_of(to)).at("create", parent_of(to))?;
    check_movable(set, to, parent_of(to))
}

/// Blocks.
fn move_durably(set: &Set, from: &Path, to: &Path) -> Result<()> {
    // Opened first, so that their syncs cannot fail for lack of a descriptor.
    let (source, target) = (
        Directory::enter(set.disk(), parent_of(from))?,
        Directory::enter(set.disk(), parent_of(to))?,
    );
    set.disk().rename(from, to).at("rename", from)?;
    target.sync().and_then(|()| source.sync())
}

/// Recovers the lone journal in `dir`, so that its watermark says where it ends.
async fn close_cleanly(set: &Set, dir: &Path) -> Result<()> {
    let mut options = set.options.clone().disk(set.disk().clone()).existence(Existence::MustExist);
    (options.label, options.commit_by, options.stateless) = (None, None, None);
    Journal::open(dir, options).await?.close().await
}

/// Keeps all other processes from the lone journal in `dir`. Blocks.
fn lock_alone(disk: &Disk, dir: &Path) -> Result<LockFile> {
    let lock = LockFile::writer(disk, &Name::Lock.within(dir), dir)?;
    match retry_briefly(disk, || lock.try_lock(0..PINS, Lock::Exclusive))? {
        true => Ok(lock),
        false => Err(Error::new(
            ErrorKind::Locked,
            format!("another process is reading {}", dir.display()),
        )),
    }
}

/// Writes all of a closed member's changes into its own segments, and ends those with one that a
/// lone journal can go on in. Returns that journal's watermark. Blocks.
fn complete(set: &Set, member: Arc<Member>) -> Result<Watermark> {
    let (home, catalogue) = (set.home(member.id, &member.name), set.roster().catalogue.clone());
    let changes = set.source().changes(&catalogue, u64::MAX, Some(member.id))?.remove(&member.id);
    let mut plan = Plan::new(member, changes.unwrap_or_default(), set.source())?;
    home.check(|| plan.member.sequence(), !plan.basis.extent.is_empty())?;
    home.make(plan.basis.extent.journal, || plan.member.sequence())?;
    if !plan.changes.is_empty() || plan.basis.extent.grows {
        let appended = mover::append(&plan, home.clone())?
            .finish(plan.sequence(), &set.commons.placeholder)?;
        plan.written(appended);
    }
    let State { first, next, cuts, .. } = plan.basis.state;
    let first_segment =
        home.load_all(&plan.basis, first..next, &set.commons.placeholder)?.0.oldest().header.seq;
    let Basis { mut extent, state, .. } = plan.basis;
    let (_, file) = appender::create(&home, &mut extent, State { first_segment, ..state })?;
    file.sync_data().at("sync", &home.journal.path_of(Name::Segment(extent.last)))?;
    // A lone journal would take what an unfinished move has left for its end.
    home.remove_segments(None, |seq| seq > extent.last)?;
    home.journal.sync()?;
    let place = Place { segment: extent.last, offset: 0 };
    Ok(Watermark {
        journal: extent.journal,
        generation: 0,
        place,
        next_index: next,
        cuts,
        clean: true,
    })
}

/// Ends the transit that the shared journal has noted, if there is one.
pub(super) async fn settle(set: &Arc<Set>, _: &Turn) -> Result<()> {
    let Some(transit) = set.transit()? else { return Ok(()) };
    // A batch that is accepted shows at once, and this acts on it.
    set.shared.writer()?.committer().all_accepted().durable().await?;
    let ended = Batch::new().remove_value(Transit::NAME);
    let Transit::Passage { name, id, outside } = transit else {
        let home = set.home(MemberId::default(), transit.name());
        set.run(Lane::Bulk, move |_| home.remove()).await?;
        return exchange(set, ended, None, None).await;
    };
    let (home, old) = (set.home(id, &name), set.roster().named(&name).map(|member| member.id));
    let of = home.clone();
    if matches!(
        set.run(Lane::Chore, move |set| sync_both_sides(set, &of, &outside)
            .and_then(|()| of.sign()))
            .await?,
        Sign::Watermark(_)
    ) {
        close_cleanly(set, &home.journal.path).await?;
    }
    match set.run(Lane::Bulk, move |set| take_in(set, &home, id, &name)).await? {
        Found::Nothing => exchange(set, ended, old, None).await,
        Found::Newcomer(entry) => exchange(set, ended, old, Some(*entry)).await,
        Found::AsBefore => exchange(set, ended, None, None).await,
    }
}

/// Makes a rename between `home` and `outside` durable, if there has been one. Blocks.
fn sync_both_sides(set: &Set, home: &Home, outside: &Path) -> Result<()> {
    for dir in [outside, home.root(), home.parent()] {
        match set.disk().sync_dir(dir).at("sync", dir) {
            // The set may have been copied to another machine since.
            Err(error)
                if error.is_gone() || (dir == outside && error.raw_os_error() == Some(EACCES)) => {}
            synced => synced?,
        }
    }
    Ok(())
}

/// What a passage has left in a member's directory.
enum Found {
    Nothing,
    Newcomer(Box<MemberEntry>),
    AsBefore,
}

/// Looks at `home`, makes that durable, and marks a lone journal in it as the member `id`. Blocks.
fn take_in(set: &Set, home: &Home, id: MemberId, name: &str) -> Result<Found> {
    let dir = &home.journal;
    if !set.disk().exists(&dir.path).at("inspect", &dir.path)? {
        // What cannot be removed is no member's, and is refused by name.
        _ = set.disk().remove_dir(home.root());
        return home.sync(home.parent()).map(|()| Found::Nothing);
    }
    let marker = match home.sign()? {
        Sign::Watermark(Watermark { journal, place, .. }) => {
            let marker = Marker { log_end: place, ..home.marker(journal, Sequence::default()) };
            let _lock = lock_alone(set.disk(), &dir.path)?;
            home.mark(&marker).map(|()| marker)?
        }
        Sign::Marker(marker) if (marker.set, marker.member) == (set.id, id) => marker,
        _ => return dir.sync().map(|()| Found::AsBefore),
    };
    dir.sync()?;
    let Listing { spares, reserves, .. } = Listing::read(set.disk(), &dir.path)?;
    spares.into_iter().chain(reserves).chain([Name::Lock]).for_each(|name| dir.discard(name));
    Ok(Found::Newcomer(Box::new(adopted_basis(dir, &marker)?.entry(id, name, 0))))
}

/// Blocks.
fn adopted_basis(
    dir: &Directory,
    &Marker { journal, log_end: Place { segment, offset }, .. }: &Marker,
) -> Result<Basis> {
    let file = SegmentFile::open(dir, journal, segment, Open::READ)?;
    let mut file = file.ok_or_else(|| missing(&dir.path_of(Name::Segment(segment))))?;
    // A last segment without frames has no footer, and is left out.
    let (state, last, link) = match offset {
        0 => (file.state()?, segment.previous(), file.header.previous),
        end => (recovery::summary(&mut file, end)?.0.state, segment, file.header.link(end)),
    };
    let extent =
        Extent { journal, first: state.first_segment.min(last.next()), last, link, grows: false };
    Ok(Basis { sequence: Sequence::default(), state: state.into(), extent })
}

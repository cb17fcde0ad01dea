//! Opening a member, and creating it if need be.

use std::sync::Arc;

use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;

use super::home::Home;
use super::member::{Basis, Member};
use super::parts::{Set, push_entry};
use super::tenant::{Seat, Tenant};
use super::{secondary, transit};
use crate::commit;
use crate::commit::{Claim, Intake, Lead, Offer, Submitted};
use crate::format::set::{Extent, Kind, MemberId, Sequence};
use crate::format::{JournalId, Seq};
use crate::journal::Journal;
use crate::log::{Batch, State};
use crate::options::{Existence, Options};
use crate::read::View;
use crate::recovery;
use crate::recovery::OpenReport;
use crate::segment::Pins;

/// A member's label and kind are for good, so those that only the set was given must not go unnoticed.
pub(super) fn check_nothing_is_lost(
    name: &str,
    of_set: &Options,
    of_member: &Options,
) -> Result<()> {
    if of_set.label.is_some() && of_member.label.is_none() {
        Err(not_inherited(name, "label"))
    } else if of_set.stateless == Some(true) && of_member.stateless.is_none() {
        Err(not_inherited(name, "`stateless`"))
    } else {
        Ok(())
    }
}

/// The error for an `option` that the set was given, and its member `name` was not.
pub fn not_inherited(name: &str, option: &str) -> Error {
    let message = format!(
        "the member {name:?} would not inherit the set's {option}: give that to each member \
         that needs it, and not to the set"
    );
    Error::new(ErrorKind::InvalidInput, message)
}

/// `owner` keeps the set open for as long as the member has a handle.
pub(super) async fn open(
    set: Arc<Set>,
    owner: Arc<dyn Send + Sync>,
    name: String,
    options: Options,
) -> Result<Journal> {
    loop {
        let (member, created) = find_or_create(&set, &name, &options).await?;
        let _right = member.opening.take().await;
        set.check_open()?;
        if set.roster().get(member.id).is_none() {
            continue;
        }
        let home = set.home(member.id, &name);
        recovery::check_log(&home.journal.path, &options, member.read().state())?;
        if let Some(journal) = member.handle() {
            return Ok(journal);
        }
        // Whoever closed the last handle has heard the outcome.
        _ = member.close().await;
        until_created(&set, &member).await?;
        let (it, of_member) = (Arc::clone(&member), options.clone());
        let loaded = set.run(Lane::Bulk, move |set| load(set, &it, of_member)).await;
        let (view, harmless_damage) = loaded.map_err(|error| blame_transit(&set, &name, error))?;
        let unclean = !created && set.shared.open_report().unclean;
        let report = OpenReport { created, unclean, harmless_damage, ..OpenReport::default() };
        let absolute_dir = set
            .absolute_dir
            .join(home.journal.path.strip_prefix(&set.dir.path).unwrap_or(&home.journal.path));
        let tenant =
            Arc::new(Tenant::new(Arc::clone(&set), Arc::clone(&member), Arc::clone(&view)));
        let journal = Journal::of_member(view, tenant, owner, absolute_dir, report);
        member.opened(&journal);
        // It may have missed the news of a failure, or in a read-only set, of its removal.
        set.status.check_sound()?;
        return set
            .roster()
            .get(member.id)
            .map(drop)
            .ok_or_else(|| set.no_member(&name))
            .map(|()| journal);
    }
}

/// A reader cannot finish a transit, and must not call the directory foreign or damaged meanwhile.
fn blame_transit(set: &Set, name: &str, error: Error) -> Error {
    let is_in_transit = matches!(set.transit(), Ok(Some(it)) if it.name() == name);
    if !is_in_transit || !matches!(error.kind(), ErrorKind::WrongLabel | ErrorKind::Damaged) {
        return error;
    }
    let message = format!(
        "the member {name:?} is being adopted or detached; if that was interrupted, open the set \
         for writing to finish it"
    );
    Error::new(ErrorKind::Locked, message)
}

/// Also says whether the member is new.
async fn find_or_create(
    set: &Arc<Set>,
    name: &str,
    options: &Options,
) -> Result<(Arc<Member>, bool)> {
    let is_in_transit = || Result::<_>::Ok(set.transit()?.is_some_and(|it| it.name() == name));
    loop {
        set.check_open()?;
        if !set.options.read_only && is_in_transit()? {
            transit::settle(set, &set.turns.take().await).await?;
        }
        let found = set.roster().named(name);
        match (found, options.existence) {
            (Some(_), Existence::MustBeNew) => return Err(set.name_is_taken(name)),
            (Some(member), _) => return Ok((member, false)),
            (None, Existence::MustExist) => return Err(set.no_member(name)),
            (None, _) if set.options.read_only => return Err(set.no_member(name)),
            (None, _) => set.roster().check_room()?,
        }
        let home = set.home(MemberId::default(), name);
        let vacant = set.disk().run(Lane::Read, move || home.check_vacant()).await;
        // Otherwise what was found there is explained.
        let is_unclaimed =
            || Result::<_>::Ok(set.roster().named(name).is_none() && !is_in_transit()?);
        if is_unclaimed()? {
            vacant?;
        }
        let mut created = None;
        let mut offer = |intake: &mut Intake<'_>| match is_unclaimed()? {
            true => create(set, intake, name, options, &mut created),
            false => Ok(Offer::Accepted(intake.last_ticket(), 0..0)),
        };
        if let Submitted::InLine(place) =
            commit::submit(set.shared.writer()?.committer(), Lead::Library, &mut offer)?
        {
            place.submit(offer).await?;
        }
        if let Some(member) = created {
            return Ok((member, true));
        }
    }
}

fn create(
    set: &Set,
    intake: &mut Intake<'_>,
    name: &str,
    options: &Options,
    created: &mut Option<Arc<Member>>,
) -> Result<Offer> {
    set.check_open()?;
    let mut roster = set.roster();
    roster.check_room()?;
    let state = State::created(options);
    let journal =
        JournalId(u128::from(set.disk().random()) << 64 | u128::from(set.disk().random()));
    let basis =
        Basis { sequence: Sequence::default(), state, extent: Extent::empty(journal, Seq(0)) };
    let (entry, mut batch) = (basis.entry(roster.next_id(), name, 0), Batch::new());
    // Twice, since nothing else says what the member is called.
    (0..2).for_each(|_| push_entry(&mut batch, Kind::Create, &entry));
    set.offer(intake, &batch.freeze(usize::MAX)?, Claim::Records, |_, index| {
        let member = created.insert(Member::new(entry, index, &set.commons, &set.options));
        roster.insert(Arc::clone(member));
    })
}

async fn until_created(set: &Set, member: &Member) -> Result<()> {
    if member.created_at < set.shared.indexes().end {
        return set.status.check_sound();
    }
    set.shared.writer()?.committer().all_accepted().durable().await
}

/// Gives the member's log its own segments. Also returns what is wrong with their footers. Blocks.
fn load(
    set: &Arc<Set>,
    member: &Arc<Member>,
    options: Options,
) -> Result<(Arc<View>, Vec<Damage>)> {
    let home = set.home(member.id, &member.name);
    let pins =
        if set.options.read_only { home.pin_all(set.pins.as_ref())? } else { Pins::new(None) };
    let load_later_state = || {
        secondary::catch_up(set)?;
        set.roster().get(member.id).ok_or_else(|| set.no_member(&member.name))?;
        load_segments(set, member, &home, &options)
    };
    let load = || {
        // The writer removes only what it has compacted, which this reader may not know yet.
        if set.options.read_only && home.is_losing_a_segment(set.pins.as_ref())? {
            return load_later_state();
        }
        load_segments(set, member, &home, &options).or_else(|error| match error.kind() {
            // The writer may have got ahead.
            ErrorKind::Damaged | ErrorKind::WrongLabel if set.options.read_only => {
                load_later_state()
            }
            _ => Err(error),
        })
    };
    let loaded = load();
    let harmless = loaded.inspect_err(|_| pins.release())?;
    if !set.options.read_only && member.basis().extent.last > Seq(0) {
        // A crash may have left garbage.
        set.pressure.note_garbage(member.id);
    }
    let seat = Box::new(Seat { set: Arc::clone(set), member: Arc::clone(member) });
    let options = options.read_only(set.options.read_only);
    Ok((View::hosted(home.journal, options, pins, Arc::clone(&member.log), seat), harmless))
}

fn load_segments(
    set: &Set,
    member: &Member,
    home: &Home,
    options: &Options,
) -> Result<Vec<Damage>> {
    loop {
        let (basis, wanted) = member.own_records();
        let loaded = home
            .check(|| member.sequence(), !wanted.is_empty())
            .and_then(|_| home.load_all(&basis, wanted, &set.commons.placeholder));
        match loaded {
            Ok((own, harmless)) => {
                if member.load(&basis, own, options.segment_size) {
                    return Ok(harmless);
                }
            }
            Err(error) if Arc::ptr_eq(&basis, &member.basis()) => return Err(error),
            Err(_) => {}
        }
    }
}

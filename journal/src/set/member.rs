//! What a set keeps of each member, open or not.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard, Weak};

use cairnlog_base::internal::{Turns, lock};
use cairnlog_base::{Error, Result};

use crate::format::Seq;
use crate::format::second_copy::MemberCopy;
use crate::format::set::{Count, Extent, Item, Kind, MemberEntry, MemberId, Sequence};
use crate::journal::{Journal, WeakJournal};
use crate::log::{Addresses, Log, OpenLog, State};
use crate::options::Options;
use crate::read::{Contents, View};
use crate::segment::Segment;
use crate::ticket::SharedTicket;

/// Stands for the sequence number of a member that the second copy has not had yet.
const NEVER: u64 = u64::MAX;

/// A member as the catalogue has it: all but its changes in the shared journal.
#[derive(Clone, Debug)]
pub(super) struct Basis {
    /// The last change that `state` includes.
    pub(super) sequence: Sequence,
    /// Records that it has and `extent` lacks are dropped by later changes.
    pub(super) state: State,
    pub(super) extent: Extent,
}

impl Basis {
    pub(super) fn of(entry: MemberEntry) -> Self {
        Self { sequence: entry.sequence, state: entry.state.into(), extent: entry.extent }
    }

    pub(super) fn entry(&self, member: MemberId, name: &str, carried: usize) -> MemberEntry {
        let (sequence, extent, state) = (self.sequence, self.extent, self.state.stored());
        MemberEntry {
            member,
            name: name.to_owned(),
            sequence,
            carried: carried as u64,
            extent,
            state,
        }
    }

    /// The log as this leaves it, without the segments. `placeholder` stands for the file that the
    /// active part lacks.
    pub(super) fn log(&self, placeholder: &Arc<Segment>) -> Log<Arc<Segment>> {
        Log::new(Arc::clone(placeholder), self.extent.successor(), self.state.clone())
    }
}

/// What the logs of all members have in common.
#[derive(Clone, Debug)]
pub(super) struct Commons {
    /// Stands for the file that the active part of each lacks.
    pub(super) placeholder: Arc<Segment>,
    /// The shared journal's last durable batch.
    pub(super) durable: Arc<SharedTicket>,
}

#[derive(Debug)]
pub(super) struct Member {
    pub(super) id: MemberId,
    pub(super) name: Arc<str>,
    /// The shared record that created it, or zero if it was found in a catalogue.
    pub(super) created_at: u64,
    pub(super) log: Arc<RwLock<Contents>>,
    /// The right to open it, or to take it out of the set.
    pub(super) opening: Turns,
    standing: Mutex<Standing>,
    /// The sequence number of the last change that was captured for the second copy.
    captured: AtomicU64,
}

#[derive(Debug)]
struct Standing {
    basis: Arc<Basis>,
    /// The cut of the catalogue that `basis` is from.
    cut: u64,
    /// Whether the log has the member's own segments.
    is_loaded: bool,
    view: Weak<View>,
    handle: WeakJournal,
    segment_size: u64,
    /// The rounds in a row that could not write to its files.
    strikes: u32,
}

/// What a catalogue changes for one member.
#[derive(Debug)]
pub(super) struct Rebase {
    pub(super) cut: u64,
    pub(super) basis: Basis,
    pub(super) carried: Addresses,
    /// Has the segments that are new or have grown.
    pub(super) own: Option<Log<Arc<Segment>>>,
}

impl Member {
    pub(super) fn new(
        entry: MemberEntry,
        created_at: u64,
        commons: &Commons,
        options: &Options,
    ) -> Arc<Self> {
        let (id, name, basis) = (entry.member, entry.name.as_str().into(), Basis::of(entry));
        let log = Arc::new(RwLock::new(OpenLog::of_member(
            basis.log(&commons.placeholder),
            basis.sequence,
            &commons.durable,
            options,
        )));
        let segment_size = options.segment_size;
        let (opening, view, handle) = Default::default();
        let standing = Standing {
            basis: basis.into(),
            cut: 0,
            is_loaded: false,
            view,
            handle,
            segment_size,
            strikes: 0,
        };
        Arc::new(Self {
            id,
            name,
            created_at,
            log,
            opening,
            standing: standing.into(),
            captured: NEVER.into(),
        })
    }

    pub(super) fn read(&self) -> RwLockReadGuard<'_, Contents> {
        self.log.read().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn change(&self) -> RwLockWriteGuard<'_, Contents> {
        self.log.write().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn sequence(&self) -> Sequence {
        self.read().sequence()
    }

    pub(super) fn count(&self) -> Count {
        let log = self.read();
        let State { next, cuts, .. } = *log.state();
        let (member, sequence) = (self.id.0.into(), log.sequence().0.into());
        Count { member, sequence, next_index: next.into(), cuts: cuts.into() }
    }

    /// Whether the second copy has ever had it.
    pub(super) fn was_captured(&self) -> bool {
        self.captured.load(Relaxed) != NEVER
    }

    /// What the second copy is to have of it, if it has changed or is wanted `anyway`.
    pub(super) fn capture(&self, anyway: bool) -> Option<MemberCopy> {
        let log = self.read();
        let before = self.captured.swap(log.sequence().0, Relaxed);
        (anyway || before != log.sequence().0).then(|| self.copy(&log, anyway || before == NEVER))
    }

    /// `log` is its own.
    pub(super) fn copy(&self, log: &Contents, with_creation: bool) -> MemberCopy {
        // An intent may hold records, which an erasure would not find in the copy.
        let state = log.state().named.intent.is_empty().then(|| log.state().stored());
        let creation = (with_creation && self.created_at > 0 && self.cut() == 0).then(|| {
            let mut item = Vec::new();
            Item::put_entry(&mut item, Kind::Create, &self.basis().entry(self.id, &self.name, 0));
            (self.created_at, item)
        });
        MemberCopy { sequence: log.sequence(), state, creation }
    }

    pub(super) fn basis(&self) -> Arc<Basis> {
        Arc::clone(&lock(&self.standing).basis)
    }

    /// The cut of the last catalogue that it has taken in since the open.
    pub(super) fn cut(&self) -> u64 {
        lock(&self.standing).cut
    }

    /// The size that its own segments may grow to.
    pub(super) fn segment_size(&self) -> u64 {
        lock(&self.standing).segment_size
    }

    /// Its basis, and the records that it needs from its own segments.
    pub(super) fn own_records(&self) -> (Arc<Basis>, Range<u64>) {
        let log = self.read();
        (self.basis(), log.state().first..log.active().indexes.start)
    }

    /// The first of its own segments that it needs, going by all that was accepted.
    pub(super) fn first_needed(&self) -> Seq {
        let (log, standing) = (self.read(), lock(&self.standing));
        match standing.is_loaded || !log.needs_own_segments() {
            true => log.oldest().header.seq,
            false => standing.basis.extent.first,
        }
    }

    /// Gives the log its `own` segments, unless they have changed since `basis`.
    pub(super) fn load(
        &self,
        basis: &Arc<Basis>,
        own: Log<Arc<Segment>>,
        segment_size: u64,
    ) -> bool {
        let (mut log, mut standing) = (self.change(), lock(&self.standing));
        if !Arc::ptr_eq(basis, &standing.basis) {
            return false;
        }
        log.load(own);
        (standing.is_loaded, standing.segment_size) = (true, segment_size);
        true
    }

    pub(super) fn is_loaded(&self) -> bool {
        lock(&self.standing).is_loaded
    }

    /// Returns the segments that the log had.
    pub(super) fn unload(&self) -> Vec<Arc<Segment>> {
        let mut log = self.change();
        lock(&self.standing).is_loaded = false;
        log.unload()
    }

    /// Says whether the member has now taken in that catalogue. It has not if it needs segments
    /// that `rebase` lacks, having been opened since that was made.
    pub(super) fn rebase(&self, Rebase { cut, basis, carried, own }: Rebase) -> bool {
        let (mut log, mut standing) = (self.change(), lock(&self.standing));
        let (old, new) = (standing.basis.extent, basis.extent);
        if cut <= standing.cut {
            return true;
        } else if standing.is_loaded && own.is_none() && !new.is_empty() && old.link != new.link {
            return false;
        }
        if own.is_some() {
            standing.strikes = 0;
        }
        let dropped = log.rebase(cut, carried, new.successor(), own.filter(|_| standing.is_loaded));
        (standing.basis, standing.cut) = (basis.into(), cut);
        drop((standing, log, dropped));
        true
    }

    pub(super) fn opened(&self, journal: &Journal) {
        let mut standing = lock(&self.standing);
        (standing.view, standing.handle) = (Arc::downgrade(journal.view()), journal.downgrade());
    }

    /// That of its last handle, which may be closed.
    pub(super) fn view(&self) -> Option<Arc<View>> {
        lock(&self.standing).view.upgrade()
    }

    /// Its handle, unless that has begun to close.
    pub(super) fn handle(&self) -> Option<Journal> {
        let handle = lock(&self.standing).handle.upgrade();
        handle.filter(|journal| journal.view().status.is_open())
    }

    /// Closes its handle, and gives the outcome. The caller must have the right to open it.
    pub(super) async fn close(&self) -> Result<()> {
        let Some(view) = self.view() else { return Ok(()) };
        self.handle().inspect(Journal::begin_close);
        view.status.closed().await
    }

    /// Counts a round that could not write to its files, and says how many there have been.
    pub(super) fn strike(&self) -> u32 {
        let mut standing = lock(&self.standing);
        standing.strikes = standing.strikes.saturating_add(1);
        standing.strikes
    }

    /// Stops its handle, if it has one.
    pub(super) fn fail(&self, cause: Error) {
        tracing::error!(member = &*self.name, "a member has failed: {cause}");
        self.handle().inspect(|journal| journal.stop(cause));
    }
}

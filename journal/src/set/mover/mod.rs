//! Keeps the shared journal to its size, and removes members' garbage.
//!
//! One task does it in passes, when the `pressure` calls for one. A pass is some `round`s, each of
//! which frees the oldest part of the shared journal as each member's `plan` says. The `ballast`
//! keeps room for that on a disk that fills. A pass also does what members wish to have erased.

mod ballast;
mod erase;
mod plan;
mod pressure;
mod round;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cairnlog_base::internal::{IoContext, panic_error};
use cairnlog_base::{ErrorKind, Result};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use futures_lite::{FutureExt, future};

use self::ballast::Ballast;
use self::erase::Wish;
use crate::format::Seq;
use crate::set::member::Member;
use crate::set::parts::Set;

pub(super) use plan::{Plan, append};
pub(super) use pressure::{Moves, Pressure};

/// How long the mover rests before it tries again what it could not do.
const RETRY: Duration = Duration::from_secs(1);

/// Runs until the set fails or closes.
pub(super) async fn run(set: Arc<Set>) {
    let work = AssertUnwindSafe(Mover { ballast: Ballast::default(), set: &set, lacked: 0 }.run());
    if let Err(panic) = work.catch_unwind().await {
        set.shared.stop(panic_error(&*panic));
    }
}

struct Mover<'a> {
    set: &'a Arc<Set>,
    ballast: Ballast,
    /// The free space that the last round was refused for lack of.
    lacked: u64,
}

impl Mover<'_> {
    async fn run(mut self) {
        let (set, mut is_behind) = (self.set, false);
        loop {
            let rest = async {
                match is_behind {
                    true => set.disk().delay(RETRY).await,
                    false => future::pending().await,
                }
            };
            future::or(set.pressure.called(is_behind, &set.status), rest).await;
            if set.status.check().is_err() {
                return;
            }
            let drains = set.pressure.begin_pass();
            self.remove_garbage().await;
            let moved = self.make_room(drains).await;
            self.erase(set.pressure.take_wishes()).await;
            let outcome = self.ballast.restore(set).await.and(moved);
            if let Err(error) = outcome.clone()
                && set.status.check().is_ok()
            {
                if error.damage().is_some() && !crate::heal::DamageWatch::is_kept(set.shared.view())
                {
                    set.shared.stop(error);
                } else if !is_behind {
                    tracing::warn!(dir = %set.dir.path.display(), "records cannot be moved for now: {error}");
                }
            }
            is_behind = outcome.is_err() || set.pressure.has_garbage();
            set.pressure.end_pass(drains, outcome);
        }
    }

    /// Moves until the shared journal is within its size or, if it `drains`, has nothing older than
    /// this call.
    async fn make_room(&mut self, drains: bool) -> Result<()> {
        let set = self.set;
        let until = if drains { set.shared.indexes().end } else { 0 };
        let mut is_tight = drains;
        round::compact(set).await?;
        let choose_cut =
            |is_tight| set.pressure.choose_cut(&set.shared.view().log(), is_tight, until);
        while set.status.check().is_ok()
            && let Some(cut) = choose_cut(is_tight)
        {
            match self.round(cut, drains, &[]).await {
                Err(error) if error.is_disk_full() && (!is_tight || self.ballast.is_held()) => {
                    is_tight = true;
                    self.ballast.release(set).await?;
                }
                outcome => outcome?,
            }
            self.remove_garbage().await;
            if is_tight {
                set.shared.writer()?.committer().free_all().await;
            }
            // Whoever waits for the turn gets it now.
            future::yield_now().await;
        }
        Ok(())
    }

    async fn erase(&mut self, wishes: Vec<Wish>) {
        if wishes.is_empty() {
            return;
        }
        let set = self.set;
        // The shared journal comes first, since a reader that is behind a compaction pins that.
        let shared = async {
            let cut = set.shared.begin_segment().await?;
            if cut > set.roster().catalogue.cut {
                self.round(cut, true, &wishes).await?;
            }
            round::compact(set).await?;
            set.shared.erase_own().await
        };
        let shared = shared.await;
        set.pressure.interrupt();
        self.remove_garbage().await;
        // Those that the round has refused have files that do not know of the compaction.
        for wish in wishes.into_iter().filter(|wish| wish.outcome.get().is_none()) {
            let own = async {
                let (_turn, needed) = (set.turns.take().await, wish.member.first_needed());
                // The log may have started again at a lower index since it asked.
                let first = wish.first.min(wish.member.read().state().first);
                set.shared.writer()?.committer().all_accepted().durable().await?;
                let wish = Wish { first, ..wish.clone() };
                set.run(Lane::Bulk, move |set| erase::erase_own(set, &wish, needed)).await
            };
            let outcome = if shared.is_ok() { own.await } else { shared.clone() };
            wish.outcome.get_or_init(|| outcome);
            set.pressure.interrupt();
            // Writers must not wait for all of them. The next pass meets any error again.
            _ = self.make_room(false).await;
        }
    }

    async fn round(&mut self, cut: u64, may_need_less: bool, wishes: &[Wish]) -> Result<()> {
        let (set, turn) = (self.set, self.set.turns.take().await);
        let free = set
            .run(Lane::Chore, |set| {
                set.disk().free_space(&set.dir.path).at("measure the free space of", &set.dir.path)
            })
            .await?;
        // Finding that out again would take a read of the shared journal for each refused write.
        if free < self.lacked && !may_need_less && !self.ballast.is_held() {
            return Err(round::no_room(self.lacked, free));
        }
        set.pressure.note_moves(|moves| moves.is_moving = true);
        let outcome = round::run(set, &turn, cut, free, wishes, &mut self.lacked).await;
        set.pressure.note_moves(|moves| moves.is_moving = false);
        outcome
    }

    /// Removes the segments that members no longer need.
    ///
    /// Nothing else removes any, so none goes while a round is writing to it.
    async fn remove_garbage(&self) {
        let set = self.set;
        let (members, handles) = set.pressure.take_garbage();
        if members.is_empty() {
            return;
        }
        let _turn = set.turns.take().await;
        let members =
            Vec::from_iter(members.into_iter().filter_map(|id| set.roster().get(id).cloned()));
        let needs =
            Vec::from_iter(members.into_iter().map(|member| (member.first_needed(), member)));
        // What has dropped their records must be durable first.
        let Ok(writer) = set.shared.writer() else { return };
        if writer.committer().all_accepted().durable().await.is_err() {
            return;
        }
        set.disk()
            .run(Lane::Chore, move || handles.iter().for_each(|segment| segment.close()))
            .await;
        for some in needs.chunks(64).map(<[_]>::to_vec) {
            let remove = move |set: &Arc<Set>| {
                some.iter().for_each(|(first, it)| remove_garbage(set, it, *first))
            };
            set.run(Lane::Chore, remove).await;
        }
    }
}

/// Removes the segments of `member` before `first`. What stays is tried again later. Blocks.
fn remove_garbage(set: &Set, member: &Member, first: Seq) {
    let home = set.home(member.id, &member.name);
    let removed = home
        .check(|| member.sequence(), false)
        .and_then(|_| home.remove_segments(set.pins.as_ref(), |seq| seq < first));
    let is_over = removed.unwrap_or_else(|error| {
        tracing::warn!(member = &*member.name, "cannot remove old segments: {error}");
        // A directory that is not the member's is not to be touched.
        matches!(error.kind(), ErrorKind::WrongLabel | ErrorKind::Damaged)
    });
    if !is_over {
        set.pressure.keep_garbage(member.id);
    }
}

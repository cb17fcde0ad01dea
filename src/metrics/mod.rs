//! Publishes figures through the `metrics` crate. `docs/reference/metrics.md` lists them.

mod commits;
mod series;
mod store;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog_base::internal::lock;
use futures_lite::future;
use metrics::{Label, Unit};

use self::commits::Commits;
use self::series::{Counted, Metric};
use self::store::{HOLD_LAG, Levels, Totals};
use crate::parts::Parts;
use crate::{Disk, Health, SetStats, stats};

const EVERY: Duration = Duration::from_secs(5);
/// How many members are looked at before other work gets a turn.
const MEMBERS_AT_A_TIME: usize = 256;

const MOVES: [Metric; 2] = [
    Metric("cairnlog_moves_total", Unit::Count, "Moves of records out of the shared journal"),
    Metric("cairnlog_moved_bytes_total", Unit::Bytes, "Bytes moved out of the shared journal"),
];
const MEMBERS: Metric = Metric("cairnlog_members", Unit::Count, "The set's members");
const SHARED: Metric = Metric("cairnlog_shared_bytes", Unit::Bytes, "The shared journal's size");

/// Where a store's figures go.
pub(crate) enum Series {
    /// Under its own directory.
    Lone,
    /// Likewise, but for those of commits, which are its set's.
    Member,
    Summed(Arc<SetSeries>),
}

fn label(dir: &Path) -> Label {
    Label::new("store", dir.display().to_string())
}

/// Calls its function when it is dropped.
struct Finally<F: FnMut()>(F);

impl<F: FnMut()> Drop for Finally<F> {
    fn drop(&mut self) {
        (self.0)();
    }
}

/// Publishes now, every few seconds, and a last time when it is dropped.
pub(crate) async fn publish_regularly(parts: &Arc<Parts>, series: &Series) {
    let mut commits = match series {
        Series::Summed(set) => return set.count_in(parts).await,
        Series::Lone => Some(Box::<Commits>::default()),
        Series::Member => None,
    };
    let (store, mut totals, mut holds) = (label(&parts.dir), Totals::default(), BTreeMap::new());
    let mut publish = Finally(|| {
        let stats = stats::stats(parts);
        totals.publish(&store, &stats);
        Levels::of(&stats, &parts.health()).publish(&store);
        commits.iter_mut().for_each(|it| it.publish(&store, &stats.journal));
        // One that is released must not keep its lag.
        holds.extend(stats.holds.into_iter().map(|lag| (lag.hold.name, Some(lag.records))));
        holds.retain(|name, lag| {
            HOLD_LAG
                .set([store.clone(), Label::new("hold", name.clone())], lag.unwrap_or(0) as f64);
            lag.take().is_some()
        });
    });
    loop {
        (publish.0)();
        parts.disk().delay(EVERY).await;
    }
}

/// A set's series, into which its open members are summed.
pub(crate) struct SetSeries {
    set: Label,
    members: Mutex<BTreeMap<u64, (Arc<Parts>, Totals)>>,
}

/// What a set knows beside its members.
pub(crate) struct OfSet {
    pub(crate) stats: SetStats,
    pub(crate) health: Health,
    pub(crate) journal_damage: usize,
}

impl SetSeries {
    pub(crate) fn new(dir: &Path) -> Arc<Self> {
        Arc::new(Self { set: label(dir), members: Mutex::default() })
    }

    pub(crate) fn of_member(self: &Arc<Self>, has_its_own: bool) -> Series {
        if has_its_own { Series::Member } else { Series::Summed(Arc::clone(self)) }
    }

    /// Has the member counted until this is dropped.
    async fn count_in(&self, parts: &Arc<Parts>) {
        let key = {
            let mut members = lock(&self.members);
            let key = members.last_key_value().map_or(0, |(last, _)| last + 1);
            members.insert(key, (Arc::clone(parts), Totals::default()));
            key
        };
        let _leave = Finally(|| {
            let left = lock(&self.members).remove(&key);
            left.into_iter().for_each(|(_, mut it)| it.publish(&self.set, &stats::stats(parts)));
        });
        future::pending().await
    }

    /// Publishes now, every few seconds, and its totals a last time when it is dropped.
    pub(crate) async fn publish_regularly<T>(&self, disk: &Disk, look: impl Fn() -> OfSet) -> T {
        let (mut commits, mut moves, mut damage) = <(Commits, Counted<2>, Totals)>::default();
        let mut publish = Finally(|| {
            let OfSet { stats, journal_damage, .. } = look();
            commits.publish(&self.set, &stats.shared);
            moves.publish(&self.set, &MOVES, [stats.moves, stats.bytes_moved]);
            damage.publish_damage(&self.set, journal_damage);
            MEMBERS.set([self.set.clone()], stats.members as f64);
            SHARED.set([self.set.clone()], stats.shared.log_bytes as f64);
        });
        loop {
            (publish.0)();
            self.publish_members(Levels::of_health(&look().health)).await;
            disk.delay(EVERY).await;
        }
    }

    async fn publish_members(&self, mut levels: Levels) {
        let (mut next, mut lag) = (Some(0), 0);
        while let Some(from) = next.take() {
            for (key, (parts, totals)) in
                lock(&self.members).range_mut(from..).take(MEMBERS_AT_A_TIME)
            {
                let stats = stats::stats(parts);
                totals.publish_changed(&self.set, &stats);
                levels.add(&Levels::of(&stats, &parts.health()));
                lag = stats.holds.iter().map(|it| it.records).fold(lag, u64::max);
                next = Some(key + 1);
            }
            future::yield_now().await;
        }
        levels.publish(&self.set);
        HOLD_LAG.set([self.set.clone()], lag as f64);
    }
}

//! `cairnlog info`.

mod activity;
mod set;

use std::path::PathBuf;

use cairnlog::{Activity, CommitBy, DiskUsage, Health, Store};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::Common;
use crate::failure::Result;
use crate::jsonl::Data;
use crate::text::{self, Escaped};
use crate::{hold, output, snapshot, time};

/// Describe a store or a set: who uses it, and what keeps its compaction back (live)
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog info data --json | jq .last_index")]
pub(crate) struct Info {
    /// The store's directory
    dir: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Info {
    pub(crate) fn run(self, common: &Common) -> Result {
        if common.means_a_whole_set(&self.dir) {
            return set::describe(common, &self.dir, self.json);
        }
        let store = common.open_live(&self.dir)?;
        let (usage, activity) = (store.disk_usage_blocking()?, store.activity_blocking()?);
        // Closed before printing, so that a pager keeps nothing from the writer.
        let (object, rows) = (object(&store, usage, &activity), rows(&store, usage, &activity));
        drop(store);
        output::print(|output| if self.json { output.json(&object) } else { output.table(&rows) })
    }
}

pub(crate) fn health(health: &Health) -> &'static str {
    match health {
        Health::Sound => "sound",
        Health::CatchingUp { .. } => "catching_up",
        Health::NeedsSnapshot { .. } => "needs_snapshot",
        Health::Damaged(_) => "damaged",
        _ => "failed",
    }
}

fn commit_by(store: &Store) -> &'static str {
    if store.journal().commit_by() == CommitBy::Caller { "caller" } else { "journal" }
}

fn object(store: &Store, usage: DiskUsage, activity: &Activity) -> Value {
    let (journal, stats, snapshots) = (store.journal(), store.stats(), store.snapshots());
    let indexes = journal.indexes();
    let ids = |damaged_only: bool| -> Vec<_> {
        let picked = snapshots.iter().filter(|info| !damaged_only || info.damage().is_some());
        picked.map(|info| info.id().to_string()).collect()
    };
    let values = journal.values().into_iter().map(|(name, value)| (name, json!(Data::of(&value))));
    let ages =
        snapshots.iter().map(|it| (it.id().to_string(), json!(it.persisted_at().map(time::age))));
    json!({
        "first_index": journal.first_index(),
        "last_index": journal.last_index(),
        "next_index": journal.next_index(),
        "records": indexes.end - indexes.start,
        "last_term": journal.last_index().and_then(|last| journal.term(last)),
        "last_position": journal.last_position(),
        "commit_index": journal.commit_index(),
        "commit_by": commit_by(store),
        "label": journal.label(),
        "health": health(&store.health()),
        "io": stats.journal.driver.to_string(),
        "stateless": store.is_stateless(),
        "writer": activity.writer,
        "pinned_by": activity.pinned_by,
        "snapshot_age_seconds": serde_json::Map::from_iter(ages),
        "unfinished_snapshots": activity::unfinished_objects(activity),
        "segments": stats.journal.segments,
        "snapshots": ids(false),
        "damaged_snapshots": ids(true),
        "holds": hold::Shown::all(stats.holds),
        "values": values.collect::<serde_json::Map<_, _>>(),
        "compactable_through": stats.compactable_through,
        "compaction_blocker": stats.compaction_blocker.to_string(),
        "bytes": {
            "journal": usage.journal,
            "snapshots": usage.snapshots,
            "pending": usage.pending,
            "quarantine": usage.quarantine,
        },
    })
}

fn rows(store: &Store, usage: DiskUsage, activity: &Activity) -> Vec<[String; 2]> {
    let (journal, stats) = (store.journal(), store.stats());
    let (indexes, mut rows) = (journal.indexes(), Vec::new());
    let mut row = |name: &str, value: String| rows.push([name.to_owned(), value]);
    let or_none = |number: Option<u64>| number.map_or("none".to_owned(), |n| n.to_string());
    row("health", store.health().to_string());
    if !journal.label().is_empty() {
        row("label", journal.label());
    }
    row("records", (indexes.end - indexes.start).to_string());
    row("first index", or_none(journal.first_index()));
    row("last index", or_none(journal.last_index()));
    row("next index", journal.next_index().to_string());
    row("last term", or_none(journal.last_index().and_then(|last| journal.term(last))));
    row("last position", or_none(journal.last_position()));
    row("commit index", or_none(journal.commit_index()));
    row("commit by", commit_by(store).to_owned());
    let stored = journal.commit_index().map_or(indexes.start, |index| index + 1);
    if stored < indexes.end {
        let trailing = text::records(stored..indexes.end);
        row(
            "note",
            match journal.commit_by() {
                CommitBy::Journal => format!(
                    "the commit index is stored only when a snapshot or a caller raises it; being durable, {trailing} count as committed too"
                ),
                _ => format!(
                    "the stored commit index trails: {trailing} may be uncommitted, or committed within the writer's last second"
                ),
            },
        );
    }
    if store.is_stateless() {
        row("stateless", "yes, so it needs no snapshots".to_owned());
    }
    row("segments", stats.journal.segments.to_string());
    let others =
        [activity::driver(stats.journal.driver)].into_iter().chain(activity::rows(activity));
    others.for_each(|[name, value]| row(&name, value));
    for info in store.snapshots() {
        let age = info.persisted_at().map(|at| format!(", {}", time::old(time::age(at))));
        row(
            "snapshot",
            format!("{}: {}{}", info.id(), snapshot::describe(&info), age.unwrap_or_default()),
        );
    }
    for hold in hold::Shown::all(stats.holds) {
        row("hold", format!("{}: {}", hold.name, hold.state()));
    }
    for (name, value) in journal.values() {
        row("value", format!("{name}: {}", Escaped(&value)));
    }
    let droppable = indexes.start..stats.compactable_through.map_or(0, |last| last + 1);
    let (droppable, blocker) = (text::records(droppable), stats.compaction_blocker);
    row("compaction", format!("may drop {droppable}, since {blocker}"));
    row("journal/", HumanBytes(usage.journal).to_string());
    row("snapshots/", HumanBytes(usage.snapshots).to_string());
    row("pending/", HumanBytes(usage.pending).to_string());
    row("quarantine/", HumanBytes(usage.quarantine).to_string());
    rows
}

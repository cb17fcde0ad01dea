//! `cairnlog info` on a whole set.

use std::collections::BTreeMap;
use std::path::Path;

use cairnlog::{SetStats, Store};
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::{Value, json};

use super::activity;
use crate::args::{Common, open_set};
use crate::failure::Result;
use crate::set::{Listed, list};
use crate::{output, time};

/// What `set list` does not say of a member.
#[derive(Debug, Default, Serialize)]
struct Details {
    stateless: bool,
    latest_snapshot_age_seconds: Option<u64>,
    unfinished_snapshots: Vec<Value>,
    compaction_blocker: Option<String>,
    #[serde(skip)]
    snapshot: String,
}

impl Details {
    fn of(store: &Store) -> Result<Self> {
        let (stats, activity) = (store.stats(), store.activity_blocking()?);
        let age = stats.latest_snapshot.and_then(|it| it.age).map(|age| age.as_secs());
        let none = if store.is_stateless() { "stateless" } else { "none" };
        let latest = age.map_or(none.to_owned(), time::old);
        Ok(Self {
            stateless: store.is_stateless(),
            latest_snapshot_age_seconds: age,
            unfinished_snapshots: activity::unfinished_objects(&activity),
            compaction_blocker: Some(stats.compaction_blocker.to_string()),
            snapshot: activity::unfinished(&activity).fold(latest, |all, it| all + "; " + &it),
        })
    }
}

#[derive(Debug, Serialize)]
struct Member<'a> {
    #[serde(flatten)]
    listed: &'a Listed,
    #[serde(flatten)]
    details: &'a Details,
}

pub(super) fn describe(common: &Common, dir: &Path, json: bool) -> Result {
    common.refuse_label()?;
    let set = open_set(dir, common.options().read_only(true))?;
    let (members, activity) = (list(common, &set, Details::of)?, set.activity_blocking()?);
    let SetStats { shared, shared_size, .. } = set.stats();
    // Closed before printing, so that a pager keeps nothing from the writer.
    drop(set);
    let listed = || members.iter().map(|(listed, _)| listed);
    let sum = |of: fn(&Listed) -> Option<u64>| listed().filter_map(of).fold(0, u64::saturating_add);
    let (records, bytes) = (sum(|it| it.records), sum(|it| it.bytes));
    let unsound = listed().filter(|it| it.health != "sound");
    let unsound = BTreeMap::from_iter(unsound.map(|it| (&it.name, it.health)));
    let mut worst = ["damaged", "needs_snapshot", "catching_up"].into_iter();
    let health = worst.find(|worst| unsound.values().any(|it| it == worst)).unwrap_or("sound");
    if json {
        let object = json!({
            "records": records,
            "health": health,
            "unsound_members": unsound,
            "io": shared.driver.to_string(),
            "writer": activity.writer,
            "pinned_by": activity.pinned_by,
            "shared_size": shared_size,
            "shared_segments": shared.segments,
            "bytes": { "members": bytes, "shared": shared.log_bytes },
            "members": Vec::from_iter(members.iter().map(|(listed, details)| Member { listed, details })),
        });
        return output::print(|output| output.json(&object));
    }
    let fullness = format!("{} of {}", HumanBytes(shared.log_bytes), HumanBytes(shared_size));
    let mut rows = vec![
        ["health".to_owned(), health.replace('_', " ")],
        ["members".to_owned(), format!("{}, with {}", members.len(), HumanBytes(bytes))],
        ["records".to_owned(), records.to_string()],
        ["shared journal".to_owned(), fullness],
        activity::driver(shared.driver),
    ];
    rows.extend(activity::rows(&activity));
    let head = ["member", "health", "size", "log", "snapshot", "what keeps records"];
    let table = members.iter().map(|(listed, Details { snapshot, compaction_blocker, .. })| {
        let [name, health, size, log] = listed.row();
        [name, health, size, log, snapshot.clone(), compaction_blocker.clone().unwrap_or_default()]
    });
    let table = Vec::from_iter([head.map(str::to_owned)].into_iter().chain(table));
    output::print(|output| {
        output.table(&rows)?;
        if members.is_empty() {
            Ok(())
        } else {
            output.line("").and_then(|()| output.table(&table))
        }
    })
}

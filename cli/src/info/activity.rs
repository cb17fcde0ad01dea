//! What `info` says of other processes and of snapshots under way.

use cairnlog::{Activity, Unfinished};
use indicatif::HumanBytes;
use serde_json::{Value, json};

pub(super) fn rows(activity: &Activity) -> Vec<[String; 2]> {
    let writer = activity.writer.map_or("none".to_owned(), |id| format!("process {id}"));
    let reader = |id| format!("process {id}, which keeps on the disk what it has yet to read");
    let readers = activity.pinned_by.iter().map(|id| ["reader".to_owned(), reader(id)]);
    let unfinished = unfinished(activity).map(|it| ["unfinished".to_owned(), it]);
    [["writer".to_owned(), writer]].into_iter().chain(readers).chain(unfinished).collect()
}

pub(super) fn unfinished(activity: &Activity) -> impl Iterator<Item = String> {
    activity.unfinished.iter().map(|&Unfinished { is_incoming, bytes, .. }| {
        let how = if is_incoming { "received" } else { "taken" };
        match activity.writer {
            Some(_) => format!("a snapshot being {how}, with {} so far", HumanBytes(bytes)),
            None => format!("a snapshot that was being {how}, with {}", HumanBytes(bytes)),
        }
    })
}

pub(super) fn unfinished_objects(activity: &Activity) -> Vec<Value> {
    let object = |it: &Unfinished| json!({ "incoming": it.is_incoming, "bytes": it.bytes });
    activity.unfinished.iter().map(object).collect()
}

/// Each process chooses its own.
pub(super) fn driver(name: impl std::fmt::Display) -> [String; 2] {
    ["io".to_owned(), format!("{name} (this command's driver; a writer may use another)")]
}

//! `cairnlog backup list`.

use std::collections::BTreeMap;
use std::time::SystemTime;

use cairnlog::ErrorKind;
use cairnlog::backup::{BackupId, BackupInfo, Backups, Span};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::location::failure;
use crate::failure::Result;
use crate::{output, text, time};

pub(super) fn members(names: &[String]) -> String {
    format!("a set of {} member{}", names.len(), if names.len() == 1 { "" } else { "s" })
}

pub(super) fn contents(backup: &BackupInfo) -> String {
    let snapshot = backup.snapshot.map(|id| format!("snapshot {id} and ")).unwrap_or_default();
    let at = backup.checkpoint.map(|at| format!(", at checkpoint {at}")).unwrap_or_default();
    let log =
        backup.members.as_deref().map_or_else(|| text::records(backup.indexes.clone()), members);
    format!("{snapshot}{log}{at}, {}", HumanBytes(backup.size))
}

fn restores(span: &Span) -> Option<String> {
    let indexes = span
        .indexes
        .clone()
        .next_back()
        .map(|last| format!("index {} to {last}", span.indexes.start));
    let positions =
        span.positions.as_ref().map(|it| format!("position {} to {}", it.start(), it.end()));
    let times = span
        .times
        .as_ref()
        .map(|it| format!("{} to {}", time::show(*it.start()), time::show(*it.end())));
    let ways = Vec::from_iter([indexes, positions, times].into_iter().flatten());
    (!ways.is_empty()).then(|| format!("restores {}", ways.join(", ")))
}

fn spans_as_json(spans: &[Span]) -> Value {
    let as_json = |span: &Span| {
        json!({
            "first_index": span.indexes.clone().next(),
            "last_index": span.indexes.clone().next_back(),
            "first_position": span.positions.as_ref().map(|it| it.start()),
            "last_position": span.positions.as_ref().map(|it| it.end()),
            "first_time": span.times.as_ref().map(|it| time::show(*it.start())),
            "last_time": span.times.as_ref().map(|it| time::show(*it.end())),
        })
    };
    spans.iter().map(as_json).collect()
}

pub(super) fn list(backups: &Backups, id: Option<BackupId>, json: bool) -> Result {
    let (mut rows, mut objects) = (Vec::new(), Vec::new());
    let fail = |error| failure(backups, error);
    let ids = id.map_or_else(|| backups.list_blocking(), |id| Ok(vec![id])).map_err(fail)?;
    let mut spans = BTreeMap::<_, Vec<_>>::new();
    for span in backups.spans_blocking().map_err(fail)? {
        spans.entry(span.backup).or_default().push(span);
    }
    for each in ids {
        let spans = spans.remove(&each).unwrap_or_default();
        let (row, object) = match backups.describe_blocking(each) {
            Ok(backup) => {
                let created = humantime::format_rfc3339_seconds(backup.created.min(year_9999()));
                let object = as_json(&backup, &created.to_string(), &spans);
                ([created.to_string(), contents(&backup)], object)
            }
            // The member was made after it.
            Err(error) if error.kind() == ErrorKind::NotFound && !spans.is_empty() => {
                let object = json!({"id": each.to_string(), "spans": spans_as_json(&spans)});
                (["later".to_owned(), "the member is in its archive".to_owned()], object)
            }
            // It has been deleted since it was listed, or lacks the member.
            Err(error) if error.kind() == ErrorKind::NotFound && id.is_none() => continue,
            Err(error) if matches!(error.kind(), ErrorKind::Damaged | ErrorKind::Unsupported) => {
                let why = |kind| (error.kind() == kind).then(|| error.to_string());
                let object = json!({
                    "id": each.to_string(),
                    "damage": why(ErrorKind::Damaged),
                    "unsupported": why(ErrorKind::Unsupported),
                });
                (["unreadable".to_owned(), error.to_string()], object)
            }
            Err(error) => return Err(fail(error)),
        };
        let [created, contents] = row;
        let spans = Vec::from_iter(spans.iter().filter_map(restores)).join("; ");
        rows.push([each.to_string(), created, contents, spans]);
        objects.push(object);
    }
    output::print(|output| if json { output.json(&objects) } else { output.table(&rows) })
}

/// Later times cannot be written.
fn year_9999() -> SystemTime {
    SystemTime::UNIX_EPOCH + std::time::Duration::from_secs(253_402_300_799)
}

fn as_json(backup: &BackupInfo, created: &str, spans: &[Span]) -> Value {
    json!({
        "id": backup.id.to_string(),
        "created": created,
        "label": backup.label,
        "checkpoint": backup.checkpoint,
        "snapshot": backup.snapshot.map(|id| id.to_string()),
        "first_index": backup.indexes.clone().next(),
        "last_index": backup.indexes.clone().next_back(),
        "bytes": backup.size,
        "members": backup.members,
        "spans": spans_as_json(spans),
        "damage": null,
        "unsupported": null,
    })
}

//! Which snapshot a backup starts from. No I/O.

use crate::inventory::{Inventory, Listed};
use crate::{Error, ErrorKind, Result, SnapshotId};

/// The record at which a backup is to end.
#[derive(Clone, Copy, Debug)]
pub(super) struct Checkpoint {
    /// Absent if others have one and this record does not.
    pub(super) position: Option<u64>,
    pub(super) index: u64,
}

/// The newest snapshot that serves, or none if the log alone does.
///
/// `term` gives the term of a record in the log.
pub(super) fn choose(
    inventory: &Inventory,
    checkpoint: Option<Checkpoint>,
    term: impl Fn(u64) -> Option<u64>,
) -> Result<Option<SnapshotId>> {
    if inventory.stateless {
        return Ok(None);
    }
    let mut objections = Vec::new();
    for snapshot in inventory.snapshots.iter().rev() {
        match objection(inventory, snapshot, checkpoint, &term) {
            Some(why) => objections.push(format!("snapshot {} {why}", snapshot.id)),
            None => return Ok(Some(snapshot.id)),
        }
    }
    if inventory.whole {
        return Ok(None);
    }
    if objections.is_empty() {
        objections.push("there is no snapshot".to_owned());
    }
    let at = match checkpoint {
        Some(Checkpoint { position: Some(position), .. }) => format!(" at position {position}"),
        Some(Checkpoint { index, .. }) => format!(" at record {index}"),
        None => String::new(),
    };
    let (first, objections) = (inventory.committed.start, objections.join("; "));
    let message =
        format!("no backup is possible{at}: the log starts at index {first}, and {objections}");
    // Damage is the cause only if nothing else stands against that snapshot.
    let sound = |s: &Listed| Listed { damage: None, ..s.clone() };
    let spoiled =
        inventory.damaged().rfind(|s| objection(inventory, &sound(s), checkpoint, &term).is_none());
    Err(match spoiled {
        Some(_) => Error::new(ErrorKind::Damaged, message),
        None if checkpoint.is_some() => Error::new(ErrorKind::Compacted, message),
        None => Error::new(ErrorKind::NeedsSnapshot, message),
    })
}

fn objection(
    inventory: &Inventory,
    snapshot: &Listed,
    checkpoint: Option<Checkpoint>,
    term: impl Fn(u64) -> Option<u64>,
) -> Option<String> {
    let (id, written) = (snapshot.id, snapshot.last_written_index);
    if let Some(damage) = &snapshot.damage {
        Some(format!("is unusable, since {damage}"))
    } else if let Some(at) = checkpoint.filter(|at| written >= at.index) {
        Some(format!("depends on record {written}, which is not before record {}", at.index))
    } else if inventory.usable().all(|usable| usable.id != id) {
        Some(format!("needs the records after {}", snapshot.processed_index))
    } else if term(id.index()).is_some_and(|term| term != id.term()) {
        // Another process can see this in the middle of an install.
        Some("belongs to another history than the log".to_owned())
    } else {
        None
    }
}

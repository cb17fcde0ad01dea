//! Reading a member's records where they lie in its set's shared journal.

use std::ops::Range;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Error, ErrorKind, Result};

use super::fetch::{self, Purpose};
use super::window::Window;
use super::{Record, View};
use crate::format::set::Item;
use crate::log::{Home, InShared};

fn shared_of(view: &View) -> &View {
    view.host.as_ref().expect("only a member has addresses").shared()
}

/// Works like [`fetch::fetch`].
pub(super) fn fetch(
    view: &View,
    at: &InShared,
    wanted: Range<u64>,
    purpose: Purpose,
) -> Result<Option<(Record, Window)>> {
    let (shared, index) = (shared_of(view), at.address.at.index);
    let log = shared.log();
    let location = shared.check_readable(&log, index).map(|()| log.locate(index..index + 1));
    drop(log);
    let purpose = if purpose == Purpose::Scan { purpose } else { Purpose::Point };
    let error = match location.and_then(|location| fetch::fetch(shared, location, purpose)) {
        Ok(found) => match found.and_then(|(outer, _)| unwrap(outer, at, wanted.clone())) {
            None => Damage::new(&shared.dir.path, 0, "a member's change has been altered").into(),
            found => return Ok(found),
        },
        Err(error) => error,
    };
    view.status.check_open()?;
    let now = view.log().addresses().of(wanted.start).map(|(address, _)| address);
    match (error.kind(), error.damage()) {
        (ErrorKind::Compacted | ErrorKind::Damaged, _) if now != Some(at.address) => Ok(None),
        (_, Some(damage)) => {
            Err(Error::from(damage.clone().affecting(at.address.first..wanted.end)))
        }
        _ => Err(error),
    }
}

/// The same, if the shared journal has the record in memory.
pub(super) fn fetch_cached(
    view: &View,
    at: &InShared,
    wanted: Range<u64>,
) -> Option<(Record, Window)> {
    let (log, index) = (shared_of(view).log(), at.address.at.index);
    let location = (index >= log.readable_from()).then(|| log.locate(index..index + 1))?;
    drop(log);
    let Home::Tail { piece, term } = location.home else { return None };
    unwrap(Window::in_tail(piece, location.indexes, term).0, at, wanted)
}

/// Finds the member's records within the shared one, whose checksum covers them.
fn unwrap(
    outer: Record,
    InShared { address, term, dates }: &InShared,
    wanted: Range<u64>,
) -> Option<(Record, Window)> {
    let (Item::Change(change) | Item::Carried(change)) =
        Item::parse(outer.data, outer.time).ok()?
    else {
        return None;
    };
    Window::over(
        change.records(),
        (address.first, address.position_before()),
        wanted,
        (*term, dates.clone()),
    )
}

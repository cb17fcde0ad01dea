//! Erasing what is left of members' compacted records: first in the shared journal, for all that
//! have asked, and then in the files of each.

use std::sync::{Arc, OnceLock};

use cairnlog_base::{Error, ErrorKind, Result};

use crate::format::Seq;
use crate::segment::{Erasable, pinned};
use crate::set::member::Member;
use crate::set::parts::Set;

/// A member's wish to have its records before `first` erased.
#[derive(Clone, Debug)]
pub(super) struct Wish {
    pub(super) member: Arc<Member>,
    pub(super) first: u64,
    pub(super) outcome: Arc<OnceLock<Result<()>>>,
}

/// The caller has the turn, and the member has durably dropped the segments before `needed`. Blocks.
pub(super) fn erase_own(set: &Set, Wish { member, first, .. }: &Wish, needed: Seq) -> Result<()> {
    let home = set.home(member.id, &member.name);
    let segments = Vec::from_iter(
        member.read().parts().rev().skip(1).map(|it| (Arc::clone(&it.file), it.end)),
    );
    if !member.is_loaded() {
        return Err(Error::new(ErrorKind::Closed, "the journal is closed"));
    } else if !home.check(|| member.sequence(), !segments.is_empty())? {
        return Ok(());
    }
    // A move that was cut short may have left segments beyond the last.
    let kept = needed..=member.basis().extent.last;
    if !home.remove_segments(set.pins.as_ref(), |seq| !kept.contains(&seq))? {
        return Err(pinned(&home.journal));
    }
    for (number, (segment, end)) in segments.iter().rev().enumerate() {
        let file = Erasable { dir: &home.journal, segment, end: *end };
        if number == 0 {
            file.erase_before(*first, &home.pins(set.pins.as_ref()), &set.status)?;
        }
        file.clear_tail()?;
    }
    // After a failed sync, a later one may succeed without writing what this one lost.
    home.journal.entered()?.sync().inspect_err(|error| member.fail(error.clone()))
}

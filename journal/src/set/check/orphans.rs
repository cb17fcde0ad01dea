//! Members of which the shared journal has lost every entry, as their own directories show them.
//! All of it blocks.

use std::collections::BTreeMap;

use cairnlog_base::Result;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::Open;

use crate::format::marker::Marker;
use crate::format::op::Op;
use crate::format::set::{Extent, MemberEntry, SetId, is_member_name};
use crate::format::{JournalId, Seq};
use crate::log::{Log, State};
use crate::recovery;
use crate::recovery::{Listing, MEMBERS};
use crate::segment::{Directory, SegmentFile};
use crate::set::member::Basis;

/// A directory under a member's name, with a marker.
#[derive(Debug)]
pub(super) struct Marked {
    pub(super) name: String,
    pub(super) marker: Marker,
    journal: Directory,
}

/// All that the set in `dir` has.
pub(super) fn marked(dir: &Directory) -> Result<Vec<Marked>> {
    let (members, mut found) = (dir.path.join(MEMBERS), Vec::new());
    let names = dir.disk.list(&members).at("list", &members)?.into_iter();
    for name in names.filter_map(|it| it.name.into_string().ok()).filter(|it| is_member_name(it)) {
        let journal =
            Directory { disk: dir.disk.clone(), path: members.join(&name).join("journal") };
        let marker =
            recovery::read_marker(&dir.disk, &journal.path)?.filter(Marker::is_of_a_member);
        found.extend(marker.map(|marker| Marked { name, marker, journal }));
    }
    Ok(found)
}

/// The set that most of them name.
pub(super) fn elect(all: &[Marked]) -> Option<SetId> {
    let mut votes = BTreeMap::<u128, usize>::new();
    all.iter().for_each(|it| *votes.entry(it.marker.set.0).or_default() += 1);
    votes.into_iter().max_by_key(|&(_, count)| count).map(|(id, _)| SetId(id))
}

impl Marked {
    /// What its segments hold, if any can be read. Its sequence number is a guess.
    pub(super) fn entry(&self) -> Result<Option<MemberEntry>> {
        let Marker { journal, member, sequence, log_end, .. } = self.marker;
        let mut segments = Listing::read(&self.journal.disk, &self.journal.path)?.segments;
        // A repair deletes the originals once its copy counts.
        let is_original = |seq: &Seq| *seq <= log_end.segment;
        if log_end.offset == Marker::UNDER_REPAIR && segments.iter().any(is_original) {
            segments.retain(is_original);
        }
        for &last in segments.iter().rev() {
            let scanned = self.open(journal, last).and_then(|file| {
                file.map(|mut file| recovery::rescan(&mut file, u32::MAX)).transpose()
            });
            let Some((log, _)) = unless_damaged(scanned)?.flatten() else { continue };
            let link = log.active().link();
            let state = self.compacted_to(segments[0], log)?;
            let first = state.first_segment.clamp(Seq(1), last);
            let extent = Extent { journal, first, last, link, grows: false };
            return Ok(Some(Basis { sequence, state, extent }.entry(member, &self.name, 0)));
        }
        Ok(None)
    }

    fn open(&self, journal: JournalId, seq: Seq) -> Result<Option<SegmentFile>> {
        SegmentFile::open(&self.journal, journal, seq, Open::READ)
    }

    /// The state of `log`, without what lay before the segment `oldest`. Segments go as soon as the
    /// shared journal has their compaction, of which the later ones may not know yet.
    fn compacted_to(&self, oldest: Seq, mut log: Log<()>) -> Result<State> {
        let mut state = log.state().clone();
        while log.oldest().header.seq > oldest && log.oldest().indexes.start > state.first {
            if unless_damaged(recovery::prepend(&self.journal, &mut log, |_| ()))?.is_none() {
                return Ok(state);
            }
        }
        if log.oldest().indexes.start <= state.first {
            return Ok(state);
        }
        for part in log.parts() {
            let file = self.open(part.header.journal, part.header.seq);
            let before = file.and_then(|file| file.map(|mut file| file.state()).transpose());
            let Some(before) = unless_damaged(before)?.flatten().map(State::from) else { continue };
            let compact = Op::Compact { first: before.next, base: before.last };
            // After a truncation beneath it, its header no longer describes the record before it.
            if before.next == part.indexes.start
                && state.check(std::slice::from_ref(&compact)).is_ok()
            {
                state.apply(&compact);
                return Ok(State { first_segment: part.header.seq, ..state });
            }
        }
        Ok(state)
    }
}

/// The member's check will report the damage.
fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.damage().is_some() => Ok(None),
        result => result.map(Some),
    }
}

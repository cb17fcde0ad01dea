//! All that must be written to heal a segment. No I/O.

use std::ops::Range;

use cairnlog_disk::FileId;

use super::Unhealed;
use super::bad_part::{BadPart, Contents};
use super::case::{Case, Ended};
use super::fetch::Records;
use super::fill::fill;
use super::layout::OPEN;
use crate::format::header::Header;
use crate::format::op::Op;
use crate::format::{Seq, Stamp};
use crate::log::State;

/// What turns a damaged file into a sound one, or into one with less damage.
#[derive(Debug)]
pub(crate) struct Patch {
    pub(crate) seq: Seq,
    /// The file that it is for. Absent if that is missing.
    pub(super) file: Option<FileId>,
    /// In order. Each part of the file that goes, and what it then starts with.
    pub(super) writes: Vec<(Range<u64>, Vec<u8>)>,
    /// Absent if some damage is left.
    pub(super) whole: Option<Whole>,
    /// Whether a reader that is behind the log could mistake any of it for records that it knows.
    pub(crate) misleads_readers: bool,
    /// The dropped records in whose places it has empty ones.
    pub(crate) stand_ins: Vec<u64>,
}

#[derive(Debug)]
pub(super) struct Whole {
    pub(super) header: Header,
    pub(super) end: u32,
    /// The state for a new footer. Without one, all that lies behind `end` is kept.
    pub(super) sealed_with: Option<State>,
}

impl Patch {
    pub(super) fn ended(&self) -> Option<Ended> {
        let Whole { header, end, sealed_with } = self.whole.as_ref()?;
        Some((self.seq, header.link(*end), sealed_with.clone()?))
    }

    /// Whether it leaves no damage.
    pub(crate) fn is_whole(&self) -> bool {
        self.whole.is_some()
    }

    /// Whether it writes over `offset`.
    pub(super) fn covers(&self, offset: u64) -> bool {
        self.writes.iter().any(|(offsets, _)| offsets.contains(&offset))
    }
}

impl Case {
    /// All that `supplied` can heal, and why that is not the whole. Unless they are `exact`, the
    /// records may be shorter than those that were lost.
    pub(super) fn patch(&self, supplied: &Records, exact: bool) -> (Patch, Option<Unhealed>) {
        let mut caught_up = Vec::new();
        let fillings = Vec::from_iter(
            self.bad_parts.iter().map(|it| fill(self.salt, it, supplied, exact, &mut caught_up)),
        );
        let failure =
            fillings.iter().filter_map(|it| it.as_ref().err()).copied().min_by_key(Unhealed::rank);
        let obstacle = self.obstacle.or(failure);
        let (seq, file) = (self.layout.seq, self.layout.file.as_ref().map(|(_, id)| *id));
        let mut patch = Patch {
            seq,
            file,
            writes: Vec::new(),
            whole: None,
            misleads_readers: false,
            stand_ins: Vec::new(),
        };
        let (mut end, mut last) = (self.layout.end, None);
        for (bad_part, filling) in self.bad_parts.iter().zip(fillings) {
            let Ok(filling) = filling else { continue };
            // Beside other damage, the footer stays, so no record may move.
            let stays_in_place = exact
                && filling.stand_ins.is_empty()
                && bad_part.damage.is_some()
                && matches!(&bad_part.contents, Contents::Frame { ops, .. } if self.has_all_ops(bad_part, ops));
            if obstacle.is_none() || stays_in_place {
                patch.misleads_readers |= !filling.stand_ins.is_empty();
                patch.stand_ins.extend(filling.stand_ins);
                patch
                    .writes
                    .push((bad_part.offsets.start.into()..filling.end.into(), filling.bytes));
            }
            if bad_part.offsets.end == OPEN {
                end = Some(filling.end);
            }
            last = filling.last.map(|last| (bad_part.offsets.start, last)).or(last);
        }
        if let (None, Some((header, blocks))) = (obstacle, &self.header) {
            if let Some(blocks) = blocks {
                patch.writes.insert(0, (0..blocks.len() as u64, blocks.to_vec()));
            }
            let end = end.unwrap_or(0).max(header.start());
            let sealed_with = self.needs_footer.then(|| self.final_state(last)).flatten();
            patch.whole = Some(Whole { header: *header, end, sealed_with });
        }
        (patch, obstacle)
    }

    fn has_all_ops(&self, bad_part: &BadPart, ops: &[Op]) -> bool {
        let mut frames = self.layout.pieces.iter().filter_map(|it| it.frame());
        frames.any(|frame| frame.offset == bad_part.offsets.start && frame.ops == ops)
    }

    /// `filled` is the last record that was appended in a gap, with that gap's offset.
    fn final_state(&self, filled: Option<(u32, Stamp)>) -> Option<State> {
        let (after, is_invented) = self.after.as_ref()?;
        if !is_invented {
            return Some(after.clone());
        }
        // Only the frames know how the log ended.
        let mut state = self.layout.before.clone().unwrap_or_else(|_| after.clone());
        let mut gaps = self.bad_parts.iter().filter_map(|it| Some((it, it.lost()?)));
        for piece in &self.layout.pieces {
            if let Some(frame) = piece.frame() {
                frame.ops.iter().for_each(|op| state.apply(op));
            } else if let Some((bad_part, lost)) = gaps.next() {
                let filled = filled.filter(|(offset, _)| *offset == bad_part.offsets.start);
                (state.next, state.last) =
                    (bad_part.stretches[0].indexes.end, filled.map_or(lost.last, |it| it.1));
            }
        }
        // A truncation that is lost in the next segment shows in the count.
        let last_frame = self.layout.pieces.last().and_then(|it| it.frame());
        let cuts = last_frame.map_or(after.cuts, |frame| frame.header.cuts.get());
        let first = after.first.min(state.next);
        let base = after.base.filter(|_| first > 0);
        Some(State {
            first,
            commit_end: first,
            base,
            cuts,
            next: state.next,
            last: state.last,
            ..after.clone()
        })
    }
}

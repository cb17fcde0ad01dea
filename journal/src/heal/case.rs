//! What is wrong with one segment, and which records it takes to heal it. All of it blocks.

use std::ops::Range;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::AlignedBuf;

use super::Unhealed;
use super::bad_part::{BadPart, Contents, Doubt, Stretch};
use super::fetch::{Records, Wanted, runs_without};
use super::layout::{Layout, Piece, ops_of};
use super::remains::gather;
use super::site::{Site, Tail, drops_from, invent_before};
use crate::format::frame::HEADER;
use crate::format::header::{Header, Link};
use crate::format::op::Op;
use crate::format::{Salt, Seq, block_end};
use crate::log::State;

/// How the segment before has ended, or would have if this were no dry run.
pub(super) type Ended = (Seq, Link, State);

#[derive(Debug)]
pub(super) struct Case {
    pub(super) layout: Layout,
    pub(super) salt: Salt,
    /// The header, and its blocks if it is written anew.
    pub(super) header: Option<(Header, Option<AlignedBuf>)>,
    pub(super) bad_parts: Vec<BadPart>,
    /// The state for its footer, and whether that is made up.
    pub(super) after: Option<(State, bool)>,
    pub(super) needs_footer: bool,
    /// Why no more can be done than to put records back into their frames.
    pub(super) obstacle: Option<Unhealed>,
}

impl Case {
    /// Nothing, if the segment is sound.
    pub(super) fn examine(site: &Site, seq: Seq, previous: Option<Ended>) -> Result<Option<Self>> {
        let layout = site.layout(seq)?;
        let (is_unclosed, may_grow) = match (&site.tail, seq == *site.seqs.end()) {
            (Tail::Active { is_closed, .. }, true) => (!is_closed, false),
            // A set's mover writes over the footer of a member's last segment.
            (Tail::Sealed { state, .. }, true) => (false, state.is_some()),
            _ => (false, false),
        };
        let needs_footer = !is_unclosed && !layout.pieces.is_empty();
        let is_whole = layout.pieces.iter().all(|it| it.frame().is_some_and(|it| it.is_intact));
        let lacks_footer = needs_footer && !may_grow && layout.footer.is_none();
        if is_whole && layout.before.is_ok() && !lacks_footer && !layout.may_have_gone_on {
            return Ok(None);
        }
        let salt = layout.salt.unwrap_or_else(|| Salt(site.dir.disk.random()));
        let after = match site.stated_after(&layout)? {
            None if !site.is_active(seq) => site.invent_after(seq)?.map(|state| (state, true)),
            stated => stated.map(|state| (state, false)),
        };
        let (header, bad_parts, obstacle) = Default::default();
        let mut case = Self { layout, salt, header, bad_parts, after, needs_footer, obstacle };
        let before = case.begin(site, previous)?;
        match case.replay(site, before) {
            Ok(state) if site.is_active(seq) && case.layout.footer.is_none() => {
                case.after = case.closing_state(site, state).map(|state| (state, false));
            }
            Ok(_) => {}
            Err(obstacle) => case.obstacle = Some(obstacle),
        }
        case.clip(site.state.first, site.dropped_from(seq)?);
        case.gather_remains()?;
        case.gather_doubted(site)?;
        Ok(Some(case))
    }

    /// The state for the last segment's footer, if it is known exactly. The second copy may be
    /// absent or behind, so it serves only where a gap keeps the `replayed` state from being right.
    fn closing_state(&self, site: &Site, replayed: State) -> Option<State> {
        if self.layout.pieces.iter().all(|piece| piece.frame().is_some()) {
            return Some(replayed);
        }
        let copy = site.copy_in(self.layout.seq)?;
        (copy.place.offset >= self.layout.end?).then(|| copy.state.clone().into())
    }

    /// The state as the segment began. A lost header is made anew.
    fn begin(&mut self, site: &Site, previous: Option<Ended>) -> Result<Option<State>> {
        let (seq, layout) = (self.layout.seq, &mut self.layout);
        if let (Some(header), Ok(state)) = (layout.header, &layout.before) {
            self.header = Some((header, None));
            return Ok(Some(state.clone()));
        }
        let ended = match previous.filter(|(of, ..)| of.next() == seq) {
            _ if seq == *site.seqs.start() => None,
            Some((_, link, state)) => Some((link, state)),
            None => {
                let Layout { salt, end, footer, .. } = site.layout(seq.previous())?;
                let link = salt.zip(end).map(|(salt, end)| Link { salt, end });
                link.zip(footer.map(|(summary, _)| summary.state.into()))
            }
        };
        let link = site.previous_of(layout).or(ended.as_ref().map(|(link, _)| *link));
        let state = match (ended, &self.after) {
            (Some((_, state)), _) => Some(state),
            (None, Some((after, _))) if seq == *site.seqs.start() => {
                Some(invent_before(layout, after, false, |reach| reach.min(site.state.first)))
            }
            _ => None,
        };
        let (Some(link), Some(mut state)) = (link, state) else { return Ok(None) };
        // A roll may declare segments garbage by itself, and only the header has said so.
        state.first_segment = state.first_segment.max(site.state.first_segment.min(seq));
        let (header, blocks) = Header::encode(site.journal, seq, self.salt, link, &state.stored());
        let fits = match layout.pieces.first_mut() {
            Some(Piece::Gap(gap, _)) => {
                gap.start = header.start();
                gap.start <= gap.end
            }
            Some(Piece::Frame(first)) => first.offset == header.start(),
            None => true,
        };
        layout
            .pieces
            .retain(|it| !matches!(it, Piece::Gap(gap, _) if fits && Range::is_empty(gap)));
        self.needs_footer &= !layout.pieces.is_empty();
        self.header = fits.then_some((header, Some(blocks)));
        Ok(fits.then_some(state))
    }

    fn gather_remains(&mut self) -> Result<()> {
        let Layout { file: Some((scanner, _)), salt: Some(salt), footer, .. } = &mut self.layout
        else {
            return Ok(());
        };
        for BadPart { offsets, contents, stretches, .. } in &mut self.bad_parts {
            let start = u64::from(offsets.start) + HEADER as u64;
            // After a truncation a walk could take a dropped record for its replacement.
            let (mut at, end) = match *contents {
                Contents::Frame { records_len, .. } => (Some(start), start + records_len),
                Contents::Gap(ref lost) => {
                    ((lost.lead.is_none() && !lost.has_cut).then_some(start), offsets.end.into())
                }
            };
            for Stretch { indexes, live, remains, .. } in stretches {
                if let Some(start) = at {
                    at = gather(scanner, *salt, start..end, indexes.clone(), remains)?;
                }
                let Some((summary, index)) = footer else { continue };
                let floor = summary.floor;
                let firsts = index.marks.iter().map(|it| floor.saturating_add(it.rank()));
                let ends = firsts.clone().skip(1).chain([summary.state.next]);
                for ((mark, first), until) in index.marks.iter().zip(firsts).zip(ends) {
                    let offset = mark.offset() as u64;
                    if (start..end).contains(&offset) && first < live.end && until > live.start {
                        gather(scanner, *salt, offset..end, first..until.min(live.end), remains)?;
                    }
                }
            }
        }
        Ok(())
    }

    /// Reads the records that the first gap may have truncated, as far back as no gap hides any.
    fn gather_doubted(&mut self, site: &Site) -> Result<()> {
        let lost = self.bad_parts.iter_mut().find_map(|it| {
            if let Contents::Gap(lost) = &mut it.contents { Some(lost) } else { None }
        });
        let Some(Doubt { indexes, records, .. }) =
            lost.map(|it| &mut it.doubt).filter(|it| !it.indexes.is_empty())
        else {
            return Ok(());
        };
        let mut read = |layout: &mut Layout| {
            let mut found = Records::new();
            let count = layout.pieces.iter().take_while(|it| it.frame().is_some()).count();
            layout.each_record(..count, indexes.clone(), |index, record| {
                _ = found.insert(index, record)
            })?;
            // What it has appended takes the place of what earlier segments had, even if it is damaged.
            let replaces = |op| drops_from(op).or(Op::appended(op).map(|it| it.start));
            let kept =
                ops_of(&layout.pieces[..count]).filter_map(replaces).fold(u64::MAX, u64::min);
            records.append(&mut found);
            indexes.end = indexes.end.min(kept);
            Result::<_>::Ok(!Range::is_empty(indexes))
        };
        let mut goes_on = read(&mut self.layout)?;
        for seq in site.all().rev().filter(|&seq| seq < self.layout.seq) {
            if goes_on {
                let mut layout = site.layout(seq)?;
                goes_on = layout.pieces.iter().all(|it| it.frame().is_some()) && read(&mut layout)?;
            }
        }
        Ok(())
    }

    /// The intact records in its bad parts that the log still has.
    pub(super) fn own_records(&self) -> Records {
        let stretches = self.bad_parts.iter().flat_map(|bad_part| &bad_part.stretches);
        let own = |it: &Stretch| {
            let live = it.remains.keys().filter(|index| it.live.contains(index));
            Vec::from_iter(live.filter_map(|&index| Some((index, it.own(index)?))))
        };
        stretches.flat_map(own).collect()
    }

    /// The records that it takes, in order.
    pub(super) fn wanted(&mut self, site: &Site) -> Result<Vec<Wanted>> {
        let (own, mut all) = (self.own_records(), Vec::<Wanted>::new());
        for bad_part in &self.bad_parts {
            let Some(damage) = &bad_part.damage else { continue };
            for stretch in bad_part.stretches.iter().filter(|it| !it.live.is_empty()) {
                let has = own.range(stretch.live.clone()).map(|(&index, _)| index);
                for run in runs_without(stretch.live.clone(), has) {
                    let offset =
                        stretch.remains.get(&run.start).map_or(damage.offset(), |it| it.offset);
                    let damage = match bad_part.contents {
                        Contents::Frame { .. } => {
                            Damage::new(damage.file(), offset, damage.cause())
                        }
                        Contents::Gap(_) => damage.clone(),
                    };
                    let before = all.pop_if(|last| last.indexes.end == run.start);
                    let mut wanted = before.unwrap_or_else(|| Wanted::new(run.clone(), damage, 0));
                    (wanted.indexes.end, wanted.room) = (run.end, wanted.room + bad_part.room());
                    wanted.terms.0.extend(stretch.terms.within(run.clone()));
                    wanted.times.0.extend(stretch.times.within(run.clone()));
                    wanted
                        .remains
                        .extend(stretch.remains.range(run).map(|(&at, it)| (at, it.clone())));
                    all.push(wanted);
                }
            }
        }
        let seq = self.layout.seq;
        for Wanted { indexes, neighbours, .. } in &mut all {
            let before = indexes.start.checked_sub(1).filter(|&index| index >= site.state.first);
            for (index, is_later) in [(before, false), (Some(indexes.end), true)] {
                let Some(index) = index else { continue };
                let mut found = own.get(&index).cloned();
                if found.is_none() && index < site.dropped_from(seq)? {
                    found = self.layout.record(index)?;
                }
                let found = found
                    .map_or_else(|| site.neighbour(seq, index, is_later), |it| Ok(Some(it)))?;
                neighbours.extend(found.map(|record| (index, record)));
            }
        }
        Ok(all)
    }

    /// All its damage, apart from records that are wanted.
    pub(super) fn other_damage(&self, wanted: &[Wanted]) -> Vec<Damage> {
        let Layout { before, pieces, .. } = &self.layout;
        let mut all = Vec::from_iter(before.clone().err());
        for piece in pieces {
            let offsets = match piece {
                Piece::Gap(offsets, _) => offsets.clone(),
                Piece::Frame(frame) => frame.offset..frame.header.next(),
            };
            let bad_part = self.bad_parts.iter().find(|it| it.offsets == offsets);
            let is_named = |it: &Stretch| {
                wanted
                    .iter()
                    .any(|w| w.indexes.start < it.live.end && w.indexes.end > it.live.start)
            };
            match (piece, bad_part) {
                (_, Some(bad_part)) if bad_part.stretches.iter().any(is_named) => {}
                (_, Some(bad_part)) => all.extend(bad_part.damage.clone()),
                (Piece::Gap(_, damage), None) => all.push(damage.clone()),
                (Piece::Frame(_), None) => {}
            }
        }
        all.dedup();
        all.retain(|it| wanted.iter().all(|wanted| wanted.damage != *it));
        if all.is_empty() && wanted.is_empty() {
            all.push(self.damage_at_the_end());
        }
        all
    }

    /// For a segment that is unsound, although nothing is wrong with any of its frames.
    pub(super) fn damage_at_the_end(&self) -> Damage {
        let Layout { path, footer, end, .. } = &self.layout;
        match (end, footer) {
            (&Some(end), None) if self.needs_footer => {
                Damage::new(path, block_end(end), "the footer is missing or fails its checksum")
            }
            _ => Damage::new(path, end.unwrap_or(0).into(), "its end cannot be read"),
        }
    }
}

/// All intact records of a log that has never been truncated, and all that is wanted for it.
pub(crate) fn inventory(site: &Site) -> Result<(Records, Vec<Wanted>)> {
    let (mut intact, mut wanted) = (Records::new(), Vec::new());
    for seq in site.all() {
        site.layout(seq)?
            .each_record(.., 0..u64::MAX, |index, record| _ = intact.insert(index, record))?;
        if let Some(mut case) = Case::examine(site, seq, None)? {
            intact.extend(case.own_records());
            wanted.extend(case.wanted(site)?);
        }
    }
    Ok((intact, wanted))
}

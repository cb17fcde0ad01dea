//! Which journal a directory holds, and which of its files are needed.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::Disk;

use crate::format::header::{Header, Link};
use crate::format::name::Name;
use crate::format::set::Extent;
use crate::format::watermark::{self, Watermark};
use crate::format::{BLOCK, Found, JournalId, Seq};
use crate::recovery::{Listing, no_journal, refuse_marker};
use crate::segment::{Scanner, missing};

pub(super) const FOREIGN: &str = "it belongs to another journal";

#[derive(Debug)]
pub(crate) struct Survey {
    pub(crate) journal: JournalId,
    pub(crate) watermark: Option<Watermark>,
    pub(crate) watermark_damage: Vec<Damage>,
    /// The files that are there, each with its length and, if that is sound, its header.
    pub(super) files: Files,
    /// No segment before this is needed.
    pub(crate) first: Seq,
    pub(crate) last: Seq,
    /// How that ends, if it is a set's member's.
    pub(super) last_link: Option<Link>,
}

impl Survey {
    pub(crate) fn take(disk: &Disk, dir: &Path) -> Result<Self> {
        // The watermark comes first, so that beside a writer the files are at least as new.
        let mut found = read_watermark(disk, dir)?;
        let listing = Listing::read(disk, dir)?;
        let was_created = !listing.segments.is_empty() || !listing.reserves.is_empty();
        if found.is_none() && was_created && read_watermark(disk, dir)?.is_some() {
            return Self::take(disk, dir);
        }
        found.take_if(|(mark, _)| !was_created && mark.is_some_and(|m| m.place.segment == Seq(0)));
        let path = Name::Watermark.within(dir);
        let (mut watermark, mut watermark_damage) = match found {
            None if !was_created => return Err(no_journal(dir)),
            found => found.unwrap_or_else(|| (None, vec![missing(&path)])),
        };
        let (files, firsts) = read_headers(disk, dir, &listing.segments)?;
        let journal = elect(watermark, files.values().filter_map(|(_, header)| *header));
        if watermark.take_if(|mark| mark.journal != journal).is_some() {
            watermark_damage = vec![Damage::new(path, 0, FOREIGN)];
        }
        let first = firsts.iter().rfind(|(of, _)| *of == journal).map_or(Seq(1), |&(_, seq)| seq);
        let known = files.keys().copied().chain(watermark.map(|mark| mark.place.segment));
        let last = known.fold(first, Seq::max);
        Ok(Self { journal, watermark, watermark_damage, files, first, last, last_link: None })
    }

    /// For the segments of a set's member. Those before the first that is there may be garbage.
    pub(super) fn of_member(disk: &Disk, dir: &Path, extent: &Extent) -> Result<Self> {
        let Extent { journal, last, link, .. } = *extent;
        let mut segments = Listing::read(disk, dir)?.segments;
        segments.retain(|seq| (extent.first..=last).contains(seq));
        let (files, _) = read_headers(disk, dir, &segments)?;
        let first = segments.first().copied().unwrap_or(last.max(extent.first));
        let (watermark, watermark_damage) = Default::default();
        Ok(Self { journal, watermark, watermark_damage, files, first, last, last_link: Some(link) })
    }

    /// The header of segment `seq`, if that file is sound and is what its name says.
    pub(super) fn header(&self, seq: Seq) -> Option<Header> {
        self.files.get(&seq)?.1.filter(|header| (header.journal, header.seq) == (self.journal, seq))
    }
}

type Files = BTreeMap<Seq, (u64, Option<Header>)>;

/// Also returns, from each sound header, its journal and the first segment that it calls needed.
fn read_headers(
    disk: &Disk,
    dir: &Path,
    segments: &[Seq],
) -> Result<(Files, Vec<(JournalId, Seq)>)> {
    let (mut files, mut firsts) = (BTreeMap::new(), Vec::new());
    for &seq in segments {
        let Some(mut scanner) = Scanner::open_to_check(disk, &Name::Segment(seq).within(dir))?
        else {
            continue;
        };
        let header = match scanner.header()? {
            Found::Sound(header) => Some(header),
            Found::Flawed(flaw) => scanner.damage(0, flaw).map(|_| None)?,
        };
        if let Some(header) = header.filter(|header| header.seq == seq)
            && let Found::Sound(state) = scanner.state(&header)?
        {
            firsts.push((header.journal, state.first_segment.min(seq)));
        }
        files.insert(seq, (scanner.len(), header));
    }
    Ok((files, firsts))
}

/// The journal that most files belong to. In a tie the watermark decides, as it does for an open.
fn elect(watermark: Option<Watermark>, headers: impl Iterator<Item = Header>) -> JournalId {
    let mut votes = BTreeMap::<u128, usize>::new();
    let named = watermark.map(|mark| mark.journal);
    headers.map(|header| header.journal).chain(named).for_each(|id| {
        *votes.entry(id.0).or_default() += 1;
    });
    let votes = votes.into_iter().map(|(id, count)| (JournalId(id), count));
    votes.max_by_key(|&(id, count)| (count, Some(id) == named)).unwrap_or_default().0
}

/// The newer sound slot and the damage to either, unless the file is missing.
pub(super) fn read_watermark(
    disk: &Disk,
    dir: &Path,
) -> Result<Option<(Option<Watermark>, Vec<Damage>)>> {
    let Some(mut scanner) = Scanner::open_to_check(disk, &Name::Watermark.within(dir))? else {
        return Ok(None);
    };
    let mut bytes = scanner.read(0..watermark::LEN as u64)?.to_vec();
    // A slot that is read while it is being written looks different a moment later.
    while Watermark::parse_slots(&bytes).iter().any(Result::is_err) {
        disk.sleep(Duration::from_millis(2));
        scanner.forget();
        let again = scanner.read(0..watermark::LEN as u64)?.to_vec();
        if std::mem::replace(&mut bytes, again) == bytes {
            break;
        }
    }
    refuse_marker(dir, &bytes)?;
    let slots = [0, BLOCK as u64].into_iter().zip(Watermark::parse_slots(&bytes));
    let damage = slots.filter_map(|(offset, slot)| Some(scanner.damage(offset, slot.err()?)));
    Ok(Some((Watermark::parse(&bytes).ok(), damage.collect::<Result<_>>()?)))
}

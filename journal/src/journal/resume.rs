//! Making a new journal, or one that was judged sound, ready for writing. All of it blocks.

use std::sync::Arc;

use cairnlog_base::Result;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::{AlignedBuf, Disk, File};

use super::need::{segment_len, segment_size};
use crate::commit::{FIRST_SEGMENT, Roll, Spare, Tip, watermark};
use crate::format::header::{Header, Link, Rollover};
use crate::format::watermark::Watermark;
use crate::format::{BLOCK, JournalId, Salt, Seq};
use crate::log::{Log, State};
use crate::options::Options;
use crate::recovery::{Listing, Loaded, OpenReport};
use crate::segment::{Directory, Maker, PAST_THE_CACHE, Scanner, Segment, read_range};

/// A journal all of which is durable, and the segment that takes its next frames.
pub(super) struct Ready {
    pub(super) log: Log<Arc<Segment>>,
    pub(super) tip: Tip,
    pub(super) file: Arc<dyn File>,
    /// The part of that segment's last block that is in use.
    pub(super) before: Vec<u8>,
    pub(super) saved: Watermark,
    pub(super) report: OpenReport,
}

pub(super) fn create(dir: &Directory, options: &Options, listing: &Listing) -> Result<Ready> {
    listing.spares.iter().for_each(|&name| dir.discard(name));
    let random = || dir.disk.random();
    let journal = JournalId(u128::from(random()) << 64 | u128::from(random()));
    let saved = watermark::create(dir, journal)?;
    let state = State::created(options);
    let (header, blocks) =
        Header::encode(journal, Seq(1), Salt(random()), Link::default(), &state.stored());
    let spare = first_spare(dir, options, &state)?;
    let roll = Roll::new(spare, Rollover { footer: None, header, blocks });
    let file = roll.perform(dir, options.direct_io)?.file;
    let log = Log::new(Segment::new(dir, header, Maker::ThisWriter), header, state);
    let report = OpenReport { created: true, ..OpenReport::default() };
    Ok(Ready { log, tip: roll.tip(), file, before: Vec::new(), saved, report })
}

/// `file` is the last segment, locked for writing.
pub(super) fn resume(
    dir: &Directory,
    options: &Options,
    found: Watermark,
    listing: &Listing,
    Loaded { mut log, file: mut last, vouched, has_footer, report }: Loaded,
    mut file: Arc<dyn File>,
) -> Result<Ready> {
    // A killed writer may have renamed files without syncing. What was just read must stay so.
    dir.sync()?;
    let mut saved = Watermark { clean: false, ..watermark::settle(dir, found)? };
    // Both slots, or losing one would bring the clean flag back.
    for _ in 0..2 {
        saved = watermark::save(dir, saved.advanced())?;
    }
    // A killed process's writes may yet land in its spares.
    listing.spares.iter().for_each(|&name| dir.discard(name));

    // With no capacity, the first write rolls.
    let (header, end, mut before) = (last.header, log.active().end, Vec::new());
    let mut tip = Tip { header, end, capacity: 0, is_spoiled: report.unclean, has_footer };
    if report.unclean {
        rewrite(&dir.disk, options, &mut last.scanner, &*file, vouched, end)?;
        match first_spare(dir, options, log.state()) {
            Ok(spare) => {
                let new_segment = |header| Segment::new(dir, header, Maker::ThisWriter);
                let (rollover, _listed_as_garbage) = log.roll(Salt(dir.disk.random()), new_segment);
                let mut roll = Roll::new(spare, rollover);
                roll.seal(&*file);
                drop(file);
                (file, tip) = (roll.perform(dir, options.direct_io)?.file, roll.tip());
                log.sealed(header.seq);
            }
            Err(error) if error.is_disk_full() => {}
            Err(error) => return Err(error),
        }
    } else {
        let partial = end as usize % BLOCK;
        before = last.scanner.read(u64::from(end) - partial as u64..end.into())?.to_vec();
        // A copy of the file may have holes, which a commit must not find on a full disk.
        let capacity = last.scanner.len().min(segment_size(options, log.state()));
        let may_go_on = before.len() == partial && !(options.pad_commits && partial > 0);
        if may_go_on && file.allocate(capacity).is_ok() {
            tip.capacity = capacity;
        }
    }
    Ok(Ready { log, tip, file, before, saved, report })
}

/// A small, filled spare for the first segment of a run.
fn first_spare(dir: &Directory, options: &Options, state: &State) -> Result<Spare> {
    let least = segment_len(state, 0, BLOCK);
    let wanted = FIRST_SEGMENT.min(segment_size(options, state)).max(least);
    let mut spare = Spare::create(dir, wanted, least)?;
    while !spare.is_filled() {
        spare = spare.fill(dir, options.direct_io)?;
    }
    Ok(spare)
}

/// Writes the frames between `vouched` and `end` again, and syncs them. They may be only in a
/// cache, which after a failed sync may even count them as written.
fn rewrite(
    disk: &Disk,
    options: &Options,
    last: &mut Scanner,
    file: &dyn File,
    vouched: u32,
    end: u32,
) -> Result<()> {
    const STEP: usize = 1 << 20;
    if vouched >= end {
        return Ok(());
    }
    let path = &last.path().to_owned();
    // Where rewriting can spoil a block, one that the device already has is better left alone.
    let device = options.pad_commits.then(|| disk.open(path, PAST_THE_CACHE));
    let device = device.transpose().at("open", path)?;
    let first_block = u64::from(vouched) / BLOCK as u64 * BLOCK as u64;
    let step = if device.is_some() { BLOCK } else { STEP };
    for offset in (first_block..end.into()).step_by(step) {
        let used = offset..u64::from(end).min(offset + step as u64);
        let (frames, len) = (last.read(used.clone())?, (used.end - offset) as usize);
        let mut blocks = AlignedBuf::piece(len.next_multiple_of(BLOCK)).at("write", path)?;
        blocks.extend_from_slice(frames);
        blocks.resize(len.next_multiple_of(BLOCK));
        let on_device = device.as_ref().map(|device| read_range(&**device, path, used));
        if on_device.transpose()?.is_none_or(|held| held != blocks[..len]) {
            file.write_all_at(&blocks, offset).at("write", path)?;
        }
    }
    file.sync_data().at("sync", path)
}

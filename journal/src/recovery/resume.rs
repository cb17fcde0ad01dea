//! Making a new journal, or one that was judged sound, ready for writing.

use std::path::Path;
use std::sync::Arc;

use cairnlog_base::{IoContext, Result};
use cairnlog_disk::{AlignedBuf, Disk, File, Open};

use super::OpenReport;
use super::listing::Listing;
use super::load::Loaded;
use crate::Options;
use crate::file::{SegmentFile, read_range};
use crate::format::header::{Header, Link};
use crate::format::watermark::Watermark;
use crate::format::{BLOCK, JournalId, Salt, Seq};
use crate::log::{Identity, Log, State};
use crate::segment::{Maker, Segment};
use crate::write::{Roll, Spare, Writer, marker, space};

pub(super) fn create(
    disk: &Disk,
    dir: &Path,
    options: &Options,
) -> Result<(Log, Writer, OpenReport)> {
    let listing = Listing::read(disk, dir)?;
    space::remove_leftovers(disk, dir, &listing.spares);
    let journal = JournalId(u128::from(disk.random()) << 64 | u128::from(disk.random()));
    let watermark = marker::create(disk, dir, journal)?;
    let state = State::new(Identity {
        label: options.label.clone().unwrap_or_default(),
        commit_by: options.commit_by.unwrap_or_default(),
    });
    let salt = Salt(disk.random());
    let (header, blocks) = Header::encode(journal, Seq(1), salt, Link::default(), &state);
    let log = Log::new(Segment::new(dir, header, Maker::ThisWriter), state);
    let spare = Spare::prepare_first(disk, dir, options, &log.state)?;
    let capacity = spare.len;
    let file = Roll::first(spare, header, blocks).perform(disk, dir, options)?.file;
    let active = Active { file, before: Vec::new(), capacity, resumable: true, has_footer: false };
    let writer = start(disk, dir, &log, active, watermark, &listing)?;
    Ok((log, writer, OpenReport { created: true, ..OpenReport::default() }))
}

/// `file` is the last segment, locked for writing.
pub(super) fn resume(
    disk: &Disk,
    dir: &Path,
    options: &Options,
    watermark: Watermark,
    listing: &Listing,
    loaded: Loaded,
    file: Arc<dyn File>,
) -> Result<(Log, Writer, OpenReport)> {
    let Loaded { mut log, file: last, vouched, has_footer, report } = loaded;
    // A killed writer may have renamed files without syncing. What was just read must stay so.
    disk.sync_dir(dir).at("sync", dir)?;
    let watermark = marker::settle(disk, dir, watermark)?;
    // Both slots, or losing one would bring the clean flag back.
    let watermark = marker::save(disk, dir, Watermark { clean: false, ..watermark }.advanced())?;
    let watermark = marker::save(disk, dir, watermark.advanced())?;
    space::remove_leftovers(disk, dir, &listing.spares);

    let end = log.active.end;
    let mut active = Active { file, before: Vec::new(), capacity: 0, resumable: false, has_footer };
    if report.unclean {
        rewrite(disk, options, &last, &*active.file, vouched, end)?;
        match Spare::prepare_first(disk, dir, options, &log.state) {
            Ok(spare) => {
                let (capacity, old) = (spare.len, log.active.header().seq);
                let (mut roll, _listed_as_garbage) = Roll::plan(disk, dir, &mut log, spare);
                roll.seal(&*active.file);
                let file = roll.perform(disk, dir, options)?.file;
                log.sealed(old);
                active = Active { file, capacity, resumable: true, has_footer: false, ..active };
            }
            // With no capacity, the first write rolls.
            Err(error) if error.is_disk_full() => {}
            Err(error) => return Err(error),
        }
    } else {
        let partial = end as usize % BLOCK;
        active.before = last.read(u64::from(end) - partial as u64..end.into())?;
        active.resumable = true;
        // A copy of the file may have holes, which a commit must not find on a full disk.
        let capacity = last.len.min(space::segment_size(options, &log.state));
        let may_go_on = active.before.len() == partial && !(options.pad_commits && partial > 0);
        if may_go_on && active.file.allocate(capacity).is_ok() {
            active.capacity = capacity;
        }
    }
    let writer = start(disk, dir, &log, active, watermark, listing)?;
    Ok((log, writer, report))
}

/// The segment that takes the next frames.
struct Active {
    file: Arc<dyn File>,
    /// The part of its last block that is in use.
    before: Vec<u8>,
    capacity: u64,
    resumable: bool,
    has_footer: bool,
}

fn start(
    disk: &Disk,
    dir: &Path,
    log: &Log,
    active: Active,
    saved: Watermark,
    listing: &Listing,
) -> Result<Writer> {
    let mut writer = Writer::default();
    writer.marker.saved = saved;
    if saved.place != log.place() {
        let (next_index, cuts) = (log.state.next, log.state.cuts);
        let now = Watermark { place: log.place(), next_index, cuts, ..saved };
        writer.marker.saved = marker::save(disk, dir, now.advanced())?;
    }
    let (seq, path) = (log.active.header().seq, &log.active.segment.path);
    writer.presence.active = Some((seq, active.file.metadata().at("inspect", path)?.id()));
    writer.pipeline.enter(active.file, log.place(), active.before);
    writer.pipeline.durable_next = log.state.next;
    writer.capacity = active.capacity;
    writer.resumable = active.resumable;
    writer.footer_at = active.has_footer.then(|| log.place());
    writer.space.adopt_reserves(disk, dir, &listing.reserves);
    for &seq in listing.segments.iter().filter(|&&seq| seq < log.state.first_segment) {
        writer.space.discard(seq, None, log.place());
    }
    Ok(writer)
}

/// Writes the frames between `vouched` and `end` again, and syncs them. They may be only in a
/// cache, which after a failed sync may even count them as written.
fn rewrite(
    disk: &Disk,
    options: &Options,
    last: &SegmentFile,
    file: &dyn File,
    vouched: u32,
    end: u32,
) -> Result<()> {
    const STEP: usize = 1 << 20;
    if vouched >= end {
        return Ok(());
    }
    let path = &last.path;
    // Where rewriting can spoil a block, one that the device already has is better left alone.
    let device = options.pad_commits.then(|| disk.open(path, Open::READ.direct(true)));
    let device = device.transpose().at("open", path)?;
    let first_block = u64::from(vouched) / BLOCK as u64 * BLOCK as u64;
    let step = if device.is_some() { BLOCK } else { STEP };
    for offset in (first_block..end.into()).step_by(step) {
        let used = offset..u64::from(end).min(offset + step as u64);
        let (frames, len) = (last.read(used.clone())?, (used.end - offset) as usize);
        let mut blocks = AlignedBuf::piece(len.next_multiple_of(BLOCK)).at("write", path)?;
        blocks.extend_from_slice(&frames);
        blocks.resize(len.next_multiple_of(BLOCK));
        let on_device = device.as_ref().map(|device| read_range(&**device, path, used));
        if on_device.transpose()?.is_none_or(|held| held != blocks[..len]) {
            file.write_all_at(&blocks, offset).at("write", path)?;
        }
    }
    file.sync_data().at("sync", path)
}

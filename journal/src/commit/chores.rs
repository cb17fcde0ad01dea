//! Does what the allocator chooses. All of it blocks.

use std::io;
use std::ops::RangeInclusive;

use cairnlog_base::Result;
use cairnlog_base::internal::IoContext;
use cairnlog_disk::{Lock, Open};

use super::Spare;
use super::allocator::{Chore, Done, Garbage, RESERVE_LEN, RESERVES};
use crate::format::BLOCK;
use crate::format::name::Name;
use crate::segment::{Directory, Pins, READING};

/// An error means that the journal must stop.
pub(super) fn perform(chore: Chore, dir: &Directory, pins: &Pins, direct: bool) -> Result<Done> {
    let (made, least) = match chore {
        Chore::Retire(garbage, lengths) => return retire(garbage, lengths, dir, pins),
        Chore::Remove(spare) => {
            dir.discard(spare.name());
            return Ok(Done::Nothing);
        }
        Chore::Announce => return Ok(Done::Nothing),
        Chore::AddReserve => (new_reserve(dir).map(Done::Reserve), 0),
        Chore::Allocate { spare: None, wanted, least } => {
            (Spare::create(dir, wanted, least).map(Done::Spare), least)
        }
        Chore::Allocate { spare: Some(spare), wanted, least } => {
            (spare.grow(dir, wanted, least).map(Done::Spare), least)
        }
        Chore::Fill(spare) => (spare.fill(dir, direct).map(Done::Spare), u64::MAX),
    };
    Ok(made.unwrap_or_else(|cause| {
        tracing::warn!("{cause}");
        Done::NoFile { cause, least }
    }))
}

fn new_reserve(dir: &Directory) -> Result<Spare> {
    let name = Name::Reserve(dir.disk.random());
    let (path, reserve) =
        (dir.path_of(name), Spare::found(name, 0).grow(dir, RESERVE_LEN, RESERVE_LEN)?);
    // Or a power cut could give its space to others.
    let synced =
        dir.disk.open(&path, Open::WRITE).and_then(|file| file.sync_data()).at("sync", &path);
    synced.inspect_err(|_| dir.discard(name)).map(|()| reserve)
}

/// Takes on the reserves of an earlier run, and makes up the number if there is room.
pub(crate) fn adopt_reserves(dir: &Directory, names: &[Name]) -> Vec<Spare> {
    let mut reserves = Vec::new();
    for &name in names {
        // A second name would mean that some other file shares its contents.
        let own = dir.disk.open(&dir.path_of(name), Open::WRITE).and_then(|file| {
            let found = file.metadata()?;
            let own = found.links == 1 && found.len == RESERVE_LEN;
            if own { file.allocate(RESERVE_LEN).map(|()| true) } else { Ok(false) }
        });
        match own {
            Ok(true) if reserves.len() < RESERVES => {
                reserves.push(Spare::found(name, RESERVE_LEN));
            }
            _ => dir.discard(name),
        }
    }
    reserves.extend((reserves.len()..RESERVES).map_while(|_| new_reserve(dir).ok()));
    reserves
}

/// Removes a segment, or recycles it if its length is among `lengths`.
fn retire(
    garbage: Garbage,
    lengths: Option<RangeInclusive<u64>>,
    dir: &Directory,
    pins: &Pins,
) -> Result<Done> {
    garbage.segment.iter().for_each(|segment| segment.close());
    let name = Name::Segment(garbage.seq);
    let take_away = |dir: &Directory| {
        let is_unmapped = || garbage.segment.as_ref().is_some_and(|it| it.claim_for_reuse());
        // Whatever keeps a file from being recycled does not keep it from being removed.
        if let Some(lengths) = lengths.filter(|_| is_unmapped())
            && let Ok(Some(recycled)) = rename_to_spare(dir, name, lengths)
        {
            return Ok(recycled);
        }
        match dir.disk.remove_file(&dir.path_of(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Gone::Removed),
            removed => removed.map(|()| Gone::Removed).at("remove", &dir.path_of(name)),
        }
    };
    let gone = dir.entered().and_then(|dir| {
        let gone = pins.unless_pinned(garbage.seq, || take_away(&dir))?;
        Ok(gone.map(|gone| (gone, dir)))
    });
    match gone {
        Ok(Some((Gone::Removed, _))) => Ok(Done::Freed),
        Ok(Some((Gone::Renamed(spare), dir))) => dir.sync().map(|()| Done::Recycled(spare)),
        Ok(None) => Ok(Done::Stuck(garbage)),
        Err(error) => {
            tracing::warn!("{error}; it will be tried again");
            Ok(Done::Stuck(garbage))
        }
    }
}

enum Gone {
    Removed,
    /// It may be written again once the directory is synced.
    Renamed(Spare),
}

/// Turns a segment that has no maps into a spare, unless someone is still reading it.
fn rename_to_spare(
    dir: &Directory,
    name: Name,
    lengths: RangeInclusive<u64>,
) -> io::Result<Option<Gone>> {
    let path = dir.path_of(name);
    let file = dir.disk.open(&path, Open::WRITE)?;
    let found = file.metadata()?;
    let suits = lengths.contains(&found.len) && found.len.is_multiple_of(BLOCK as u64);
    if !suits || found.links > 1 || !file.try_lock(READING, Lock::Exclusive)? {
        return Ok(None);
    }
    // A copy of the store may have holes.
    file.allocate(found.len)?;
    let spare = Spare::recycled(Name::Spare(dir.disk.random()), found.len);
    dir.disk.rename(&path, &dir.path_of(spare.name()))?;
    // A child between fork and exec would keep the lock from the segment's future readers.
    if file.unlock(READING).is_err() {
        dir.discard(spare.name());
        return Ok(Some(Gone::Removed));
    }
    Ok(Some(Gone::Renamed(spare)))
}

//! A member's directory, which is made only when it is needed. All calls on it block.

use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;

use cairnlog_base::internal::{DamageExt, IoContext, LockFile, PINS};
use cairnlog_base::{Damage, Error, ErrorKind, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lock, Open};

use super::member::Basis;
use crate::format::header::Header;
use crate::format::marker::Marker;
use crate::format::name::Name;
use crate::format::set::{MemberId, Sequence, SetId};
use crate::format::watermark;
use crate::format::watermark::Watermark;
use crate::format::{Flaw, JournalId, Seq};
use crate::log::Log;
use crate::recovery;
use crate::recovery::{Listing, MEMBERS};
use crate::segment::{
    Directory, Maker, Pins, Segment, missing, open_if_present, read_range, retry_briefly,
};

/// The directory within a member's that holds its segments and its marker.
pub(super) const JOURNAL: &str = "journal";
/// Each member has this many bytes of the set's lock file, in the lower half of its pins.
const PINS_EACH: u64 = 1 << 32;

#[derive(Clone, Debug)]
pub(super) struct Home {
    pub(super) journal: Directory,
    set: SetId,
    member: MemberId,
}

/// What stands in the watermark's place.
#[derive(Clone, Copy, Debug)]
pub(super) enum Sign {
    Nothing,
    Marker(Marker),
    /// That of a lone journal.
    Watermark(Watermark),
    Unreadable,
}

impl Home {
    /// The steps that make one. Each is cheaper for being taken in many homes before the next is.
    pub(super) const STEPS: [fn(&Self, &Marker) -> Result<()>; 3] =
        [Self::draft_marker, Self::publish_marker, |it, _| it.journal.sync()];

    pub(super) fn new(set_dir: &Directory, set: SetId, member: MemberId, name: &str) -> Self {
        let path = set_dir.path.join(MEMBERS).join(name).join(JOURNAL);
        Self { journal: Directory { disk: set_dir.disk.clone(), path }, set, member }
    }

    fn disk(&self) -> &Disk {
        &self.journal.disk
    }

    pub(super) fn root(&self) -> &Path {
        self.journal.path.parent().expect("it was joined")
    }

    /// The directory that holds all homes.
    pub(super) fn parent(&self) -> &Path {
        self.root().parent().expect("it was joined")
    }

    pub(super) fn sync(&self, dir: &Path) -> Result<()> {
        self.disk().sync_dir(dir).at("sync", dir)
    }

    pub(super) fn marker(&self, journal: JournalId, sequence: Sequence) -> Marker {
        Marker { set: self.set, member: self.member, journal, sequence, ..Marker::default() }
    }

    pub(super) fn sign(&self) -> Result<Sign> {
        let path = self.journal.path_of(Name::Watermark);
        let Some(file) = open_if_present(self.disk(), &path, Open::READ)? else {
            return Ok(Sign::Nothing);
        };
        let bytes = read_range(&*file, &path, 0..watermark::LEN as u64)?;
        Ok(match (Marker::parse(&bytes), Watermark::parse(&bytes)) {
            (Some(marker), _) => Sign::Marker(marker),
            (_, Ok(watermark)) => Sign::Watermark(watermark),
            (_, Err(newer @ Flaw::Newer(_))) if !Marker::was_begun(&bytes) => {
                return Err(newer.into_error(&path, 0, None));
            }
            _ => Sign::Unreadable,
        })
    }

    fn foreign(&self, what: &str) -> Error {
        Error::new(ErrorKind::WrongLabel, format!("{} {what}: move it away", self.root().display()))
    }

    /// Fails unless the directory is this member's, whose `latest` change is given, or is not made
    /// yet and is not `needed`. Says whether it is made.
    pub(super) fn check(&self, latest: impl Fn() -> Sequence, needed: bool) -> Result<bool> {
        let (path, mut sign) = (self.journal.path_of(Name::Watermark), self.sign()?);
        if matches!(sign, Sign::Nothing) {
            if !needed && self.holds_nothing()? {
                return Ok(false);
            }
            // It may have been made between the two looks.
            sign = self.sign()?;
        }
        match sign {
            Sign::Nothing => Err(missing(&path).into()),
            Sign::Unreadable => Err(Damage::new(path, 0, "the marker fails its checksum").into()),
            Sign::Watermark(_) => {
                Err(self.foreign("is a lone store, which the set has not adopted"))
            }
            Sign::Marker(found) if found.set != self.set => {
                Err(self.foreign("belongs to another set"))
            }
            Sign::Marker(found) if found.member != self.member => {
                Err(self.foreign("belongs to another member, or to one that was removed"))
            }
            Sign::Marker(found) if found.sequence > latest() => {
                Err(self.foreign("is from a later time than the rest of the set"))
            }
            Sign::Marker(_) => Ok(true),
        }
    }

    /// Fails unless a new member can have the name.
    pub(super) fn check_vacant(&self) -> Result<()> {
        match self.check(Sequence::default, false) {
            Err(error) if error.damage().is_some() => Err(self.foreign("holds files of no member")),
            checked => checked.map(drop),
        }
    }

    /// Whether there is no more than an unfinished making leaves.
    fn holds_nothing(&self) -> Result<bool> {
        let is_unfinished = |name: &OsString| matches!(Name::parse(name), Some(Name::Spare(_)));
        Ok(!self.holds_more_than_a_journal()?
            && self.names_in(&self.journal.path)?.iter().all(is_unfinished))
    }

    pub(super) fn holds_more_than_a_journal(&self) -> Result<bool> {
        Ok(self.names_in(self.root())?.iter().any(|name| name != JOURNAL))
    }

    fn names_in(&self, dir: &Path) -> Result<Vec<OsString>> {
        match self.disk().list(dir) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
            listed => Ok(listed.at("list", dir)?.into_iter().map(|entry| entry.name).collect()),
        }
    }

    /// Sees to it that it is there, durably, for a member whose `latest` change is given.
    pub(super) fn make(&self, journal: JournalId, latest: impl Fn() -> Sequence) -> Result<()> {
        match self.check(latest, false)? {
            // A killed process may have left the marker's name unsynced.
            true => self.journal.sync(),
            false => self.mark(&self.marker(journal, Sequence::default())),
        }
    }

    /// Puts `marker` in place, durably, whatever is there.
    pub(super) fn mark(&self, marker: &Marker) -> Result<()> {
        Self::STEPS.iter().try_for_each(|step| step(self, marker))
    }

    pub(super) fn create_dir(&self, dir: &Path) -> Result<()> {
        match self.disk().create_dir(dir) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            created => created.at("create", dir),
        }
    }

    fn draft_marker(&self, marker: &Marker) -> Result<()> {
        [self.root(), &self.journal.path].into_iter().try_for_each(|dir| self.create_dir(dir))?;
        let path = self.draft_of(marker);
        let file = self.disk().open(&path, Open::CREATE).at("create", &path)?;
        file.write_all_at(&marker.encode().repeat(2), 0).at("write", &path)
    }

    fn publish_marker(&self, marker: &Marker) -> Result<()> {
        self.sync(self.parent())?;
        self.sync(self.root())?;
        let (from, to) = (self.draft_of(marker), self.journal.path_of(Name::Watermark));
        self.disk().open(&from, Open::WRITE).and_then(|file| file.sync_data()).at("sync", &from)?;
        self.disk().rename(&from, &to).at("rename", &from)
    }

    /// The mover and a first snapshot may make the home at once, and only the mover has changes.
    fn draft_of(&self, marker: &Marker) -> PathBuf {
        self.journal.path_of(Name::Spare(u64::from(marker.sequence != Sequence::default())))
    }

    /// Notes how far the directory has come. It need not be durable, and so costs no sync.
    pub(super) fn advance(&self, marker: &Marker) -> Result<()> {
        let path = self.journal.path_of(Name::Watermark);
        let file = self.disk().open(&path, Open::WRITE).at("open", &path)?;
        file.write_all_at(&marker.encode(), Marker::CHANGING_SLOT).at("write", &path)
    }

    pub(super) fn segment(&self, header: Header) -> Arc<Segment> {
        Segment::new(&self.journal, header, Maker::Mover)
    }

    /// The segments of `basis` from `oldest` on that hold any of the records `wanted`, before an
    /// active part. Also returns what is wrong with their footers.
    pub(super) fn load(
        &self,
        basis: &Basis,
        wanted: Range<u64>,
        oldest: Seq,
        placeholder: &Arc<Segment>,
    ) -> Result<(Log<Arc<Segment>>, Vec<Damage>)> {
        let (mut log, mut harmless) = (basis.log(placeholder), Vec::new());
        loop {
            let lacking = wanted.start..log.oldest().indexes.start.min(wanted.end);
            if lacking.is_empty() || log.oldest().header.seq <= oldest.max(basis.extent.first) {
                return Ok((log, harmless));
            }
            let footer = recovery::prepend(&self.journal, &mut log, |header| self.segment(header));
            let footer = footer.map_err(|error| match error.damage() {
                Some(damage) if damage.indexes().is_none() => {
                    damage.clone().affecting(lacking).into()
                }
                _ => error,
            })?;
            // A move that was cut short has written over the last footer.
            harmless.extend(footer.filter(|_| log.oldest().header.seq < basis.extent.last));
        }
    }

    /// The same, where they must hold all of those records.
    pub(super) fn load_all(
        &self,
        basis: &Basis,
        wanted: Range<u64>,
        placeholder: &Arc<Segment>,
    ) -> Result<(Log<Arc<Segment>>, Vec<Damage>)> {
        let (log, harmless) = self.load(basis, wanted.clone(), Seq(0), placeholder)?;
        let lacking = wanted.start..log.oldest().indexes.start.min(wanted.end);
        if lacking.is_empty() {
            return Ok((log, harmless));
        }
        Err(Damage::new(&self.journal.path, 0, "the log's first records are missing")
            .affecting(lacking)
            .into())
    }

    /// Members that share bytes only keep each other's files a little longer.
    fn pin_bytes(&self) -> Range<u64> {
        let start = self.member.0 % (PINS / 2 / PINS_EACH) * PINS_EACH;
        start..start + PINS_EACH
    }

    /// Its share of the set's lock `file`.
    pub(super) fn pins(&self, file: Option<&Arc<LockFile>>) -> Pins {
        Pins::within(file.cloned(), self.pin_bytes())
    }

    /// For a reader: pins all its segments, in the set's lock file.
    pub(super) fn pin_all(&self, file: Option<&Arc<LockFile>>) -> Result<Pins> {
        if let Some(file) = file
            && !retry_briefly(self.disk(), || file.try_pin_all(self.pin_bytes()))?
        {
            let message = format!(
                "another process is removing or repairing files in {}",
                self.root().display()
            );
            return Err(Error::new(ErrorKind::Locked, message));
        }
        Ok(self.pins(file))
    }

    /// For a reader that has pinned all that it could: whether the writer is removing one now.
    pub(super) fn is_losing_a_segment(&self, file: Option<&Arc<LockFile>>) -> Result<bool> {
        file.map_or(Ok(false), |file| Ok(!file.try_lock(self.pin_bytes(), Lock::Shared)?))
    }

    /// Removes the segments that `is_garbage` picks, without a sync. Says whether none of them was
    /// pinned.
    pub(super) fn remove_segments(
        &self,
        file: Option<&Arc<LockFile>>,
        is_garbage: impl Fn(Seq) -> bool,
    ) -> Result<bool> {
        let (pins, mut all_went) = (self.pins(file), true);
        let segments = Listing::read(self.disk(), &self.journal.path)?.segments;
        for seq in segments.into_iter().filter(|&seq| is_garbage(seq)) {
            let path = self.journal.path_of(Name::Segment(seq));
            let remove = || self.disk().remove_file(&path).at("remove", &path);
            all_went &= if file.is_some() {
                pins.unless_pinned(seq, remove)?.is_some()
            } else {
                remove().map(|()| true)?
            };
        }
        Ok(all_went)
    }

    /// Removes it with all that it holds, durably.
    pub(super) fn remove(&self) -> Result<()> {
        match self.disk().remove_tree(self.root()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.at("remove", self.root())?,
        }
        self.sync(self.parent())
    }
}

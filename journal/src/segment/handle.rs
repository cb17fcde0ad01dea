//! A segment as readers see it: opened and mapped on first use, and closed when the budget asks.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use cairnlog_base::Result;
use cairnlog_base::internal::{ErrorExt, IoContext, lock};
use cairnlog_disk::{Disk, File, Lock, Mapping, Open};
use zerocopy::{FromBytes, IntoBytes};

use super::{Directory, READING, Scanner, SegmentFile, missing, open_if_present, read_range};
use crate::budget::{Holder, Resource};
use crate::format::Found;
use crate::format::footer::{Index, TermRun, TimesHead};
use crate::format::header::Header;
use crate::format::mark::Mark;
use crate::format::name::Name;
use crate::format::time::{TimeIndex, TimeMark};
use crate::options::Options;

#[derive(Debug)]
pub(crate) struct Segment {
    pub(crate) header: Header,
    pub(crate) path: PathBuf,
    maker: Maker,
    held: Mutex<Held>,
    terms: Mutex<Option<Arc<[TermRun]>>>,
    /// Each map has a clone. Absent once the file may be reused, and so must not be mapped.
    maps: Mutex<Option<Arc<()>>>,
    used: AtomicBool,
}

/// Who made a segment, which decides whether it can be mapped and reused.
///
/// Records borrow from maps, so a mapped file must never be written again. No lock can see to
/// that: overlayfs drops a lock that only a map holds. So a writer reuses only the segments that
/// it made itself, whose maps it can count, and nobody else maps those while it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Maker {
    /// The journal that has this value.
    ThisWriter,
    /// A writer that has ended.
    PastWriter,
    /// Another journal, which may still be open.
    OtherWriter,
    /// A set's mover. It never changes a frame or reuses a file, but it writes over footers.
    Mover,
}

#[derive(Debug, Default)]
struct Held {
    file: Option<Arc<dyn File>>,
    sealed: Option<Arc<Sealed>>,
}

/// A sealed segment, ready for reading.
#[derive(Debug)]
pub(crate) struct Sealed {
    pub(crate) map: Option<Map>,
    marks: Bytes,
    time_marks: Bytes,
    steps: Bytes,
}

#[derive(Debug)]
pub(crate) struct Map {
    /// The file up to the end of its footer. Slices of it keep the map alive.
    pub(crate) bytes: Bytes,
    mapping: Arc<dyn Mapping>,
}

struct Owner {
    mapping: Arc<dyn Mapping>,
    _counted: Arc<()>,
}

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        self.mapping.bytes()
    }
}

impl Map {
    fn new(scanner: &Scanner, len: u64, counted: Arc<()>) -> Result<Self> {
        let mapping = Arc::<dyn Mapping>::from(scanner.file().map(len).at("map", scanner.path())?);
        let owner = Owner { mapping: Arc::clone(&mapping), _counted: counted };
        Ok(Self { bytes: Bytes::from_owner(owner), mapping })
    }

    pub(crate) fn populate(&self, range: Range<usize>, path: &Path) -> Result<()> {
        self.mapping.populate(range).at("read", path)
    }
}

impl Sealed {
    pub(crate) fn marks(&self) -> &[Mark] {
        <[Mark]>::ref_from_bytes(&self.marks).unwrap_or_default()
    }

    pub(crate) fn times(&self) -> TimeIndex<'_> {
        let marks = <[TimeMark]>::ref_from_bytes(&self.time_marks).unwrap_or_default();
        TimeIndex { marks, steps: &self.steps }
    }

    /// Maps the file if it is given the token that counts its maps, and its footer if that stays.
    fn load(
        file: &mut SegmentFile,
        (end, is_dated): (u32, bool),
        counted: Option<Arc<()>>,
        footer_stays: bool,
        rebuild: impl FnOnce(&mut SegmentFile) -> Result<Index>,
    ) -> Result<Self> {
        let head = file.scanner.footer_head(file.header.link(end))?.sound();
        let times = head.filter(|_| is_dated).map(|head| file.scanner.times_head(&head));
        let times = times.transpose()?.and_then(Found::sound);
        let head = head.filter(|_| times.is_some() == is_dated);
        let range = head.map(|head| {
            head.marks_range().start..times.map_or(head.marks_range(), |it| it.range(&head)).end
        });
        // A file that was cut short still serves the records that it has.
        let footer_end = range.clone().filter(|_| footer_stays).map(|range| range.end);
        let len = footer_end.unwrap_or(file.scanner.len().min(end.into()));
        let map = match counted.map(|counted| Map::new(&file.scanner, len, counted)).transpose() {
            // Out of address space or of maps. Copies need little of either.
            Err(error) if error.shortage().is_some() => None,
            map => map?,
        };
        if let Some((head, range)) = head.zip(range) {
            let (start, marks_len) = (range.start, (head.marks_range().end - range.start) as usize);
            let bytes = match map.as_ref().filter(|_| footer_stays) {
                Some(map) => {
                    let range = range.start as usize..range.end as usize;
                    map.populate(range.clone(), file.path())?;
                    map.bytes.slice(range)
                }
                None => read_range(&**file.scanner.file(), file.path(), range)?.into(),
            };
            let parse_times = |times: TimesHead| {
                times.parse_index(bytes.get((times.range(&head).start - start) as usize..)?).ok()
            };
            if let Some(marks) = bytes.get(..marks_len).filter(|it| head.parse_marks(it).is_ok())
                && let Some(times) = times.map_or(Some(TimeIndex::default()), parse_times)
            {
                let [marks, time_marks, steps] =
                    [marks, times.marks.as_bytes(), times.steps].map(|it| bytes.slice_ref(it));
                return Ok(Self { map, marks, time_marks, steps });
            }
        }
        let index = rebuild(file)?;
        let [marks, time_marks, steps] =
            [index.marks.as_bytes(), index.time_marks.as_bytes(), &index.steps]
                .map(Bytes::copy_from_slice);
        Ok(Self { map, marks, time_marks, steps })
    }
}

impl Segment {
    pub(crate) fn new(dir: &Directory, header: Header, maker: Maker) -> Arc<Self> {
        let path = dir.path_of(Name::Segment(header.seq));
        let maps = Mutex::new((maker != Maker::OtherWriter).then(Arc::default));
        let (held, terms, used) = Default::default();
        Arc::new(Self { header, path, maker, held, terms, maps, used })
    }

    /// Whether the file can be written again, as no map of it exists anywhere. If so, none will.
    pub(crate) fn claim_for_reuse(&self) -> bool {
        let mut maps = lock(&self.maps);
        maps.take_if(|counted| self.maker == Maker::ThisWriter && Arc::strong_count(counted) == 1);
        self.maker == Maker::ThisWriter && maps.is_none()
    }

    /// Opens the file under a lock that keeps it from being recycled.
    pub(crate) fn open(&self, disk: &Disk, how: Open) -> Result<Arc<dyn File>> {
        let path = &self.path;
        let file = open_if_present(disk, path, how)?.ok_or_else(|| missing(path))?;
        let locked = file.try_lock(READING, Lock::Shared).at("lock", path)?;
        // It may have been recycled between the open and the lock. Its name never comes back.
        let named = match disk.metadata(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => false,
            found => found.at("inspect", path).map(|_| true)?,
        };
        if locked && named { Ok(file) } else { Err(missing(path).into()) }
    }

    /// The same, for reading its frames or its footer.
    pub(crate) fn scan(&self, disk: &Disk, how: Open) -> Result<SegmentFile> {
        let scanner = Scanner::new(self.open(disk, how)?, &self.path)?;
        Ok(SegmentFile { header: self.header, scanner })
    }

    /// A descriptor for reading, kept for next time.
    pub(crate) fn file(self: &Arc<Self>, disk: &Disk, options: &Options) -> Result<Arc<dyn File>> {
        self.used.store(true, Relaxed);
        if let Some(file) = &lock(&self.held).file {
            return Ok(Arc::clone(file));
        }
        let file = self.open(disk, Open::READ)?;
        lock(&self.held).file = Some(Arc::clone(&file));
        options.budget.admit(Resource::Descriptor, Arc::<Self>::downgrade(self));
        Ok(file)
    }

    /// The marks and the map of the segment, which is sealed with its frames ending at `end`,
    /// and its times if it `is_dated`. `rebuild` gives both if the footer is damaged.
    pub(crate) fn sealed(
        self: &Arc<Self>,
        disk: &Disk,
        options: &Options,
        (end, is_dated): (u32, bool),
        rebuild: impl FnOnce(&mut SegmentFile) -> Result<Index>,
    ) -> Result<Arc<Sealed>> {
        self.used.store(true, Relaxed);
        if let Some(sealed) = &lock(&self.held).sealed {
            return Ok(Arc::clone(sealed));
        }
        let mut file = self.scan(disk, Open::READ)?;
        let counted = lock(&self.maps).clone().filter(|_| options.mmap);
        let sealed = Arc::new(Sealed::load(
            &mut file,
            (end, is_dated),
            counted,
            self.maker != Maker::Mover,
            rebuild,
        )?);
        // A map needs no descriptor. Without one, the marks in memory go with the descriptor.
        let file = sealed.map.is_none().then(|| Arc::clone(file.scanner.file()));
        let resource = if file.is_some() { Resource::Descriptor } else { Resource::Map };
        *lock(&self.held) = Held { file, sealed: Some(Arc::clone(&sealed)) };
        options.budget.admit(resource, Arc::<Self>::downgrade(self));
        Ok(sealed)
    }

    /// The terms of the segment, which `read` gives unless they were kept from last time.
    pub(crate) fn terms(
        self: &Arc<Self>,
        options: &Options,
        read: impl FnOnce() -> Result<Vec<TermRun>>,
    ) -> Result<Arc<[TermRun]>> {
        if let Some(terms) = &*lock(&self.terms) {
            return Ok(Arc::clone(terms));
        }
        let terms = Arc::<[TermRun]>::from(read()?);
        *lock(&self.terms) = Some(Arc::clone(&terms));
        options.budget.admit(Resource::Terms, Arc::<Self>::downgrade(self));
        Ok(terms)
    }

    /// Gives back all that it has kept.
    pub(crate) fn close(&self) {
        let all = [Resource::Descriptor, Resource::Map, Resource::Terms];
        all.into_iter().for_each(|resource| self.give_back(resource));
    }
}

impl Holder for Segment {
    fn take_used(&self) -> bool {
        self.used.swap(false, Relaxed)
    }

    fn give_back(&self, resource: Resource) {
        if resource == Resource::Terms {
            return drop(lock(&self.terms).take());
        }
        let mut held = lock(&self.held);
        let mapped = held.sealed.as_ref().is_some_and(|sealed| sealed.map.is_some());
        if mapped == (resource == Resource::Map) {
            let released = std::mem::take(&mut *held);
            drop(held);
            drop(released);
        }
    }
}

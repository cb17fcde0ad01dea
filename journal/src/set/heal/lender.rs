//! Answers questions from the files of a journal or a set, open or not, and sound or not.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use cairnlog_base::internal::LockFile;
use cairnlog_base::{Error, ErrorKind, Progress, Result};
use cairnlog_disk::internal::DiskExt;
use cairnlog_disk::{Disk, Lane};

use super::records_of;
use crate::check::{Checked, Holding, SHARED, check_live};
use crate::heal::{Answer, Answering, Closing, Lent, PAGE, Question, Reply, Source};
use crate::journal::Journal;
use crate::log::{Entry, Visibility};
use crate::options::{Options, OptionsExt};
use crate::recovery::{enter, pin_all};
use crate::repair::Copier;
use crate::segment::Directory;
use crate::set::home::JOURNAL;
use crate::set::{JournalSet, SetCheck, open};

/// How many unreadable records one answer reports, since each is tried.
const MOST_TRIED: u64 = 4096;

/// It changes no file. It reads as a read-only open does, and where that fails, as a check does.
#[derive(Debug)]
pub struct Lender {
    /// That of a store or a set, until the first question has shown which. Then it is that of the
    /// set or of the store's journal.
    dir: PathBuf,
    is_set: Option<bool>,
    /// The member that it lends from, whichever is asked for.
    member: Option<String>,
    options: Options,
    set: Option<JournalSet>,
    check: Option<SetCheck>,
    /// The log that was last asked for.
    log: Option<(String, Shelf)>,
}

#[derive(Clone, Debug)]
enum Shelf {
    Open(Journal),
    /// The pins keep what the check has found as it is.
    Checked(Arc<(Checked, Directory, Option<LockFile>)>),
    Nothing,
}

impl Lender {
    /// `dir` is a store's or a set's.
    pub fn new(dir: PathBuf, member: Option<String>, options: Options) -> Self {
        let options = options.read_only(true);
        Self { dir, is_set: None, member, options, set: None, check: None, log: None }
    }

    async fn is_set(&mut self, disk: &Disk) -> Result<bool> {
        if self.is_set.is_none() {
            let (on, dir) = (disk.clone(), self.dir.clone());
            let is_set = disk.run(Lane::Scan, move || open::is_set(&on, &dir)).await?;
            self.dir.extend((!is_set).then_some(JOURNAL));
            self.is_set = Some(is_set);
        }
        Ok(self.is_set == Some(true))
    }

    async fn answer(&mut self, Question { member, indexes, .. }: Question) -> Result<Answer> {
        let name = self.member.clone().unwrap_or(member);
        let disk = self.options.open_disk()?.near(&self.dir).await;
        let is_set = self.is_set(&disk).await?;
        let shelf = match self.log.take_if(|(of, _)| *of == name || !is_set) {
            Some((_, shelf)) => shelf,
            None if is_set => self.open_member(&disk, &name).await?,
            None => self.open_lone(&disk).await?,
        };
        if let Some((_, Shelf::Open(earlier))) = self.log.replace((name.clone(), shelf.clone())) {
            _ = earlier.close().await;
        }
        let check = self.check.clone();
        let read = move || match shelf {
            Shelf::Open(journal) => from_journal(&journal, indexes),
            Shelf::Checked(it) => {
                from_check(&it.0, &it.1, check.as_ref().map(|it| (it, &*name)), indexes)
            }
            Shelf::Nothing => Ok(Answer {
                label: Some(String::new()),
                reply: Reply::Absent { until: indexes.end, base: None },
            }),
        };
        disk.run(Lane::Scan, read).await
    }

    async fn open_lone(&self, disk: &Disk) -> Result<Shelf> {
        match Journal::open(&self.dir, self.options.clone()).await {
            Err(error) if is_damage(&error) => {}
            opened => return opened.map(Shelf::Open),
        }
        let (on, path) = (disk.clone(), self.dir.clone());
        let pin = move || enter(&on, &path).and_then(|dir| Ok((pin_all(&dir.disk, &path)?, dir)));
        let (pins, dir) = disk.run(Lane::Scan, pin).await?;
        let checked = check_live(disk, &self.dir, &self.options, &Progress::default()).await?;
        Ok(Shelf::Checked((checked, dir, pins).into()))
    }

    async fn open_member(&mut self, disk: &Disk, name: &str) -> Result<Shelf> {
        if name.is_empty() {
            let message = format!("{} is a set, and no member was named", self.dir.display());
            return Err(Error::new(ErrorKind::InvalidInput, message));
        }
        let opened = async {
            let set = match &mut self.set {
                Some(set) => set.refresh().await.map(|()| &*set)?,
                none => none.insert(JournalSet::open(&self.dir, self.options.clone()).await?),
            };
            set.journal(name, self.options.clone()).await
        };
        match opened.await {
            Err(error) if is_damage(&error) => {}
            Err(error) if error.kind() == ErrorKind::NotFound && self.set.is_some() => {
                return Ok(Shelf::Nothing);
            }
            opened => return opened.map(Shelf::Open),
        }
        let (on, path) = (disk.clone(), self.dir.clone());
        let check = match &mut self.check {
            Some(check) => check,
            none => {
                let entered = disk.run(Lane::Scan, move || SetCheck::enter(&on, &path)).await?;
                none.insert(
                    SetCheck::begin(&entered, &self.dir, &self.options, None, &Progress::default())
                        .await?,
                )
            }
        };
        let (checked, dir) = match check.member(name).await {
            // Its very name may be among what is lost.
            Err(error) if error.kind() == ErrorKind::NotFound => {
                let damage =
                    cairnlog_base::internal::DamageExt::new(&self.dir, 0, "the member is lost");
                (
                    Checked::missing(damage, &self.dir, &self.options),
                    Directory { disk: disk.clone(), path: self.dir.clone() },
                )
            }
            checked => (checked?, check.journal_of(name)?),
        };
        Ok(Shelf::Checked((checked, dir, None).into()))
    }
}

impl Source for Lender {
    fn ask(&mut self, question: Question) -> Answering<'_> {
        Box::pin(self.answer(question))
    }

    fn close(&mut self) -> Closing<'_> {
        Box::pin(async {
            if let Some((_, Shelf::Open(journal))) = self.log.take() {
                _ = journal.close().await;
            }
            if let Some(set) = self.set.take() {
                _ = set.close().await;
            }
        })
    }
}

fn is_damage(error: &Error) -> bool {
    const EIO: i32 = 5;
    error.kind() == ErrorKind::Damaged || error.raw_os_error() == Some(EIO)
}

/// Blocks.
fn from_journal(journal: &Journal, Range { start, end }: Range<u64>) -> Result<Answer> {
    let (journal, label) =
        (journal.showing(Visibility::Committed), Some(journal.label().to_owned()));
    if journal.indexes().end < end {
        // It goes on with what it has, if what the writer has added cannot be read.
        journal
            .refresh_blocking()
            .or_else(|error| if is_damage(&error) { Ok(()) } else { Err(error) })?;
    }
    let held = journal.indexes();
    let (mut records, mut bytes, until) = (Vec::new(), 0, end.min(held.end));
    let reply = if start < held.start {
        Reply::Absent { until: end.min(held.start), base: journal.base() }
    } else if start >= until {
        Reply::Absent { until: end, base: None }
    } else {
        for record in journal.reader(start..until) {
            let record = match record {
                Ok(record) => Lent::from(record),
                Err(error) if records.is_empty() && !is_damage(&error) => return Err(error),
                Err(_) => break,
            };
            bytes += record.stored_len();
            if bytes > PAGE && !records.is_empty() {
                break;
            }
            records.push(record);
        }
        let mut later = start + 1..until.min(start.saturating_add(MOST_TRIED));
        match records.is_empty() {
            true => Reply::Damaged {
                until: later
                    .clone()
                    .find(|&index| journal.get(index).is_ok())
                    .or(later.next_back().map(|it| it + 1))
                    .unwrap_or(start + 1),
            },
            false => Reply::Have(records),
        }
    };
    Ok(Answer { label, reply })
}

/// `member` is present if `checked` is of one. Blocks.
fn from_check(
    checked: &Checked,
    dir: &Directory,
    member: Option<(&SetCheck, &str)>,
    indexes: Range<u64>,
) -> Result<Answer> {
    let label = Some(checked.last_state().named.identity.label.clone());
    let (run, origin) = match checked.holding(indexes.clone()) {
        Holding::Intact(run, origin) => (run, origin),
        Holding::Absent { until, base } => {
            return Ok(Answer { label, reply: Reply::Absent { until, base } });
        }
        Holding::Damaged { until } => return Ok(Answer { label, reply: Reply::Damaged { until } }),
    };
    let (mut records, mut bytes) = (Vec::new(), 0);
    if origin.seq == SHARED {
        let change = member.and_then(|(check, name)| check.change(name, origin.offset));
        let all = change.map(records_of).unwrap_or_default().into_iter();
        records.extend(
            all.filter(|(index, _)| (indexes.start..run.end).contains(index)).map(|it| it.1),
        );
    } else {
        let mut copier =
            Copier::new(&dir.disk, &dir.path, vec![(run.clone(), origin)], indexes.start);
        while !copier.is_done() && bytes <= PAGE {
            let take = |_, entry: Entry<'_>| {
                let record = Lent::of_entry(entry, origin.term);
                bytes += record.stored_len();
                if bytes <= PAGE || records.is_empty() {
                    records.push(record);
                }
            };
            match copier.read(64 << 10, take) {
                Err(error) if is_damage(&error) => break,
                read => read?,
            }
        }
    }
    let reply =
        if records.is_empty() { Reply::Damaged { until: run.end } } else { Reply::Have(records) };
    Ok(Answer { label, reply })
}

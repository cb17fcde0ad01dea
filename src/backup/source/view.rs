//! A store or a set, opened read-only for a backup or an archiver.
//!
//! That is so even within the writer's process: it shows one moment until it is refreshed, and its
//! pins outlast even a forced compaction.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};

use cairnlog_base::internal::{ErrorExt, IoContext};
use cairnlog_disk::Lane;
use cairnlog_disk::internal::DiskExt;
use cairnlog_journal::JournalSet;
use cairnlog_journal::internal::{
    JournalExt, JournalSetExt, MemberHome, of_a_pinned_view, open_set_for, time_number,
};
use cairnlog_snapshot::Snapshots;
use cairnlog_snapshot::internal::{Location, SnapshotsExt, StoreOptionsExt};

use super::{End, Source, Sources, readers_of};
use crate::backup::format::manifest::LONE;
use crate::open::JOURNAL;
use crate::parts::Parts;
use crate::set::{SetParts, look_at_snapshots};
use crate::{Budget, Disk, Error, ErrorKind, Journal, Reader, Result, Visibility};

/// How often the snapshots are looked at, where the log has outrun them each time.
const LOOKS: usize = 4;

/// What is backed up.
#[derive(Clone, Debug)]
pub(crate) struct Subject {
    pub(crate) disk: Disk,
    budget: Budget,
    /// The store's, or the set's.
    pub(crate) dir: PathBuf,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Store,
    Member { name: String, id: u64 },
    Set,
}

impl Subject {
    pub(crate) fn of_store(parts: &Parts) -> Self {
        let (mut dir, mut kind) = (parts.snapshots.location(), Kind::Store);
        if let Some(home) = MemberHome::of(&parts.journal) {
            kind = Kind::Member { name: parts.member_name().to_owned(), id: home.pins().1 };
            dir = dir.ancestors().nth(2).expect("a member lies two names within its set").into();
        }
        Self { disk: parts.outside.clone(), budget: parts.budget.clone(), dir, kind }
    }

    pub(crate) fn of_set(set: &SetParts) -> Self {
        let (disk, budget) = (set.outside.clone(), set.budget.clone());
        Self { disk, budget, dir: set.journals.dir().to_owned(), kind: Kind::Set }
    }

    pub(crate) fn is_set(&self) -> bool {
        matches!(self.kind, Kind::Set)
    }

    /// The name that it has in its set, if it is one member.
    pub(crate) fn member(&self) -> Option<String> {
        if let Kind::Member { name, .. } = &self.kind { Some(name.clone()) } else { None }
    }
}

/// One store's log.
#[derive(Debug)]
pub(crate) struct Followed {
    /// It shows the committed records.
    pub(crate) log: Journal,
    /// Keeps the records from its place on readable, whatever is compacted.
    _pin: Reader,
}

impl Followed {
    fn new(log: Journal) -> Self {
        let log = log.showing(Visibility::Committed);
        Self { _pin: log.reader(..), log }
    }
}

/// By name, with [`LONE`] for a store that is backed up alone.
pub(crate) type Logs = BTreeMap<String, Arc<Followed>>;

/// When the logs were looked at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Moment {
    /// Just after, as a record stores a time.
    pub(crate) time: i64,
    /// The next index of a whole set's shared journal, and else 0.
    pub(crate) sequence: u64,
}

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) subject: Subject,
    set: Option<JournalSet>,
    /// The journal that all commits go through.
    pub(crate) commits: Journal,
    pub(crate) logs: Logs,
    /// How far the set had been replayed when those were last its members.
    opened_at: Option<u64>,
    location: OnceLock<Arc<Location>>,
    /// Those that have been looked at for a backup that is yet to be fixed.
    snapshots: BTreeMap<String, Snapshots>,
}

impl View {
    pub(crate) async fn open(subject: &Subject) -> Result<Self> {
        let (options, dir) =
            (of_a_pinned_view(&subject.disk, &subject.budget.journal), &subject.dir);
        let (set, commits) = match subject.kind {
            Kind::Store => (None, Journal::open(dir.join(JOURNAL), options).await?),
            Kind::Member { id, .. } => with_shared(open_set_for(dir, options, id).await?),
            Kind::Set => with_shared(JournalSet::open(dir, options).await?),
        };
        let (subject, (logs, opened_at, location, snapshots)) =
            (subject.clone(), Default::default());
        let mut view = Self { subject, set, commits, logs, opened_at, location, snapshots };
        view.open_logs().await.map(|()| view)
    }

    /// Opens the members that are new, and forgets those that are gone.
    async fn open_logs(&mut self) -> Result<()> {
        self.logs.retain(|_, followed| followed.log.check().is_ok());
        self.snapshots.retain(|name, _| self.logs.contains_key(name));
        let options = of_a_pinned_view(&self.subject.disk, &self.subject.budget.journal);
        let Some(set) = &self.set else {
            let open = || Arc::new(Followed::new(self.commits.clone()));
            self.logs.entry(LONE.to_owned()).or_insert_with(open);
            return Ok(());
        };
        let only = self.subject.member();
        for name in only.clone().map_or_else(|| set.members(), |only| vec![only]) {
            let key = if only.is_some() { LONE } else { &name };
            if !self.logs.contains_key(key) {
                match set.journal(&name, options.clone()).await {
                    Ok(log) => drop(self.logs.insert(key.to_owned(), Followed::new(log).into())),
                    Err(error) if error.kind() == ErrorKind::NotFound && only.is_none() => {}
                    Err(error) => return Err(super::of_member(&name, error)),
                }
            }
        }
        Ok(())
    }

    /// Hears of new commits. It fails if the subject's path leads to another directory by now.
    pub(crate) async fn look(&self) -> Result<()> {
        let commits = self.commits.clone();
        let look = move || {
            let dir = commits.dir();
            match commits.disk().locate(dir).at("find", dir) {
                Ok(now) if now == dir => commits.refresh_blocking(),
                Err(error) if !error.is_gone() => Err(error),
                _ => {
                    let message = format!("{} has been moved or replaced", dir.display());
                    Err(Error::new(ErrorKind::NotFound, message))
                }
            }
        };
        self.commits.disk().run(Lane::Read, look).await
    }

    /// The id of the shared journal, if the subject is a whole set.
    pub(crate) fn set_id(&self) -> Option<u128> {
        self.subject.is_set().then(|| self.commits.origin().journal)
    }

    /// Lets go of the records of `name` before `index`.
    pub(crate) fn release(&mut self, name: &str, index: u64) {
        if let Some(followed) = self.logs.get_mut(name) {
            let log = followed.log.clone();
            log.forget_values_before(index);
            *followed = Arc::new(Followed { _pin: log.reader(index..), log });
        }
    }

    /// Catches up, and hands `look` the logs as they were at one moment. `look` may block.
    pub(crate) async fn at_one_moment<T: Send + 'static>(
        &mut self,
        look: impl Fn(&Logs, Moment) -> T + Clone + Send + 'static,
    ) -> Result<T> {
        let replayed = |view: &Self| match &view.set {
            Some(set) => set.replayed(),
            None => Some(view.commits.bytes_replayed()),
        };
        loop {
            match &self.set {
                Some(set) => set.refresh().await?,
                None => self.commits.refresh().await?,
            }
            let before = replayed(self);
            if self.opened_at != before || before.is_none() {
                self.open_logs().await?;
                self.opened_at = before;
            }
            let (logs, look) = (self.logs.clone(), look.clone());
            let time = time_number(self.subject.disk.clock());
            let sequence = before.filter(|_| self.subject.is_set()).unwrap_or(0);
            let look = move || look(&logs, Moment { time, sequence });
            let found = self.commits.disk().run(Lane::Bulk, look).await;
            // A read that finds a file gone, or a record blank, refreshes by itself.
            if before.is_some() && before == replayed(self) {
                return Ok(found);
            }
        }
    }

    /// Like [`at_one_moment`](Self::at_one_moment), and also fixes a backup of that moment.
    pub(crate) async fn with_sources<T: Send + 'static>(
        &mut self,
        look: impl Fn(&Logs, Moment) -> T + Clone + Send + 'static,
    ) -> Result<(T, Result<Sources>)> {
        let fixed = self.fix(look).await;
        self.snapshots.clear();
        fixed
    }

    async fn fix<T: Send + 'static>(
        &mut self,
        look: impl Fn(&Logs, Moment) -> T + Clone + Send + 'static,
    ) -> Result<(T, Result<Sources>)> {
        let (set, commits) = (self.set_id(), self.commits.clone());
        let readers = commits.disk().clone().run(Lane::Bulk, move || readers_of(&commits)).await?;
        let mut looks = 0;
        loop {
            looks += 1;
            // First, so that the logs are at least as new.
            self.look_at_snapshots().await?;
            let with_log = |(name, it): (&String, &Snapshots)| {
                Some((name.clone(), (self.logs.get(name)?.log.origin().journal, it.clone())))
            };
            let snapshots = BTreeMap::from_iter(self.snapshots.iter().filter_map(with_log));
            let (snapshots, look) = (Arc::new(snapshots), look.clone());
            let gather = move |logs: &Logs, moment| {
                let gather = |(name, followed): (&String, &Arc<Followed>)| {
                    // A new member may have taken the name since.
                    let own =
                        snapshots.get(name).filter(|it| it.0 == followed.log.origin().journal);
                    let source = own.map(|it| Source::gather(&followed.log, &it.1, End::Committed));
                    (name.clone(), source)
                };
                (look(logs, moment), moment, Vec::from_iter(logs.iter().map(gather)))
            };
            let (found, moment, gathered) = self.at_one_moment(gather).await?;
            let (mut stores, mut refusal, mut is_whole) = (BTreeMap::new(), None, true);
            for (name, source) in gathered {
                match source {
                    Some(Ok(source)) => drop(stores.insert(name, source)),
                    // It is newer than the look, or the writer has got ahead since.
                    source => {
                        is_whole = false;
                        self.snapshots.remove(&name);
                        let error = source.and_then(Result::err);
                        refusal = error.map(|error| super::of_member(&name, error)).or(refusal);
                    }
                }
            }
            match refusal {
                Some(refusal) if looks >= LOOKS => return Ok((found, Err(refusal))),
                _ if is_whole => {
                    let looks = self.snapshots.values().cloned().collect();
                    return Ok((found, Ok(Sources { stores, moment, set, readers, looks })));
                }
                _ => {}
            }
        }
    }

    async fn look_at_snapshots(&mut self) -> Result<()> {
        let options = cairnlog_snapshot::Options::default().managed().read_only(true);
        for (name, followed) in &self.logs {
            if self.snapshots.contains_key(name) {
                continue;
            }
            let looked = match self.set {
                Some(_) => look_at_snapshots(&followed.log, &self.location, options.clone()).await,
                None => {
                    Snapshots::look(&self.subject.disk, &self.subject.dir, options.clone()).await
                }
            };
            let snapshots = looked.and_then(|it| it.adopt_label(followed.log.label()).map(|()| it));
            let snapshots = snapshots.map_err(|error| super::of_member(name, error))?;
            self.snapshots.insert(name.clone(), snapshots);
        }
        Ok(())
    }

    /// What frees its pins, even while its readers live.
    pub(crate) fn closing(&self) -> impl Future<Output = ()> + Send + use<> {
        let (set, commits) = (self.set.clone(), self.commits.clone());
        async move {
            // It has nothing to save.
            _ = match set {
                Some(set) => set.close().await,
                None => commits.close().await,
            };
        }
    }

    /// The directory that has the snapshots of `followed`.
    pub(crate) fn snapshots_dir(&self, followed: &Followed) -> PathBuf {
        let home = MemberHome::of(&followed.log);
        home.as_ref().map_or(&*self.subject.dir, MemberHome::path).join("snapshots")
    }
}

fn with_shared(set: JournalSet) -> (Option<JournalSet>, Journal) {
    let shared = set.shared().clone();
    (Some(set), shared)
}

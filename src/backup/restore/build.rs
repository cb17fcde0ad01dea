//! Carrying out a plan: first the backup, and then the rounds of the archive.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use cairnlog_base::internal::ProgressExt;
use cairnlog_journal::internal::time_from_number;

use super::draft::{Draft, Limits};
use super::plan::Plan;
use super::site::Site;
use super::target::Target;
use crate::backup::Restored;
use crate::backup::archive::read::{Items, Walk};
use crate::backup::flight::for_each_store;
use crate::backup::format::chain::{Chain, Node};
use crate::backup::format::part::Item;
use crate::backup::job::Job;
use crate::backup::location::Area;
use crate::backup::source::of_member;
use crate::{Batch, Error, ErrorKind, Journal, Result};

/// After so many files of the archive, what has been done is noted for a later attempt.
const NOTE_EVERY: u64 = 8;

/// The stores, and the items of one file that they have yet to take. No I/O.
#[derive(Debug)]
struct Drafts {
    stores: BTreeMap<String, Draft>,
    plan: Plan,
    limits: Limits,
    items: Items,
    /// The stores that may have batches, and those that may owe a settling.
    touched: BTreeSet<String>,
    unsettled: BTreeSet<String>,
    /// The part of the last cut that all have taken.
    cut: Option<u64>,
}

impl Drafts {
    /// Takes items until one adds or removes a store, which it gives.
    fn take(&mut self) -> Result<Option<Item>> {
        while !self.is_done()
            && let Some((part, item)) = self.items.pop_front()
        {
            let stop = self.limits.stop.filter(|_| part >= self.plan.stop_from);
            let is_another = |name| self.plan.only.as_deref().is_some_and(|only| only != name);
            match &item {
                _ if item.name().is_some_and(is_another) => {}
                // The one store that is restored has lived since its creation.
                Item::Removed(_) if self.plan.only.is_some() => {}
                Item::Removed(_) | Item::Added(..) => return Ok(Some(item)),
                Item::Records { name, first, next, piece } => {
                    let limits = Limits { stop, ..self.limits };
                    self.touch(name)?.read(*first, piece, *next, limits)?;
                }
                Item::Store(name, time, saved) => {
                    self.touch(name)?.end_stream(saved, *time, stop, false)?
                }
                // What a stop has left out must not count as done.
                Item::Cut(_) if stop.is_some() && self.plan.only.is_none() => {}
                Item::Cut(_) => self.cut = Some(part),
            }
        }
        Ok(None)
    }

    fn touch(&mut self, name: &str) -> Result<&mut Draft> {
        if !self.touched.contains(name) {
            self.touched.insert(name.to_owned());
            self.unsettled.insert(name.to_owned());
        }
        let unknown = || Error::new(ErrorKind::InvalidInput, "it has records of no store");
        self.stores.get_mut(name).ok_or_else(unknown)
    }

    /// Whether the one store that is restored has come to its stop.
    fn is_done(&self) -> bool {
        self.plan.only.as_ref().and_then(|only| self.stores.get(only)).is_some_and(Draft::is_done)
    }
}

pub(super) struct Build<'a> {
    job: &'a Arc<Job>,
    site: &'a Site,
    target: &'a Arc<Target>,
    journals: BTreeMap<String, Journal>,
    /// Absent while a thread has it.
    drafts: Option<Drafts>,
    /// The part through which all is known to be durable, once the backup is.
    noted: Option<u64>,
}

impl<'a> Build<'a> {
    pub(super) fn new(
        job: &'a Arc<Job>,
        site: &'a Site,
        target: &'a Arc<Target>,
        plan: Plan,
        noted: Option<u64>,
    ) -> Self {
        let limits = Limits {
            stop: plan.stop,
            least_end: plan.least_end,
            batch_bytes: target.batch_bytes(),
        };
        let (stores, items, touched, unsettled, journals) = Default::default();
        let drafts = Some(Drafts { stores, plan, limits, items, touched, unsettled, cut: noted });
        Self { job, site, target, journals, drafts, noted }
    }

    fn drafts(&mut self) -> &mut Drafts {
        self.drafts.as_mut().expect("no thread has them")
    }

    fn add(&mut self, name: String, journal: Journal, draft: Draft) {
        self.drafts().stores.insert(name.clone(), draft);
        self.drafts().touch(&name).expect("it has just been added");
        self.journals.insert(name, journal);
    }

    pub(super) async fn run(mut self, chain: &Chain) -> Result<Restored> {
        let plan = self.drafts().plan.clone();
        match self.noted {
            Some(_) => {
                for (name, journal) in self.target.journals(plan.only.as_ref()).await? {
                    let draft = Draft::of(&journal);
                    self.add(name, journal, draft);
                }
            }
            None if plan.added_in.is_none() => self.write_backup(&plan).await?,
            None => {}
        }
        if let Some(end) = plan.end {
            self.write_rounds(chain, self.noted.unwrap_or(plan.after()), end).await?;
        }
        self.settle().await?;
        let lone = plan
            .only
            .as_ref()
            .map(|only| self.journals.get(only).ok_or_else(no_store))
            .transpose()?;
        if let Some(journal) = lone.filter(|_| plan.added_in.is_some()) {
            self.target.write_snapshots(journal, None, 0..0).await?;
        }
        Ok(Restored {
            backup: plan.base.id,
            indexes: lone.map_or(0..0, Journal::indexes),
            members: lone.is_none().then(|| self.journals.keys().cloned().collect()),
            as_of: time_from_number(plan.as_of),
        })
    }

    async fn write_backup(&mut self, plan: &Plan) -> Result<()> {
        let (manifest, limits) = (&plan.base.manifest, self.drafts().limits);
        let limits = Limits { stop: limits.stop.filter(|_| plan.stop_from == 0), ..limits };
        let wanted = |name: &String| plan.only.as_ref().is_none_or(|only| only == name);
        let stores = Vec::from_iter(
            manifest
                .stores
                .iter()
                .filter(|it| wanted(it.0))
                .map(|(name, it)| (name.clone(), Arc::clone(it))),
        );
        self.job.progress.expect(stores.iter().map(|(_, saved)| saved.size()).sum());
        let (target, cut) = (self.target, manifest.cut);
        let work = stores.into_iter().map(|(name, saved)| {
            let first_end =
                saved.reach.and_then(|it| it.first).filter(|_| saved.snapshot.is_some());
            let least_end = first_end.map_or(0, |first| first.end).max(limits.least_end);
            let bytes = saved.size();
            let write =
                Arc::clone(target).write(name.clone(), saved, cut, Limits { least_end, ..limits });
            (
                bytes,
                async move { Ok((write.await.map_err(|error| of_member(&name, error))?, name)) },
            )
        });
        for ((journal, draft), name) in for_each_store(self.job, work).await? {
            self.add(name, journal, draft);
        }
        self.drafts().cut = Some(plan.after());
        Ok(())
    }

    async fn write_rounds(&mut self, chain: &Chain, after: u64, end: Node) -> Result<()> {
        let (mut walk, mut files) = (Walk::new(self.job, chain, after, end), 0);
        while !self.drafts().is_done()
            && let Some((file, items)) = walk.next().await?
        {
            self.drafts().items = items;
            self.write_file().await.map_err(|error| match error.kind() {
                ErrorKind::InvalidInput
                | ErrorKind::Conflict
                | ErrorKind::TooLarge
                | ErrorKind::WrongLabel => {
                    self.job.damage(Area::Archive, &file.to_string(), error.to_string())
                }
                _ => error,
            })?;
            files += 1;
            if files % NOTE_EVERY == 0 && !self.drafts().is_done() {
                self.note().await?;
            }
        }
        Ok(())
    }

    async fn write_file(&mut self) -> Result<()> {
        loop {
            let mut drafts = self.drafts.take().expect("no thread has them");
            let (taken, drafts) = self.job.compute(move || (drafts.take(), drafts)).await;
            self.drafts = Some(drafts);
            match taken? {
                Some(Item::Added(name, saved)) => {
                    let journal = self.target.journal(&name, &saved).await?;
                    let draft = Draft::of(&journal);
                    self.add(name, journal, draft);
                }
                Some(Item::Removed(name)) => {
                    // A later attempt must not give this member's records to one that takes its name.
                    self.note().await?;
                    self.drafts().stores.remove(&name);
                    self.journals.remove(&name);
                    self.target.remove(&name).await?;
                }
                _ => return self.submit().await,
            }
        }
    }

    async fn submit(&mut self) -> Result<()> {
        for name in std::mem::take(&mut self.drafts().touched) {
            let batches = self.drafts().stores.get_mut(&name).map(Draft::batches);
            for batch in batches.into_iter().flatten() {
                self.journals[&name].submit(batch).await?;
            }
        }
        Ok(())
    }

    /// Makes all that the stores have taken durable.
    async fn settle(&mut self) -> Result<()> {
        let Drafts { stores, touched, unsettled, .. } = self.drafts();
        let unsettled = std::mem::take(unsettled);
        unsettled.iter().for_each(|name| stores.get_mut(name).into_iter().for_each(Draft::settle));
        touched.extend(unsettled.iter().cloned());
        self.submit().await?;
        for journal in unsettled.iter().filter_map(|name| self.journals.get(name)) {
            journal.write(Batch::new()).await?;
        }
        Ok(())
    }

    /// Lets a later attempt begin at the last cut.
    async fn note(&mut self) -> Result<()> {
        let cut = self.drafts().cut;
        if cut != self.noted {
            self.settle().await?;
            self.site.note(cut).await?;
            self.noted = cut;
        }
        Ok(())
    }
}

fn no_store() -> Error {
    Error::new(ErrorKind::BadStream, "its archive lacks the member")
}

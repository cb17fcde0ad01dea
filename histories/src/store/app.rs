//! The application: how it writes its state, and the steps that take and delete snapshots.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use cairnlog::{
    Bytes, Covers, Director, Error, ErrorKind, Health, PersistOutcome, Persisted, Result, Snapshot,
    SnapshotId, Snapshotter, Store, Triggers,
};
use cairnlog_disk::internal::{DiskExt, lock};
use cairnlog_disk::{Disk, Lane, Open};
use cairnlog_journal::internal::JournalExt;
use futures_lite::future::{or, pending};

use super::model::{Model, Written};
use super::{Name, Style, World};
use crate::dice::Dice;

pub(super) const EMPTY_DIR: &str = "logs";

#[derive(Clone)]
struct App {
    name: Name,
    store: Store,
    style: Style,
    model: Arc<Mutex<Model>>,
}

impl App {
    /// Picks a state that is up to `lag` records behind the log, committed or not.
    fn choose(&self, dice: &mut Dice, lag: u64) -> (Written, Covers) {
        let (journal, mut model) = (self.store.journal(), lock(&self.model));
        let tip = model.catch_up(self.name, journal).tip;
        let (ledger, number) = (&model.ledger, model.written.len());
        let last = ledger[tip].index;
        let index = last.saturating_sub(lag).max(journal.indexes().start - 1);
        let processed = ledger.at(tip, index);
        let mut last_written = ledger.at(tip, dice.within(index..last + 1));
        let covers = match ledger[processed].position {
            Some(position) if !dice.one_in(4) => Covers::processed_through(position),
            _ => Covers::through(index),
        };
        let covers = match ledger[last_written].position {
            _ if self.style.positions == 0 => covers.with_last_written(ledger[last_written].index),
            Some(position) if last_written != processed => covers.with_last_written(position),
            _ => {
                last_written = processed;
                covers
            }
        };
        // Like an LSM tree: one file that is always new, and some that last for a while.
        let state = [ledger[processed].state.0, number as u64].map(u64::to_le_bytes).concat();
        let mut files = vec![("state".into(), state.into()), ("lock".into(), Bytes::new())];
        let tables = ledger.back_from(processed).map(|tip| &ledger[tip]);
        for table in tables.filter(|link| link.index % 5 == 1).take(3) {
            files.push((format!("tables/{:x}", table.state.0).into(), table.data.clone()));
        }
        if self.style.bulk {
            files.push(("tables/bulk".into(), Dice::seeded(index / 16).data(1_100_000)));
        }
        note!("{}: state {number} has {index}, and {}", self.name, ledger[last_written].index);
        let (by, files) = (self.name, files.into());
        let written = Written { by, processed, last_written, files, manifest: None };
        model.written.push(written.clone());
        (written, covers.with_metadata(number.to_le_bytes().to_vec()))
    }

    async fn write_state(&self, dir: PathBuf, mut dice: Dice, lag: u64) -> io::Result<Covers> {
        let (written, covers) = self.choose(&mut dice, lag);
        // A link to a file that has rotted would make the application's own state wrong.
        let (model, name) = (Arc::clone(&self.model), self.name);
        let is_unharmed = move || !lock(&model).replicas[name].harmed;
        let links = is_unharmed() && !dice.one_in(4);
        let lender = self.store.latest_snapshot().ok().flatten().filter(|_| links);
        let disk = self.store.journal().disk().clone();
        let write =
            move || write_files(&disk, &dir, &written, lender.as_ref().filter(|_| is_unharmed()));
        self.store.journal().disk().run(Lane::Bulk, write).await.map(|()| covers)
    }

    async fn take(&self, snapshotter: &Snapshotter, dice: Dice, lag: u64) -> Result<Persisted> {
        let pending = snapshotter.begin().await?;
        let covers = self.write_state(pending.dir().to_owned(), dice, lag).await?;
        pending.persist(covers).await
    }

    /// Notes how an attempt in the background has ended.
    fn hear(&self, outcome: Result<Option<SnapshotId>>) {
        use ErrorKind::{Aborted, Closed, Compacted, Conflict, NotFound, Reset};
        note!("{}: an attempt gives {outcome:?}", self.name);
        let replica = &mut lock(&self.model).replicas[self.name];
        match outcome.as_ref().map_err(Error::kind) {
            Ok(&id) => replica.promise_snapshot(id),
            // Any other step may overtake it, and a close takes its directory away.
            Err(Aborted | Closed | Compacted | Conflict | NotFound | Reset) => {}
            Err(_) => replica.errors.extend(outcome.err()),
        }
    }
}

fn write_files(
    disk: &Disk,
    dir: &Path,
    state: &Written,
    from: Option<&Snapshot>,
) -> io::Result<()> {
    disk.create_dir(&dir.join(EMPTY_DIR))?;
    disk.create_dir(&dir.join("tables"))?;
    for (name, bytes) in state.files.iter() {
        let lasts = name.starts_with("tables") && !name.ends_with("bulk");
        match from.filter(|from| lasts && from.files().any(|file| file.name() == name)) {
            Some(from) => disk.hard_link(&from.dir().join(name), &dir.join(name))?,
            None => disk.open(&dir.join(name), Open::CREATE_NEW)?.write_all_at(bytes, 0)?,
        }
    }
    Ok(())
}

impl World {
    fn app(&mut self, name: Name) -> (App, Dice) {
        let (store, model) = (self.store(name), Arc::clone(&self.model));
        (App { name, store, style: self.style, model }, Dice::seeded(self.machine.dice.seed()))
    }

    /// Starts a snapshot, which waits in the background for its records to be committed.
    pub(super) fn take(&mut self, name: Name) {
        let Some(snapshotter) = self.run(name).snapshotter.clone() else { return };
        let ((app, dice), disk) = (self.app(name), self.run(name).disk.clone());
        let lag = self.machine.dice.magnitude(3);
        let patience = self.machine.dice.one_in(8).then(|| self.machine.dice.moment());
        let give_up = patience.map(|patience| disk.delay(patience));
        let task = disk.spawn_task(async move {
            let take = async {
                let taken = app.take(&snapshotter, dice, lag).await;
                app.hear(taken.map(|persisted| Some(persisted.snapshot.id())));
            };
            match give_up {
                Some(give_up) => or(give_up, take).await,
                None => take.await,
            }
        });
        self.run(name).tasks.push(task);
        self.machine.dawdle();
    }

    /// Starts a director, or demands a snapshot of the one that runs.
    pub(super) fn direct(&mut self, name: Name) {
        let Some(snapshotter) = self.run(name).snapshotter.clone() else { return };
        let ((app, mut dice), disk) = (self.app(name), self.run(name).disk.clone());
        if let Some(director) = self.run(name).director.take() {
            note!("{name}: demand a snapshot");
            self.run(name).director = dice.one_in(2).then(|| director.clone());
            let demand = async move { app.hear(director.snapshot_now().await) };
            return self.run(name).tasks.push(disk.spawn_task(demand));
        }
        let triggers = Triggers::default()
            .period(dice.pick(&[None, Some(30), Some(400)]).map(Duration::from_millis))
            .bytes(dice.pick(&[None, Some(1), Some(5000)]))
            .timeout(Duration::from_millis(200));
        note!("{name}: direct by {triggers:?}");
        let director = Director::new(snapshotter, triggers);
        self.run(name).director = Some(director.clone());
        let task = disk.spawn_task(async move {
            let app = &app;
            let ended = director.run(|dir| {
                let mut dice = Dice::seeded(dice.seed());
                async move {
                    match dice.below(16) {
                        0 => Err(io::Error::from(io::ErrorKind::NotFound)),
                        1 => std::panic::resume_unwind(Box::new("the application has a bug")),
                        2 => pending().await,
                        // A state that never caught up would be taken again and again.
                        n => app.write_state(dir, dice, n.saturating_sub(12)).await,
                    }
                }
            });
            app.hear(ended.await.map(|()| None));
        });
        self.run(name).tasks.push(task);
    }

    /// A store that is brought up to date takes a snapshot, is then sound, and has tidied up.
    pub(super) fn settle(&mut self, name: Name) {
        self.follow_by(name, 1 << 20);
        self.commit_all_but(name, 0);
        self.machine.wait_out();
        self.recover(name);
        let (tip, store) = (self.tip(name), self.store(name));
        let Some(snapshotter) = self.run(name).snapshotter.clone() else { return };
        let decided = |model: &Model| model.ledger.contains(model.ledger.decided, tip);
        let commits = store.journal().commit_index() >= Some(self.model().ledger[tip].index);
        if !(commits && decided(&self.model()) || name == 0 && self.model().has_sole_writer()) {
            return;
        }
        let ((app, dice), streamed_to) = (self.app(name), self.model().replicas[name].streamed_to);
        let held_from = |store: &Store| {
            store.journal().holds().iter().filter(|it| !it.broken).map(|it| it.from).min()
        };
        let taken = store.journal().disk().block_on(app.take(&snapshotter, dice, 0));
        let Persisted { snapshot, outcome, .. } = match taken {
            Ok(persisted) => persisted,
            Err(_) if streamed_to || !self.is_spared(name) => return,
            Err(error) => return self.excuse(name, &error),
        };
        note!("{name}: {} is {outcome:?}", snapshot.id());
        self.machine.tally.snapshots += u64::from(outcome == PersistOutcome::New);
        app.hear(Ok(Some(snapshot.id())));
        drop(snapshot);
        self.machine.wait_out();
        if !self.is_spared(name) || self.model().replicas[name].harmed || streamed_to {
            return;
        }
        assert!(matches!(store.health(), Health::Sound), "it {}", store.health());
        let (listed, run) = (store.snapshots(), self.run(name));
        let surplus = &listed[..listed.len().saturating_sub(run.keep)];
        assert!(surplus.iter().all(|info| info.is_reserved()), "{listed:?} are all kept");
        let needed = held_from(&store).unwrap_or(u64::MAX).min(listed[0].id().index() + 1);
        let first = store.journal().indexes().start;
        assert!(!run.auto_compact || first >= needed, "the log is not compacted up to {needed}");
    }

    fn pick_snapshot(&mut self, name: Name) -> Option<SnapshotId> {
        let listed = self.store(name).snapshots();
        listed.get(self.machine.dice.below(listed.len() as u64) as usize).map(|info| info.id())
    }

    /// Holds on to a snapshot, and lets the last one go, which must still have been there.
    pub(super) fn reserve(&mut self, name: Name) {
        let harmed = self.model().replicas[name].harmed;
        if let Some(held) = self.run(name).reserved.take() {
            assert!(harmed || self.machine.sim.exists(held.dir()), "{held:?} was deleted");
        }
        let (id, store) = (self.pick_snapshot(name), self.store(name));
        note!("{name}: reserve {id:?}");
        self.run(name).reserved = id.and_then(|id| store.snapshot(id).ok());
    }

    pub(super) fn delete(&mut self, name: Name) {
        let Some(id) = self.pick_snapshot(name) else { return };
        let (store, force) = (self.store(name), self.machine.dice.one_in(6));
        note!("{name}: delete {id}, force {force}");
        self.model().replicas[name].deleted.push(id);
        self.model().replicas[name].forced |= force;
        let deleted = match force {
            true => store.force_delete_snapshot_blocking(id),
            false => store.delete_snapshot_blocking(id),
        };
        match deleted {
            Ok(()) => self.model().replicas[name].floors.snapshot = None,
            Err(error) if matches!(error.kind(), ErrorKind::Protected | ErrorKind::NotFound) => {}
            Err(error) => self.excuse(name, &error),
        }
    }
}

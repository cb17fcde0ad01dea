//! Steps that bring a snapshot from one store to the other.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use cairnlog::{
    Batch, Chunk, ErrorKind, Installed, PersistOutcome, Progress, Received, ReplicatorOptions,
    Snapshot,
};
use cairnlog_disk::internal::lock;
use cairnlog_journal::internal::JournalExt;

use super::check::{dir_of, is_intact};
use super::model::{Install, Model, VOTE};
use super::pipe::{End, pipe};
use super::{Name, World};
use crate::dice::Dice;

impl World {
    /// Mostly the newest snapshot, and often a fresh one.
    fn offer(&mut self, from: Name) -> Option<Snapshot> {
        let store = self.store(from);
        if store.snapshots().is_empty() || self.machine.dice.one_in(2) {
            self.follow_by(from, 1 << 20);
            self.propose(from);
            if self.machine.dice.one_in(2) {
                self.commit_all_but(from, 0);
                self.follow(1 - from);
            }
            self.settle(from);
        }
        let passed_over = usize::from(self.machine.dice.one_in(6));
        let info = store.snapshots().into_iter().rev().nth(passed_over)?;
        store.snapshot(info.id()).ok().filter(|_| self.is_alive(from))
    }

    /// Carries the chunks by hand, badly, and installs the result with a vote.
    pub(super) fn carry(&mut self, from: Name, to: Name) {
        let Some(snapshot) = self.offer(from) else { return };
        note!("{to}: receive {}", snapshot.id());
        match self.receive(&snapshot, from, to) {
            Ok(Some(received)) if self.machine.dice.one_in(10) => received.abort_blocking(),
            Ok(Some(received)) => self.install(to, received),
            Ok(None) => {}
            Err(error) => self.excuse_transfer(to, &error),
        }
    }

    fn excuse_transfer(&mut self, to: Name, error: &cairnlog::Error) {
        self.note_failed_reads(to);
        let replica = self.model().replicas[to].clone();
        // Another transfer has taken over, or the snapshot that made this one needless is lost.
        if error.kind() != ErrorKind::Aborted || !(replica.streamed_to || replica.harmed) {
            self.excuse(to, error);
        }
    }

    /// Gives nothing if the sender stops.
    fn receive(
        &mut self,
        snapshot: &Snapshot,
        from: Name,
        to: Name,
    ) -> cairnlog::Result<Option<Received>> {
        let dice = &mut self.machine.dice;
        let size = (snapshot.size() / dice.within(1..8)).max(100) as usize;
        let mut patience = if dice.one_in(3) { dice.below(16) } else { u64::MAX };
        let mut chunks = snapshot.chunks(size);
        let mut receiver = self.store(to).receiver(Progress::default());
        while !receiver.is_complete() {
            let chunk = match chunks.read_blocking() {
                Ok(Some(_)) if patience == 0 => return Ok(None),
                Ok(Some(chunk)) => chunk.to_bytes(),
                Ok(None) => {
                    chunks.select(receiver.missing());
                    continue;
                }
                Err(error) => {
                    self.excuse(from, &error);
                    return Ok(None);
                }
            };
            patience -= 1;
            for _ in 0..self.machine.dice.pick(&[1, 1, 1, 1, 1, 2, 0]) {
                receiver.accept_blocking(Chunk::from_bytes(chunk.clone())?)?;
            }
        }
        receiver.finish_blocking().map(Some)
    }

    fn install(&mut self, name: Name, received: Received) {
        if self.machine.dice.one_in(3) {
            self.propose(name);
        }
        let (store, id, hash) = (self.store(name), received.id(), received.hash());
        let written = self.model().written[Model::number_of(received.covers())].clone();
        // Beneath a newer one it is not published, but a crash may bring back a retired copy.
        let is_held = store
            .snapshots()
            .iter()
            .any(|info| info.hash() == Some(hash) || (info.id() > id && info.damage().is_none()));
        let mut model = self.model();
        let (vote, alone) = (model.next_vote(), !is_held && !model.replicas[name].streamed_to);
        model.replicas[name].installs.push(Install { id, vote, hash: alone.then_some(hash) });
        drop(model);
        note!("{name}: install {id} with vote {vote}");
        let batch = Batch::new().set_value(VOTE, vote.to_le_bytes());
        self.machine.closely.store(true, Relaxed);
        let installed = store.install_blocking(received, batch);
        self.machine.closely.store(false, Relaxed);
        let shown = self.model().catch_up(name, store.journal());
        let Installed { snapshot, outcome, .. } = match installed {
            Ok(installed) => installed,
            Err(error) => {
                self.excuse_transfer(name, &error);
                if self.is_alive(name) && store.journal().failure().is_none() {
                    assert!(shown.vote < vote, "an install that was refused has left its batch");
                    self.play_forks();
                    self.model().replicas[name].installs.pop();
                }
                return;
            }
        };
        assert!(shown.vote == vote && snapshot.id() >= id);
        let mut model = self.model();
        let replica = &mut model.replicas[name];
        replica.promise(replica.versions.len() - 1);
        replica.promise_snapshot(Some(snapshot.id()));
        drop((model, snapshot));
        if outcome != PersistOutcome::New {
            return;
        }
        self.machine.tally.installs += 1;
        assert!(is_intact(&self.machine.sim, &dir_of(name, id), &written), "it is no copy");
        if let Some(stale) = self.run(name).snapshotter.take() {
            let refusal = stale.begin_blocking().expect_err("stale state can be snapshotted");
            if refusal.kind() != ErrorKind::Reset {
                self.excuse(name, &refusal);
            }
        }
        self.run(name).director = None;
        self.recover(name);
    }

    /// Sends a snapshot in the background, over a connection that may break.
    pub(super) fn stream(&mut self, from: Name, to: Name) {
        let Some(snapshot) = self.offer(from) else { return };
        note!("{to}: {} is streamed to it", snapshot.id());
        self.model().replicas[to].streamed_to = true;
        let [sender, receiver] = connection(&mut self.machine.dice);
        let (store, model, id) = (self.store(to), Arc::clone(&self.model), snapshot.id());
        let send = self.run(from).disk.spawn_task(async move {
            let sent = snapshot.send(sender.0, sender.1, Progress::default()).await;
            note!("{from}: sending {id} gives {sent:?}");
            lock(&model).replicas[to].promise_snapshot(sent.ok().map(|_| id));
        });
        let receive = self.run(to).disk.spawn_task(async move {
            _ = store.receive(receiver.0, receiver.1, Progress::default()).await;
        });
        lock(&self.streams).extend([receive, send]);
        self.machine.dawdle();
    }

    /// Starts a replicator, which runs until either store stops.
    pub(super) fn replicate(&mut self, from: Name, to: Name) {
        if self.follower.is_some() {
            return;
        }
        note!("{to}: it follows {from}");
        self.model().replicas[to].streamed_to = true;
        let follower = self.store(from).replicator(ReplicatorOptions::default()).follower("other");
        self.follower = Some(follower.clone());
        let (store, streams) = (self.store(to), Arc::clone(&self.streams));
        let mut dice = crate::dice::Dice::seeded(self.machine.dice.seed());
        let connect = move || {
            let ([ours, theirs], peer) = (connection(&mut dice), store.clone());
            let follow = async move { _ = peer.replicate_from(theirs.0, theirs.1).await };
            let follow = store.journal().disk().spawn_task(follow);
            lock(&streams).push(follow);
            ready(Ok(ours))
        };
        let lead = self.run(from).disk.spawn_task(async move { follower.run(connect).await });
        lock(&self.streams).push(lead);
    }
}

/// The reading and the writing end for each of two peers. It may break after some bytes.
fn connection(dice: &mut Dice) -> [(End, End); 2] {
    let [there, back] = [14, 9].map(|bits| {
        let left = if dice.one_in(4) { dice.magnitude(bits) as usize } else { usize::MAX };
        pipe(dice.pick(&[1 << 20, 4096]), left)
    });
    [(back.0, there.1), (there.0, back.1)]
}

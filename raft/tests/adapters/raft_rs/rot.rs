//! Damage to the nodes of the simulated cluster, and healing it from the others.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::future::{pending, poll_fn};
use std::io::{self, Read, Write};
use std::pin::pin;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::task::Poll;
use std::time::Duration;

use cairnlog::sim::Sim;
use cairnlog::{
    Batch, Disk, Error, ErrorKind, Healed, Healer, Health, Options, Progress, Result, Store,
    StoreSet,
};
use fastrand::Rng;

use super::DIR;
use crate::support;

fn options(disk: &Disk) -> Options {
    let options = cairnlog_raft::options().disk(disk.clone()).scrub_interval(None);
    cairnlog::sim::tiny_shared_size(options.segment_size(64 << 10), 128 << 10)
}

/// Gives a new node the label without which it would not go by its peers' compactions.
pub(super) fn found(sim: &Sim) {
    crate::site::open(support::home(DIR), options(&sim.process()).label("rot")).unwrap();
}

/// A stream to a peer's machine, which starts a process for each question.
struct Link<'a> {
    peer: &'a Sim,
    questions: Receiver<Vec<u8>>,
    answers: VecDeque<u8>,
}

struct Questions(Sender<Vec<u8>>);

impl Write for Questions {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.send(bytes.to_vec()).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Link<'_> {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        for question in self.questions.try_iter() {
            // The peer may lose its power meanwhile.
            _ = cairnlog::serve_blocking(
                DIR,
                None,
                options(&self.peer.process()),
                &question[..],
                &mut self.answers,
            );
        }
        self.answers.read(buf)
    }
}

fn healer<'a>(peers: &[&'a Sim]) -> Healer<'a> {
    peers.iter().fold(Healer::new().unique_terms(true), |healer, &peer| {
        let (sender, questions) = channel();
        healer.peer_blocking(Link { peer, questions, answers: VecDeque::new() }, Questions(sender))
    })
}

fn is_sound(disk: &Disk) -> Result<bool> {
    Ok(match crate::rerun::is_as_member() {
        true => StoreSet::verify_blocking(DIR, options(disk), Progress::default())?.is_sound(),
        false => cairnlog::verify_blocking(DIR, options(disk), Progress::default())?.is_sound(),
    })
}

/// Whether `error` is damage, or that of a set which has failed when its mover met some.
pub(super) fn is_its_doing(error: &Error) -> bool {
    error.damage().is_some()
        || error.kind() == ErrorKind::Failed && error.to_string().contains("is damaged")
}

/// Whether a shared journal has lost a truncation, or a change from the last second before a crash.
/// A lone store's sealed segments have neither limit, as their footers restate all.
pub(super) fn is_beyond_healing(healed: &Result<Healed>) -> bool {
    use cairnlog::Unhealed::{MayHaveChangedValues, MayHaveTruncated};
    let mut reasons = healed.iter().flat_map(Healed::left).filter_map(|part| part.why_left());
    crate::rerun::is_as_member()
        && reasons.any(|why| matches!(why, MayHaveChangedValues | MayHaveTruncated))
}

#[derive(Default)]
pub(super) struct Rot {
    /// The machine that has damage. Two at once could lose both copies of an entry.
    victim: Cell<Option<usize>>,
    counts: RefCell<[usize; 3]>,
}

impl Rot {
    pub(super) fn victim(&self) -> Option<usize> {
        self.victim.get()
    }

    /// What was healed while a node ran, and before it started, and the snapshots that were fetched.
    pub(super) fn counts(&self) -> [usize; 3] {
        *self.counts.borrow()
    }

    /// What keeps the victim from healing, for a test that fails.
    pub(super) fn left(&self, sims: &[&Sim]) -> Option<Result<Healed>> {
        let mut peers = sims.to_vec();
        let options = options(&peers.remove(self.victim()?).process());
        Some(cairnlog::heal_blocking(DIR, options, healer(&peers).dry_run(true)))
    }

    /// Spares each log's last segment, where damage to the newest commits passes for a torn write.
    pub(super) fn strike(&self, victim: usize, sim: &Sim, rng: &mut Rng) {
        // Unless the node has just died, its vote then has a second copy.
        sim.advance(Duration::from_secs(1));
        let mut files = sim.files(DIR).unwrap();
        files.retain(|path| path.extension().is_some_and(|it| it == "seg"));
        files.retain(|path| !path.starts_with("/node/quarantine"));
        let sealed = Vec::from_iter(files.windows(2).filter(|it| it[0].parent() == it[1].parent()));
        let Some([path, _]) = rng.choice(sealed) else { return };
        let used = sim.read(path).unwrap().iter().rposition(|&byte| byte != 0).unwrap_or(0) as u64;
        let offset = rng.u64(..=used);
        // Those of a shared journal may take a member's truncation, which cannot be healed.
        match rng.u8(..if path.starts_with("/node/shared") { 1 } else { 4 }) {
            0 | 1 => sim.flip_bit(path, offset, rng.u8(..8)),
            2 => sim.write_at(path, &[0; 512], offset / 512 * 512),
            _ => sim.remove(path),
        }
        .unwrap();
        self.victim.set(Some(victim));
    }

    pub(super) fn heal_running(&self, store: &Store, disk: &Disk, peers: &[&Sim]) -> Result<()> {
        store.scrub_blocking()?;
        store.journal().indexes().for_each(|index| _ = store.journal().get(index));
        self.counts.borrow_mut()[0] += store.heal_blocking(healer(peers))?.parts().len();
        is_sound(disk).map(|is_sound| self.victim.set(self.victim().filter(|_| !is_sound)))
    }

    /// One attempt, since the other nodes stand still meanwhile. `running` are their stores.
    pub(super) fn heal_stopped(
        &self,
        disk: &Disk,
        peers: &[&Sim],
        running: &[&Store],
    ) -> Result<()> {
        let attempts = Cell::new(0);
        let connect = || async {
            if attempts.replace(attempts.get() + 1) == 0 { healer(peers) } else { pending().await }
        };
        let mut healing = pin!(cairnlog_raft::heal(DIR, options(disk), connect));
        let once = poll_fn(|cx| match healing.as_mut().poll(cx) {
            Poll::Pending if attempts.get() > 1 => Poll::Ready(None),
            polled => polled.map(Some),
        });
        let Some(healed) = disk.block_on(once).transpose()? else { return Ok(()) };
        self.counts.borrow_mut()[1] += healed.parts().len();
        let store = support::open(disk, DIR)?;
        if let Health::NeedsSnapshot { through, .. } = store.health() {
            let latest = running.iter().filter_map(|it| it.latest_snapshot().ok()?);
            let mut chunks =
                latest.filter(|it| it.id().index() >= through).map(|it| support::chunks_of(&it));
            let Some(chunks) = chunks.find_map(Result::ok) else { return Ok(()) };
            store.install_blocking(support::receive(&store, &chunks)?, Batch::new())?;
            self.counts.borrow_mut()[2] += 1;
        }
        store.close_blocking().map(|()| self.victim.set(None))
    }
}

//! What each store should hold, and how far back a crash may take it.

use std::path::PathBuf;
use std::sync::Arc;

use cairnlog::{
    Bytes, CommitBy, Covers, Digest, Error, Journal, SnapshotId, SnapshotInfo, Visibility,
};

use super::Name;
use super::ledger::{Ledger, Tip};

pub(super) const VOTE: &str = "vote";

/// A store's log and its named value after one batch or one install.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Version {
    pub(super) tip: Tip,
    /// Each is higher than all before it.
    pub(super) vote: u64,
}

/// The least that recovery may yield.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Floors {
    pub(super) version: usize,
    pub(super) commit: u64,
    pub(super) snapshot: Option<SnapshotId>,
}

/// An install whose batch sets a vote, so that one half cannot go missing unseen.
#[derive(Clone, Copy, Debug)]
pub(super) struct Install {
    pub(super) id: SnapshotId,
    pub(super) vote: u64,
    /// Present if nothing but this install can bring the snapshot.
    pub(super) hash: Option<Digest>,
}

#[derive(Clone, Default)]
pub(super) struct Replica {
    pub(super) commit_by: CommitBy,
    /// Since the last open that succeeded.
    pub(super) versions: Vec<Version>,
    pub(super) floors: Floors,
    pub(super) installs: Vec<Install>,
    /// Whether a stream may have installed a snapshot since that open.
    pub(super) streamed_to: bool,
    pub(super) created: bool,
    /// Whether a snapshot's file was ever damaged, or could not be read.
    pub(super) harmed: bool,
    /// Whether a compaction or a deletion was ever forced.
    pub(super) forced: bool,
    /// Whether a retention was ever allowed to.
    pub(super) breaks_holds: bool,
    pub(super) was_reset: bool,
    pub(super) deleted: Vec<SnapshotId>,
    /// Errors of tasks that the model does not explain, and that the machine must.
    pub(super) errors: Vec<Error>,
}

impl Replica {
    pub(super) fn now(&self) -> Version {
        self.versions.last().copied().unwrap_or_default()
    }

    /// Notes that `version` is durable.
    pub(super) fn promise(&mut self, version: usize) {
        self.floors.version = self.floors.version.max(version);
    }

    /// Notes that the snapshot `id` is durable.
    pub(super) fn promise_snapshot(&mut self, id: Option<SnapshotId>) {
        self.floors.snapshot = self.floors.snapshot.max(id);
    }
}

/// A state that the application has written out. Its number is the snapshot's metadata.
#[derive(Clone)]
pub(super) struct Written {
    pub(super) by: Name,
    pub(super) processed: Tip,
    pub(super) last_written: Tip,
    /// Sorted by name.
    pub(super) files: Arc<[(PathBuf, Bytes)]>,
    /// Its manifest, noted before any damage to it.
    pub(super) manifest: Option<Bytes>,
}

#[derive(Clone)]
pub(super) struct Model {
    pub(super) ledger: Ledger,
    pub(super) replicas: [Replica; 2],
    pub(super) written: Vec<Written>,
    votes: u64,
}

impl Model {
    /// The second store is always a replica. If the first commits by itself, only it decides.
    pub(super) fn new(commit_by: CommitBy) -> Self {
        let replicas = [commit_by, CommitBy::Caller].map(|commit_by| Replica {
            commit_by,
            versions: vec![Version::default()],
            ..Replica::default()
        });
        Self { ledger: Ledger::new(), replicas, written: Vec::new(), votes: 0 }
    }

    pub(super) fn has_sole_writer(&self) -> bool {
        self.replicas[0].commit_by == CommitBy::Journal
    }

    pub(super) fn next_vote(&mut self) -> u64 {
        self.votes += 1;
        self.votes
    }

    pub(super) fn number_of(covers: &Covers) -> usize {
        usize::from_le_bytes(covers.metadata()[..].try_into().expect("the metadata has changed"))
    }

    /// The state in a snapshot, unless its manifest is lost.
    pub(super) fn written_in(&self, info: &SnapshotInfo) -> Option<&Written> {
        info.covers().map(|covers| &self.written[Self::number_of(covers)])
    }

    pub(super) fn shown_by(&self, journal: &Journal) -> Version {
        let last = journal.next_index() - 1;
        let term = journal.showing(Visibility::Accepted).term(last).unwrap_or(1);
        let vote = journal.value(VOTE).map_or(0, |v| u64::from_le_bytes(v[..].try_into().unwrap()));
        Version { tip: self.ledger.find(last, term), vote }
    }

    /// Whether `journal` shows `version`, or what installs make of it.
    pub(super) fn follows_from(&self, name: Name, version: Version, journal: &Journal) -> bool {
        let (replica, shown) = (&self.replicas[name], self.shown_by(journal));
        let voted = replica.installs.iter().any(|install| install.vote == shown.vote);
        // A log is dropped only if it lacks the snapshot's record.
        let reset = (voted || replica.streamed_to)
            && journal.base().is_some_and(|base| base.index + 1 == journal.next_index())
            && !self.ledger.contains(version.tip, shown.tip);
        (shown.tip == version.tip || reset)
            && (shown.vote == version.vote || (voted && shown.vote > version.vote))
    }

    /// Notes what installs have done to a running journal, and gives its version.
    pub(super) fn catch_up(&mut self, name: Name, journal: &Journal) -> Version {
        let (before, shown) = (self.replicas[name].now(), self.shown_by(journal));
        if shown != before {
            note!("{name}: an install has made {shown:?}");
            assert!(self.follows_from(name, before, journal), "{before:?} became {shown:?}");
            self.replicas[name].versions.push(shown);
            self.replicas[name].was_reset |= shown.tip != before.tip;
        }
        shown
    }

    /// Checks that a store may take `tip` as committed.
    #[track_caller]
    pub(super) fn check_committed(&mut self, tip: Tip) {
        let decided = match self.has_sole_writer() {
            true => self.ledger.decide(tip),
            false => self.ledger.contains(self.ledger.decided, tip),
        };
        assert!(decided, "record {} was never committed", self.ledger[tip].index);
    }
}

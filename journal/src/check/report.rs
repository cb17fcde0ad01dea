//! What a check found, and what a repair does about it.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use cairnlog_base::{Damage, Error, ErrorKind, Result};

/// Whether a repair may give up data that it cannot save.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Loss {
    /// If the plan [loses data](Report::loses_data), fail with [`ErrorKind::Protected`] and change
    /// nothing.
    Refuse,
    /// Go ahead. The originals are kept.
    Accept,
}

/// One damaged place, and what mending it costs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    damage: Damage,
    loses_data: bool,
}

impl Finding {
    pub(crate) fn new(damage: Damage, loses_data: bool) -> Self {
        Self { damage, loses_data }
    }

    /// The file, the offset, the indexes and the cause.
    pub fn damage(&self) -> &Damage {
        &self.damage
    }

    /// Whether mending it takes [`Loss::Accept`].
    pub fn loses_data(&self) -> bool {
        self.loses_data
    }
}

/// One thing that a repair does. It displays as a sentence without a full stop.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RepairStep {
    /// Copies these records and the newest named values into a new journal, and moves the old one
    /// into quarantine.
    #[non_exhaustive]
    Rebuild {
        /// The records that are kept.
        indexes: Range<u64>,
    },
    /// Drops the records through this index, which a sound snapshot covers.
    #[non_exhaustive]
    Compact {
        /// The last that is dropped.
        through: u64,
    },
    /// Drops these records, which nothing else has.
    #[non_exhaustive]
    Lose {
        /// The records.
        indexes: Range<u64>,
    },
    /// Goes on without commits that cannot be read. They may have changed named values, holds or
    /// the commit index, and at the log's end they may have held further records.
    #[non_exhaustive]
    GoOnStale,
    /// Takes the label and who commits from the options, since no copy of them is left.
    #[non_exhaustive]
    AssumeIdentity,
    /// Lowers the commit index, so that the records from this index on are not committed.
    #[non_exhaustive]
    Uncommit {
        /// The first that is no longer committed.
        from: u64,
    },
    /// Moves this hold back to the log's new end.
    #[non_exhaustive]
    PullBackHold {
        /// The hold.
        name: String,
    },
    /// Marks this hold as broken, since records that it keeps are compacted.
    #[non_exhaustive]
    BreakHold {
        /// The hold.
        name: String,
    },
    /// Forgets an unfinished install and the batch that came with it.
    #[non_exhaustive]
    CancelInstall,
    /// Moves the snapshot with this id into quarantine.
    #[non_exhaustive]
    QuarantineSnapshot {
        /// The snapshot.
        id: String,
    },
    /// Gives up the only copy of the state through this index. Receiving a snapshot instead of
    /// repairing loses nothing.
    #[non_exhaustive]
    LoseState {
        /// The index that a snapshot must cover.
        through: u64,
    },
    /// Drops these records. A snapshot's state includes them, but an exporter had yet to read them.
    #[non_exhaustive]
    LoseUnexported {
        /// The records.
        indexes: Range<u64>,
    },
    /// Makes the empty directories that a snapshot lacks, as an open for writing does too.
    #[non_exhaustive]
    MakeDirectories {
        /// The snapshot.
        id: String,
    },
}

impl RepairStep {
    /// The variant's name in snake case, such as `lose_state`, for logs and reports.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Rebuild { .. } => "rebuild",
            Self::Compact { .. } => "compact",
            Self::Lose { .. } => "lose",
            Self::GoOnStale => "go_on_stale",
            Self::AssumeIdentity => "assume_identity",
            Self::Uncommit { .. } => "uncommit",
            Self::PullBackHold { .. } => "pull_back_hold",
            Self::BreakHold { .. } => "break_hold",
            Self::CancelInstall => "cancel_install",
            Self::QuarantineSnapshot { .. } => "quarantine_snapshot",
            Self::MakeDirectories { .. } => "make_directories",
            Self::LoseState { .. } => "lose_state",
            Self::LoseUnexported { .. } => "lose_unexported",
        }
    }
}

impl fmt::Display for RepairStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rebuild { indexes: kept } => {
                write!(f, "rebuild the journal with {}, and quarantine the old one", Records(kept))
            }
            Self::Compact { through: index } => {
                write!(f, "compact through index {index}, which a sound snapshot covers")
            }
            Self::Lose { indexes: lost } => write!(f, "lose {}", Records(lost)),
            Self::GoOnStale => f.write_str(
                "go on without the commits that cannot be read: named values, holds and the \
                 commit index may be stale, and the log may have been longer",
            ),
            Self::AssumeIdentity => {
                f.write_str("take the label and who commits from the options, as no copy is left")
            }
            Self::Uncommit { from: index } => write!(f, "lower the commit index to below {index}"),
            Self::PullBackHold { name } => {
                write!(f, "move the hold {name:?} back to the log's end")
            }
            Self::BreakHold { name } => write!(f, "mark the hold {name:?} as broken"),
            Self::CancelInstall => f.write_str("forget the batch of an unfinished install"),
            Self::QuarantineSnapshot { id } => write!(f, "quarantine snapshot {id}"),
            Self::MakeDirectories { id } => {
                write!(f, "make the empty directories of snapshot {id}")
            }
            Self::LoseUnexported { indexes: lost } => {
                write!(f, "lose {} for exporters, though not for the state", Records(lost))
            }
            Self::LoseState { through: index } => write!(
                f,
                "lose the state through index {index}, until a snapshot that covers it is received"
            ),
        }
    }
}

struct Records<'a>(&'a Range<u64>);

impl fmt::Display for Records<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Range { start, end } = *self.0;
        match end.saturating_sub(start) {
            0 => write!(f, "no records before index {start}"),
            1 => write!(f, "record {start}"),
            _ => write!(f, "records {start} to {}", end - 1),
        }
    }
}

/// What a check found, and the plan that mends it. After a repair, the plan has been carried out.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub(super) findings: Vec<Finding>,
    pub(super) steps: Vec<RepairStep>,
    pub(super) kept: Range<u64>,
    pub(super) bytes: u64,
    pub(super) needs_snapshot: Option<u64>,
    pub(super) quarantined: Vec<PathBuf>,
}

impl Report {
    /// Whether nothing is damaged.
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty()
    }

    /// The damage, in the order of the log and then of the snapshots. A segment gets at most 100
    /// entries, and the last then stands for all further ones.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What a repair does.
    pub fn steps(&self) -> &[RepairStep] {
        &self.steps
    }

    /// Whether a repair takes [`Loss::Accept`].
    pub fn loses_data(&self) -> bool {
        self.findings.iter().any(Finding::loses_data)
    }

    /// The records that are in the log after a repair.
    pub fn kept(&self) -> Range<u64> {
        self.kept.clone()
    }

    /// The records that a repair drops and no snapshot covers.
    pub fn lost(&self) -> Option<Range<u64>> {
        self.steps.iter().find_map(|step| match step {
            RepairStep::Lose { indexes: lost } => Some(lost.clone()),
            _ => None,
        })
    }

    /// Whether named values, holds or the commit index may be older after a repair than they were.
    /// A replica must then not trust its vote.
    pub fn may_be_stale(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, RepairStep::GoOnStale | RepairStep::CancelInstall))
    }

    /// The index that a snapshot must cover before a store can recover, even after a repair. That
    /// alone is not damage, since a forced compaction has the same effect.
    pub fn needs_snapshot(&self) -> Option<u64> {
        self.needs_snapshot
    }

    /// The size of the files that were checked.
    pub fn bytes_checked(&self) -> u64 {
        self.bytes
    }

    /// Where a repair has put the originals.
    pub fn quarantined(&self) -> &[PathBuf] {
        &self.quarantined
    }
}

/// How a store adds its snapshots to the [`Report`] on its journal.
pub trait ReportExt {
    /// Adds damage to a snapshot.
    fn add_finding(&mut self, damage: Damage, loses_data: bool);

    /// Counts the bytes of a snapshot.
    fn add_bytes_checked(&mut self, bytes: u64);

    /// Adds the step that sets a damaged snapshot aside.
    fn plan_quarantine(&mut self, id: String);

    /// Adds the step that makes a snapshot's empty directories.
    fn plan_directories(&mut self, id: String);

    /// Adds the step that gives up the state, as of the record `through`.
    fn plan_state_loss(&mut self, through: u64);

    /// Notes what snapshot the store will need.
    fn set_needs_snapshot(&mut self, through: Option<u64>);

    /// Notes where originals went.
    fn add_quarantined(&mut self, path: PathBuf);

    /// Fails if the plan loses data without leave.
    fn permit(&self, loss: Loss) -> Result<()>;
}

impl ReportExt for Report {
    fn add_finding(&mut self, damage: Damage, loses_data: bool) {
        self.findings.push(Finding::new(damage, loses_data));
    }

    fn add_bytes_checked(&mut self, bytes: u64) {
        self.bytes += bytes;
    }

    fn plan_quarantine(&mut self, id: String) {
        self.steps.push(RepairStep::QuarantineSnapshot { id });
    }

    fn plan_directories(&mut self, id: String) {
        self.steps.push(RepairStep::MakeDirectories { id });
    }

    fn plan_state_loss(&mut self, through: u64) {
        self.steps.push(RepairStep::LoseState { through });
    }

    fn set_needs_snapshot(&mut self, through: Option<u64>) {
        self.needs_snapshot = through;
    }

    fn add_quarantined(&mut self, path: PathBuf) {
        self.quarantined.push(path);
    }

    fn permit(&self, loss: Loss) -> Result<()> {
        if loss == Loss::Accept || !self.loses_data() {
            return Ok(());
        }
        use RepairStep::{
            AssumeIdentity, CancelInstall, GoOnStale, Lose, LoseState, LoseUnexported,
        };
        let costly = |step: &&RepairStep| {
            matches!(step, Lose { .. } | LoseState { .. } | LoseUnexported { .. })
                || matches!(step, GoOnStale | AssumeIdentity | CancelInstall)
        };
        let costs: Vec<_> = self.steps.iter().filter(costly).map(RepairStep::to_string).collect();
        let costs = if costs.is_empty() { "lose data".to_owned() } else { costs.join("; ") };
        let message = format!("the loss was not accepted, and a repair would {costs}");
        Err(Error::new(ErrorKind::Protected, message))
    }
}

//! Judges a checked journal and its snapshots together. No I/O.

use std::path::Path;

use cairnlog_journal::internal::{Checked, Plan as JournalPlan, ReportExt};
use cairnlog_snapshot::internal::CoversExt;

use crate::install::Intent;
use crate::inventory::{Inventory, Listed};
use crate::{Base, Covers, Damage, Error, ErrorKind, Report, Result, SnapshotId, SnapshotInfo};

/// A snapshot that has been read.
pub(super) struct Examined {
    pub(super) info: SnapshotInfo,
    pub(super) label: Option<String>,
    pub(super) damage: Vec<Damage>,
    /// An empty directory that is missing, if that is all that is wrong.
    pub(super) gap: Option<Damage>,
    /// Whether it was there before the journal was read.
    pub(super) due: bool,
}

impl Examined {
    /// What it covers, if it is sound.
    fn covers(&self) -> Option<&Covers> {
        self.info.covers().filter(|_| self.damage.is_empty())
    }

    fn listed(&self) -> Listed {
        Listed { damage: self.damage.first().cloned(), ..Listed::of(&self.info) }
    }
}

pub(super) struct Plan {
    pub(super) report: Report,
    pub(super) journal: JournalPlan,
    /// The snapshots to quarantine.
    pub(super) damaged: Vec<SnapshotId>,
}

impl Plan {
    /// `snapshots` are oldest first, and `dir` is the journal's. Rather than lose data, a replica may
    /// go on from the `peers_base`, and then needs a snapshot.
    pub(super) fn new(
        dir: &Path,
        mut checked: Checked,
        snapshots: Vec<Examined>,
        labelled: bool,
        peers_base: Option<Base>,
    ) -> Result<Self> {
        if !labelled {
            check_labels(&mut checked, &snapshots)?;
        }
        let (checked, uninstalled) = settle_intent(dir, checked, &snapshots)?;
        let journal = plan_journal(dir, checked, &snapshots, peers_base);

        let mut report = journal.report.clone();
        let committed = report.kept().start..journal.committed_end();
        let whole = journal.base.is_none_or(|base| base.index >= committed.start);
        // An install that was never acknowledged may be undone, unless its end is among the lost.
        let counts = |s: &&Examined| Some(s.info.id()) != uninstalled || report.may_be_stale();
        let listed = snapshots.iter().filter(counts).map(Examined::listed).collect();
        let stateless = journal.is_stateless();
        let mut inventory = Inventory {
            committed,
            whole,
            stateless,
            lowest_hold: None,
            unarchived: None,
            snapshots: listed,
        };
        let (need, newest) = (inventory.need(), inventory.newest().map(|newest| newest.id));

        let (mut damaged, mut loses_state) = (Vec::new(), false);
        for Examined { info, damage, gap, .. } in snapshots {
            let id = info.id();
            if let Some(gap) = gap {
                report.plan_directories(id.to_string());
                report.add_finding(gap, false);
            }
            let counts = inventory.damaged().any(|damaged| damaged.id == id);
            let costly = counts && need.is_some() && newest < Some(id);
            if !damage.is_empty() {
                report.plan_quarantine(id.to_string());
                damaged.push(id);
            }
            loses_state |= costly;
            damage.into_iter().for_each(|damage| report.add_finding(damage, costly));
            report.add_bytes_checked(info.size());
        }
        need.filter(|_| loses_state).into_iter().for_each(|it| report.plan_state_loss(it));
        inventory.snapshots.retain(|snapshot| snapshot.damage.is_none());
        report.set_needs_snapshot(inventory.need());
        Ok(Self { report, journal, damaged })
    }
}

/// Refuses another store's snapshots, as an open does. They must never stand in for records.
fn check_labels(checked: &mut Checked, snapshots: &[Examined]) -> Result<()> {
    let mut labels = snapshots.iter().filter_map(|s| Some((s.info.id(), s.label.as_deref()?)));
    let ours = checked.label_or(labels.clone().next_back().map(|(_, label)| label));
    labels.find(|&(_, theirs)| !ours.is_empty() && theirs != ours).map_or(Ok(()), |(id, theirs)| {
        let message = format!("snapshot {id} is labelled {theirs:?}, not {ours:?}");
        Err(Error::new(ErrorKind::WrongLabel, message))
    })
}

/// Ends an unfinished install as an open would once the damaged snapshots are in quarantine. Names
/// its snapshot if that is one of them.
fn settle_intent(
    dir: &Path,
    mut checked: Checked,
    snapshots: &[Examined],
) -> Result<(Checked, Option<SnapshotId>)> {
    let Some(note) = checked.intent()? else { return Ok((checked, None)) };
    let intent = Intent::read(&note)?;
    let arrived = snapshots.iter().find(|snapshot| intent.is_for(&snapshot.info));
    if arrived.is_some_and(|snapshot| snapshot.damage.is_empty()) {
        return Ok((checked.fulfil_intent(dir)?, None));
    }
    checked.cancel_intent();
    Ok((checked, arrived.map(|snapshot| snapshot.info.id())))
}

fn plan_journal(
    dir: &Path,
    mut checked: Checked,
    snapshots: &[Examined],
    peers_base: Option<Base>,
) -> JournalPlan {
    if let Some(newest) = snapshots.iter().rev().filter(|s| s.due).find_map(Examined::covers) {
        checked.must_reach(dir, newest.index());
    }
    let sound = Vec::from_iter(snapshots.iter().filter_map(Examined::covers));
    let base = |covers: &&Covers| {
        Base::new(covers.index(), covers.term()).with_position(covers.position())
    };
    let bases = Vec::from_iter(sound.iter().map(base));
    let plan = match sound.last() {
        Some(newest) => checked.plan_behind(&bases, (newest.processed_index(), newest.processed())),
        None => checked.plan(&bases),
    };
    match peers_base.filter(|&base| plan.report.loses_data() && checked.may_go_on_from(base)) {
        Some(base) => checked.plan(&[bases, vec![base]].concat()),
        None => plan,
    }
}

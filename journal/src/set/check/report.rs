//! What a check of a set has found, and what a repair does about it.

use std::path::PathBuf;

use cairnlog_base::internal::ErrorExt;
use cairnlog_base::{Error, ErrorKind, Result};

use super::salvage::{Salvage, Salvaged};
use crate::check::{Finding, Loss, Report, ReportExt};

/// What a check found in a set's shared journal, and a [`Report`] on each of its members. After a
/// repair, their plans have been carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetReport {
    findings: Vec<Finding>,
    members: Vec<(String, Report)>,
    lost_members: u64,
    bytes: u64,
    quarantined: Vec<PathBuf>,
}

impl SetReport {
    pub(super) fn new(shared: &Report, salvage: &Salvage) -> Self {
        let costly = salvage.lost > 0
            || salvage.is_roster_in_doubt
            || salvage.members.values().any(Salvaged::is_harmed);
        let found = shared.findings().iter().map(|it| (it.damage(), it.loses_data()));
        let found = found.chain(salvage.senseless.iter().map(|damage| (damage, true)));
        let findings = found
            .map(|(damage, may_cost)| Finding::new(damage.clone(), may_cost && costly))
            .collect();
        Self {
            findings,
            members: Vec::new(),
            lost_members: salvage.lost,
            bytes: shared.bytes_checked(),
            quarantined: Vec::new(),
        }
    }

    /// Whether nothing is damaged.
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty()
            && self.lost_members == 0
            && self.members.iter().all(|(_, report)| report.is_sound())
    }

    /// Whether a repair takes [`Loss::Accept`].
    pub fn loses_data(&self) -> bool {
        self.findings.iter().any(Finding::loses_data)
            || self.lost_members > 0
            || self.members.iter().any(|(_, report)| report.loses_data())
    }

    /// The damage to the shared journal. Its indexes are that journal's own.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Each member's name and report, in the order of the names. Damage to the shared journal is
    /// in the report of each member that has lost anything by it, or may have.
    pub fn members(&self) -> &[(String, Report)] {
        &self.members
    }

    /// How many members have lost the records that gave their names, and have no segment of their
    /// own. A repair drops them, and moves their directories into quarantine.
    pub fn lost_members(&self) -> u64 {
        self.lost_members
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

/// How a [`SetReport`] is put together.
pub trait SetReportExt {
    /// Adds the report on the next member.
    fn add_member(&mut self, name: String, report: Report);

    /// Notes where originals went.
    fn add_quarantined(&mut self, paths: Vec<PathBuf>);

    /// Fails if the plans lose data without leave.
    fn permit(&self, loss: Loss) -> Result<()>;
}

impl SetReportExt for SetReport {
    fn add_member(&mut self, name: String, report: Report) {
        self.bytes += report.bytes_checked();
        self.members.push((name, report));
    }

    fn add_quarantined(&mut self, paths: Vec<PathBuf>) {
        self.quarantined.extend(paths);
    }

    fn permit(&self, loss: Loss) -> Result<()> {
        for (name, report) in &self.members {
            report
                .permit(loss)
                .map_err(|error| error.wrap(error.kind(), format!("member {name:?}")))?;
        }
        if loss == Loss::Accept || !self.loses_data() {
            return Ok(());
        }
        let message = "the loss was not accepted, and a repair would forget members that were created or removed in what is lost";
        Err(Error::new(ErrorKind::Protected, message))
    }
}

//! `cairnlog verify` and `cairnlog repair`.

mod heal;
mod set;

use std::ops::Range;
use std::path::{Path, PathBuf};

use cairnlog::Progress;
use cairnlog::{ErrorKind, Finding, Loss, Options, RepairStep, Report};
use clap::Args;
use indicatif::HumanBytes;
use serde_json::{Value, json};

use crate::args::{CommitBy, Common, directory};
use crate::failure::{Failure, Result, Status};
use crate::output::{self, Output};
use crate::progress::Bar;
use crate::text;

/// Check every checksum, and list each damage with its remedy (live)
#[derive(Debug, Args)]
#[command(after_help = "Example:\n  cairnlog verify data --json | jq .damage")]
pub(crate) struct Verify {
    /// The store's directory
    dir: PathBuf,
    /// Print a JSON object
    #[arg(long)]
    json: bool,
}

impl Verify {
    pub(crate) fn run(self, common: &Common) -> Result {
        check_target(common, &self.dir)?;
        if common.member.is_some() || common.means_a_whole_set(&self.dir) {
            return set::verify(common, &self.dir, self.json);
        }
        let (dir, report) = (&common.words(&self.dir), verify(&self.dir, common.options())?);
        let heals = heal::averts_all_loss(common, &self.dir, &[], [&report].into_iter());
        conclude(report.is_sound(), |output| match self.json {
            true => output.json(&object(dir, &report, heals)),
            false if report.is_sound() => {
                let (kept, bytes) =
                    (text::records(report.kept()), HumanBytes(report.bytes_checked()));
                output.line(format_args!("no damage in {bytes}, with {kept}"))?;
                need(dir, &report, output)
            }
            false => plan(dir, &report, heals, output),
        })
    }
}

const EXAMPLES: &str = "\
Examples:
  cairnlog repair data
  cairnlog repair data --apply
  cairnlog repair data --apply --accept-loss
  cairnlog repair data --from s3://bucket/data --apply
  cairnlog repair data --exec 'ssh host cairnlog serve data' --apply";

/// Say how damage would be mended and what that loses, or mend it
#[derive(Debug, Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Repair {
    /// The store's directory
    dir: PathBuf,
    /// Do it, keeping the originals in quarantine/
    #[arg(long)]
    apply: bool,
    /// Also if data is lost
    #[arg(long, requires = "apply")]
    accept_loss: bool,
    /// Who commits, if the journal is too damaged to say [default: journal]
    #[arg(long, value_enum, value_name = "WHO")]
    commit_by: Option<CommitBy>,
    #[command(flatten)]
    sources: heal::Sources,
}

impl Repair {
    pub(crate) fn run(self, common: &Common) -> Result {
        check_target(common, &self.dir)?;
        let options = CommitBy::apply(self.commit_by, common.options());
        let loss = if self.accept_loss { Loss::Accept } else { Loss::Refuse };
        let has_healed = self.sources.heal(common, &self.dir, options.clone(), self.apply)?;
        if common.member.is_some() || common.means_a_whole_set(&self.dir) {
            return set::repair(common, &self.dir, self.apply.then_some(loss), has_healed);
        }
        let path = directory(&self.dir)?;
        let report = match self.apply {
            true => {
                apply(loss, |progress| cairnlog::repair_blocking(path, options, loss, progress))?
            }
            false => verify(&self.dir, options)?,
        };
        let dir = &common.words(&self.dir);
        if !self.apply && !report.is_sound() {
            return conclude(false, |output| plan(dir, &report, false, output));
        }
        output::print(|output| {
            if report.is_sound() && !has_healed {
                output.line("nothing to repair")?;
            }
            list(output, "found", report.findings().iter().map(Finding::damage))?;
            list(output, "done", report.steps())?;
            list(output, "kept", report.quarantined().iter().map(|path| path.display()))?;
            need(dir, &report, output)
        })
    }
}

fn check_target(common: &Common, dir: &Path) -> Result {
    if common.means_a_whole_set(dir) { common.refuse_label() } else { common.check_member(dir) }
}

fn apply<T>(loss: Loss, repair: impl FnOnce(Progress) -> cairnlog::Result<T>) -> Result<T> {
    repair(Bar::bytes("repairing").progress()).map_err(|error| {
        if error.kind() == ErrorKind::Protected && loss == Loss::Refuse {
            Failure::new(Status::Damaged, format_args!("{error}; --accept-loss allows that, but first try --from or --exec if another copy has the records"))
        } else {
            error.into()
        }
    })
}

fn verify(dir: &Path, options: Options) -> Result<Report> {
    Ok(cairnlog::verify_blocking(directory(dir)?, options, Bar::bytes("verifying").progress())?)
}

/// Prints a report. Its damage decides the status, whether or not anyone reads on.
fn conclude(is_sound: bool, write: impl FnOnce(&mut Output) -> Result) -> Result {
    match output::print(write) {
        Err(failure) if !failure.is_closed_pipe() => Err(failure),
        _ if is_sound => Ok(()),
        _ => Err(Failure::quiet(Status::Damaged)),
    }
}

fn list(output: &mut Output, name: &str, items: impl IntoIterator<Item: ToString>) -> Result {
    items.into_iter().try_for_each(|item| output.line(format_args!("{name}: {}", item.to_string())))
}

fn cost(loses_data: bool) -> &'static str {
    if loses_data { "loses data" } else { "loses no data" }
}

/// Here and below, `heals` says that `repair` averts the report's loss by healing, with no source.
fn describe(found: &Finding, heals: bool) -> String {
    format!("{} (mending it {})", found.damage(), cost(found.loses_data() && !heals))
}

/// The kind and the text of each step.
fn steps(report: &Report, heals: bool) -> Vec<(&str, String)> {
    let heals = heals && report.loses_data();
    let healing = heals.then(|| ("heal", "heal the journal, which needs no source".to_owned()));
    let is_left = |step: &&RepairStep| {
        !heals || matches!(step.kind(), "quarantine_snapshot" | "make_directories")
    };
    let left = report.steps().iter().filter(is_left).map(|step| (step.kind(), step.to_string()));
    healing.into_iter().chain(left).collect()
}

fn loses_state(report: &Report) -> bool {
    report.steps().iter().any(|step| matches!(step, RepairStep::LoseState { .. }))
}

/// Whether the journal loses something, which another copy of it may have.
fn loses_records(report: &Report) -> bool {
    report.steps().iter().any(|it| matches!(it.kind(), "lose" | "go_on_stale" | "lose_unexported"))
}

/// Here and below, `dir` is the arguments that name the store.
fn plan(dir: &str, report: &Report, heals: bool, output: &mut Output) -> Result {
    list(output, "damage", report.findings().iter().map(|it| describe(it, heals)))?;
    list(output, "a repair would", steps(report, heals).into_iter().map(|(_, text)| text))?;
    if loses_state(report) {
        let receive = receive_command(dir);
        output.line(format_args!(
            "to keep the state, first pipe a sound snapshot into `{receive}`"
        ))?;
    }
    if loses_records(report) && !heals {
        advise_healing(dir, output)?;
    }
    advise(dir, report.loses_data() && !heals, output)
}

fn advise_healing(dir: &str, output: &mut Output) -> Result {
    output.line(format_args!(
        "to keep the records, first try `cairnlog repair {dir} --from PATH_OR_URL --apply` with a copy or a backup location, or --exec with a peer"
    ))
}

fn advise(dir: &str, loses_data: bool, output: &mut Output) -> Result {
    let (repair, cost) = (repair_command(dir, loses_data), cost(loses_data));
    output.line(format_args!("to mend it, run `{repair}`, which {cost}"))
}

/// A store may be undamaged and still unable to rebuild its state.
fn need(dir: &str, report: &Report, output: &mut Output) -> Result {
    let Some(index) = report.needs_snapshot() else { return Ok(()) };
    let receive = receive_command(dir);
    output.line(format_args!("the state needs a snapshot through index {index}: see `{receive}`"))
}

fn repair_command(dir: &str, loses_data: bool) -> String {
    let leave = if loses_data { " --accept-loss" } else { "" };
    format!("cairnlog repair {dir} --apply{leave}")
}

fn receive_command(dir: &str) -> String {
    format!("cairnlog snapshot receive {dir}")
}

fn bounds(mut indexes: Range<u64>) -> Value {
    json!({ "first_index": indexes.clone().next(), "last_index": indexes.next_back() })
}

fn finding(found: &Finding, heals: bool) -> Value {
    let (damage, indexes) = (found.damage(), found.damage().indexes());
    json!({
        "file": damage.file().to_string_lossy(),
        "offset": damage.offset(),
        "first_index": indexes.as_ref().map(|indexes| indexes.start),
        "last_index": indexes.and_then(|mut indexes| indexes.next_back()),
        "cause": damage.cause(),
        "loses_data": found.loses_data() && !heals,
    })
}

fn object(dir: &str, report: &Report, heals: bool) -> Value {
    let step = |(kind, text)| json!({ "kind": kind, "text": text });
    let (loses_data, mut kept) = (report.loses_data() && !heals, report.kept());
    if let Some(saved) = report.lost().filter(|_| heals) {
        kept.end = kept.end.max(saved.end);
    }
    json!({
        "sound": report.is_sound(),
        "bytes_checked": report.bytes_checked(),
        "damage": Vec::from_iter(report.findings().iter().map(|it| finding(it, heals))),
        "remedy": (!report.is_sound()).then(|| repair_command(dir, loses_data)),
        "steps": Vec::from_iter(steps(report, heals).into_iter().map(step)),
        "loses_data": loses_data,
        "kept": bounds(kept),
        "lost": report.lost().filter(|_| !heals).map(bounds),
        "may_be_stale": report.may_be_stale() && !heals,
        "needs_snapshot": report.needs_snapshot(),
    })
}

//! `cairnlog verify` and `cairnlog repair` on a set, or on one of its members.

use std::path::Path;

use cairnlog::{Finding, Loss, Report, SetReport, StoreSet};
use indicatif::HumanBytes;
use serde_json::{Value, json};

use super::{advise, advise_healing, apply, conclude, describe, finding, heal, list};
use super::{loses_records, need, object, repair_command, steps};
use crate::args::{Common, directory};
use crate::failure::Result;
use crate::output::{self, Output};
use crate::progress::Bar;
use crate::text;

pub(super) fn check(common: &Common, dir: &Path) -> Result<SetReport> {
    let (dir, bar) = (directory(dir)?, Bar::bytes("verifying"));
    Ok(match &common.member {
        Some(name) => StoreSet::verify_member_blocking(dir, name, common.options(), bar.progress()),
        None => StoreSet::verify_blocking(dir, common.options(), bar.progress()),
    }?)
}

/// The arguments for the repair. Damage to the shared journal takes one of the whole set.
fn to_repair(common: &Common, dir: &Path, report: &SetReport) -> String {
    if report.findings().is_empty() { common.words(dir) } else { text::store_words(dir, None) }
}

pub(super) fn verify(common: &Common, dir: &Path, json: bool) -> Result {
    let report = check(common, dir)?;
    let members = report.members().iter().map(|(_, it)| it);
    let heals = heal::averts_all_loss(common, dir, report.findings(), members);
    conclude(report.is_sound(), |output| match json {
        true => output.json(&set_object(common, dir, &report, heals)),
        false if report.is_sound() => {
            let contents = match report.members() {
                [(_, only)] if common.member.is_some() => text::records(only.kept()),
                members => text::count(members.len() as u64, "member"),
            };
            output.line(format_args!(
                "no damage in {}, with {contents}",
                HumanBytes(report.bytes_checked())
            ))?;
            needs(dir, &report, output)
        }
        false => plan(common, dir, &report, heals, output),
    })
}

/// Says what a repair would do or, given what `loss` it may accept, does it.
pub(super) fn repair(common: &Common, dir: &Path, loss: Option<Loss>, has_healed: bool) -> Result {
    let (path, options) = (directory(dir)?, common.options());
    let report = match (loss, &common.member) {
        (None, _) => check(common, dir)?,
        (Some(loss), None) => apply(loss, |it| StoreSet::repair_blocking(path, options, loss, it))?,
        (Some(loss), Some(name)) => {
            apply(loss, |it| StoreSet::repair_member_blocking(path, name, options, loss, it))?
        }
    };
    if loss.is_none() && !report.is_sound() {
        return conclude(false, |output| plan(common, dir, &report, false, output));
    }
    output::print(|output| {
        if report.is_sound() && !has_healed {
            output.line("nothing to repair")?;
        }
        details(&report, ["found", "done"], |found| found.damage().to_string(), false, output)?;
        list(output, "kept", report.quarantined().iter().map(|path| path.display()))?;
        needs(dir, &report, output)
    })
}

fn plan(
    common: &Common,
    dir: &Path,
    report: &SetReport,
    heals: bool,
    output: &mut Output,
) -> Result {
    details(report, ["damage", "a repair would"], |it| describe(it, heals), heals, output)?;
    let (dir, loses_data) = (&to_repair(common, dir, report), report.loses_data() && !heals);
    if loses_data && report.members().iter().any(|(_, it)| loses_records(it)) {
        advise_healing(dir, output)?;
    }
    advise(dir, loses_data, output)
}

/// Lists the damage and the steps, under these two `names`.
fn details(
    report: &SetReport,
    [damage, step]: [&str; 2],
    show: impl Fn(&Finding) -> String + Copy,
    heals: bool,
    output: &mut Output,
) -> Result {
    list(output, &format!("the shared journal: {damage}"), report.findings().iter().map(show))?;
    let lost = Some(report.lost_members())
        .filter(|&lost| lost > 0 && !heals)
        .map(|lost| text::count(lost, "member"));
    list(output, step, lost.map(|lost| format!("drop {lost} of which not even the name is left")))?;
    report.members().iter().try_for_each(|(name, member)| {
        list(output, &format!("member {name:?}: {damage}"), member.findings().iter().map(show))?;
        let steps = steps(member, heals).into_iter().map(|(_, text)| text);
        list(output, &format!("member {name:?}: {step}"), steps)
    })
}

fn needs(dir: &Path, report: &SetReport, output: &mut Output) -> Result {
    report
        .members()
        .iter()
        .try_for_each(|(name, it)| need(&text::store_words(dir, Some(name)), it, output))
}

/// For one member it has the fields of a lone store's too.
fn set_object(common: &Common, dir: &Path, report: &SetReport, heals: bool) -> Value {
    let loses_data = report.loses_data() && !heals;
    let remedy =
        (!report.is_sound()).then(|| repair_command(&to_repair(common, dir, report), loses_data));
    let with = |mut object: Value, key: &str, value: Value| {
        object[key] = value;
        object
    };
    let member = |(name, it): &(String, Report)| {
        let object =
            with(object(&text::store_words(dir, Some(name)), it, heals), "name", json!(name));
        with(object, "remedy", json!(remedy.as_ref().filter(|_| !it.is_sound())))
    };
    let of_members = report
        .members()
        .iter()
        .flat_map(|(name, it)| it.findings().iter().map(move |it| (Some(name), it)));
    let damage = report.findings().iter().map(|it| (None, it)).chain(of_members);
    let mut object = match report.members() {
        [only] if common.member.is_some() => member(only),
        members => json!({ "members": Vec::from_iter(members.iter().map(member)) }),
    };
    object["sound"] = json!(report.is_sound());
    object["bytes_checked"] = json!(report.bytes_checked());
    object["damage"] =
        damage.map(|(name, it)| with(finding(it, heals), "store", json!(name))).collect();
    object["remedy"] = json!(remedy);
    object["loses_data"] = json!(loses_data);
    object["lost_members"] = json!(if heals { 0 } else { report.lost_members() });
    object
}

//! `cairnlog repair --from` and `--exec`: healing, which comes before the repair itself.

use std::ffi::{OsStr, OsString};
use std::path::Path;
use std::process::ExitStatus;

use cairnlog::{DamagedPart, Finding, Healed, Healer, Options, Report, StoreSet, Unhealed};
use clap::Args;
use indicatif::HumanBytes;

use super::{conclude, list, loses_state, set, verify};
use crate::args::{Common, directory, is_lone_store};
use crate::backup::KeyFile;
use crate::failure::{Failure, Result, Status};
use crate::output::{self, Output};
use crate::progress::Bar;
use crate::{exec, messages, text};

#[derive(Debug, Args)]
pub(crate) struct Sources {
    /// First heal records from another copy of the store, or a backup location; may be repeated
    #[arg(long, value_name = "PATH_OR_URL")]
    from: Vec<OsString>,
    /// The same from the `cairnlog serve` that `sh -c CMD` runs; may be repeated
    #[arg(long, value_name = "CMD")]
    exec: Vec<OsString>,
    #[command(flatten)]
    key: KeyFile,
}

impl Sources {
    /// Says whether it has healed anything. It ends the command where the repair must not follow.
    pub(super) fn heal(
        &self,
        common: &Common,
        dir: &Path,
        options: Options,
        apply: bool,
    ) -> Result<bool> {
        if self.from.is_empty() && self.key.is_given() {
            return Err(Failure::new(
                Status::Usage,
                "--key-file is for a backup location in --from",
            ));
        } else if self.from.is_empty()
            && self.exec.is_empty()
            && !averts_loss(common, dir, &options)
        {
            return Ok(false);
        } else if common.member.is_some() && !StoreSet::exists(directory(dir)?, &options)? {
            return Err(Failure::failed(format_args!("there is no set in {}", dir.display())));
        }
        let bar = Bar::bytes("healing");
        let mut healer = Healer::new().dry_run(!apply).with_progress(bar.progress());
        healer = common.member.iter().fold(healer, Healer::member);
        for from in &self.from {
            healer = self.add(healer, from, common)?;
        }
        let mut children = Vec::new();
        for command in &self.exec {
            let (child, from, to) = exec::spawn(command)?;
            healer = healer.peer_blocking(from, to);
            children.push(child);
        }
        let healed = cairnlog::heal_blocking(directory(dir)?, options, healer);
        // Each has said on stderr why it failed, and the result says what that has cost.
        let ends = Vec::from_iter(children.iter_mut().map(|it| exec::end(it).ok().flatten()));
        drop(bar);
        self.report(&healed?, &ends, apply)
    }

    fn add<'a>(&self, healer: Healer<'a>, from: &OsStr, common: &Common) -> Result<Healer<'a>> {
        let path = Path::new(from);
        let is_url = !path.exists() && from.to_string_lossy().contains(':');
        if is_lone_store(path) || StoreSet::exists(directory(path)?, &common.options())? {
            Ok(healer.copy(path, common.options()))
        } else if is_url || path.join("backups").is_dir() {
            Ok(healer.backups(&self.key.open(from)?))
        } else {
            Err(Failure::failed(format_args!(
                "there is no store, set or backup in {}",
                path.display()
            )))
        }
    }

    /// `ends` says how each command of `--exec` has ended.
    fn report(&self, healed: &Healed, ends: &[Option<ExitStatus>], apply: bool) -> Result<bool> {
        let names = Vec::from_iter(self.from.iter().chain(&self.exec));
        let errors = healed.source_errors().iter();
        let mut errors = errors.map(|(number, error)| {
            let end = number.checked_sub(self.from.len()).and_then(|command| ends[command]);
            let code = end.and_then(|it| it.code()).filter(|&code| code != 0);
            let end = code.map(|code| format!("; the command failed (exit status: {code})"));
            format!("cannot use {:?}: {error}{}", names[*number], end.unwrap_or_default())
        });
        let has_found = !healed.parts().is_empty() || !healed.is_sound();
        let write = |output: &mut Output| {
            let name = if apply { "healed" } else { "would heal" };
            list(output, name, healed.parts().iter().map(describe))?;
            list(output, "cannot heal", healed.left().iter().map(describe))
        };
        // No loss is accepted for the sake of a mistyped source.
        let fatal = if healed.is_sound() { None } else { errors.next_back() };
        errors.for_each(messages::say);
        if let Some(why) = fatal {
            return output::print(write).and(Err(Failure::failed(why)));
        } else if healed.left().iter().any(|it| it.why_left() == Some(Unhealed::Mismatch)) {
            let why = "a source is not a copy of this log; to repair without it, leave it out";
            return output::print(write).and(Err(Failure::new(Status::Damaged, why)));
        } else if !apply && has_found {
            let advice = match healed.is_sound() {
                true => "to heal it, add --apply",
                false if healed.parts().is_empty() => {
                    "try another source; `cairnlog verify` says what a repair without one would cost"
                }
                false => {
                    "--apply heals what it can; `cairnlog verify` then says what the rest would cost"
                }
            };
            return conclude(false, |output| write(output).and_then(|()| output.line(advice)))
                .map(|()| false);
        }
        output::print(write)?;
        if has_found {
            let segments = text::count(healed.rewritten().len() as u64, "segment");
            messages::note(format_args!(
                "fetched {}, and rewrote {segments}",
                HumanBytes(healed.bytes_fetched())
            ));
        }
        Ok(!healed.parts().is_empty())
    }
}

/// Whether healing needs no source, as for a vote with a second copy, where a repair would lose data.
fn averts_loss(common: &Common, dir: &Path, options: &Options) -> bool {
    unaided(common, dir, options).is_some()
        && match common.member.is_some() || common.means_a_whole_set(dir) {
            true => set::check(common, dir).is_ok_and(|it| it.loses_data()),
            false => verify(dir, options.clone()).is_ok_and(|it| it.loses_data()),
        }
}

/// Whether the healing that `repair` does by itself averts all the loss that these `reports` foresee,
/// with the damage to a set's `shared` journal. They go by a repair alone.
pub(super) fn averts_all_loss<'a>(
    common: &Common,
    dir: &Path,
    shared: &'a [Finding],
    reports: impl Iterator<Item = &'a Report> + Clone,
) -> bool {
    let found = shared.iter().chain(reports.clone().flat_map(Report::findings));
    let mut costly = found.filter(|it| it.loses_data()).peekable();
    // Healing does not look at snapshots, nor at members' segments behind a damaged shared journal.
    costly.peek().is_some()
        && !reports.into_iter().any(loses_state)
        && unaided(common, dir, &common.options()).is_some_and(|healed| {
            costly.all(|found| {
                healed.parts().iter().any(|it| it.damage().file() == found.damage().file())
            })
        })
}

/// A dry run without a source, if that heals all that it finds. Any error is left for the repair to meet.
fn unaided(common: &Common, dir: &Path, options: &Options) -> Option<Healed> {
    let bar = Bar::bytes("examining");
    let healer = Healer::new().dry_run(true).with_progress(bar.progress());
    let healer = common.member.iter().fold(healer, Healer::member);
    let healed = cairnlog::heal_blocking(dir, options.clone(), healer);
    drop(bar);
    healed.ok().filter(|it| it.is_sound() && !it.parts().is_empty())
}

fn describe(part: &DamagedPart) -> String {
    let member = part.member().map(|name| format!("member {name:?}: ")).unwrap_or_default();
    let term = part.term().map(|term| format!(" (term {term})")).unwrap_or_default();
    let why = part.why_left().map(|why| format!("; {why}")).unwrap_or_default();
    format!("{member}{}{term}{why}", part.damage())
}

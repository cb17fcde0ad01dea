//! What can go wrong, and the rules that say when.

use std::path::PathBuf;
use std::time::Duration;

use super::dice::Dice;
use super::fs::Fs;
use super::op::{Call, OpKind, Target};
use crate::Disk;

/// What befalls an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The power goes, as in [`Sim::power_cut`](super::Sim::power_cut).
    PowerCut,
    /// The calling process is killed.
    Kill,
    /// It fails with this `errno`. A failed file sync marks the file's pages clean. Calls on
    /// locks fail only by a rule that names their kind.
    Error(i32),
    /// It finds the disk full, and fails if it needs space.
    NoSpace,
    /// A read or a write does only some of its bytes.
    Short,
    /// One bit flips on the medium: in the operation's range if it has one, or else anywhere in
    /// its open file.
    Rot,
    /// The page cache drops its clean pages first.
    Evict,
}

impl Fault {
    /// An I/O error.
    pub const EIO: Self = Self::Error(libc::EIO);
    /// A full disk, even where space was reserved, as on a copy-on-write file system.
    pub const ENOSPC: Self = Self::Error(libc::ENOSPC);
    /// No descriptor is free. Unless its rule names other kinds, it befalls only what needs one:
    /// opening and creating files, and listing and syncing directories that are not open.
    pub const EMFILE: Self = Self::Error(libc::EMFILE);
}

/// How much of an operation is done when it fails or its process dies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Effect {
    /// None of it.
    None,
    /// A seeded part of a write, an allocation or a sync; none of anything else.
    Part,
    /// All of it.
    All,
    /// At a kill, the process's started writes land this much later. Otherwise all of it.
    Late(Duration),
}

/// When a [`Fault`] strikes. A new rule strikes once, at the next operation.
///
/// ```
/// use cairnlog_disk::sim::{Fault, OpKind, Rule};
///
/// let third_sync = Rule::new(Fault::EIO).on(OpKind::Sync).path("journal/").nth(2);
/// let now_and_then = Rule::new(Fault::Short).rate(0.05);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Rule {
    pub(super) fault: Fault,
    pub(super) effect: Option<Effect>,
    kinds: Vec<OpKind>,
    path: Option<String>,
    process: Option<u32>,
    skip: u64,
    times: Option<u64>,
    rate: Option<f64>,
    lasts: Option<Duration>,
    /// When it ends, once it has struck.
    until: Option<Duration>,
}

impl Rule {
    /// A rule for every operation that `fault` can befall.
    pub fn new(fault: Fault) -> Self {
        let (effect, kinds, path, process, skip, times, rate, lasts, until) = Default::default();
        Self { fault, effect, kinds, path, process, skip, times, rate, lasts, until }
    }

    /// Only operations of this kind, or of another that the rule names.
    pub fn on(self, kind: OpKind) -> Self {
        self.on_any(&[kind])
    }

    /// Only operations of these kinds, such as [`OpKind::CHANGES`].
    pub fn on_any(mut self, kinds: &[OpKind]) -> Self {
        self.kinds.extend(kinds);
        self
    }

    /// Only operations with `text` in one of their paths.
    pub fn path(self, text: impl Into<String>) -> Self {
        Self { path: Some(text.into()), ..self }
    }

    /// Only operations of this process.
    pub fn process(self, disk: &Disk) -> Self {
        Self { process: Some(disk.process_id()), ..self }
    }

    /// Lets `n` matching operations pass first.
    pub fn nth(self, n: u64) -> Self {
        Self { skip: n, ..self }
    }

    /// Strikes at most this often.
    pub fn times(self, times: u64) -> Self {
        Self { times: Some(times), ..self }
    }

    /// Strikes each matching operation with this chance, for as long as
    /// [`times`](Self::times) does not end it. 1.0 means always.
    pub fn rate(self, rate: f64) -> Self {
        Self { rate: Some(rate), ..self }
    }

    /// Goes on striking for `time` from its first strike, as a shortage does: every matching
    /// operation, unless it has a [`rate`](Self::rate).
    pub fn lasting(self, time: Duration) -> Self {
        Self { lasts: Some(time), rate: self.rate.or(Some(1.0)), ..self }
    }

    /// Fixes how much of the struck operation is done. By default the seed decides, except that an
    /// error leaves names and lengths as they were.
    pub fn effect(self, effect: Effect) -> Self {
        Self { effect: Some(effect), ..self }
    }

    fn matches(&self, call: &Call<'_>, fs: &Fs) -> bool {
        use OpKind::{Create, FindLock, List, Lock, Open, Read, SyncDir, Unlock, Write};
        let is_open = matches!(call.target, Target::Entered(_));
        let kind_fits = match self.fault {
            Fault::Error(libc::EMFILE | libc::ENFILE) if is_open => false,
            _ if !self.kinds.is_empty() => self.kinds.contains(&call.kind),
            Fault::EMFILE => matches!(call.kind, Open | Create | List | SyncDir),
            Fault::Error(_) => !matches!(call.kind, Lock | Unlock | FindLock),
            Fault::Short => matches!(call.kind, Read | Write),
            _ => true,
        };
        let path_fits = |text: &String| {
            let op = call.describe(fs);
            let has_text = |path: &PathBuf| path.to_string_lossy().contains(text);
            has_text(&op.path) || op.to.iter().any(has_text)
        };
        kind_fits
            && self.process.is_none_or(|process| process == call.process)
            && self.path.as_ref().is_none_or(path_fits)
    }
}

/// Shows `call` to every rule, and returns the fault of the oldest that strikes. Another that was
/// due strikes at its next match.
pub(super) fn strike(
    rules: &mut Vec<Rule>,
    call: &Call<'_>,
    fs: &Fs,
    dice: &mut Dice,
    now: Duration,
) -> Option<(Fault, Option<Effect>)> {
    let mut struck = None;
    rules.retain_mut(|rule| {
        if rule.until.is_some_and(|until| until <= now) {
            return false;
        }
        let mut left = rule.times.unwrap_or(if rule.rate.is_some() { u64::MAX } else { 1 });
        if left > 0 && rule.matches(call, fs) {
            if rule.skip > 0 {
                rule.skip -= 1;
            } else if struck.is_none() && rule.rate.is_none_or(|rate| dice.chance(rate)) {
                struck = Some((rule.fault, rule.effect));
                left -= 1;
                rule.times = Some(left);
                rule.until = rule.until.or(rule.lasts.map(|time| now.saturating_add(time)));
            }
        }
        left > 0
    });
    struck
}

//! Asking the sources for lost records, and taking only the right ones.

use std::collections::BTreeMap;
use std::ops::Range;

use cairnlog_base::{Damage, Error, ErrorKind, Progress, Result};

use super::remains::{Remains, Verdict};
use super::{Answer, Healed, Lent, Question, Reply, Source, Unhealed};
use crate::check::Outline;
use crate::format::time::Time;
use crate::log::{Base, State};
use crate::options::CommitBy;

pub(crate) type Records = BTreeMap<u64, Lent>;

/// What is known of some records, by ranges that are in order.
#[derive(Clone, Debug)]
pub(crate) struct Runs<T>(pub(crate) Vec<(Range<u64>, T)>);

impl<T> Default for Runs<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T: Copy> Runs<T> {
    pub(crate) fn at(&self, index: u64) -> Option<T> {
        let (indexes, value) = self.0.get(self.0.partition_point(|(it, _)| it.end <= index))?;
        indexes.contains(&index).then_some(*value)
    }

    pub(crate) fn within(&self, indexes: Range<u64>) -> impl Iterator<Item = (Range<u64>, T)> {
        let later = &self.0[self.0.partition_point(|(it, _)| it.end <= indexes.start)..];
        let clip = move |(it, value): &(Range<u64>, T)| {
            (it.start.max(indexes.start)..it.end.min(indexes.end), *value)
        };
        later.iter().map(clip).take_while(|(it, _)| !it.is_empty())
    }
}

/// Consecutive records that are lost, and all that could tell whether a replacement is right.
#[derive(Clone, Debug)]
pub(crate) struct Wanted {
    pub(crate) indexes: Range<u64>,
    pub(crate) damage: Damage,
    pub(crate) terms: Runs<u64>,
    pub(crate) times: Runs<Time>,
    pub(crate) remains: BTreeMap<u64, Remains>,
    /// The sound records on either side.
    pub(crate) neighbours: Records,
    /// They took no more bytes than this.
    pub(crate) room: u64,
}

impl Wanted {
    pub(crate) fn new(indexes: Range<u64>, damage: Damage, room: u64) -> Self {
        let (terms, times, remains, neighbours) = Default::default();
        Self { indexes, damage, terms, times, remains, neighbours, room }
    }
}

/// The runs among `indexes` that `has` is false of.
pub(crate) fn runs_without(indexes: Range<u64>, has: impl Iterator<Item = u64>) -> Vec<Range<u64>> {
    let (mut runs, mut at) = (Vec::new(), indexes.start);
    for index in has.filter(|index| indexes.contains(index)).chain([indexes.end]) {
        runs.extend((at < index).then_some(at..index));
        at = index.saturating_add(1);
    }
    runs
}

/// The log that is being healed.
#[derive(Clone, Debug)]
pub(crate) struct DamagedLog {
    /// Empty for a lone journal.
    pub(crate) member: String,
    label: String,
    /// A source that differs in a record before this has another log.
    committed_end: u64,
    /// A copy of the log cannot have other records before this, however old it is.
    settled_end: u64,
}

impl DamagedLog {
    pub(crate) fn new(member: &str, state: &State) -> Self {
        let identity = &state.named.identity;
        let (committed_end, settled_end) = match identity.commit_by {
            CommitBy::Caller => (state.commit_end, state.commit_end),
            // All that is durable counts as committed, and may yet be truncated.
            CommitBy::Journal => (u64::MAX, if state.cuts == 0 { u64::MAX } else { 0 }),
        };
        Self {
            member: member.to_owned(),
            label: identity.label.clone(),
            committed_end,
            settled_end,
        }
    }
}

/// How one call heals.
pub struct Healing<'a> {
    sources: Vec<Box<dyn Source + 'a>>,
    /// Whether records with the same index and term are the same.
    pub unique_terms: bool,
    /// Whether no segment is replaced.
    pub is_dry_run: bool,
    /// Counts the bytes that are examined.
    pub progress: Progress,
    /// The one member of a set that is examined, or the one that a lone journal asks for.
    pub member: Option<String>,
    /// Empty unless a closed set's shared journal lacks only members' records.
    pub outline: Outline,
    pub(crate) healed: Healed,
}

impl std::fmt::Debug for Healing<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Healing").field("sources", &self.sources.len()).finish_non_exhaustive()
    }
}

/// All that one source has said of some records.
#[derive(Default)]
struct Offer {
    records: Records,
    /// Whether its label shows that it has the same log.
    is_named: bool,
    has_damage: bool,
    base: Option<Base>,
}

impl<'a> Healing<'a> {
    /// They are asked in this order.
    pub fn new(sources: Vec<Box<dyn Source + 'a>>) -> Self {
        let (unique_terms, is_dry_run, progress, member, outline, healed) = Default::default();
        Self { sources, unique_terms, is_dry_run, progress, member, outline, healed }
    }

    /// Closes the sources, and says what was done.
    pub async fn finish(mut self) -> Healed {
        for source in &mut self.sources {
            source.close().await;
        }
        self.healed
    }

    /// Those of `wanted` that could be had, and why the others could not.
    pub(crate) async fn fetch(
        &mut self,
        damaged_log: &DamagedLog,
        wanted: &Wanted,
    ) -> (Records, Unhealed) {
        let (mut known, mut why) = (wanted.neighbours.clone(), Unhealed::NoSource);
        let mut bases = Vec::new();
        for number in 0..self.sources.len() {
            for run in runs_without(wanted.indexes.clone(), known.keys().copied()) {
                let beside = [run.start.checked_sub(1), Some(run.end)];
                let [before, after] = beside.map(|index| known.get(&index?).map(Lent::stored_len));
                let asked =
                    run.start - u64::from(before.is_some())..run.end + u64::from(after.is_some());
                let most_bytes = wanted.room + (before.unwrap_or(0) + after.unwrap_or(0)) as u64;
                let question =
                    Question { member: damaged_log.member.clone(), indexes: asked, most_bytes };
                let taken = self.gather(number, damaged_log, question).await.and_then(|offer| {
                    let base = offer.base.filter(|base| offer.is_named && base.index >= run.start);
                    let lack = self.take(damaged_log, wanted, run, offer, &mut known)?;
                    bases.extend(base);
                    Ok(lack)
                });
                why = why.worse(taken.unwrap_or_else(|refusal| refusal));
            }
        }
        known.retain(|index, _| wanted.indexes.contains(index));
        if (known.len() as u64) < wanted.indexes.end - wanted.indexes.start
            && let Some(base) = bases.into_iter().max_by_key(|base| base.index)
        {
            let noted = self.healed.bases.entry(damaged_log.member.clone()).or_insert(base);
            *noted = std::cmp::max_by_key(*noted, base, |base| base.index);
        }
        (known, why)
    }

    async fn gather(
        &mut self,
        number: usize,
        damaged_log: &DamagedLog,
        mut question: Question,
    ) -> Result<Offer, Unhealed> {
        let mut offer = Offer::default();
        while !question.indexes.is_empty() {
            if self.healed.source_errors.iter().any(|(failed, _)| *failed == number) {
                return Err(Unhealed::SourceFailed);
            }
            let answer = self.sources[number].ask(question.clone()).await;
            let Answer { label, reply } =
                answer.and_then(|it| check(it, &question)).map_err(|error| {
                    self.healed.source_errors.push((number, error));
                    Unhealed::SourceFailed
                })?;
            // One that has no such log, or cannot read its label, gives an empty one.
            let has_log = matches!(reply, Reply::Have(_) | Reply::Absent { base: Some(_), .. });
            if has_log && label.as_ref().is_some_and(|label| *label != damaged_log.label) {
                return Err(Unhealed::Mismatch);
            }
            offer.is_named |= has_log && label.is_none_or(|label| !label.is_empty());
            question.indexes.start = match reply {
                Reply::Have(records) => {
                    let bytes = records.iter().map(|it| it.stored_len() as u64).sum();
                    self.healed.bytes_fetched += bytes;
                    question.most_bytes =
                        question.most_bytes.checked_sub(bytes).ok_or(Unhealed::Mismatch)?;
                    let end = question.indexes.start + records.len() as u64;
                    offer.records.extend((question.indexes.start..end).zip(records));
                    end
                }
                Reply::Absent { until, base } => {
                    offer.base = base.or(offer.base);
                    until
                }
                Reply::Damaged { until } => {
                    offer.has_damage = true;
                    until
                }
            };
        }
        Ok(offer)
    }

    /// Adds to `known` those of `run` that `offer` has and that are the lost ones. Says why any
    /// others are lacking, or why none can be trusted.
    fn take(
        &self,
        damaged_log: &DamagedLog,
        wanted: &Wanted,
        run: Range<u64>,
        mut offer: Offer,
        known: &mut Records,
    ) -> Result<Unhealed, Unhealed> {
        let agree = |index| Some(known.get(&index)?.is_same_as(offer.records.get(&index)?));
        let (before, after) = (run.start.checked_sub(1).and_then(agree), agree(run.end));
        if before == Some(false) || after == Some(false) && run.end < damaged_log.committed_end {
            return Err(Unhealed::Mismatch);
        }
        // Two logs that have the same record have the same ones before it.
        let mut proven_end = if after == Some(true) { run.end } else { 0 };
        let mut is_related = offer.is_named || before.or(after) == Some(true);
        let mut lack = if offer.has_damage { Unhealed::DamagedAtSource } else { Unhealed::Absent };
        let mut differing = run.end;
        for (&index, record) in offer.records.range(run.clone()) {
            let verdict = wanted.remains.get(&index).map(|it| it.judge(index, record));
            let has_term = wanted.terms.at(index).map(|term| term == record.term);
            if has_term == Some(false) || verdict == Some(Verdict::Contradicted) {
                if index < damaged_log.committed_end || index < proven_end {
                    return Err(Unhealed::Mismatch);
                }
                (differing, lack) = (index, Unhealed::Mismatch);
                break;
            }
            is_related |= verdict == Some(Verdict::Proven);
            // The checksum does not cover the term.
            if has_term.is_some() && (verdict == Some(Verdict::Proven) || self.unique_terms) {
                proven_end = proven_end.max(index + 1);
            }
        }
        let sure_end = if is_related { proven_end.max(damaged_log.settled_end) } else { 0 };
        for (index, record) in offer.records.split_off(&run.start) {
            if index < differing.min(sure_end) {
                known.insert(index, record);
            } else if index < differing {
                lack = lack.worse(Unhealed::Unproven);
            }
        }
        Ok(lack)
    }
}

/// Fails unless `answer` gets on with `question`, and stays within it.
fn check(answer: Answer, question: &Question) -> Result<Answer> {
    let Range { start, end } = question.indexes;
    let until = match &answer.reply {
        Reply::Have(records) => start.saturating_add(records.len() as u64),
        Reply::Absent { base: Some(base), .. } if base.index == u64::MAX => start,
        Reply::Absent { until, .. } | Reply::Damaged { until } => *until,
    };
    match start < until && until <= end {
        true => Ok(answer),
        false => Err(Error::new(ErrorKind::BadStream, "the answer is not to what was asked")),
    }
}

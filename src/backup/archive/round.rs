//! One round: what has changed since the last cut, and the parts that say so. All of it blocks.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use cairnlog_journal::internal::{History, JournalExt, NO_TIME};

use crate::backup::buffer::{Buffer, Pool};
use crate::backup::format::manifest::LONE;
use crate::backup::format::part::{Cut, Item, MAX_PARTS_BYTES, begin_part};
use crate::backup::format::reach::{Fingerprint, Mark, Reach};
use crate::backup::format::records::Encoder;
use crate::backup::format::saved::Saved;
use crate::backup::source::{
    Followed, Logs, Moment, Steps, describe, of_member, reach_before, rewritten,
};
use crate::{Bytes, CommitBy, Journal, Result};

/// A store as the location has it at the last cut.
#[derive(Clone, Debug)]
pub(super) struct Tip {
    pub(super) saved: Arc<Saved>,
    /// What its log has dropped since, if the same view has watched that throughout.
    pub(super) history: Option<History>,
}

pub(super) type Tips = BTreeMap<String, Tip>;

impl Tip {
    pub(super) fn reach(&self) -> Reach {
        self.saved.reach.expect("all that an archiver writes has one")
    }

    fn is_blank(&self) -> bool {
        self.reach().whole_from == Some(self.reach().last.end)
    }

    /// Whether `log` has the records that follow, after the very ones that were sent.
    fn goes_on_in(&self, log: &Journal) -> Result<bool> {
        let (reach, origin) = (self.reach(), log.origin());
        let (next, is_uncut) = (reach.last.end, origin.cuts == reach.origin.cuts);
        // A snapshot that is put before a whole log changes what the records mean.
        let starts_alike = match log.base() {
            // A backup starts at its snapshot, also where the log has never been compacted.
            None => reach.whole_from.is_none_or(|from| from == log.indexes().start),
            Some(base) => reach.whole_from != base.index.checked_add(1),
        };
        if origin.journal != reach.origin.journal
            || !(log.readable_from()..=log.indexes().end).contains(&next)
            || !starts_alike
            || (self.is_blank() && !is_uncut)
        {
            return Ok(false);
        } else if let Some(history) = &self.history {
            return Ok(history.dropped_from().is_none_or(|from| from >= next.max(1)));
        }
        match reach.fingerprints[1].filter(|_| next > log.readable_from()) {
            // A copy of the directory has the same id, and may have gone another way.
            Some(last) if is_uncut || log.commit_by() == CommitBy::Caller => {
                Ok(Fingerprint::of(&log.get(next - 1)?) == last)
            }
            _ => Ok(is_uncut),
        }
    }
}

/// A store that has changed.
#[derive(Debug)]
struct Delta {
    name: String,
    followed: Arc<Followed>,
    before: Arc<Saved>,
    is_new: bool,
    /// Its reach is still that of `before`.
    now: Saved,
    history: History,
}

/// How the logs stand to the location.
#[derive(Debug)]
pub(super) struct Round {
    /// The stores whose logs do not go on from it.
    pub(super) gaps: BTreeSet<String>,
    /// The stores as they are once the round is sent, as far as it has been read.
    pub(super) tips: Vec<(String, Tip)>,
    pub(super) removed: Vec<String>,
    deltas: VecDeque<Delta>,
    reading: Option<(Delta, Encoder<Steps>)>,
    /// Encoded items that are in no part yet.
    waiting: VecDeque<(Vec<u8>, Bytes)>,
    cut: Cut,
    /// Whether the cut has been encoded.
    has_ended: bool,
}

impl Round {
    pub(super) fn between(
        tips: &Tips,
        logs: &Logs,
        Moment { time, sequence }: Moment,
    ) -> Result<Self> {
        let cut = Cut { time, earliest: i64::MAX, latest: i64::MIN, is_steady: true, sequence };
        let removed = tips.keys().filter(|name| !logs.contains_key(*name)).cloned().collect();
        let (gaps, new_tips, deltas, reading, waiting, has_ended) = Default::default();
        let mut round =
            Self { gaps, tips: new_tips, removed, deltas, reading, waiting, cut, has_ended };
        for (name, followed) in logs {
            round
                .compare(name, tips.get(name), followed)
                .map_err(|error| of_member(name, error))?;
        }
        round.cut.is_steady = round.removed.is_empty();
        round.waiting.extend(round.removed.iter().map(|name| Item::Removed(name.clone()).encode()));
        Ok(round)
    }

    fn compare(&mut self, name: &str, tip: Option<&Tip>, followed: &Arc<Followed>) -> Result<()> {
        let (log, name) = (&followed.log, name.to_owned());
        let is_another =
            |tip: &Tip| tip.is_blank() || tip.reach().origin.journal != log.origin().journal;
        // Before the look, so that no truncation falls between the two.
        let history = log.history();
        let (before, is_new) = match tip {
            Some(tip) if tip.goes_on_in(log)? => (Arc::clone(&tip.saved), false),
            _ if name != LONE
                && tip.is_none_or(is_another)
                && (log.base().is_none() || log.is_stateless()) =>
            {
                self.removed.extend(tip.map(|_| name.clone()));
                (Arc::new(before_its_records(log)), true)
            }
            _ => {
                self.gaps.insert(name);
                return Ok(());
            }
        };
        let reach = before.reach.expect("a tip has one");
        let Reach { origin, whole_from, .. } = reach_before(log, reach.last);
        let reach = Some(Reach { origin, whole_from, ..reach });
        let indexes = before.indexes.end..log.indexes().end;
        // The commit index may lie before the new records.
        let now = describe(log, before.commit_end.min(indexes.end)..indexes.end);
        let now = Saved { reach, indexes, ..now };
        let has_changed = !now.indexes.is_empty()
            || (now.commit_end, &now.values, &now.holds)
                != (before.commit_end, &before.values, &before.holds);
        if is_new || has_changed {
            let followed = Arc::clone(followed);
            self.deltas.push_back(Delta { name, followed, before, is_new, now, history });
        } else if tip.is_some_and(|tip| tip.history.is_none()) {
            self.tips.push((name, Tip { saved: before, history: Some(history) }));
        }
        Ok(())
    }

    /// Whether there is nothing to send.
    pub(super) fn is_empty(&self) -> bool {
        self.deltas.is_empty() && self.removed.is_empty()
    }

    /// The next part, and whether it is the last.
    pub(super) fn part(&mut self, pool: &Pool) -> Result<(Buffer, bool)> {
        let mut out = pool.copy(&begin_part());
        loop {
            while let Some((head, rest)) = self.waiting.front() {
                if out.len() + head.len() + rest.len() > MAX_PARTS_BYTES {
                    return Ok((out, false));
                }
                out.push(head);
                out.push(rest);
                self.waiting.pop_front();
            }
            if !self.read_on(pool)? {
                return Ok((out, true));
            }
        }
    }

    /// Adds an item to those that wait. Says whether the cut was still to come.
    fn read_on(&mut self, pool: &Pool) -> Result<bool> {
        let item = if let Some((delta, mut encoder)) = self.reading.take() {
            let (name, first) = (delta.name.clone(), delta.now.indexes.start);
            match encoder.piece(pool).map_err(|error| of_member(&name, error))? {
                Some((next, piece)) => {
                    self.reading = Some((delta, encoder));
                    Item::Records { name, first, next, piece: Bytes::from_owner(piece) }
                }
                None => Item::Store(name, self.cut.time, self.finish(delta, encoder)?),
            }
        } else if let Some(delta) = self.deltas.pop_front() {
            let (last, end) = (delta.now.reach.expect("a tip has one").last, delta.now.indexes.end);
            let steps = Steps::new(&delta.followed.log, last, end, last.end.saturating_add(1));
            let added = Item::Added(delta.name.clone(), Arc::clone(&delta.before));
            self.waiting.extend(delta.is_new.then(|| added.encode()));
            self.reading = Some((delta, Encoder::new(steps, last.end, BTreeSet::new())));
            return Ok(true);
        } else if self.has_ended {
            return Ok(false);
        } else {
            self.end(Vec::new());
            return Ok(true);
        };
        let (head, rest) = item.encode();
        match self.reading.is_none() && self.deltas.is_empty() {
            // In one part, so that the last file tells all about a lone store.
            true => self.end(head),
            false => self.waiting.push_back((head, rest)),
        }
        Ok(true)
    }

    /// Has the cut wait, after `head`.
    fn end(&mut self, mut head: Vec<u8>) {
        head.extend(Item::Cut(self.cut).encode().0);
        self.waiting.push_back((head, Bytes::new()));
        self.has_ended = true;
    }

    fn finish(&mut self, delta: Delta, encoder: Encoder<Steps>) -> Result<Arc<Saved>> {
        let Delta { name, before, now, history, .. } = delta;
        let (trail, mut reach) =
            (encoder.into_steps().into_trail(), now.reach.expect("a tip has one"));
        reach.is_steady = now.values == before.values;
        if let Some(last) = now.indexes.clone().next_back() {
            if !history.stands_through(last) {
                return Err(of_member(&name, rewritten()));
            }
            reach.is_steady &= trail.is_steady && trail.opening == before.values;
            (reach.first, reach.last) = (reach.first.or(trail.first), trail.last);
            reach.fingerprints = trail.fingerprints;
        }
        self.cut.earliest = self.cut.earliest.min(trail.earliest);
        self.cut.latest = self.cut.latest.max(trail.latest);
        self.cut.is_steady &= reach.is_steady;
        let saved = Arc::new(Saved { reach: Some(reach), ..now });
        self.tips.push((name, Tip { saved: Arc::clone(&saved), history: Some(history) }));
        Ok(saved)
    }
}

/// A new member as it would be without its records.
fn before_its_records(log: &Journal) -> Saved {
    let (first, base) = (log.indexes().start, log.base());
    let last = Mark { end: first, position: base.and_then(|base| base.position), time: NO_TIME };
    let (values, holds) = Default::default();
    Saved {
        base,
        values,
        holds,
        reach: Some(reach_before(log, last)),
        ..describe(log, first..first)
    }
}

//! A backup location as a source for healing. It reads only the pieces that have the records.

use std::ops::Range;
use std::sync::Arc;

use cairnlog_journal::internal::{Answer, Answering, Lent, NO_TIME, Question, Reply, Source};

use super::Backups;
use super::archive::read::Walk;
use super::create::Made;
use super::format::manifest::LONE;
use super::format::part::Item;
use super::format::records::{Decoder, Values};
use super::format::saved::Saved;
use super::job::Job;
use super::timeline::Timeline;
use crate::{Error, ErrorKind, Result};

impl Source for Backups {
    fn ask(&mut self, question: Question) -> Answering<'_> {
        Box::pin(self.0.run(|job| answer(job, question)))
    }
}

/// Gives as many as the newest backup has that has the first, with what was archived after it.
async fn answer(job: Arc<Job>, question: Question) -> Result<Answer> {
    let (Range { start, end }, mut timeline) =
        (question.indexes.clone(), Timeline::of_all(&job).await?);
    let (mut until, mut is_damaged) = (end, false);
    while let Some(base) = timeline.older().await? {
        let name = match (base.manifest.set, &job.member) {
            (None, _) => LONE,
            (Some(_), None) if question.member.is_empty() => {
                let message =
                    format!("the backups in {} are of a set, and no member was named", job.storage);
                return Err(Error::new(ErrorKind::InvalidInput, message));
            }
            (Some(_), member) => member.as_ref().unwrap_or(&question.member),
        };
        let mut found =
            Found { question: question.clone(), records: Vec::new(), label: None, later: end };
        let read = found.read(&job, &mut timeline, &base, name).await;
        if !found.records.is_empty() {
            return Ok(Answer {
                label: Some(found.label.unwrap_or_default()),
                reply: Reply::Have(found.records),
            });
        }
        match read {
            Err(error) if error.kind() == ErrorKind::Damaged => is_damaged = true,
            read => read?,
        }
        until = until.min(found.later).max(start + 1);
    }
    let reply = match is_damaged || timeline.unreadable.is_some() {
        true => Reply::Damaged { until },
        false => Reply::Absent { until, base: None },
    };
    Ok(Answer { label: Some(String::new()), reply })
}

/// What one backup has given.
struct Found {
    /// What is still wanted.
    question: Question,
    records: Vec<Lent>,
    label: Option<String>,
    /// Where it may be of use, if it is of none for the first record.
    later: u64,
}

/// A log's stream, from some piece on.
struct Stream {
    decoder: Decoder,
    /// That of the last record. Streams of earlier releases do not state it in each piece.
    term: Option<u64>,
}

impl Stream {
    fn from(next: u64) -> Self {
        Self { decoder: Decoder::after(next, NO_TIME, Values::new()), term: None }
    }
}

impl Found {
    fn is_done(&self) -> bool {
        self.question.indexes.is_empty()
    }

    async fn read(
        &mut self,
        job: &Arc<Job>,
        timeline: &mut Timeline,
        base: &Made,
        name: &str,
    ) -> Result<()> {
        let saved = base.manifest.stores.get(name);
        if let Some(saved) = saved {
            self.label = Some(saved.label.clone());
            if self.question.indexes.start < saved.indexes.start {
                self.later = saved.indexes.start;
                return Ok(());
            }
            self.read_log(job, saved).await?;
        }
        let leg = if self.is_done() { None } else { Some(timeline.leg(base).await?) };
        let Some((from, to)) = base.manifest.node.zip(leg.as_ref().and_then(|it| it.end)) else {
            return Ok(());
        };
        let mut walk = Walk::new(job, timeline.chain(), from.part, to);
        // The round's first record, the first that no piece has completed, and the stream if it is read.
        let (mut round, mut begins, mut stream) = (None, 0, None);
        while !self.is_done()
            && let Some((_, items)) = walk.next().await?
        {
            for (_, item) in items.into_iter().filter(|(_, item)| item.name() == Some(name)) {
                match item {
                    Item::Added(_, saved) => {
                        (self.label, round) = (Some(saved.label.clone()), None)
                    }
                    // A later member may have its name.
                    Item::Removed(_) if !self.records.is_empty() => return Ok(()),
                    Item::Records { first, next, piece, .. } => {
                        if round.replace(first) != Some(first) {
                            (begins, stream) = (first, None);
                        }
                        // One that completes no record may begin the one that is wanted.
                        if next > self.question.indexes.start || next == begins || stream.is_some()
                        {
                            self.take(
                                stream.get_or_insert_with(|| Stream::from(begins)),
                                &piece,
                                next,
                            )?;
                        }
                        begins = next;
                    }
                    _ => {}
                }
            }
        }
        leg.and_then(|leg| leg.damage).map_or(Ok(()), Err)
    }

    async fn read_log(&mut self, job: &Arc<Job>, saved: &Saved) -> Result<()> {
        let (start, end) = (self.question.indexes.start, self.question.indexes.end);
        let start_of =
            |at: usize| at.checked_sub(1).map_or(saved.indexes.start, |at| saved.log[at].0);
        let is_before = |&at: &usize| start_of(at) < saved.log[at].0 && saved.log[at].0 <= start;
        let nearest = (0..saved.log.len()).rfind(is_before).map_or(0, |at| at + 1);
        self.question.indexes.end = end.min(saved.indexes.end).max(start);
        for first in [nearest, 0] {
            let mut stream = Stream::from(start_of(first));
            for &(next, piece) in &saved.log[first..] {
                if self.is_done() {
                    break;
                }
                self.later = self.later.min(if next > start { next } else { u64::MAX });
                let bytes = Arc::clone(job).fetch(piece, |bytes| bytes).await?;
                if !self.take(&mut stream, &bytes, next)? {
                    break;
                }
            }
            if !self.records.is_empty() || nearest == saved.log.len() {
                break;
            }
        }
        self.question.indexes.end =
            if self.question.most_bytes == 0 { self.question.indexes.start } else { end };
        Ok(())
    }

    /// Takes what is wanted of a piece that ends before the record `next`. False, if it would have
    /// to know the term from an earlier one.
    fn take(&mut self, stream: &mut Stream, piece: &[u8], next: u64) -> Result<bool> {
        let (Question { indexes, most_bytes, .. }, mut has_terms) = (&mut self.question, true);
        let read = stream.decoder.read(piece, next, |decoded| {
            if !decoded.states_term && stream.term.is_none() {
                return has_terms = false;
            }
            let record = Lent::of_entry(decoded.entry, stream.term.unwrap_or_default());
            stream.term = Some(record.term);
            if decoded.index == indexes.start && !Range::is_empty(indexes) {
                *most_bytes = most_bytes.saturating_sub(record.stored_len() as u64);
                // No more would fit, so this is another log. The caller finds that out.
                *indexes = indexes.start + 1..if *most_bytes == 0 { 0 } else { indexes.end };
                self.records.push(record);
            }
        });
        read.map(|()| has_terms)
    }
}

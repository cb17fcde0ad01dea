//! Reads the records that a check has found intact. All of it blocks.

use std::ops::Range;
use std::path::{Path, PathBuf};

use cairnlog_base::internal::DamageExt;
use cairnlog_base::{Damage, Result};
use cairnlog_disk::Disk;

use super::dating::Dating;
use crate::check::Origin;
use crate::format::Seq;
use crate::format::name::Name;
use crate::log::{Batch, Entry, Terms};
use crate::segment::{Scanner, missing};

pub(crate) struct Copier {
    disk: Disk,
    dir: PathBuf,
    /// What is left to copy, last first.
    runs: Vec<(Range<u64>, Origin)>,
    /// Earlier records are only walked over.
    first: u64,
    open: Option<(Seq, Scanner, Dating)>,
    /// From the footer of the last segment that had its terms left there.
    terms: Option<(Seq, Terms)>,
}

impl Copier {
    pub(crate) fn new(
        disk: &Disk,
        dir: &Path,
        mut runs: Vec<(Range<u64>, Origin)>,
        first: u64,
    ) -> Self {
        runs.reverse();
        Self { disk: disk.clone(), dir: dir.to_owned(), runs, first, open: None, terms: None }
    }

    pub(crate) fn is_done(&self) -> bool {
        self.runs.is_empty()
    }

    /// About `most` bytes of records.
    pub(crate) fn next_batch(&mut self, most: u64) -> Result<Batch> {
        let mut batch = Batch::new();
        self.read(most, |_, entry| batch.push(entry)).map(|()| batch)
    }

    /// Hands `take` about `most` bytes of records, each with its index.
    pub(crate) fn read(&mut self, most: u64, mut take: impl FnMut(u64, Entry<'_>)) -> Result<()> {
        let mut bytes = 0;
        while bytes < most
            && let Some((indexes, origin)) = self.runs.last_mut()
        {
            let (_, scanner, dating) = match &mut self.open {
                Some(open) if open.0 == origin.seq => open,
                other => {
                    let path = Name::Segment(origin.seq).within(&self.dir);
                    let mut scanner =
                        Scanner::open_to_check(&self.disk, &path)?.ok_or_else(|| missing(&path))?;
                    let dating = Dating::new(&mut scanner, origin)?;
                    other.insert((origin.seq, scanner, dating))
                }
            };
            let index = indexes.start;
            if origin.has_many_terms
                && self.terms.as_ref().is_none_or(|(seq, _)| *seq != origin.seq)
            {
                self.terms = Some((origin.seq, origin.read_terms(scanner)?));
            }
            let stored = self
                .terms
                .as_ref()
                .filter(|_| origin.has_many_terms)
                .and_then(|(_, all)| all.at(index));
            let term = stored.map_or(origin.term, |(term, _)| term);
            let start = scanner.record(origin.offset..scanner.len())?.map(|(start, ..)| start);
            let time = dating.of(scanner, origin, start.unwrap_or(origin.offset), index)?;
            let found = scanner.record(origin.offset..scanner.len())?;
            let found = found.filter(|(_, slot, bytes)| slot.is_intact(bytes, origin.salt, index));
            let Some((start, slot, data)) = found else {
                let cause = "a record was spoiled during the repair";
                let damage = Damage::new(scanner.path(), origin.offset, cause);
                return Err(damage.affecting(index..index + 1).into());
            };
            // A record of the largest size needs a batch to itself.
            if bytes > 0 && slot.data.len() as u64 > most {
                break;
            }
            if index >= self.first {
                let entry = Entry { time, ..Entry::new(&data[slot.data.clone()]).term(term) };
                take(index, slot.position.into_iter().fold(entry, Entry::position));
            }
            bytes += slot.data.end as u64;
            (indexes.start, origin.offset) = (index + 1, start + slot.data.end as u64);
            self.runs.pop_if(|(indexes, _)| indexes.is_empty());
        }
        Ok(())
    }
}

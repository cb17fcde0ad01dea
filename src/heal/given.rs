//! The replacements that the application has handed in, as a source.

use std::collections::BTreeMap;

use cairnlog_journal::internal::{Answer, Answering, Lent, Question, Reply, Source};

use crate::Entry;

#[derive(Debug, Default)]
pub(super) struct Given(BTreeMap<u64, Lent>);

impl Given {
    pub(super) fn add(&mut self, index: u64, entry: Entry<'_>) {
        let term = self.0.range(..index).next_back().map_or(1, |(_, before)| before.term);
        self.0.insert(index, Lent::of_entry(entry, term));
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl Source for Given {
    fn ask(&mut self, Question { indexes, .. }: Question) -> Answering<'_> {
        let records =
            Vec::from_iter(indexes.clone().map_while(|index| self.0.get(&index).cloned()));
        let until = self.0.range(indexes.clone()).next().map_or(indexes.end, |(&index, _)| index);
        let reply = if records.is_empty() {
            Reply::Absent { until, base: None }
        } else {
            Reply::Have(records)
        };
        Box::pin(async { Ok(Answer { label: None, reply }) })
    }
}

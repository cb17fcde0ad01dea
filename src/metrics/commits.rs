//! The metrics of commits and of the queue, which a set's members share.

use metrics::Label;
use metrics::Unit::{Bytes, Count, Seconds};

use super::series::{Counted, Metric, Recorded};
use crate::JournalStats;

const TOTALS: [Metric; 3] = [
    Metric("cairnlog_commits_total", Count, "Commits, each of one batch or more"),
    Metric("cairnlog_syncs_total", Count, "Syncs for commits"),
    Metric("cairnlog_written_bytes_total", Bytes, "Bytes written for commits, in whole blocks"),
];
const LEVELS: [Metric; 3] = [
    Metric("cairnlog_queued_batches", Count, "Batches that are accepted and not yet durable"),
    Metric("cairnlog_queued_bytes", Bytes, "Bytes that are accepted and not yet durable"),
    Metric("cairnlog_cached_bytes", Bytes, "The memory that keeps the log's end for readers"),
];
const HISTOGRAMS: [Metric; 3] = [
    Metric("cairnlog_commit_duration_seconds", Seconds, "The time of a commit's write and sync"),
    Metric("cairnlog_commit_size_batches", Count, "The batches in a commit"),
    Metric("cairnlog_commit_size_bytes", Bytes, "The bytes in a commit"),
];
const QUANTILES: [Metric; 3] = [
    Metric("cairnlog_commit_seconds", Seconds, "Quantiles of commits' times since the open"),
    Metric("cairnlog_commit_batches", Count, "Quantiles of commits' batches since the open"),
    Metric("cairnlog_commit_bytes", Bytes, "Quantiles of commits' bytes since the open"),
];

#[derive(Debug, Default)]
pub(super) struct Commits {
    totals: Counted<3>,
    histograms: [Recorded; 3],
}

impl Commits {
    pub(super) fn publish(&mut self, store: &Label, of: &JournalStats) {
        self.totals.publish(store, &TOTALS, [of.commit_micros.count(), of.syncs, of.bytes_written]);
        let levels = [of.queued_batches as f64, of.queued_bytes as f64, of.cached_bytes as f64];
        LEVELS.iter().zip(levels).for_each(|(metric, level)| metric.set([store.clone()], level));
        let all = [(&of.commit_micros, 1e-6), (&of.commit_batches, 1.0), (&of.commit_bytes, 1.0)];
        for (which, (histogram, scale)) in all.into_iter().enumerate() {
            self.histograms[which].publish(store, &HISTOGRAMS[which], histogram, scale);
            for (name, quantile) in [("0.5", 0.5), ("0.99", 0.99), ("0.999", 0.999), ("1", 1.0)] {
                let labels = [store.clone(), Label::new("quantile", name)];
                QUANTILES[which].set(labels, histogram.quantile(quantile) as f64 * scale);
            }
        }
    }
}

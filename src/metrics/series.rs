//! The three kinds of metric, each described whenever it is published.

use std::collections::BTreeMap;

use metrics::{Label, Unit, counter, describe_counter, describe_gauge, describe_histogram};
use metrics::{gauge, histogram};

use crate::Histogram;

/// A name, a unit and a description.
pub(super) struct Metric(pub(super) &'static str, pub(super) Unit, pub(super) &'static str);

impl Metric {
    pub(super) fn set<const N: usize>(&self, labels: [Label; N], value: f64) {
        describe_gauge!(self.0, self.1, self.2);
        gauge!(self.0, Vec::from(labels)).set(value);
    }
}

/// How much of some totals has been published. They start anew at each open, while their counters
/// go on, so only their growth is added.
#[derive(Debug)]
pub(super) struct Counted<const N: usize>(pub(super) [u64; N]);

impl<const N: usize> Default for Counted<N> {
    fn default() -> Self {
        Self([0; N])
    }
}

impl<const N: usize> Counted<N> {
    pub(super) fn publish(&mut self, store: &Label, metrics: &[Metric; N], totals: [u64; N]) {
        for ((metric, before), total) in metrics.iter().zip(self.0).zip(totals) {
            describe_counter!(metric.0, metric.1, metric.2);
            counter!(metric.0, vec![store.clone()]).increment(total.saturating_sub(before));
        }
        self.0 = totals;
    }
}

/// How many values of each of a histogram's buckets have been published.
#[derive(Debug, Default)]
pub(super) struct Recorded(BTreeMap<u64, u64>);

impl Recorded {
    /// `scale` turns a value into the metric's unit.
    pub(super) fn publish(&mut self, store: &Label, metric: &Metric, all: &Histogram, scale: f64) {
        describe_histogram!(metric.0, metric.1, metric.2);
        let series = histogram!(metric.0, vec![store.clone()]);
        for (value, count) in all.buckets() {
            let before = self.0.insert(value, count).unwrap_or(0);
            series.record_many(value as f64 * scale, count.saturating_sub(before) as usize);
        }
    }
}

//! Distributions in a journal's figures.

/// A distribution of whole numbers, to within about 6 %.
#[derive(Clone, Debug)]
pub struct Histogram {
    counts: hdrhistogram::Histogram<u64>,
    sum: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: hdrhistogram::Histogram::new(1).expect("one digit is allowed"), sum: 0 }
    }
}

impl Histogram {
    pub(crate) fn record(&mut self, value: u64) {
        // It grows to fit, and fails only for values that no time or size here reaches.
        _ = self.counts.record(value);
        self.sum = self.sum.saturating_add(value);
    }

    /// How many values there are.
    pub fn count(&self) -> u64 {
        self.counts.len()
    }

    /// Their exact sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The value that the fraction `quantile` of them do not exceed; 0 if there are none.
    pub fn quantile(&self, quantile: f64) -> u64 {
        if self.counts.is_empty() { 0 } else { self.counts.value_at_quantile(quantile) }
    }

    /// Each bucket that has values, in order: its highest value, and how many it has.
    pub fn buckets(&self) -> impl Iterator<Item = (u64, u64)> {
        self.counts.iter_recorded().map(|step| (step.value_iterated_to(), step.count_at_value()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn buckets_are_in_order_and_bound_their_values_closely() {
        let mut histogram = Histogram::default();
        assert_eq!(histogram.buckets().count(), 0);
        [1000, 3, 0, 1001, 3].into_iter().for_each(|value| histogram.record(value));
        assert_eq!(Vec::from_iter(histogram.buckets()), [(0, 1), (3, 2), (1023, 2)]);
    }
}

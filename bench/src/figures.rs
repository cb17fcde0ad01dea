//! Measurements boiled down to medians, spreads and ratios, as a table or as JSON.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::Workload;
use crate::device::DEVICE;
use crate::logs::CAIRNLOG;
use crate::meter::Cost;

/// The median of some figures, and their range.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    /// The lowest.
    pub low: f64,
    /// The middle one, or the mean of the middle two.
    pub median: f64,
    /// The highest.
    pub high: f64,
}

impl Spread {
    /// Nothing, if there are no figures.
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<_> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (&low, &high, len) = (sorted.first()?, sorted.last()?, sorted.len());
        Some(Self { low, median: sorted[(len - 1) / 2].midpoint(sorted[len / 2]), high })
    }
}

impl std::fmt::Display for Spread {
    /// The median, and half the range as a share of it.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let spread =
            if self.median > 0.0 { 50.0 * (self.high - self.low) / self.median } else { 0.0 };
        write!(f, "{} ±{spread:.0}%", short(self.median))
    }
}

/// `figure` to three significant digits.
pub fn short(figure: f64) -> String {
    if !figure.is_normal() {
        return figure.to_string();
    }
    let magnitude = figure.abs().log10().floor() as i32 - 2;
    let rounded = (figure / 10f64.powi(magnitude)).round() * 10f64.powi(magnitude);
    let mut text = format!("{rounded:.*}", (-magnitude).max(0) as usize);
    if magnitude > 0 {
        (1..text.len()).rev().skip(2).step_by(3).for_each(|at| text.insert(at, ','));
    }
    text
}

/// Lays out a Markdown table whose first row is its head.
pub fn table(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..rows[0].len()).filter_map(width).collect();
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).map(|(cell, &width)| format!("| {cell:width$} "));
        cells.collect::<String>() + "|\n"
    };
    let rule = widths.iter().map(|&width| "-".repeat(width)).collect();
    [&rows[0], &rule].into_iter().chain(&rows[1..]).map(line).collect()
}

/// Every measurement of a comparison.
#[derive(Debug, Default)]
pub struct Figures {
    /// In the order in which they first ran.
    contenders: Vec<String>,
    costs: BTreeMap<Workload, BTreeMap<String, Vec<Cost>>>,
}

impl Figures {
    /// Adds a measurement.
    pub fn add(&mut self, workload: Workload, contender: &str, cost: Cost) {
        if !self.contenders.iter().any(|known| known == contender) {
            self.contenders.push(contender.to_owned());
        }
        self.costs.entry(workload).or_default().entry(contender.to_owned()).or_default().push(cost);
    }

    /// The workloads that were measured.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        self.costs.keys().copied()
    }

    /// Who was measured.
    pub fn contenders(&self) -> impl Iterator<Item = &str> {
        self.contenders.iter().map(String::as_str)
    }

    fn peers(&self) -> impl Iterator<Item = &str> {
        self.contenders().filter(|name| !name.starts_with(CAIRNLOG) && *name != DEVICE)
    }

    fn spread_by(
        &self,
        workload: Workload,
        contender: &str,
        figure: impl Fn(&Cost) -> Option<f64>,
    ) -> Option<Spread> {
        Spread::of(self.costs.get(&workload)?.get(contender)?.iter().filter_map(figure))
    }

    /// A contender's figure, in the workload's unit.
    pub fn spread(&self, workload: Workload, contender: &str) -> Option<Spread> {
        self.spread_by(workload, contender, |cost| Some(cost.figure(workload)))
    }

    fn median(&self, workload: Workload, contender: &str) -> Option<f64> {
        self.spread(workload, contender).map(|spread| spread.median)
    }

    /// How many times better cairnlog is than `other`, round by round.
    fn advantage_over(&self, workload: Workload, other: &str) -> Option<Spread> {
        let costs = self.costs.get(&workload)?;
        let ratio = |(ours, theirs): (&Cost, &Cost)| {
            workload.advantage(ours.figure(workload), theirs.figure(workload))
        };
        Spread::of(costs.get(CAIRNLOG)?.iter().zip(costs.get(other)?).map(ratio))
    }

    /// How many times better cairnlog is than the best peer.
    pub fn advantage(&self, workload: Workload) -> Option<Spread> {
        let ratios = self.peers().filter_map(|peer| self.advantage_over(workload, peer));
        ratios.min_by(|a, b| a.median.total_cmp(&b.median))
    }

    /// The figures, and cairnlog's ratios beside its targets.
    pub fn table(&self) -> String {
        let head = ["workload", "unit"].into_iter().chain(self.contenders());
        let mut rows = vec![head.chain(["to best peer", "to device"]).map(str::to_owned).collect()];
        for workload in self.workloads() {
            let mut row = vec![workload.to_string(), workload.unit().to_owned()];
            let figure = |name| self.spread(workload, name).map(|spread| spread.to_string());
            row.extend(self.contenders().map(|name| figure(name).unwrap_or_default()));
            row.push(verdict(self.advantage(workload), workload.peer_target()));
            row.push(verdict(self.advantage_over(workload, DEVICE), workload.device_target()));
            rows.push(row);
        }
        table(&rows)
    }

    /// What appends and warm reads cost besides time.
    pub fn cost_table(&self) -> String {
        type Figure = fn(&Cost) -> Option<f64>;
        let kinds: [(&str, Figure); 3] = [
            ("CPU µs per record", |cost| Some(cost.cpu_seconds * 1e6 / cost.records as f64)),
            ("bytes written per record", |cost| {
                Some(cost.device_bytes? as f64 / cost.records as f64)
            }),
            ("peak resident MiB", |cost| Some(cost.peak_resident)),
        ];
        let is_shown = |it: &Workload| it.unit().ends_with("/s") && *it != Workload::ColdScan;
        let head = ["cost", "workload"].into_iter().chain(self.contenders());
        let mut rows = vec![head.map(str::to_owned).collect()];
        for (kind, figure) in kinds {
            for workload in self.workloads().filter(is_shown) {
                let cell = |name| self.spread_by(workload, name, figure).map(|s| short(s.median));
                let cells = self.contenders().map(|name| cell(name).unwrap_or_default());
                rows.push(
                    [kind.to_owned(), workload.to_string()].into_iter().chain(cells).collect(),
                );
            }
        }
        if rows.len() > 1 { table(&rows) } else { String::new() }
    }

    /// The medians, keyed by workload. What was not measured is null.
    pub fn json(&self) -> Value {
        let entry = |workload: Workload| {
            let peers = self.peers().filter_map(|peer| Some((peer, self.median(workload, peer)?)));
            let figures = json!({
                "unit": workload.unit(),
                "cairnlog": self.median(workload, CAIRNLOG),
                "peers": peers.collect::<BTreeMap<_, _>>(),
                "device": self.median(workload, DEVICE),
            });
            (workload.to_string(), figures)
        };
        Value::Object(self.workloads().map(entry).collect())
    }
}

fn verdict(ratio: Option<Spread>, target: Option<f64>) -> String {
    let Some(Spread { low, median, high }) = ratio else { return String::new() };
    let met = target.map(|it| format!(", {} {it}", if median >= it { "meets" } else { "misses" }));
    format!("{}× ({} to {}{})", short(median), short(low), short(high), met.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_keep_three_digits() {
        let shown = [0.001_234, 9.876, 123.4, 1234.0, 987_654.0, 4_321_000.0].map(short);
        assert_eq!(shown, ["0.00123", "9.88", "123", "1,230", "988,000", "4,320,000"]);
    }

    #[test]
    fn the_best_peer_is_the_lowest_where_less_is_better() {
        let mut figures = Figures::default();
        let cost = crate::meter::Meter::start(".".as_ref()).stop(0, 0);
        for round in [[1.0, 8.0, 4.0], [2.0, 8.0, 6.0], [9.0, 8.0, 9.0]] {
            for (name, seconds) in [CAIRNLOG, "a", "b"].into_iter().zip(round) {
                figures.add(Workload::Open, name, Cost { seconds, ..cost });
            }
        }
        assert!(figures.table().contains("3.00× (1.00 to 4.00, misses 10)"), "{}", figures.table());
        let open =
            json!({"unit": "s", "cairnlog": 2.0, "peers": {"a": 8.0, "b": 6.0}, "device": null});
        assert_eq!(figures.json(), json!({ "open": open }));
    }
}

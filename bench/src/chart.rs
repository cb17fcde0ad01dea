//! The comparison as an SVG: a panel of bars for each workload, each with a scale of its own.

use crate::Workload;
use crate::device::DEVICE;
use crate::figures::{Figures, short};
use crate::logs::CAIRNLOG;

const PANEL_WIDTH: usize = 440;
const LABEL_WIDTH: usize = 96;
const LONGEST_BAR: f64 = 250.0;
const ROW: usize = 17;
const MARGIN: usize = 16;

/// Draws `figures`. Bars are medians, and the line across each is its range.
pub fn draw(figures: &Figures) -> String {
    let workloads: Vec<_> = figures.workloads().collect();
    let (mut body, mut y) = (String::new(), MARGIN);
    for pair in workloads.chunks(2) {
        let mut rows = 0;
        for (column, &workload) in pair.iter().enumerate() {
            let (panel, bars) = panel(figures, workload);
            let x = MARGIN + column * PANEL_WIDTH;
            body += &format!("<g transform=\"translate({x} {y})\">\n{panel}</g>\n");
            rows = rows.max(bars);
        }
        y += (rows + 2) * ROW + 6;
    }
    let width = 2 * PANEL_WIDTH + MARGIN;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" viewBox=\"0 0 {width} {y}\" width=\"{width}\" \
         font-family=\"sans-serif\" font-size=\"12\" fill=\"#1f2328\">\n\
         <title>cairnlog beside other durable logs</title>\n\
         <rect width=\"{width}\" height=\"{y}\" fill=\"#fff\"/>\n{body}</svg>\n"
    )
}

/// A panel, and how many bars it has.
fn panel(figures: &Figures, workload: Workload) -> (String, usize) {
    let spread = |name| Some((name, figures.spread(workload, name)?));
    let bars: Vec<_> = figures.contenders().filter_map(spread).collect();
    let scale = LONGEST_BAR / bars.iter().map(|(_, spread)| spread.high).fold(0.0, f64::max);
    let better = if workload.advantage(2.0, 1.0) > 1.0 { "more" } else { "less" };
    let mut svg = format!(
        "<text y=\"10\"><tspan font-weight=\"bold\">{workload}</tspan> ({}, {better} is better)</text>\n",
        workload.unit()
    );
    for (row, &(name, spread)) in bars.iter().enumerate() {
        let colour = match name {
            DEVICE => "#d8dee4",
            CAIRNLOG => "#0969da",
            _ if name.starts_with(CAIRNLOG) => "#80ccff",
            _ => "#8c959f",
        };
        let top = (row + 1) * ROW;
        let (middle, baseline) = (top + 6, top + 10);
        let [low, high] = [spread.low, spread.high].map(|x| LABEL_WIDTH as f64 + x * scale);
        svg += &format!(
            "<text y=\"{baseline}\">{name}</text>\
             <rect x=\"{LABEL_WIDTH}\" y=\"{top}\" width=\"{:.1}\" height=\"12\" fill=\"{colour}\"/>\
             <path d=\"M{low:.1} {middle}H{high:.1}\" stroke=\"#1f2328\"/>\
             <text x=\"{:.1}\" y=\"{baseline}\">{}</text>\n",
            (spread.median * scale).max(1.0),
            high + 5.0,
            short(spread.median),
        );
    }
    (svg, bars.len())
}

//! Chooses the plots of the HTML report: the rates of launches and copies, and each kind of sample.

mod figure;
mod legend;
mod scale;
#[cfg(test)]
mod tests;
mod time_axis;

use std::collections::BTreeMap;

use warpwatch_model::capture::{Capture, SampleKind, SampleSubject, SpanKind};
use warpwatch_model::units;

use self::figure::{Line, MAX_LINES, Plot};
use self::legend::Legend;
use self::time_axis::TimeAxis;
use super::series::{self, Point};

const RATES: [(&str, &[SpanKind]); 2] = [
    ("Launches a second", &[SpanKind::Launch, SpanKind::GraphLaunch]),
    ("Copies a second", &[SpanKind::Copy]),
];

/// GPUs and processes never share a plot, since a process's utilization is a part of its GPU's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LinesOf {
    Gpus,
    Processes,
}

type Series = (SampleSubject, Vec<Point>);

/// Returns the report's section with all plots, which is empty if there is nothing to plot.
pub fn plots(capture: &Capture) -> String {
    let axis = TimeAxis::of(&capture.info);
    let rates = RATES.iter().filter_map(|(title, kinds)| rate_plot(capture, &axis, title, kinds));
    let figures: String = rates.chain(sample_plots(capture)).map(|plot| plot.html(&axis)).collect();
    if figures.is_empty() {
        return figures;
    }
    format!(
        "<h2>Over time</h2><p class=\"faint\">Time counts from the profile's start. \
         Launches and copies a second are averages over intervals of {}. Every other line shows \
         the highest sample in each interval of {}, and holds it until the next sample.</p>\
         <div class=\"plots\">{figures}</div>\n",
        units::time(axis.rate_seconds()),
        units::time(axis.column_seconds())
    )
}

/// Plots how many spans of these kinds began per second. It is `None` if there is no such span.
fn rate_plot(capture: &Capture, axis: &TimeAxis, title: &str, kinds: &[SpanKind]) -> Option<Plot> {
    let spans = capture.spans.iter().filter(|span| kinds.contains(&span.kind));
    let points = axis.rates(spans.map(|span| span.start_ns));
    let peak = peak(&points);
    (peak > 0.0).then(|| Plot {
        title: title.to_owned(),
        format: units::count,
        top: scale::round_up(peak),
        lines: vec![Line { label: "all processes".to_owned(), style: 0, points }],
        note: None,
    })
}

fn sample_plots(capture: &Capture) -> Vec<Plot> {
    let all = series::time_series(capture);
    let legend = Legend::new(capture, all.keys().map(|(_, subject)| subject));
    let scales = scale::Scales::new(all.iter().map(|((kind, _), points)| (*kind, peak(points))));
    let mut by_plot = BTreeMap::<_, Vec<Series>>::new();
    for ((kind, subject), points) in all {
        let lines_of = match subject {
            SampleSubject::Gpu(_) => LinesOf::Gpus,
            SampleSubject::Process(_) => LinesOf::Processes,
        };
        by_plot.entry((kind, lines_of)).or_default().push((subject, points));
    }
    let plot = |((kind, lines_of), mut series): ((SampleKind, LinesOf), Vec<Series>)| {
        let note = keep_highest(&mut series, lines_of);
        let presentation = series::presentation(kind);
        let title = match (kind, lines_of) {
            (SampleKind::Utilization, LinesOf::Processes) => "GPU utilization, by process",
            _ => presentation.title,
        };
        let lines = series.into_iter().enumerate().map(|(position, (subject, points))| Line {
            label: legend.label(&subject),
            style: legend.style(&subject).unwrap_or(position),
            points,
        });
        Plot {
            title: title.to_owned(),
            format: presentation.format,
            top: scales.top(kind),
            lines: lines.collect(),
            note,
        }
    };
    by_plot.into_iter().map(plot).collect()
}

/// Cuts the series to as many as a plot has room for, and returns a sentence if any was left out.
fn keep_highest(series: &mut Vec<Series>, lines_of: LinesOf) -> Option<String> {
    let count = series.len();
    if count <= MAX_LINES {
        return None;
    }
    series.sort_by(|(_, first), (_, second)| peak(second).total_cmp(&peak(first)));
    series.truncate(MAX_LINES);
    let noun = match lines_of {
        LinesOf::Gpus => "GPUs",
        LinesOf::Processes => "processes",
    };
    Some(format!(
        "Only the {MAX_LINES} of {count} {noun} with the highest peaks are drawn. \
         The analysis's JSON has the average and the peak of each."
    ))
}

fn peak(points: &[Point]) -> f64 {
    points.iter().map(|point| point.value).fold(0.0, f64::max)
}

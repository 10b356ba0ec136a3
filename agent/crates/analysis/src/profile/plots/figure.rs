//! Draws one plot. Its lines are inline SVG, which stretches. Its axes and its legend are HTML,
//! whose text keeps its size on any screen. agent/web/styles/plot.css lays them out.

use warpwatch_model::units;

use super::time_axis::{COLUMNS, TimeAxis};
use crate::profile::escape::escape_html;
use crate::profile::series::Point;

/// The style sheet has the classes `colour-0` to `colour-7`.
const COLOURS: usize = 8;
/// Each colour is used once for a solid line, and once for a dashed one.
pub const MAX_LINES: usize = 2 * COLOURS;
const HEIGHT: f64 = 100.0;

pub struct Line {
    pub label: String,
    /// Chooses the colour and the dashes. It is below [`MAX_LINES`].
    pub style: usize,
    pub points: Vec<Point>,
}

impl Line {
    fn classes(&self) -> String {
        let dashes = if self.style < COLOURS { "" } else { " dashed" };
        format!("colour-{}{dashes}", self.style % COLOURS)
    }
}

pub struct Plot {
    pub title: String,
    pub format: fn(f64) -> String,
    /// The value at the top of the vertical axis, which starts at zero.
    pub top: f64,
    pub lines: Vec<Line>,
    /// A sentence on what the plot leaves out.
    pub note: Option<String>,
}

impl Plot {
    pub fn html(&self, axis: &TimeAxis) -> String {
        let Self { title, format, top, .. } = self;
        let values = self.lines.iter().flat_map(|line| &line.points).map(|point| point.value);
        let peak = format(values.fold(0.0, f64::max));
        let y_labels = axis_labels([*top, top / 2.0, 0.0].map(format));
        let x_labels = axis_labels([0.0, axis.seconds() / 2.0, axis.seconds()].map(units::time));
        let paths: String = self.lines.iter().map(|line| self.path(line, axis)).collect();
        let legend: String = self.lines.iter().map(legend_entry).collect();
        let note = self.note.as_ref().map(|note| format!("<p class=\"caveat\">{note}</p>"));
        format!(
            "<figure class=\"card\"><figcaption><b>{title}</b><span class=\"faint\">peak {peak}</span></figcaption>\
             <div class=\"plot\"><div class=\"y-axis\">{y_labels}</div>\
             <svg viewBox=\"0 0 {COLUMNS} {HEIGHT}\" preserveAspectRatio=\"none\" role=\"img\" \
             aria-label=\"{title}, with a peak of {peak}\">{paths}</svg>\
             <div class=\"x-axis\">{x_labels}</div></div>\
             <ul class=\"legend\">{legend}</ul>{}</figure>\n",
            note.unwrap_or_default()
        )
    }

    fn path(&self, line: &Line, axis: &TimeAxis) -> String {
        let steps = axis.peaks(&line.points).into_iter().enumerate().map(|(step, (x, value))| {
            // In SVG, y grows downwards.
            let y = HEIGHT * (1.0 - value / self.top);
            if step == 0 { format!("M{x} {y:.1}h1") } else { format!("H{x}V{y:.1}h1") }
        });
        format!("<path class=\"{}\" d=\"{}\"/>", line.classes(), steps.collect::<String>())
    }
}

fn axis_labels(labels: [String; 3]) -> String {
    labels.map(|label| format!("<span>{label}</span>")).concat()
}

fn legend_entry(line: &Line) -> String {
    format!("<li class=\"{}\">{}</li>", line.classes(), escape_html(&line.label))
}

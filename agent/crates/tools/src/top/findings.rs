//! Draws the findings: the worst few above the tables, or all of them with their evidence.

use ratatui::Frame;
use ratatui::layout::Rect;
use ratatui::style::{Color, Stylize as _};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Wrap};
use warpwatch_model::finding::{Finding, Severity};
use warpwatch_model::overview::Overview;

use super::view_state::ViewState;

/// More lines than these would leave an 80 by 24 terminal no room for the processes.
const MAX_HEADLINES: usize = 2;

pub fn headline(finding: &Finding, overview: &Overview) -> Line<'static> {
    let colour = match finding.severity {
        Severity::Critical => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Info => Color::Blue,
    };
    Line::from(finding.headline(overview.timestamp_seconds)).fg(colour)
}

/// An agent of an earlier release has no findings, and gives only its verdict's reasons.
pub fn headlines(overview: &Overview) -> Vec<Line<'_>> {
    let mut lines: Vec<_> = match &overview.findings[..] {
        [] => overview.reasons.iter().map(|reason| Line::from(&**reason).yellow()).collect(),
        findings => findings.iter().map(|row| headline(&row.finding, overview)).collect(),
    };
    let count = lines.len();
    lines.truncate(MAX_HEADLINES);
    if let Some(last) = lines.last_mut().filter(|_| count > MAX_HEADLINES) {
        last.spans.insert(0, format!("({MAX_HEADLINES} of {count}) ").into());
    }
    lines
}

pub fn draw_all(frame: &mut Frame, area: Rect, overview: &Overview, view: &mut ViewState) {
    let mut lines = Vec::new();
    for finding in overview.findings.iter().map(|row| &row.finding) {
        lines.push(headline(finding, overview).bold());
        lines.extend(finding.details().map(|line| Line::from(format!("  {line}"))));
    }
    if lines.is_empty() {
        lines.push(Line::from("no findings").dim());
    }
    lines.extend(
        overview.unknowns.iter().map(|what| Line::from(format!("not known: {what}")).dim()),
    );
    view.scroll = view.scroll.min(lines.len() - 1);
    frame.render_widget(
        Paragraph::new(lines.split_off(view.scroll)).wrap(Wrap { trim: false }),
        area,
    );
}

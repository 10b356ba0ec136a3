//! Draws the findings: as the first table on the screen, or with their evidence and advice.

use ratatui::Frame;
use ratatui::layout::{Constraint, Rect};
use ratatui::style::{Style, Stylize as _};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Cell, Row, Table, TableState};
use warpwatch_model::finding::FaultOrigin;
use warpwatch_model::overview::{FindingRow, Overview};
use warpwatch_model::units;

use super::{colours, text};

const HEADINGS: [&str; 4] = ["SEVERITY", "AGE", "JOB", "GPU"];
/// The least and the greatest widths of those columns. A GPU can be named by its PCI address.
const WIDTHS: [(usize, usize); 4] = [(8, 8), (5, 8), (3, 32), (3, 12)];
/// A longer summary is cut in the table, and whole where the finding is opened.
const MAX_SUMMARY_LINES: usize = 2;
/// A terminal of this width or more gets two spaces between columns.
const WIDTH_FOR_WIDE_GAPS: u16 = 60;
const SOME_UNKNOWN: &str = "Some things cannot be judged; f says which.";

fn age(row: &FindingRow, overview: &Overview) -> String {
    units::age(overview.timestamp_seconds - row.finding.since_timestamp_seconds)
}

/// The names of the jobs on the device that the finding is about.
fn jobs_on_device<'a>(row: &FindingRow, overview: &'a Overview) -> Vec<&'a str> {
    let jobs = overview.jobs.iter().filter(|job| row.device_jobs.contains(&job.key));
    let more = (row.device_jobs.len() >= FindingRow::MAX_DEVICE_JOBS).then_some("…");
    jobs.map(|job| &*job.name).chain(more).collect()
}

/// Brackets set apart the jobs that are only on the finding's device, and are not its cause.
fn job_cell(row: &FindingRow, overview: &Overview) -> String {
    match (&row.job_name, &jobs_on_device(row, overview)[..]) {
        (Some(name), _) => name.clone(),
        (None, []) => "-".to_owned(),
        (None, [only]) => format!("({only})"),
        (None, _) if row.device_jobs.len() >= FindingRow::MAX_DEVICE_JOBS => {
            format!("(≥{} jobs)", row.device_jobs.len())
        }
        (None, several) => format!("({} jobs)", several.len()),
    }
}

/// The table of findings, laid out for one width.
pub struct FindingTable<'a> {
    overview: &'a Overview,
    widths: [usize; 4],
    gap: u16,
    /// Each finding's cells before its summary, and the lines of its summary.
    rows: Vec<([String; 4], Vec<Line<'static>>)>,
}

impl<'a> FindingTable<'a> {
    pub fn new(overview: &'a Overview, width: u16) -> Self {
        let cells = overview.findings.iter().map(|row| {
            let job = job_cell(row, overview);
            let severity = row.finding.severity.name().to_owned();
            [severity, age(row, overview), job, text::device_numbers(&row.devices)]
        });
        let cells: Vec<_> = cells.collect();
        let widths: [usize; 4] = std::array::from_fn(|column| {
            let widest = cells.iter().map(|row| text::width(&row[column])).max().unwrap_or(0);
            let (least, most) = WIDTHS[column];
            widest.min(most).min(usize::from(width) / 5).max(least)
        });
        let gap = if width >= WIDTH_FOR_WIDE_GAPS { 2 } else { 1 };
        let room = width.saturating_sub(widths.iter().map(|width| *width as u16 + gap).sum());
        let summaries = overview.findings.iter().map(|row| summary_lines(row, room));
        Self { overview, widths, gap, rows: cells.into_iter().zip(summaries).collect() }
    }

    /// The height that shows all of it, with the line after it.
    pub fn height(&self) -> usize {
        match self.rows.len() {
            0 => without_findings(self.overview).len() + 1,
            _ => self.rows.iter().map(|(_, summary)| summary.len()).sum::<usize>() + 2,
        }
    }

    pub fn draw(self, frame: &mut Frame, area: Rect, state: &mut TableState) {
        if self.rows.is_empty() {
            return frame.render_widget(Text::from(without_findings(self.overview)), area);
        }
        let (count, is_cut) = (self.rows.len(), self.height() > area.height.into());
        if !is_cut {
            *state.offset_mut() = 0;
        }
        let rows = self.rows.into_iter().zip(&self.overview.findings);
        let rows = rows.map(|((cells, summary), row)| {
            let cells = cells.iter().zip(self.widths);
            let cells = cells.map(|(cell, width)| Cell::from(text::shortened(cell, width)));
            let height = summary.len() as u16;
            Row::new(cells.chain([Cell::from(summary)]))
                .height(height)
                .fg(colours::of_severity(row.finding.severity))
        });
        let widths = self.widths.map(|width| Constraint::Length(width as u16));
        let table = Table::new(rows, widths.into_iter().chain([Constraint::Fill(1)]))
            .column_spacing(self.gap)
            .header(Row::new(HEADINGS.into_iter().chain(["FINDING"])).bold())
            .row_highlight_style(Style::new().reversed());
        let height = area.height.saturating_sub(1);
        frame.render_stateful_widget(table, Rect { height, ..area }, state);
        let note = match (is_cut, self.overview.unknowns.is_empty()) {
            (true, _) => format!("  {count} findings in all; ↑↓ scroll, f shows all"),
            (false, false) => format!("  {SOME_UNKNOWN}"),
            (false, true) => return,
        };
        let last_line = Rect { y: area.y + height, height: 1, ..area }.intersection(area);
        frame.render_widget(Line::from(note).dim(), last_line);
    }
}

fn summary_lines(row: &FindingRow, room: u16) -> Vec<Line<'static>> {
    let mut summary = row.finding.summary.clone();
    // The job has a column of its own.
    if let Some(job) = &row.job_name {
        summary = summary.replacen(&format!(" of {job} "), " ", 1);
    }
    let mut lines = text::wrapped("", &summary, room);
    if lines.len() > MAX_SUMMARY_LINES {
        lines = text::wrapped("", &summary, room.saturating_sub(1));
        lines.truncate(MAX_SUMMARY_LINES);
        lines[MAX_SUMMARY_LINES - 1].push_span("…");
    }
    lines
}

/// An agent of the first release has no findings, and gives only its verdict's reasons.
fn without_findings(overview: &Overview) -> Vec<Line<'_>> {
    match &overview.reasons[..] {
        [] if overview.unknowns.is_empty() => vec!["No findings.".into()],
        [] => vec![format!("No findings. {SOME_UNKNOWN}").into()],
        reasons => reasons.iter().map(|reason| Line::from(&**reason).yellow()).collect(),
    }
}

/// The finding's severity and summary, in its colour.
pub fn headline(row: &FindingRow, width: u16) -> Vec<Line<'static>> {
    let (severity, summary) = (row.finding.severity, &row.finding.summary);
    let lines = text::wrapped(&format!("{}: ", severity.name()), summary, width).into_iter();
    lines.map(|line| line.fg(colours::of_severity(severity)).bold()).collect()
}

/// All that is known of one finding.
pub fn details(row: &FindingRow, overview: &Overview, width: u16) -> Vec<Line<'static>> {
    let finding = &row.finding;
    let origin = match finding.origin {
        FaultOrigin::Host => "the host's fault",
        FaultOrigin::Job => "the job's fault",
        FaultOrigin::Agent => "the agent cannot see all",
    };
    let age = format!("{} for {}; {origin}", finding.kind.name(), age(row, overview));
    let mut lines = headline(row, width);
    let mut add = |label, text: &str| lines.extend(text::wrapped(label, text, width));
    add("  Finding   ", &age);
    if let Some(job) = &row.job_name {
        add("  Job       ", job);
    }
    if !row.devices.is_empty() {
        add("  On        ", &row.devices.join(", "));
    }
    if !row.device_jobs.is_empty() {
        add("  Used by   ", &jobs_on_device(row, overview).join(", "));
    }
    for (index, evidence) in finding.evidence.iter().enumerate() {
        add(if index == 0 { "  Evidence  - " } else { "            - " }, evidence);
    }
    add("  Advice    ", &finding.advice);
    lines
}

/// Every finding with its evidence, and then what cannot be judged.
pub fn all_details(overview: &Overview, width: u16) -> Vec<Line<'_>> {
    let mut lines = Vec::new();
    for row in &overview.findings {
        lines.extend(details(row, overview, width));
        lines.push(Line::default());
    }
    if lines.is_empty() && overview.reasons.is_empty() {
        lines.push("No findings.".into());
    } else if lines.is_empty() {
        lines = without_findings(overview);
    }
    lines.extend(
        overview.unknowns.iter().flat_map(|what| text::wrapped("Not known: ", what, width)),
    );
    lines
}

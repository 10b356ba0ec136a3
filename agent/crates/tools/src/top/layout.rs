//! Lays out the screen of `warpwatch top`. What is wrong comes first: findings, jobs, then devices.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize as _};
use ratatui::text::{Line, Text};
use warpwatch_model::health::HealthVerdict;
use warpwatch_model::units::{self, or_dash};

use super::findings::{self, FindingTable};
use super::monitor::OverviewMonitor;
use super::view_state::{Screen, ViewState};
use super::{devices, job_table, process_detail, text};

pub fn draw(frame: &mut Frame, monitor: &OverviewMonitor, view: &mut ViewState) {
    let width = frame.area().width;
    let failure = monitor.failure.iter().flat_map(|why| text::wrapped("NOT CURRENT: ", why, width));
    let head: Text = [header(monitor)].into_iter().chain(failure.map(|line| line.red())).collect();
    let heights = [Constraint::Length(head.height() as u16), Constraint::Fill(1), 1.into()];
    let [top, body, foot] = Layout::vertical(heights).areas(frame.area());
    frame.render_widget(head, top);
    frame.render_widget(Line::from(view.hint(monitor)).reversed(), foot);

    let lines = match &view.screen {
        Screen::Tables => None,
        Screen::AllFindings => Some(findings::all_details(&monitor.overview, width)),
        Screen::Finding(key) => Some(finding_details(monitor, key, width)),
        Screen::Process(pid) => Some(process_detail::details(monitor, *pid, width)),
    };
    match lines {
        Some(mut lines) => {
            view.scroll = view.scroll.min(lines.len().saturating_sub(body.height.into()));
            frame.render_widget(Text::from(lines.split_off(view.scroll)), body);
        }
        None => draw_tables(frame, body, monitor, view),
    }
    if monitor.failure.is_some() {
        // Old figures must not look like a job that runs.
        frame.buffer_mut().set_style(body, Style::new().fg(Color::Reset).dim());
    }
}

fn header(monitor: &OverviewMonitor) -> Line<'static> {
    let overview = &monitor.overview;
    let (verdict, colour) = match overview.verdict {
        _ if monitor.failure.is_some() => ("unknown", Color::Red),
        verdict @ HealthVerdict::Healthy => (verdict.name(), Color::Green),
        verdict @ HealthVerdict::Degraded => (verdict.name(), Color::Yellow),
        verdict @ HealthVerdict::Failing => (verdict.name(), Color::Red),
    };
    let [used, total] = [overview.host.memory_used_bytes, overview.host.memory_total_bytes]
        .map(|bytes| or_dash(bytes.map(|bytes| bytes as f64), units::bytes));
    let cpu = or_dash(overview.host.cpu_ratio, units::percent);
    Line::from(vec![
        format!("warpwatch on {}  ", overview.hostname).bold(),
        verdict.fg(colour).bold(),
        format!("  CPU {cpu}  memory {used} of {total}").into(),
    ])
}

fn finding_details(monitor: &OverviewMonitor, key: &str, width: u16) -> Vec<Line<'static>> {
    let overview = &monitor.overview;
    let text = match monitor.finding(key) {
        Some(row) => return findings::details(row, overview, width),
        None if overview.paused => "Whether this finding holds is not known: the agent is paused.",
        None => "The agent no longer reports this finding.",
    };
    text::wrapped("", text, width)
}

fn draw_tables(frame: &mut Frame, area: Rect, monitor: &OverviewMonitor, view: &mut ViewState) {
    let overview = &monitor.overview;
    let rows = view.rows(monitor);
    view.locate_selection(monitor, &rows);
    let finding_table = FindingTable::new(overview, area.width);
    let notes = job_table::notes(overview, &rows, area.width).len();
    let wanted = [finding_table.height(), rows.len() + 1 + notes.max(1)];
    let [upper, middle, lower] =
        Layout::vertical(heights(wanted, overview.devices.len(), area.height)).areas(area);

    let selected_job = view.selected_index.checked_sub(overview.findings.len());
    view.finding_table.select(selected_job.is_none().then_some(view.selected_index));
    finding_table.draw(frame, upper, &mut view.finding_table);
    job_table::draw(frame, middle, overview, &rows, selected_job, view);
    devices::draw(frame, lower, monitor, view);
}

/// Divides the height among the findings, the jobs and the devices. If not all fit, the devices give
/// way first, and the findings and the jobs share the rest.
fn heights([findings, jobs]: [usize; 2], devices: usize, height: u16) -> [u16; 3] {
    let height = usize::from(height);
    let room = height - (devices + 1).min(height / 4);
    let findings = findings.min(room - jobs.min(room / 2));
    let jobs = jobs.min(room - findings);
    [findings, jobs, height - findings - jobs].map(|lines| lines as u16)
}

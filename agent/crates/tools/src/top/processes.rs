//! Draws the table of processes, or one process in detail.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize as _};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Cell, Row, Table};
use strum::VariantArray as _;
use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::units::{self, or_dash};

use super::columns::ProcessColumn;
use super::monitor::OverviewMonitor;
use super::sparkline::sparkline;
use super::view_state::{ViewState, gpu_memory_bytes};

fn colour(state: ProcessState) -> Color {
    match state {
        ProcessState::Failing | ProcessState::Stuck => Color::Red,
        ProcessState::Waiting => Color::Yellow,
        ProcessState::Running => Color::Green,
        ProcessState::Idle => Color::Blue,
        ProcessState::NotTraced | ProcessState::Excluded => Color::Reset,
    }
}

fn right_aligned_cell<'a>(text: String) -> Cell<'a> {
    Cell::from(Line::from(text).right_aligned())
}

/// Formats the launch rate, the copy rate, the share of time spent waiting, and the GPU memory.
fn formatted_values(monitor: &OverviewMonitor, process: &ProcessRow) -> [String; 4] {
    let rates = monitor.rates(process);
    let mark = if rates.are_estimates { "~" } else { "" };
    let marked = |show: fn(f64) -> String| move |rate| format!("{mark}{}", show(rate));
    [
        or_dash(rates.launches_per_second, marked(units::count)),
        or_dash(rates.copied_bytes_per_second.map(f64::round), marked(units::bytes)),
        or_dash(rates.wait_ratio, units::percent),
        or_dash(gpu_memory_bytes(process), units::bytes),
    ]
}

pub fn draw_all(frame: &mut Frame, area: Rect, monitor: &OverviewMonitor, view: &mut ViewState) {
    let (processes, selected) = view.rows(monitor);
    let rows = processes.iter().map(|row| {
        let devices = match &row.devices[..] {
            [] => "-".to_owned(),
            [only] => only.replace("GPU ", "").replace("PU ", ""),
            several => format!("×{}", several.len()),
        };
        let names = [
            right_aligned_cell(row.pid.to_string()),
            Cell::from(&*row.comm),
            Cell::from(row.workload.as_deref().unwrap_or("-")),
            right_aligned_cell(devices),
        ];
        let state = Cell::from(row.state.name()).fg(colour(row.state));
        Row::new(
            names
                .into_iter()
                .chain(formatted_values(monitor, row).map(right_aligned_cell))
                .chain([state]),
        )
    });
    let heading = ProcessColumn::VARIANTS.iter().map(|&column| {
        let name: &str = column.into();
        let cell = if column.is_left_aligned() {
            Cell::from(name)
        } else {
            right_aligned_cell(name.to_owned())
        };
        if column == view.sort_column { cell.underlined().cyan() } else { cell }
    });
    let widths = ProcessColumn::VARIANTS.iter().map(|column| column.width(area.width));
    view.table.select(Some(selected));
    let table = Table::new(rows, widths)
        .header(Row::new(heading).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut view.table);
    if processes.is_empty() {
        let why = if monitor.overview.processes.is_empty() {
            "no process is known to use a device"
        } else {
            "no process matches the filter"
        };
        frame.render_widget(
            Line::from(why).dim(),
            area.offset(ratatui::layout::Offset { x: 0, y: 1 }).intersection(area),
        );
    }
}

pub fn draw_one(
    frame: &mut Frame,
    area: Rect,
    monitor: &OverviewMonitor,
    pid: u32,
    view: &mut ViewState,
) {
    let Some(process) = monitor.overview.processes.iter().find(|row| row.pid == pid) else {
        frame.render_widget(Line::from(format!("process {pid} has gone")), area);
        return;
    };
    let [launches, copied, waiting, memory] = formatted_values(monitor, process);
    let rates = monitor.rates(process);
    let blocked = process
        .blocked_in
        .as_ref()
        .map(|api| format!(", in {api} for {}", or_dash(process.blocked_seconds, units::time)));
    let labels_and_devices = process
        .labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .chain(process.devices.iter().cloned());
    let peak_rate = rates.history.iter().flatten().copied().fold(1.0, f64::max);
    let summary = Text::from(vec![
        Line::from(vec![
            format!("{pid} {}  ", process.comm).bold(),
            process.state.name().fg(colour(process.state)),
            blocked.unwrap_or_default().into(),
        ]),
        Line::from(labels_and_devices.collect::<Vec<_>>().join("  ")),
        Line::from(format!(
            "{launches} launches/s  {copied} copied/s  {waiting} waiting  last submission {} ago",
            or_dash(process.idle_seconds, units::time)
        )),
        Line::from(format!(
            "memory {memory}, allocations {}",
            or_dash(process.allocated_bytes.map(|bytes| bytes as f64), units::bytes)
        )),
        Line::from(sparkline(&rates.history, area.width, peak_rate)).green(),
        Line::from(process.state_caveat.as_deref().unwrap_or_default()).dim(),
    ]);
    let error_rows = (process.errors.len() as u16 + 1).min(area.height / 3);
    let [top, middle, bottom] = Layout::vertical([
        Constraint::Length(6),
        Constraint::Fill(1),
        Constraint::Length(error_rows),
    ])
    .areas(area);
    frame.render_widget(summary, top);

    let hidden =
        |count: usize, room: Rect| count.saturating_sub(usize::from(room.height.saturating_sub(1)));
    let hidden_kernels = hidden(process.kernels.len(), middle);
    let hidden_errors = hidden(process.errors.len(), bottom);
    view.scroll = view.scroll.min(hidden_kernels.max(hidden_errors));
    let kernels = process.kernels.iter().skip(view.scroll.min(hidden_kernels)).map(|kernel| {
        let rate = or_dash(rates.kernels.get(&kernel.name).copied(), units::count);
        Row::new([
            right_aligned_cell(kernel.launches.to_string()),
            right_aligned_cell(rate),
            Cell::from(&*kernel.name),
        ])
    });
    let heading = Row::new([
        right_aligned_cell("LAUNCHES".into()),
        right_aligned_cell("A SECOND".into()),
        Cell::from("KERNEL"),
    ])
    .bold();
    frame.render_widget(
        Table::new(kernels, [Constraint::Length(12), Constraint::Length(8), Constraint::Fill(1)])
            .header(heading),
        middle,
    );

    let errors = process.errors.iter().skip(view.scroll.min(hidden_errors));
    let errors = errors.map(|row| {
        Row::new([
            right_aligned_cell(row.count.to_string()),
            Cell::from(format!("{} in {}", row.error, row.api)),
        ])
        .red()
    });
    let heading = Row::new([
        right_aligned_cell("ERRORS".into()),
        Cell::from(if process.errors.is_empty() { "none seen" } else { "" }),
    ])
    .bold();
    frame.render_widget(
        Table::new(errors, [Constraint::Length(12), Constraint::Fill(1)]).header(heading),
        bottom,
    );
}

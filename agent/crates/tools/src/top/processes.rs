//! The table of processes, and one process in detail.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize as _};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Cell, Row, Table};
use warpwatch_model::overview::{ProcessRow, ProcessState};
use warpwatch_model::units::{self, or_dash};

use super::model::Model;
use super::screen::{self, COLUMNS, Screen};
use super::sparkline::sparkline;

fn colour(state: ProcessState) -> Color {
    match state {
        ProcessState::Stuck => Color::Red,
        ProcessState::Waiting => Color::Yellow,
        ProcessState::Running => Color::Green,
        ProcessState::Idle => Color::Blue,
        ProcessState::NotTraced => Color::Reset,
    }
}

fn right<'a>(text: String) -> Cell<'a> {
    Cell::from(Line::from(text).right_aligned())
}

/// Launches, copied bytes, waiting and memory.
fn figures(model: &Model, process: &ProcessRow) -> [String; 4] {
    let rates = model.rates(process);
    [
        or_dash(rates.launches_per_second, units::count),
        or_dash(rates.copied_bytes_per_second.map(f64::round), units::bytes),
        or_dash(rates.wait_ratio, units::percent),
        or_dash(screen::memory(process), units::bytes),
    ]
}

pub fn draw_all(frame: &mut Frame, area: Rect, model: &Model, screen: &mut Screen) {
    let (processes, selected) = screen.rows(model);
    let rows = processes.iter().map(|one| {
        let on = match &one.devices[..] {
            [] => "-".to_owned(),
            [only] => only.replace("GPU ", "").replace("PU ", ""),
            several => format!("×{}", several.len()),
        };
        let names = [
            right(one.pid.to_string()),
            Cell::from(&*one.comm),
            Cell::from(one.workload.as_deref().unwrap_or("-")),
            right(on),
        ];
        let state = Cell::from(one.state.name()).fg(colour(one.state));
        Row::new(names.into_iter().chain(figures(model, one).map(right)).chain([state]))
    });
    let sorted = screen.sort_column();
    let heading = COLUMNS.iter().enumerate().map(|(index, name)| {
        let cell =
            if matches!(index, 1 | 2 | 8) { Cell::from(*name) } else { right((*name).to_owned()) };
        if index == sorted { cell.underlined().cyan() } else { cell }
    });
    let name_width = if area.width >= 100 { 15 } else { 12 };
    let mut widths = [7, name_width, 0, 2, 8, 8, 4, 8, 10].map(Constraint::Length);
    widths[2] = Constraint::Fill(1);
    screen.table.select(Some(selected));
    let table = Table::new(rows, widths)
        .header(Row::new(heading).bold())
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut screen.table);
    if processes.is_empty() {
        let why = if model.overview.processes.is_empty() {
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

pub fn draw_one(frame: &mut Frame, area: Rect, model: &Model, pid: u32, screen: &mut Screen) {
    let Some(process) = model.overview.processes.iter().find(|one| one.pid == pid) else {
        return frame.render_widget(Line::from(format!("process {pid} has gone")), area);
    };
    let ([launches, copied, waiting, memory], rates) =
        (figures(model, process), model.rates(process));
    let blocked = process
        .blocked_in
        .as_ref()
        .map(|api| format!(", in {api} for {}", or_dash(process.blocked_seconds, units::time)));
    let place = process
        .labels
        .iter()
        .map(|(name, value)| format!("{name}={value}"))
        .chain(process.devices.iter().cloned());
    let most = rates.history.iter().flatten().copied().fold(1.0, f64::max);
    let summary = Text::from(vec![
        Line::from(vec![
            format!("{pid} {}  ", process.comm).bold(),
            process.state.name().fg(colour(process.state)),
            blocked.unwrap_or_default().into(),
        ]),
        Line::from(place.collect::<Vec<_>>().join("  ")),
        Line::from(format!(
            "{launches} launches/s  {copied} copied/s  {waiting} waiting  last submission {} ago",
            or_dash(process.idle_seconds, units::time)
        )),
        Line::from(format!(
            "memory {memory}, allocations {}",
            or_dash(process.allocated_bytes.map(|bytes| bytes as f64), units::bytes)
        )),
        Line::from(sparkline(&rates.history, area.width, most)).green(),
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
    let (hidden_kernels, hidden_errors) =
        (hidden(process.kernels.len(), middle), hidden(process.errors.len(), bottom));
    screen.scroll = screen.scroll.min(hidden_kernels.max(hidden_errors));
    let kernels = process.kernels.iter().skip(screen.scroll.min(hidden_kernels)).map(|kernel| {
        let rate = or_dash(rates.kernels.get(&kernel.name).copied(), units::count);
        Row::new([right(kernel.launches.to_string()), right(rate), Cell::from(&*kernel.name)])
    });
    let heading =
        Row::new([right("LAUNCHES".into()), right("A SECOND".into()), Cell::from("KERNEL")]).bold();
    frame.render_widget(
        Table::new(kernels, [Constraint::Length(12), Constraint::Length(8), Constraint::Fill(1)])
            .header(heading),
        middle,
    );

    let errors = process.errors.iter().skip(screen.scroll.min(hidden_errors));
    let errors = errors.map(|one| {
        Row::new([
            right(one.count.to_string()),
            Cell::from(format!("{} in {}", one.error, one.api)),
        ])
        .red()
    });
    let heading = Row::new([
        right("ERRORS".into()),
        Cell::from(if process.errors.is_empty() { "none seen" } else { "" }),
    ])
    .bold();
    frame.render_widget(
        Table::new(errors, [Constraint::Length(12), Constraint::Fill(1)]).header(heading),
        bottom,
    );
}

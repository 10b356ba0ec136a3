//! Draws the table of jobs, with as many columns as fit.

use ratatui::Frame;
use ratatui::layout::{Offset, Rect};
use ratatui::style::{Style, Stylize as _};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Cell, Row, Table};
use warpwatch_model::overview::Overview;

use super::columns::Column;
use super::fitting::FittedColumns;
use super::rows::{RowKind, TableRow};
use super::view_state::ViewState;
use super::{colours, text};

fn prefix(row: &TableRow) -> &'static str {
    match row.kind {
        RowKind::Member if row.holds_up.is_some() => " => ",
        RowKind::Member => "    ",
        RowKind::SoleProcess => "  ",
        RowKind::ClosedJob => "▸ ",
        RowKind::OpenJob => "▾ ",
    }
}

fn wanted_width(column: Column, rows: &[TableRow]) -> usize {
    let indent = |row| if column == Column::Job { text::width(prefix(row)) } else { 0 };
    let widths = rows.iter().map(|row| indent(row) + text::width(&column.text(row)));
    let (least, most) = column.widths();
    widths.max().unwrap_or(0).clamp(least, most)
}

fn aligned(column: Column, text: String) -> Cell<'static> {
    let line = Line::from(text);
    Cell::from(if column.is_left_aligned() { line } else { line.right_aligned() })
}

fn cell(row: &TableRow, column: Column, width: usize) -> Cell<'static> {
    let prefix = if column == Column::Job { prefix(row) } else { "" };
    let room = width.saturating_sub(text::width(prefix));
    let cell = aligned(column, format!("{prefix}{}", text::shortened(&column.text(row), room)));
    let colour = colours::of_state(row.state, row.worst_finding());
    match column {
        Column::State | Column::Finding => cell.fg(colour),
        Column::Errors if row.error_count > Some(0) => cell.red(),
        _ if row.holds_up.is_some() => cell.fg(colour),
        _ => cell,
    }
}

/// The lines that stand below the rows, and say why there are none or may be more.
pub fn notes(overview: &Overview, rows: &[TableRow], width: u16) -> Vec<Line<'static>> {
    let note = match &overview.processes_caveat {
        Some(caveat) => caveat,
        None if overview.processes.is_empty() => "No process is known to use a device.",
        None if rows.is_empty() => "No job matches the filter.",
        None => return Vec::new(),
    };
    text::wrapped("  ", note, width)
}

/// `selected` is the index of the selected row, unless a finding is selected.
pub fn draw(
    frame: &mut Frame,
    area: Rect,
    overview: &Overview,
    rows: &[TableRow],
    selected: Option<usize>,
    view: &mut ViewState,
) {
    let wanted = |column| wanted_width(column, rows);
    let fitted = FittedColumns::new(wanted, view.sort_column, area.width.into());
    view.sortable_columns = fitted.sortable();
    let FittedColumns { columns, gap } = fitted;
    let heading = columns.iter().map(|&(column, _)| {
        let indent = if column == Column::Job { "  " } else { "" };
        let cell = aligned(column, format!("{indent}{}", column.heading()));
        if column == view.sort_column { cell.underlined().cyan() } else { cell }
    });
    let table_rows = rows.iter().map(|row| {
        let cells = Row::new(columns.iter().map(|&(column, width)| cell(row, column, width)));
        if row.holds_up.is_some() { cells.bold() } else { cells }
    });
    let table = Table::new(table_rows, columns.iter().map(|(_, width)| *width as u16))
        .column_spacing(gap as u16)
        .header(Row::new(heading).bold())
        .row_highlight_style(Style::new().reversed());

    let mut notes = notes(overview, rows, area.width);
    let room = usize::from(area.height).saturating_sub(notes.len().max(1) + 1);
    let shown = rows.len().min(room);
    if shown < rows.len() && notes.is_empty() {
        notes.push(format!("  {shown} of {} rows; ↑↓ scroll", rows.len()).into());
    }
    let table_area = Rect { height: shown as u16 + 1, ..area }.intersection(area);
    view.job_table.select(selected);
    *view.job_table.offset_mut() = view.job_table.offset().min(rows.len() - shown);
    frame.render_stateful_widget(table, table_area, &mut view.job_table);
    let below = area.offset(Offset { x: 0, y: table_area.height.into() }).intersection(area);
    frame.render_widget(Text::from(notes).dim(), below);
}

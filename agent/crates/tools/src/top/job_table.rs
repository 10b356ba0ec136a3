//! Draws the table of jobs, with as many columns as fit.

use ratatui::Frame;
use ratatui::layout::{Offset, Rect};
use ratatui::style::{Style, Stylize as _};
use ratatui::text::{Line, Text};
use ratatui::widgets::{Cell, Row, Table};
use warpwatch_model::overview::Overview;

use super::columns::Column;
use super::rows::{RowKind, TableRow};
use super::view_state::ViewState;
use super::{colours, text};

/// Names longer than this get their room only after all columns have theirs.
const USUAL_NAME_WIDTH: usize = 24;

fn prefix(row: &TableRow) -> &'static str {
    match row.kind {
        RowKind::Member if row.holds_up.is_some() => " => ",
        RowKind::Member => "    ",
        RowKind::SoleProcess => "  ",
        RowKind::ClosedJob => "▸ ",
        RowKind::OpenJob => "▾ ",
    }
}

/// Returns the columns that fit, in their order and each with its width.
fn fitting_columns(rows: &[TableRow], room: u16) -> Vec<(Column, usize)> {
    let wanted = |column: Column| {
        let indent = |row| if column == Column::Job { text::width(prefix(row)) } else { 0 };
        let widths = rows.iter().map(|row| indent(row) + text::width(&column.text(row)));
        let (least, most) = column.widths();
        widths.max().unwrap_or(0).clamp(least, most)
    };
    let name_width = wanted(Column::Job);
    let mut columns = Vec::from(Column::ALWAYS.map(|column| (column, wanted(column))));
    let others: usize = columns[1..].iter().map(|(_, width)| width + 1).sum();
    let mut left = usize::from(room).saturating_sub(others);
    for column in Column::IF_WIDE {
        let width = wanted(column);
        if left <= name_width.min(USUAL_NAME_WIDTH) + width {
            break;
        }
        left -= width + 1;
        columns.push((column, width));
    }
    columns[0].1 = left.clamp(Column::Job.widths().0, name_width);
    columns.sort_by_key(|(column, _)| *column as usize);
    columns
}

fn aligned(column: Column, text: String) -> Cell<'static> {
    let line = Line::from(text);
    Cell::from(if column.is_left_aligned() { line } else { line.right_aligned() })
}

fn cell(row: &TableRow, column: Column, width: usize) -> Cell<'static> {
    let prefix = if column == Column::Job { prefix(row) } else { "" };
    let room = width.saturating_sub(text::width(prefix));
    let cell = aligned(column, format!("{prefix}{}", text::shortened(&column.text(row), room)));
    match column {
        Column::State | Column::Finding => cell.fg(colours::of_state(row.state, row.finding)),
        Column::Errors if row.error_count > Some(0) => cell.red(),
        _ if row.holds_up.is_some() => cell.fg(colours::of_state(row.state, row.finding)),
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
    let columns = fitting_columns(rows, area.width);
    view.shown_columns = columns.iter().map(|(column, _)| *column).collect();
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

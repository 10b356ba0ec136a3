//! Draws the table of devices, with graphs of their utilization and memory beside it.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize as _};
use ratatui::text::Line;
use ratatui::widgets::{Cell, RenderDirection, Row, Sparkline, Table};
use warpwatch_model::units::{self, or_dash};

use super::monitor::OverviewMonitor;
use super::sparkline::sparkline;
use super::view_state::ViewState;
use super::{colours, text};

const MAX_ROWS_PER_DEVICE: u16 = 3;
/// The widths of the columns DEVICE, BUSY, MEMORY, TEMP and POWER.
const COLUMN_WIDTHS: [u16; 5] = [6, 4, 15, 6, 6];
const MODEL_WIDTH: u16 = 22;
/// From this width on, there is room for the column MODEL too.
const MIN_WIDTH_FOR_MODEL: u16 = 110;

fn rows_per_device(count: usize, room: u16) -> u16 {
    (room.saturating_sub(1) / (count as u16).max(1)).clamp(1, MAX_ROWS_PER_DEVICE)
}

pub fn draw(frame: &mut Frame, area: Rect, monitor: &OverviewMonitor, view: &mut ViewState) {
    let mut all: Vec<_> = monitor.overview.devices.iter().collect();
    if all.is_empty() {
        frame.render_widget(Line::from("No device can be read.").dim(), area);
        return;
    }
    let device_height = rows_per_device(all.len(), area.height);
    let mut fitting = all.len();
    if fitting >= area.height.into() {
        fitting = area.height.saturating_sub(2).into();
        // A device with a fault must not be among those that are left out.
        all.sort_by_key(|device| device.up && device.worst_finding.is_none());
    }
    view.first_device %= all.len() - fitting + 1;
    let model_width = if area.width >= MIN_WIDTH_FOR_MODEL { MODEL_WIDTH } else { 0 };
    let table_width = COLUMN_WIDTHS.iter().sum::<u16>() + COLUMN_WIDTHS.len() as u16 + model_width;
    let [table_area, busy, memory] = Layout::horizontal([
        Constraint::Length(table_width),
        Constraint::Fill(2),
        Constraint::Fill(1),
    ])
    .spacing(1)
    .areas(area);
    frame.render_widget(Line::from("UTILIZATION").bold(), busy);
    frame.render_widget(Line::from("MEMORY").bold(), memory);

    let right = |text: String| Cell::from(Line::from(text).right_aligned());
    let shown = all.iter().skip(view.first_device).take(fitting);
    let rows = shown.clone().map(|device| {
        let gibibytes = |bytes: Option<f64>| {
            or_dash(bytes, |bytes| format!("{:.1}", bytes / f64::from(1 << 30)))
        };
        let memory = format!(
            "{}/{} GiB",
            gibibytes(device.memory_used_bytes),
            gibibytes(device.memory_total_bytes)
        );
        let row = Row::new([
            Cell::from(&*device.name),
            right(if device.up {
                or_dash(device.utilization_ratio, units::percent)
            } else {
                "DOWN".to_owned()
            }),
            right(memory),
            right(or_dash(device.temperature_celsius, units::celsius)),
            right(or_dash(device.power_watts, units::watts)),
            Cell::from(device.model.as_deref().unwrap_or_default()),
        ]);
        let colour = match &device.worst_finding {
            _ if !device.up => Color::Red,
            Some(mark) => colours::of_severity(mark.severity),
            None => Color::Reset,
        };
        row.fg(colour).top_margin(device_height - 1)
    });
    let heading = [
        Cell::from("DEVICE"),
        right("BUSY".into()),
        right("MEMORY".into()),
        right("TEMP".into()),
        right("POWER".into()),
        Cell::from("MODEL"),
    ];
    frame.render_widget(
        Table::new(rows, COLUMN_WIDTHS.into_iter().chain([model_width]))
            .header(Row::new(heading).bold()),
        table_area,
    );

    for (device, row) in shown.zip(0..) {
        // A finding takes the place of the graphs, which could look well beside it.
        if let Some(mark) = &device.worst_finding {
            let line = Line::from(format!("! {}", text::kind(mark.kind))).bold();
            let y = busy.y + (row + 1) * device_height;
            let place = Rect { y, height: 1, ..busy.union(memory) }.intersection(area);
            frame.render_widget(line.fg(colours::of_severity(mark.severity)), place);
            continue;
        }
        let Some(histories) = monitor.devices.get(&device.name) else { continue };
        for (history, column, colour) in
            [(&histories.utilization, busy, Color::Green), (&histories.memory, memory, Color::Blue)]
        {
            // A graph ends on its device's line, and has a blank line above it if there is room.
            let height = (device_height - 1).max(1);
            let graph_area =
                Rect { y: column.y + 1 + (row + 1) * device_height - height, height, ..column };
            if height == 1 {
                frame.render_widget(
                    Line::from(sparkline(history, graph_area.width, 1.0)).fg(colour),
                    graph_area,
                );
                continue;
            }
            let eighths = 8 * height;
            let bars = history.iter().rev().map(|value| {
                value.map(|value| ((value * f64::from(eighths)).round() as u64).max(1))
            });
            let graph = Sparkline::default().data(bars).max(eighths.into()).fg(colour);
            frame.render_widget(graph.direction(RenderDirection::RightToLeft), graph_area);
        }
    }
    if fitting < all.len() {
        let note = format!("{} more; d scrolls", all.len() - fitting);
        frame.render_widget(
            Line::from(note).dim(),
            Rect { y: area.bottom().saturating_sub(1), height: 1, ..area },
        );
    }
}

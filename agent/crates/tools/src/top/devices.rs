//! The devices, each with its history.

use super::sparkline::sparkline;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Stylize as _};
use ratatui::text::Line;
use ratatui::widgets::{Cell, RenderDirection, Row, Sparkline, Table};
use warpwatch_model::units::{self, or_dash};

use super::model::Model;
use super::screen::Screen;

const TALLEST_GRAPH: u16 = 4;
const FIGURES: [u16; 5] = [6, 4, 15, 6, 6];
const MODEL_WIDTH: u16 = 22;
/// From this width there is room for the model too.
const WIDE: u16 = 110;

fn rows_each(count: usize, room: u16) -> u16 {
    (room.saturating_sub(2) / (count as u16).max(1)).clamp(1, TALLEST_GRAPH)
}

/// With its heading and a blank line after it.
pub fn height(count: usize, room: u16) -> u16 {
    (rows_each(count, room).saturating_mul(count as u16) + 2).min(room)
}

pub fn draw(frame: &mut Frame, area: Rect, model: &Model, screen: &mut Screen) {
    let all = &model.overview.devices;
    if all.is_empty() {
        return frame.render_widget(Line::from("no device can be read").dim(), area);
    }
    let each = rows_each(all.len(), area.height);
    let fitting = usize::from(area.height.saturating_sub(2) / each).min(all.len());
    screen.first_device %= all.len() - fitting + 1;
    let model_width = if area.width >= WIDE { MODEL_WIDTH } else { 0 };
    let figures_width = FIGURES.iter().sum::<u16>() + FIGURES.len() as u16 + model_width;
    let [figures, busy, memory] = Layout::horizontal([
        Constraint::Length(figures_width),
        Constraint::Fill(2),
        Constraint::Fill(1),
    ])
    .spacing(1)
    .areas(area);
    frame.render_widget(Line::from("UTILIZATION").bold(), busy);
    frame.render_widget(Line::from("MEMORY").bold(), memory);

    let right = |text: String| Cell::from(Line::from(text).right_aligned());
    let shown = all.iter().skip(screen.first_device).take(fitting);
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
        if device.up { row } else { row.red() }.top_margin(each - 1)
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
        Table::new(rows, FIGURES.into_iter().chain([model_width])).header(Row::new(heading).bold()),
        figures,
    );

    for (device, row) in shown.zip(0..) {
        for (index, (history, column)) in
            model.devices.get(&device.name).into_iter().flatten().zip([busy, memory]).enumerate()
        {
            // It stands on its device's line, with a blank one above it if there is room.
            let height = (each - 1).max(1);
            let place = Rect { y: column.y + 1 + (row + 1) * each - height, height, ..column };
            let colour = [Color::Green, Color::Blue][index];
            if height == 1 {
                frame.render_widget(
                    Line::from(sparkline(history, place.width, 1.0)).fg(colour),
                    place,
                );
                continue;
            }
            let eighths = 8 * height;
            let bars = history.iter().rev().map(|value| {
                value.map(|value| ((value * f64::from(eighths)).round() as u64).max(1))
            });
            let graph = Sparkline::default().data(bars).max(eighths.into()).fg(colour);
            frame.render_widget(graph.direction(RenderDirection::RightToLeft), place);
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

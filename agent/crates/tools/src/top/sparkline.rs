//! Draws a history of values in one line of text.

use super::monitor::ValueHistory;

/// Shows the latest `width` values, with the newest at the right and a gap for an unknown value.
/// A value of `full_scale` gets the tallest block.
pub fn sparkline(history: &ValueHistory, width: u16, full_scale: f64) -> String {
    const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let block = |value: &Option<f64>| {
        value.map_or(' ', |value| BLOCKS[((value / full_scale * 7.0).round() as usize).min(7)])
    };
    let width = usize::from(width);
    format!(
        "{:>width$}",
        history.iter().skip(history.len().saturating_sub(width)).map(block).collect::<String>()
    )
}

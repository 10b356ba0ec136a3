//! Draws a history of values in one line of text.

use super::model::History;

/// The latest values in so many cells, the newest at the right. A gap is a value that is not known.
pub fn sparkline(history: &History, width: u16, most: f64) -> String {
    const BLOCKS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
    let block = |value: &Option<f64>| {
        value.map_or(' ', |value| BLOCKS[((value / most * 7.0).round() as usize).min(7)])
    };
    let width = usize::from(width);
    format!(
        "{:>width$}",
        history.iter().skip(history.len().saturating_sub(width)).map(block).collect::<String>()
    )
}

//! Words the figures that several of top's views show, and fits text to a width.

use ratatui::text::{Line, Span};
use warpwatch_model::finding::FindingKind;
use warpwatch_model::overview::{HoldUp, ProcessState};
use warpwatch_model::units;

/// A smaller change of memory in a minute is noise. The live page has the same limit.
const MIN_GROWTH_BYTES: f64 = 1024.0 * 1024.0;

/// What the state of a row adds if one of its devices has a finding.
pub const DEVICE_FINDING: &str = "GPU finding";

/// The number of cells that the text takes in a terminal.
pub fn width(text: &str) -> usize {
    Span::raw(text).width()
}

/// Such as `stuck 14 h`.
pub fn state(state: ProcessState, seconds: Option<f64>) -> String {
    match seconds {
        Some(seconds) => format!("{} {}", state.name(), units::age(seconds)),
        None => state.name().to_owned(),
    }
}

pub fn hold_up(hold_up: HoldUp) -> &'static str {
    match hold_up {
        HoldUp::Slow => "SLOW RANK",
        HoldUp::WaitedFor | HoldUp::Other => "WAITED FOR",
    }
}

/// Such as `memory growing`.
pub fn kind(kind: FindingKind) -> String {
    kind.name().replace('_', " ")
}

/// The change of memory in a minute, such as `+3.75 GiB`.
pub fn growth_in_a_minute(bytes_per_second: f64) -> String {
    match (bytes_per_second * 60.0).round() {
        bytes if bytes.abs() < MIN_GROWTH_BYTES => "flat".to_owned(),
        bytes => format!("{}{}", if bytes < 0.0 { '-' } else { '+' }, units::bytes(bytes.abs())),
    }
}

/// Shortens the names of devices to numbers and ranges, such as `0-3,6`. NPU 0 is `N0`.
pub fn device_numbers(names: &[String]) -> String {
    let number = |name: &String| name.strip_prefix("GPU ")?.parse::<u32>().ok();
    let short = |name: &String| name.replace("GPU ", "").replace("NPU ", "N");
    let runs = names.chunk_by(|a, b| {
        number(a).zip(number(b)).is_some_and(|(a, b)| a.checked_add(1) == Some(b))
    });
    let runs = runs.map(|run| match run {
        [first, .., last] => format!("{}-{}", short(first), short(last)),
        _ => short(&run[0]),
    });
    if names.is_empty() { "-".to_owned() } else { runs.collect::<Vec<_>>().join(",") }
}

/// Cuts the middle out of a name that is too long, since the pods of one job differ at their ends.
pub fn shortened(name: &str, room: usize) -> String {
    let letters: Vec<_> = name.chars().collect();
    if letters.len() <= room || room == 0 {
        return name.to_owned();
    }
    let (head, tail) = (&letters[..(room - 1) / 2], &letters[letters.len() - room / 2..]);
    head.iter().chain(['…'].iter()).chain(tail).collect()
}

/// Breaks the text into lines. The first starts with `prefix`, and the others are indented as far.
pub fn wrapped(prefix: &str, text: &str, room: u16) -> Vec<Line<'static>> {
    let indent = " ".repeat(width(prefix));
    let options = textwrap::Options::new(room.into()).initial_indent(prefix);
    let options = options.subsequent_indent(&indent);
    // An option such as --max-processes must stay in one piece.
    let lines = textwrap::wrap(text, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    lines.into_iter().map(|line| Line::from(line.into_owned())).collect()
}

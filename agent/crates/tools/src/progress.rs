//! Progress bars, notes and warnings, which all go to standard error.

use std::io::Write as _;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warpwatch_model::capture::Selector;
use warpwatch_model::control::RecordingOpened;

/// The bar is drawn only on a terminal. Without a length, it is a spinner.
pub fn bar(length: Option<u64>) -> ProgressBar {
    let template =
        if length.is_some() { "{bar:30} {elapsed} {msg}" } else { "{spinner} {elapsed} {msg}" };
    let style =
        ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_spinner());
    length
        .map_or_else(ProgressBar::new_spinner, ProgressBar::new)
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}

/// Says that a profile or a trace has begun, with the agent's warnings about it.
pub fn announce_recording(opened: &RecordingOpened, selector: &Selector, headline: &str) {
    for caveat in &opened.caveats {
        say(format_args!("warning: {caveat}"));
    }
    // A command that is about to be started cannot have called the driver yet.
    if opened.processes == 0 && !selector.caller {
        say("note: no process that matches has called the driver yet");
    }
    say(format_args!("{headline} (correlation id {})", opened.correlation_id));
}

/// Unlike `eprintln!`, this does not panic if standard error is closed or full, so the user's job
/// still runs.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

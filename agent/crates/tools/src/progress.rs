//! What commands tell their user meanwhile, on standard error.

use std::io::Write as _;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// It is drawn only on a terminal. Without a length, it is a spinner.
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

/// Unlike `eprintln!`, this does not panic when nobody listens, which must not cost a job its run.
pub fn say(line: impl std::fmt::Display) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

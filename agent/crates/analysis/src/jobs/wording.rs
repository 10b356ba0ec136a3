//! The words and units that the list, the report and the advice share.

use std::collections::BTreeSet;

use warpwatch_model::jobs::EndingKind;
use warpwatch_model::units;

pub const ESTIMATE_NOTE: &str =
    "~ marks an estimate, such as a job's share of a GPU that others used too.";

pub fn ending_words(ending: Option<EndingKind>) -> &'static str {
    match ending {
        None => "running",
        Some(EndingKind::GpuFault) => "GPU fault",
        Some(EndingKind::FatalError) => "fatal error",
        Some(EndingKind::OutOfMemory) => "out of memory",
        Some(EndingKind::Hang) => "hang",
        Some(EndingKind::Failed) => "failed",
        Some(EndingKind::Killed) => "killed",
        Some(EndingKind::Completed) => "completed",
        Some(EndingKind::Released) => "released unused",
        Some(EndingKind::Unknown) => "unknown",
    }
}

pub fn energy(joules: f64) -> String {
    let (value, unit) = match joules / 3600.0 {
        ..0.1 => (joules, "J"),
        watt_hours @ ..999.5 => (watt_hours, "Wh"),
        watt_hours => (watt_hours / 1000.0, "kWh"),
    };
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$} {unit}")
}

/// Formats a figure that may be unknown, or an estimate.
pub fn figure(value: Option<f64>, is_estimate: bool, show: impl Fn(f64) -> String) -> String {
    units::or_dash(value, |value| format!("{}{}", if is_estimate { "~" } else { "" }, show(value)))
}

/// Never rounds up to 100%, so that a gap always shows.
pub fn observed(ratio: f64) -> String {
    units::percent(if ratio < 1.0 { ratio.min(0.99) } else { ratio })
}

pub fn hosts(hostnames: &BTreeSet<String>, most_named: usize) -> String {
    let named: Vec<_> = hostnames.iter().take(most_named).map(String::as_str).collect();
    match hostnames.len() - named.len() {
        0 => named.join(", "),
        more => format!("{} and {more} more", named.join(", ")),
    }
}

//! The colours of findings and states. Each only repeats what the text says.

use ratatui::style::Color;
use warpwatch_model::finding::Severity;
use warpwatch_model::overview::{FindingMark, ProcessState};

pub fn of_severity(severity: Severity) -> Color {
    match severity {
        Severity::Critical => Color::Red,
        Severity::Warning => Color::Yellow,
        Severity::Info => Color::Blue,
    }
}

/// Of a row's own finding and its device's, this returns the one that decides its colour.
pub fn worse<'a>(
    own: Option<&'a FindingMark>,
    of_device: Option<&'a FindingMark>,
) -> Option<&'a FindingMark> {
    of_device.into_iter().chain(own).max_by_key(|mark| mark.severity)
}

/// A finding decides the colour, so that a job that runs and leaks is not green.
pub fn of_state(state: ProcessState, finding: Option<&FindingMark>) -> Color {
    match (state, finding) {
        (ProcessState::Failing | ProcessState::Stuck, _) => Color::Red,
        (_, Some(finding)) => of_severity(finding.severity),
        (ProcessState::Waiting, None) => Color::Yellow,
        (ProcessState::Running, None) => Color::Green,
        (ProcessState::Idle, None) => Color::Blue,
        (ProcessState::NotTraced | ProcessState::Excluded, None) => Color::Reset,
    }
}

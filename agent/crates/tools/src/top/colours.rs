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

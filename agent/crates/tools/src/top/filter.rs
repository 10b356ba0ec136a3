//! Decides which rows of the table of jobs match what the user has typed.

use warpwatch_model::overview::ProcessRow;

use super::rows::TableRow;
use super::text;

pub struct Filter {
    lower_case: String,
    /// Whether it ends in the number of a device or a rank, so that `gpu 1` must not find GPU 10.
    ends_in_whole_number: bool,
}

impl Filter {
    pub fn new(typed: &str) -> Self {
        let lower_case = typed.trim().to_lowercase();
        let before_number = lower_case.trim_end_matches(|letter: char| letter.is_ascii_digit());
        let ends_in_whole_number =
            ["gpu ", "npu ", "rank "].iter().any(|word| before_number.ends_with(word));
        Self { lower_case, ends_in_whole_number }
    }

    pub fn is_in(&self, text: &str) -> bool {
        let text = text.to_lowercase();
        text.match_indices(&self.lower_case).any(|(start, found)| {
            let rest = &text[start + found.len()..];
            !(self.ends_in_whole_number && rest.starts_with(|next: char| next.is_ascii_digit()))
        })
    }

    pub fn matches(&self, row: &TableRow) -> bool {
        let has = |text: &str| self.is_in(text);
        let is_in_process = |process: &ProcessRow| {
            has(&process.pid.to_string())
                || has(&process.comm)
                || process.labels.values().any(|value| has(value))
        };
        let mut findings = row.finding.into_iter().chain(row.device_finding);
        has(&row.name)
            || has(row.state.name())
            || row.holds_up.map(text::hold_up).is_some_and(has)
            || (row.device_finding.is_some() && has(text::DEVICE_FINDING))
            || findings.any(|mark| has(&text::kind(mark.kind)) || has(mark.kind.name()))
            || row.user.is_some_and(has)
            || row.devices.iter().any(|device| has(device))
            || row.process.is_some_and(is_in_process)
    }
}

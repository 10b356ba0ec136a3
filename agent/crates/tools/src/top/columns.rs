//! The columns of the table of jobs: what each shows, and how it sorts.

use std::cmp::{Ordering, Reverse};

use warpwatch_model::text::natural_order;
use warpwatch_model::units::{self, or_dash};

use super::rows::TableRow;
use super::text;

/// The variants are in the order of the table, and their strings are the headings.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd, strum::IntoStaticStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Column {
    Job,
    Pid,
    Command,
    User,
    Gpu,
    /// The table starts sorted by this column, which puts what is wrong first.
    #[default]
    State,
    Finding,
    Step,
    Data,
    Memory,
    #[strum(serialize = "MEM/min")]
    Growth,
    #[strum(serialize = "ERR")]
    Errors,
    #[strum(serialize = "LAUNCH/s")]
    Launches,
    #[strum(serialize = "COPY/s")]
    Copies,
    Wait,
}

impl Column {
    /// These mostly fit in 80 columns. If they do not, the last gives way first.
    pub const USUAL: [Self; 9] = [
        Self::Job,
        Self::State,
        Self::Gpu,
        Self::Memory,
        Self::Errors,
        Self::Growth,
        Self::Step,
        Self::User,
        Self::Data,
    ];
    /// A wider terminal gets as many of these as fit, in this order.
    pub const IF_WIDE: [Self; 6] =
        [Self::Pid, Self::Launches, Self::Wait, Self::Finding, Self::Copies, Self::Command];
    /// These can be sorted by even if they do not fit, and then take a lesser column's place.
    pub const RATES: [Self; 3] = [Self::Launches, Self::Copies, Self::Wait];

    pub fn heading(self) -> &'static str {
        self.into()
    }

    pub fn is_left_aligned(self) -> bool {
        matches!(
            self,
            Self::Job | Self::Command | Self::User | Self::Gpu | Self::State | Self::Finding
        )
    }

    /// The least and the greatest width. Figures that change every second get a fixed width, so that
    /// the table holds still.
    pub fn widths(self) -> (usize, usize) {
        match self {
            Self::Job => (12, 48),
            Self::Pid => (3, 7),
            Self::Command => (7, 15),
            Self::User => (4, 10),
            Self::Gpu => (3, 7),
            Self::State => (13, usize::MAX),
            Self::Finding => (7, 24),
            Self::Step => (7, 7),
            Self::Data | Self::Wait => (4, 4),
            Self::Memory | Self::Launches => (8, 9),
            Self::Growth | Self::Copies => (9, 10),
            Self::Errors => (3, 6),
        }
    }

    pub fn text(self, row: &TableRow) -> String {
        let mark = if row.rates_are_estimates { "~" } else { "" };
        let marked = |show: fn(f64) -> String| move |rate| format!("{mark}{}", show(rate));
        let figure = self.figure(row);
        let text = match self {
            Self::Job => row.name.clone(),
            Self::Pid => row.process.map(|process| process.pid.to_string()).unwrap_or_default(),
            Self::Command => row.process.map(|process| process.comm.clone()).unwrap_or_default(),
            Self::User => row.user.unwrap_or("-").to_owned(),
            Self::Gpu => text::device_numbers(row.devices),
            Self::State => state_text(row),
            Self::Finding => {
                row.worst_finding().map(|mark| text::kind(mark.kind)).unwrap_or_default()
            }
            Self::Step => or_dash(figure, units::time),
            Self::Data | Self::Wait => or_dash(figure, units::percent),
            Self::Memory => or_dash(figure, units::bytes),
            Self::Growth => or_dash(figure, text::growth_in_a_minute),
            Self::Errors => or_dash(figure, units::count),
            Self::Launches => or_dash(figure, marked(units::count)),
            Self::Copies => or_dash(figure.map(f64::round), marked(units::bytes)),
        };
        if figure.is_some() && self.is_partial(row) { format!("≥{text}") } else { text }
    }

    fn is_partial(self, row: &TableRow) -> bool {
        match self {
            Self::Memory => row.partial.memory,
            Self::Errors => row.partial.errors,
            Self::Launches => row.partial.launches,
            Self::Copies => row.partial.copies,
            _ => false,
        }
    }

    /// This is `None` in a column of text too.
    fn figure(self, row: &TableRow) -> Option<f64> {
        match self {
            Self::Step => row.step_seconds,
            Self::Data => row.data_wait_ratio,
            Self::Memory => row.memory_bytes.map(|bytes| bytes as f64),
            Self::Growth => row.memory_growth,
            Self::Errors => row.error_count.map(|count| count as f64),
            Self::Launches => row.launches_per_second,
            Self::Copies => row.copied_bytes_per_second,
            Self::Wait => row.wait_ratio,
            _ => None,
        }
    }

    /// Text is sorted in ascending order, and figures in descending order.
    pub fn compare(self, a: &TableRow, b: &TableRow) -> Ordering {
        match self {
            Self::State | Self::Finding => {
                let worry = |row: &TableRow| {
                    let severity = row.worst_finding().map(|mark| mark.severity);
                    (row.holds_up.is_none(), Reverse(severity), row.state)
                };
                worry(a).cmp(&worry(b))
            }
            Self::Job | Self::Pid | Self::Command | Self::User | Self::Gpu => {
                natural_order(&self.text(a), &self.text(b))
            }
            _ => {
                let figure = |row| self.figure(row).unwrap_or(f64::NEG_INFINITY);
                figure(b).total_cmp(&figure(a))
            }
        }
    }
}

/// The marks are there for a terminal without colour.
fn state_text(row: &TableRow) -> String {
    let mut state = match row.holds_up {
        Some(hold_up) => text::hold_up(hold_up).to_owned(),
        None => text::state(row.state, row.state_seconds),
    };
    if row.worst_finding() != row.finding {
        state = format!("{state}, {}", text::DEVICE_FINDING);
    }
    if row.finding.is_some() { format!("! {state}") } else { state }
}

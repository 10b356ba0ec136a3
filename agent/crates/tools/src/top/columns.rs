//! The columns of the table of processes.

use ratatui::layout::Constraint;
use strum::VariantArray as _;

/// The variants are in the order of the table, and their strings are the headings.
#[derive(Clone, Copy, Default, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
pub enum ProcessColumn {
    Pid,
    Name,
    #[strum(serialize = "POD OR JOB")]
    Workload,
    #[strum(serialize = "ON")]
    Devices,
    #[strum(serialize = "LAUNCH/s")]
    Launches,
    #[strum(serialize = "COPY/s")]
    Copies,
    Wait,
    Memory,
    /// The table starts sorted by this column, which puts the most worrying state first.
    #[default]
    State,
}

impl ProcessColumn {
    pub fn next(self) -> Self {
        Self::VARIANTS[(self as usize + 1) % Self::VARIANTS.len()]
    }

    pub fn previous(self) -> Self {
        Self::VARIANTS[(self as usize + Self::VARIANTS.len() - 1) % Self::VARIANTS.len()]
    }

    pub fn is_left_aligned(self) -> bool {
        matches!(self, Self::Name | Self::Workload | Self::State)
    }

    pub fn width(self, table_width: u16) -> Constraint {
        Constraint::Length(match self {
            Self::Workload => return Constraint::Fill(1),
            Self::Pid => 7,
            Self::Name if table_width >= 100 => 15,
            Self::Name => 12,
            Self::Devices => 2,
            Self::Launches | Self::Copies | Self::Memory => 8,
            Self::Wait => 4,
            Self::State => 10,
        })
    }
}

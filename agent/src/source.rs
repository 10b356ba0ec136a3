//! The agent's sources of data, each of which works or fails on its own.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The uprobes on libcuda.
    Probes,
    /// The search for copies of libcuda that processes map.
    Discovery,
    /// The probes on the driver's ioctls.
    Ioctls,
    Nvml,
}

impl Source {
    pub const ALL: [Self; 4] = [Self::Probes, Self::Discovery, Self::Ioctls, Self::Nvml];

    pub fn name(self) -> &'static str {
        match self {
            Self::Probes => "probes",
            Self::Discovery => "discovery",
            Self::Ioctls => "ioctls",
            Self::Nvml => "nvml",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum State {
    Starting,
    Healthy,
    /// Working, with something missing.
    Degraded,
    /// Switched off by an option or its default.
    Disabled,
    /// This host lacks what the source needs.
    Unsupported,
    Failed,
}

impl State {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Healthy => "healthy",
            Self::Degraded => "degraded",
            Self::Disabled => "disabled",
            Self::Unsupported => "unsupported",
            Self::Failed => "failed",
        }
    }

    pub fn is_up(self) -> bool {
        matches!(self, Self::Healthy | Self::Degraded)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    pub state: State,
    /// A fixed word for alerts to match; empty when nothing is wrong.
    pub reason: String,
    /// For a person: what happened and how to fix it.
    pub detail: String,
}

impl Status {
    pub fn new(state: State, reason: &'static str, detail: impl Into<String>) -> Self {
        Self { state, reason: reason.to_owned(), detail: detail.into() }
    }

    pub fn starting() -> Self {
        Self::new(State::Starting, "", "")
    }

    pub fn healthy(detail: impl Into<String>) -> Self {
        Self::new(State::Healthy, "", detail)
    }

    pub fn degraded(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Degraded, reason, detail)
    }

    pub fn disabled(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Disabled, reason, detail)
    }

    pub fn unsupported(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Unsupported, reason, detail)
    }

    pub fn failed(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Failed, reason, detail)
    }
}

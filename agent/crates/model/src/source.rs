//! The agent's sources of data, each of which works or fails on its own, and their statuses.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A source of data, as the `source` label names it. Each collector declares its own. Only those
/// that another layer has to recognise are constants here.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Source {
    name: Cow<'static, str>,
    /// Sources with the same name are shown as one, and the part distinguishes them in the log.
    part: Option<Cow<'static, str>>,
}

impl Source {
    /// The uprobes on libcuda.
    pub const PROBES: Self = Self::new("probes");
    /// The probes on the driver's ioctls.
    pub const IOCTLS: Self = Self::new("ioctls");
    pub const NVML: Self = Self::new("nvml");
    pub const POD_RESOURCES: Self = Self::new("pod_resources");
    pub const KERNEL_LOG: Self = Self::new("kernel_log");
    /// The configuration file, as of its last reload.
    pub const CONFIG: Self = Self::new("config");
    /// All readers of NPUs together.
    pub const NPU: Self = Self::new("npu");

    pub const fn new(name: &'static str) -> Self {
        Self { name: Cow::Borrowed(name), part: None }
    }

    /// One of the readers that are shown together as [`Self::NPU`].
    pub const fn npu_reader(reader: &'static str) -> Self {
        Self { name: Cow::Borrowed("npu"), part: Some(Cow::Borrowed(reader)) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the source without its part, which is how users see it.
    pub fn without_part(&self) -> Self {
        Self { name: self.name.clone(), part: None }
    }
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.part {
            Some(part) => write!(formatter, "{} ({part})", self.name),
            None => formatter.write_str(&self.name),
        }
    }
}

/// The values of [`SourceStatus::reason`] that other layers act on.
pub mod reason {
    pub const PAUSED: &str = "paused";
    pub const PANIC: &str = "panic";
    pub const NO_DEVICES: &str = "no_devices";
    /// The source's collector has missed its heartbeat.
    pub const UNRESPONSIVE: &str = "unresponsive";
}

/// Whether a source works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum SourceState {
    Starting,
    Healthy,
    /// The source works, but some of its data is missing.
    Degraded,
    /// An option or its default has switched the source off.
    Disabled,
    /// This host lacks what the source needs.
    Unsupported,
    Failed,
}

impl SourceState {
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether the source delivers data.
    pub fn is_up(self) -> bool {
        matches!(self, Self::Healthy | Self::Degraded)
    }
}

/// What would make a source healthy again.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Remedy {
    /// The text says what the operator has to do.
    Fix(String),
    /// The text names what is missing. The agent keeps trying until that appears.
    WaitFor(String),
}

/// A source's state, with the explanation that users see.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceStatus {
    pub state: SourceState,
    /// A fixed word for alerts to match. It is empty when nothing is wrong.
    pub reason: String,
    /// What the source does, or what has happened to it, for a person to read.
    pub detail: String,
    pub remedy: Option<Remedy>,
}

impl SourceStatus {
    fn new(state: SourceState, reason: &'static str, detail: impl Into<String>) -> Self {
        Self { state, reason: reason.to_owned(), detail: detail.into(), remedy: None }
    }

    pub fn starting() -> Self {
        Self::new(SourceState::Starting, "", "")
    }

    pub fn healthy(detail: impl Into<String>) -> Self {
        Self::new(SourceState::Healthy, "", detail)
    }

    pub fn degraded(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(SourceState::Degraded, reason, detail)
    }

    pub fn disabled(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(SourceState::Disabled, reason, detail)
    }

    pub fn unsupported(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(SourceState::Unsupported, reason, detail)
    }

    pub fn failed(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(SourceState::Failed, reason, detail)
    }

    pub fn paused() -> Self {
        Self::disabled(reason::PAUSED, "paused").with_fix("run `warpwatch resume` to end the pause")
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { remedy: Some(Remedy::Fix(fix.into())), ..self }
    }

    pub fn waiting_for(self, what: impl Into<String>) -> Self {
        Self { remedy: Some(Remedy::WaitFor(what.into())), ..self }
    }

    pub fn is_paused(&self) -> bool {
        self.reason == reason::PAUSED
    }

    /// Returns the detail and the remedy as one sentence.
    pub fn message(&self) -> String {
        match &self.remedy {
            None => self.detail.clone(),
            Some(Remedy::Fix(fix)) => format!("{}; {fix}", self.detail),
            Some(Remedy::WaitFor(what)) => format!("{}; waiting for {what}", self.detail),
        }
    }
}

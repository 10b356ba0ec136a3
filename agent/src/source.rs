//! The agent's sources of data, each of which works or fails on its own.

use serde::{Deserialize, Serialize};

const PAUSED: &str = "paused";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// The uprobes on libcuda.
    Probes,
    /// The search for copies of libcuda that processes map.
    Discovery,
    /// The probes on the driver's ioctls.
    Ioctls,
    Nvml,
    KernelLog,
    /// These two are shown as one.
    Rebellions,
    Accel,
    /// The naming of processes and their workloads.
    Tenants,
    PodResources,
    /// These three are about the way out.
    Textfile,
    Otlp,
    WebConfig,
}

impl Source {
    /// Those that readiness waits for. The rest appear only where they are configured.
    pub const ALL: [Self; 9] = [
        Self::Probes,
        Self::Discovery,
        Self::Ioctls,
        Self::Nvml,
        Self::KernelLog,
        Self::Rebellions,
        Self::Accel,
        Self::Tenants,
        Self::PodResources,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Probes => "probes",
            Self::Discovery => "discovery",
            Self::Ioctls => "ioctls",
            Self::Nvml => "nvml",
            Self::KernelLog => "kernel_log",
            Self::Rebellions | Self::Accel => "npu",
            Self::Tenants => "tenants",
            Self::PodResources => "pod_resources",
            Self::Textfile => "textfile",
            Self::Otlp => "otlp",
            Self::WebConfig => "web_config",
        }
    }

    /// A name that tells apart the sources which are shown as one.
    pub fn part(self) -> &'static str {
        match self {
            Self::Rebellions => "npu (rbln-smi)",
            Self::Accel => "npu (accel)",
            other => other.name(),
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

    pub fn paused() -> Self {
        Self::disabled(PAUSED, "paused; `warpwatch resume` ends that")
    }

    pub fn is_paused(&self) -> bool {
        self.reason == PAUSED
    }

    pub fn unsupported(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Unsupported, reason, detail)
    }

    pub fn failed(reason: &'static str, detail: impl Into<String>) -> Self {
        Self::new(State::Failed, reason, detail)
    }
}

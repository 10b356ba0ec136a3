//! What a comparison reads of a saved analysis. The fields that a release lacked are optional.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use warpwatch_model::text;

use crate::profile::{ANALYSIS_VERSION, PerStep, StepSummary};

/// A process that launches less than this share of what the busiest does is no rank of the job.
const RANK_LAUNCH_SHARE: f64 = 0.1;

#[derive(Deserialize)]
pub struct SavedAnalysis {
    pub(super) duration_seconds: f64,
    pub(super) verdict: String,
    pub(super) cut_short: Option<String>,
    pub(super) caveats: Vec<String>,
    processes: Vec<SavedProcess>,
    pub(super) steps: Option<StepSummary>,
    pub(super) kernels: Vec<SavedGroup>,
    pub(super) gpu_kernels: Vec<SavedGroup>,
    pub(super) copies: Vec<SavedGroup>,
    pub(super) gpu_memory_operations: Vec<SavedGroup>,
    #[serde(default)]
    pub(super) ranges: Vec<SavedGroup>,
    usage: Vec<SavedUsage>,
}

#[derive(Deserialize)]
pub(super) struct SavedProcess {
    launches: f64,
    active_seconds: f64,
    steps: Option<StepSummary>,
    pub time_ratios: Option<BTreeMap<String, f64>>,
    pub gpu_time_ratios: Option<BTreeMap<String, f64>>,
}

#[derive(Deserialize)]
pub(super) struct SavedGroup {
    pub name: String,
    pub count: f64,
    pub bytes: Option<f64>,
    pub host_seconds: Option<f64>,
    pub gpu_seconds: Option<f64>,
    pub per_step: Option<PerStep>,
}

#[derive(Deserialize)]
struct SavedUsage {
    subject: String,
    reading: String,
    average: f64,
}

/// What tells an analysis from the other documents. It is read first, since the rest of a later
/// version may not parse.
#[derive(Deserialize)]
struct Heading {
    version: Option<serde_json::Value>,
    kernels: Option<IgnoredAny>,
    #[serde(rename = "traceEvents")]
    trace_events: Option<IgnoredAny>,
}

impl SavedAnalysis {
    pub const TIMELINE_ADVICE: &str = "give the .analysis.json that `warpwatch profile` wrote, or \
        make one of a PyTorch trace with `warpwatch import --no-send --output NAME.json TRACE`";

    pub fn parse(json: &str) -> Result<Self> {
        // The error may quote the file, which can hold anything.
        let brief = |error: serde_json::Error| text::label(error.to_string().as_bytes());
        ensure!(!json.trim().is_empty(), "it is empty");
        ensure!(
            json.trim_start().starts_with('{'),
            "it is not a JSON object; {}",
            Self::TIMELINE_ADVICE
        );
        let Heading { version, kernels, trace_events } = serde_json::from_str(json)
            .map_err(|error| anyhow!("it is not valid JSON: {}", brief(error)))?;
        ensure!(trace_events.is_none(), "it is a timeline; {}", Self::TIMELINE_ADVICE);
        let Some(version) =
            version.and_then(|number| number.as_f64()).filter(|_| kernels.is_some())
        else {
            bail!("it is not the analysis of a profile, which has a `version` and `kernels`");
        };
        ensure!(
            version == f64::from(ANALYSIS_VERSION),
            "it has version {version}, and this command reads version {ANALYSIS_VERSION}"
        );
        serde_json::from_str(json).map_err(|error| anyhow!("it is damaged: {}", brief(error)))
    }

    /// The processes that do the job's work, without launchers and other side processes.
    pub(super) fn ranks(&self) -> Vec<&SavedProcess> {
        let most = self.processes.iter().map(|process| process.launches).fold(0.0, f64::max);
        let is_rank = |process: &&SavedProcess| {
            process.launches >= most * RANK_LAUNCH_SHARE
                && (self.seconds_of(process) > 0.0 || process.steps.is_some())
        };
        self.processes.iter().filter(is_rank).collect()
    }

    /// An imported trace has GPU work for all of its length, whenever the host made its calls.
    pub(super) fn seconds_of(&self, process: &SavedProcess) -> f64 {
        if process.gpu_time_ratios.is_some() {
            self.duration_seconds
        } else {
            process.active_seconds
        }
    }

    /// The time that its ranks were seen working, added up.
    pub(super) fn rank_seconds(&self) -> f64 {
        let seconds: f64 = self.ranks().iter().map(|rank| self.seconds_of(rank)).sum();
        if seconds > 0.0 { seconds } else { self.duration_seconds }
    }

    /// Without any call, an empty list of launches or copies does not mean that there were none.
    pub(super) fn has_host_calls(&self) -> bool {
        self.processes.iter().any(|process| process.time_ratios.is_some())
            || !self.kernels.is_empty()
    }

    /// Records may be of only some of the work, and an imported trace has all of it.
    pub(super) fn has_all_gpu_work(&self) -> bool {
        self.processes.iter().any(|process| process.gpu_time_ratios.is_some())
    }

    /// The mean of NVML's figures for its GPUs.
    pub(super) fn gpu_utilization(&self) -> Option<f64> {
        let of_gpus = self.usage.iter().filter(|usage| {
            usage.reading == "utilization_ratio" && !usage.subject.starts_with("process ")
        });
        let averages: Vec<_> = of_gpus.map(|usage| usage.average).collect();
        (!averages.is_empty()).then(|| averages.iter().sum::<f64>() / averages.len() as f64)
    }
}

//! A record's figures, packed into one column. Reading one value is several times as fast as
//! reading twenty, and a summary reads them for every record.

use serde::{Deserialize, Serialize};
use warpwatch_model::jobs::{GpuTimeUse, JobSums};

/// This is stored in postcard, which has no field names, so any change needs a new schema version.
#[derive(Serialize, Deserialize)]
struct Figures {
    is_running: bool,
    is_estimate: bool,
    start_timestamp_seconds: Option<f64>,
    last_timestamp_seconds: Option<f64>,
    held_gpu_seconds: f64,
    busy_gpu_seconds: Option<f64>,
    energy_joules: Option<f64>,
    launches: Option<u64>,
    steps: Option<u64>,
    duration_seconds: f64,
    /// These are often 0, which is stored as `None` in one byte.
    unobserved_seconds: Option<f64>,
    time_use_seconds: [Option<f64>; 8],
}

/// Takes the sums of one record.
pub(crate) fn pack(sums: &JobSums) -> Option<Vec<u8>> {
    let unless_zero = |seconds: f64| (seconds != 0.0).then_some(seconds);
    let GpuTimeUse {
        never_used,
        before_first_kernel: before,
        working,
        waiting_for_data: data,
        idle,
        stuck,
        after_last_kernel: after,
        unknown,
    } = sums.time_use_seconds;
    let figures = Figures {
        is_running: sums.running_jobs > 0,
        is_estimate: sums.is_estimate,
        start_timestamp_seconds: sums.start_timestamp_seconds,
        last_timestamp_seconds: sums.last_timestamp_seconds,
        held_gpu_seconds: sums.held_gpu_seconds,
        busy_gpu_seconds: sums.busy_gpu_seconds,
        energy_joules: sums.energy_joules,
        launches: sums.launches,
        steps: sums.steps,
        duration_seconds: sums.duration_seconds,
        unobserved_seconds: unless_zero(sums.unobserved_seconds),
        time_use_seconds: [never_used, before, working, data, idle, stuck, after, unknown]
            .map(unless_zero),
    };
    postcard::to_stdvec(&figures).ok()
}

/// Returns the sums of one record, without its hostname.
pub(crate) fn unpack(packed: &[u8]) -> Option<JobSums> {
    let figures: Figures = postcard::from_bytes(packed).ok()?;
    let [never_used, before, working, data, idle, stuck, after, unknown] =
        figures.time_use_seconds.map(Option::unwrap_or_default);
    Some(JobSums {
        jobs: 1,
        running_jobs: figures.is_running.into(),
        hostnames: Default::default(),
        start_timestamp_seconds: figures.start_timestamp_seconds,
        last_timestamp_seconds: figures.last_timestamp_seconds,
        held_gpu_seconds: figures.held_gpu_seconds,
        busy_gpu_seconds: figures.busy_gpu_seconds,
        energy_joules: figures.energy_joules,
        launches: figures.launches,
        steps: figures.steps,
        duration_seconds: figures.duration_seconds,
        unobserved_seconds: figures.unobserved_seconds.unwrap_or_default(),
        time_use_seconds: GpuTimeUse {
            never_used,
            before_first_kernel: before,
            working,
            waiting_for_data: data,
            idle,
            stuck,
            after_last_kernel: after,
            unknown,
        },
        is_estimate: figures.is_estimate,
    })
}

//! Training steps, from the probes on PyTorch's ranges.

mod profiles;
mod real;
mod simulated;

const STEPS: &str = "gpu_process_steps_total";
const DATA_WAIT: &str = "gpu_process_data_wait_seconds_total";
const TIMED_STEPS: &str = "gpu_workload_step_duration_seconds_count";
const UNSEEN: &str = "gpu_process_steps_unseen_seconds_total";

//! Builds records and incidents for the tests.

use serde_json::{Value, json};
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{EndingKind, GpuTimeUse, JobEnding, JobGpu, JobRecord};

use crate::jobs::{GatheredJobs, JobRow, JobsDocument};

pub const START: f64 = 1_000_000.0;
pub const HOUR: f64 = 3600.0;
pub const GIB: u64 = 1 << 30;

/// One hour of healthy training in a Slurm job, on one GPU.
pub fn record(job: &str, hostname: &str) -> JobRecord {
    let record = json!({
        "id": format!("{hostname}-{job}"), "hostname": hostname,
        "key": { "kind": "batch", "name": job }, "labels": { "slurm_job": job },
        "uid": 1000, "user": "user1", "account": "physics", "partition": "gpu",
        "comm": "python3", "processes": 1, "pids": [42],
        "start_timestamp_seconds": START, "end_timestamp_seconds": START + HOUR,
        "updated_timestamp_seconds": START + HOUR, "is_final": true,
        "launches": 1000, "top_kernels": [{ "name": "gemm", "launches": 600 }],
        "steps": { "count": 100, "timed_count": 99, "timed_seconds": 3465, "data_wait_seconds": 40 },
        "ending": { "kind": "completed" },
    });
    JobRecord { gpus: vec![gpu("GPU-a")], ..serde_json::from_value(record).unwrap() }
}

pub fn gpu(uuid: &str) -> JobGpu {
    JobGpu {
        gpu_instance: None,
        uuid: Some(uuid.into()),
        model: Some("H100".into()),
        is_assigned: true,
        is_estimate: false,
        held_seconds: HOUR,
        busy_seconds: Some(3240.0),
        energy_joules: Some(1_800_000.0),
        activity_seconds: HOUR,
        sm_active_seconds: Some(2520.0),
        tensor_active_seconds: Some(1440.0),
        peak_memory_bytes: Some(60 * GIB),
        total_memory_bytes: Some(80 * GIB),
        time_use_seconds: GpuTimeUse {
            before_first_kernel: 50.0,
            working: 3500.0,
            waiting_for_data: 40.0,
            after_last_kernel: 10.0,
            ..GpuTimeUse::default()
        },
    }
}

pub fn unused_gpu(uuid: &str) -> JobGpu {
    JobGpu {
        busy_seconds: Some(0.0),
        energy_joules: Some(252_000.0),
        sm_active_seconds: Some(0.0),
        tensor_active_seconds: Some(0.0),
        peak_memory_bytes: None,
        time_use_seconds: GpuTimeUse { never_used: HOUR, ..GpuTimeUse::default() },
        ..gpu(uuid)
    }
}

/// Returns another record of the same job and host.
pub fn later(mut record: JobRecord, seconds: f64) -> JobRecord {
    record.id += &format!("+{seconds}");
    record.start_timestamp_seconds += seconds;
    record.updated_timestamp_seconds += seconds;
    record.end_timestamp_seconds = record.end_timestamp_seconds.map(|end| end + seconds);
    record
}

pub fn ended(record: JobRecord, kind: EndingKind) -> JobRecord {
    JobRecord { ending: Some(JobEnding { kind, ..JobEnding::default() }), ..record }
}

pub fn running(record: JobRecord) -> JobRecord {
    JobRecord { end_timestamp_seconds: None, ending: None, is_final: false, ..record }
}

/// An incident of job 7 on host `a` just before its end, with these fields changed.
pub fn incident(fields: Value) -> Incident {
    let time = START + HOUR - 1.0;
    let mut incident = json!({
        "id": "incident", "kind": "out_of_memory", "hostname": "a", "count": 1, "pid": 42,
        "timestamp_seconds": time, "last_timestamp_seconds": time, "summary": "It failed.",
        "job": { "kind": "batch", "name": "7" }, "labels": { "slurm_job": "7" },
    });
    incident.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    serde_json::from_value(incident).unwrap()
}

pub fn gather(records: impl IntoIterator<Item = JobRecord>) -> GatheredJobs {
    let mut gathered = GatheredJobs::default();
    records.into_iter().for_each(|record| gathered.add_record(record));
    gathered
}

pub fn rows(records: impl IntoIterator<Item = JobRecord>) -> Vec<JobRow> {
    JobsDocument::of_jobs(&gather(records)).jobs
}

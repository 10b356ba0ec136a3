//! Each rule of advice, on its fault and on what only looks like it.

use serde_json::{Value, json};
use warpwatch_model::jobs::{EndingKind, GpuTimeUse, JobGpu, JobRecord};

use super::made_up::{GIB, HOUR, START, ended, gather, gpu, incident, record, running, unused_gpu};
use crate::jobs::JobsDocument;

fn advice_with(record: JobRecord, incidents: &[Value]) -> String {
    let mut gathered = gather([record]);
    incidents.iter().for_each(|fields| gathered.add_incident(incident(fields.clone())));
    let advice = &JobsDocument::of_jobs(&gathered).jobs[0].advice;
    advice.iter().map(|one| format!("{}: {}", one.kind, one.text)).collect::<Vec<_>>().join("\n")
}

fn advice(record: JobRecord) -> String {
    advice_with(record, &[])
}

#[track_caller]
fn assert_only(advice: &str, kind: &str, figure: &str) {
    let is_expected = advice.starts_with(&format!("{kind}: ")) && advice.contains(figure);
    assert!(is_expected && advice.lines().count() == 1, "{advice}");
}

fn on(gpus: Vec<JobGpu>) -> JobRecord {
    JobRecord { gpus, ..record("7", "a") }
}

/// A job that spent this share of its hour in one way, and otherwise worked well.
fn spending(share: f64, field: fn(&mut GpuTimeUse) -> &mut f64) -> JobRecord {
    let working = (1.0 - share) * HOUR;
    let mut time_use_seconds = GpuTimeUse { working, ..GpuTimeUse::default() };
    *field(&mut time_use_seconds) = share * HOUR;
    on(vec![JobGpu { busy_seconds: Some(0.9 * working), time_use_seconds, ..gpu("GPU-a") }])
}

/// The same shares, in a job of 40 s.
fn shortened(mut record: JobRecord) -> JobRecord {
    let scale = |value: &mut f64| *value /= 90.0;
    record.end_timestamp_seconds = Some(START + 40.0);
    for gpu in &mut record.gpus {
        let mut time_use = serde_json::to_value(gpu.time_use_seconds).unwrap();
        for value in time_use.as_object_mut().unwrap().values_mut() {
            *value = json!(value.as_f64().unwrap() / 90.0);
        }
        gpu.time_use_seconds = serde_json::from_value(time_use).unwrap();
        [&mut gpu.held_seconds, &mut gpu.activity_seconds].into_iter().for_each(scale);
        let figures =
            [&mut gpu.busy_seconds, &mut gpu.sm_active_seconds, &mut gpu.tensor_active_seconds];
        figures.into_iter().flatten().for_each(scale);
    }
    record
}

fn faults() -> Vec<(JobRecord, &'static str, &'static str)> {
    let with = |change: fn(&mut JobGpu)| {
        let mut gpu = gpu("GPU-a");
        change(&mut gpu);
        on(vec![gpu])
    };
    vec![
        (on(vec![gpu("a"), unused_gpu("b"), unused_gpu("c")]), "unused_gpus", "2 of its 3 GPUs"),
        (on(vec![unused_gpu("a")]), "unused_gpus", "no work, in 1.00 h"),
        (spending(0.2, |time| &mut time.stuck), "stuck", "20% of its time (12.0 min)"),
        (spending(0.4, |time| &mut time.waiting_for_data), "data_wait", "40% of its time"),
        (spending(0.5, |time| &mut time.before_first_kernel), "slow_start", "50% of its time"),
        (spending(0.5, |time| &mut time.after_last_kernel), "late_end", "(30.0 min)"),
        (spending(0.7, |time| &mut time.idle), "idle", "70% of its time"),
        (with(|gpu| gpu.busy_seconds = Some(700.0)), "low_utilization", "only 20%"),
        (with(|gpu| gpu.sm_active_seconds = Some(324.0)), "low_sm_activity", "only 10%"),
        (with(|gpu| gpu.tensor_active_seconds = Some(0.0)), "no_tensor_cores", "SMs 78% active"),
    ]
}

#[test]
fn each_waste_is_named_with_its_figure() {
    for (record, kind, figure) in faults() {
        assert_only(&advice(record), kind, figure);
    }
    let mut small = spending(0.7, |time| &mut time.idle);
    small.gpus[0].peak_memory_bytes = Some(2 * GIB);
    assert!(advice(small).contains("small_memory: It used at most 2 GiB of 80 GiB"));
}

#[test]
fn a_job_that_is_short_or_little_observed_is_not_judged() {
    for (record, kind, _) in faults() {
        assert_eq!(advice(shortened(record.clone())), "", "{kind}");
        assert_eq!(advice(JobRecord { unobserved_seconds: 0.3 * HOUR, ..record }), "", "{kind}");
    }
    assert_eq!(advice(spending(0.5, |time| &mut time.unknown)), "");
}

#[test]
fn healthy_look_alikes_get_no_advice() {
    let mut prefetching = spending(0.4, |time| &mut time.waiting_for_data);
    prefetching.gpus[0].busy_seconds = Some(0.95 * HOUR);
    let sharing = JobGpu { is_estimate: true, busy_seconds: Some(700.0), ..gpu("a") };
    let without_nvml = JobGpu {
        busy_seconds: None,
        sm_active_seconds: None,
        tensor_active_seconds: None,
        peak_memory_bytes: None,
        ..gpu("a")
    };
    let simulation = on(vec![JobGpu { tensor_active_seconds: Some(0.0), ..gpu("a") }]);
    for (name, record) in [
        ("healthy", record("7", "a")),
        ("the GPU works while the host waits for data", prefetching),
        ("it shares its GPU", on(vec![sharing])),
        ("nothing is known of its GPU", on(vec![without_nvml])),
        ("it does not train", JobRecord { steps: None, ..simulation }),
        (
            "it is busy in little memory",
            on(vec![JobGpu { peak_memory_bytes: Some(GIB), ..gpu("a") }]),
        ),
        ("it saves checkpoints", spending(0.15, |time| &mut time.idle)),
        ("it had one long kernel", spending(0.02, |time| &mut time.stuck)),
        ("it has only just started", running(spending(0.9, |time| &mut time.before_first_kernel))),
        ("it was cancelled", ended(record("7", "a"), EndingKind::Killed)),
    ] {
        assert_eq!(advice(record), "", "{name}");
    }
}

#[test]
fn out_of_memory_names_others_only_if_it_would_have_fitted_without_them() {
    let oom = |asked: u64, own: u64, neighbour: u32, held: u64| {
        json!({ "requested_bytes": asked * GIB, "allocated_bytes": own * GIB, "memory_total_bytes": 80 * GIB,
                "neighbours": [{ "pid": neighbour, "allocated_bytes": held * GIB }] })
    };
    let job =
        || JobRecord { pids: vec![42, 43], ..ended(record("7", "a"), EndingKind::OutOfMemory) };
    for (incident, kind, figure) in [
        (oom(8, 35, 99, 40), "memory_taken_by_others", "8 GiB while other jobs held 40 GiB"),
        (oom(50, 0, 99, 40), "memory_taken_by_others", "50 GiB while other jobs held 40 GiB"),
        (oom(8, 35, 43, 40), "memory_taken_by_own_processes", "held 40 GiB"),
        (oom(8, 75, 99, 1), "out_of_memory", "8 GiB while it held 75 GiB, on a GPU with 80 GiB"),
        (oom(8, 10, 99, 1), "out_of_memory", "8 GiB"),
        (oom(90, 0, 99, 40), "out_of_memory", "90 GiB, on a GPU"),
    ] {
        assert_only(&advice_with(job(), &[incident]), kind, figure);
    }
    // Frameworks free their cache after a failed allocation, and go on.
    assert_eq!(advice_with(record("7", "a"), &[oom(8, 35, 99, 40)]), "");
}

#[test]
fn other_endings_get_advice_at_any_length() {
    let of =
        |kind, incident: Value| advice_with(shortened(ended(record("7", "a"), kind)), &[incident]);
    let at_start = |mut fields: Value| {
        fields["timestamp_seconds"] = json!(START);
        fields
    };
    let error = |code: i32| {
        at_start(
            json!({ "kind": "fatal_error", "error": { "call": "cuCtxSynchronize", "code": code } }),
        )
    };
    assert_only(&of(EndingKind::FatalError, error(700)), "kernel_error", "returned error 700");
    assert_eq!(of(EndingKind::FatalError, error(214)), "", "an ECC error is no kernel's mistake");
    let fault = at_start(json!({ "kind": "gpu_fault", "xid": 79 }));
    assert_only(&of(EndingKind::GpuFault, fault), "gpu_fault", "on a had a fault (Xid 79)");
    let hang = at_start(json!({ "kind": "hang", "duration_seconds": 30 }));
    assert_only(&of(EndingKind::Hang, hang), "hang", "after 30 s");
}

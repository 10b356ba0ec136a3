//! The documents of a made-up host on which one of everything is wrong. They are built from the
//! model's types, so a field that changes there cannot linger here.

use std::time::Duration;

use serde_json::{Value, json};
use warpwatch_model::finding::FindingKind::{GpuFatalXid, JobStuck, MemoryGrowing, RankWaitedFor};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::health::HealthVerdict;
use warpwatch_model::host::HostLoad;
use warpwatch_model::incident::IncidentKind;
use warpwatch_model::jobs::EndingKind;
use warpwatch_model::overview::{
    DeviceRow, ErrorRow, FindingRow, HoldUp, KernelRow, LiveJobRow, Overview, ProcessRow,
    ProcessState,
};
use warpwatch_model::recent::{FinishedJob, Recent, RecentIncident};

const NOW: f64 = 1_800_000_000.0;
const STUCK_SECONDS: f64 = 51_234.0;
const GIB: u64 = 1 << 30;
const WORKERS: u32 = 24;

pub fn documents() -> Value {
    json!({ "overview": overview(), "recent": recent() })
}

fn overview() -> Overview {
    let mut host = Overview {
        hostname: "node-7".to_owned(),
        timestamp_seconds: NOW,
        verdict: HealthVerdict::Failing,
        host: HostLoad {
            cpu_ratio: Some(0.25),
            memory_used_bytes: Some(100 * GIB),
            memory_total_bytes: Some(1024 * GIB),
        },
        devices: (0..8).map(device).collect(),
        ..Overview::default()
    };
    let xid = finding(GpuFatalXid, "GPU 7 has had a fatal Xid", 300.0, &[]);
    host.devices[7].worst_finding = Some(xid.mark());
    host.findings.push(FindingRow { devices: vec!["GPU 7".to_owned()], ..xid });
    add_hung_job(&mut host);
    add_leaking_job(&mut host);
    add_job(&mut host, "serving", vec![with_errors(process(300, "serving", 5))]);
    let replaying = ProcessRow {
        kernels: Vec::new(),
        kernels_caveat: Some("Its kernels run in graphs.".to_owned()),
        ..process(400, "replaying", 5)
    };
    add_job(&mut host, "replaying", vec![replaying]);
    let untraced = ProcessRow {
        pid: 500,
        comm: "untraced".to_owned(),
        errors_caveat: Some("The probes have not seen it.".to_owned()),
        ..ProcessRow::default()
    };
    add_job(&mut host, "untraced", vec![untraced]);
    for number in 1..=WORKERS {
        let name = format!("worker{number}");
        add_job(&mut host, &name, vec![process(1000 + number, &name, 6)]);
    }
    host
}

fn device(index: u8) -> DeviceRow {
    DeviceRow {
        name: format!("GPU {index}"),
        uuid: Some(sim::uuid(index)),
        model: Some("Simulated GPU".to_owned()),
        up: true,
        utilization_ratio: Some(0.03 + f64::from(index) / 8.0),
        memory_used_bytes: Some((20 * GIB) as f64),
        memory_total_bytes: Some((80 * GIB) as f64),
        temperature_celsius: Some(61.0),
        power_watts: Some(250.0),
        worst_finding: None,
    }
}

fn finding(kind: FindingKind, summary: &str, age_seconds: f64, pids: &[u32]) -> FindingRow {
    let severity = if kind == MemoryGrowing { Severity::Warning } else { Severity::Critical };
    let since = Duration::from_secs_f64(NOW - age_seconds);
    let finding = Finding::new(kind, severity, Subject::default(), since, summary)
        .because(format!("the evidence of {}", kind.name()))
        .advise("This is the advice.");
    FindingRow {
        finding: Finding { pids: pids.to_vec(), ..finding },
        // A key may have any character.
        key: format!("{} <{summary}>", kind.name()),
        job: None,
        job_name: None,
        devices: Vec::new(),
        live_pids: pids.to_vec(),
        device_jobs: Vec::new(),
    }
}

fn process(pid: u32, comm: &str, gpu: u32) -> ProcessRow {
    let kernel = |number| KernelRow { name: format!("gemm_{number}"), launches: 1000 };
    ProcessRow {
        pid,
        comm: comm.to_owned(),
        user: Some("tenant".to_owned()),
        devices: vec![format!("GPU {gpu}")],
        state: ProcessState::Running,
        memory_used_bytes: Some(2 * GIB),
        memory_growth_bytes_per_second: Some(0.0),
        launches: Some(33_000),
        copied_bytes: Some(0.0),
        wait_seconds: Some(0.0),
        kernels: (0..33).map(kernel).collect(),
        error_count: Some(0),
        ..ProcessRow::default()
    }
}

fn with_errors(process: ProcessRow) -> ProcessRow {
    let (api, error) = ("cuMemAlloc".to_owned(), "CUDA_ERROR_OUT_OF_MEMORY".to_owned());
    let errors = vec![ErrorRow { api, error, count: 312 }];
    ProcessRow { errors, error_count: Some(312), ..process }
}

/// The job has the figures of its first process, and the first finding about that process.
fn add_job(host: &mut Overview, name: &str, processes: Vec<ProcessRow>) {
    let (key, first) = (format!("key of {name}"), &processes[0]);
    let devices: Vec<_> = processes.iter().flat_map(|process| process.devices.clone()).collect();
    let mut worst_finding = None;
    for row in host.findings.iter_mut().filter(|row| row.finding.pids.contains(&first.pid)) {
        (row.job, row.job_name) = (Some(key.clone()), Some(name.to_owned()));
        row.devices.clone_from(&devices);
        worst_finding.get_or_insert(row.mark());
    }
    host.jobs.push(LiveJobRow {
        key: key.clone(),
        name: name.to_owned(),
        user: first.user.clone(),
        devices,
        pids: processes.iter().map(|process| process.pid).collect(),
        state: first.state,
        state_seconds: first.state_seconds,
        worst_finding,
        device_finding: None,
        held_up_by_pid: processes.iter().find(|one| one.holds_up.is_some()).map(|one| one.pid),
        step_seconds: first.step_seconds,
        data_wait_ratio: first.data_wait_ratio,
        memory_bytes: processes.iter().map(|process| process.memory_used_bytes).sum(),
        memory_growth_bytes_per_second: first.memory_growth_bytes_per_second,
        error_count: first.error_count,
    });
    let join = |process| ProcessRow { job: Some(key.clone()), ..process };
    host.processes.extend(processes.into_iter().map(join));
}

fn add_hung_job(host: &mut Overview) {
    let pids = [100, 101, 102, 103];
    let culprit =
        finding(RankWaitedFor, "the ranks of job 77 wait for rank 2", STUCK_SECONDS, &pids);
    let victims = finding(JobStuck, "job 77 is stuck", STUCK_SECONDS, &[100, 101, 103]);
    let rank = |rank| ProcessRow {
        rank: Some(rank),
        state: ProcessState::Stuck,
        state_seconds: Some(STUCK_SECONDS),
        blocked_in: Some("cuStreamSynchronize".to_owned()),
        blocked_seconds: Some(STUCK_SECONDS),
        step_seconds: Some(0.412),
        data_wait_ratio: Some(0.07),
        worst_finding: Some(culprit.mark()),
        ..process(100 + rank, "python", rank)
    };
    let mut ranks: Vec<_> = (0..4).map(rank).collect();
    (ranks[2].state, ranks[2].blocked_in) = (ProcessState::Idle, None);
    ranks[2].holds_up = Some(HoldUp::WaitedFor);
    host.findings.extend([culprit, victims]);
    add_job(host, "job 77", ranks);
}

/// Only the first of its two processes leaks.
fn add_leaking_job(host: &mut Overview) {
    let leak = finding(MemoryGrowing, "the memory of sim-leak keeps growing", 600.0, &[200]);
    let leaking = ProcessRow {
        memory_growth_bytes_per_second: Some(f64::from(1 << 20)),
        worst_finding: Some(leak.mark()),
        ..process(200, "sim-leak", 4)
    };
    host.findings.push(leak);
    add_job(host, "sim-leak", vec![leaking, process(201, "helper", 5)]);
}

fn recent() -> Recent {
    let incident = RecentIncident {
        id: "incident-1".to_owned(),
        kind: IncidentKind::OutOfMemory,
        timestamp_seconds: NOW - 7200.0,
        last_timestamp_seconds: NOW - 600.0,
        count: 3,
        job_names: vec!["job 70".to_owned()],
        uuids: vec![sim::uuid(3)],
        summary: "<img src=x> ran out of memory".to_owned(),
        evidence: vec!["it asked for 2 GiB".to_owned()],
    };
    let job = FinishedJob {
        id: "record-1".to_owned(),
        name: "job 70".to_owned(),
        user: Some("tenant".to_owned()),
        start_timestamp_seconds: NOW - 11_400.0,
        end_timestamp_seconds: NOW - 600.0,
        ending: EndingKind::OutOfMemory,
        ending_evidence: vec!["it exited with status 1".to_owned()],
        gpus: 2,
        held_gpu_seconds: 21_600.0,
        busy_ratio: Some(0.81),
        is_estimate: false,
    };
    Recent { incidents: vec![incident], jobs: vec![job], has_more_jobs: true, ..Recent::empty() }
}

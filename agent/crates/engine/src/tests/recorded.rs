//! Replays an event log against the one golden page.

use serde_json::json;
use warpwatch_model::capture::ProfileEnding;
use warpwatch_model::device::{Figure, Figures, MigInstance, Xid, XidSource};
use warpwatch_model::exports::ExportAttempt;
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::history::HistoryStatistics;
use warpwatch_model::jobs::JobOwner;
use warpwatch_model::messages::Output;
use warpwatch_model::records::{self, RecordSender};
use warpwatch_model::snapshot::Snapshot;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::steps::StepCounters;
use warpwatch_model::workload::DeviceAssignment;

use super::*;
use warpwatch_export::device_families::{FAMILIES, Series};

/// Recorded from three processes. The second is on NVIDIA's libcuda 595 without a GPU, where every
/// call fails, and the others on the simulated driver. The third is still running.
const RECORDING: &str = include_str!("../../../../tests/data/events.jsonl");

/// One of each kind of thing that a poll can find. Every figure is 1.
fn add_devices(replay: &mut Replay) {
    use Figure::*;
    let ones = |all: &mut dyn Iterator<Item = Figure>| {
        let mut figures = Figures::default();
        all.for_each(|figure| figures.flag(figure, Some(true)));
        figures
    };
    let every_figure = &mut FAMILIES.iter().flat_map(|family| match family.series {
        Series::One(figure) => vec![figure],
        Series::By(_, all) => all.iter().map(|(_, figure)| *figure).collect(),
    });
    let listed_process = DeviceProcess {
        pid: 4000,
        memory_bytes: Some(1 << 30),
        utilization: Some(0.25),
        instance: Some(0),
        is_mps_client: true,
        info: Some(info(process(4000, 1), None)),
        ..DeviceProcess::default()
    };
    let instance = MigInstance {
        uuid: Some("MIG-a".to_owned()),
        gpu_instance: Some(1),
        compute_instance: Some(0),
        profile: Some("1g.10gb".to_owned()),
        figures: ones(
            &mut [
                MemoryUsed,
                MemoryFree,
                MemoryReserved,
                MemoryTotal,
                EngineActivity,
                SmActivity,
                SmOccupancy,
                TensorActivity,
                MemoryBandwidth,
                PcieReceive,
            ]
            .into_iter(),
        ),
        has_process_list: true,
    };
    let gpu = device(0, "GPU-a", vec![listed_process.clone()]);
    let described = |device: &Device, address: &str| DeviceIdentity {
        model: Some("Model".to_owned()),
        driver_version: Some("1.0".to_owned()),
        pci_address: Some(address.to_owned()),
        minor: Some(0),
        ..device.identity.clone()
    };
    let identity = described(&gpu, "0000:18:00.0");
    let gpu = Device { identity, figures: ones(every_figure), instances: vec![instance], ..gpu };
    let lost = Device::without_readings(
        DeviceIdentity { index: 1, ..DeviceIdentity::default() },
        DeviceCondition::Lost,
    );
    replay.read(Source::NVML, vec![gpu, lost]);
    let figures = ones(&mut [Temperature, Power, Utilization, MemoryUsed, MemoryTotal].into_iter());
    let npu = device(0, "npu-a", vec![listed_process]);
    let identity = described(&npu, "0000:3b:00.0");
    let npu = Device { identity, figures, status: Some("normal".to_owned()), ..npu };
    let npu = Device { performance_state: Some("P2".to_owned()), ..npu };
    replay.read(RBLN_SMI, vec![npu]);

    let uuid = Some("GPU-a".to_owned());
    let xid = Xid { code: 31, uuid, pci_address: None, at: replay.now, source: XidSource::Nvml };
    let pci_address = Some("0000:af:00.0".to_owned());
    let of_unknown_gpu = Xid { uuid: None, pci_address, source: XidSource::Log, ..xid };
    replay.engine.apply(Input::Xids(vec![xid, of_unknown_gpu]));
    replay.log(
        "NVRM: Xid (PCI:0000:18:00): 154, GPU recovery action changed from 0x0 (None) to 0x1 (Reset)
         nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 20034, Fatal, Link 30 LTSSM Fault Up",
    );
    let name = |name: &str| Some(name.to_owned());
    let workload = Arc::new(Workload {
        namespace: name("team-a"),
        pod: name("idle"),
        container: name("main"),
        slurm_job: name("77"),
        unit: name("idle.service"),
    });
    let assignments = ["GPU-a", "MIG-a"].map(|device_id| DeviceAssignment {
        workload: workload.clone(),
        resource: "nvidia.com/gpu".to_owned(),
        device_id: device_id.to_owned(),
    });
    replay.engine.apply(Input::Assignments(assignments.into()));
}

/// One record of each kind with every value, a profile, and a trace that is abandoned.
fn add_records_and_recordings(replay: &mut Replay) {
    let values: serde_json::Value =
        records::BUILT_IN.iter().map(|metric| (metric.key, 1)).collect();
    let lines = [
        json!({ "type": "kernel", "name": "gemm", "device": "GPU-a", "duration_ns": 50_000, "metrics": values }),
        json!({ "type": "memory", "operation": "peer", "bytes": 8, "duration_ns": 2, "metrics": { "memory_bandwidth": 4e9 } }),
        json!({ "type": "compilation", "name": "jit", "device": "GPU-a", "duration_ns": 1 }),
        json!({ "type": "window", "duration_ns": 1_000_000 }),
    ];
    let (id, workload) = (process(5000, 1).procfs_id(), Arc::default());
    let all = lines.map(|line| records::parse(line.to_string().as_bytes(), &[]).unwrap());
    let sender = RecordSender { id, comm: String::new(), workload, user: 0 };
    replay.engine.answer(Query::AddRecords { sender, records: all.into() });

    replay.record(profile_of(1));
    replay.record(RecordingPlan::Trace(Default::default()));
    replay.engine.apply(Input::PlanApplied(None));
    replay.read_profile(ProfileEnding::Now);
    replay.pass(Duration::from_nanos(1));
    let outputs = replay.engine.end_turn();
    assert_eq!(
        outputs.iter().filter(|output| matches!(output, Output::TraceExpired(_))).count(),
        1
    );
}

/// A rank that has made each kind of NCCL's operations.
fn add_rank(replay: &mut Replay) {
    let id = process(6000, 2);
    replay.start(id, "rank", None);
    for symbol in ["ncclAllReduce", "ncclSend", "ncclRecv"] {
        replay.communicate(id, symbol, nccl::communicator(0x100, 0x5eed, 1, 8));
    }
}

fn replayed_snapshot() -> Snapshot {
    let mut replay = Replay::new();
    let lines = event_log::parse(RECORDING);
    let first = ProcessId { pid: lines[0].pid, start_ns: lines[0].start_ns };
    lines.iter().for_each(|line| event_log::replay_line(&mut replay, line));
    replay.engine.apply(Input::Identified(first, Some((info(first, Some("0123456789ab")), None))));
    replay.poll(&[(first, "GPU-a")]);

    add_devices(&mut replay);
    add_records_and_recordings(&mut replay);
    add_rank(&mut replay);
    for input in [
        Input::SourceStatus(Source::PROBES, SourceStatus::healthy("")),
        Input::SourceStatus(Source::CONFIG, SourceStatus::healthy("")),
        Input::Export(ExportAttempt {
            exporter: "otlp".into(),
            snapshot_taken_at: None,
            endpoint: "http://collector:4318".into(),
            delivered: Some(Default::default()),
        }),
        Input::ExporterStarted { exporter: "otlp_logs".into(), endpoint: "http://logs".into() },
        Input::ExportDropped { exporter: "otlp_logs".into(), records: 0 },
        Input::SourceStatus(Source::NVML, SourceStatus::degraded("gpu_down", "")),
    ] {
        replay.engine.apply(input);
    }
    replay.pass_seconds(1);
    let mut snapshot = replay.diagnosed();
    let of_a_process = Subject::of_process(&snapshot.gauges[0].0);
    let pci_address = Some("0000:af:00.0".to_owned());
    let of_a_missing_gpu = Subject { pci_address, ..Subject::default() };
    for (kind, subject) in
        [(FindingKind::JobStuck, of_a_process), (FindingKind::GpuMissing, of_a_missing_gpu)]
    {
        snapshot.findings.push(Finding::new(kind, Severity::Critical, subject, UNIX_OFFSET, ""));
    }
    snapshot.gauges[0].1.is_excluded = true;
    snapshot.ledger.processes[0].counters.sampled_ns = 500_000_000;
    let usage = snapshot.usage.last_mut().unwrap();
    (usage.busy_seconds, usage.energy_joules) = (Some(0.25), Some(100.0));
    let [user, account, partition] = ["user-a", "physics", "gpu"].map(|name| Some(name.to_owned()));
    snapshot.owners.last_mut().unwrap().1 =
        JobOwner { uid: Some(1000), user, account, partition, slurm_job_id: None };
    let team = [("label_team".to_owned(), "vision".to_owned())];
    snapshot.pod_labels.insert(snapshot.owners.last().unwrap().0.clone(), Arc::new(team.into()));
    snapshot.ledger.processes[0].counters.steps = StepCounters {
        steps: 3,
        data_wait_ns: Some(250_000_000),
        unseen_ns: 1_000_000_000,
        is_withdrawn: false,
    };
    snapshot.ledger.workloads[0].step_durations.record(2, 400_000_000);
    snapshot.agent.diagnosis_time = Some(Duration::from_millis(1));
    snapshot.agent.event_log_dropped = Some(0);
    snapshot.agent.history = Some(HistoryStatistics { bytes: Some(4096), ..Default::default() });
    snapshot.agent.map_entries = vec![("processes".into(), 1)];
    snapshot
}

/// A page with every metric and every label.
pub fn replayed_page() -> String {
    warpwatch_export::prometheus_text(&replayed_snapshot())
        .unwrap()
        .replace(env!("CARGO_PKG_VERSION"), "VERSION")
}

#[test]
fn the_recording_gives_the_golden_page() {
    sim::assert_golden("agent/tests/data/golden.prom", &replayed_page());
}

#[test]
fn in_otlp_each_series_has_its_own_start_and_the_drivers_counters_have_none() {
    let mut snapshot = replayed_snapshot();
    let seconds = Duration::from_secs;
    snapshot.agent.started_at = Some(seconds(1));
    snapshot.ledger.processes.iter_mut().for_each(|series| series.created_at = seconds(2));
    snapshot.rank_series.iter_mut().for_each(|series| series.created_at = seconds(3));
    snapshot.usage.iter_mut().for_each(|usage| usage.created_at = seconds(4));
    for totals in &mut snapshot.ledger.workloads {
        totals.created_at = seconds(5);
        for on_gpu in &mut totals.by_gpu {
            on_gpu.created_at = seconds(6);
            on_gpu.kernels.iter_mut().flatten().for_each(|kernel| kernel.created_at = seconds(7));
        }
    }
    let (request, _) = warpwatch_export::otlp::request(&snapshot).unwrap();
    let request = serde_json::to_value(request).unwrap();
    let metrics = request["resourceMetrics"][0]["scopeMetrics"][0]["metrics"].as_array().unwrap();
    for (name, kind, expected_seconds) in [
        ("gpu_energy_joules_total", "sum", 0),
        ("gpu_temperature_celsius", "gauge", 0),
        ("gpu_xid_errors_total", "sum", 1),
        ("warpwatch_exports_total", "sum", 1),
        ("gpu_process_kernel_launches_total", "sum", 2),
        ("gpu_process_collectives_total", "sum", 3),
        ("gpu_workload_held_seconds_total", "sum", 4),
        ("gpu_workload_step_duration_seconds", "histogram", 5),
        ("gpu_workload_kernel_launches_total", "sum", 6),
        ("gpu_kernel_launches_total", "sum", 7),
        ("gpu_kernel_threads_total", "sum", 7),
    ] {
        let metric = metrics.iter().find(|metric| metric["name"] == name).expect(name);
        let start = &metric[kind]["dataPoints"][0]["startTimeUnixNano"];
        assert_eq!(*start, seconds(expected_seconds).as_nanos().to_string(), "{name}");
    }
}

//! Faults of GPUs, and the jobs that they hit.

use warpwatch_model::device::{Figure, Xid, XidSource};
use warpwatch_model::jobs::{HostJob, HostJobs, JobKey};
use warpwatch_model::source::SourceStatus;
use warpwatch_model::workload::DeviceAssignment;

use super::*;

const FELL_OFF: &str = "NVRM: Xid (PCI:0000:10:00): 79, GPU has fallen off the bus.";
const BAD_MEMORY: &str = "NVRM: Xid (PCI:0000:10:00): 48, An uncorrectable double bit error";

fn nvml_reports(node: &mut Node, code: u32) {
    let (uuid, at) = (Some("GPU-0".to_owned()), node.replay.now);
    let xid = Xid { code, uuid, pci_address: None, at, source: XidSource::Nvml };
    node.replay.engine.apply(Input::Xids(vec![xid]));
}

/// Starts a new agent, which reads these lines from that time in the kernel's log.
fn restart_and_read(node: &mut Node, lines: &str, logged_at: Duration) {
    node.restart_agent();
    for source in SOURCES {
        node.replay.engine.apply(Input::SourceStatus(source, SourceStatus::healthy("")));
    }
    let time = LogTime::SinceBoot(logged_at);
    let entries = parse_log(lines).into_iter().map(|entry| LogEntry { time, ..entry });
    node.replay.engine.apply(Input::KernelLog(entries.collect()));
}

fn jobs(incident: &Incident) -> Vec<(&str, bool, bool)> {
    let all = incident.jobs_hit.iter();
    all.map(|one| (one.job.name.as_str(), one.is_assigned, one.had_exited)).collect()
}

#[test]
fn a_lost_gpu_is_one_incident_with_the_jobs_that_it_hit_and_no_others() {
    let mut node = new_node();
    node.gpus[0].identity.minor = Some(4);
    let [_running, killed, long_gone] = ["1", "2", "3"].map(|job| node.start_on("train", job, 0));
    node.start_on("train", "elsewhere", 1);
    node.start("renderer", Some("4"), 0, Work::IDLE);
    let pod = Workload {
        namespace: Some("team".into()),
        pod: Some("idle".into()),
        ..Workload::default()
    };
    let (resource, device_id) = ("nvidia.com/gpu".into(), "GPU-0".into());
    let assignment = DeviceAssignment { workload: pod.into(), resource, device_id };
    node.replay.engine.apply(Input::Assignments(vec![assignment]));
    let batch_jobs = [("5", 4), ("6", 5)].map(|(job, minor)| {
        let workload = Arc::new(Workload { slurm_job: Some(job.into()), ..Workload::default() });
        HostJob {
            key: JobKey::of(&workload, &Default::default(), 0),
            workload,
            instance: Arc::default(),
            started_at: UNIX_OFFSET,
            owner: Default::default(),
            gpu_minors: vec![minor],
        }
    });
    node.replay
        .engine
        .apply(Input::HostJobs(HostJobs { jobs: batch_jobs.into(), ..HostJobs::default() }));
    node.run(10);
    node.exit(long_gone);
    node.run(8);
    node.exit(killed);
    node.run(4);

    nvml_reports(&mut node, 79);
    node.replay.log(FELL_OFF);
    node.replay.log("NVRM: Xid (PCI:0000:10:00): 154, GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)");
    node.gpus[0] = Device::without_readings(node.gpus[0].identity.clone(), DeviceCondition::Lost);
    node.replay.pass(Duration::from_millis(500));
    node.start_on("train", "later", 0);
    node.run(600);

    let fault = node.only_incident();
    assert_eq!(fault.summary, "GPU 0 had Xid 79: the GPU fell off the bus");
    assert_eq!((fault.count, fault.xid, fault.uuid.as_deref()), (1, Some(79), Some("GPU-0")));
    let expected = [
        ("1", false, false),
        ("2", false, true),
        ("4", false, false),
        ("5", true, false),
        ("team/idle", true, false),
    ];
    assert_eq!(jobs(&fault), expected);
    for words in ["NVML reported Xid 79", "logged Xid 79", "logged Xid 154", "no reading of it"] {
        expect_evidence(&fault, words);
    }
    let incidents = &node.replay.engine.incidents;
    assert_eq!(incidents.latest_gpu_fault("GPU-0").unwrap().summary, fault.summary);
    assert!(incidents.latest_gpu_fault("GPU-1").is_none());
}

#[test]
fn a_jobs_own_xid_and_a_harmless_one_are_no_fault_of_the_gpu() {
    let mut node = new_node();
    node.start_on("train", "77", 0);
    for code in [13, 31, 43, 45, 63, 145] {
        nvml_reports(&mut node, code);
        node.replay.log(&format!("NVRM: Xid (PCI:0000:10:00): {code}, pid=1, name=train, Ch 0"));
    }
    node.run(60);
    assert_eq!(node.incidents(), []);
}

#[test]
fn a_fault_repeats_on_its_own_gpu_until_it_hits_another_job() {
    let mut node = new_node();
    node.start_on("train", "77", 0);
    for _ in 0..3 {
        node.replay.log(BAD_MEMORY);
        node.run(2);
        nvml_reports(&mut node, 48);
        node.run(120);
    }
    assert_eq!(node.only_incident().count, 3);
    node.replay.log(&BAD_MEMORY.replace(":10:", ":11:"));
    node.start_on("train", "78", 0);
    node.replay.log(BAD_MEMORY);
    node.run(5);
    let found: Vec<_> =
        node.incidents().iter().map(|one| (one.count, one.jobs_hit.len())).collect();
    assert_eq!(found, [(3, 1), (1, 0), (1, 2)]);
}

#[test]
fn a_restart_neither_repeats_a_fault_nor_names_todays_jobs_for_it() {
    let mut node = new_node();
    let logged_at = node.replay.now;
    node.replay.log(BAD_MEMORY);
    node.gpus[0].figures.total(Figure::UncorrectedErrors, Some(1), 1.0);
    node.run(200);
    let (before, updates) = (node.only_incident(), node.incident_updates.len());
    node.start_on("train", "77", 0);
    restart_and_read(&mut node, BAD_MEMORY, logged_at);
    node.run(200);
    assert_eq!((node.only_incident(), node.incident_updates.len()), (before, updates));

    // This one came while no agent ran.
    let logged_at = node.replay.now - Duration::from_secs(10);
    restart_and_read(&mut node, FELL_OFF, logged_at);
    node.run(5);
    let missed = &node.incidents()[1];
    assert_eq!(
        (missed.timestamp_seconds, jobs(missed)),
        ((logged_at + UNIX_OFFSET).as_secs_f64(), vec![])
    );
    expect_evidence(missed, "before the agent started");

    node.run(1000);
    node.incident_updates.clear();
    restart_and_read(&mut node, FELL_OFF, logged_at);
    node.run(5);
    assert_eq!(node.incidents(), []);
}

#[test]
fn uncorrected_errors_are_a_fault_when_their_count_rises_and_not_for_a_pause() {
    let mut node = new_node();
    node.gpus[0].figures.total(Figure::UncorrectedErrors, Some(2), 1.0);
    let pid = node.start_on("train", "77", 0);
    node.run(30);
    node.replay.read(Source::NVML, Vec::new());
    node.run(30);
    assert_eq!(node.incidents(), []);
    node.gpus[0].figures.total(Figure::UncorrectedErrors, Some(3), 1.0);
    node.run(10);
    let fault = node.only_incident();
    assert_eq!(
        (fault.fault.as_deref(), jobs(&fault)),
        (Some("gpu_uncorrected_ecc"), vec![("77", false, false)])
    );

    node.call(pid, "cuStreamSynchronize", &[], 214);
    node.run(1);
    expect_evidence(&node.incidents()[1], "may not be at fault, since GPU 0 had a memory error");
}

#[test]
fn a_stalled_call_is_a_fault_only_if_it_lasts() {
    let mut node = new_node();
    for (seconds, faults) in [(20, 0), (20, 0), (45, 1)] {
        node.gpus[0].condition = DeviceCondition::Stalled;
        node.run(seconds);
        node.gpus[0].condition = DeviceCondition::Up;
        node.run(10);
        assert_eq!(node.incidents().len(), faults);
    }
}

#[test]
fn a_job_that_has_released_the_gpu_is_not_hit_unless_it_did_so_on_its_way_out() {
    let mut node = new_node();
    let [moved, ended] = ["moved", "ended"].map(|job| node.start_on("train", job, 0));
    node.call_on(moved, 0, "cuMemAlloc_v2", &[GIB, GIB], 0);
    node.run(5);
    node.call(moved, "cuDevicePrimaryCtxRelease_v2", &[0], 0);
    node.process(moved).gpu = 1;
    node.add_gpu(moved, 1);
    node.run(16);
    node.call(ended, "cuDevicePrimaryCtxRelease_v2", &[0], 0);
    node.exit(ended);
    nvml_reports(&mut node, 79);
    node.run(10);
    assert_eq!(jobs(&node.only_incident()), [("ended", false, true)]);
}

#[test]
fn a_fatal_sxid_is_one_incident_that_names_no_job_and_a_harmless_one_is_none() {
    let mut node = new_node();
    node.start_on("train", "77", 0);
    node.replay.log("nvidia-nvswitch0: SXid (PCI:0000:83:00.0): 22013, Non-fatal, Link 2 Minion Link DLREQ interrupt");
    node.run(60);
    assert_eq!(node.incidents(), []);

    node.replay.log(
        "nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 20034, Fatal, Link 30 LTSSM Fault Up
         nvidia-nvswitch1: SXid (PCI:0000:84:00.0): 20034, Severity 1 Engine instance 30 Sub-engine instance 00",
    );
    node.run(10);
    let fault = node.only_incident();
    assert_eq!((fault.fault.as_deref(), fault.count), (Some("nvswitch_fault"), 1));
    assert_eq!((fault.uuid.as_deref(), jobs(&fault)), (None, vec![]));
    assert!(fault.summary.contains("0000:84:00.0"), "{}", fault.summary);
    expect_evidence(&fault, "LTSSM Fault Up");
}

#[test]
fn a_gpu_that_cannot_be_started_hits_no_job_on_the_others() {
    let mut node = new_node();
    node.start_on("train", "77", 0);
    for _ in 0..3 {
        node.replay.log("NVRM: GPU 0000:3b:00.0: RmInitAdapter failed! (0x24:0x72:1568)");
        node.run(60);
    }
    let fault = node.only_incident();
    assert_eq!((fault.fault.as_deref(), fault.count), (Some("gpu_missing"), 3));
    assert_eq!((fault.uuid.as_deref(), jobs(&fault)), (None, vec![]));
    assert!(fault.summary.contains("0000:3b:00.0"), "{}", fault.summary);
}

#[test]
fn a_row_remapping_is_a_fault_when_it_fails_and_not_when_it_is_pending_or_had_failed_before() {
    let mut node = new_node();
    node.gpus[0].figures.total(Figure::RemapFailed, Some(0), 1.0);
    node.gpus[1].figures.total(Figure::RemapFailed, Some(1), 1.0);
    node.start_on("train", "77", 0);
    node.start_on("train", "78", 1);
    node.run(10);
    node.gpus[0].figures.total(Figure::RemapPending, Some(1), 1.0);
    node.run(60);
    assert_eq!(node.incidents(), []);

    node.gpus[0].figures.total(Figure::RemapFailed, Some(1), 1.0);
    node.run(60);
    let fault = node.only_incident();
    assert_eq!(
        (fault.fault.as_deref(), jobs(&fault)),
        (Some("gpu_row_remap_failed"), vec![("77", false, false)])
    );
}

//! The engine's messages and its ledger are plain data, which can be stored and read back.

use agent_common::maps::{SpillKey, SpillTotals};
use serde::Serialize;
use serde::de::DeserializeOwned;
use warpwatch_model::capture::ProfileEnding;
use warpwatch_model::messages::{EndedProcess, Output};
use warpwatch_model::probes::{CallInFlight, MapScan, ProbePlan, WatchLevel};
use warpwatch_model::source::SourceStatus;
use warpwatch_model::workload::WorkloadInstance;

use super::correlation::in_kernel;
use super::*;

const JOB: ProcessId = ProcessId { pid: 7, start_ns: 2_000_000_000 };

fn stored_and_read<T: Serialize + DeserializeOwned>(value: &T) -> T {
    postcard::from_bytes(&postcard::to_stdvec(value).unwrap()).unwrap()
}

fn instance() -> Arc<WorkloadInstance> {
    Arc::new(WorkloadInstance { container_id: Some("ab".repeat(32)), ..Default::default() })
}

/// A job that is identified, is listed on a GPU, has calls spilled and is in a wait.
fn inputs(replay: &Replay) -> Vec<Input> {
    let info = ProcessInfo { instance: instance(), ..info(JOB, Some("trainer")) };
    let spilled = |symbol, result| {
        let key = SpillKey {
            process: in_kernel(JOB, "train"),
            api: Api::index_of(symbol),
            flags: Call::RETURNED,
            result,
            ..SpillKey::default()
        };
        Input::Spill(key, SpillTotals { calls: 900, ..SpillTotals::default() })
    };
    let listed = DeviceProcess {
        pid: JOB.pid,
        memory_bytes: Some(1000),
        info: Some(info.clone()),
        ..Default::default()
    };
    let wait = Call { time_ns: 0, ..replay.success(JOB, "cuStreamSynchronize", 0, &[]) };
    vec![
        Input::SourceStatus(Source::NVML, SourceStatus::healthy("")),
        spilled("cuLaunchKernel", 0),
        spilled("cuMemcpyAsync", 700),
        Input::Identified(JOB, Some((info, None))),
        Input::Devices {
            source: Source::NVML,
            devices: vec![device(0, "GPU-a", vec![listed])],
            poll_time: Duration::ZERO,
        },
        Input::MapScan(MapScan {
            calls_in_flight: vec![CallInFlight::from(wait)],
            map_entries: Vec::new(),
        }),
    ]
}

fn replay_of(convert: impl Fn(Input) -> Input) -> Replay {
    let mut replay = Replay::new();
    inputs(&replay).into_iter().for_each(|input| replay.engine.apply(convert(input)));
    replay
}

#[test]
fn stored_inputs_replay_to_the_same_page() -> anyhow::Result<()> {
    let page = replay_of(|input| stored_and_read(&input)).page();
    assert_eq!(page.text, replay_of(|input| input).page().text);
    page.expect(&format!("{LAUNCHES} container=trainer"), 900.0)?;
    page.expect("gpu_process_memory_used_bytes", 1000.0)?;
    page.expect("gpu_process_blocked_seconds", 1000.25)
}

#[test]
fn a_stored_ledger_renders_the_same_and_has_creation_times_and_instances() -> anyhow::Result<()> {
    let mut replay = replay_of(|input| input);
    let opened_at = replay.now + UNIX_OFFSET;
    let page = replay.page();
    let counted_at = replay.now + UNIX_OFFSET;
    replay.pass_seconds(1);

    let mut snapshot = replay.engine.snapshot();
    let expected = warpwatch_export::prometheus_text(&snapshot)?;
    snapshot.ledger = stored_and_read(&snapshot.ledger);
    assert_eq!(warpwatch_export::prometheus_text(&snapshot)?, expected);
    page.expect("gpu_workload_api_errors_total api=cuMemcpyAsync", 900.0)?;

    let trainer =
        snapshot.ledger.workloads.iter().find(|one| one.labels.container.is_some()).unwrap();
    assert_eq!((trainer.created_at, &trainer.instance), (opened_at, &instance()));
    let kernel = trainer.by_gpu[0].kernels.iter().flatten().next().unwrap();
    let times =
        [snapshot.ledger.processes[0].created_at, trainer.by_gpu[0].created_at, kernel.created_at];
    assert_eq!(times, [counted_at; 3]);
    Ok(())
}

#[test]
fn a_process_ends_once_after_its_last_call_could_have_come() {
    let mut replay = replay_of(|input| input);
    replay.exit(JOB);
    let exited_at = replay.now + UNIX_OFFSET;
    let mut ended_after_a_second = || -> Vec<_> {
        replay.pass_seconds(1);
        let outputs = replay.engine.end_turn().into_iter();
        outputs
            .filter_map(
                |output| if let Output::ProcessEnded(ended) = output { Some(ended) } else { None },
            )
            .collect()
    };
    assert_eq!(ended_after_a_second(), []);
    let workload = info(JOB, Some("trainer")).workload;
    let expected =
        EndedProcess { id: JOB, comm: "train".into(), workload, instance: instance(), exited_at };
    assert_eq!(ended_after_a_second(), [expected]);
    assert_eq!(ended_after_a_second(), []);
}

#[test]
fn the_probe_plan_comes_when_it_changes_and_only_then() {
    let mut replay = Replay::new();
    let plans = |replay: &mut Replay| -> Vec<_> {
        replay.pass_seconds(1);
        let outputs = replay.engine.end_turn().into_iter();
        outputs
            .filter_map(
                |output| if let Output::ProbePlan(plan) = output { Some(plan) } else { None },
            )
            .collect()
    };
    assert_eq!(plans(&mut replay), []);
    replay.start(JOB, "train", None);
    replay.launch(JOB, 1);
    let working = ProbePlan { has_gpu_work: true, ..ProbePlan::default() };
    assert_eq!(plans(&mut replay), std::slice::from_ref(&working));
    assert_eq!(plans(&mut replay), []);

    replay.record(profile_of(1));
    let watched = [(JOB.pid, WatchLevel::Results)].into();
    assert_eq!(
        plans(&mut replay),
        [ProbePlan { watched, needs_return_probes: true, ..working.clone() }]
    );
    replay.read_profile(ProfileEnding::Now);
    assert_eq!(plans(&mut replay), [working]);
}

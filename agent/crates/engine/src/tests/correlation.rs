use agent_common::maps::{self, SpillKey, SpillTotals};
use anyhow::Result;
use warpwatch_model::device::PollScope;
use warpwatch_model::messages::Output;
use warpwatch_model::process::Lookup;
use warpwatch_model::source::SourceStatus;

use super::*;

pub fn in_kernel(id: ProcessId, name: &str) -> maps::ProcessEntry {
    maps::ProcessEntry {
        start_ns: id.start_ns,
        pid: id.pid,
        root_pid: id.pid,
        has_called: 1,
        comm: comm(name),
    }
}

#[test]
fn first_counts_wait_for_their_gpu() -> Result<()> {
    let (mut replay, job) = (Replay::new(), process(7, 1));
    replay.start(job, "train", None);
    replay.launch(job, 3);
    let outputs = replay.engine.end_turn();
    assert!(
        matches!(&outputs[..], [Output::Lookup(Lookup::Process(id)), Output::PollDevices(PollScope::Processes), ..] if *id == job),
        "{outputs:?}"
    );
    replay.page_now().expect(LAUNCHES, None)?;

    replay.poll(&[(job, "GPU-a")]);
    let page = replay.page_now();
    page.expect(&format!("{LAUNCHES} uuid=GPU-a comm=train"), 3.0)?;
    page.expect("gpu_process_memory_used_bytes uuid=GPU-a comm=train", 1000.0)?;
    page.expect(&format!("{LAUNCHES} uuid=unknown"), None)
}

#[test]
fn a_count_stays_under_the_gpu_that_was_known_when_it_was_made() -> Result<()> {
    let (mut replay, job) = (Replay::new(), process(7, 1));
    replay.start(job, "train", None);
    replay.launch(job, 1);
    replay.page().expect(&format!("{LAUNCHES} uuid=unknown"), 1.0)?;
    replay.poll(&[(job, "GPU-a")]);
    replay.launch(job, 10);
    replay.poll(&[]);
    replay.launch(job, 100);
    replay.poll(&[(job, "GPU-a"), (job, "GPU-b")]);
    replay.launch(job, 1000);

    let page = replay.page();
    for family in [LAUNCHES, WORKLOAD_LAUNCHES] {
        page.expect(&format!("{family} uuid=GPU-a"), 110.0)?;
        page.expect(&format!("{family} uuid=unknown"), 1001.0)?;
    }
    Ok(())
}

#[test]
fn a_pid_that_is_used_again_inherits_nothing() -> Result<()> {
    let (mut replay, first, second) = (Replay::new(), process(7, 1), process(7, 2));
    replay.poll(&[(process(7, 0), "GPU-a")]);
    for (id, launches) in [(first, 5), (second, 8)] {
        replay.start(id, "train", None);
        replay.launch(id, launches);
        replay.exit(id);
    }
    let page = replay.page();
    page.expect(&format!("{LAUNCHES} uuid=unknown generation="), 5.0)?;
    page.expect(&format!("{LAUNCHES} uuid=unknown generation=1"), 8.0)
}

#[test]
fn exec_starts_a_new_series_only_under_a_new_name() -> Result<()> {
    let (mut replay, job) = (Replay::new(), process(7, 1));
    replay.start(job, "python", None);
    replay.launch(job, 1);
    replay.lifecycle(kind::EXEC, job, "python");
    replay.pass_seconds(200);
    replay.launch(job, 2);
    replay.lifecycle(kind::EXEC, job, "server");
    replay.launch(job, 4);
    let page = replay.page();
    page.expect(&format!("{LAUNCHES} comm=python"), 3.0)?;
    page.expect(&format!("{LAUNCHES} comm=server"), 4.0)?;

    replay.pass_seconds(92);
    replay.page().expect(LAUNCHES, 4.0)
}

#[test]
fn an_exited_process_lingers_and_its_workload_outlasts_it() -> Result<()> {
    let (mut replay, job, bare) = (Replay::new(), process(7, 1), process(8, 1));
    for (id, container) in [(job, Some("box")), (bare, None)] {
        replay.start(id, "train", container);
        replay.launch(id, 5);
    }
    replay.poll(&[(job, "GPU-a")]);
    replay.exit(job);
    replay.exit(bare);
    replay.page().expect("gpu_process_memory_used_bytes", None)?;
    replay.pass_seconds(85);
    replay.page().expect(LAUNCHES, 10.0)?;
    replay.pass_seconds(10);
    replay.page().expect(LAUNCHES, None)?;
    replay.page().expect(WORKLOAD_LAUNCHES, 10.0)?;

    replay.pass_seconds(15 * 60);
    replay.page().expect(&format!("{WORKLOAD_LAUNCHES} container=box"), None)?;
    replay.page().expect(&format!("{WORKLOAD_LAUNCHES} container="), 5.0)
}

#[test]
fn an_ended_process_waits_for_a_slow_name_but_not_for_ever() -> Result<()> {
    let (mut replay, named, nameless) = (Replay::new(), process(1, 900), process(2, 900));
    for (job, launches) in [(named, 3), (nameless, 4)] {
        replay.lifecycle(kind::START, job, "brief");
        replay.launch(job, launches);
        replay.lifecycle(kind::CGROUPS, job, "");
        replay.exit(job);
        replay.engine.apply(Input::Identified(job, None));
    }
    replay.pass_seconds(1);
    replay.engine.apply(Input::Workload(
        named,
        info(named, Some("trainer")).workload,
        Arc::default(),
    ));
    replay.page().expect(&format!("{WORKLOAD_LAUNCHES} container=trainer"), 3.0)?;
    replay.pass_seconds(1);
    replay.page().expect(WORKLOAD_LAUNCHES, 7.0)
}

#[test]
fn a_long_turn_does_not_use_up_the_wait_for_a_lookup_that_it_has_yet_to_send() -> Result<()> {
    let (mut replay, job) = (Replay::new(), process(1, 900));
    replay.lifecycle(kind::START, job, "train");
    replay.launch(job, 40);
    replay.end_turn_after(Duration::from_secs(3));
    replay.engine.apply(Input::Identified(job, Some((info(job, Some("trainer")), None))));
    replay.page().expect(&format!("{WORKLOAD_LAUNCHES} container=trainer"), 40.0)
}

#[test]
fn the_overflow_buckets_keep_sums_right_and_give_way_when_there_is_room() -> Result<()> {
    let mut replay = Replay::new();
    for pid in 1..=10 {
        replay.start(process(pid, 1), "train", Some(&format!("box{pid}")));
    }
    replay.pass_seconds(3);
    (1..=10).for_each(|pid| replay.launch(process(pid, 1), 2));
    let page = replay.page();
    assert_eq!(page.select(LAUNCHES).len(), LIMITS.processes + 1);
    page.expect(&format!("{LAUNCHES} pid=other"), 12.0)?;
    page.expect(&format!("{WORKLOAD_LAUNCHES} unit=other"), 16.0)?;
    page.expect(LAUNCHES, 20.0)?;
    page.expect(WORKLOAD_LAUNCHES, 20.0)?;

    replay.exit(process(1, 1));
    replay.pass_seconds(92);
    replay.launch(process(10, 1), 3);
    replay.page().expect(&format!("{LAUNCHES} pid=10"), 3.0)?;
    replay.page().expect(&format!("{LAUNCHES} pid=other"), 12.0)
}

#[test]
fn a_storm_of_short_processes_leaves_room_for_one_that_lasts() -> Result<()> {
    let mut replay = Replay::new();
    for pid in 1..=10 {
        replay.start(process(pid, 1), "short", None);
        replay.launch(process(pid, 1), 1);
        replay.exit(process(pid, 1));
    }
    replay.start(process(11, 1), "long", None);
    replay.pass_seconds(3);
    replay.launch(process(11, 1), 5);
    replay.page().expect(&format!("{LAUNCHES} comm=long"), 5.0)?;
    replay.page().expect(LAUNCHES, 15.0)
}

#[test]
fn a_process_that_the_agent_cannot_see_is_counted_without_a_pid() -> Result<()> {
    let mut replay = Replay::new();
    replay.launch(process(0, 1), 3);
    replay.engine.tick();
    assert!(matches!(replay.engine.end_turn()[..], [Output::ProbePlan(_)]), "nothing is looked up");
    replay.page().expect(&format!("{LAUNCHES} pid=other"), 3.0)
}

#[test]
fn spills_and_a_list_of_live_processes_make_up_for_lost_events() -> Result<()> {
    let (mut replay, gone, renamed) = (Replay::new(), process(7, 1), process(8, 1));
    replay.start(renamed, "before", None);
    let key = SpillKey {
        process: in_kernel(gone, "unseen"),
        api: Api::index_of("cuLaunchKernel"),
        ..SpillKey::default()
    };
    replay.engine.apply(Input::Spill(key, SpillTotals { calls: 900, ..SpillTotals::default() }));
    replay.page().expect(&format!("{LAUNCHES} comm=unseen"), 900.0)?;

    replay.engine.apply(Input::LiveProcesses(vec![(renamed, comm("after"))]));
    replay.launch(renamed, 1);
    replay.pass_seconds(92);
    replay.page().expect(LAUNCHES, 1.0)?;
    replay.page().expect(&format!("{LAUNCHES} comm=after"), 1.0)
}

#[test]
fn error_codes_are_bounded_and_still_sum() -> Result<()> {
    let (mut replay, job) = (Replay::new(), process(7, 1));
    (5000..6000).for_each(|code| replay.call(job, "cuLaunchKernel", code));
    replay.pass_seconds(1);
    replay.call(job, "cuMemcpyBatchAsync", 1);
    replay.call(job, "cuMemcpyBatchAsync_v2", 1);
    let page = replay.page();
    assert_eq!(page.select("gpu_process_api_errors_total").len(), 34);
    page.expect("gpu_process_api_errors_total error=5000", 1.0)?;
    page.expect("gpu_process_api_errors_total api=cuMemcpyBatchAsync", 2.0)?;
    page.expect("gpu_process_api_errors_total", 1002.0)
}

#[test]
fn readings_expire_after_three_polls() -> Result<()> {
    let mut replay = Replay::new();
    replay.poll(&[(process(7, 1), "GPU-a")]);
    replay.pass_seconds(14);
    replay.page().expect("gpu_up", 1.0)?;
    replay.pass_seconds(1);
    replay.page().expect("gpu_up", None)?;
    replay.page().expect("gpu_process_memory_used_bytes", None)
}

#[test]
fn a_late_gpu_keeps_its_reading_only_until_that_expires() -> Result<()> {
    let mut replay = Replay::new();
    let [first, second] = [device(0, "GPU-a", vec![]), device(1, "GPU-b", vec![])];
    let late = Device::without_readings(first.identity.clone(), DeviceCondition::Late);
    replay.read(Source::NVML, vec![first, second.clone()]);
    for up in [2.0, 2.0, 1.0] {
        replay.pass_seconds(5);
        replay.read(Source::NVML, vec![late.clone(), second.clone()]);
        replay.page().expect("gpu_up", up)?;
    }
    Ok(())
}

#[test]
fn a_hung_source_holds_up_readiness_for_under_two_seconds_but_a_busy_one_does_longer() {
    let mut replay = Replay::new();
    for source in SOURCES.into_iter().filter(|source| *source != Source::NVML) {
        replay.engine.apply(Input::SourceStatus(source, SourceStatus::healthy("")));
    }
    for _ in 0..5 {
        replay.pass_seconds(1);
        replay.engine.apply(Input::SourceStatus(Source::PROBES, SourceStatus::starting()));
        assert!(!replay.engine.is_ready());
    }
    replay.pass(Duration::from_millis(1800));
    assert!(replay.engine.is_ready());
}

//! A greedy tenant costs the engine no more than its calls are worth, and only it loses detail.

use anyhow::Result;
use warpwatch_model::records::{self, RecordSender};

use super::*;
use crate::work::STEPS;

const GREEDY: u32 = 1000;
const MODEST: u32 = 2000;
const ROOT: u32 = 0;
const LIVE: &str = "gpu_process_allocated_bytes";
const PARTIAL: &str = "gpu_process_allocations_partial";
const TABLE_FULL: &str = "warpwatch_events_incomplete_total reason=driver_table_full";

/// An engine with the agent's default limits.
fn replay() -> Replay {
    let now = Duration::from_secs(1000);
    Replay::of(engine_with(Limits { processes: 1024, workloads: 256, ..LIMITS }, now), now)
}

fn unit(name: &str) -> Workload {
    Workload { unit: Some(name.to_owned()), ..Workload::default() }
}

fn container(name: &str) -> Workload {
    Workload { container: Some(name.to_owned()), ..Workload::default() }
}

fn identify(replay: &mut Replay, id: ProcessId, uid: u32, workload: Workload) {
    let info = ProcessInfo { uid: Some(uid), workload: Arc::new(workload), ..info(id, None) };
    replay.engine.apply(Input::Identified(id, Some((info, None))));
}

/// Starts a process, and waits until its calls count at once.
fn start(replay: &mut Replay, pid: u32, uid: u32, workload: Workload) -> ProcessId {
    start_all(replay, pid..pid + 1, |_| (uid, workload.clone()))[0]
}

fn start_all(
    replay: &mut Replay,
    pids: std::ops::Range<u32>,
    tenant: impl Fn(u32) -> (u32, Workload),
) -> Vec<ProcessId> {
    let all: Vec<_> = pids.map(|pid| process(pid, 2)).collect();
    for id in &all {
        let (uid, workload) = tenant(id.pid);
        replay.lifecycle(kind::START, *id, "job");
        identify(replay, *id, uid, workload);
    }
    replay.pass(Duration::from_millis(200));
    all
}

fn allocate(replay: &mut Replay, id: ProcessId, context: u64, count: u64) {
    let mut call = replay.success(id, "cuMemAlloc_v2", context, &[0, 1]);
    for index in 1..=count {
        call.args[0] = index << 8;
        replay.engine.observe(Event::Call(&call));
    }
}

fn look_up(replay: &mut Replay, id: ProcessId, prefix: &str, count: u64) {
    let mut call = replay.success(id, "cuModuleGetFunction", 0, &[0, 0x50]);
    for handle in 1..=count {
        call.args[0] = handle;
        replay.engine.observe(Event::Named(&call, format!("{prefix}{handle}").as_bytes()));
    }
}

fn steps_of(work: impl FnOnce()) -> usize {
    let before = STEPS.get();
    work();
    STEPS.get() - before
}

#[test]
fn destroying_a_context_costs_only_what_is_in_it() -> Result<()> {
    let mut replay = replay();
    let id = start(&mut replay, 1, GREEDY, unit("a"));
    replay.succeed(id, "cuCtxCreate_v2", 0, &[0xc0, 0]);
    allocate(&mut replay, id, 0xc0, 131_000);
    (0..4000).for_each(|stream| replay.succeed(id, "cuStreamCreate", 0xc0, &[0x100 + stream]));
    let steps = steps_of(|| {
        for _ in 0..60_000 {
            replay.succeed(id, "cuCtxCreate_v2", 0, &[0xc1, 0]);
            replay.succeed(id, "cuMemAlloc_v2", 0xc1, &[1 << 40, 5]);
            replay.succeed(id, "cuCtxDestroy_v2", 0xc1, &[0xc1]);
        }
    });
    assert_eq!(steps, 60_000);
    replay.page().expect(LIVE, 131_000.0)?;
    replay.succeed(id, "cuCtxDestroy_v2", 0xc0, &[0xc0]);
    replay.page().expect(LIVE, 0.0)
}

#[test]
fn slow_unmappings_cannot_have_the_same_mappings_walked_again_and_again() -> Result<()> {
    let mut replay = replay();
    let id = start(&mut replay, 1, GREEDY, unit("a"));
    let slow = replay.success(id, "cuMemUnmap", 0, &[0, u64::MAX]);
    replay.pass(Duration::from_millis(1));
    replay.succeed(id, "cuMemCreate", 0, &[0x77, 1000]);
    (1..5000).for_each(|page| replay.succeed(id, "cuMemMap", 0, &[page << 12, 1 << 12, 0x77]));
    let steps = steps_of(|| (0..1000).for_each(|_| replay.engine.observe(Event::Call(&slow))));
    assert!(steps < 5000, "{steps}");
    replay.page().expect(PARTIAL, 1.0)
}

#[test]
fn forks_cannot_have_a_large_table_copied_without_end_or_use_up_anothers_copies() -> Result<()> {
    let mut replay = replay();
    let greedy = start(&mut replay, 1, GREEDY, unit("a"));
    let modest = start(&mut replay, 2, MODEST, unit("b"));
    look_up(&mut replay, greedy, "junk", 20_000);
    look_up(&mut replay, modest, "gemm", 20_000);
    let fork = |replay: &mut Replay, parent, child| {
        let fork =
            Lifecycle { origin: origin(child), parent: origin(parent), ..Default::default() };
        replay.engine.observe(Event::Fork(&fork));
    };
    let steps = steps_of(|| {
        for child in (100..600).map(|pid| process(pid, 2)) {
            fork(&mut replay, greedy, child);
            look_up(&mut replay, child, "own", 1);
        }
    });
    assert!(steps < 300_000, "{steps}");
    fork(&mut replay, modest, process(3, 2));
    look_up(&mut replay, modest, "late", 1);
    replay.succeed(modest, "cuLaunchKernel", 0, &[7]);
    replay.page().expect("gpu_kernel_launches_total unit=b kernel=gemm7", 1.0)
}

/// An earlier and a later process keep their names while `greedy` processes look up too many.
fn names_survive(greedy: u32, names_each: u64, name_bytes: usize) -> Result<Page> {
    let mut replay = replay();
    let earlier = start(&mut replay, 1, MODEST, unit("earlier"));
    look_up(&mut replay, earlier, "gemm", 3000);
    for id in start_all(&mut replay, 100..100 + greedy, |pid| (GREEDY, unit(&format!("u{pid}")))) {
        look_up(&mut replay, id, &format!("{:x<name_bytes$}", format!("k{}_", id.pid)), names_each);
    }
    let later = start(&mut replay, 2, MODEST + 1, unit("later"));
    look_up(&mut replay, later, "conv", 100);
    [earlier, later].into_iter().for_each(|id| replay.succeed(id, "cuLaunchKernel", 0, &[100]));
    let page = replay.page();
    page.expect("gpu_kernel_launches_total unit=earlier kernel=gemm100", 1.0)?;
    page.expect("gpu_kernel_launches_total unit=later kernel=conv100", 1.0)?;
    Ok(page)
}

#[test]
fn a_process_that_looks_up_100_000_names_costs_no_other_a_name() -> Result<()> {
    names_survive(1, 100_000, 8).map(drop)
}

#[test]
fn a_user_whose_many_processes_fill_the_names_loses_its_own() -> Result<()> {
    assert!(names_survive(100, 1000, 100)?.sum(TABLE_FULL) > Some(10_000.0));
    Ok(())
}

/// Processes before and after the greedy ones keep exact figures, though each holds more than one
/// of the many small greedy ones does.
fn allocations_survive(greedy: u32, each: u64, tenant: fn(u32) -> (u32, Workload)) -> Result<()> {
    let mut replay = replay();
    let earlier = start(&mut replay, 1, ROOT, container("earlier"));
    allocate(&mut replay, earlier, 0, 20_000);
    let steps = steps_of(|| {
        for id in start_all(&mut replay, 100..100 + greedy, tenant) {
            replay.succeed(id, "cuMemAlloc_v2", 0, &[1 << 40, 1 << 30]);
            allocate(&mut replay, id, 0, each);
        }
    });
    assert!(steps < 2 * greedy as usize * each as usize, "{steps}");
    let later = start(&mut replay, 2, ROOT, container("later"));
    allocate(&mut replay, later, 0, 20_000);

    let page = replay.page();
    for pid in [1, 2] {
        page.expect(&format!("{LIVE} pid={pid}"), 20_000.0)?;
        page.expect(&format!("{PARTIAL} pid={pid}"), 0.0)?;
    }
    // Every large allocation is still known, and each small one is either known or counted as lost.
    let small = page.sum(LIVE).unwrap() - f64::from(greedy) * f64::from(1 << 30);
    assert!((0.0..=524_288.0).contains(&small), "{small}");
    page.expect(TABLE_FULL, f64::from(greedy) * each as f64 + 40_000.0 - small)
}

#[test]
fn four_processes_with_140_000_allocations_each_lose_only_their_own_figures() -> Result<()> {
    allocations_survive(4, 140_000, |_| (GREEDY, unit("a")))
}

#[test]
fn a_user_gains_no_allocations_by_making_more_processes_and_units() -> Result<()> {
    allocations_survive(100, 5300, |pid| (GREEDY, unit(&format!("u{pid}"))))
}

#[test]
fn a_container_gains_no_allocations_by_choosing_its_users() -> Result<()> {
    allocations_survive(100, 5300, |pid| (pid - 100, container("greedy")))
}

#[test]
fn a_flood_of_calls_that_wait_for_labels_ends_no_other_process_s_wait() -> Result<()> {
    let (mut replay, greedy, modest) = (replay(), process(1, 2), process(2, 2));
    replay.call(modest, "cuMemsetD8_v2", 0);
    (0..70_000).for_each(|_| replay.call(greedy, "cuMemsetD8_v2", 0));
    identify(&mut replay, modest, MODEST, unit("real"));
    let page = replay.page();
    page.expect("gpu_workload_memset_total unit=real", 1.0)?;
    page.expect("gpu_workload_memset_total", 70_001.0)
}

#[test]
fn a_user_with_260_units_makes_way_for_other_users_and_no_count_is_lost() -> Result<()> {
    let mut replay = replay();
    let greedy = start_all(&mut replay, 100..360, |pid| (GREEDY, unit(&format!("u{pid}"))));
    greedy.iter().for_each(|id| replay.launch(*id, 1));
    replay.pass_seconds(5);
    let real = start_all(&mut replay, 1..4, |pid| (MODEST, unit(&format!("real{pid}"))));
    real.iter().for_each(|id| replay.launch(*id, 7));
    replay.pass_seconds(2);
    let page = replay.scrape();
    page.expect(WORKLOAD_LAUNCHES, 281.0)?;
    page.expect(&format!("{WORKLOAD_LAUNCHES} unit=other"), 4.0)?;

    replay.pass_seconds(2);
    greedy.iter().chain(&real).for_each(|id| replay.launch(*id, 1));
    let page = replay.page();
    assert_eq!(page.select(WORKLOAD_LAUNCHES).len(), 256 + 1);
    page.expect(&format!("{WORKLOAD_LAUNCHES} unit=other"), 4.0 + 7.0)?;
    (1..4).try_for_each(|pid| page.expect(&format!("{WORKLOAD_LAUNCHES} unit=real{pid}"), 8.0))
}

#[test]
fn a_tenant_with_1100_processes_makes_way_for_another_user_or_container() -> Result<()> {
    for (uid, workload) in [(GREEDY, unit("a")), (ROOT, container("a"))] {
        let mut replay = replay();
        let greedy = start_all(&mut replay, 100..1200, |_| (uid, workload.clone()));
        replay.pass_seconds(5);
        greedy.iter().for_each(|id| replay.launch(*id, 1));
        let real = start(&mut replay, 5000, ROOT, container("real"));
        replay.launch(real, 7);
        allocate(&mut replay, real, 0, 5);
        greedy.iter().for_each(|id| replay.launch(*id, 1));
        let page = replay.page();
        page.expect(&format!("{LAUNCHES} pid=5000"), 7.0)?;
        page.expect(&format!("{LIVE} pid=5000"), 5.0)?;
        page.expect(LAUNCHES, 2207.0)?;

        replay.pass(Duration::from_secs(91));
        assert_eq!(replay.page().select(LAUNCHES).len(), 1024 + 1);
    }
    Ok(())
}

#[test]
fn a_user_whose_units_send_every_kind_of_record_leaves_series_for_another() -> Result<()> {
    let mut replay = replay();
    let mut send = |user, name: &str, kernels, gpus| {
        let record = |(kernel, gpu)| {
            let line = format!(
                r#"{{"type":"kernel","name":"k{kernel}","device":"GPU-{gpu}","duration_ns":1}}"#
            );
            records::parse(line.as_bytes(), &[]).unwrap()
        };
        let all = (0..kernels).flat_map(|kernel| (0..gpus).map(move |gpu| (kernel, gpu)));
        let (id, workload) = (process(1, 2).procfs_id(), Arc::new(unit(name)));
        let sender = RecordSender { id, comm: String::new(), workload, user };
        replay.engine.answer(Query::AddRecords { sender, records: all.map(record).collect() });
    };
    (0..40).for_each(|index| send(GREEDY, &format!("u{index}"), 8, 32));
    send(MODEST, "real", 8, 8);
    replay.page().expect("gpu_kernel_execution_seconds_count unit=real kernel=k7", 8.0)
}

#[test]
fn a_storm_of_exits_without_memory_does_not_hide_another_users() {
    let mut replay = replay();
    for (pids, uid) in [(1..2, MODEST), (100..400, GREEDY)] {
        for id in start_all(&mut replay, pids, |_| (uid, unit("a"))) {
            replay.call(id, "cuMemAlloc_v2", 2);
            replay.exit(id);
        }
        replay.pass_seconds(4);
    }
    let exits = replay.engine.snapshot().out_of_memory_exits;
    assert_eq!((exits.len(), exits[255].labels.pid), (256, Some(1)));
}

#[test]
fn a_profile_says_so_if_the_agent_fell_behind() {
    let says_so = |input: Option<Input>| {
        let mut replay = replay();
        replay.record(profile_of(100));
        input.into_iter().for_each(|input| replay.engine.apply(input));
        let caveats = replay.read_profile(ProfileEnding::Now).info.caveats;
        caveats.iter().any(|caveat| caveat.contains("fell behind"))
    };
    assert_eq!([says_so(None), says_so(Some(Input::FellBehind))], [false, true]);
}

#[test]
fn a_storm_of_short_processes_leaves_series_for_another_users_short_one() -> Result<()> {
    let mut replay = replay();
    let storm = start_all(&mut replay, 100..1000, |_| (GREEDY, unit("a")));
    storm.iter().for_each(|id| replay.launch(*id, 1));
    let real = start(&mut replay, 1, MODEST, unit("real"));
    storm.iter().chain([&real]).for_each(|id| replay.launch(*id, 1));
    let page = replay.page();
    page.expect(&format!("{LAUNCHES} pid=1"), 1.0)?;
    page.expect(&format!("{LAUNCHES} pid=other"), 2.0 * (900.0 - 768.0))
}

#[test]
fn one_users_storm_keeps_to_the_limit_though_most_of_it_ended_before_its_lookup() -> Result<()> {
    let mut replay = replay();
    let unknown: Vec<_> = (100..1000).map(|pid| process(pid, 2)).collect();
    for id in &unknown {
        replay.lifecycle(kind::START, *id, "job");
        replay.engine.apply(Input::Identified(*id, None));
    }
    let known = start_all(&mut replay, 1000..1500, |_| (GREEDY, Workload::default()));
    unknown.iter().chain(&known).for_each(|id| replay.launch(*id, 1));
    replay.page().expect(&format!("{LAUNCHES} pid=other"), 1400.0 - 768.0)
}

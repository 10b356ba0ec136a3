//! Which kernels get a name of their own.

use anyhow::Result;

use super::*;

const BY_KERNEL: &str = "gpu_kernel_launches_total";
const JOB: ProcessId = ProcessId { pid: 7, start_ns: 2_000_000_000 };
const MODULE: u64 = 0x50;

fn name(replay: &mut Replay, handle: u64, name: &str) {
    let lookup = replay.success(JOB, "cuModuleGetFunction", 0, &[handle, MODULE]);
    replay.engine.observe(Event::Named(&lookup, name.as_bytes()));
}

fn launch(replay: &mut Replay, handle: u64, times: u32) {
    (0..times).for_each(|_| replay.succeed(JOB, "cuLaunchKernel", 0, &[handle]));
}

#[test]
fn hot_kernels_earn_a_place_within_five_seconds_among_thousands_of_others() -> Result<()> {
    let (mut replay, hot) = (Replay::new(), [1, 2, 3]);
    let mut start_up = 100..;
    for second in 0..7 {
        for handle in start_up.by_ref().take(3000) {
            name(&mut replay, handle, &format!("once{handle}"));
            launch(&mut replay, handle, 1);
            if second >= 2 && handle % 100 == 0 {
                for handle in hot {
                    name(&mut replay, handle, &format!("hot{handle}"));
                    launch(&mut replay, handle, 1);
                }
            }
        }
        replay.pass_seconds(1);
    }
    let page = replay.page();
    let mut names: Vec<_> = page.select(BY_KERNEL).iter().map(|row| row.label("kernel")).collect();
    names.sort_unstable();
    assert_eq!(names.join(" "), "hot1 hot2 hot3 once100 once101 once102 once103 other");
    page.expect(BY_KERNEL, 7.0 * 3000.0 + 5.0 * 90.0)?;
    page.expect(BY_KERNEL, page.sum(WORKLOAD_LAUNCHES))
}

#[test]
fn a_burst_earns_nothing_and_a_place_is_never_lost() -> Result<()> {
    let mut replay = Replay::new();
    (1..=20).for_each(|handle| name(&mut replay, handle, &format!("k{handle}")));
    (1..=4).for_each(|handle| launch(&mut replay, handle, 1));
    launch(&mut replay, 5, 10_000);
    for _ in 0..10 {
        (6..=20).for_each(|handle| launch(&mut replay, handle, 10 * handle as u32));
        replay.pass_seconds(1);
    }
    let page = replay.page();
    assert_eq!(page.select(BY_KERNEL).len(), LIMITS.kernels + 1);
    page.expect(&format!("{BY_KERNEL} kernel=k1"), 1.0)?;
    page.expect(&format!("{BY_KERNEL} kernel=k5"), None)?;
    page.expect(&format!("{BY_KERNEL} kernel=k16"), None)?;
    assert!(page.sum(&format!("{BY_KERNEL} kernel=k17")).is_some());
    Ok(())
}

#[test]
fn a_kernel_cannot_take_the_name_of_a_bucket() -> Result<()> {
    let mut replay = Replay::new();
    name(&mut replay, 1, "unknown");
    name(&mut replay, 2, "other");
    (1..=3).for_each(|handle| launch(&mut replay, handle, 1));
    let page = replay.page();
    page.expect(&format!("{BY_KERNEL} kernel=other"), 2.0)?;
    page.expect(&format!("{BY_KERNEL} kernel=unknown"), 1.0)
}

#[test]
fn launches_that_are_added_up_keep_their_own_durations_and_threads() -> Result<()> {
    let mut replay = Replay::new();
    for (duration_ns, blocks) in [(10_000, 1), (10_001, 2), (100_000, 3), (900_000, 4), (100, 5)] {
        let mut call = Call { duration_ns, ..replay.success(JOB, "cuLaunchKernel", 0, &[1]) };
        call.flags |= Call::GEOMETRY;
        (call.launch_mut().grid, call.launch_mut().block) = ([blocks, 1, 1], [10, 1, 1]);
        replay.engine.observe(Event::Call(&call));
    }
    let page = replay.page();
    for (bound, count) in [("0.00001", 2.0), ("0.0001", 4.0), ("0.001", 5.0)] {
        page.expect(&format!("gpu_workload_call_duration_seconds_bucket le={bound}"), count)?;
    }
    page.expect("gpu_kernel_threads_total", 150.0)
}

#[test]
fn a_kernel_that_is_queued_in_long_steps_earns_a_place() -> Result<()> {
    let mut replay = Replay::new();
    (1..=5).for_each(|handle| name(&mut replay, handle, &format!("k{handle}")));
    (1..=4).for_each(|handle| launch(&mut replay, handle, 1));
    for _ in 0..4 {
        launch(&mut replay, 5, 100);
        replay.pass_seconds(2);
    }
    replay.page().expect(&format!("{BY_KERNEL} kernel=k5"), 100.0)
}

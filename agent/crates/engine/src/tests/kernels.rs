//! Which kernels get a name of their own.

use std::collections::BTreeMap;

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
fn hot_kernels_earn_a_slot_within_five_seconds_among_thousands_of_others() -> Result<()> {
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
fn a_burst_earns_nothing_and_takes_no_slot_from_a_recent_kernel() -> Result<()> {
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
fn a_kernel_that_is_queued_in_long_steps_earns_a_slot() -> Result<()> {
    let mut replay = Replay::new();
    (1..=5).for_each(|handle| name(&mut replay, handle, &format!("k{handle}")));
    (1..=4).for_each(|handle| launch(&mut replay, handle, 1));
    for _ in 0..4 {
        launch(&mut replay, 5, 100);
        replay.pass_seconds(2);
    }
    replay.page().expect(&format!("{BY_KERNEL} kernel=k5"), 100.0)
}

/// Runs a job that launches these kernels steadily for five seconds.
fn run_job(replay: &mut Replay, job: ProcessId, kernels: &[String]) {
    for (kernel, handle) in kernels.iter().zip(1..) {
        let lookup = replay.success(job, "cuModuleGetFunction", 0, &[handle, MODULE]);
        replay.engine.observe(Event::Named(&lookup, kernel.as_bytes()));
    }
    for _ in 0..5 {
        for handle in 1..=kernels.len() as u64 {
            (0..10).for_each(|_| replay.succeed(job, "cuLaunchKernel", 0, &[handle]));
        }
        replay.pass_seconds(1);
    }
}

fn kernels_of(job: &str) -> Vec<String> {
    (0..LIMITS.kernels).map(|number| format!("{job}{number}")).collect()
}

fn launches_by_kernel(page: &Page) -> BTreeMap<String, f64> {
    page.select(BY_KERNEL).iter().map(|row| (row.label("kernel").to_owned(), row.value)).collect()
}

#[test]
fn on_a_shared_host_each_later_job_gets_its_kernels_named_and_no_counter_falls() {
    let (mut replay, mut highest) = (Replay::new(), BTreeMap::<String, f64>::new());
    for (name, pid) in ["a", "b", "c", "a"].into_iter().zip(1..) {
        let (job, kernels) = (process(pid, 2), kernels_of(name));
        run_job(&mut replay, job, &kernels);
        replay.exit(job);
        let counts = launches_by_kernel(&replay.scrape());
        assert!(kernels.iter().all(|kernel| counts.contains_key(kernel)), "{counts:?}");
        assert_eq!(counts.len(), LIMITS.kernels + 1);
        for (kernel, count) in counts {
            let before = highest.insert(kernel.clone(), count);
            assert!(before <= Some(count), "{kernel} fell");
        }
        replay.pass_seconds(1);
    }
    assert_eq!(highest["a0"], 100.0);
}

#[test]
fn a_kernel_keeps_its_slot_until_it_is_quiet_and_its_last_count_could_be_seen() {
    for (has_exited, is_scraped, quiet_seconds, makes_way) in [
        (false, true, 1, false),
        (true, false, 1, false),
        (true, true, 1, true),
        (false, false, 91, true),
    ] {
        let mut replay = Replay::new();
        run_job(&mut replay, JOB, &kernels_of("old"));
        if has_exited {
            replay.exit(JOB);
        }
        if is_scraped {
            replay.scrape();
        }
        replay.pass_seconds(quiet_seconds);
        run_job(&mut replay, process(8, 2), &["new".to_owned()]);
        let counts = launches_by_kernel(&replay.page());
        assert_eq!(counts.get("new"), makes_way.then_some(&50.0), "{counts:?}");
    }
}

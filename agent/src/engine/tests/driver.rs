//! The books when events come out of order, or not at all.

use agent_common::maps::{Process, SpillKey, SpillTotals};
use anyhow::Result;

use super::*;

const JOB: ProcessId = ProcessId { pid: 7, start_ns: 2_000_000_000 };
const LIVE: &str = "gpu_process_allocated_bytes";
const PARTIAL: &str = "gpu_process_allocations_partial";

fn job_with_100_bytes() -> Replay {
    let mut replay = Replay::new();
    replay.start(JOB, "train", None);
    replay.succeed(JOB, "cuMemAlloc_v2", 0, &[0x1000, 100]);
    replay
}

#[test]
fn a_free_that_returns_late_does_not_take_the_next_allocation_at_its_address() -> Result<()> {
    let mut replay = job_with_100_bytes();
    let slow_free = replay.success(JOB, "cuMemFree_v2", 0, &[0x1000]);
    replay.pass(Duration::from_millis(1));
    replay.succeed(JOB, "cuMemAlloc_v2", 0, &[0x1000, 30]);
    replay.engine.observe(Event::Call(&slow_free));
    let page = replay.page();
    page.expect(LIVE, 30.0)?;
    page.expect(PARTIAL, 0.0)
}

#[test]
fn frees_that_spilled_leave_the_figure_partial_and_never_too_high() -> Result<()> {
    let mut replay = job_with_100_bytes();
    let key = SpillKey {
        process: Process { pid: JOB.pid, start_ns: JOB.start_ns, ..Process::default() },
        api: Api::index_of("cuMemFree_v2"),
        flags: Call::RETURNED | Call::STATEFUL,
        ..SpillKey::default()
    };
    replay.engine.apply(Input::Spill(key, SpillTotals { calls: 3, ..SpillTotals::default() }));
    let page = replay.page();
    page.expect(LIVE, 0.0)?;
    page.expect(PARTIAL, 1.0)?;
    page.expect("gpu_process_frees_total", 3.0)?;
    page.expect("warpwatch_events_incomplete_total reason=operands_spilled", 3.0)
}

#[test]
fn one_process_cannot_fill_the_books() -> Result<()> {
    let (mut replay, other) = (job_with_100_bytes(), process(8, 2));
    (1..200_000).for_each(|n| replay.succeed(JOB, "cuMemAlloc_v2", 0, &[0x1000 + 256 * n, 100]));
    replay.succeed(other, "cuMemAlloc_v2", 0, &[0x1000, 5]);
    let page = replay.page();
    page.expect("gpu_process_allocations_total pid=7", 200_000.0)?;
    page.expect(&format!("{PARTIAL} pid=7"), 1.0)?;
    let left_out = page.sum("warpwatch_events_incomplete_total reason=driver_table_full");
    page.expect(&format!("{LIVE} pid=7"), left_out.map(|count| 100.0 * (200_000.0 - count)))?;
    page.expect(&format!("{LIVE} pid=8"), 5.0)
}

#[test]
fn exec_leaves_nothing_of_the_old_programs_memory() -> Result<()> {
    let mut replay = job_with_100_bytes();
    replay.page().expect(LIVE, 100.0)?;
    replay.lifecycle(kind::EXEC, JOB, "train");
    replay.page().expect(LIVE, None)
}

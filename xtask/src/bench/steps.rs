//! What the probes on PyTorch's ranges cost a job, on conda-forge's build, whose probe on a range's
//! end is single-stepped.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use sim::Caller;

use super::figure::Figure;
use super::fixture::Bench;

const DEFAULT_BUDGET_PERCENT: f64 = 0.1;
/// The first burst is beyond the budget's rate, so the limit holds for a job of some minutes.
const BUSY_TIME: Duration = Duration::from_secs(180);
const BUSY_RANGES_PER_SECOND: u32 = 5000;
const RANGES_PER_ROUND: u32 = 1000;
const EVENTS: &str = "warpwatch_events_total";

/// Answers `time N` with the CPU time of N ranges in nanoseconds. On `run SECONDS RATE` it marks that many
/// ranges a second, with 20 steps among them.
const JOB: &str = r#"
import sys, time, torch
from torch.autograd.profiler import record_function

def mark(count):
    for _ in range(count):
        with record_function("layer"):
            pass

optimizer = torch.optim.SGD([torch.ones(1, requires_grad=True)], lr=0.1)
print(flush=True)
for line in sys.stdin:
    command, *numbers = line.split()
    began = time.thread_time_ns()
    if command == "time":
        mark(int(numbers[0]))
    else:
        seconds, rate = map(int, numbers)
        start = time.monotonic()
        for step in range(1, 20 * seconds + 1):
            mark(rate // 20 - 1)
            optimizer.step()
            time.sleep(max(0, start + step / 20 - time.monotonic()))
    print(time.thread_time_ns() - began, flush=True)
"#;

fn ns_per_range(job: &mut Caller) -> Result<f64> {
    Ok(job.ask(&format!("time {RANGES_PER_ROUND}"))?.parse::<f64>()? / f64::from(RANGES_PER_ROUND))
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let python = bench.pytorch.context("no PyTorch")?;
    let libtorch = python.ancestors().nth(2).context("no folder")?.join("lib/libtorch_cpu.so");
    let libcuda = bench.copy_of_libcuda("steps")?;
    let start_agent = |options: &[&str]| {
        let named = ["--libtorch", &libtorch.to_string_lossy(), "--ioctls", "off"];
        bench.start_agent("steps", &[&libcuda], &[&named, options].concat())
    };

    // The scope keeps the probes off the second job, so the two can take turns.
    let agent = start_agent(&["--range-budget", "100%", "--exclude", "comm=bare"])?;
    let bare_python = bench.folder.path().join("bare");
    std::os::unix::fs::symlink(python, &bare_python)?;
    let start_job = |python: &Path| Caller::spawn(Command::new(python).args(["-c", JOB]));
    let (mut traced, mut bare) = (start_job(python)?, start_job(&bare_python)?);
    let (mut traced_ns, mut bare_ns) = (f64::MAX, f64::MAX);
    let before = agent.scrape()?.sum(EVENTS).unwrap_or_default();
    for _ in 0..rounds {
        traced_ns = traced_ns.min(ns_per_range(&mut traced)?);
        bare_ns = bare_ns.min(ns_per_range(&mut bare)?);
    }
    let marks = agent.scrape()?.sum(EVENTS).unwrap_or_default() - before;
    let expected = f64::from(2 * rounds * RANGES_PER_ROUND);
    ensure!(
        (expected..expected + 10.0).contains(&marks),
        "{marks} marks were seen, not {expected}"
    );
    drop((agent, traced, bare));
    let added_ns = traced_ns - bare_ns;

    // No clock can show a loss this small, so the traps are counted and priced as above.
    let agent = start_agent(&[])?;
    let mut job = start_job(python)?;
    let began = Instant::now();
    job.ask(&format!("run {} {BUSY_RANGES_PER_SECOND}", BUSY_TIME.as_secs()))?;
    let page = agent.scrape()?;
    let probed_ranges = page.sum(EVENTS).context("no events")? / 2.0;
    let loss = 100.0 * probed_ranges * added_ns / began.elapsed().as_nanos() as f64;
    let steps = page.sum("gpu_workload_step_duration_seconds_count").context("no step time")?;
    let step_ms = 1e3 * page.sum("gpu_workload_step_duration_seconds_sum").unwrap_or(0.0) / steps;
    let unlimited = 100.0 * f64::from(BUSY_RANGES_PER_SECOND) * added_ns / 1e9;
    Ok(vec![
        Figure::new("µs that one of PyTorch's ranges takes by itself", bare_ns / 1e3, None),
        Figure::new("µs added to one range", added_ns / 1e3, None),
        Figure::new("% lost at 5,000 ranges a second, with no budget", unlimited, None),
        Figure::new("% lost at 5,000 ranges a second, by default", loss, DEFAULT_BUDGET_PERCENT),
        Figure::new("% error in that job's mean step time", 2.0 * (step_ms - 50.0).abs(), 5.0),
    ])
}

//! Sampling results by thread, with session probes, against sampling them by process, with exit
//! probes that come and go. The second follows a change of pace only as fast as links can change.

use std::time::Duration;

use anyhow::{Context as _, Result};
use sim::Caller;

use super::case::{Case, Cases};
use super::figure::Figure;
use super::fixture::Bench;

const ROUNDS: u32 = 3;
const BURST_CALLS: u32 = 20_000;
/// A process that has been idle for this long has probes on the ends of all its calls again.
const COOLING_TIME: Duration = Duration::from_secs(4);
/// 100 calls in each millisecond, for 3 s.
const HOT_PACE: &str = "3000 1000000 100";
const SLOW_CALLS: u32 = 200;
const SLOW_PERIOD: Duration = Duration::from_millis(10);

/// The nanoseconds that each launch of a burst takes, in a thread that was idle before it.
fn burst_ns(case: &mut Case) -> Result<f64> {
    let mut best = f64::MAX;
    for _ in 0..ROUNDS {
        std::thread::sleep(COOLING_TIME);
        best = best.min(case.time(&format!("time {BURST_CALLS} {}", Caller::LAUNCH))?);
    }
    Ok(best / f64::from(BURST_CALLS))
}

fn results_seen(case: &Case) -> Result<f64> {
    let agent = case.agent().context("the case has no agent")?;
    agent.scrape()?.sum("gpu_process_results_seen_total").context("no result was seen")
}

/// The share of its results that are seen, in percent, once a hot thread has slowed down.
fn seen_after_slowing_down(case: &mut Case) -> Result<f64> {
    case.caller.ask(&format!("pace {HOT_PACE} {}", Caller::LAUNCH))?;
    let before = results_seen(case)?;
    let period = SLOW_PERIOD.as_nanos();
    case.caller.ask(&format!("pace {SLOW_CALLS} {period} 1 {}", Caller::LAUNCH))?;
    Ok(100.0 * (results_seen(case)? - before) / f64::from(SLOW_CALLS))
}

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let start = Cases { bench, driver: bench.libcuda, folder: "results" };
    let unprobed = burst_ns(&mut start.untraced()?)?;
    let mut figures = Vec::new();
    // Any scope turns session probes off, and this one leaves nobody out.
    for (how, options) in [("by default", &[][..]), ("by process", &["--exclude", "comm=nobody"])] {
        let mut case = start.warpwatch(options)?;
        let name = format!("results {how}: added to each of a burst of {BURST_CALLS} launches, ns");
        figures.push(Figure::new(name, burst_ns(&mut case)? - unprobed, None));
        let name = format!("results {how}: seen in the 2 s after slowing down, %");
        figures.push(Figure::new(name, seen_after_slowing_down(&mut case)?, None));
    }
    Ok(figures)
}

//! What a job loses under `--overhead-budget`, by its own clock, and how good the counts stay.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use sim::{Agent, Caller, Load, LoadReport, Pacing};

use super::figure::Figure;
use super::fixture::Bench;

const BUDGET_PERCENT: f64 = 1.0;
const RATES: [u32; 2] = [25_000, 200_000];
const DURATION: Duration = Duration::from_secs(60);
const SETTLING: Duration = Duration::from_secs(5);
const WINDOW: Duration = Duration::from_secs(20);
/// The counter is watched for this long after the load, since an estimate can come late.
const AFTERWARDS: Duration = Duration::from_secs(3);
const SCRAPE_INTERVAL: Duration = Duration::from_millis(250);
const CONTROL_DURATION: Duration = Duration::from_secs(3);

/// Each kind of job, with its bursts and the error in percent that its count may have.
const JOBS: [(&str, Pacing, Option<Duration>, f64); 3] = [
    ("paced", Pacing::Deadlines, None, 5.0),
    ("fixed work", Pacing::FixedWork, None, 5.0),
    ("bursts", Pacing::Deadlines, Some(Duration::from_secs(1)), 15.0),
];

fn start_job(library: &Path, reference: &Path, load: &Load) -> Result<Caller> {
    let mut caller = Caller::with_library(library)?;
    caller.open_reference(reference)?;
    load.start(&mut caller)?;
    Ok(caller)
}

/// The loss in percent of a short, fast job, which tests the measurement itself.
fn control_loss(library: &Path, reference: &Path) -> Result<f64> {
    let load = Load {
        pacing: Pacing::Deadlines,
        launches_per_second: RATES[1],
        duration: CONTROL_DURATION,
        burst: None,
    };
    let report = LoadReport::wait_for(&mut start_job(library, reference, &load)?)?;
    Ok(100.0 * report.largest_loss(Duration::ZERO, CONTROL_DURATION)?)
}

/// Scrapes a process's launches while its load runs, and for a little longer.
fn watch_counter(agent: &Agent, pid: u32) -> Result<Vec<Option<f64>>> {
    let selector = format!("gpu_process_kernel_launches_total pid={pid}");
    let (began, mut readings) = (Instant::now(), Vec::new());
    while began.elapsed() < DURATION + AFTERWARDS {
        std::thread::sleep(SCRAPE_INTERVAL);
        readings.push(agent.scrape()?.sum(&selector));
    }
    Ok(readings)
}

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let library = bench.copy_of_libcuda("budget")?;
    let reference = bench.copy_of_libcuda("budget/reference")?;
    let unprobed = control_loss(&library, &reference)?;
    let unlimited = {
        let _agent = bench.start_agent("unlimited", &[&library], &[])?;
        control_loss(&library, &reference)?
    };
    ensure!(unlimited > BUDGET_PERCENT, "the job sees a loss of only {unlimited}% with no budget");
    let mut figures = vec![
        Figure::new(
            "a job's error in its loss, with no agent, %",
            unprobed.abs(),
            BUDGET_PERCENT / 10.0,
        ),
        Figure::new(format!("its loss at {}/s with no budget, %", RATES[1]), unlimited, None),
    ];

    let options = ["--overhead-budget", &format!("{BUDGET_PERCENT}%")];
    let agent = bench.start_agent("budget", &[&library], &options)?;
    let mut falls = 0;
    // A job spins, so the jobs run one after another and leave the agent a core.
    for launches_per_second in RATES {
        for (kind, pacing, burst, allowed_error) in JOBS {
            let load = Load { pacing, launches_per_second, duration: DURATION, burst };
            let mut job = start_job(&library, &reference, &load)?;
            let readings = watch_counter(&agent, job.pid())?;
            let report = LoadReport::wait_for(&mut job)?;
            // `None` is less than any count, so a series that disappears has fallen too.
            falls += readings.windows(2).filter(|pair| pair[1] < pair[0]).count();
            let counted = readings.last().copied().flatten().context("no launch was counted")?;
            let error = 100.0 * (counted / report.launches as f64 - 1.0).abs();
            let loss = 100.0 * report.largest_loss(SETTLING, WINDOW)?;

            let name = format!("budget, {kind} at {launches_per_second}/s");
            println!("{name}: {} launches, {counted} counted, {loss:.2}% lost", report.launches);
            figures.push(Figure::new(
                format!("{name}: loss in the worst {WINDOW:?}, %"),
                loss,
                BUDGET_PERCENT,
            ));
            figures.push(Figure::new(
                format!("{name}: error of the count, %"),
                error,
                allowed_error,
            ));
        }
    }
    figures.push(Figure::new("budget: scrapes in which the counter fell", falls as f64, 0.0));
    Ok(figures)
}

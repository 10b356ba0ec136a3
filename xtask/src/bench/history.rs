//! The history: many short jobs, a summary of many records, and agents that are killed. All run on
//! the simulated driver.

use std::os::unix::process::CommandExt as _;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use sim::{Agent, Caller};

use super::figure::{Figure, MIB};
use super::fixture::Bench;

const SHORT_JOBS: u64 = 50_000;
const SUMMARIES: usize = 5;
const KILLS: u64 = 100;
/// Every twentieth agent lives for longer than may be lost, so that one that never saved would show.
const LONG_LIFE: Duration = Duration::from_secs(13);

fn jobs(bench: &Bench, options: &[&str]) -> Result<Value> {
    let mut command = Command::new(bench.agent);
    command.args(["jobs", "--json", "--config", "/dev/null"]).args(options);
    let output = command.arg("--runtime-dir").arg(bench.folder.path().join("run")).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(serde_json::from_slice(&output.stdout)?)
}

fn number(value: &Value) -> Result<f64> {
    value.as_f64().with_context(|| format!("{value} is no number"))
}

/// Does the work, and returns the agent's peak memory meanwhile in MiB.
fn with_peak_memory<T: Send>(
    agent: &Agent,
    work: impl FnOnce() -> Result<T> + Send,
) -> Result<(T, f64)> {
    std::thread::scope(|threads| {
        let (work, mut most) = (threads.spawn(work), agent.process.anonymous_bytes()?);
        while !work.is_finished() {
            most = most.max(agent.process.anonymous_bytes()?);
            std::thread::sleep(Duration::from_millis(5));
        }
        let outcome = work.join().map_err(|_| anyhow::anyhow!("a thread has panicked"))??;
        Ok((outcome, most as f64 / MIB))
    })
}

/// Each job is a process group of one process, which makes one launch. They follow each other at once.
pub fn short_jobs(bench: &Bench) -> Result<Vec<Figure>> {
    let library = bench.copy(&sim::libcuda(), "short-jobs")?;
    let agent = bench.start_agent("short-jobs", &[&library], &[])?;
    let (mut parent, began) = (Caller::with_library(&library)?, Instant::now());
    let ((rate, total), memory) = with_peak_memory(&agent, || {
        for _ in 0..SHORT_JOBS {
            parent.ask(&format!("fork-group 1 {}", Caller::LAUNCH))?;
        }
        let rate = SHORT_JOBS as f64 / began.elapsed().as_secs_f64();
        // By now every record is final, so one that was stored twice would show too.
        std::thread::sleep(Duration::from_secs(20));
        Ok((rate, jobs(bench, &["--by", "user"])?["total"].take()))
    })?;
    let miscount =
        |field: &str| Ok::<_, anyhow::Error>((number(&total[field])? - SHORT_JOBS as f64).abs());
    let of = |what| format!("{SHORT_JOBS} short jobs: {what}");
    Ok(vec![
        Figure::new(of("started in a second"), rate, None),
        Figure::new(of("records too few or too many"), miscount("jobs")?, 0.0),
        Figure::new(of("launches too few or too many"), miscount("launches")?, 0.0),
        Figure::new(of("most anonymous memory, MiB"), memory, None),
    ])
}

/// Returns the slowest summary's seconds, the agent's peak memory, and the size of its files.
fn summarise(bench: &Bench, records: u64) -> Result<[f64; 3]> {
    let name = format!("history-{records}");
    let mut fill = Command::new(bench.fill_history.context("fill_history was not built")?);
    ensure!(fill.arg(bench.state_dir(&name)).arg(records.to_string()).status()?.success());
    let library = bench.copy(&sim::libcuda(), &name)?;
    let agent = bench.start_agent(&name, &[&library], &[])?;
    let bytes =
        agent.scrape()?.sum("warpwatch_history_bytes").context("the history is not open")?;
    let (slowest, memory) = with_peak_memory(&agent, || {
        (0..SUMMARIES).try_fold(0_f64, |slowest, _| {
            let began = Instant::now();
            let summary = jobs(bench, &["--since", "30d", "--by", "user"])?;
            let seconds = began.elapsed().as_secs_f64();
            ensure!(summary["total"]["jobs"] == records, "the total is {}", summary["total"]);
            Ok(slowest.max(seconds))
        })
    })?;
    drop(agent);
    std::fs::remove_dir_all(bench.state_dir(&name))?;
    Ok([slowest, memory, bytes / MIB])
}

pub fn summary(bench: &Bench, records: u64) -> Result<Vec<Figure>> {
    let [_, memory_with_few, _] = summarise(bench, 1000)?;
    let [seconds, memory, size] = summarise(bench, records)?;
    let of = |what| format!("{records} records: {what}");
    Ok(vec![
        Figure::new(of("a month's summary by user, slowest, s"), seconds, 2.0),
        Figure::new(of("more anonymous memory than with 1000, MiB"), memory - memory_with_few, 2.0),
        Figure::new(of("on disk, MiB"), size, None),
    ])
}

/// A gap runs from the last save until the next agent watches, so it is more than the kill lost.
pub fn kills(bench: &Bench) -> Result<Vec<Figure>> {
    let library = bench.copy(&sim::libcuda(), "kills")?;
    let mut agent = bench.start_agent("kills", &[&library], &[])?;
    let mut job = Caller::spawn(Command::new(sim::caller()).process_group(0))?;
    job.open(&library)?;
    let (mut saved, mut unobserved, mut longest_gap, mut twice) = (0.0, 0.0, 0_f64, 0.0);
    for round in 0..=KILLS {
        job.launch(100)?;
        let record = sim::eventually(|| {
            let mut records = jobs(bench, &[])?["records"].take();
            ensure!(number(&records[0]["launches"])? >= saved + 100.0, "launches are missing");
            Ok(records.take())
        })?;
        ensure!(record[1].is_null(), "the job has several records: {record}");
        let field = |name: &str| number(&record[0][name]);
        let gpus = record[0]["gpus"].as_array().context("no GPUs")?.iter();
        let held = gpus.map(|gpu| number(&gpu["held_seconds"])).sum::<Result<f64>>()?;
        let seconds = field("updated_timestamp_seconds")? - field("start_timestamp_seconds")?;
        if field("launches")? > saved + 101.0 || held + field("unobserved_seconds")? > seconds + 0.1
        {
            twice += 1.0;
        }
        longest_gap = longest_gap.max(field("unobserved_seconds")? - unobserved);
        (saved, unobserved) = (field("launches")?, field("unobserved_seconds")?);
        if round < KILLS {
            job.launch(1)?;
            let life = Duration::from_millis(round * 370 % 5000);
            std::thread::sleep(if round % 20 == 0 { LONG_LIFE } else { life });
            drop(agent);
            agent = bench.start_agent("kills", &[&library], &[])?;
        }
    }
    let of = |what| format!("{KILLS} kills: {what}");
    Ok(vec![
        Figure::new(of("longest gap in a running job's record, s"), longest_gap, 10.0),
        Figure::new(of("mean gap, s"), unobserved / KILLS as f64, None),
        Figure::new(of("rounds that counted something twice"), twice, 0.0),
    ])
}

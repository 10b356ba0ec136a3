//! What judging adds to a snapshot, with 512 processes that all have a finding.

use std::fmt::Write as _;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use sim::{Caller, Cgroups, Gpus};

use super::figure::Figure;
use super::fixture::Bench;

const PROCESSES: u32 = 512;
const GPUS: u32 = 8;
const SCRAPES: usize = 21;

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let library = bench.copy(&sim::libcuda(), "diagnosis")?;
    let cgroups = Cgroups::of_our_own(bench.folder.path().join("diagnosis-cgroups"))?;
    let mut state = String::new();
    for gpu in 0..GPUS {
        writeln!(state, "gpu uuid={} bus={gpu} utilization=100", sim::uuid(gpu as u8))?;
    }
    let mut ranks = Vec::new();
    for number in 0..PROCESSES {
        let job = format!("slurm/uid_1000/job_{}", number / GPUS);
        let rank = cgroups.put(&job, Caller::with_library(&library)?)?;
        writeln!(state, "process gpu={} pid={} utilization=99", number % GPUS, rank.pid())?;
        ranks.push(rank);
    }
    let agent = bench.start_agent("diagnosis", &[&library], &[])?;
    Gpus::new(bench.folder.path().join("gpus"), &state)?;
    for rank in &mut ranks {
        rank.launch(200)?;
        rank.call(1, "simDelayNextCall 600000000000")?;
        rank.tell("call 1 cuCtxSynchronize")?;
    }
    sim::eventually(|| {
        let overview: Value = serde_json::from_str(&agent.text("/api/v1/overview")?)?;
        let processes = overview["processes"].as_array().into_iter().flatten();
        let stuck = processes.filter(|process| process["state"] == "stuck").count();
        let listed = agent.scrape()?.select("gpu_process_utilization_ratio").len();
        ensure!([stuck, listed] == [PROCESSES as usize; 2], "{stuck} stuck, {listed} listed");
        Ok(())
    })?;
    let seconds = |_| agent.scrape()?.sum("warpwatch_diagnosis_seconds").context("it is not timed");
    let mut times = (0..SCRAPES).map(seconds).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    let name = format!("{PROCESSES} stuck processes: judging, ms");
    Ok(vec![Figure::new(name, times[SCRAPES / 2] * 1e3, 2.0)])
}

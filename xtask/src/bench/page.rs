//! What one refresh of the live page costs the browser, with 500 processes whose rows are all open.

use std::fmt::Write as _;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use sim::{Caller, Cgroups, Gpus};
use xshell::{Shell, cmd};

use super::figure::Figure;
use super::fixture::Bench;

const PROCESSES: u32 = 500;
const GPUS: u32 = 8;
const RANKS_PER_JOB: u32 = 4;
/// The overview lists at most this many of a process's kernels.
const KERNELS: u32 = 32;
const LIMIT_MS: f64 = 50.0;

pub fn run(bench: &Bench, playwright: Option<&Path>) -> Result<Vec<Figure>> {
    let playwright = playwright.context("Playwright is not set up")?;
    let library = bench.copy(&sim::libcuda(), "page")?;
    let cgroups = Cgroups::of_our_own(bench.folder.path().join("page-cgroups"))?;
    let mut state = String::new();
    for gpu in 0..GPUS {
        writeln!(state, "gpu uuid={} {}", sim::uuid(gpu as u8), Gpus::EVERY_FIGURE)?;
    }
    let mut ranks = Vec::new();
    for number in 0..PROCESSES {
        let job = format!("slurm/uid_1000/job_{}", number / RANKS_PER_JOB);
        let rank = cgroups.put(&job, Caller::with_library(&library)?)?;
        writeln!(state, "process gpu={} pid={} utilization=50", number % GPUS, rank.pid())?;
        ranks.push(rank);
    }
    let agent = bench.start_agent("page", &[&library], &[])?;
    Gpus::new(bench.folder.path().join("gpus"), &state)?;
    ranks.iter_mut().try_for_each(launch_each_kernel)?;
    sim::eventually(|| {
        let overview: Value = serde_json::from_str(&agent.text("/api/v1/overview")?)?;
        let rows = overview["processes"].as_array().context("the overview has no processes")?;
        let complete = rows.iter().filter(|row| row["kernels"][KERNELS as usize - 1].is_object());
        let complete = complete.filter(|row| row["launches"] == KERNELS).count();
        ensure!(
            complete == PROCESSES as usize,
            "{complete} processes have all their kernels and launches"
        );
        Ok(())
    })?;

    let sh = Shell::new()?;
    let script = sim::repository().join("agent/tests/node/page/time-refresh.js");
    let answer = cmd!(sh, "node {script}")
        .env("NODE_PATH", playwright.join("node_modules"))
        .env("PAGE_URL", format!("http://{}/", agent.address))
        .quiet()
        .read()?;
    let mut times: Vec<f64> = serde_json::from_str(&answer)?;
    times.sort_by(f64::total_cmp);
    let slowest = *times.last().context("no refresh was timed")?;
    let name = |which| format!("live page, {PROCESSES} open rows: the {which} refresh, ms");
    Ok(vec![
        Figure::new(name("median"), times[times.len() / 2], LIMIT_MS),
        Figure::new(name("slowest"), slowest, None),
    ])
}

fn launch_each_kernel(rank: &mut Caller) -> Result<()> {
    let module = rank.get("cuModuleLoadData out 0")?;
    for number in 0..KERNELS {
        let name = format!("sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x128x64_{number}");
        let kernel = rank.get(&format!("cuModuleGetFunction out {module} \"{name}"))?;
        rank.launch_on(1, kernel, 0)?;
    }
    Ok(())
}

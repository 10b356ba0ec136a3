//! How long `warpwatch stack` takes on eight ranks of the real PyTorch, stalled in `backward()`.

use std::process::Command;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use serde_json::Value;
use sim::Caller;

use super::figure::Figure;
use super::fixture::Bench;

const RANKS: usize = 8;
const READS: usize = 5;
/// Loads the simulated driver and calls it, so that the agent takes the script for a GPU process.
const START_RANK: &str = "import ctypes, runpy, sys
ctypes.CDLL(sys.argv[1]).cuCtxSynchronize()
runpy.run_path(sys.argv[2])";

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let python = bench.pytorch.context("no PyTorch was set up")?;
    let library = bench.copy(&sim::libcuda(), "stacks")?;
    let _agent = bench.start_agent("stacks", &[&library], &[])?;
    let start_rank = |_| {
        let mut rank = Command::new(python);
        Caller::spawn(rank.args(["-c", START_RANK]).arg(&library).arg(sim::stalled_backward()))
    };
    let _ranks = (0..RANKS).map(start_rank).collect::<Result<Vec<_>>>()?;
    let mut slowest = 0_f64;
    for _ in 0..READS {
        let mut command = Command::new(bench.agent);
        command.args(["stack", "--json", "--runtime-dir"]).arg(bench.folder.path().join("run"));
        let began = Instant::now();
        let output = command.output()?;
        slowest = slowest.max(began.elapsed().as_secs_f64());
        let document: Value = serde_json::from_slice(&output.stdout)?;
        let processes = document["processes"].as_array().context("no processes")?;
        let whole = processes.iter().filter(|process| is_whole(process)).count();
        ensure!(whole == RANKS, "only {whole} ranks have all their frames");
    }
    Ok(vec![Figure::new(
        format!("stacks of {RANKS} PyTorch ranks, slowest of {READS}, s"),
        slowest,
        2.0,
    )])
}

fn is_whole(process: &Value) -> bool {
    let main = &process["threads"][0];
    process["caveats"].as_array().is_some_and(Vec::is_empty)
        && process["threads"].as_array().is_some_and(|threads| threads.len() > 100)
        && main["python"].to_string().contains("train_step")
        && main["native"].to_string().contains("torch::autograd::Engine::execute")
}

//! What the agent adds to the system calls of a process that uses no GPU.

use anyhow::Result;
use rustix::process::Signal;
use sim::Caller;

use super::{Bench, Figure};

const CALLS: u32 = 100_000;

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let mut bystander = Caller::with_library("libc.so.6".as_ref())?;
    let mut best_ns = || {
        (0..rounds).try_fold(f64::MAX, |best, _| {
            let total: f64 = bystander.ask(&format!("time {CALLS} getppid"))?.parse()?;
            anyhow::Ok(best.min(total / f64::from(CALLS)))
        })
    };
    let mut figures = vec![Figure::new("getppid with no agent, ns", best_ns()?, None)];
    let library = bench.copy_of_libcuda("unused")?;
    for (name, mode) in [
        ("getppid with --ioctls off, ns", "off"),
        ("getppid with --ioctls tracepoint, ns", "tracepoint"),
    ] {
        let mut agent = bench.start_agent(mode, &[&library], &["--ioctls", mode])?;
        agent
            .await_sum("warpwatch_probes_info ioctls=tracepoint", (mode != "off").then_some(1.0))?;
        figures.push(Figure::new(name, best_ns()?, None));
        agent.process.signal(Signal::TERM)?;
        agent.process.wait()?;
    }
    Ok(figures)
}

//! What the agent adds to the system calls of a process that uses no GPU.

use anyhow::Result;
use rustix::process::Signal;
use sim::Caller;

use super::figure::Figure;
use super::fixture::Bench;

const CALLS: u32 = 100_000;
/// Tracepoints are host-wide, so the modes cannot run side by side. They take turns instead.
const TURNS: u32 = 8;
/// The ratio by which two runs with no agent can differ.
const NOISE: f64 = 1.03;

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let mut bystander = Caller::with_library("libc.so.6".as_ref())?;
    let library = bench.copy_of_libcuda("unused")?;
    let mut modes = [
        (None, "getppid with no agent, ns"),
        (Some("off"), "getppid with --ioctls off, ns"),
        (Some("tracepoint"), "getppid with --ioctls tracepoint, ns"),
    ]
    .map(|(mode, name)| (mode, Figure::new(name, f64::MAX, None)));
    for _ in 0..TURNS {
        for (mode, figure) in &mut modes {
            let agent = mode.map(|mode| bench.start_agent(mode, &[&library], &["--ioctls", mode]));
            let agent = agent.transpose()?;
            if let Some(agent) = &agent {
                let attached = (*mode == Some("tracepoint")).then_some(1.0);
                agent.await_sum("warpwatch_probes_info ioctls=tracepoint", attached)?;
            }
            for _ in 0..rounds.div_ceil(TURNS) {
                let total: f64 = bystander.ask(&format!("time {CALLS} getppid"))?.parse()?;
                figure.value = figure.value.min(total / f64::from(CALLS));
            }
            if let Some(mut agent) = agent {
                agent.process.signal(Signal::TERM)?;
                agent.process.wait()?;
            }
        }
    }
    let [alone, off, tracepoint] = modes.map(|(_, figure)| figure);
    let change =
        Figure::new("getppid with --ioctls off, against no agent", off.value / alone.value, NOISE);
    Ok(vec![alone, off, change, tracepoint])
}

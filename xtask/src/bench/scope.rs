//! What `--exclude` leaves of the cost for a process that it names, and what it adds for the others.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result};
use sim::{Agent, Caller};

use super::case::WARM_UP_CALLS;
use super::figure::Figure;
use super::fixture::Bench;

const CALLS: u32 = 10_000;
const LEFT_OUT: &str = "left-out";
const TARGET_NS: f64 = 20.0;

/// Starts a caller whose comm is [`LEFT_OUT`] from its first instruction.
fn start_left_out(bench: &Bench, library: &Path) -> Result<Caller> {
    let program = bench.folder.path().join(LEFT_OUT);
    std::os::unix::fs::symlink(sim::caller(), &program)?;
    let mut caller = Caller::spawn(&mut Command::new(program))?;
    caller.open(library)?;
    Ok(caller)
}

fn calls_of(caller: &Caller) -> String {
    format!("gpu_process_calls_total pid={}", caller.pid())
}

/// Starts a caller, and waits until it is traced: its probes may come after its first calls.
fn start_traced(agent: &Agent, library: &Path) -> Result<Caller> {
    let mut caller = Caller::with_library(library)?;
    sim::eventually(|| {
        caller.ask(&format!("call 1 {}", Caller::LAUNCH))?;
        agent.scrape()?.sum(&calls_of(&caller)).context("a process is not traced")
    })?;
    Ok(caller)
}

/// The nanoseconds that a call takes longer than with no agent.
struct Added {
    left_out: f64,
    traced: f64,
}

struct Processes {
    agent: Agent,
    /// This one has a copy of the library of its own, which the agent does not know.
    unprobed: Caller,
    left_out: Caller,
    /// The first of these is timed.
    traced: Vec<Caller>,
}

impl Processes {
    fn measure(&mut self, call: &str, rounds: u32) -> Result<Added> {
        let traced_calls = calls_of(&self.traced[0]);
        let before = self.agent.scrape()?.sum(&traced_calls).unwrap_or_default();
        let mut best = [f64::MAX; 3];
        for _ in 0..rounds {
            let callers = [&mut self.unprobed, &mut self.left_out, &mut self.traced[0]];
            for (caller, best) in callers.into_iter().zip(&mut best) {
                caller.ask(&format!("call {WARM_UP_CALLS} {call}"))?;
                let ns: f64 = caller.ask(&format!("time {CALLS} {call}"))?.parse()?;
                *best = best.min(ns / f64::from(CALLS));
            }
            // This request lets the agent catch up, so that the probes do not spill.
            self.agent.text("/api/v1/health")?;
        }
        let calls = before + f64::from(rounds * (WARM_UP_CALLS + CALLS));
        self.agent.await_sum(&traced_calls, calls)?;
        let [unprobed, left_out, traced] = best;
        Ok(Added { left_out: left_out - unprobed, traced: traced - unprobed })
    }
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let library = bench.copy_of_libcuda("scope")?;
    let options = ["--exclude", &format!("comm={LEFT_OUT}"), "--ioctls", "off"];
    let agent = bench.start_agent("scope", &[&library], &options)?;
    let mut processes = Processes {
        unprobed: Caller::with_library(&bench.copy_of_libcuda("scope/unprobed")?)?,
        left_out: start_left_out(bench, &library)?,
        traced: vec![start_traced(&agent, &library)?],
        agent,
    };
    let mut figures = Vec::new();
    for (name, call) in [
        ("launch", Caller::LAUNCH),
        ("copy", "cuMemcpyHtoDAsync_v2 0xf00 0xf00 4096 0"),
        ("wait", "cuStreamSynchronize 0"),
    ] {
        let added = processes.measure(call, rounds)?;
        let name = format!("added to a {name} of a process that is left out, ns");
        figures.push(Figure::new(name, added.left_out, TARGET_NS));
    }
    for count in [1, 8, 64] {
        while processes.traced.len() < count {
            processes.traced.push(start_traced(&processes.agent, &library)?);
        }
        let added = processes.measure(Caller::LAUNCH, rounds)?;
        for (whose, ns) in [("a traced", added.traced), ("the left-out", added.left_out)] {
            let name = format!("with {count} traced, added to a launch of {whose} process, ns");
            figures.push(Figure::new(name, ns, None));
        }
    }
    let counted = processes.agent.scrape()?.sum(&calls_of(&processes.left_out));
    let name = "calls counted for the process that is left out";
    figures.push(Figure::new(name, counted.unwrap_or_default(), 0.0));
    Ok(figures)
}

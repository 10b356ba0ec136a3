//! One tracer under measurement, on its own copy of the library, with the process that it traces.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use sim::{Agent, Caller, Process};

use super::bpftrace::Bpftrace;
use super::empty_probe;
use super::fixture::Bench;
use super::probe_sites::Export;

/// The launches before each timing. They make the thread hot, as a job's is, after its idle wait
/// for the other cases.
pub const WARM_UP_CALLS: u32 = 1000;

enum Tracer {
    None,
    Empty(#[expect(dead_code, reason = "its probes last as long as it does")] Process),
    Bpftrace(Bpftrace),
    Warpwatch(Agent),
}

/// The probes that the floor has on one function.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Probes {
    Entry,
    EntryAndExit,
}

pub struct Case {
    pub name: String,
    pub caller: Caller,
    library: PathBuf,
    tracer: Tracer,
}

/// Starts cases on copies of one driver.
pub struct Cases<'a> {
    pub bench: &'a Bench<'a>,
    pub driver: &'a Path,
    /// This keeps the copies apart from those of other parts.
    pub folder: &'a str,
}

impl Cases<'_> {
    fn start(&self, name: &str, attach: impl FnOnce(&Path) -> Result<Tracer>) -> Result<Case> {
        let folder = name.replace(|character: char| !character.is_alphanumeric(), "-");
        let library = self.bench.copy(self.driver, &format!("{}/{folder}", self.folder))?;
        let tracer = attach(&library).with_context(|| format!("cannot start {name}"))?;
        Ok(Case { name: name.to_owned(), caller: Caller::with_library(&library)?, library, tracer })
    }

    pub fn untraced(&self) -> Result<Case> {
        self.start("no probe", |_| Ok(Tracer::None))
    }

    pub fn bpftrace(&self, name: &str, script: &str) -> Result<Case> {
        self.start(name, |library| Ok(Tracer::Bpftrace(Bpftrace::start(script, library)?)))
    }

    pub fn warpwatch(&self, options: &[&str]) -> Result<Case> {
        // The ioctl tracepoints are host-wide, so one agent that uses them slows every case alike.
        let (name, ioctls) = match options {
            [] => ("warpwatch, defaults".to_owned(), "auto"),
            _ => (format!("warpwatch {}", options.join(" ")), "off"),
        };
        let options = [options, &["--ioctls", ioctls]].concat();
        self.start(&name, |library| {
            Ok(Tracer::Warpwatch(self.bench.start_agent(&name, &[library], &options)?))
        })
    }

    /// Empty probes on the instructions that an agent uses, with its kind of link.
    pub fn floor_of(&self, traced: &Case, functions: &[(&str, Probes)]) -> Result<Case> {
        let page = traced.agent().context("the case has no agent")?.scrape()?;
        let info = page.select("warpwatch_probes_info");
        let links = info.first().context("the agent has no probes")?.label("links");
        let mut offsets = Vec::new();
        for (name, probes) in functions {
            let export = Export::read(&traced.library, name)?;
            offsets.push(sim::eventually(|| export.entry_in(traced.caller.pid()))?);
            if *probes == Probes::EntryAndExit {
                offsets.push(export.exit()?);
            }
        }
        let floor = self.start(&format!("empty probes, as {}", traced.name), |library| {
            Ok(Tracer::Empty(empty_probe::attach(links, library, &offsets)?))
        })?;
        // An empty probe counts nothing, so its breakpoints are the proof that it is there.
        let mut planted = Vec::new();
        for (name, _) in functions {
            planted.extend(Export::read(&floor.library, name)?.breakpoints_in(floor.caller.pid())?);
        }
        ensure!(planted == offsets, "the empty probes are at {planted:?}, not {offsets:?}");
        Ok(floor)
    }
}

impl Case {
    pub fn agent(&self) -> Option<&Agent> {
        match &self.tracer {
            Tracer::Warpwatch(agent) => Some(agent),
            _ => None,
        }
    }

    /// Obeys a command that answers with a CPU time in nanoseconds.
    pub fn time(&mut self, command: &str) -> Result<f64> {
        let ns = self.caller.ask(command)?.parse()?;
        // This request lets the agent catch up. With every core busy it would fall behind, and the
        // probes would spill, which has a different cost.
        if let Some(agent) = self.agent() {
            agent.text("/api/v1/health")?;
        }
        Ok(ns)
    }

    /// Checks that the tracer saw every call, because one that missed calls would look cheap.
    pub fn check(self, calls: f64, launches: f64) -> Result<()> {
        match self.tracer {
            Tracer::None | Tracer::Empty(_) => {}
            Tracer::Bpftrace(bpftrace) => {
                ensure!(bpftrace.calls_counted()? == launches, "{} missed calls", self.name)
            }
            Tracer::Warpwatch(agent) => {
                let page = agent.await_sums(&[
                    ("gpu_process_calls_total", Some(calls)),
                    ("gpu_process_kernel_launches_total", Some(launches)),
                ])?;
                page.expect("warpwatch_events_spilled_total", 0.0)?;
                let estimate =
                    page.sum("gpu_process_probe_overhead_seconds_total").unwrap_or(f64::NAN);
                println!("{} estimates {:.0} ns a call", self.name, estimate / calls * 1e9);
            }
        }
        Ok(())
    }
}

/// Times the cases in turn, so that noise affects all alike. Returns how much each one's best round
/// took longer than that of the first, which has no probes.
pub fn added_ns<const N: usize>(
    cases: &mut [Case; N],
    rounds: u32,
    time_round: impl Fn(&mut Case) -> Result<f64>,
) -> Result<[f64; N]> {
    let mut best = [f64::MAX; N];
    for _ in 0..rounds {
        for (case, best) in cases.iter_mut().zip(&mut best) {
            *best = best.min(time_round(case)?);
        }
    }
    Ok(best.map(|ns| ns - best[0]))
}

//! The time that warpwatch adds to the calls of real jobs, replayed from their PyTorch traces.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use sim::Caller;

use super::case::{Cases, Probes, WARM_UP_CALLS, added_ns};
use super::figure::Figure;
use super::fixture::Bench;
use super::trace_calls::{self, DriverCall};
use crate::test::TRACES_VARIABLE;

const TARGET: Option<f64> = Some(1.25);
/// No trace has every kind of call. The first two are of training, and the third has
/// `cuLaunchKernelEx`. The last has event records and allocations, but it is mostly a job's start,
/// so it has no target.
const TRACES: [(&str, Option<f64>); 4] =
    [("overlap", TARGET), ("mostly-idle", TARGET), ("qwen-h100", TARGET), ("alexnet", None)];
/// A trace is repeated until a round has this many calls.
const FEWEST_CALLS: usize = 9000;

fn read_trace(folder: &Path, name: &str) -> Result<Vec<DriverCall>> {
    let path = folder.join(format!("torch-{name}.json.gz"));
    let calls =
        trace_calls::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
    ensure!(!calls.is_empty(), "{} has no calls", path.display());
    Ok(calls)
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let Some(folder) = std::env::var_os(TRACES_VARIABLE) else {
        println!(
            "\nSKIPPED: the mix of calls needs PyTorch traces, and {TRACES_VARIABLE} is not set"
        );
        return Ok(Vec::new());
    };
    let traces = TRACES.iter().map(|(name, _)| read_trace(folder.as_ref(), name));
    let traces = traces.collect::<Result<Vec<_>>>()?;
    let probed: BTreeSet<_> =
        traces.iter().flatten().map(|call| (call.function, call.probes)).collect();
    let probed = Vec::from_iter(probed);

    let start = Cases { bench, driver: bench.libcuda, folder: "mix" };
    let (defaults, classic) = (start.warpwatch(&[])?, start.warpwatch(&["--links", "classic"])?);
    let mut cases = [
        start.untraced()?,
        start.floor_of(&defaults, &probed)?,
        start.floor_of(&classic, &probed)?,
        defaults,
        classic,
    ];
    cases.iter_mut().try_for_each(|case| trace_calls::map_handles(&mut case.caller))?;
    let (mut figures, mut calls_made, mut launches_made) = (Vec::new(), 0, 0);
    for ((name, target), calls) in TRACES.into_iter().zip(&traces) {
        let script = bench.folder.path().join("mix/script");
        let lines = calls.iter().map(|call| format!("{} {}\n", call.function, call.arguments));
        std::fs::write(&script, lines.collect::<String>())?;
        for case in &mut cases {
            case.caller.ask(&format!("script {}", script.display()))?;
        }
        let repeats = FEWEST_CALLS.div_ceil(calls.len());
        let added = added_ns(&mut cases, rounds, |case| {
            case.caller.ask(&format!("call {WARM_UP_CALLS} {}", Caller::LAUNCH))?;
            Ok(case.time(&format!("time-script {repeats}"))? / (repeats * calls.len()) as f64)
        })?;
        let launches = calls.iter().filter(|call| call.is_launch()).count();
        let in_all_rounds = |count| rounds as usize * (WARM_UP_CALLS as usize + repeats * count);
        calls_made += in_all_rounds(calls.len());
        launches_made += in_all_rounds(launches);

        let exits = calls.iter().filter(|call| call.probes == Probes::EntryAndExit).count();
        println!(
            "\n{name}: ns added to each of {} calls, with {launches} launches and {exits} probed exits",
            calls.len()
        );
        for (case, ns) in cases.iter().zip(added).skip(1) {
            println!("{:<56} {ns:>9.0}", case.name);
        }
        let [_, floor, classic_floor, defaults, classic] = added;
        let name = format!("the calls of {name} against empty probes");
        figures.push(Figure::new(&name, defaults / floor, target));
        figures.push(Figure::new(name + ", classic links", classic / classic_floor, None));
    }
    cases.into_iter().try_for_each(|case| case.check(calls_made as f64, launches_made as f64))?;
    Ok(figures)
}

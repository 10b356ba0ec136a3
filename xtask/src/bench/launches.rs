//! The time that each tracer adds to one `cuLaunchKernel`.

use std::path::Path;

use anyhow::Result;
use sim::Caller;

use super::bpftrace::{COUNT, COUNT_WITH_RESULTS};
use super::case::{Case, Cases, Probes, WARM_UP_CALLS, added_ns};
use super::figure::Figure;
use super::fixture::Bench;

const CALLS: u32 = 10_000;
const PROBED: [(&str, Probes); 1] = [("cuLaunchKernel", Probes::Entry)];

/// What warpwatch adds, as a multiple of what another tracer does.
struct Ratios {
    to_floor: f64,
    to_bpftrace: f64,
    with_results_to_bpftrace: f64,
    classic_to_floor: f64,
}

/// The ratios with one thread, and with two.
fn measure(bench: &Bench, version: &str, driver: &Path, rounds: u32) -> Result<[Ratios; 2]> {
    let start = Cases { bench, driver, folder: version };
    let (defaults, classic) = (start.warpwatch(&[])?, start.warpwatch(&["--links", "classic"])?);
    let mut cases = [
        start.untraced()?,
        start.floor_of(&defaults, &PROBED)?,
        start.floor_of(&classic, &PROBED)?,
        defaults,
        classic,
        start.warpwatch(&["--results", "off"])?,
        start.warpwatch(&["--results", "all"])?,
        start.bpftrace("bpftrace, counting", COUNT)?,
        start.bpftrace("bpftrace, with results", COUNT_WITH_RESULTS)?,
    ];
    for case in &mut cases {
        case.caller.ask("cycle 100 256")?;
    }
    let mut launches = 0.0;
    let mut in_threads = |threads: u32, command: &str| {
        launches += f64::from(rounds * threads * (WARM_UP_CALLS + CALLS));
        added_ns(&mut cases, rounds, |case: &mut Case| {
            case.caller.ask(&format!("{command} {WARM_UP_CALLS} {}", Caller::LAUNCH))?;
            let ns = case.time(&format!("{command} {CALLS} {}", Caller::LAUNCH))?;
            Ok(ns / f64::from(threads * CALLS))
        })
    };
    let (one, two) = (in_threads(1, "time")?, in_threads(2, "time-in-two")?);

    println!(
        "\nlibcuda {version}: ns added to cuLaunchKernel, best of {rounds} rounds of {CALLS} calls"
    );
    println!("{:<56} {:>9} {:>9}", "", "1 thread", "2 threads");
    for (index, case) in cases.iter().enumerate().skip(1) {
        println!("{:<56} {:>9.0} {:>9.0}", case.name, one[index], two[index]);
    }
    cases.into_iter().try_for_each(|case| case.check(launches, launches))?;
    Ok([one, two].map(|added| {
        let [_, floor, classic_floor, defaults, classic, _, all, counting, with_results] = added;
        Ratios {
            to_floor: defaults / floor,
            to_bpftrace: defaults / counting,
            with_results_to_bpftrace: all / with_results,
            classic_to_floor: classic / classic_floor,
        }
    }))
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let [one, two] = measure(bench, "595", bench.libcuda, rounds)?;
    let [older, _] = measure(bench, "575", bench.older_libcuda, rounds)?;
    let mut figures = Vec::new();
    for (setting, ratios, [to_floor, to_bpftrace, with_results]) in [
        ("", one, [Some(1.20), Some(0.28), Some(0.40)]),
        (", 2 threads", two, [None; 3]),
        (", driver 575", older, [None, Some(0.95), None]),
    ] {
        for (name, ratio, target) in [
            ("hot launch against the empty probe", ratios.to_floor, to_floor),
            ("hot launch against bpftrace counting", ratios.to_bpftrace, to_bpftrace),
            (
                "all results against bpftrace with results",
                ratios.with_results_to_bpftrace,
                with_results,
            ),
            ("hot launch against the empty probe, classic links", ratios.classic_to_floor, None),
        ] {
            figures.push(Figure::new(format!("{name}{setting}"), ratio, target));
        }
    }
    Ok(figures)
}

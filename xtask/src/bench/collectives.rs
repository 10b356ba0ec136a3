//! The time that warpwatch adds to one `ncclAllReduce` of NVIDIA's real NCCL, beside that for a launch.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use sim::Caller;

use super::case::WARM_UP_CALLS;
use super::empty_probe;
use super::figure::Figure;
use super::fixture::Bench;
use super::probe_sites::Export;

const FUNCTIONS: [&str; 2] = ["cuLaunchKernel", "ncclAllReduce"];
const CALLS: u32 = 10_000;
const MAGIC: u64 = 0x0280_0280_0280_0280;
/// This is more than any release's struct takes before the identity.
const COMMUNICATOR_BYTES: u64 = 8 << 20;
/// As a hash this is not 0, and as a rank and a size it is rank 1 of 8.
const IDENTITY_WORD: u64 = 8 << 32 | 1;

/// A process, and the call that it repeats.
struct Loop {
    caller: Caller,
    call: String,
}

impl Loop {
    fn of_launches(libcuda: &Path) -> Result<Self> {
        Ok(Self { caller: Caller::with_library(libcuda)?, call: Caller::LAUNCH.to_owned() })
    }

    /// Without a GPU there is no communicator. This one has an identity at every offset, and NCCL
    /// refuses it at once for the lack of its closing magic number.
    fn of_collectives(libnccl: &Path) -> Result<Self> {
        let mut caller = Caller::with_library(libnccl)?;
        let address = caller.get(&format!("posix_memalign out 8 {COMMUNICATOR_BYTES}"))?;
        caller.ask(&format!("call 1 memcpy {address} [{IDENTITY_WORD}] 8"))?;
        for filled in (3..COMMUNICATOR_BYTES.ilog2()).map(|power| 1 << power) {
            caller.ask(&format!("call 1 memcpy {} {address} {filled}", address + filled))?;
        }
        caller.ask(&format!("call 1 memcpy {address} [{MAGIC}] 8"))?;
        Ok(Self { caller, call: format!("ncclAllReduce 0 0 1024 7 0 {address} 0") })
    }

    fn ns_per_call(&mut self) -> Result<f64> {
        self.caller.ask(&format!("time {WARM_UP_CALLS} {}", self.call))?;
        let ns: f64 = self.caller.ask(&format!("time {CALLS} {}", self.call))?.parse()?;
        Ok(ns / f64::from(CALLS))
    }
}

/// Copies of libcuda and NCCL, since each tracer needs its own.
fn copy_both(bench: &Bench, folder: &str) -> Result<[PathBuf; 2]> {
    let libcuda = bench.copy_of_libcuda(folder)?;
    let libnccl = libcuda.with_file_name("libnccl.so.2");
    std::fs::copy(bench.libnccl, &libnccl)?;
    Ok([libcuda, libnccl])
}

pub fn run(bench: &Bench, rounds: u32) -> Result<Vec<Figure>> {
    let (traced, floor) =
        (copy_both(bench, "collectives")?, copy_both(bench, "collectives-floor")?);
    let options = ["--libnccl", &traced[1].to_string_lossy(), "--ioctls", "off"];
    let agent = bench.start_agent("collectives", &[&traced[0]], &options)?;
    let mut loops = Vec::new();
    for [libcuda, libnccl] in [&traced, &floor, &copy_both(bench, "collectives-bare")?] {
        loops.extend([Loop::of_launches(libcuda)?, Loop::of_collectives(libnccl)?]);
    }
    let page = agent.scrape()?;
    let links = page.select("warpwatch_probes_info").first().context("no probes")?.label("links");
    let mut empty_probes = Vec::new();
    for (index, function) in FUNCTIONS.into_iter().enumerate() {
        let entry = Export::read(&traced[index], function)?.entry_in(loops[index].caller.pid())?;
        empty_probes.push(empty_probe::attach(links, &floor[index], &[entry])?);
    }

    let mut best = [[f64::MAX; 2]; 3];
    for _ in 0..rounds {
        for (one, best) in loops.iter_mut().zip(best.as_flattened_mut()) {
            *best = best.min(one.ns_per_call()?);
            // This lets the agent catch up, since a call that spills has a different cost.
            agent.text("/api/v1/health")?;
        }
    }
    let calls = Some(f64::from(rounds * (WARM_UP_CALLS + CALLS)));
    agent.await_sums(&[
        ("gpu_process_kernel_launches_total", calls),
        ("gpu_process_collectives_total rank=1", calls),
        ("warpwatch_events_spilled_total", Some(0.0)),
    ])?;

    let [traced, floor, bare] = best;
    let [added, floor] = [traced, floor].map(|ns| [ns[0] - bare[0], ns[1] - bare[1]]);
    println!("\nns added to a hot call, best of {rounds} rounds of {CALLS} calls");
    println!("{:<36} {:>9} {:>9} {:>9}", "", "the call", "the floor", "warpwatch");
    for (index, function) in FUNCTIONS.into_iter().enumerate() {
        println!("{function:<36} {:>9.0} {:>9.0} {:>9.0}", bare[index], floor[index], added[index]);
    }
    Ok(vec![
        Figure::new("hot collective against a hot launch", added[1] / added[0], 1.0),
        Figure::new("the same with empty probes", floor[1] / floor[0], None),
    ])
}

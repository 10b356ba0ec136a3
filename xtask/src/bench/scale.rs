//! What a scrape costs with many processes, workloads and kernels, on the simulated driver.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::{Agent, Caller, Cgroups, Process};

use super::figure::{Figure, MIB};
use super::fixture::Bench;

const PROCESSES: u32 = 512;
const PROCESSES_PER_WORKLOAD: u32 = 8;
const KERNELS_PER_PROCESS: u32 = 10;
/// Each round takes a second. The agent gives kernels their own series gradually, and this is long
/// enough for it to reach its limit.
const ROUNDS: u32 = 5;
const LAUNCHES_PER_ROUND: u32 = 50;
/// The handler that has `signal` ignore a signal.
const SIG_IGN: u32 = 1;

fn start_job(mut job: Caller, number: u32) -> Result<Process> {
    job.call(1, &format!("cuDeviceGetUuid_v2 [0,0] {}", number / PROCESSES_PER_WORKLOAD % 8))?;
    job.use_device(number / PROCESSES_PER_WORKLOAD % 8)?;
    let module = job.get("cuModuleLoadData out 0")?;
    let name =
        |kernel| job.get(&format!("cuModuleGetFunction out {module} \"kernel_{number}_{kernel}"));
    let first = (0..KERNELS_PER_PROCESS).map(name).collect::<Result<Vec<_>>>()?[0];
    for call in [
        "cuMemAlloc_v2 out 4096",
        "cuMemcpyHtoD_v2 1 2 8",
        "cuMemcpyDtoH_v2 1 2 8",
        "cuCtxSynchronize",
    ] {
        job.call(1, call)?;
    }
    // Its pipes are closed to save descriptors, so its next answer would kill it with SIGPIPE.
    job.call(1, &format!("signal {} {SIG_IGN}", Signal::PIPE.as_raw()))?;
    job.ask(&format!("cycle {KERNELS_PER_PROCESS} 256"))?;
    job.tell(&format!(
        "pace {ROUNDS} 1000000000 {LAUNCHES_PER_ROUND} cuLaunchKernel {first} 1 1 1 32 1 1"
    ))?;
    job.tell("call 1 pause")?;
    Ok(job.process)
}

/// Scrapes several times, and returns the best time and the agent's peak memory.
fn scrape(agent: &Agent) -> Result<(Duration, u64)> {
    std::thread::scope(|threads| {
        let scrapes = threads.spawn(|| {
            (0..7).try_fold(Duration::MAX, |best, _| {
                let began = Instant::now();
                agent.text("/metrics").map(|_| best.min(began.elapsed()))
            })
        });
        let mut most = 0;
        while !scrapes.is_finished() {
            most = most.max(agent.process.anonymous_bytes()?);
            std::thread::sleep(Duration::from_millis(2));
        }
        Ok((scrapes.join().map_err(|_| anyhow::anyhow!("a scrape panicked"))??, most))
    })
}

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let library = bench.copy(&sim::libcuda(), "scale")?;
    let cgroups = Cgroups::of_our_own(bench.folder.path().join("cgroups"))?;
    let agent = bench.start_agent("scale", &[&library], &[])?;
    let (mut jobs, mut figures, mut first) = (Vec::new(), Vec::new(), None);
    for times in [1, 10, 15] {
        for number in jobs.len() as u32..times * PROCESSES {
            let unit = format!("job-{}.service", number / PROCESSES_PER_WORKLOAD);
            jobs.push(start_job(cgroups.put(&unit, Caller::with_library(&library)?)?, number)?);
        }
        std::thread::sleep(Duration::from_secs(ROUNDS.into()));
        let made = f64::from(times * PROCESSES * ROUNDS * LAUNCHES_PER_ROUND);
        let page = agent.await_sum("gpu_kernel_launches_total", made)?;
        ensure!(page.sum("warpwatch_events_lost_total") == Some(0.0), "events were lost");
        let (time, bytes) = scrape(&agent)?;
        for job in &mut jobs {
            ensure!(job.0.try_wait()?.is_none(), "a job has ended too early");
        }
        let (milliseconds, mebibytes) = (time.as_secs_f64() * 1e3, bytes as f64 / MIB);
        let (first_time, first_memory) = *first.get_or_insert((milliseconds, mebibytes));
        let linear = [first_time, first_memory].map(|first| first * f64::from(times));
        let limits = if times == 1 { [100.0, 64.0] } else { linear };
        let of = |what| format!("{} processes: {what}", times * PROCESSES);
        figures.extend([
            Figure::new(of("series"), page.samples.len() as f64, None),
            Figure::new(of("scrape, ms"), milliseconds, limits[0]),
            Figure::new(of("most anonymous memory, MiB"), mebibytes, limits[1]),
        ]);
    }
    Ok(figures)
}

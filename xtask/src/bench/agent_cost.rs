//! What the agent itself uses, and how fast it finds a library and stops.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::{Agent, Caller, Process};

use super::figure::{Figure, MIB};
use super::fixture::Bench;

const EVENTS: u32 = 3_000_000;
const KERNELS: u32 = 100;
/// The agent keeps its ioctl tracepoints for 10 s after the last GPU work, and is idle only then.
const TIME_TO_IDLE: Duration = Duration::from_secs(12);
const IDLE_TIME: Duration = Duration::from_secs(30);
const OTHER_TASKS: usize = 5000;
const SHORT_PROCESSES_A_SECOND: u32 = 100;

fn cost_per_event(agent: &Agent, caller: &mut Caller, first_handle: u64) -> Result<f64> {
    caller.ask(&format!("cycle {KERNELS} 256"))?;
    let before = agent.process.cpu_time()?;
    caller.ask(&format!("call {EVENTS} cuLaunchKernel {first_handle} 1 1 1 32 1 1"))?;
    let page = agent.await_sum("gpu_process_kernel_launches_total", f64::from(EVENTS))?;
    let busy = agent.process.cpu_time()? - before;
    // A spilled call costs the agent nothing.
    let spilled = page.sum("warpwatch_events_spilled_total").unwrap_or(0.0);
    ensure!(spilled < f64::from(EVENTS / 100), "{spilled} calls spilled");
    Ok(busy.as_nanos() as f64 / (f64::from(EVENTS) - spilled))
}

/// The cost for an event whose kernel has a name. This uses the simulator, because the real driver
/// looks up no kernel without a GPU.
fn with_named_kernels(bench: &Bench) -> Result<f64> {
    let library = bench.folder.path().join("simulated.so");
    std::fs::copy(sim::libcuda(), &library)?;
    let agent = bench.start_agent("named", &[&library], &[])?;
    let mut caller = Caller::with_library(&library)?;
    caller.use_device(0)?;
    let module = caller.get("cuModuleLoadData out 0")?;
    let handles =
        (0..KERNELS).map(|n| caller.get(&format!("cuModuleGetFunction out {module} \"k{n}")));
    let first = handles.collect::<Result<Vec<_>>>()?[0];
    let cost = cost_per_event(&agent, &mut caller, first)?;
    let page = agent.scrape()?;
    let spilled = page.sum("warpwatch_events_spilled_total").filter(|calls| *calls > 0.0);
    page.expect("gpu_kernel_launches_total kernel=unknown", spilled)?;
    Ok(cost)
}

/// A host's health checks and scripts start processes all the time, and none of them uses a GPU.
fn start_short_processes() -> Result<()> {
    let began = Instant::now();
    for number in 1..=IDLE_TIME.as_secs() as u32 * SHORT_PROCESSES_A_SECOND {
        std::process::Command::new("true").status()?;
        let next_at = Duration::from_secs(1) * number / SHORT_PROCESSES_A_SECOND;
        std::thread::sleep(next_at.saturating_sub(began.elapsed()));
    }
    Ok(())
}

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let host_library = bench.copy_of_libcuda("host/usr/lib64")?;
    let sleeper = |_| Process::spawn(std::process::Command::new("sleep").arg("600"));
    let _others = (0..OTHER_TASKS).map(sleeper).collect::<Result<Vec<_>>>()?;
    let mut agent = bench.start_agent("defaults", &[], &[])?;
    let share_of_a_core = |work: &mut dyn FnMut() -> Result<()>| {
        let (began, before) = (Instant::now(), agent.process.cpu_time()?);
        work()?;
        anyhow::Ok(100.0 * (agent.process.cpu_time()? - before).div_duration_f64(began.elapsed()))
    };

    // The agent reads each of the other tasks when it starts, and that is no cost of an event.
    std::thread::sleep(TIME_TO_IDLE);
    let start_up = agent.process.cpu_time()?;

    let mut caller = Caller::with_library(&host_library)?;
    let per_event = cost_per_event(&agent, &mut caller, 0xf00)?;
    let paced = format!("pace 10000 1000000 200 {}", Caller::LAUNCH);
    let busy = share_of_a_core(&mut || caller.ask(&paced).map(drop))?;
    caller.finish()?;

    std::thread::sleep(TIME_TO_IDLE);
    let idle = share_of_a_core(&mut || {
        std::thread::sleep(IDLE_TIME);
        Ok(())
    })?;
    let with_forks = share_of_a_core(&mut start_short_processes)?;
    let memory = agent.process.anonymous_bytes()?;
    let maps = agent.scrape()?.sum("warpwatch_probe_map_bytes").unwrap_or(f64::NAN);

    let (mut users, mut slowest_find) = (Vec::new(), Duration::ZERO);
    for (folder, attached) in [("container1", 2.0), ("container2", 3.0)] {
        let library = bench.copy_of_libcuda(folder)?;
        let began = Instant::now();
        users.push(Caller::with_library(&library)?);
        agent.await_sum("warpwatch_libraries_attached", attached)?;
        slowest_find = slowest_find.max(began.elapsed());
    }

    let has_multi_links = agent.scrape()?.sum("warpwatch_probes_info links=multi").is_some();
    let began = Instant::now();
    agent.process.signal(Signal::TERM)?;
    ensure!(agent.process.wait()?.success(), "the agent failed:\n{}", agent.log());
    let stopping = began.elapsed();

    Ok(vec![
        Figure::new("agent CPU per event, ns", per_event, 100.0),
        Figure::new(
            "the same with 100 named kernels (simulator), ns",
            with_named_kernels(bench)?,
            100.0,
        ),
        Figure::new("at 200,000 launches a second, % of a core", busy, 2.0),
        Figure::new("idle agent among 5,000 tasks, % of a core", idle, 0.05),
        Figure::new("the same while 100 processes start a second, % of a core", with_forks, None),
        Figure::new("starting among those tasks, s of CPU", start_up.as_secs_f64(), None),
        Figure::new("the probes' maps, MiB of kernel memory", maps / MIB, None),
        Figure::new("idle agent, anonymous memory, MiB", memory as f64 / MIB, 16.0),
        Figure::new("from dlopen of a new copy to attached, s", slowest_find.as_secs_f64(), 2.0),
        Figure::new(
            "from SIGTERM to exit with 3 copies attached, s",
            stopping.as_secs_f64(),
            has_multi_links.then_some(2.0),
        ),
    ])
}

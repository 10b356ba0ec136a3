//! `cargo xtask demo`: the real agent and real probes, on a simulated driver, GPUs and jobs.

mod node;
mod scenario;
mod tenant;
mod tour;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use sim::Process;
use tokio::signal::unix::{Signal, SignalKind, signal};
use xshell::Shell;

use self::node::{HOSTNAME, Node};
use self::scenario::Scenario;
use self::tour::Tour;
pub use self::tour::start;
use crate::{build, system};

/// The demo mounts cgroups for its jobs, which the rest of the host must not see.
pub const OWN_MOUNTS: &[&str] = &["unshare", "--mount"];
/// The demo's jobs need Python, and the guides use curl.
pub const PACKAGES: &[&str] = &["python3", "curl"];
const SHELL_POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// Play this scenario, and then open a root shell in which `warpwatch` talks to the demo.
    /// Without one, several jobs run and their figures are printed
    scenario: Option<Scenario>,
    /// Where the agent listens
    #[arg(long, default_value = "127.0.0.1:9477")]
    listen: String,
    /// Stop after this long, and not at Ctrl-C
    #[arg(long, conflicts_with = "scenario")]
    seconds: Option<u64>,
    /// Stop once the Python job's hang has been explained
    #[arg(long, hide = true)]
    until_explained: bool,
    /// The agent to run, once this task has become root
    #[arg(long, hide = true)]
    agent: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let Some(program) = &options.agent else {
        system::install(sh, PACKAGES)?;
        let agent = build::release_agent(sh)?;
        return system::rerun_as_root(sh, OWN_MOUNTS, &["--agent".as_ref(), agent.as_ref()]);
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut stop = StopSignals::catch()?;
        let folder = tempfile::TempDir::with_prefix("demo-")?;
        println!(
            "The agent and its probes are real. The CUDA driver, the GPUs and the jobs are \
             SIMULATED.\n"
        );
        match options.scenario {
            Some(scenario) => {
                open_shell(scenario, program, folder.path(), options, &mut stop).await
            }
            None => show_tour(program, folder.path(), options, &mut stop).await,
        }
    })
}

/// Catching these signals lets the demo end its processes and remove its files.
struct StopSignals([Signal; 3]);

impl StopSignals {
    fn catch() -> Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let [interrupt, terminate, hangup] = kinds.map(signal);
        Ok(Self([interrupt?, terminate?, hangup?]))
    }

    async fn arrive_within(&mut self, time: Duration) -> bool {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            () = tokio::time::sleep(time) => false,
            _ = interrupt.recv() => true,
            _ = terminate.recv() => true,
            _ = hangup.recv() => true,
        }
    }
}

async fn show_tour(
    program: &Path,
    folder: &Path,
    options: &Options,
    stop: &mut StopSignals,
) -> Result<()> {
    let node = start(program, folder, &options.listen)?;
    let (mut tour, began) = (Tour::begin(&node, program)?, Instant::now());
    while options.seconds.is_none_or(|limit| began.elapsed().as_secs() < limit)
        && !(options.until_explained && tour.is_hang_explained)
        && !stop.arrive_within(tour::REFRESH).await
    {
        tour.refresh(&node)?;
    }
    Ok(())
}

async fn open_shell(
    scenario: Scenario,
    program: &Path,
    folder: &Path,
    options: &Options,
    stop: &mut StopSignals,
) -> Result<()> {
    let mut node = Node::start(program, folder, &options.listen, scenario.settings())?;
    println!("The live page is at http://{}/", node.agent.address);
    println!("The agent's log is {}", node.path("agent.log").display());
    println!("Playing the scenario, which takes {}...", scenario.usual_wait());
    let played = scenario.play(&mut node);
    // Ctrl-C also ends the agent and the jobs, which is no error.
    if stop.arrive_within(SHELL_POLL_INTERVAL).await {
        return Ok(());
    }
    played?;
    println!("\nIn this root shell, `warpwatch` talks to the demo. `exit` ends the demo.");
    let mut bash = node.command("bash")?;
    let mut shell = Process::spawn(bash.arg("--norc").env("PS1", "$ ").env("HISTFILE", ""))?;
    while shell.0.try_wait()?.is_none() && !stop.arrive_within(SHELL_POLL_INTERVAL).await {}
    Ok(())
}

/// Runs the demo briefly, and fails unless it names the stalled rank and has every figure of every
/// job.
pub fn check(sh: &Shell, root: &[&str]) -> Result<()> {
    system::install(sh, PACKAGES)?;
    let output = system::command_as(sh, &[root, OWN_MOUNTS].concat(), std::env::current_exe()?)
        .args(["demo", "--seconds=90", "--until-explained", "--listen", "127.0.0.1:0", "--agent"])
        .arg(system::target_dir(sh).join("debug/warpwatch"))
        .read()?;
    let last_rows = output.lines().rev().zip(tour::JOBS.iter().rev());
    let complete_rows =
        last_rows.filter(|(row, (name, _))| row.starts_with(name) && !row.contains(" -"));
    ensure!(complete_rows.count() == tour::JOBS.len(), "the demo is missing figures:\n{output}");
    let answer = format!("wait for rank 2 on {HOSTNAME}, which is in next_batch (train.py:");
    ensure!(output.contains(&answer), "the demo has not explained its hang:\n{output}");
    eprintln!("the demo shows its {} jobs", tour::JOBS.len());
    Ok(())
}

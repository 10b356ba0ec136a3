//! `cargo xtask soak`: the real agent under process churn, kills, restarts and bad HTTP clients, on
//! the simulated driver.

mod churn;
mod clients;
mod host;
mod kills;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context as _, Result};
use xshell::Shell;

use self::host::Host;
use crate::{build, system};

#[derive(clap::Args)]
pub struct Options {
    /// A tenth of the processes and a twentieth of the kills
    #[arg(long)]
    short: bool,
    /// The agent to run, once this task has become root
    #[arg(long, hide = true)]
    agent: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    let Some(program) = &options.agent else {
        let agent = build::release_agent(sh)?;
        return system::rerun_as_root(sh, system::ISOLATED, &["--agent".as_ref(), agent.as_ref()]);
    };
    sim::allow_many_files();
    let (processes, kills) = if options.short { (5_000, 5) } else { (50_000, 100) };
    type Trial<'a> = &'a dyn Fn(&Host) -> Result<String>;
    let trials: [(_, Trial); 5] = [
        ("short processes", &|host| churn::run(host, processes)),
        ("kill -9", &|host| kills::kill_in_mid_call(host, kills)),
        ("restart under load", &kills::restart_under_load),
        ("two agents", &kills::two_agents),
        ("bad clients", &clients::run),
    ];
    for (name, trial) in trials {
        let began = Instant::now();
        let found = trial(&Host::new(program)?).with_context(|| format!("{name} failed"))?;
        println!("{name} ({:.0?}): {found}", began.elapsed());
    }
    Ok(())
}

pub fn run_short(sh: &Shell, root: &[&str], agent: &Path) -> Result<()> {
    let task = system::command_as(sh, &[root, system::ISOLATED].concat(), std::env::current_exe()?);
    Ok(task.args(["soak", "--short", "--agent"]).arg(agent).run()?)
}

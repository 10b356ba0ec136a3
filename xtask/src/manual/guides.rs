//! `cargo xtask guides`: types each guide's commands into the demo's shell, as its reader would.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use xshell::{Shell, cmd};

use super::pages::{self, Page};
use super::transcript::Transcript;
use crate::{demo, system};

/// The shell prints this before each command, and again with the command's exit status.
const SEPARATOR: char = '\u{1e}';
/// Each demo has its own loopback, so that the guides' ports are free.
const OWN_NETWORK: &[&str] = &["--net", "sh", "-c", r#"ip link set lo up && exec "$0" "$@""#];

#[derive(clap::Args)]
pub struct Options {
    /// Check only the pages with this word in their path
    word: Option<String>,
    /// Write the outputs into the pages, and do not compare them
    #[arg(long)]
    update: bool,
    /// The agent to run. The default is a debug build
    #[arg(long)]
    agent: Option<PathBuf>,
}

pub fn run(sh: &Shell, options: &Options) -> Result<()> {
    if options.agent.is_none() {
        cmd!(sh, "cargo build --locked --package warpwatch").run()?;
    }
    run_pages(sh, system::as_root()?, options)
}

/// Checks every guide with the agent that the tests have built.
pub fn check(sh: &Shell, root: &[&str]) -> Result<()> {
    run_pages(sh, root, &Options { word: None, update: false, agent: None })
}

fn run_pages(sh: &Shell, root: &[&str], options: &Options) -> Result<()> {
    system::install(sh, &[demo::PACKAGES, &["iproute2"]].concat())?;
    let agent = options.agent.clone().unwrap_or(system::target_dir(sh).join("debug/warpwatch"));
    let mut guides = pages::read_all()?;
    guides.retain(|page| page.text.contains("```console\n"));
    guides.retain(|page| options.word.as_ref().is_none_or(|word| page.path.contains(word)));
    ensure!(!guides.is_empty(), "no page with commands matches");

    // One guide waits minutes for its scenario, so the others run beside it. They take turns,
    // because an agent would count two demos' jobs of the same id as one.
    let (slow, quick): (Vec<_>, Vec<_>) =
        guides.iter().partition(|page| page.text.contains("cargo xtask demo slower"));
    let failures_of = |pages: Vec<&Page>| -> String {
        let failure_of = |page: &Page| {
            let error = follow(page, root, &agent, options).err()?;
            Some(format!("{}: {error:#}\n", page.path))
        };
        pages.into_iter().filter_map(failure_of).collect()
    };
    let failures = std::thread::scope(|scope| {
        let of_slow = scope.spawn(|| failures_of(slow));
        failures_of(quick) + &of_slow.join().unwrap_or_else(|panic| resume_unwind(panic))
    });
    ensure!(
        failures.is_empty(),
        "{failures}If the new output is right, run `cargo xtask guides --update PAGE`."
    );
    Ok(())
}

fn follow(page: &Page, root: &[&str], agent: &Path, options: &Options) -> Result<()> {
    eprintln!("following {} on the demo", page.path);
    let transcript = Transcript::of(&page.text)?;
    let outputs = type_commands(&transcript, root, agent)?;
    if options.update {
        let path = sim::repository().join(&page.path);
        return Ok(std::fs::write(path, transcript.with_outputs(&outputs))?);
    }
    transcript.check(&outputs)
}

/// Returns each command's output, and fails unless each exits with 0.
fn type_commands(transcript: &Transcript, root: &[&str], agent: &Path) -> Result<Vec<String>> {
    let script = transcript.steps.iter().map(|step| {
        let command = &step.command;
        format!("printf {SEPARATOR}; {{ {command}; }} 2>&1 </dev/null; printf {SEPARATOR}$?\n")
    });
    let (sh, wrapper) = (Shell::new()?, [root, demo::OWN_MOUNTS, OWN_NETWORK].concat());
    let printed = system::command_as(&sh, &wrapper, std::env::current_exe()?)
        .args(["demo", transcript.scenario()?, "--agent"])
        .arg(agent)
        .stdin(script.collect::<String>())
        .read()?;
    let mut parts = printed.split(SEPARATOR).skip(1);
    let outputs = transcript.steps.iter().map(|step| {
        let (output, status) = parts.next().zip(parts.next()).context("the shell ended early")?;
        ensure!(status == "0", "`{}` exited with {status}:\n{output}", step.command);
        Ok(output.to_owned())
    });
    outputs.collect()
}

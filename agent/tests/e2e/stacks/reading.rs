//! Starts the processes whose stacks the tests read, and picks the answers apart.

use std::path::Path;
use std::process::Command;

use anyhow::{Context as _, Result, ensure};
use sim::Caller;
use warpwatch_model::stack::{ProcessStack, StackDocument, ThreadStack};

use crate::rig::{Rig, run};

/// Runs sim/c/parked.c on this libcuda.
pub fn parked(library: &Path) -> Result<Caller> {
    Caller::spawn(Command::new(sim::parked()).arg(library))
}

pub fn stacks(rig: &Rig, selector: &[&str]) -> Result<StackDocument> {
    Ok(serde_json::from_str(&run(rig.client(&["stack", "--json"]).args(selector))?)?)
}

pub fn stack_of(rig: &Rig, pid: u32) -> Result<ProcessStack> {
    let processes = stacks(rig, &["--pid", &pid.to_string()])?.processes;
    processes.into_iter().find(|process| process.pid == pid).context("it is not in the answer")
}

/// Reads the process until `check` accepts it, since its threads may still be on their way.
pub fn await_stack(
    rig: &Rig,
    pid: u32,
    check: impl Fn(&ProcessStack) -> Result<()>,
) -> Result<ProcessStack> {
    sim::eventually(|| {
        let process = stack_of(rig, pid)?;
        check(&process).with_context(|| format!("{:.6000}", format!("{process:?}")))?;
        Ok(process)
    })
}

pub fn thread<'a>(process: &'a ProcessStack, name: &str) -> Result<&'a ThreadStack> {
    let found = process.threads.iter().find(|thread| thread.name == name);
    found.with_context(|| format!("no thread is named {name}"))
}

/// The native functions in files whose names start with `module`.
pub fn functions_in<'a>(thread: &'a ThreadStack, module: &str) -> Vec<&'a str> {
    let frames = thread.native.iter().filter(|frame| frame.module.starts_with(module));
    frames.map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
}

/// Fails unless a caveat with these words names the thread.
pub fn expect_caveat(process: &ProcessStack, thread: &ThreadStack, words: &str) -> Result<()> {
    let tid = thread.tid.to_string();
    let is_said = process
        .caveats
        .iter()
        .any(|caveat| caveat.contains(words) && caveat.split([' ', ',']).any(|word| word == tid));
    ensure!(is_said, "{:?} do not say {words:?} of thread {tid}", process.caveats);
    Ok(())
}

//! The history, through the control socket of a real agent.

mod folders;
mod restarts;
mod stored;

use std::os::unix::process::CommandExt as _;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use serde_json::Value;
use sim::{Agent, Caller};

use crate::rig::{Rig, ask_socket};

/// The answer of one of the history's routes to the agent that has the rig's sockets.
fn ask(rig: &Rig, route: &str, body: &str) -> Result<Value> {
    let (status, answer) =
        ask_socket(&rig.path("run/control.sock"), &format!("POST {route}"), body)?;
    ensure!(status == 200, "{status}: {answer}");
    Ok(serde_json::from_str(&answer)?)
}

/// Waits until the records have these launches, in the order in which they were first stored.
fn await_launches(rig: &Rig, expected: &[u64]) -> Result<Value> {
    sim::eventually(|| {
        let page = ask(rig, "/v1/jobs", "")?;
        let records = page["records"].as_array().unwrap();
        let launches: Vec<_> = records.iter().map(|record| record["launches"].clone()).collect();
        ensure!(launches == expected, "{page:#}");
        Ok(page)
    })
}

/// A process that is a job of its own, and has made this many launches.
fn start_job(library: &Path, launches: u64) -> Result<Caller> {
    let mut job = Caller::spawn(Command::new(sim::caller()).process_group(0))?;
    job.open(library)?;
    job.launch(launches)?;
    Ok(job)
}

fn stop(mut agent: Agent) -> Result<()> {
    agent.process.signal(Signal::TERM)?;
    ensure!(agent.process.wait()?.success(), "{}", agent.log());
    Ok(())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

fn now() -> f64 {
    std::time::UNIX_EPOCH.elapsed().unwrap().as_secs_f64()
}

//! Agents and workloads that come and go in the middle of calls.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::{Agent, Caller, Process};

use super::host::{Host, LAUNCHES};

const BLOCKED: &str = "gpu_process_blocked_seconds";

/// Workloads that never stop calling: one hot, and one whose every call has a return probe.
struct Load(Vec<Caller>);

impl Load {
    fn start(host: &Host) -> Result<Self> {
        let start = |call| {
            let mut caller = host.caller()?;
            caller.tell(&format!("pace {} 2000000 300 {call}", i64::MAX)).map(|()| caller)
        };
        ["cuGraphLaunch 0xe00 0", "cuMemcpyHtoD_v2 1 2 0"]
            .into_iter()
            .map(start)
            .collect::<Result<_>>()
            .map(Self)
    }

    fn check(&mut self) -> Result<()> {
        for Caller { process, .. } in &mut self.0 {
            let before = process.cpu_time()?;
            sim::eventually(|| {
                ensure!(
                    process.0.try_wait()?.is_none() && process.cpu_time()? > before,
                    "a workload has stopped"
                );
                Ok(())
            })?;
        }
        Ok(())
    }
}

fn enter_a_wait(caller: &mut Caller, agent: &Agent, length: Duration) -> Result<()> {
    caller.call(1, &format!("simDelayNextCall {}", length.as_nanos()))?;
    caller.tell("call 1 cuEventSynchronize 0xe1")?;
    sim::eventually(|| {
        let blocked = agent.scrape()?.sum(&format!("{BLOCKED} pid={}", caller.pid()));
        ensure!(blocked > Some(0.0), "the wait does not show");
        Ok(())
    })
}

pub fn kill_in_mid_call(host: &Host, rounds: u64) -> Result<String> {
    let (mut load, mut survivor) = (Load::start(host)?, host.caller()?);
    for round in 0..rounds {
        // This agent is killed at a varying point of loading and attaching its probes.
        let starting = Process::spawn(host.command(&[]).stderr(Stdio::null()))?;
        std::thread::sleep(Duration::from_millis(round * 137 % 700));
        drop(starting);

        let (agent, mut victim) = (host.agent("log", &[])?, host.caller()?);
        enter_a_wait(&mut victim, &agent, Duration::from_secs(600))?;
        victim.process.signal(Signal::KILL)?;
        agent.await_sum(&format!("{BLOCKED} pid={}", victim.pid()), None)?;

        enter_a_wait(&mut survivor, &agent, Duration::from_secs(1))?;
        drop(agent);
        ensure!(survivor.answer()? == "0", "a call in flight went wrong");
        load.check()?;
    }
    Ok(format!("{} agents and {rounds} workloads killed, and no other harmed", 2 * rounds))
}

pub fn restart_under_load(host: &Host) -> Result<String> {
    let (mut load, mut job) = (Load::start(host)?, host.caller()?);
    let mut old = host.agent("old", &[])?;
    job.launch(1000)?;
    old.process.signal(Signal::TERM)?;
    ensure!(old.process.wait()?.success(), "the agent failed:\n{}", old.log());
    let new = host.agent("new", &["--listen", &old.address.to_string()])?;
    job.launch(50_000)?;
    new.await_sum(LAUNCHES, 50_000.0)?;
    load.check()?;
    Ok("the new agent has the port, and counts exactly".to_owned())
}

pub fn two_agents(host: &Host) -> Result<String> {
    let (mut load, mut job) = (Load::start(host)?, host.caller()?);
    let [first, second] = [host.agent("first", &[])?, host.agent("second", &[])?];
    let launch = format!("threads 4 50000 {}", Caller::LAUNCH);
    job.ask(&launch)?;
    [&first, &second]
        .iter()
        .try_for_each(|agent| agent.await_sum(LAUNCHES, 200_000.0).map(drop))?;
    job.tell(&launch)?;
    drop(first);
    job.answer()?;
    second.await_sum(LAUNCHES, 400_000.0)?;
    load.check()?;
    Ok("both count exactly, and so does one while the other is killed".to_owned())
}

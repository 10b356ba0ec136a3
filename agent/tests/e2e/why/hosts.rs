//! The hosts and ranks of these tests. Each host is an agent with its own copies of the libraries,
//! so that it sees only its own ranks.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;
use sim::{Agent, Caller, Gpus, NCCL_FOLDER_VARIABLE, Process, SimulatedCommunicator};

use crate::rig::{Rig, WARPWATCH, run_json, uuid};

pub struct Host<'a> {
    rig: &'a Rig,
    name: &'a str,
    pub agent: Agent,
}

impl<'a> Host<'a> {
    pub fn start(rig: &'a Rig, name: &'a str, options: &[&str]) -> Result<Self> {
        let gpu = |index| format!("gpu uuid={} bus={index} live=1 utilization=0\n", uuid(index));
        let gpus =
            Gpus::new(rig.path(&format!("{name}/gpus")), &(0..4).map(gpu).collect::<String>())?;
        let mut command = rig.command(&["--stuck-after", "2s", "--device-interval", "200ms"]);
        command.args(["--hostname", name]).env(Gpus::VARIABLE, gpus.folder());
        command.arg("--runtime-dir").arg(rig.path(&format!("{name}/run")));
        command.arg("--state-dir").arg(rig.path(&format!("{name}/state")));
        command.arg("--libcuda").arg(rig.libcuda(&format!("{name}/libcuda.so.1"))?);
        command
            .arg("--libnccl")
            .arg(rig.install(&sim::libnccl(), &format!("{name}/libnccl.so.2"))?);
        let agent = rig.start(command.arg("--nvml").arg(sim::nvml()).args(options))?;
        Ok(Self { rig, name, agent })
    }

    pub fn path(&self, file: &str) -> std::path::PathBuf {
        self.rig.path(&format!("{}/{file}", self.name))
    }

    pub fn peer(&self) -> String {
        format!("--peer={}", self.agent.address)
    }

    pub fn why(&self, words: &[&str]) -> Command {
        let mut command = why(words);
        command.arg("--runtime-dir").arg(self.path("run"));
        command
    }

    fn in_job(&self, command: &mut Command, rank: u32, size: u32) -> Result<()> {
        std::fs::create_dir_all(self.rig.path("nccl"))?;
        command
            .env(Gpus::VARIABLE, self.path("gpus"))
            .env(NCCL_FOLDER_VARIABLE, self.rig.path("nccl"));
        command.env("RANK", rank.to_string()).env("WORLD_SIZE", size.to_string());
        Ok(())
    }

    /// One rank of the Python job, in which rank 2 stalls in its third step.
    pub fn train(&self, rank: u32, size: u32) -> Result<Process> {
        let mut command = Command::new("python3");
        command.arg(sim::training_script()).arg(self.path("libnccl.so.2"));
        command.args(["--start-seconds=0", "--stall-rank=2", "--stall-step=2"]);
        self.in_job(&mut command, rank, size)?;
        Process::spawn(&mut command)
    }

    /// A rank that makes the calls that it is told to.
    pub fn rank(&self, rank: u32, size: u32) -> Result<Rank> {
        let mut command = Command::new(sim::caller());
        self.in_job(&mut command, rank, size)?;
        let mut caller = Caller::spawn(&mut command)?;
        caller.open(&self.path("libcuda.so.1"))?;
        caller.open(&self.path("libnccl.so.2"))?;
        caller.call(1, "simBlockLikeTheDriver")?;
        caller.use_device(rank)?;
        let world = caller.create_communicator(1, rank, size)?;
        caller.all_reduce(5, world)?;
        Ok(Rank { caller, world })
    }
}

pub struct Rank {
    pub caller: Caller,
    pub world: SimulatedCommunicator,
}

impl Rank {
    pub fn reduce_and_wait(&mut self, communicator: SimulatedCommunicator) -> Result<()> {
        self.caller.all_reduce(1, communicator)?;
        self.caller.tell("call 1 cuStreamSynchronize 0")
    }
}

/// The command on a host that has no agent.
pub fn why(words: &[&str]) -> Command {
    let mut command = Command::new(WARPWATCH);
    command.arg("why").args(words).env("WARPWATCH_RUNTIME_DIR", "/nonexistent");
    command
}

fn ranks(list: &Value) -> Vec<u64> {
    list.as_array().unwrap().iter().map(|named| named["rank"].as_u64().unwrap()).collect()
}

/// Waits for this verdict with these ranks waiting, and fails at once if any other rank is ever named.
pub fn await_verdict(
    command: &mut Command,
    verdict: &str,
    named: &[u64],
    waiting: &[u64],
) -> Result<Value> {
    command.arg("--json");
    sim::eventually(|| {
        let answer = run_json(command)?;
        assert!(ranks(&answer["waited_for"]).iter().all(|rank| named.contains(rank)), "{answer:#}");
        ensure!(
            answer["verdict"] == verdict && ranks(&answer["waited_for"]) == named,
            "{answer:#}"
        );
        ensure!(ranks(&answer["waiting"]) == waiting, "{answer:#}");
        Ok(answer)
    })
}

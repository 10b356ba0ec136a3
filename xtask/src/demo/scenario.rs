//! What happens on the simulated node for each guide of the manual.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use rustix::process::Signal;
use sim::Process;

use super::node::Node;
use super::tenant::{Tenant, User};

const TRAINING: Tenant = Tenant::slurm(4711, User::Vision);
const CHAT: Tenant =
    Tenant::Pod { namespace: "serving", name: "chat-0", number: 1, user: User::Serving };
const NOTEBOOK: Tenant =
    Tenant::Pod { namespace: "speech", name: "notebook", number: 2, user: User::Speech };
const TRAINER: Tenant =
    Tenant::Pod { namespace: "vision", name: "trainer-0", number: 3, user: User::Vision };

/// The diagnosis needs 90 s of steps before it knows a job's usual step time.
const HEALTHY_TRAINING: Duration = Duration::from_secs(100);
/// A job runs for this long before its trouble begins, so that the agent has polled it.
const SHORT_RUN: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Scenario {
    /// A training job and an inference server run without trouble
    Healthy,
    /// The same, and the agent also serves dcgm-exporter's metrics on 127.0.0.1:9400
    Dcgm,
    /// One of a job's four ranks stalls, and the others wait for it
    Hang,
    /// A job dies because its neighbour briefly takes most of their GPU's memory
    OutOfMemory,
    /// One rank's data loader slows a job down. This takes over three minutes to begin
    Slower,
    /// A memory error breaks a GPU and ends the job on it
    BrokenGpu,
    /// Several users' jobs have run and ended
    #[value(alias = "months-end")]
    FinishedJobs,
}

impl Scenario {
    /// The lines that this scenario adds to the agent's configuration.
    pub fn settings(self) -> &'static str {
        match self {
            Self::Dcgm => "dcgm-names = true\nalso-listen = [\"127.0.0.1:9400\"]\n",
            _ => "",
        }
    }

    pub fn usual_wait(self) -> &'static str {
        match self {
            Self::Slower => "about four minutes",
            _ => "under a minute",
        }
    }

    /// Starts the scenario's jobs, and returns once the agent has seen all that the guide shows.
    pub fn play(self, node: &mut Node) -> Result<()> {
        match self {
            Self::Healthy | Self::Dcgm => healthy(node),
            Self::Hang => hang(node),
            Self::OutOfMemory => out_of_memory(node),
            Self::Slower => slower(node),
            Self::BrokenGpu => broken_gpu(node),
            Self::FinishedJobs => finished_jobs(node),
        }
    }
}

/// Starts a job whose rank 2 stalls after some seconds.
pub fn start_hanging_job(node: &mut Node) -> Result<()> {
    let ranks = node.train(&TRAINING, 0..4, &["--stall-rank=2", "--stall-step=20"])?;
    node.jobs.extend(ranks);
    Ok(())
}

/// Starts jobs that show the agent's other figures: one that trains, one that serves, and one that
/// leaks memory.
pub fn start_other_jobs(node: &mut Node) -> Result<()> {
    let ranks = node.train(&Tenant::slurm(4712, User::Speech), 4..6, &[])?;
    node.jobs.extend(ranks);
    node.jobs.push(node.run_workload(&CHAT, "inference", 6, "serve")?);
    node.jobs.push(node.run_workload(&NOTEBOOK, "leak", 7, "ipykernel")?);
    Ok(())
}

/// Waits until each of a job's ranks has taken a step, and then lets the job run for `time`.
fn let_train(node: &mut Node, ranks: &[Process], time: Duration) -> Result<()> {
    for rank in ranks {
        let steps = format!("gpu_process_steps_total pid={}", rank.pid());
        node.await_that(|node| {
            let steps = node.agent.scrape()?.sum(&steps);
            ensure!(steps > Some(0.0), "a rank has taken no step: {}", node.job_errors());
            Ok(())
        })?;
    }
    let began = Instant::now();
    node.await_that(|_| {
        ensure!(began.elapsed() >= time, "the job has not run for long enough");
        Ok(())
    })
}

fn healthy(node: &mut Node) -> Result<()> {
    node.jobs.push(node.run_workload(&CHAT, "inference", 6, "serve")?);
    let ranks = node.train(&TRAINING, 0..4, &[])?;
    let_train(node, &ranks, SHORT_RUN)?;
    node.jobs.extend(ranks);
    Ok(())
}

fn hang(node: &mut Node) -> Result<()> {
    start_hanging_job(node)?;
    node.await_output("status", "is the rank that the others wait for")?;
    node.await_output("incidents", "3 processes (python3) of job 4711 hung. The others wait")?;
    node.await_output("why --job 4711", "The others wait for rank 2")
}

fn out_of_memory(node: &mut Node) -> Result<()> {
    let notebook = node.run_workload(&NOTEBOOK, "burst", 0, "ipykernel")?;
    let mut ranks = node.train(&TRAINER, 0..1, &["--trouble=large-batch"])?;
    let_train(node, &ranks, SHORT_RUN)?;
    notebook.signal(Signal::USR1)?;
    let held = format!("gpu_process_allocated_bytes pid={}", notebook.pid());
    node.agent.await_passing_sum(&held, (46u64 << 30) as f64)?;
    ranks[0].signal(Signal::USR1)?;
    ranks[0].wait()?;
    node.agent.await_passing_sum(&held, (2u64 << 30) as f64)?;
    node.jobs.push(notebook);
    node.await_that(|node| {
        let used = node.agent.scrape()?.sum("gpu_memory_used_bytes index=0");
        ensure!(used < Some(f64::from(3u32 << 30)), "NVML has not seen the notebook's free");
        Ok(())
    })?;
    node.await_output("jobs --pod vision/trainer-0", "Why it ended")
}

fn slower(node: &mut Node) -> Result<()> {
    // The guides' test plays this beside other scenarios, whose agents would join two jobs of one id.
    let tenant = Tenant::slurm(4720, User::Vision);
    let ranks = node.train(&tenant, 0..4, &["--trouble=slow-loader"])?;
    println!("The job trains at its usual pace for {} s.", HEALTHY_TRAINING.as_secs());
    let_train(node, &ranks, HEALTHY_TRAINING)?;
    node.await_output("profile --job 4720 --duration 5s --output before.json", "before.json")?;
    println!("Rank 1's data loader now slows down. The agent needs about 90 s to be sure.");
    ranks[1].signal(Signal::USR1)?;
    node.jobs.extend(ranks);
    node.await_output("status --json", "steps_slower")
}

fn broken_gpu(node: &mut Node) -> Result<()> {
    node.jobs.push(node.run_workload(&CHAT, "inference", 6, "serve")?);
    let mut ranks = node.train(&TRAINING, 0..4, &["--trouble=ecc-error"])?;
    let_train(node, &ranks, SHORT_RUN)?;
    node.log_memory_error(3)?;
    node.await_output("incidents", "Xid 48")?;
    node.ask_for_reset(3)?;
    node.await_output("incidents", "gpu_reset")?;
    ranks[3].signal(Signal::USR1)?;
    ranks[3].wait()?;
    // A launcher ends the other ranks when one has died.
    drop(ranks);
    node.await_output("jobs --job 4711", "Why it ended")
}

fn finished_jobs(node: &mut Node) -> Result<()> {
    let job = |job, user, gpus| Tenant::Slurm { job, user, assigned_gpus: Some(gpus) };
    let jobs = [
        (job(4711, User::Vision, 0..2), 0..2, "--steps=200"),
        // This job asks for four GPUs, and uses one.
        (job(4712, User::Speech, 2..6), 2..3, "--steps=160"),
        (job(4713, User::Vision, 6..7), 6..7, "--steps=60"),
    ];
    let mut ranks = Vec::new();
    for (tenant, used_gpus, steps) in jobs {
        let started = node.train(&tenant, used_gpus, &[steps])?;
        let_train(node, &started, Duration::ZERO)?;
        ranks.extend(started);
    }
    ranks.iter_mut().try_for_each(|rank| rank.wait().map(drop))?;
    for job in 4711..=4713 {
        node.await_output(&format!("jobs --job {job}"), "completed")?;
    }
    Ok(())
}

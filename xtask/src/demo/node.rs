//! One simulated GPU node: its files and GPUs, the real agent, and the jobs that run on it.

use std::fs::{File, Permissions};
use std::io::Write as _;
use std::ops::Range;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context as _, Result, anyhow, ensure};
use sim::{Agent, Cgroups, Gpus, NCCL_FOLDER_VARIABLE, Process};

use super::tenant::{GROUP_ID, Tenant, User};

pub const HOSTNAME: &str = "demo";
const GPU_COUNT: u8 = 8;

/// The fields are dropped in this order, because a cgroup cannot be removed while it has a process.
pub struct Node {
    /// The processes that run until the demo ends.
    pub jobs: Vec<Process>,
    pub agent: Agent,
    cgroups: Cgroups,
    folder: PathBuf,
}

impl Node {
    /// Starts the agent `program` with all its files in `folder`, which stands for the host's root.
    pub fn start(program: &Path, folder: &Path, listen: &str, settings: &str) -> Result<Self> {
        lay_out(program, folder)?;
        let root = folder.display();
        let config = format!(
            "hostname = \"{HOSTNAME}\"\nlisten = \"{listen}\"\nhost-root = \"{root}\"\n\
             runtime-dir = \"{root}/run\"\nstate-dir = \"{root}/state\"\n\
             kernel-log = \"{root}/kernel.log\"\nnvml = \"{root}/libnvidia-ml.so.1\"\n\
             libcuda = [\"{root}/libcuda.so.1\"]\nlibnccl = [\"{root}/libnccl.so.2\"]\n\
             libtorch = [\"{root}/libtorch_cpu.so\"]\n\
             device-interval = \"1s\"\nprobes = \"on\"\n{settings}"
        );
        std::fs::write(folder.join("config.toml"), &config)?;
        let mut run = Command::new(program);
        let run = run.arg("run").envs(agent_variables(folder));
        let agent = Agent::start(run, folder.join("agent.log"))?;
        // With port 0, only now is the address known that the commands have to ask.
        let config = config.replacen(listen, &agent.address.to_string(), 1);
        std::fs::write(folder.join("config.toml"), config)?;
        let probes_are_up = agent.scrape()?.sum("warpwatch_source_up source=probes") == Some(1.0);
        ensure!(probes_are_up, "the probes did not start:\n{}", agent.log());
        let cgroups = Cgroups::of_our_own(folder.join("cgroups"))?;
        Ok(Self { jobs: Vec::new(), agent, cgroups, folder: folder.to_owned() })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    /// Returns a command that runs in the user's folder, where `warpwatch` talks to this agent.
    pub fn command(&self, program: &str) -> Result<Command> {
        let inherited = std::env::var_os("PATH").unwrap_or_default();
        let folders = [self.path("bin")].into_iter().chain(std::env::split_paths(&inherited));
        let mut command = Command::new(program);
        command.current_dir(self.path("home")).env("PATH", std::env::join_paths(folders)?);
        command.envs(agent_variables(&self.folder));
        command.env("AGENT_PID", self.agent.process.pid().to_string());
        Ok(command)
    }

    /// Tries `check` until it succeeds. Ctrl-C ends the agent, and so ends the wait too.
    pub fn await_that(&mut self, check: impl Fn(&Self) -> Result<()>) -> Result<()> {
        sim::eventually(|| match self.agent.process.0.try_wait()? {
            Some(_) => Ok(Err(anyhow!("the agent has stopped:\n{}", self.agent.log()))),
            None => check(self).map(Ok),
        })?
    }

    /// Runs `warpwatch` until it prints `phrase`.
    pub fn await_output(&mut self, arguments: &str, phrase: &str) -> Result<()> {
        self.await_that(|node| {
            let text = node.output_of(arguments)?;
            ensure!(text.contains(phrase), "`warpwatch {arguments}` lacks {phrase:?}:\n{text}");
            Ok(())
        })
    }

    pub fn output_of(&self, arguments: &str) -> Result<String> {
        let output = self.command("warpwatch")?.args(arguments.split(' ')).output()?;
        Ok(String::from_utf8([output.stdout, output.stderr].concat())?)
    }

    /// Starts one of the workloads in sim/c/jobs.c, under the process name `name`.
    pub fn run_workload(
        &self,
        tenant: &Tenant,
        kind: &str,
        gpu: u8,
        name: &str,
    ) -> Result<Process> {
        let mut command = self.job_command(tenant)?;
        command.arg(self.path("jobs")).args([kind, &gpu.to_string(), name]);
        Process::spawn(command.env("LD_LIBRARY_PATH", &self.folder))
    }

    /// Starts sim/train.py with one rank on each of `gpus`, and returns the ranks in order.
    pub fn train(
        &self,
        tenant: &Tenant,
        gpus: Range<u8>,
        options: &[&str],
    ) -> Result<Vec<Process>> {
        let meeting_place = tempfile::tempdir_in(self.path("nccl"))?.keep();
        share_with_jobs(&meeting_place)?;
        let start_rank = |(rank, gpu): (usize, u8)| {
            let mut command = self.job_command(tenant)?;
            // The user's own Python may be in a home folder that the job's user cannot read.
            command.arg("/usr/bin/python3").arg(self.path("train.py"));
            command.arg(self.path("libnccl.so.2")).args(options);
            command.arg("--libtorch").arg(self.path("libtorch_cpu.so"));
            command.env("RANK", rank.to_string()).env("WORLD_SIZE", gpus.len().to_string());
            command.env("LOCAL_RANK", gpu.to_string()).env("MASTER_ADDR", &meeting_place);
            Process::spawn(command.env(NCCL_FOLDER_VARIABLE, &meeting_place))
        };
        gpus.clone().enumerate().map(start_rank).collect()
    }

    fn job_command(&self, tenant: &Tenant) -> Result<Command> {
        let mut command = tenant.command(&self.folder, &self.cgroups.0)?;
        command.env(Gpus::VARIABLE, self.path("gpus")).current_dir(&self.folder);
        command.stderr(File::options().create(true).append(true).open(self.path("jobs.log"))?);
        Ok(command)
    }

    /// What the jobs have written to their standard error.
    pub fn job_errors(&self) -> String {
        std::fs::read_to_string(self.path("jobs.log")).unwrap_or_default()
    }

    /// Writes the driver's message about an uncorrectable memory error to the kernel's log.
    pub fn log_memory_error(&self, gpu: u8) -> Result<()> {
        let mut log = File::options().append(true).open(self.path("kernel.log"))?;
        let prefix = format!("NVRM: Xid (PCI:0000:{:02x}:00):", pci_bus(gpu));
        Ok(writeln!(log, "{prefix} 48, pid='<unknown>', name=<unknown>, Ch 00000008")?)
    }

    /// Makes NVML count that error, and ask for the GPU to be reset.
    pub fn ask_for_reset(&self, gpu: u8) -> Result<()> {
        Gpus::new(self.path("gpus"), &nvml_state(Some(gpu))).map(drop)
    }
}

fn agent_variables(folder: &Path) -> [(&'static str, PathBuf); 2] {
    [("WARPWATCH_CONFIG", folder.join("config.toml")), (Gpus::VARIABLE, folder.join("gpus"))]
}

fn lay_out(program: &Path, folder: &Path) -> Result<()> {
    std::fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    for name in ["bin", "etc/slurm", "gpus", "home", "nccl"] {
        std::fs::create_dir_all(folder.join(name))?;
    }
    // The jobs' users may not be able to read the checkout, so they get copies.
    let copies = [
        (sim::libcuda(), "libcuda.so.1"),
        (sim::libnccl(), "libnccl.so.2"),
        (sim::libtorch(), "libtorch_cpu.so"),
        (sim::nvml(), "libnvidia-ml.so.1"),
        (sim::jobs(), "jobs"),
        (sim::training_script(), "train.py"),
        (sim::repository().join("deploy/slurm/epilog.sh"), "home/epilog.sh"),
    ];
    for (source, name) in copies {
        std::fs::copy(&source, folder.join(name))
            .with_context(|| format!("cannot copy {}", source.display()))?;
        std::fs::set_permissions(folder.join(name), Permissions::from_mode(0o755))?;
    }
    std::os::unix::fs::symlink(program, folder.join("bin/warpwatch"))?;
    std::fs::write(folder.join("etc/passwd"), User::passwd())?;
    std::fs::write(folder.join("etc/slurm/gres.conf"), "AutoDetect=nvml\n")?;
    std::fs::write(folder.join("kernel.log"), "")?;
    Gpus::new(folder.join("gpus"), &nvml_state(None))?;
    ["gpus", "nccl"].iter().try_for_each(|name| share_with_jobs(&folder.join(name)))
}

fn share_with_jobs(folder: &Path) -> Result<()> {
    std::os::unix::fs::chown(folder, None, Some(GROUP_ID))?;
    Ok(std::fs::set_permissions(folder, Permissions::from_mode(0o770))?)
}

fn pci_bus(gpu: u8) -> u8 {
    0x18 + 0x10 * gpu
}

/// The simulated NVML's state, in the format that sim/README.md describes.
fn nvml_state(broken_gpu: Option<u8>) -> String {
    let line = |gpu: u8| {
        // A broken GPU has one uncorrected error, and asks for recovery action 1, which is a reset.
        let faults = u8::from(broken_gpu == Some(gpu));
        format!(
            "gpu uuid={} name=Simulated_GPU minor={gpu} bus={} live=1 temperature={} \
             milliwatts=72000 utilization=0 used=0 total={} power_limit=700000 clock.1=1755 \
             clock.2=2619 energy=0 reasons=0 ecc.0.0=0 ecc.1.0={faults} field.230.0={faults}\n",
            sim::uuid(gpu),
            pci_bus(gpu),
            31 + gpu,
            80u64 << 30
        )
    };
    format!("driver version=simulated\n{}", (0..GPU_COUNT).map(line).collect::<String>())
}

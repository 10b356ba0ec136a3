//! The demo's made-up Slurm jobs and pods. The agent learns of them as it does of real ones: from
//! each process's cgroup, user and environment, and from the host's files.

use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

/// The demo's users are all in this group, which may write to the simulated driver's folders.
pub const GROUP_ID: u32 = 64000;

/// The ids are in a range that Debian gives to no ordinary user.
#[derive(Clone, Copy)]
pub enum User {
    Vision = 64001,
    Speech,
    Serving,
}

impl User {
    const ALL: [Self; 3] = [Self::Vision, Self::Speech, Self::Serving];

    fn name(self) -> &'static str {
        match self {
            Self::Vision => "vision",
            Self::Speech => "speech",
            Self::Serving => "serving",
        }
    }

    /// The contents of the simulated host's /etc/passwd.
    pub fn passwd() -> String {
        let line = |user: Self| format!("{}:x:{}:{GROUP_ID}:::\n", user.name(), user as u32);
        Self::ALL.map(line).concat()
    }
}

#[derive(Clone)]
pub enum Tenant {
    Slurm { job: u32, user: User, assigned_gpus: Option<Range<u8>> },
    Pod { namespace: &'static str, name: &'static str, number: u32, user: User },
}

impl Tenant {
    /// A Slurm job that holds only the GPUs that it uses.
    pub const fn slurm(job: u32, user: User) -> Self {
        Self::Slurm { job, user, assigned_gpus: None }
    }

    /// Returns a command that runs its arguments as this tenant. `cgroups` is a mounted hierarchy.
    pub fn command(&self, host_root: &Path, cgroups: &Path) -> Result<Command> {
        let mut command = Command::new("/bin/sh");
        let (cgroup, user) = match self {
            Self::Slurm { job, user, assigned_gpus } => {
                command.env("SLURM_JOB_ID", job.to_string()).env("SLURM_JOB_PARTITION", "gpu");
                command.env("SLURM_JOB_ACCOUNT", format!("{}-lab", user.name()));
                if let Some(gpus) = assigned_gpus {
                    let numbers: Vec<_> = gpus.clone().map(|gpu| gpu.to_string()).collect();
                    command.env("SLURM_JOB_GPUS", numbers.join(","));
                }
                (format!("slurm/uid_{}/job_{job}/step_batch", *user as u32), user)
            }
            Self::Pod { namespace, name, number, user } => {
                let container = format!("{number:064x}");
                let logs = host_root.join("var/log/containers");
                std::fs::create_dir_all(&logs)?;
                std::fs::write(logs.join(format!("{name}_{namespace}_main-{container}.log")), "")?;
                (format!("kubepods/pod00000000-0000-0000-0000-{number:012x}/{container}"), user)
            }
        };
        let cgroup = cgroups.join(cgroup);
        std::fs::create_dir_all(&cgroup)?;
        // The process joins its cgroup before it runs the job, as under a scheduler.
        command.args(["-c", r#"echo $$ > "$0/cgroup.procs" && exec setpriv "$@""#]).arg(cgroup);
        command.arg(format!("--reuid={}", *user as u32)).arg(format!("--regid={GROUP_ID}"));
        command.args(["--clear-groups", "--pdeathsig=KILL"]);
        Ok(command)
    }
}

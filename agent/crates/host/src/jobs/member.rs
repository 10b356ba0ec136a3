//! Reads which job one live process is a member of. None of these reads takes its mmap lock.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use procfs::process::Process;
use warpwatch_model::jobs::{HostJob, JobKey, JobKind, JobOwner};
use warpwatch_model::workload::{Workload, WorkloadInstance};
use warpwatch_runtime::sys;

use crate::cgroup::Cgroup;
use crate::process::{read_bytes, real_uid};
use crate::tenants::Tenants;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum SlurmStep {
    /// The batch script, or the shell of an interactive job.
    Script,
    /// It holds the job's place on a node, and takes in logins.
    Extern,
    /// A step of `srun`, or a process that is not Slurm's.
    Other,
}

impl SlurmStep {
    /// The outermost step counts, since a job may make cgroups inside its own.
    fn of(cgroups: &[u8]) -> Self {
        let mut names = cgroups.split(|byte| matches!(byte, b'/' | b'\n'));
        match names.find_map(|name| name.strip_prefix(b"step_")) {
            Some(b"batch" | b"interactive") => Self::Script,
            Some(b"extern") => Self::Extern,
            _ => Self::Other,
        }
    }
}

/// The process has gone, or the agent lacks descriptors or rights.
pub struct Unreadable;

#[derive(Clone)]
pub struct JobMember {
    pub pid: u32,
    pub parent: u32,
    /// The time from the host's boot to the start of the process.
    pub start: Duration,
    pub key: JobKey,
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// Whether its key may change, once the names of its pod or container are written.
    pub lacks_names: bool,
    pub step: SlurmStep,
    /// The real user id. It is read only in batch jobs, and is `None` for Slurm's own processes.
    pub uid: Option<u32>,
}

impl JobMember {
    /// Returns `None` for a process that has gone, is a zombie, or has neither a workload nor a
    /// group, as a kernel thread.
    pub fn read(pid: u32, tenants: &Tenants) -> Option<Self> {
        Self::try_read(pid, tenants).ok().flatten()
    }

    /// As [`Self::read`], but it is an error if the process's files cannot be read.
    pub fn try_read(pid: u32, tenants: &Tenants) -> Result<Option<Self>, Unreadable> {
        let process = Process::new(pid.cast_signed()).or(Err(Unreadable))?;
        let cgroups = read_bytes(&process, "cgroup").ok_or(Unreadable)?;
        let stat = process.stat().or(Err(Unreadable))?;
        // A first thread that has ended is a zombie while the others run on.
        if stat.state == 'Z' && stat.num_threads <= 1 {
            return Ok(None);
        }
        let labels = tenants.labels_of(Cgroup::from_proc(&cgroups));
        let key = JobKey::of(&labels.workload, &labels.instance, stat.pgrp.cast_unsigned());
        if stat.pgrp < 0 || (key.kind == JobKind::ProcessGroup && stat.pgrp == 0) {
            return Ok(None);
        }
        let step = SlurmStep::of(&cgroups);
        let is_slurms =
            |uid: u32| uid == 0 && (step == SlurmStep::Extern || stat.comm == "slurmstepd");
        let status = (key.kind == JobKind::Batch).then(|| read_bytes(&process, "status")).flatten();
        Ok(Some(Self {
            pid,
            parent: stat.ppid.cast_unsigned(),
            start: Duration::from_millis(stat.starttime * 1000 / procfs::ticks_per_second()),
            key,
            workload: labels.workload,
            instance: labels.instance,
            lacks_names: labels.lacks_names,
            step,
            uid: status.and_then(|status| real_uid(&status)).filter(|uid| !is_slurms(*uid)),
        }))
    }

    /// Its job, as if this were the oldest process and nothing else were known.
    pub fn to_job(&self) -> HostJob {
        let age = sys::since_boot().saturating_sub(self.start);
        HostJob {
            key: self.key.clone(),
            workload: self.workload.clone(),
            instance: self.instance.clone(),
            started_at: UNIX_EPOCH.elapsed().unwrap_or_default().saturating_sub(age),
            owner: JobOwner::default(),
            gpu_minors: Vec::new(),
        }
    }
}

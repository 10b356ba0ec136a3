//! Turns cgroups into the labels of a workload, and knows whose pids the agent can name.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use warpwatch_model::source::SourceStatus;
use warpwatch_model::workload::{Workload, WorkloadInstance};

use crate::cgroup::Cgroup;
use crate::root::Root;
use crate::{names, system};

const SHOWN_ID_DIGITS: usize = 12;
const MAX_REMEMBERED: usize = 4096;
/// A missing name may be about to be written. A known one changes only with `docker rename`.
const NAMELESS_FOR: Duration = Duration::from_secs(1);
const NAMED_FOR: Duration = Duration::from_secs(300);
/// `PROC_PID_INIT_INO`.
const ROOT_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

#[derive(Clone)]
pub struct Named {
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// Whether a later look may find more.
    pub lacks_names: bool,
    at: Instant,
}

pub struct Tenants {
    host_root: PathBuf,
    is_in_root_namespace: bool,
    has_own_proc: bool,
    remembered: Mutex<HashMap<Cgroup, Named>>,
}

impl Tenants {
    pub fn new(host_root: PathBuf) -> Self {
        Self {
            host_root,
            is_in_root_namespace: system::pid_namespace().is_ok_and(|id| id == ROOT_PID_NAMESPACE),
            has_own_proc: system::has_own_proc(),
            remembered: Mutex::default(),
        }
    }

    pub fn sees_host_pids(&self) -> bool {
        self.is_in_root_namespace
    }

    /// Whether /proc numbers processes as the agent does.
    pub fn has_own_proc(&self) -> bool {
        self.has_own_proc
    }

    pub fn status(&self) -> SourceStatus {
        if !self.has_own_proc {
            let detail = "/proc belongs to another pid namespace, so no process is looked up in it";
            SourceStatus::failed("foreign_proc", detail).with_fix("mount the agent's own")
        } else if !self.is_in_root_namespace {
            let detail = "the agent is not in the host's pid namespace, so calls from outside its \
                          own count as pid=\"other\", and their memory has no owner";
            SourceStatus::degraded("pid_namespace", detail).with_fix("set hostPID, or --pid=host")
        } else {
            SourceStatus::healthy("naming the processes of the whole host")
        }
    }

    pub fn name(&self, cgroup: Cgroup) -> Named {
        let remembered = || self.remembered.lock().unwrap_or_else(PoisonError::into_inner);
        let known = remembered().get(&cgroup).cloned();
        let lifetime = |known: &Named| if known.lacks_names { NAMELESS_FOR } else { NAMED_FOR };
        if let Some(known) = known.as_ref().filter(|known| known.at.elapsed() < lifetime(known)) {
            return known.clone();
        }
        let found = self.look_up(&cgroup);
        // A pod's files can go before its processes do.
        let kept = known.filter(|known| found.lacks_names && !known.lacks_names);
        let found = kept.map_or(found, |known| Named { at: Instant::now(), ..known });
        let mut remembered = remembered();
        if remembered.len() >= MAX_REMEMBERED {
            remembered.clear();
        }
        remembered.insert(cgroup, found.clone());
        found
    }

    fn look_up(&self, cgroup: &Cgroup) -> Named {
        let names = Root::open(&self.host_root).map(|host| names::find(&host, cgroup));
        let names = names.unwrap_or_default();
        let lacks_names = (cgroup.container_id.is_some() && names.container.is_none())
            || (cgroup.pod_uid.is_some() && names.pod.is_none());
        let short_id = cgroup.container_id.as_ref().map(|id| id[..SHOWN_ID_DIGITS].to_owned());
        let workload = Workload {
            namespace: names.namespace,
            pod: names.pod,
            container: names.container.or(short_id).or_else(|| cgroup.container_name.clone()),
            slurm_job: cgroup.slurm_job.clone(),
            unit: cgroup.unit.clone(),
        };
        let instance = WorkloadInstance {
            pod_uid: cgroup.pod_uid.clone(),
            container_id: cgroup.container_id.clone(),
            job: cgroup.slurm_job.clone(),
        };
        Named {
            workload: Arc::new(workload),
            instance: Arc::new(instance),
            lacks_names,
            at: Instant::now(),
        }
    }
}

//! Turns cgroups into the labels of a workload, and knows whose pids the agent can name.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Cgroup, Root, names, system};
use crate::source::Status;

const SHOWN_ID_DIGITS: usize = 12;
const MAX_REMEMBERED: usize = 4096;
/// A missing name may be about to be written. A known one changes only with `docker rename`.
const NAMELESS_FOR: Duration = Duration::from_secs(1);
const NAMED_FOR: Duration = Duration::from_secs(300);
/// `PROC_PID_INIT_INO`.
const ROOT_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

/// A field is `None` where it does not apply or is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Workload {
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub container: Option<String>,
    pub slurm_job: Option<String>,
    pub unit: Option<String>,
}

impl Workload {
    /// Its labels, without those that do not apply.
    pub fn labels(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { namespace, pod, container, slurm_job, unit } = self;
        let names = ["namespace", "pod", "container", "slurm_job", "unit"].into_iter();
        let values = [namespace, pod, container, slurm_job, unit];
        names.zip(values).filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }

    /// The one name that a person knows it by.
    pub fn title(&self) -> Option<String> {
        let pod = self
            .pod
            .as_ref()
            .map(|pod| format!("{}/{pod}", self.namespace.as_deref().unwrap_or_default()));
        let job = self.slurm_job.as_ref().map(|job| format!("job {job}"));
        pod.or(job).or_else(|| self.container.clone()).or_else(|| self.unit.clone())
    }

    /// Whether processes are likely to appear under these labels again after the last has gone.
    pub fn can_recur(&self) -> bool {
        self.pod.is_none() && self.container.is_none() && self.slurm_job.is_none()
    }
}

#[derive(Clone)]
pub struct Named {
    pub workload: Arc<Workload>,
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

    pub fn status(&self) -> Status {
        if !self.has_own_proc {
            let detail = "/proc belongs to another pid namespace, so no process is looked up in it; \
                          mount the agent's own";
            Status::failed("foreign_proc", detail)
        } else if !self.is_in_root_namespace {
            let detail = "the agent is not in the host's pid namespace, so calls from outside its \
                          own count as pid=\"other\", and their memory has no owner; set hostPID, \
                          or --pid=host";
            Status::degraded("pid_namespace", detail)
        } else {
            Status::healthy("naming the processes of the whole host")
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
        Named { workload: Arc::new(workload), lacks_names, at: Instant::now() }
    }
}

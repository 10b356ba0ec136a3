//! Turns cgroups into the labels of a workload, and says which processes the agent can look up.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lru::LruCache;
use warpwatch_model::capture::Selector;
use warpwatch_model::scope::TraceScope;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::workload::{Workload, WorkloadInstance};
use warpwatch_runtime::sys;

use crate::cgroup::Cgroup;
use crate::root::RootDir;
use crate::user_names::UserNames;
use crate::{names, system};

/// A container without a name is labelled with this much of its id, as Docker shows it.
const SHOWN_ID_DIGITS: usize = 12;
const MAX_CACHED: NonZeroUsize = NonZeroUsize::new(4096).unwrap();
/// A missing name may be about to be written. A known one changes only with `docker rename`.
const LIFETIME_WITHOUT_NAMES: Duration = Duration::from_secs(1);
const LIFETIME_WITH_NAMES: Duration = Duration::from_secs(300);
/// The inode number of the host's pid namespace, which the kernel calls `PROC_PID_INIT_INO`.
const ROOT_PID_NAMESPACE: u32 = 0xEFFF_FFFC;

/// The workload that a cgroup belongs to.
#[derive(Clone)]
pub struct CgroupLabels {
    pub workload: Arc<Workload>,
    pub instance: Arc<WorkloadInstance>,
    /// Whether a later lookup may find names that are missing now.
    pub lacks_names: bool,
    read_at: Instant,
}

/// Finds the labels of cgroups, and caches them for every thread that looks processes up.
pub struct Tenants {
    host_root: PathBuf,
    is_in_root_namespace: bool,
    has_own_proc: bool,
    cache: Mutex<LruCache<Cgroup, CgroupLabels>>,
    user_names: UserNames,
    needs_user_names: AtomicBool,
    /// The numbers of the latest Slurm jobs that are labelled by their SLUIDs.
    slurm_job_ids: Mutex<LruCache<String, u32>>,
}

impl Tenants {
    pub fn new(host_root: PathBuf) -> Self {
        Self {
            host_root,
            is_in_root_namespace: system::pid_namespace().is_ok_and(|id| id == ROOT_PID_NAMESPACE),
            has_own_proc: system::has_own_proc(),
            cache: Mutex::new(LruCache::sparse(MAX_CACHED)),
            user_names: UserNames::default(),
            needs_user_names: AtomicBool::new(false),
            slurm_job_ids: Mutex::new(LruCache::sparse(MAX_CACHED)),
        }
    }

    /// Has users' names looked up if the scope needs them. A lookup can wait for a directory server.
    pub fn for_scope(self, scope: &TraceScope) -> Self {
        self.add_scope(scope);
        self
    }

    /// As [`Self::for_scope`], for a reload. The names stay on, since the old scope holds for a moment.
    pub fn add_scope(&self, scope: &TraceScope) {
        self.needs_user_names.fetch_or(scope.needs_user_names(), Ordering::Relaxed);
    }

    pub(crate) fn user_name(&self, uid: u32) -> Option<Arc<str>> {
        let is_needed = self.needs_user_names.load(Ordering::Relaxed);
        is_needed.then(|| self.user_names.of(uid, &self.host_root))?
    }

    pub(crate) fn note_slurm_job_id(&self, sluid: &str, id: u32) {
        sys::lock(&self.slurm_job_ids).put(sluid.to_owned(), id);
    }

    /// Makes a Slurm job's number also select the labels that the job has had on this host.
    pub fn add_sluids(&self, selector: &mut Selector) {
        let (known, wanted) = (sys::lock(&self.slurm_job_ids), selector.slurm_job_id());
        let of_job = known.iter().filter(|(_, id)| Some(**id) == wanted);
        selector.sluids.extend(of_job.map(|(sluid, _)| sluid.clone()));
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
            SourceStatus::failed("foreign_proc", detail)
                .with_fix("mount the /proc of the agent's own pid namespace")
        } else if !self.is_in_root_namespace {
            let detail = "the agent is not in the host's pid namespace, so the calls of \
                          processes outside the agent's namespace count as pid=\"other\", and \
                          their memory has no owner";
            SourceStatus::degraded("pid_namespace", detail)
                .with_fix("set hostPID in Kubernetes, or --pid=host in Docker")
        } else {
            SourceStatus::healthy("the agent can identify every process on the host")
        }
    }

    pub fn labels_of(&self, cgroup: Cgroup) -> CgroupLabels {
        let cached = sys::lock(&self.cache).get(&cgroup).cloned();
        if let Some(cached) = &cached {
            let lifetime =
                if cached.lacks_names { LIFETIME_WITHOUT_NAMES } else { LIFETIME_WITH_NAMES };
            if cached.read_at.elapsed() < lifetime {
                return cached.clone();
            }
        }
        let fresh = self.look_up(&cgroup);
        let labels = match cached {
            // A pod's files can be removed before its processes end, so known names are kept.
            Some(cached) if fresh.lacks_names && !cached.lacks_names => {
                CgroupLabels { read_at: Instant::now(), ..cached }
            }
            _ => fresh,
        };
        sys::lock(&self.cache).put(cgroup, labels.clone());
        labels
    }

    fn look_up(&self, cgroup: &Cgroup) -> CgroupLabels {
        let names = RootDir::open(&self.host_root).map(|host| names::find(&host, cgroup));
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
        CgroupLabels {
            workload: Arc::new(workload),
            instance: Arc::new(instance),
            lacks_names,
            read_at: Instant::now(),
        }
    }
}

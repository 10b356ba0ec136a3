//! Names a process's workload from its cgroup paths. Runtimes nest and rename these, so every
//! component is examined by rule, and no prefix is assumed.

use crate::text;

const CONTAINER_ID_DIGITS: usize = 64;
const SHOWN_ID_DIGITS: usize = 12;

/// A field is `None` where it does not apply or is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Workload {
    pub container: Option<String>,
    pub slurm_job: Option<String>,
    pub unit: Option<String>,
}

impl Workload {
    /// Reads the contents of /proc/PID/cgroup. With cgroup v1 the lines can disagree, and the
    /// first to name a thing is believed.
    pub fn from_cgroups(contents: &[u8]) -> Self {
        let contents = String::from_utf8_lossy(contents);
        let paths = contents.lines().filter_map(|line| line.splitn(3, ':').nth(2));
        let mut workload = Self::default();
        for path in paths {
            let mut parts = path.split('/');
            let in_slurm = parts.clone().any(|part| part.contains("slurm"));
            let container = parts.clone().rev().find_map(container_id);
            let job = parts.clone().filter(|_| in_slurm).find_map(slurm_job);
            let unit = parts.rfind(|part| is_service(part));
            workload.container = workload.container.or(container.map(str::to_owned));
            workload.slurm_job = workload.slurm_job.or(job.map(str::to_owned));
            workload.unit = workload.unit.or(unit.map(|unit| text::label(unit.as_bytes())));
        }
        let is_runtime = |unit: &String| RUNTIME_UNITS.contains(&unit.as_str());
        if workload.container.is_some() || workload.slurm_job.is_some() {
            workload.unit.take_if(|unit| is_runtime(unit));
        }
        workload
    }

    /// Whether processes may appear under these labels again after the last has gone.
    pub fn can_recur(&self) -> bool {
        self.container.is_none() && self.slurm_job.is_none()
    }
}

/// Services that only hold other people's containers and jobs.
const RUNTIME_UNITS: [&str; 5] =
    ["containerd.service", "crio.service", "docker.service", "kubelet.service", "slurmd.service"];

fn container_id(part: &str) -> Option<&str> {
    let id = part.trim_end_matches(".scope").rsplit(['-', ':']).next()?;
    let is_id = id.len() == CONTAINER_ID_DIGITS && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    // conmon watches a container from outside it.
    (is_id && !part.contains("conmon")).then(|| &id[..SHOWN_ID_DIGITS])
}

fn slurm_job(part: &str) -> Option<&str> {
    part.strip_prefix("job_").filter(|number| number.parse::<u32>().is_ok())
}

/// A user's service manager holds all of that user's programs, and is no workload.
fn is_service(part: &str) -> bool {
    part.ends_with(".service") && !part.starts_with("user@")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_are_read_by_rule() {
        let (inner, outer) = ("c".repeat(64), "d".repeat(64));
        let short = Some(&inner[..12]);
        for (paths, container, job, unit) in [
            ("/docker/INNER", short, None, None),
            (
                "/user.slice/user@1000.service/user.slice/libpod-INNER.scope/container",
                short,
                None,
                None,
            ),
            (
                "/system.slice/containerd.service/kubepods-pod1.slice:cri-containerd:INNER",
                short,
                None,
                None,
            ),
            (
                "/system.slice/docker-OUTER.scope/kubelet.slice/cri-containerd-INNER.scope",
                short,
                None,
                None,
            ),
            (
                "/system.slice/infer.service/libpod-payload-INNER",
                short,
                None,
                Some("infer.service"),
            ),
            ("/machine.slice/libpod-conmon-INNER.scope", None, None, None),
            ("/system.slice/docker.service\n4:memory:/docker/INNER", short, None, None),
            ("/system.slice/docker.service", None, None, Some("docker.service")),
            ("/system.slice/slurmstepd.scope/job_4711/step_batch/user", None, Some("4711"), None),
            ("/batch/job_4711", None, None, None),
            ("/user.slice/user-1000.slice/session-3.scope", None, None, None),
        ] {
            let contents =
                format!("0::{}\n", paths.replace("INNER", &inner).replace("OUTER", &outer));
            let found = Workload::from_cgroups(contents.as_bytes());
            let found =
                (found.container.as_deref(), found.slurm_job.as_deref(), found.unit.as_deref());
            assert_eq!(found, (container, job, unit), "{paths}");
        }
    }
}

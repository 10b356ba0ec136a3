//! Limits how fast new incidents are made, so that no tenant floods the log or the history. Each job
//! and each tenant has an allowance of its own, which nobody else can use up.

use std::hash::{BuildHasher as _, Hash};
use std::time::Duration;

use rustc_hash::{FxBuildHasher, FxHashMap};
use warpwatch_model::incident::Incident;

use crate::fairness::Owner;

/// So many may come at once, and then one in each interval.
struct Rate {
    burst: u32,
    interval: Duration,
}

const JOB_RATE: Rate = Rate { burst: 32, interval: Duration::from_secs(60) };
const TENANT_RATE: Rate = Rate { burst: 256, interval: Duration::from_secs(10) };
/// Any further jobs, or tenants, share one allowance.
const MAX_KEYS: usize = 4096;

fn hash(value: impl Hash) -> u64 {
    FxBuildHasher.hash_one(value)
}

/// The job, or for a fault the GPU.
fn job_of(incident: &Incident) -> u64 {
    match &incident.job {
        Some(job) => hash((job, incident.uid)),
        None => hash(&incident.fold_key),
    }
}

/// Most containers run as root, so a namespace comes before a user. The user of a process that was
/// gone before its lookup is not known, and its workload has to do.
fn tenant_of(incident: &Incident) -> u64 {
    match (&incident.workload.namespace, incident.uid) {
        _ if incident.job.is_none() => job_of(incident),
        (Some(namespace), _) => hash(("namespace", namespace)),
        (None, Some(uid)) => hash(("user", uid)),
        (None, None) => hash(&incident.workload),
    }
}

/// Whose share of the table the incident uses.
pub fn owner_of(incident: &Incident) -> Owner {
    Owner { user: incident.uid, workload: job_of(incident) }
}

/// The time at which each allowance that is in use will be whole again.
#[derive(Default)]
struct Allowances(FxHashMap<Option<u64>, Duration>);

impl Allowances {
    /// Returns the entry as it would be after one more incident, unless that is over the rate.
    fn after_one_more(
        &self,
        key: u64,
        rate: Rate,
        now: Duration,
    ) -> Option<(Option<u64>, Duration)> {
        let key =
            Some(key).filter(|key| self.0.len() < MAX_KEYS || self.0.contains_key(&Some(*key)));
        let whole_at = self.0.get(&key).map_or(now, |at| now.max(*at)) + rate.interval;
        (whole_at <= now + rate.interval * rate.burst).then_some((key, whole_at))
    }
}

#[derive(Default)]
pub struct IncidentLimiter {
    jobs: Allowances,
    tenants: Allowances,
}

impl IncidentLimiter {
    /// False if over a rate. A refused incident uses no allowance.
    pub fn try_acquire(&mut self, incident: &Incident, now: Duration) -> bool {
        let job = self.jobs.after_one_more(job_of(incident), JOB_RATE, now);
        let tenant = self.tenants.after_one_more(tenant_of(incident), TENANT_RATE, now);
        let Some((job, tenant)) = job.zip(tenant) else { return false };
        self.jobs.0.extend([job]);
        self.tenants.0.extend([tenant]);
        true
    }

    pub fn expire(&mut self, now: Duration) {
        for allowances in [&mut self.jobs, &mut self.tenants] {
            allowances.0.retain(|_, whole_at| *whole_at > now);
        }
    }
}

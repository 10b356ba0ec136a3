//! Finds the incidents that happened to a job.

use rustc_hash::FxHashMap;
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobKey, JobRecord};

/// A fault can be logged after the exit that it caused. No pid is used again as soon as this.
const PID_SLACK_SECONDS: f64 = 60.0;

#[derive(Default)]
pub struct IncidentIndex<'a> {
    by_job: FxHashMap<(&'a str, &'a JobKey), Vec<&'a Incident>>,
    by_pid: FxHashMap<(&'a str, u32), Vec<&'a Incident>>,
}

impl<'a> IncidentIndex<'a> {
    pub fn new(incidents: impl Iterator<Item = &'a Incident>) -> Self {
        let mut index = Self::default();
        for incident in incidents {
            let hostname = incident.hostname.as_str();
            for job in incident.job.iter().chain(incident.jobs_hit.iter().map(|hit| &hit.job)) {
                index.by_job.entry((hostname, job)).or_default().push(incident);
            }
            for (pid, _) in incident.subjects() {
                let Some(pid) = pid else { continue };
                index.by_pid.entry((hostname, pid)).or_default().push(incident);
            }
        }
        index
    }

    /// Returns each once, the earliest first.
    pub fn of(&self, records: &[&'a JobRecord]) -> Vec<&'a Incident> {
        let mut found = Vec::new();
        for record in records {
            let hostname = record.hostname.as_str();
            let overlaps = |incident: &Incident, slack: f64| {
                incident.last_timestamp_seconds >= record.start_timestamp_seconds - slack
                    && incident.timestamp_seconds <= record.last_timestamp_seconds() + slack
            };
            // A unit that restarts has the same key a moment later, so a key gets no slack.
            let of_job = self.by_job.get(&(hostname, &record.key)).into_iter().flatten();
            found.extend(of_job.copied().filter(|incident| overlaps(incident, 0.0)));
            let of_pids = record.pids.iter().filter_map(|pid| self.by_pid.get(&(hostname, *pid)));
            found.extend(of_pids.flatten().copied().filter(|one| overlaps(one, PID_SLACK_SECONDS)));
        }
        sort_by_time(&mut found);
        found
    }
}

/// This also removes those that are listed twice.
pub fn sort_by_time(incidents: &mut Vec<&Incident>) {
    incidents
        .sort_by(|a, b| a.timestamp_seconds.total_cmp(&b.timestamp_seconds).then(a.id.cmp(&b.id)));
    incidents.dedup_by_key(|incident| &incident.id);
}

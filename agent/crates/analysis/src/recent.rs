//! Makes the document of `/api/v1/recent` from the history's latest entries. It copies only what the
//! page shows, so that no stack can get onto the port.

use warpwatch_model::history::LatestEntries;
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::{JobGrouping, JobRecord};
use warpwatch_model::recent::{FinishedJob, Recent, RecentIncident};

use crate::jobs::busy_ratio;
use crate::overview::job_name;

/// Each list of `entries` should have one more than [`Recent::MAX_ROWS`], if there are so many.
pub fn recent(entries: LatestEntries) -> Recent {
    let LatestEntries { incidents, jobs, caveats } = entries;
    Recent {
        has_more_incidents: incidents.len() > Recent::MAX_ROWS,
        incidents: incidents.into_iter().take(Recent::MAX_ROWS).map(incident_row).collect(),
        has_more_jobs: jobs.len() > Recent::MAX_ROWS,
        jobs: jobs.into_iter().take(Recent::MAX_ROWS).map(job_row).collect(),
        caveats,
        ..Recent::empty()
    }
}

fn incident_row(incident: Incident) -> RecentIncident {
    let own = job_name(&incident.workload, incident.comm.as_deref(), incident.pid);
    let hit = incident.jobs_hit.iter();
    let hit =
        hit.map(|job| job_name(&job.workload, job.comm.as_deref(), job.pids.first().copied()));
    RecentIncident {
        job_names: [own].into_iter().chain(hit).flatten().collect(),
        id: incident.id,
        kind: incident.kind,
        timestamp_seconds: incident.timestamp_seconds,
        last_timestamp_seconds: incident.last_timestamp_seconds,
        count: incident.count,
        uuids: incident.uuids,
        summary: incident.summary,
        evidence: incident.evidence,
    }
}

fn job_row(record: JobRecord) -> FinishedJob {
    let name = job_name(&record.workload, record.comm.as_deref(), record.pids.first().copied());
    let ending = record.ending.clone().unwrap_or_default();
    FinishedJob {
        name: name.unwrap_or_else(|| record.key.name.clone()),
        user: JobGrouping::User.value_of(&record),
        start_timestamp_seconds: record.start_timestamp_seconds,
        end_timestamp_seconds: record.last_timestamp_seconds(),
        ending: ending.kind,
        ending_evidence: ending.evidence,
        gpus: record.gpus.len(),
        held_gpu_seconds: record.held_gpu_seconds(),
        busy_ratio: busy_ratio(record.gpus.iter()),
        is_estimate: record.is_estimate(),
        id: record.id,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_lists_are_cut_and_have_no_stacks() {
        let thread = json!({ "python": [{ "function": "secret_model", "file": "a.py" }] });
        let mut hang: Incident = serde_json::from_value(json!({
            "kind": "hang", "labels": { "slurm_job": "77" }, "waiting": [{ "pid": 7 }],
        }))
        .unwrap();
        hang.waiting[0].stack = serde_json::from_value(json!({ "threads": [thread] })).unwrap();
        assert!(json!(hang).to_string().contains("secret_model"));

        let incidents = vec![hang; Recent::MAX_ROWS + 1];
        let jobs = vec![JobRecord::default(); Recent::MAX_ROWS];
        let recent = recent(LatestEntries { incidents, jobs, caveats: Vec::new() });
        assert_eq!([recent.incidents.len(), recent.jobs.len()], [Recent::MAX_ROWS; 2]);
        assert!(recent.has_more_incidents && !recent.has_more_jobs);
        assert_eq!(recent.incidents[0].job_names, ["job 77"]);
        assert!(!json!(recent).to_string().contains("secret_model"));
    }
}

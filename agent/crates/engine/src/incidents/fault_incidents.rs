//! Makes the incident of a GPU's fault, or folds it into one that it continues or repeats.

use std::time::Duration;

use warpwatch_model::device::FALLEN_OFF_THE_BUS;
use warpwatch_model::incident::{Incident, IncidentKind};
use warpwatch_model::jobs::JobKey;

use super::gathered_fault::{GatheredFault, MAX_SYMPTOMS, SAME_FAULT};
use super::jobs_hit::jobs_hit;
use super::surroundings::Surroundings;
use super::symptoms::Symptom;
use super::table::{Announcement, IncidentTable};

/// NVML's event and the log's line about one fault arrive within this time of each other.
const REPORT_DELAY_SECONDS: f64 = 5.0;
/// A line's time, as it is read after a restart, can be this far from when it was first read.
const LOG_DRIFT: Duration = Duration::from_secs(60);
const MAX_JOBS_HIT: usize = 64;
const MAX_JOBS_DESCRIBED: usize = 8;

fn describe(fault: &GatheredFault, around: &Surroundings) -> Incident {
    let GatheredFault { device, symptoms, unix_time, reported_at, .. } = fault;
    let mut incident = Incident {
        kind: IncidentKind::GpuFault,
        timestamp_seconds: unix_time.as_secs_f64(),
        last_timestamp_seconds: unix_time.as_secs_f64(),
        count: 1,
        uuid: device.uuid.clone(),
        uuids: device.uuid.iter().cloned().collect(),
        pci_address: device.pci_address.clone(),
        fold_key: device.pci_address.clone().or(device.uuid.clone()).unwrap_or_default(),
        summary: device.summary(&symptoms[0], around.polls),
        evidence: symptoms.iter().map(|symptom| symptom.evidence.clone()).collect(),
        fault: Some(symptoms[0].kind.name().to_owned()),
        xid: symptoms[0].xid,
        ..Incident::default()
    };
    match (reported_at, &device.uuid) {
        (Some(at), Some(uuid)) => {
            incident.jobs_hit = jobs_hit(uuid, *at, around);
            incident.evidence.push(describe_jobs(&incident));
            incident.jobs_hit.truncate(MAX_JOBS_HIT);
        }
        (Some(_), None) => incident.evidence.push("which jobs it hit is not known".to_owned()),
        (None, _) => {
            let unknown = "it happened before the agent started, so which jobs it hit is not known";
            incident.evidence.push(unknown.to_owned());
        }
    }
    incident
}

fn describe_jobs(incident: &Incident) -> String {
    let titles = incident.jobs_hit.iter().take(MAX_JOBS_DESCRIBED).map(|job| job.title());
    let titles = titles.collect::<Vec<_>>().join(", ");
    match incident.jobs_hit.len() {
        0 => "no job was seen on the GPU".to_owned(),
        count if count <= MAX_JOBS_DESCRIBED => format!("it hit {titles}"),
        count => format!("it hit {titles}, and {} more", count - MAX_JOBS_DESCRIBED),
    }
}

pub fn record(fault: &GatheredFault, around: &Surroundings, table: &mut IncidentTable) {
    let new = describe(fault, around);
    let at = new.timestamp_seconds;
    let margin = if fault.reported_at.is_some() { SAME_FAULT } else { LOG_DRIFT }.as_secs_f64();
    let is_same_fault = |old: &Incident| {
        (old.timestamp_seconds - margin..=old.last_timestamp_seconds + margin).contains(&at)
    };
    let is_alike = |old: &Incident| (&old.fault, old.xid) == (&new.fault, new.xid);
    let is_known =
        |old: &Incident, job: &JobKey| old.jobs_hit.iter().any(|known| known.job == *job);
    let fits = |old: &Incident| {
        let hits_no_other = new.jobs_hit.iter().all(|one| is_known(old, &one.job));
        fault.device.is(&old.uuid, &old.pci_address)
            && (is_same_fault(old) || (is_alike(old) && hits_no_other))
    };
    let Some(entry) = table.find(&new, fits) else {
        table.add(new, Announcement::Due, around.clock);
        return;
    };
    if fault.reported_at.is_none() && is_same_fault(entry.get()) {
        return;
    }
    let old = entry.change();
    if is_alike(old) && at > old.last_timestamp_seconds + REPORT_DELAY_SECONDS {
        old.count = old.count.saturating_add(1);
        old.last_timestamp_seconds = at;
        // A later sign of the same fault is no reason to name a job that has come since.
        for job in &new.jobs_hit {
            if old.jobs_hit.len() < MAX_JOBS_HIT && !is_known(old, &job.job) {
                old.jobs_hit.push(job.clone());
            }
        }
    }
    let is_clearer =
        new.xid.is_some() && (old.xid.is_none() || new.xid == Some(FALLEN_OFF_THE_BUS));
    if is_clearer {
        (old.summary, old.fault, old.xid) = (new.summary.clone(), new.fault.clone(), new.xid);
    }
    for Symptom { evidence, .. } in &fault.symptoms {
        if old.evidence.len() < 2 * MAX_SYMPTOMS && !old.evidence.contains(evidence) {
            old.evidence.push(evidence.clone());
        }
    }
}

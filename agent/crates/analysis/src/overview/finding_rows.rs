//! Names the job and the devices of each finding, and marks the processes and jobs that it is about.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;
use warpwatch_model::device::{Device, DeviceClass};
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::overview::{FindingRow, HoldUp, ProcessRow};
use warpwatch_model::snapshot::{OutOfMemoryExit, Snapshot};

use super::job_rows::{LiveJob, devices_of, job_name};
use super::keys::opaque_key;

/// A finding about a process names a GPU too, and is not about that GPU.
pub fn is_about_device(finding: &Finding, device: &Device) -> bool {
    finding.subject.pid.is_none() && names_device(finding, device)
}

fn names_device(finding: &Finding, device: &Device) -> bool {
    let is_of_npu = finding.kind == FindingKind::NpuDown;
    match &finding.subject {
        Subject { uuid: Some(uuid), .. } => device.identity.uuid.as_ref() == Some(uuid),
        Subject { pci_address: Some(address), .. } => {
            device.identity.pci_address.as_ref() == Some(address)
        }
        Subject { index, .. } => {
            *index == Some(device.identity.index)
                && is_of_npu == (device.kind.class == DeviceClass::Npu)
        }
    }
}

/// The findings come worst first, so the first one that marks a row is its worst.
pub fn finding_rows(
    snapshot: &Snapshot,
    processes: &mut [ProcessRow],
    jobs: &mut [LiveJob],
) -> Vec<FindingRow> {
    let mut places = FxHashMap::default();
    for (job_index, job) in jobs.iter().enumerate() {
        places.extend(job.processes.iter().map(|row| (processes[*row].pid, (*row, job_index))));
    }
    let mut rows = Vec::with_capacity(snapshot.findings.len());
    for (index, finding) in snapshot.findings.iter().enumerate() {
        let (concerned, mut its_jobs): (Vec<usize>, BTreeSet<usize>) = (finding.pids.iter())
            .filter_map(|pid| places.get(pid).copied())
            .filter(|(row, _)| !has_taken_the_pid(&processes[*row], finding, snapshot))
            .unzip();
        // A job can outlive the process that a finding is about, and some findings name no process.
        if its_jobs.is_empty() && !finding.subject.workload.can_recur() {
            its_jobs.extend(jobs.iter().position(|job| job.workload == finding.subject.workload));
        }
        let only_job = its_jobs.first().filter(|_| its_jobs.len() == 1).map(|job| &jobs[*job]);
        let Subject { workload, comm, pid, .. } = &finding.subject;
        let mut row = FindingRow {
            finding: finding.clone(),
            key: opaque_key((finding.kind.name(), &finding.subject)),
            job: only_job.map(|job| job.key.clone()),
            job_name: match only_job {
                Some(job) => Some(job.name.clone()),
                None if its_jobs.is_empty() => match exits_of(finding, snapshot).next() {
                    Some(latest) => {
                        job_name(workload, Some(&latest.labels.comm), latest.labels.pid)
                    }
                    None => job_name(workload, comm.as_deref(), *pid),
                },
                None => workload.title().or_else(|| Some(format!("{} jobs", its_jobs.len()))),
            },
            devices: device_names(finding, snapshot, concerned.iter().map(|row| &processes[*row])),
            live_pids: concerned.iter().map(|row| processes[*row].pid).collect(),
            device_jobs: Vec::new(),
        };
        for process in concerned {
            mark_process(&mut processes[process], &row, snapshot);
        }
        for job in jobs_on_its_device(finding, snapshot, processes, jobs) {
            if its_jobs.is_empty() && row.device_jobs.len() < FindingRow::MAX_DEVICE_JOBS {
                row.device_jobs.push(jobs[job].key.clone());
            }
            if finding.severity >= Severity::Warning && !its_jobs.contains(&job) {
                jobs[job].device_finding.get_or_insert(index);
            }
        }
        for job in its_jobs {
            jobs[job].worst_finding.get_or_insert(index);
        }
        rows.push(row);
    }
    rows
}

/// The exited processes that the finding is about. The latest comes first.
fn exits_of<'a>(
    finding: &Finding,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = &'a OutOfMemoryExit> {
    let exits = snapshot.out_of_memory_exits.iter();
    exits.filter(|exit| {
        finding.is_about_exits() && *exit.labels.workload == finding.subject.workload
    })
}

/// The indexes of the jobs that have a process on the device that the finding is about.
fn jobs_on_its_device(
    finding: &Finding,
    snapshot: &Snapshot,
    processes: &[ProcessRow],
    jobs: &[LiveJob],
) -> Vec<usize> {
    let device = snapshot.devices.iter().find(|device| is_about_device(finding, device));
    let Some(name) = device.map(Device::title) else { return Vec::new() };
    let is_on_it = |row: &usize| processes[*row].devices.contains(&name);
    (0..jobs.len()).filter(|job| jobs[*job].processes.iter().any(is_on_it)).collect()
}

/// A finding can outlast its process, whose pid another process may have by now.
fn has_taken_the_pid(row: &ProcessRow, finding: &Finding, snapshot: &Snapshot) -> bool {
    let subject = &finding.subject;
    if subject.pid != Some(row.pid) {
        return finding.is_about_exits();
    }
    let is_about_an_exited_rank = finding.kind == FindingKind::RankWaitedFor
        && snapshot.ranks.iter().any(|rank| rank.id.pid == row.pid && rank.exited_at.is_some());
    is_about_an_exited_rank
        || subject.comm.as_ref().is_some_and(|comm| *comm != row.comm)
        || subject.workload.title() != row.workload
}

fn mark_process(process: &mut ProcessRow, row: &FindingRow, snapshot: &Snapshot) {
    process.worst_finding.get_or_insert_with(|| row.mark());
    match row.finding.kind {
        FindingKind::RankWaitedFor => process.holds_up = Some(HoldUp::WaitedFor),
        FindingKind::RankSlow => process.holds_up = process.holds_up.or(Some(HoldUp::Slow)),
        FindingKind::ProcessFailing => {
            let age = snapshot.taken_at.as_secs_f64() - row.finding.since_timestamp_seconds;
            process.state_seconds = Some(age.max(0.0));
        }
        _ => {}
    }
}

fn device_names<'a>(
    finding: &Finding,
    snapshot: &Snapshot,
    processes: impl Iterator<Item = &'a ProcessRow>,
) -> Vec<String> {
    if let Some(device) = snapshot.devices.iter().find(|device| names_device(finding, device)) {
        return vec![device.title()];
    }
    if finding.is_about_exits() {
        let uuids: BTreeSet<&str> =
            exits_of(finding, snapshot).flat_map(|exit| &exit.uuids).map(|uuid| &**uuid).collect();
        let was_used = |device: &&Device| {
            device.identity.uuid.as_deref().is_some_and(|uuid| uuids.contains(uuid))
        };
        return snapshot.devices.iter().filter(was_used).map(Device::title).collect();
    }
    let Subject { pci_address, index, .. } = &finding.subject;
    let without_a_row = pci_address.clone().or(index.map(|index| format!("GPU {index}")));
    without_a_row.map_or_else(|| devices_of(processes), |name| vec![name])
}

//! Writes incidents for a person.

use std::collections::BTreeSet;

use warpwatch_model::host_report::Activity;
use warpwatch_model::incident::{HangEnding, HitJob, HungRank, Incident, IncidentKind, Neighbour};
use warpwatch_model::stack::ProcessStack;
use warpwatch_model::workload::Workload;

use crate::plain_text::{ShowTime, bytes, duration, indented, notes, safe_text, table_lines};
use crate::stack_text::thread_lines;
use crate::table::{Table, TableColumn};

const MAX_LISTED: usize = 100;

/// The incidents have to be in the order of their times.
pub fn incidents_text(incidents: &[Incident], caveats: &BTreeSet<String>, at: ShowTime) -> String {
    let newest = &incidents[incidents.len().saturating_sub(MAX_LISTED)..];
    let mut paragraphs: Vec<_> = newest.iter().map(|one| incident_lines(one, at)).collect();
    match incidents.len() {
        0 => paragraphs.push(vec!["No incident matches.".into()]),
        1..=MAX_LISTED => {}
        all => paragraphs.push(vec![format!(
            "These are the newest {MAX_LISTED} of {all} incidents. Use --until for earlier ones, or \
             --json for all."
        )]),
    }
    paragraphs.push(notes(caveats));
    safe_text(paragraphs)
}

pub(crate) fn incident_lines(incident: &Incident, at: ShowTime) -> Vec<String> {
    let kind = match incident.kind {
        IncidentKind::OutOfMemory => "Out of memory",
        IncidentKind::Hang => "Hang",
        IncidentKind::FatalError => "Fatal error",
        IncidentKind::GpuFault => "GPU fault",
        IncidentKind::Other => "Incident",
    };
    let mut subject = Vec::from_iter(incident.workload.title());
    // A hang's own process and GPU are those of a rank that waits, so they would mislead a glance.
    if incident.waited_for.is_empty() || subject.is_empty() {
        subject.extend(incident.pid.map(|pid| process_name(pid, incident.comm.as_deref())));
        subject.extend(incident.uuid.clone().or_else(|| incident.pci_address.clone()));
    }
    subject.push(format!("on {}", incident.hostname));
    let heading = format!("{}  {kind}: {}", at(incident.timestamp_seconds), subject.join(", "));

    let mut body = vec![incident.summary.clone()];
    body.extend(incident.evidence.iter().map(|line| format!("- {line}")));
    if incident.count > 1 {
        let last = at(incident.last_timestamp_seconds);
        let count = incident.count;
        body.push(match incident.kind {
            // An allocator's own retries are among them, so one error of the job can be several.
            IncidentKind::OutOfMemory => format!("{count} calls failed, the last at {last}."),
            _ => format!("It happened {count} times, last at {last}."),
        });
    }
    body.extend(hang_length(incident));
    body.extend(neighbour_lines(&incident.neighbours));
    body.extend(hit_job_lines(&incident.jobs_hit));
    body.extend(rank_lines(incident));
    [heading].into_iter().chain(indented(body)).collect()
}

fn process_name(pid: u32, comm: Option<&str>) -> String {
    comm.map_or(format!("process {pid}"), |comm| format!("process {pid} ({comm})"))
}

fn hang_length(incident: &Incident) -> Option<String> {
    let length = duration(incident.duration_seconds?);
    Some(match incident.ending {
        None => format!("It had lasted {length} when this was last updated."),
        Some(HangEnding::WentOn) => format!("It lasted {length}, and the job then went on."),
        Some(HangEnding::Exited) => format!("It lasted {length}, until the job exited."),
        Some(HangEnding::Unknown) => format!("It lasted {length} or more. Its end was not seen."),
    })
}

fn neighbour_lines(neighbours: &[Neighbour]) -> Vec<String> {
    if neighbours.is_empty() {
        return Vec::new();
    }
    let row = |one: &Neighbour| {
        let bound = if one.is_partial { "at least " } else { "" };
        let age = one.memory_used_age_seconds.map(|age| format!(", {} earlier", duration(age)));
        [
            one.pid.to_string(),
            one.comm.clone().unwrap_or_default(),
            one.workload.title().unwrap_or_default(),
            one.allocated_bytes.map_or("-".into(), |held| format!("{bound}{}", bytes(held))),
            one.memory_used_bytes.map_or("-".into(), |used| bytes(used) + &age.unwrap_or_default()),
        ]
    };
    let (left, right) = (TableColumn::left, TableColumn::right);
    let columns =
        [right("PID"), left("PROGRAM"), left("JOB"), right("ALLOCATED"), left("NVML'S FIGURE")];
    table_lines(Table::new("Others on that GPU:", columns, neighbours.iter().map(row)))
}

fn hit_job_lines(jobs: &[HitJob]) -> Vec<String> {
    let line = |hit: &HitJob| {
        let title = hit.workload.title().unwrap_or(format!("process group {}", hit.job.name));
        let comm = hit.comm.as_ref().map(|comm| format!(" ({comm})")).unwrap_or_default();
        let pids = hit.pids.iter().map(u32::to_string).collect::<Vec<_>>().join(", ");
        let how = match hit.pids.len() {
            0 => "it had no process on the GPU".into(),
            1 => format!("process {pids}"),
            _ => format!("processes {pids}"),
        };
        let exit = if hit.had_exited { ", which had just exited" } else { "" };
        format!("  {title}{comm}: {how}{exit}")
    };
    let heading = (!jobs.is_empty()).then(|| "Jobs that were hit:".to_owned());
    heading.into_iter().chain(jobs.iter().map(line)).collect()
}

/// Most ranks of a job wait at the same place, so each stack is shown once.
fn rank_lines(incident: &Incident) -> Vec<String> {
    let waited_for = incident.waited_for.iter().map(|rank| ("Waited for", rank));
    let waiting = incident.waiting.iter().map(|rank| ("Waiting", rank));
    let (mut lines, mut shown) = (Vec::new(), Vec::<&ProcessStack>::new());
    for (role, rank) in waited_for.chain(waiting) {
        lines.push(format!("{role}: {}", rank_heading(rank, &incident.workload)));
        let Some(stack) = &rank.stack else { continue };
        match shown.iter().find(|earlier| has_same_frames(earlier, stack)) {
            Some(earlier) => {
                lines.push(format!("  Its stacks are those of process {}.", earlier.pid))
            }
            None => {
                lines.extend(thread_lines(stack).into_iter().filter(|line| !line.is_empty()));
                shown.push(stack);
            }
        }
    }
    lines
}

fn has_same_frames(one: &ProcessStack, other: &ProcessStack) -> bool {
    let mut pairs = one.threads.iter().zip(&other.threads);
    !one.threads.is_empty()
        && one.threads.len() == other.threads.len()
        && pairs
            .all(|(a, b)| (&a.in_call, &a.python, &a.native) == (&b.in_call, &b.python, &b.native))
}

fn rank_heading(rank: &HungRank, of_incident: &Workload) -> String {
    let mut parts = Vec::from_iter(rank.rank.map(|number| format!("rank {number}")));
    parts.push(process_name(rank.pid, Some(&rank.comm)));
    parts.extend(rank.workload.title().filter(|_| rank.workload != *of_incident));
    let activity = match rank.activity {
        Activity::Working => Some("working"),
        Activity::WaitingForGpu => Some("waiting for its GPU"),
        Activity::InNccl => Some("inside NCCL"),
        Activity::OffGpu => Some("with no work on its GPU"),
        Activity::Silent => Some("making no progress"),
        Activity::Failing => Some("unable to use its GPU"),
        Activity::Exited => Some("exited"),
        Activity::Unknown => None,
    };
    parts.extend(activity.map(str::to_owned));
    parts.join(", ")
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn text(incidents: Value) -> String {
        let incidents: Vec<Incident> = serde_json::from_value(incidents).unwrap();
        incidents_text(&incidents, &BTreeSet::new(), &|time| format!("T{time}"))
    }

    #[test]
    fn each_kind_shows_its_details() {
        let rank = |rank: u32, line: u32| {
            let python = json!([{ "function": "step", "file": "train.py", "line": line }]);
            let threads = json!([{ "tid": 10 + rank, "name": "python3", "python": python }]);
            json!({ "pid": 10 + rank, "rank": rank, "comm": "python3", "activity": "silent",
                    "stack": { "pid": 10 + rank, "threads": threads } })
        };
        let shown = text(json!([
            { "kind": "out_of_memory", "hostname": "n", "timestamp_seconds": 1, "count": 3,
              "last_timestamp_seconds": 2, "pid": 5, "comm": "a\u{1b}[2J", "uuid": "GPU-a",
              "labels": { "slurm_job": "7" }, "summary": "No room.", "evidence": ["It asked."],
              "neighbours": [
                { "pid": 6, "comm": "big\nline", "allocated_bytes": 40u64 << 30, "is_partial": true },
                { "pid": 8, "memory_used_bytes": 1024, "memory_used_age_seconds": 2 }] },
            { "kind": "hang", "hostname": "n", "timestamp_seconds": 3, "summary": "It hangs.",
              "duration_seconds": 600, "ending": "exited",
              "waited_for": [rank(0, 7)], "waiting": [rank(1, 9), rank(2, 9)] },
            { "kind": "gpu_fault", "hostname": "n", "timestamp_seconds": 4, "summary": "Xid 79.",
              "uuid": "GPU-a", "jobs_hit": [
                { "labels": { "namespace": "a", "pod": "b" }, "is_assigned": true },
                { "job": { "kind": "process_group", "name": "9" }, "comm": "x", "pids": [9], "had_exited": true }] },
        ]));
        let expected = r"T1  Out of memory: job 7, process 5 (a\x1b[2J), GPU-a, on n
  No room.
  - It asked.
  3 calls failed, the last at T2.
  Others on that GPU:
    PID  PROGRAM            ALLOCATED  NVML'S FIGURE
      6  big\x0aline  at least 40 GiB  -
      8                             -  1 KiB, 2 s earlier

T3  Hang: on n
  It hangs.
  It lasted 10.0 min, until the job exited.
  Waited for: rank 0, process 10 (python3), making no progress
    Main thread 10 (python3)
      Python  step (train.py:7)
  Waiting: rank 1, process 11 (python3), making no progress
    Main thread 11 (python3)
      Python  step (train.py:9)
  Waiting: rank 2, process 12 (python3), making no progress
    Its stacks are those of process 11.

T4  GPU fault: GPU-a, on n
  Xid 79.
  Jobs that were hit:
    a/b: it had no process on the GPU
    process group 9 (x): process 9, which had just exited
";
        assert_eq!(shown, expected);
    }

    #[test]
    fn a_long_list_has_the_newest_and_says_so() {
        let shown = text((0..150).map(|time| json!({ "timestamp_seconds": time })).collect());
        assert!(shown.starts_with("T50 ") && shown.contains("newest 100 of 150"), "{shown}");
        assert_eq!(text(json!([])), "No incident matches.\n");
    }
}

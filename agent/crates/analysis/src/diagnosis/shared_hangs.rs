//! Finds the GPUs and MIG instances that stay busy although none of their several processes submits
//! work. One of those is stuck, and where NVML has no figure for each, nothing says which.

use std::collections::BTreeMap;

use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};

use super::gpu_load::{self, GpuLoad};
use super::process_view::DiagnosisClock;
use super::stalls::JudgedProcess;

pub fn findings(processes: &[JudgedProcess], clock: DiagnosisClock) -> Vec<Finding> {
    let mut silent_users = BTreeMap::<_, Vec<_>>::new();
    for process in processes.iter().filter(|process| process.stall.is_none()) {
        if let GpuLoad::SharedBusy(listing, _) = process.load {
            let place = (listing.gpu.identity.index, gpu_load::gpu_instance(listing));
            silent_users.entry(place).or_default().push((process, listing));
        }
    }
    let finding = |users: Vec<(&JudgedProcess, _)>| {
        let (first, listing) = users[0];
        if users.len() < gpu_load::possible_causes(listing).count() {
            return None;
        }
        let since = users.iter().filter_map(|(process, _)| process.view.silent_since).max()?;
        let workload = &first.view.seen.labels.workload;
        let mut subject = Subject::of_device(listing.gpu);
        if users.iter().all(|(process, _)| process.view.seen.labels.workload == *workload) {
            subject.workload = (**workload).clone();
        }
        let count = users.len();
        let summary =
            format!("one of the {count} processes on {} is stuck", gpu_load::place(listing));
        let age = clock.age_text(since);
        let since = clock.to_unix(since);
        Some(
            Finding::new(FindingKind::JobStuck, Severity::Critical, subject, since, summary)
                .because(first.load.evidence()?)
                .because(format!("none of them has submitted work for {age}"))
                .because(
                    "cannot tell which of them it is; a single very long kernel would look the \
                     same",
                )
                .advise(
                    "Run `warpwatch stack`, and look for the one that polls or waits for its GPU.",
                ),
        )
    };
    let mut findings: Vec<_> = silent_users.into_values().filter_map(finding).collect();
    // The instances of one GPU are one subject, which can have only one finding of a kind.
    findings.sort_by(|a, b| a.subject.cmp(&b.subject));
    findings.dedup_by(|later, first| {
        let is_same_subject = later.subject == first.subject;
        if is_same_subject {
            first.evidence.push(format!("likewise, {}", later.summary));
        }
        is_same_subject
    });
    findings
}

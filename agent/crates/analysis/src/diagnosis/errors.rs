//! Judges driver errors by what they mean. Healthy jobs get many: libraries test for features with
//! calls that fail, and a caching allocator frees its cache only after an allocation has failed.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::cuda::{self, DRIVER};
use warpwatch_model::device::Figure;
use warpwatch_model::finding::{Finding, FindingKind, Severity, Subject};
use warpwatch_model::snapshot::{ErrorRun, OutOfMemoryExit};
use warpwatch_model::units;

use super::process_view::{DiagnosisClock, ProcessView};

/// Errors count as repeated from this many, if they have also gone on for `--stuck-after`.
const REPEATED_ERRORS: u64 = 5;
/// Repeated errors are over when there has been none for this long.
const QUIET_TIME: Duration = Duration::from_secs(60);
/// An allocator that frees its cache has tried again within this time.
const RETRY_TIME: Duration = Duration::from_secs(5);
/// These errors can come from the hardware as well as from the job's own kernels.
const HARDWARE_ERRORS: [i32; 3] = [214, 220, 226];
const MEMORY_ADVICE: &str = "`warpwatch incidents` shows who held that GPU's memory. If the job itself did, lower its \
     batch size or its cache's size.";

fn is_repeated(errors: &ErrorRun, clock: DiagnosisClock) -> bool {
    errors.count >= REPEATED_ERRORS
        && errors.last.saturating_sub(errors.first) >= clock.stuck_after
        && clock.age(errors.last) < QUIET_TIME
}

fn describe(errors: &ErrorRun, clock: DiagnosisClock) -> String {
    let (name, age) = (DRIVER.error_name(errors.code), clock.age_text(errors.first));
    let first = format!("{} returned {name} {age} ago", errors.api);
    match errors.count {
        1 => first,
        count => format!("{first}, the first of {count} such failures"),
    }
}

/// Finds a process whose context is lost, or all of whose launches fail.
pub fn failing(process: &ProcessView, clock: DiagnosisClock) -> Option<Finding> {
    let failures = &process.seen.failures;
    let finding = |errors: &ErrorRun, predicate| {
        let since = clock.to_unix(errors.first);
        let finding =
            process.finding(FindingKind::ProcessFailing, Severity::Critical, since, predicate);
        finding.because(describe(errors, clock))
    };
    if let Some(errors) = &failures.fatal {
        let advice = if HARDWARE_ERRORS.contains(&errors.code) {
            "Restart the process, and check its GPU's findings: the hardware may be the cause."
        } else {
            "Restart the process. To find the kernel, run it with CUDA_LAUNCH_BLOCKING=1 or under \
             compute-sanitizer."
        };
        let cause = cuda::fatal_error_cause(errors.code)?;
        return Some(
            finding(errors, "can no longer use its GPU")
                .because(format!("{cause}, and after that CUDA refuses all work in the context"))
                .advise(advice),
        );
    }
    let errors = failures.launches.as_deref().filter(|errors| is_repeated(errors, clock))?;
    Some(
        finding(errors, "fails every launch")
            .because("no launch has been seen to succeed since")
            .advise("Read the job's log, and check that it was built for this GPU and driver."),
    )
}

fn describe_allocation(errors: &ErrorRun, clock: DiagnosisClock) -> String {
    let size = errors.requested_bytes.map(|bytes| units::bytes(bytes as f64));
    let size = size.map(|size| format!("; the last asked for {size}"));
    describe(errors, clock) + &size.unwrap_or_default()
}

/// Finds a process that has run out of memory, and has either stopped or keeps failing.
pub fn out_of_memory(process: &ProcessView, clock: DiagnosisClock) -> Option<Finding> {
    let errors = process.seen.failures.out_of_memory.as_deref()?;
    let has_stopped = process.seen.work.last_launch <= Some(errors.last)
        && clock.age(errors.first) >= RETRY_TIME.min(clock.stuck_after)
        && clock.age(errors.last) < OutOfMemoryExit::SHOWN_FOR;
    let outcome = if is_repeated(errors, clock) {
        "no allocation of such a size has succeeded since"
    } else if has_stopped {
        "no retry has succeeded, and it has launched nothing since"
    } else {
        return None;
    };
    let since = clock.to_unix(errors.first);
    let mut finding = process
        .finding(FindingKind::OutOfMemory, Severity::Warning, since, "has run out of memory")
        .because(describe_allocation(errors, clock))
        .because(outcome)
        .advise(MEMORY_ADVICE);
    for listing in &process.listings {
        if let Some(used) = listing.gpu.figures.get(Figure::MemoryUsed)
            && let Some(total) = listing.gpu.figures.get(Figure::MemoryTotal)
            && let Some(own) = listing.entry.memory_bytes
        {
            let [used, total, own] = [used, total, own as f64].map(units::bytes);
            let gpu = listing.gpu.title();
            finding.evidence.push(format!(
                "{gpu} has {used} of {total} in use, of which this process holds {own}"
            ));
        }
    }
    Some(finding)
}

/// Makes one finding for each workload, so that a job which crashes in a loop makes one series.
pub fn out_of_memory_exits(exits: &[OutOfMemoryExit], clock: DiagnosisClock) -> Vec<Finding> {
    let mut by_workload = BTreeMap::<_, Vec<_>>::new();
    for exit in exits {
        by_workload.entry(&exit.labels.workload).or_default().push(exit);
    }
    let finding = |exits: Vec<&OutOfMemoryExit>| {
        let OutOfMemoryExit { labels, errors, exited_at, .. } = exits[0];
        let mut summary = format!("process {} ({})", labels.pid?, labels.comm);
        summary.extend(labels.workload.title().map(|workload| format!(" of {workload}")));
        summary += " ran out of memory and exited";
        let subject = Subject::of_workload(&labels.workload);
        let since = clock.to_unix(errors.first);
        let mut finding =
            Finding::new(FindingKind::OutOfMemory, Severity::Warning, subject, since, summary)
                .because(describe_allocation(errors, clock))
                .because(format!("it exited {} ago", clock.age_text(*exited_at)))
                .advise(MEMORY_ADVICE);
        if exits.len() > 1 {
            finding
                .evidence
                .push(format!("{} more ran out of memory and exited before it", exits.len() - 1));
        }
        finding.pids = exits.iter().filter_map(|exit| exit.labels.pid).collect();
        Some(finding)
    };
    by_workload.into_values().filter_map(finding).collect()
}

//! Says why a process ended, and which of its processes' endings is a job's.

use warpwatch_model::cuda::{self, DRIVER};
use warpwatch_model::jobs::{EndingKind, JobEnding};
use warpwatch_model::process::ExitStatus;
use warpwatch_model::units;

use crate::incidents::GpuFault;
use crate::processes::process::TracedProcess;
use crate::shared::SharedState;

/// When one rank fails, the others can go on until their watchdog ends them, after ten minutes.
const FAILURE_SPREAD_SECONDS: f64 = 900.0;
/// A job whose last process ends well this long after another one failed has got over that.
const RECOVERY_SECONDS: f64 = 60.0;
const SIGNAL_NAMES: [(u8, &str); 12] = [
    (1, "SIGHUP"),
    (2, "SIGINT"),
    (3, "SIGQUIT"),
    (4, "SIGILL"),
    (6, "SIGABRT"),
    (7, "SIGBUS"),
    (8, "SIGFPE"),
    (9, "SIGKILL"),
    (11, "SIGSEGV"),
    (13, "SIGPIPE"),
    (15, "SIGTERM"),
    (24, "SIGXCPU"),
];

/// How one process ended. Times are on the monotonic clock.
#[derive(Clone)]
pub struct ProcessEnding {
    pub started_at: f64,
    pub ended_at: f64,
    pub ending: JobEnding,
}

impl ProcessEnding {
    /// Takes the latest fault of the job's GPUs for the cause, if the process failed soon after it.
    pub fn with_fault(self, fault: Option<&GpuFault>) -> JobEnding {
        let mut ending = self.ending;
        let limit = match ending.kind {
            EndingKind::FatalError | EndingKind::Hang => FAILURE_SPREAD_SECONDS,
            EndingKind::Failed | EndingKind::Killed => RECOVERY_SECONDS,
            _ => return ending,
        };
        if let Some(fault) = fault.filter(|fault| self.ended_at - fault.at.as_secs_f64() <= limit) {
            ending.kind = EndingKind::GpuFault;
            ending.evidence.push(fault.summary.clone());
        }
        ending
    }

    /// Whether this is the job's ending, and not that of a process which ended earlier.
    pub fn outranks(&self, earlier: &Self) -> bool {
        let is_success = self.ending.kind == EndingKind::Completed;
        let limit = if is_success { RECOVERY_SECONDS } else { FAILURE_SPREAD_SECONDS };
        self.started_at > earlier.ended_at
            || self.ended_at - earlier.ended_at > limit
            || (self.ending.kind.precedence(), self.ended_at)
                < (earlier.ending.kind.precedence(), earlier.ended_at)
    }
}

/// `stuck_seconds` is for how long the process had been stuck, if it was at its last diagnosis.
pub fn of_exit(
    process: &TracedProcess,
    stuck_seconds: Option<f64>,
    shared: &SharedState,
) -> JobEnding {
    let who = format!("process {} ({})", process.id.pid, process.identity.comm_label());
    let mut ending = JobEnding { pid: Some(process.id.pid), ..JobEnding::default() };
    let exit = match process.exit_status {
        Some(ExitStatus::Code(code)) => {
            ending.exit_code = Some(code);
            ending.kind = if code == 0 { EndingKind::Completed } else { EndingKind::Failed };
            format!("{who} exited with status {code}")
        }
        Some(ExitStatus::Signal(signal)) => {
            ending.signal = Some(signal);
            ending.kind = EndingKind::Killed;
            let name = SIGNAL_NAMES.iter().find(|(number, _)| *number == signal);
            let name =
                name.map_or_else(|| format!("signal {signal}"), |(_, name)| (*name).to_owned());
            format!("{who} was ended by {name}")
        }
        None => format!("{who} exited, with a status that was not seen"),
    };

    let cause = if let Some(errors) = &process.activity.failures.fatal {
        let meaning = cuda::fatal_error_cause(errors.code).unwrap_or_default();
        let error = DRIVER.error_name(errors.code);
        Some((EndingKind::FatalError, format!("{} had failed with {error}: {meaning}", errors.api)))
    } else if let Some(exit) = process.out_of_memory_exit(shared) {
        let size = exit.errors.requested_bytes.map(|bytes| units::bytes(bytes as f64));
        let size = size.unwrap_or_else(|| "an allocation".to_owned());
        let evidence =
            format!("{} had found no room for {size}, and no kernel followed", exit.errors.api);
        Some((EndingKind::OutOfMemory, evidence))
    } else {
        let seconds = stuck_seconds.filter(|_| ending.kind != EndingKind::Completed);
        seconds.map(|seconds| {
            (EndingKind::Hang, format!("it had been stuck for {}", units::age(seconds)))
        })
    };
    ending.evidence.push(exit);
    if let Some((kind, evidence)) = cause {
        ending.kind = kind;
        ending.evidence.push(evidence);
    }
    ending
}

pub fn of_kind(kind: EndingKind, evidence: impl Into<String>) -> JobEnding {
    JobEnding { kind, evidence: vec![evidence.into()], ..JobEnding::default() }
}

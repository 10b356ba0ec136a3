//! Finds what wastes a GPU without breaking anything: memory that is held and not used, and
//! compilations that go on long after a job has warmed up.

use std::time::Duration;

use warpwatch_model::finding::{Finding, FindingKind, Severity};
use warpwatch_model::units;

use super::history::ProcessHistory;
use super::process_view::{DiagnosisClock, ProcessView};

const HELD_BYTES: u64 = 1 << 30;
/// A server may well have no request for a shorter time.
const IDLE_TIME: Duration = Duration::from_secs(3600);
const WARM_UP_TIME: Duration = Duration::from_secs(30 * 60);

pub fn held_but_idle(
    process: &ProcessView,
    history: &ProcessHistory,
    clock: DiagnosisClock,
) -> Option<Finding> {
    let last_submission = process.seen.work.last_submission.unwrap_or_default();
    let since = process.silent_since?.max(last_submission).max(history.last_maybe_busy);
    let held = process.memory_used_bytes().filter(|bytes| *bytes > HELD_BYTES)?;
    (clock.age(since) >= IDLE_TIME).then(|| {
        let predicate = format!("holds {} and does not use its GPU", units::bytes(held as f64));
        process
            .finding(FindingKind::HeldButIdle, Severity::Info, clock.to_unix(since), &predicate)
            .because(format!("it has launched and copied nothing for {}", clock.age_text(since)))
            .advise("Ask its owner. It is often a notebook, or a server with no requests.")
    })
}

pub fn compiling_after_warm_up(
    process: &ProcessView,
    history: &ProcessHistory,
    clock: DiagnosisClock,
) -> Option<Finding> {
    let first_launch =
        process.seen.work.first_launch.filter(|at| clock.age(*at) >= WARM_UP_TIME)?;
    let periods = history.last_quarter.periods()?;
    let counts = periods.map(|(start, end)| end.totals.compilations - start.totals.compilations);
    let began = periods[0].0.at;
    (!counts.contains(&0)).then(|| {
        let (kind, since) = (FindingKind::CompilingAfterWarmUp, clock.to_unix(began));
        process
            .finding(kind, Severity::Info, since, "keeps compiling or loading kernels")
            .because(format!(
                "it made {} compilations and module loads in the last {}, spread over that whole \
                 time",
                counts.iter().sum::<u64>(),
                clock.age_text(began)
            ))
            .because(format!("its first launch was {} ago", clock.age_text(first_launch)))
            .advise("Its input shapes probably vary: pad or bucket them.")
    })
}

//! Decides for each process whether it is running, waiting, stuck or idle.
//!
//! Only some calls have their ends probed, and a job that polls or waits on a lock is in no call at
//! all. But however it waits for its GPU, that GPU stays busy while it submits nothing.

use std::time::Duration;

use warpwatch_model::cuda::{Api, Effect, MemoryKind, Operation};
use warpwatch_model::overview::{ProcessJudgement, ProcessState};
use warpwatch_model::snapshot::BlockedCall;

use super::gpu_load::{self, GpuLoad};
use super::process_view::{DiagnosisClock, ProcessView};

/// A process is waiting when one call has blocked for this long and nothing was submitted since.
const WAITING_AFTER: Duration = Duration::from_millis(500);
/// A process is idle when it has submitted nothing for this long.
const IDLE_AFTER: Duration = Duration::from_secs(5);
/// A call that can take minutes in a healthy job counts as a hang only after this long.
const SLOW_CALL_LIMIT: Duration = Duration::from_secs(600);
/// A reading of NVML counts once this share of `--stuck-after` has passed, since before that the
/// GPU may only be working its queue off. It is below 1 because polls are seconds apart.
const EARLIEST_READING: f64 = 0.8;
/// A process that has done no work since it was first watched fell silent earlier than that.
const EARLIEST_READING_IF_NEVER_SEEN: f64 = 0.5;
/// A thread with this many launches has been doing the job's work.
const WORKING_THREAD_LAUNCHES: u64 = 100;

const NO_FIGURE: &str = "a hang outside a timed call looks the same, since NVML has no \
                         utilization for this process";
const SHARED_FIGURE: &str = "its GPU is busy, and NVML does not say with whose work";
const SUSPENDED: &str = "a signal or a debugger has stopped it, and it has no work on its GPU";
const EXCLUDED: &str = "--include or --exclude leaves it out, so only NVML's figures are known";
const SAMPLED: &str =
    "--overhead-budget has its frequent calls sampled, so their counts are estimates";

/// Why a process counts as stuck.
#[derive(Clone, Copy)]
pub struct Stall<'a> {
    pub since: Duration,
    /// The call that it is known to be in.
    pub call: Option<BlockedCall>,
    pub load: GpuLoad<'a>,
}

pub struct JudgedProcess<'a> {
    pub view: ProcessView<'a>,
    pub judgement: ProcessJudgement,
    /// What NVML has shown since the process fell silent.
    pub load: GpuLoad<'a>,
    pub stall: Option<Stall<'a>>,
    /// Whether it is silent, and neither the probes nor NVML can tell if it waits for its GPU.
    pub needs_stack: bool,
}

impl<'a> JudgedProcess<'a> {
    pub fn new(view: ProcessView<'a>, clock: DiagnosisClock) -> Self {
        let unobserved = match view.seen {
            seen if seen.is_excluded => Some((ProcessState::Excluded, EXCLUDED)),
            seen if seen.is_between_samples => Some((ProcessState::Running, SAMPLED)),
            _ => None,
        };
        if let Some((state, caveat)) = unobserved {
            let judgement = ProcessJudgement::new(state, Some(caveat));
            return Self {
                view,
                judgement,
                load: GpuLoad::Unknown,
                stall: None,
                needs_stack: false,
            };
        }
        let silent_since = view.silent_since.filter(|at| clock.age(*at) >= clock.stuck_after);
        let load = silent_since.map_or(GpuLoad::Unknown, |since| {
            let has_worked = view.seen.work.last_progress.is_some();
            let share = if has_worked { EARLIEST_READING } else { EARLIEST_READING_IF_NEVER_SEEN };
            GpuLoad::of(&view, since + clock.stuck_after.mul_f64(share))
        });
        let in_call = view.seen.calls_in_flight.iter().find(|call| is_hung(call, &view, clock));
        let is_suspended =
            view.is_stopped() && matches!(GpuLoad::of(&view, Duration::ZERO), GpuLoad::Idle);
        let stall = match (in_call, load, silent_since) {
            _ if is_suspended => None,
            (Some(call), ..) => Some(Stall { since: call.began, call: Some(*call), load }),
            (None, GpuLoad::Busy(..), Some(since)) => Some(Stall { since, call: None, load }),
            (None, GpuLoad::SharedBusy(listing, _), Some(since))
                if gpu_load::possible_causes(listing).nth(1).is_none() =>
            {
                Some(Stall { since, call: None, load })
            }
            _ => None,
        };
        let needs_stack = silent_since.is_some()
            && stall.is_none()
            && view.seen.calls_in_flight.is_empty()
            && !view.is_stopped()
            && !gpu_load::is_busy_without_calls(&view)
            && matches!(
                GpuLoad::of(&view, Duration::ZERO),
                GpuLoad::SharedBusy(..) | GpuLoad::Unknown
            );
        let stall = stall.or_else(|| {
            let since = silent_since.filter(|_| needs_stack)?;
            is_held_in_driver(&view, since, clock).then_some(Stall { since, call: None, load })
        });
        let judgement = match stall {
            Some(_) => state(ProcessState::Stuck),
            None if is_suspended => ProcessJudgement::new(ProcessState::Idle, Some(SUSPENDED)),
            None => short_of_stuck(&view, clock),
        };
        Self { view, judgement, load, stall, needs_stack }
    }

    /// Whether it is silent, and NVML can neither show nor rule out that it hangs.
    pub fn may_hang_unseen(&self) -> bool {
        matches!(self.judgement.caveat, Some(NO_FIGURE | SHARED_FIGURE))
    }
}

fn state(state: ProcessState) -> ProcessJudgement {
    ProcessJudgement::new(state, None)
}

/// Loading, compiling, starting the driver and pinning memory can take minutes with nothing wrong.
fn is_slow_by_nature(api: &Api) -> bool {
    match api.operation {
        Operation::Load | Operation::Compile | Operation::Instantiate => true,
        Operation::Allocate(kind) => kind == MemoryKind::PinnedHost,
        Operation::Other => !matches!(api.effect, Effect::Unmap | Effect::DestroyStream),
        _ => false,
    }
}

/// How long a process may be in this call before it counts as stuck.
fn time_limit(api: Option<&Api>, clock: DiagnosisClock) -> Duration {
    if api.is_some_and(is_slow_by_nature) {
        clock.stuck_after.max(SLOW_CALL_LIMIT)
    } else {
        clock.stuck_after
    }
}

/// Whether a stack from this silence shows a thread that stays inside libcuda.
fn is_held_in_driver(process: &ProcessView, silent_since: Duration, clock: DiagnosisClock) -> bool {
    process.seen.driver_stay.as_ref().is_some_and(|stay| {
        let api = stay.call.as_deref().and_then(Api::with_name);
        stay.first_seen >= silent_since && clock.age(silent_since) >= time_limit(api, clock)
    })
}

fn is_hung(call: &BlockedCall, process: &ProcessView, clock: DiagnosisClock) -> bool {
    let limit = time_limit(Some(call.api), clock);
    let age = clock.age(call.began);
    if age < limit {
        return false;
    }
    let has_stopped = |last: Option<Duration>| last.is_none_or(|last| clock.age(last) >= limit);
    let work = &process.seen.work;
    if call.own_launches == 0 {
        // A helper thread may wait for as long as it likes while the others work.
        return has_stopped(work.last_progress);
    }
    let others_only_tick =
        call.own_launches >= WORKING_THREAD_LAUNCHES && call.launches_of_others <= age.as_secs();
    has_stopped(work.last_launch) || others_only_tick
}

fn short_of_stuck(process: &ProcessView, clock: DiagnosisClock) -> ProcessJudgement {
    let seen = process.seen;
    let idle = seen.work.last_submission.map(|at| clock.age(at));
    let is_blocked =
        seen.calls_in_flight.first().is_some_and(|call| clock.age(call.began) >= WAITING_AFTER);
    if is_blocked && idle.is_none_or(|idle| idle >= WAITING_AFTER) {
        return state(ProcessState::Waiting);
    }
    if idle.is_some_and(|idle| idle < IDLE_AFTER) && seen.is_traced {
        return state(ProcessState::Running);
    }
    let caveat = match GpuLoad::of(process, Duration::ZERO) {
        GpuLoad::Busy(..) if seen.is_traced => return state(ProcessState::Waiting),
        GpuLoad::Busy(..) | GpuLoad::Idle => None,
        GpuLoad::SharedBusy(..) => Some(SHARED_FIGURE),
        GpuLoad::Unknown => Some(NO_FIGURE),
    };
    if seen.is_traced {
        return ProcessJudgement::new(ProcessState::Idle, caveat);
    }
    // A process that has made no call although it has probes may have hung before they came.
    let caveat = caveat
        .filter(|_| seen.watched_since.is_some() && !gpu_load::is_busy_without_calls(process));
    ProcessJudgement::new(ProcessState::NotTraced, caveat)
}

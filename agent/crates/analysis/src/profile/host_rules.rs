//! The verdict on a live process, from its host-side time and NVML's utilization.

use warpwatch_model::units::{self, format_ns, percent, seconds};

use super::gpu_utilization::GpuUtilization;
use super::steps::ProcessSteps;
use super::time_use::{TimeBreakdown, TimeUse};
use super::verdict::{Conclusion, ProfileVerdict, list_shares};

// An activity needs this share of a process's active time to decide the verdict.
const COMPILING_SHARE: f64 = 0.3;
pub(super) const COPYING_SHARE: f64 = 0.4;
const WAITING_SHARE: f64 = 0.5;
const LAUNCHING_SHARE: f64 = 0.7;
/// Input needs this share where the GPU is known to have had no work meanwhile.
pub(super) const UNHIDDEN_INPUT_SHARE: f64 = 0.15;
/// Input needs this share where the GPU may have worked meanwhile.
const INPUT_SHARE: f64 = 0.4;

/// A loader that takes less than this share of each step is not what starves a job. A host that waits
/// less than this for its GPU has no queue of work that could hide a fetch.
const NEGLIGIBLE_SHARE: f64 = 0.05;

// A process is launch-bound only with at least this rate and this number of launches.
const MIN_LAUNCHES_PER_SECOND: f64 = 2000.0;
pub(super) const MIN_LAUNCHES: u64 = 100;

/// A GPU that is busy for this share of the time is not waiting for its host.
pub(super) const BUSY_GPU_SHARE: f64 = 0.9;
/// A GPU that is busy for less than this is not what limits its process.
const IDLE_GPU_SHARE: f64 = 0.4;
/// A GPU that idles for this share of the time has a cause on the host worth naming.
pub(super) const NOTABLE_IDLE_SHARE: f64 = 0.25;
/// Without a figure of its own, a process that launches less often is not taken for the one that
/// keeps its GPU busy. NVML does not list every user of a GPU.
const MIN_LAUNCHES_PER_SECOND_OF_BUSY_GPU: f64 = 200.0;
/// Gaps of one kind count as a pattern only if there are this many.
const MIN_REPEATED_GAPS: u64 = 3;

struct HostRules<'a> {
    time: &'a TimeUse,
    steps: &'a ProcessSteps,
    shares: TimeBreakdown<f64>,
    utilization: GpuUtilization,
}

/// The first rule that fits gives the verdict. `longest_call` is a name and its nanoseconds.
pub(super) fn judge(
    time: &TimeUse,
    steps: &ProcessSteps,
    utilization: GpuUtilization,
    longest_call: Option<(&str, u64)>,
) -> Conclusion {
    let rules = HostRules { time, steps, shares: time.shares().unwrap_or_default(), utilization };
    let mut conclusion = compiling(time)
        .or_else(|| rules.copy_bound())
        .or_else(|| rules.waiting_for_loader())
        .or_else(|| rules.starved_of_input().map(|starved| with_loaders_part(starved, steps)))
        .or_else(|| rules.waiting_on_gpu())
        .or_else(|| rules.launch_bound())
        .unwrap_or_else(|| rules.unclear(longest_call));
    conclusion.evidence.extend(time_shares(time));
    conclusion
}

/// Returns the sentence that says where the process's host-side time went, if it had any.
pub(super) fn time_shares(time: &TimeUse) -> Option<String> {
    let shares = time.shares()?;
    let list = list_shares([
        (shares.launching, "to launching"),
        (shares.copying, "to copies"),
        (shares.waiting, "to waits"),
        (shares.compiling, "to compilations and loads"),
        (shares.before_input, "to gaps that end with an upload"),
        (shares.elsewhere, "to other work outside the driver"),
        (shares.other_calls, "to other calls"),
    ]);
    Some(format!("its {} on the host went: {list}", format_ns(time.active_ns())))
}

pub(super) fn compiling(time: &TimeUse) -> Option<Conclusion> {
    let has_compiler_gaps = time.compiler_gaps >= MIN_REPEATED_GAPS;
    let mut share = time.shares()?.compiling;
    let mut activity = "in compilations and module loads".to_owned();
    if has_compiler_gaps {
        share += time.compiler_gap_ns as f64 / time.active_ns() as f64;
        activity += &format!(", or in {} long gaps that ended with a load", time.compiler_gaps);
    }
    let reason = format!("it spent {} {activity}", of_its_time(share, time));
    (share >= COMPILING_SHARE).then(|| Conclusion::new(ProfileVerdict::Compiling, reason))
}

/// Says whether the gaps before a starved job's uploads are its loader's, where the ranges tell.
pub(super) fn with_loaders_part(mut starved: Conclusion, steps: &ProcessSteps) -> Conclusion {
    starved.evidence.extend(steps.wait_sentence());
    if steps.wait_ratio().is_some_and(|ratio| ratio < NEGLIGIBLE_SHARE) {
        return starved.advise(
            "The data loader is not the cause. Look at what else the host does before each upload.",
        );
    }
    starved
}

fn of_its_time(share: f64, time: &TimeUse) -> String {
    format!("{} of its {}", percent(share), format_ns(time.active_ns()))
}

impl HostRules<'_> {
    fn share(&self, nanoseconds: u64) -> f64 {
        nanoseconds as f64 / self.time.active_ns() as f64
    }

    fn launch_rate(&self) -> f64 {
        self.time.launches as f64 / seconds(self.time.active_ns())
    }

    fn is_gpu_mostly_idle(&self) -> bool {
        self.utilization.whole_gpu.is_some_and(|busy| busy < IDLE_GPU_SHARE)
    }

    fn keeps_gpu_busy(&self) -> bool {
        let can_be_own = self.utilization.own.is_some()
            || self.launch_rate() >= MIN_LAUNCHES_PER_SECOND_OF_BUSY_GPU;
        self.time.launches > 0
            && can_be_own
            && self.utilization.busy_with_own_work() >= Some(BUSY_GPU_SHARE)
    }

    fn copy_bound(&self) -> Option<Conclusion> {
        // A slow copy looks like one behind kernels, unless the GPU is known to have run few.
        let slow_copies =
            if self.is_gpu_mostly_idle() { self.share(self.time.maybe_copying_ns) } else { 0.0 };
        let copying = self.shares.copying + slow_copies;
        let spent = of_its_time(copying, self.time);
        let reason = format!("it spent {spent} in copies, or waiting for nothing else");
        (copying >= COPYING_SHARE && copying >= self.shares.waiting - slow_copies)
            .then(|| Conclusion::new(ProfileVerdict::CopyBound, reason))
    }

    fn waiting_for_loader(&self) -> Option<Conclusion> {
        let share =
            self.steps.lasting_wait_ratio().filter(|share| *share >= UNHIDDEN_INPUT_SHARE)?;
        // The utilization and the shares are of all its time, so they must mostly be of its steps.
        let period_ns = self.steps.period_ns()?;
        if self.share(period_ns.end - period_ns.start) < 0.5 || self.keeps_gpu_busy() {
            return None;
        }
        let mut reason = self.steps.wait_sentence()?;
        let waiting = self.shares.waiting;
        let is_unhidden = match self.utilization.busy_with_own_work() {
            Some(busy) => {
                reason +=
                    &format!(", and left its GPU idle for {} of the time", percent(1.0 - busy));
                1.0 - busy >= UNHIDDEN_INPUT_SHARE
            }
            None => waiting < NEGLIGIBLE_SHARE || (share >= INPUT_SHARE && waiting < WAITING_SHARE),
        };
        // A job that also launches too slowly, or does more elsewhere, has a larger cause.
        let other_gaps = self.shares.before_input + self.shares.elsewhere - share;
        let is_main_cause = share >= self.shares.launching.max(other_gaps);
        (is_unhidden && is_main_cause)
            .then(|| Conclusion::new(ProfileVerdict::StarvedOfInput, reason))
    }

    fn starved_of_input(&self) -> Option<Conclusion> {
        let TimeBreakdown { before_input, elsewhere, waiting, launching, .. } = self.shares;
        if self.time.input_gaps < MIN_REPEATED_GAPS
            || before_input < elsewhere.max(UNHIDDEN_INPUT_SHARE)
            || launching >= LAUNCHING_SHARE
            || self.keeps_gpu_busy()
        {
            return None;
        }
        let idle = self.utilization.busy_with_own_work().map(|busy| 1.0 - busy);
        let unhidden = self.share(self.time.unhidden_input_ns);
        let gaps = format!(
            "{} in {} gaps that ended with a copy to the GPU",
            of_its_time(before_input, self.time),
            self.time.input_gaps
        );
        let reason = if let Some(idle) = idle.filter(|idle| *idle >= NOTABLE_IDLE_SHARE) {
            let idle = percent(idle);
            format!("it left its GPU idle for {idle} of the time, and spent {gaps}, getting input")
        } else if unhidden >= UNHIDDEN_INPUT_SHARE {
            let idle = percent(unhidden);
            format!(
                "it left its GPU idle for {idle} of the time while it got input: it spent {gaps}"
            )
        } else if before_input >= INPUT_SHARE
            && waiting < WAITING_SHARE
            && idle.is_none_or(|idle| idle >= UNHIDDEN_INPUT_SHARE)
        {
            format!("it spent {gaps}")
        } else {
            return None;
        };
        Some(Conclusion::new(ProfileVerdict::StarvedOfInput, reason))
    }

    fn waiting_on_gpu(&self) -> Option<Conclusion> {
        let waited = of_its_time(self.shares.waiting, self.time);
        let reason = if self.shares.waiting >= WAITING_SHARE && !self.is_gpu_mostly_idle() {
            format!("it spent {waited} waiting for queued work")
        } else if self.keeps_gpu_busy() {
            format!("it kept its GPU busy, though it spent only {waited} in waits")
        } else {
            return None;
        };
        let mut conclusion = Conclusion::new(ProfileVerdict::WaitingOnGpu, reason);
        let GpuUtilization { whole_gpu, own, is_shared } = self.utilization;
        if is_shared && own.zip(whole_gpu).is_some_and(|(own, whole)| own * 2.0 < whole) {
            conclusion = conclusion.advise("Most of its GPU's time goes to other processes.");
        } else if let Some(busy) = whole_gpu.filter(|busy| 1.0 - busy >= NOTABLE_IDLE_SHARE) {
            conclusion.advise_filling(1.0 - busy);
        }
        Some(conclusion)
    }

    fn launch_bound(&self) -> Option<Conclusion> {
        let fits = self.shares.launching >= LAUNCHING_SHARE
            && self.launch_rate() >= MIN_LAUNCHES_PER_SECOND
            && self.time.launches >= MIN_LAUNCHES;
        let reason = format!(
            "it made {} launches a second, and spent {} in or between them",
            units::count(self.launch_rate()),
            of_its_time(self.shares.launching, self.time)
        );
        fits.then(|| Conclusion::new(ProfileVerdict::LaunchBound, reason))
    }

    fn unclear(&self, longest_call: Option<(&str, u64)>) -> Conclusion {
        let mut reason = if self.shares.waiting >= WAITING_SHARE {
            "it waited for a GPU that was mostly idle".to_owned()
        } else if self.time.launches == 0 {
            "it launched nothing".to_owned()
        } else {
            "no rule fits".to_owned()
        };
        if let Some((api, duration_ns)) = longest_call {
            reason += &format!("; its longest call was {api}, at {}", format_ns(duration_ns));
        }
        Conclusion::new(ProfileVerdict::Unclear, reason)
    }
}

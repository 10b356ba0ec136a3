//! The verdict on an imported trace. It has all of the GPU's work, so the GPU's own time decides,
//! and the host's calls only explain why the GPU was idle.

use warpwatch_model::units::{format_ns, percent};

use super::gpu_track::{GpuTimeShares, GpuTrack};
use super::host_rules::{
    self, BUSY_GPU_SHARE, COPYING_SHARE, MIN_LAUNCHES, NOTABLE_IDLE_SHARE, UNHIDDEN_INPUT_SHARE,
};
use super::steps::ProcessSteps;
use super::time_use::{TimeBreakdown, TimeUse};
use super::verdict::{Conclusion, ProfileVerdict, list_shares};

/// With no other cause, a GPU that is busy for this share of the time is what limits the job.
const LIMITING_BUSY_SHARE: f64 = 2.0 / 3.0;
/// Collectives that no computation hides limit the job from this share.
const COLLECTIVES_SHARE: f64 = 0.4;
/// The profiler is commonly active for three steps, which have two gaps between them.
const MIN_INPUT_GAPS: u64 = 2;

pub(super) fn judge(track: &GpuTrack, time: &TimeUse, steps: &ProcessSteps) -> Conclusion {
    let idle = idle_shares(track, time);
    let mut conclusion = first_rule_that_fits(track, time, steps, &idle);
    let GpuTimeShares { busy, computing, collectives, copying, .. } = track.shares;
    let work = list_shares([
        (computing, "in computation"),
        (collectives, "in collectives alone"),
        (copying, "in copies and memsets alone"),
        (track.shares.idle, "idle"),
    ]);
    conclusion.evidence.push(format!(
        "its GPU was busy {} of the {} from its first work, and ran kernels for {}, counting \
         overlapping streams once",
        percent(busy),
        format_ns(track.length_ns()),
        percent(computing + collectives),
    ));
    conclusion.evidence.push(format!("its GPU's time: {work}"));
    let causes = list_shares([
        (idle.launching, "while the host was launching"),
        (idle.before_input, "while the host got input"),
        (idle.waiting, "while the host waited for it"),
        (idle.copying + idle.compiling + idle.other_calls, "while the host was in other calls"),
        (idle.elsewhere, "while the host was outside the driver"),
    ]);
    if !causes.is_empty() && time.active_ns() > 0 {
        conclusion.evidence.push(format!("its GPU was idle {causes}"));
    }
    conclusion.evidence.extend(host_rules::time_shares(time));
    conclusion
}

/// Shares out the GPU's idle time by what the host did meanwhile, as shares of the whole track.
fn idle_shares(track: &GpuTrack, time: &TimeUse) -> TimeBreakdown<f64> {
    let mut idle_ns = time.gpu_idle_ns;
    if time.active_ns() == 0 {
        idle_ns.before_input = track.input_gap_ns;
    } else {
        idle_ns.elsewhere += track.idle_ns_during(&(0..time.start_ns))
            + track.idle_ns_during(&(time.end_ns..u64::MAX));
    }
    idle_ns.shares_of(track.length_ns())
}

fn first_rule_that_fits(
    track: &GpuTrack,
    time: &TimeUse,
    steps: &ProcessSteps,
    idle: &TimeBreakdown<f64>,
) -> Conclusion {
    let GpuTimeShares { busy, computing, collectives, copying, idle: all_idle } = track.shares;
    let idle_for = |share| format!("its GPU was idle for {} of the time", percent(share));
    if let Some(conclusion) = host_rules::compiling(time).filter(|_| busy < BUSY_GPU_SHARE) {
        return conclusion;
    }
    if copying >= COPYING_SHARE && copying >= computing + collectives {
        let reason = format!("its GPU did nothing but copy for {} of the time", percent(copying));
        return Conclusion::new(ProfileVerdict::CopyBound, reason);
    }
    if collectives >= COLLECTIVES_SHARE && collectives >= computing.max(all_idle) {
        let share = percent(collectives);
        let reason = format!("its GPU ran nothing but collectives for {share} of the time");
        return Conclusion::new(ProfileVerdict::WaitingOnGpu, reason).advise(
            "A collective also waits for the slowest rank, so compare the ranks' traces. Then \
             look at the network, and overlap communication with computation.",
        );
    }
    let is_main_cause = |share: f64| share * 2.0 >= all_idle;
    let idle_in_fetches_ns: u64 = steps.fetches_ns.iter().map(|ns| track.idle_ns_during(ns)).sum();
    let in_fetches = idle_in_fetches_ns as f64 / track.length_ns() as f64;
    if in_fetches >= UNHIDDEN_INPUT_SHARE
        && is_main_cause(in_fetches)
        && steps.fetches_ns.len() as u64 >= MIN_INPUT_GAPS
    {
        let reason = format!("{} while the host was in its data loader", idle_for(in_fetches));
        let mut conclusion = Conclusion::new(ProfileVerdict::StarvedOfInput, reason);
        conclusion.evidence.extend(steps.wait_sentence());
        return conclusion;
    }
    if idle.before_input >= UNHIDDEN_INPUT_SHARE
        && is_main_cause(idle.before_input)
        && track.input_gaps.max(time.input_gaps) >= MIN_INPUT_GAPS
    {
        let reason = format!("{} while the host got input", idle_for(idle.before_input));
        let starved = Conclusion::new(ProfileVerdict::StarvedOfInput, reason);
        return host_rules::with_loaders_part(starved, steps);
    }
    if idle.launching >= NOTABLE_IDLE_SHARE
        && is_main_cause(idle.launching)
        && time.launches >= MIN_LAUNCHES
    {
        let reason = format!("{} while the host was launching", idle_for(idle.launching));
        return Conclusion::new(ProfileVerdict::LaunchBound, reason);
    }
    if busy >= LIMITING_BUSY_SHARE {
        let reason = format!("its GPU was idle for only {} of the time", percent(all_idle));
        let mut conclusion = Conclusion::new(ProfileVerdict::WaitingOnGpu, reason);
        if busy < BUSY_GPU_SHARE {
            conclusion.advise_filling(all_idle);
        }
        return conclusion;
    }
    if is_main_cause(idle.waiting) {
        let reason = format!("{}, mostly with work queued", idle_for(all_idle));
        return Conclusion::new(ProfileVerdict::Unclear, reason).advise(
            "The trace does not show what held that work back. Look for another process on the \
             GPU, and for kernels of CUDA graphs that the profiler missed.",
        );
    }
    Conclusion::new(ProfileVerdict::Unclear, format!("{}, and no rule fits", idle_for(all_idle)))
}

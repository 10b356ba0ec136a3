//! Sorts the time for which a job holds one GPU by what the job did with it.

use warpwatch_model::jobs::GpuTimeUse;

use super::span::TimeSpan;
use crate::processes::progress::LAUNCH_PAUSE;

/// From this busy ratio on, a job that launches nothing still has kernels running.
const BUSY_RATIO: f64 = 0.05;

/// What a job's processes on one GPU have done in one round. Times are on the monotonic clock.
#[derive(Clone, Copy, Default)]
pub struct RoundActivity {
    /// Whether it has a process there that the probes see, and one that they do not.
    pub has_traced_process: bool,
    pub has_untraced_process: bool,
    /// Whether the job has a process that may be on this GPU or on another of its own.
    pub may_have_process: bool,
    /// Whether a process is older than the probes, so that its first kernel may have been missed.
    pub has_unseen_past: bool,
    pub has_submitted: bool,
    /// From the first to the last of the latest launches that had no pause among them.
    pub launch_run: Option<TimeSpan>,
    pub launches: u64,
    /// These two are those of the process that has most.
    pub data_wait_seconds: f64,
    pub gpu_wait_seconds: f64,
    pub is_stuck: bool,
}

/// The held time since the last kernel. What it was shows only later: a pause between kernels, a
/// hang, or the end of the job.
#[derive(Default)]
struct QuietTime {
    /// No poll has said anything about this part yet.
    unjudged: f64,
    gpu_idle: f64,
    gpu_busy: f64,
}

#[derive(Default)]
pub struct TimeUseTracker {
    settled: GpuTimeUse,
    quiet: QuietTime,
    has_started: bool,
    has_submitted: bool,
    last_launch: f64,
}

impl TimeUseTracker {
    /// Goes on from a stored record.
    pub fn continuing(stored: GpuTimeUse) -> Self {
        let settled = GpuTimeUse {
            never_used: 0.0,
            before_first_kernel: stored.before_first_kernel + stored.never_used,
            after_last_kernel: 0.0,
            ..stored
        };
        Self {
            settled,
            quiet: QuietTime { gpu_idle: stored.after_last_kernel, ..QuietTime::default() },
            has_started: stored.working + stored.idle + stored.stuck > 0.0,
            has_submitted: stored.never_used == 0.0,
            last_launch: 0.0,
        }
    }

    /// Adds `held_seconds`, which is the job's share of the GPU during `span`.
    pub fn add(
        &mut self,
        span: TimeSpan,
        held_seconds: f64,
        activity: &RoundActivity,
        busy_ratio: Option<f64>,
    ) {
        self.has_submitted |= activity.has_submitted;
        self.has_started |= activity.has_unseen_past || activity.has_untraced_process;
        if activity.has_untraced_process && !activity.has_traced_process && !activity.is_stuck {
            return self.add_untraced(held_seconds, busy_ratio);
        }
        if activity.may_have_process && !activity.has_traced_process {
            self.settled.unknown += held_seconds;
            return;
        }
        let scale = held_seconds / span.seconds();
        let run = activity.launch_run.filter(|run| run.end >= span.start && run.start < span.end);
        let mut quiet = held_seconds;
        let mut working = 0.0;
        if let Some(run) = run {
            let lead = (span.clamp(run.start) - span.start) * scale;
            quiet = (span.end - span.clamp(run.end)) * scale;
            working = (held_seconds - lead - quiet).max(0.0);
            self.end_quiet_time(lead, run, span, activity.gpu_wait_seconds * scale);
        } else if !self.has_started {
            self.settled.before_first_kernel += held_seconds;
            return;
        }

        let mut data_wait = activity.data_wait_seconds * scale;
        for time in [&mut quiet, &mut working] {
            self.settled.waiting_for_data += take_up_to(time, &mut data_wait);
        }
        self.settled.working += working;
        self.quiet.unjudged += quiet;
        self.note_gpu_wait(activity.gpu_wait_seconds * scale);
        if activity.is_stuck && run.is_none() {
            let QuietTime { unjudged, gpu_idle, gpu_busy } = std::mem::take(&mut self.quiet);
            self.settled.stuck += unjudged + gpu_idle + gpu_busy;
        }
    }

    /// Only NVML can tell what a process without probes does.
    fn add_untraced(&mut self, held_seconds: f64, busy_ratio: Option<f64>) {
        match busy_ratio {
            Some(ratio) if ratio >= BUSY_RATIO => self.quiet.gpu_busy += held_seconds,
            Some(_) => {
                self.settled.working += std::mem::take(&mut self.quiet.gpu_busy);
                self.settled.idle += held_seconds;
            }
            None => self.settled.unknown += held_seconds,
        }
    }

    /// `lead` is the round's held time before the run of launches.
    fn end_quiet_time(&mut self, lead: f64, run: TimeSpan, span: TimeSpan, gpu_wait_seconds: f64) {
        if std::mem::replace(&mut self.has_started, true) {
            self.quiet.unjudged += lead;
        } else {
            self.settled.before_first_kernel += lead;
        }
        self.note_gpu_wait(gpu_wait_seconds);
        let QuietTime { unjudged, gpu_idle, gpu_busy } = std::mem::take(&mut self.quiet);
        let had_paused = run.start >= span.start;
        self.settled.idle += gpu_idle + if had_paused { unjudged } else { 0.0 };
        self.settled.working += gpu_busy + if had_paused { 0.0 } else { unjudged };
        self.last_launch = run.end;
    }

    /// A wait for the GPU that has returned shows that kernels ran for that long.
    fn note_gpu_wait(&mut self, mut seconds: f64) {
        self.quiet.gpu_busy += take_up_to(&mut self.quiet.unjudged, &mut seconds);
    }

    /// NVML's utilization covers the last second, so a poll just after a launch says nothing of the
    /// time since.
    pub fn note_poll(&mut self, polled_at: f64, busy_ratio: f64) {
        if polled_at - self.last_launch >= LAUNCH_PAUSE.as_secs_f64() {
            let QuietTime { unjudged, gpu_idle, gpu_busy } = &mut self.quiet;
            let judged = if busy_ratio >= BUSY_RATIO { gpu_busy } else { gpu_idle };
            *judged += std::mem::take(unjudged);
        }
    }

    pub fn totals(&self, has_ended: bool) -> GpuTimeUse {
        let mut totals = self.settled;
        totals.working += self.quiet.gpu_busy;
        let quiet = if has_ended { &mut totals.after_last_kernel } else { &mut totals.idle };
        *quiet += self.quiet.unjudged + self.quiet.gpu_idle;
        if !self.has_started && !self.has_submitted {
            totals.never_used = std::mem::take(&mut totals.before_first_kernel);
        }
        totals
    }
}

/// Takes from `time` as much as `wanted` still asks for, and returns that.
fn take_up_to(time: &mut f64, wanted: &mut f64) -> f64 {
    let taken = time.min(*wanted);
    *time -= taken;
    *wanted -= taken;
    taken
}

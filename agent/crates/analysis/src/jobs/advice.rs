//! Advice on how a job used its GPUs. Each rule gives the figure that it rests on.

use warpwatch_model::jobs::{EndingKind, GpuTimeUse, JobGpu};
use warpwatch_model::units::percent;

use super::ending_advice::ending_advice;
use super::job::{MergedJob, busy_ratio, mean, sm_activity, tensor_activity};
use super::row::JobAdvice;
use crate::plain_text::{bytes, duration};

const MAX_ADVICE: usize = 3;
/// A job's use of its GPUs is judged only if it ran for this long, and watched for this share of that.
const MIN_JUDGED_SECONDS: f64 = 60.0;
const MIN_WATCHED_RATIO: f64 = 0.8;
/// Every job takes a while to start, to save and to end, so a shorter loss is not worth a word.
const MIN_LOSS_SECONDS: f64 = 300.0;
const MIN_LOSS_RATIO: f64 = 0.25;
const MIN_DATA_WAIT_RATIO: f64 = 0.2;
const MIN_STUCK_RATIO: f64 = 0.1;
/// A GPU that is this busy loses little, whatever its host does meanwhile.
const WELL_USED_RATIO: f64 = 0.8;
const LOW_BUSY_RATIO: f64 = 0.4;
const LOW_SM_ACTIVITY: f64 = 0.2;
const LOW_MEMORY_RATIO: f64 = 0.2;
const HIGH_SM_ACTIVITY: f64 = 0.5;
const NO_TENSOR_ACTIVITY: f64 = 0.01;

/// The rules are in the order of how sure and how cheap their remedies are.
pub fn advise(job: &MergedJob) -> Vec<JobAdvice> {
    let mut advice = Vec::from_iter(ending_advice(job));
    let sums = job.sums();
    let is_watched = sums.observed_ratio() >= MIN_WATCHED_RATIO
        && sums.time_use_seconds.unknown <= (1.0 - MIN_WATCHED_RATIO) * sums.held_gpu_seconds;
    if !is_watched {
        return advice;
    }
    advice.extend(unused_gpus(job));
    if let Some(used) = UsedGpus::of(job) {
        let rules = [stuck, data_wait, slow_start, late_end, idle, low_utilization, small_kernels];
        advice.extend(rules.iter().filter_map(|rule| rule(&used)));
        advice.extend(no_tensor_cores(&used).or_else(|| small_memory(&used)));
    }
    advice.truncate(MAX_ADVICE);
    advice
}

fn is_never_used(gpu: &JobGpu) -> bool {
    let GpuTimeUse { never_used, unknown, .. } = gpu.time_use_seconds;
    never_used > 0.0 && never_used + unknown >= 0.99 * gpu.held_seconds
}

fn unused_gpus(job: &MergedJob) -> Option<JobAdvice> {
    let mut gpus = job.distinct_gpus();
    // A GPU that could not be told may be one of the others, unless the job was given it.
    gpus.retain(|gpu, all| gpu.uuid.is_some() || all.iter().any(|gpu| gpu.is_assigned));
    let unused: Vec<_> =
        gpus.values().filter(|all| all.iter().all(|gpu| is_never_used(gpu))).collect();
    let lost: f64 =
        unused.iter().copied().flatten().map(|gpu| gpu.time_use_seconds.never_used).sum();
    // A job that runs, or that failed, may not have come to its GPU work yet.
    let ran_to_its_end = matches!(job.ending(), Some(EndingKind::Completed | EndingKind::Released));
    let least = if ran_to_its_end { MIN_JUDGED_SECONDS } else { MIN_LOSS_SECONDS };
    if unused.is_empty() || lost < least * unused.len() as f64 {
        return None;
    }
    let (lost, so_far) = (duration(lost), if job.is_running() { " so far" } else { "" });
    let text = match (unused.len(), gpus.len()) {
        (unused, all) if unused == all => format!(
            "It gave its GPUs no work{so_far}, in {lost} of GPU time. Check that the program is \
             built for CUDA and finds a GPU, or run it without one."
        ),
        (unused, all) => format!(
            "{unused} of its {all} GPUs got no work{so_far}, in {lost} of GPU time. Ask for {}, or \
             start a process for each GPU.",
            all - unused
        ),
    };
    Some(JobAdvice { kind: "unused_gpus", text })
}

/// The GPUs that got work. Those that got none would dilute every share.
struct UsedGpus<'j, 'a> {
    job: &'j MergedJob<'a>,
    gpus: Vec<&'a JobGpu>,
    held_seconds: f64,
    /// The mean length of the job's records.
    duration_seconds: f64,
    time_use: GpuTimeUse,
}

impl<'j, 'a> UsedGpus<'j, 'a> {
    fn of(job: &'j MergedJob<'a>) -> Option<Self> {
        let gpus: Vec<_> = job.gpus().filter(|gpu| !is_never_used(gpu)).collect();
        let mut time_use = GpuTimeUse::default();
        gpus.iter().for_each(|gpu| time_use.add(&gpu.time_use_seconds));
        let held_seconds = gpus.iter().map(|gpu| gpu.held_seconds).sum();
        let duration_seconds = job.sums().duration_seconds / job.records.len() as f64;
        let used = Self { job, gpus, held_seconds, duration_seconds, time_use };
        (held_seconds > 0.0 && duration_seconds >= MIN_JUDGED_SECONDS).then_some(used)
    }

    /// Turns GPU time into the job's own, which is longer on a shared GPU and shorter on many.
    fn elapsed(&self, gpu_seconds: f64) -> f64 {
        gpu_seconds / self.held_seconds * self.duration_seconds
    }

    fn iter(&self) -> impl Iterator<Item = &'a JobGpu> {
        self.gpus.iter().copied()
    }

    /// Words a loss as `40% of its time (12.0 min)`, if it is both long and a large share.
    fn loss(&self, seconds: f64, least_ratio: f64) -> Option<String> {
        let (ratio, each) = (seconds / self.held_seconds, self.elapsed(seconds));
        (ratio >= least_ratio && each >= MIN_LOSS_SECONDS)
            .then(|| format!("{} of its time ({})", percent(ratio), duration(each)))
    }

    /// A share of a shared GPU says nothing on whether the job could have kept it busy.
    fn has_worked_alone(&self) -> bool {
        self.elapsed(self.time_use.working) >= MIN_LOSS_SECONDS
            && self.iter().all(|gpu| !gpu.is_estimate)
    }

    /// Divides a mean over the whole time by the busy share, so that pauses do not lower it.
    fn while_busy(&self, activity: Option<f64>) -> Option<f64> {
        let busy = busy_ratio(self.iter()).filter(|busy| *busy >= LOW_BUSY_RATIO)?;
        let measured: f64 = self.iter().map(|gpu| gpu.activity_seconds).sum();
        let is_measured =
            self.has_worked_alone() && measured >= MIN_WATCHED_RATIO * self.held_seconds;
        activity.filter(|_| is_measured).map(|activity| (activity / busy).min(1.0))
    }
}

fn stuck(used: &UsedGpus) -> Option<JobAdvice> {
    let loss = used.loss(used.time_use.stuck, MIN_STUCK_RATIO)?;
    let text = format!(
        "It was stuck for {loss}. While that lasts, `warpwatch why` says which rank the others wait \
         for, and at which line."
    );
    (used.job.ending() != Some(EndingKind::Hang)).then_some(JobAdvice { kind: "stuck", text })
}

/// A host that waits for its loader while the GPU works through its queue loses nothing.
fn data_wait(used: &UsedGpus) -> Option<JobAdvice> {
    let ratio = used.time_use.waiting_for_data / used.held_seconds;
    let busy = busy_ratio(used.iter());
    if ratio < MIN_DATA_WAIT_RATIO || busy.is_some_and(|busy| busy >= WELL_USED_RATIO) {
        return None;
    }
    let busy = busy.map(|busy| format!(", and its GPUs were busy for {}", percent(busy)));
    let text = format!(
        "It waited for its data loader for {} of its time{}. Give the loader more workers and CPUs, \
         or move the data to faster storage.",
        percent(ratio),
        busy.unwrap_or_default()
    );
    Some(JobAdvice { kind: "data_wait", text })
}

fn slow_start(used: &UsedGpus) -> Option<JobAdvice> {
    let loss = used.loss(used.time_use.before_first_kernel, MIN_LOSS_RATIO)?;
    let text = format!(
        "{loss} passed before its first kernel. Download, unpack and prepare data in a job without \
         GPUs."
    );
    // The share of a running job's start still falls.
    (!used.job.is_running()).then_some(JobAdvice { kind: "slow_start", text })
}

fn late_end(used: &UsedGpus) -> Option<JobAdvice> {
    let loss = used.loss(used.time_use.after_last_kernel, MIN_LOSS_RATIO)?;
    let text = format!(
        "{loss} came after its last kernel. End the job when its GPU work is done, and do the rest \
         without GPUs."
    );
    Some(JobAdvice { kind: "late_end", text })
}

fn idle(used: &UsedGpus) -> Option<JobAdvice> {
    let loss = used.loss(used.time_use.idle, MIN_LOSS_RATIO)?;
    let text = format!(
        "It was idle between kernels for {loss}. If it waits for a person or for requests, it could \
         share a GPU. Otherwise `warpwatch stack` shows what it does meanwhile."
    );
    Some(JobAdvice { kind: "idle", text })
}

fn low_utilization(used: &UsedGpus) -> Option<JobAdvice> {
    let while_working = |gpu: &JobGpu| Some((gpu.busy_seconds?, gpu.time_use_seconds.working));
    let busy = mean(used.iter().filter_map(while_working))?;
    let text = format!(
        "While it worked, its GPUs were busy for only {} of the time. `warpwatch profile` says what \
         holds it back; larger batches or CUDA graphs often help.",
        percent(busy)
    );
    (used.has_worked_alone() && busy < LOW_BUSY_RATIO)
        .then_some(JobAdvice { kind: "low_utilization", text })
}

fn small_kernels(used: &UsedGpus) -> Option<JobAdvice> {
    let activity = used.while_busy(sm_activity(used.iter())).filter(|sm| *sm < LOW_SM_ACTIVITY)?;
    let text = format!(
        "While its GPUs were busy, only {} of their SMs were active. Its kernels are small or wait \
         for other ranks, so try larger batches or fewer GPUs.",
        percent(activity)
    );
    Some(JobAdvice { kind: "low_sm_activity", text })
}

/// Only training is judged, since many other programs have no use for tensor cores.
fn no_tensor_cores(used: &UsedGpus) -> Option<JobAdvice> {
    used.job.steps().filter(|steps| steps.count > 0)?;
    let sm = used.while_busy(sm_activity(used.iter())).filter(|sm| *sm >= HIGH_SM_ACTIVITY)?;
    let tensor = used.while_busy(tensor_activity(used.iter()))?;
    let text = format!(
        "It trained with its SMs {} active and its tensor cores {}. Mixed precision or TF32 would \
         use them.",
        percent(sm),
        percent(tensor)
    );
    (tensor < NO_TENSOR_ACTIVITY).then_some(JobAdvice { kind: "no_tensor_cores", text })
}

/// A job that keeps its GPU busy has a use for it, however little memory it takes.
fn small_memory(used: &UsedGpus) -> Option<JobAdvice> {
    let busy = busy_ratio(used.iter()).filter(|busy| *busy < LOW_BUSY_RATIO)?;
    let sizes = used.iter().map(|gpu| gpu.peak_memory_bytes.zip(gpu.total_memory_bytes));
    let sizes: Vec<_> = sizes.collect::<Option<_>>()?;
    let is_small = |(peak, total): &(u64, u64)| (*peak as f64) < LOW_MEMORY_RATIO * *total as f64;
    let (peak, total) = *sizes.iter().max()?;
    let text = format!(
        "It used at most {} of {} and kept its GPUs busy for {} of the time. A smaller GPU or a MIG \
         instance may do.",
        bytes(peak),
        bytes(total),
        percent(busy)
    );
    (used.has_worked_alone() && sizes.iter().all(is_small))
        .then_some(JobAdvice { kind: "small_memory", text })
}

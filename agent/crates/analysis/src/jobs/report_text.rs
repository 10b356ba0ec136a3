//! Writes the report of one job: the outcome and the advice first, then the figures behind them.

use std::collections::BTreeMap;

use warpwatch_model::jobs::{GpuTimeUse, JobGpu, JobRecord};
use warpwatch_model::units::{self, or_dash, percent};

use super::advice::advise;
use super::gathered::GatheredJobs;
use super::job::{
    GpuOnHost, MergedJob, busy_ratio, ending_of, merge_jobs, sm_activity, tensor_activity,
};
use super::row::JobRow;
use super::wording::{ESTIMATE_NOTE, ending_words, energy, figure, hosts, observed};
use crate::incident_text::incident_lines;
use crate::plain_text::{ShowTime, bytes, duration, indented, notes, safe_text, table_lines};
use crate::table::{Table, TableColumn};
use crate::why::counted;

const WIDTH: usize = 96;
const BAR_CHARS: f64 = 30.0;
const MAX_NAMED_HOSTS: usize = 4;
const MAX_GPUS: usize = 32;
const MAX_KERNELS: usize = 5;
/// The report has this many incidents, gaps, and hosts' endings.
const MAX_LISTED: usize = 5;

/// Returns `None` unless the records make exactly one job.
pub fn report_text(gathered: &GatheredJobs, at: ShowTime) -> Option<String> {
    let [job] = &merge_jobs(gathered)[..] else { return None };
    let row = JobRow::of_job(job, advise(job));
    let mut remarks = Vec::from_iter(row.is_estimate.then(|| ESTIMATE_NOTE.to_owned()));
    remarks.extend(notes(&gathered.caveats));
    Some(safe_text([
        summary(job, &row, at),
        section("Advice", row.advice.iter().flat_map(|advice| bullet(&advice.text))),
        section("Why it ended", endings(job, &row)),
        time_use(&row),
        gpus(job, &row),
        kernels(job, &row),
        section("Incidents", incidents(job, at)),
        section("Not observed", gaps(job, &row, at)),
        remarks,
    ]))
}

fn section(title: &str, lines: impl IntoIterator<Item = String>) -> Vec<String> {
    let lines: Vec<_> = indented(lines).collect();
    if lines.is_empty() { lines } else { [vec![title.to_owned()], lines].concat() }
}

/// Breaks a sentence into lines, since a report is often read in a file or a mail.
fn bullet(sentence: &str) -> Vec<String> {
    let (mut lines, mut line) = (Vec::new(), "-".to_owned());
    for word in sentence.split(' ') {
        if line.len() > 1 && line.len() + word.len() >= WIDTH {
            lines.push(std::mem::replace(&mut line, " ".into()));
        }
        line = line + " " + word;
    }
    lines.push(line);
    lines
}

fn more(all: usize, listed: usize, noun: &str) -> Option<String> {
    (all > listed).then(|| format!("--json has all {}.", counted(all as u64, noun)))
}

fn summary(job: &MergedJob, row: &JobRow, at: ShowTime) -> Vec<String> {
    let comm = row.comm.as_ref().map(|comm| format!(" ({comm})")).unwrap_or_default();
    let mut owner = vec![row.user.clone().unwrap_or("not known".into())];
    owner.extend(row.account.iter().map(|account| format!("account {account}")));
    owner.extend(row.partition.iter().map(|partition| format!("partition {partition}")));
    let start = at(job.first().start_timestamp_seconds);
    let (last, length) = (at(job.last_timestamp_seconds()), duration(job.duration_seconds()));
    let known = |value: Option<f64>, show: fn(f64) -> String| {
        value.map_or("not known".into(), |value| figure(Some(value), row.is_estimate, show))
    };
    let gpus = job.distinct_gpus();
    let on_gpus = match gpus.keys().all(|gpu| gpu.uuid.is_some()) {
        true => format!(" on {}", counted(gpus.len() as u64, "GPU")),
        false => String::new(),
    };
    let busy_share = row.busy_ratio.map(|busy| format!(" ({})", percent(busy))).unwrap_or_default();
    let mut fields = vec![
        ("User", owner.join(", ")),
        (
            if row.hostnames.len() > 1 { "Hosts" } else { "Host" },
            hosts(&row.hostnames, MAX_NAMED_HOSTS),
        ),
        ("Time", format!("{length}, from {start} to {last}")),
        ("Outcome", ending_words(row.ending).into()),
        ("GPU time", known(Some(row.held_gpu_seconds), duration) + " held" + &on_gpus),
        ("Busy", known(row.busy_gpu_seconds, duration) + &busy_share),
        ("Energy", known(row.energy_joules, energy)),
    ];
    fields.extend(steps(job).map(|steps| ("Steps", steps)));
    fields.push(("Observed", or_dash(row.observed_ratio, observed) + " of its time"));
    let lines = fields.into_iter().map(|(name, value)| format!("{name:<10}{value}"));
    section(&format!("GPU report for {}{comm}", job.name()), lines)
}

fn steps(job: &MergedJob) -> Option<String> {
    let steps = job.steps()?;
    let mut parts = vec![match steps.known_count() {
        Some(count) => count.to_string(),
        None => format!(
            "{} seen, not counting those of {} without probes",
            steps.count,
            duration(steps.unseen_seconds)
        ),
    }];
    if steps.timed_count > 0 {
        let mean = steps.timed_seconds / steps.timed_count as f64;
        parts.push(format!("{} each", duration(mean)));
    }
    if steps.data_wait_seconds > 0.0 {
        parts.push(format!("with {} of waiting for data", duration(steps.data_wait_seconds)));
    }
    let clock = if parts.len() > 1 { " (host time)" } else { "" };
    Some(parts.join(", ") + clock)
}

fn endings(job: &MergedJob, row: &JobRow) -> Vec<String> {
    let mut records = job.last_records();
    records.retain(|record| record.ending.as_ref().is_some_and(|one| !one.evidence.is_empty()));
    let lines = |record: &&JobRecord| {
        let evidence = record.ending.iter().flat_map(|ending| &ending.evidence);
        let evidence = evidence.flat_map(|sentence| bullet(sentence));
        if row.hostnames.len() == 1 {
            return evidence.collect();
        }
        let words = ending_words(Some(ending_of(record)));
        section(&format!("{}: {words}", record.hostname), evidence)
    };
    let listed = records.iter().take(MAX_LISTED).flat_map(lines);
    listed.chain(more(records.len(), MAX_LISTED, "ending")).collect()
}

fn time_use(row: &JobRow) -> Vec<String> {
    let GpuTimeUse {
        never_used,
        before_first_kernel,
        working,
        waiting_for_data,
        idle,
        stuck,
        after_last_kernel,
        unknown,
    } = row.time_use_seconds;
    let uses = [
        ("never used", never_used),
        ("before the first kernel", before_first_kernel),
        ("working", working),
        ("waiting for data", waiting_for_data),
        ("idle", idle),
        ("stuck", stuck),
        ("after the last kernel", after_last_kernel),
        ("not known", unknown),
    ];
    let line = |(name, seconds): (&str, f64)| {
        let share = (seconds / row.held_gpu_seconds).clamp(0.0, 1.0);
        let bar = "#".repeat((share * BAR_CHARS).round() as usize);
        let line = format!("{name:<24}{:>9}{:>6}  {bar}", duration(seconds), percent(share));
        line.trim_end().to_owned()
    };
    let is_notable =
        |(_, seconds): &(&str, f64)| *seconds > (row.held_gpu_seconds / 1000.0).min(1.0);
    section("Where the GPU time went", uses.into_iter().filter(is_notable).map(line))
}

/// In a long table, the least busy GPUs are the ones worth a look.
fn gpus(job: &MergedJob, row: &JobRow) -> Vec<String> {
    let mut gpus = Vec::from_iter(job.distinct_gpus());
    if gpus.is_empty() {
        return Vec::new();
    }
    let mut title = "GPUs".to_owned();
    if gpus.len() > MAX_GPUS {
        title = format!("The {MAX_GPUS} least busy of its {} GPUs (--json has all)", gpus.len());
        let busy = |entries: &[&JobGpu]| busy_ratio(entries.iter().copied()).unwrap_or(f64::MAX);
        gpus.sort_by(|a, b| busy(&a.1).total_cmp(&busy(&b.1)));
    }
    let cells = |(place, entries): &(GpuOnHost, Vec<&JobGpu>)| {
        let all = || entries.iter().copied();
        let is_estimate = all().any(|gpu| gpu.is_estimate);
        let sum = |of: fn(&JobGpu) -> Option<f64>| all().filter_map(of).reduce(|a, b| a + b);
        let peak = all().filter_map(|gpu| gpu.peak_memory_bytes).max();
        let total = all().find_map(|gpu| gpu.total_memory_bytes);
        let of_total = total.map(|total| format!(" of {}", bytes(total))).unwrap_or_default();
        [
            if row.hostnames.len() > 1 { place.hostname.to_owned() } else { String::new() },
            gpu_name(place),
            all().find_map(|gpu| gpu.model.clone()).unwrap_or_default(),
            figure(sum(|gpu| Some(gpu.held_seconds)), is_estimate, duration),
            figure(busy_ratio(all()), is_estimate, percent),
            or_dash(sm_activity(all()), percent),
            or_dash(tensor_activity(all()), percent),
            peak.map_or("-".into(), |peak| bytes(peak) + &of_total),
            figure(sum(|gpu| gpu.energy_joules), is_estimate, energy),
        ]
    };
    let (left, right) = (TableColumn::left, TableColumn::right);
    let columns = [
        left("HOST"),
        left("GPU"),
        left("MODEL"),
        right("HELD"),
        right("BUSY"),
        right("SM"),
        right("TENSOR"),
        right("PEAK MEMORY"),
        right("ENERGY"),
    ];
    table_lines(Table::new(title, columns, gpus.iter().take(MAX_GPUS).map(cells)))
}

/// The first group of a UUID's digits tells a host's GPUs apart.
fn gpu_name(GpuOnHost { uuid, instance, .. }: &GpuOnHost) -> String {
    let Some(uuid) = uuid else { return "not known".into() };
    let start: String = uuid.chars().take("GPU-12345678".len()).collect();
    instance.map_or(start.clone(), |instance| format!("{start} MIG {instance}"))
}

fn kernels(job: &MergedJob, row: &JobRow) -> Vec<String> {
    let Some(launches @ 1..) = row.launches else { return Vec::new() };
    let mut by_name = BTreeMap::<_, u64>::new();
    for kernel in job.records.iter().flat_map(|record| &record.top_kernels) {
        let sum = by_name.entry(&kernel.name).or_default();
        *sum = sum.saturating_add(kernel.launches);
    }
    let mut kernels = Vec::from_iter(by_name);
    kernels.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    let all = units::count(launches as f64);
    if kernels.is_empty() {
        return vec![format!("Launches: {all}")];
    }
    let cells = |(name, count): &(&String, u64)| {
        [units::count(*count as f64), percent(*count as f64 / launches as f64), (*name).clone()]
    };
    let columns =
        [TableColumn::right("LAUNCHES"), TableColumn::right("SHARE"), TableColumn::left("KERNEL")];
    let title = format!("Top kernels, of {all} launches");
    table_lines(Table::new(title, columns, kernels.iter().take(MAX_KERNELS).map(cells)))
}

fn incidents(job: &MergedJob, at: ShowTime) -> Vec<String> {
    let all = job.incidents.len();
    let newest = job.incidents[all.saturating_sub(MAX_LISTED)..].iter();
    let lines = newest.flat_map(|incident| incident_lines(incident, at));
    lines.chain(more(all, MAX_LISTED, "incident")).collect()
}

fn gaps(job: &MergedJob, row: &JobRow, at: ShowTime) -> Vec<String> {
    let mut lines = Vec::new();
    for JobRecord { hostname, gaps, .. } in &job.records {
        let host = if row.hostnames.len() > 1 { format!(" on {hostname}") } else { String::new() };
        lines.extend(gaps.iter().map(|gap| {
            let length = duration(gap.end_timestamp_seconds - gap.start_timestamp_seconds);
            format!("{length} from {}{host}", at(gap.start_timestamp_seconds))
        }));
    }
    let rest = more(lines.len(), MAX_LISTED, "gap");
    lines.truncate(MAX_LISTED);
    lines.extend(rest);
    if row.observed_ratio.is_some_and(|ratio| ratio < 1.0) {
        lines.push(
            "The agent was not watching, so the figures may lack what the job did then.".into(),
        );
    }
    lines
}

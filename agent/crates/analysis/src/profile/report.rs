//! Prints a profile's analysis as text. The HTML report reuses the headline, notes and tables.

use warpwatch_model::units::{self, or_dash, percent};

use super::allocations::AllocationSummary;
use super::analysis::ProfileAnalysis;
use super::buckets::{LabelledBucket, SubmissionGaps};
use super::groups::SpanGroup;
use super::series::{self, SeriesSummary};
use super::time_use::TimeBreakdown;
use crate::finding_list::findings_text;
use crate::table::{Table, TableColumn as Column};

const MAX_TEXT_ROWS: usize = 10;

/// Returns the analysis as `warpwatch profile` prints it.
pub fn text_report(analysis: &ProfileAnalysis) -> String {
    let mut text = format!("{}\n", headline(analysis));
    text.extend(notes(analysis).map(|note| note + "\n"));
    text += &format!("\nVerdict: {}\n", analysis.verdict.name());
    text.extend(analysis.evidence.iter().map(|line| format!("  {line}\n")));
    text += &format!("  {}\n", analysis.advice);
    text += &findings_text(analysis.findings.as_deref().unwrap_or_default());
    text.extend(tables(analysis, MAX_TEXT_ROWS).iter().map(Table::text));
    text
}

pub fn headline(analysis: &ProfileAnalysis) -> String {
    let on_host = if analysis.hostname.is_empty() {
        String::new()
    } else {
        format!(" on {}", analysis.hostname)
    };
    let processes = if analysis.processes.len() == 1 { "process" } else { "processes" };
    format!(
        "{} events of {} {processes} in {}{on_host}",
        analysis.events,
        analysis.processes.len(),
        units::time(analysis.duration_seconds)
    )
}

/// Returns one sentence for each reason why the profile may be incomplete.
pub fn notes(analysis: &ProfileAnalysis) -> impl Iterator<Item = String> {
    let cut = analysis.cut_short.iter().map(|why| format!("The profile was cut short: {why}"));
    cut.chain(analysis.caveats.iter().map(|caveat| format!("Note: {caveat}")))
}

/// Returns the tables that have rows, each cut to `max_rows`. The errors come first.
pub fn tables(analysis: &ProfileAnalysis, max_rows: usize) -> Vec<Table> {
    let gpu_time = Column::right("GPU time");
    let host_time = Column::right("host time");
    let mut tables = vec![
        error_table(analysis),
        process_table(analysis),
        step_table(analysis),
        range_table(&analysis.ranges),
        time_table("Kernels on the GPU", gpu_time, &analysis.gpu_kernels, |group| {
            group.gpu_seconds
        }),
        transfer_table(
            "Memory operations on the GPU",
            Column::left("operation"),
            gpu_time,
            &analysis.gpu_memory_operations,
        ),
        time_table("Launches", host_time, &analysis.kernels, |group| Some(group.count as f64)),
        transfer_table("Copies", Column::left("direction and size"), host_time, &analysis.copies),
        time_table("Compilations and loads", host_time, &analysis.compilations, |group| {
            group.host_seconds
        }),
        usage_table(&analysis.usage),
    ];
    if let Some(allocations) = &analysis.allocations {
        tables.push(allocation_table(allocations));
        tables.push(unfreed_table(allocations));
    }
    if let Some(gaps) = &analysis.gaps {
        tables.push(gap_table(gaps));
    }
    tables.retain(|table| !table.rows.is_empty());
    for table in tables.iter_mut().filter(|table| table.rows.len() > max_rows) {
        table.title += &format!(" (the first {max_rows} rows of {})", table.rows.len());
        table.rows.truncate(max_rows);
    }
    tables
}

fn process_table(analysis: &ProfileAnalysis) -> Table {
    let rows = analysis.processes.iter().map(|process| {
        let share =
            |pick: fn(TimeBreakdown<f64>) -> f64| or_dash(process.time_ratios.map(pick), percent);
        let name = match &process.workload {
            Some(workload) => format!("{} in {workload}", process.comm),
            None => process.comm.clone(),
        };
        [
            process.pid.to_string(),
            name,
            share(|time| time.launching),
            share(|time| time.copying),
            share(|time| time.waiting),
            share(|time| time.compiling),
            share(|time| time.before_input + time.elsewhere),
            share(|time| time.other_calls),
            process.verdict.name().to_owned(),
        ]
    });
    Table::new(
        "Host-side time",
        [
            Column::right("pid"),
            Column::left("name"),
            Column::right("launch"),
            Column::right("copy"),
            Column::right("wait"),
            Column::right("compile"),
            Column::right("gaps"),
            Column::right("other"),
            Column::left("verdict"),
        ],
        rows,
    )
}

fn step_table(analysis: &ProfileAnalysis) -> Table {
    let rows = analysis.processes.iter().filter_map(|process| {
        let steps = process.steps?;
        Some([
            process.pid.to_string(),
            steps.count.to_string(),
            units::time(steps.mean_seconds),
            units::time(steps.median_seconds),
            units::time(steps.longest_seconds),
            or_dash(steps.data_wait_seconds, units::time),
            or_dash(steps.data_wait_ratio, percent),
        ])
    });
    let headings = ["pid", "steps", "mean", "median", "longest", "data wait", "its share"];
    Table::new("Steps, in host-side time", headings.map(Column::right), rows)
}

/// The title has no total, since one range may lie inside another.
fn range_table(ranges: &[SpanGroup]) -> Table {
    let table = time_table("", Column::right("host time"), ranges, |group| group.host_seconds);
    Table { title: "Ranges".to_owned(), ..table }
}

/// Shows each group's count and time. `weight` gives the length of a group's bar.
fn time_table(
    title: &str,
    time_column: Column,
    groups: &[SpanGroup],
    weight: fn(&SpanGroup) -> Option<f64>,
) -> Table {
    let row = |group: &SpanGroup| {
        let mean = group_seconds(group).map(|total| total / group.count as f64);
        [
            group.count.to_string(),
            or_dash(group_seconds(group), units::time),
            or_dash(mean, units::time),
            group.name.clone(),
        ]
    };
    let total = groups.iter().map(group_seconds).sum::<Option<f64>>();
    let count: u64 = groups.iter().map(|group| group.count).sum();
    let names =
        if groups.len() > 1 { format!(" under {} names", groups.len()) } else { String::new() };
    let title = format!("{title}: {count}{names}, {} in all", or_dash(total, units::time));
    Table::new(
        title,
        [Column::right("count"), time_column, Column::right("each"), Column::left("name")],
        groups.iter().map(row),
    )
    .with_bars(groups.iter().map(|group| weight(group).unwrap_or(0.0)))
}

fn group_seconds(group: &SpanGroup) -> Option<f64> {
    group.gpu_seconds.or(group.host_seconds)
}

/// Shows each group's count, bytes and time.
fn transfer_table(
    title: &str,
    name_column: Column,
    time_column: Column,
    groups: &[SpanGroup],
) -> Table {
    let row = |group: &SpanGroup| {
        [
            group.size.map_or(group.name.clone(), |size| format!("{}, {size}", group.name)),
            group.count.to_string(),
            or_dash(group.bytes.map(|bytes| bytes as f64), units::bytes),
            or_dash(group_seconds(group), units::time),
        ]
    };
    Table::new(
        title,
        [name_column, Column::right("count"), Column::right("bytes"), time_column],
        groups.iter().map(row),
    )
    .with_bars(groups.iter().map(|group| group.bytes.unwrap_or(0) as f64))
}

fn usage_table(usage: &[SeriesSummary]) -> Table {
    let rows = usage.iter().map(|summary| {
        let series::Presentation { title, format, .. } = series::presentation(summary.kind);
        [title.to_owned(), format(summary.average), format(summary.peak), summary.subject.clone()]
    });
    Table::new(
        "Use",
        [Column::left("of"), Column::right("average"), Column::right("peak"), Column::left("by")],
        rows,
    )
}

fn histogram_table(
    title: String,
    label_column: Column,
    buckets: &[LabelledBucket],
    format_sum: fn(f64) -> String,
) -> Table {
    let rows = buckets
        .iter()
        .map(|bucket| [bucket.label.to_owned(), bucket.count.to_string(), format_sum(bucket.sum)]);
    Table::new(title, [label_column, Column::right("count"), Column::right("in all")], rows)
        .with_bars(buckets.iter().map(|bucket| bucket.sum))
}

fn allocation_table(summary: &AllocationSummary) -> Table {
    let AllocationSummary { pattern, allocations, frees, failures, sizes, .. } = summary;
    let title =
        format!("Allocations ({pattern}): {allocations} made, {frees} freed, {failures} failed");
    histogram_table(title, Column::left("size"), sizes, units::bytes)
}

fn unfreed_table(summary: &AllocationSummary) -> Table {
    let rows = summary.largest_never_freed.iter().map(|allocation| {
        [
            allocation.pid.to_string(),
            units::bytes(allocation.bytes as f64),
            units::time(allocation.at_seconds),
            allocation.kind.clone(),
            allocation.address.clone(),
        ]
    });
    let bytes = units::bytes(summary.never_freed_bytes as f64);
    let title = format!("Never freed: {}, with {bytes}", summary.never_freed);
    Table::new(
        title,
        [
            Column::right("pid"),
            Column::right("size"),
            Column::right("made at"),
            Column::left("kind"),
            Column::left("address"),
        ],
        rows,
    )
}

fn gap_table(gaps: &SubmissionGaps) -> Table {
    let [median, p99, longest] =
        [gaps.median_seconds, gaps.p99_seconds, gaps.longest_seconds].map(units::time);
    let title = format!(
        "Gaps between submissions: median {median}, 99th percentile {p99}, longest {longest}"
    );
    histogram_table(title, Column::left("length"), &gaps.lengths, units::time)
}

fn error_table(analysis: &ProfileAnalysis) -> Table {
    let rows = analysis.errors.iter().map(|row| {
        let size = row.requested_bytes.map(|bytes| units::bytes(bytes as f64));
        let error = match size {
            Some(size) if row.count == 1 => format!("{}, asking for {size}", row.error),
            Some(size) => format!("{}, asking for up to {size}", row.error),
            None => row.error.clone(),
        };
        [row.count.to_string(), row.api.clone(), error]
    });
    Table::new(
        "Errors",
        [Column::right("count"), Column::left("call"), Column::left("error")],
        rows,
    )
}

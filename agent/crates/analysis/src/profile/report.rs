//! An analysis as tables, and as text.

use warpwatch_model::units::{self, or_dash, percent};

use super::analysis::{Class, Group, ProfileAnalysis};
use super::series;
use super::table::Table;

const TEXT_ROWS: usize = 10;

pub fn headline(analysis: &ProfileAnalysis) -> String {
    let place = if analysis.hostname.is_empty() {
        String::new()
    } else {
        format!(" on {}", analysis.hostname)
    };
    let processes = if analysis.processes.len() == 1 { "process" } else { "processes" };
    format!(
        "{} events of {} {processes} in {}{place}",
        analysis.events,
        analysis.processes.len(),
        units::time(analysis.duration_seconds)
    )
}

pub fn notes(analysis: &ProfileAnalysis) -> impl Iterator<Item = String> {
    let cut = analysis.cut_short.iter().map(|why| format!("The profile was cut short: {why}"));
    cut.chain(analysis.caveats.iter().map(|caveat| format!("Note: {caveat}")))
}

fn bytes(bytes: Option<u64>) -> String {
    or_dash(bytes.map(|bytes| bytes as f64), units::bytes)
}

fn group_table(
    title: &str,
    time: &'static str,
    groups: &[Group],
    weight: fn(&Group) -> Option<f64>,
) -> Table {
    let seconds = |group: &Group| group.gpu_seconds.or(group.host_seconds);
    let row = |one: &Group| {
        let each = seconds(one).map(|all| all / one.count as f64);
        [
            one.count.to_string(),
            or_dash(seconds(one), units::time),
            or_dash(each, units::time),
            one.name.clone(),
        ]
    };
    let total = groups.iter().map(seconds).sum::<Option<f64>>();
    let count: u64 = groups.iter().map(|group| group.count).sum();
    let names =
        if groups.len() > 1 { format!(" under {} names", groups.len()) } else { String::new() };
    let title = format!("{title}: {count}{names}, {} in all", or_dash(total, units::time));
    Table::new(title, ["count", time, "each", "<name"], groups.iter().map(row))
        .with_bars(groups.iter().map(|one| weight(one).unwrap_or(0.0)))
}

fn class_table(
    title: String,
    what: &'static str,
    classes: &[Class],
    show: fn(f64) -> String,
) -> Table {
    let row = |one: &Class| [one.class.to_owned(), one.count.to_string(), show(one.sum)];
    Table::new(title, [what, "count", "in all"], classes.iter().map(row))
        .with_bars(classes.iter().map(|one| one.sum))
}

fn process_table(analysis: &ProfileAnalysis) -> Table {
    let rows = analysis.processes.iter().map(|one| {
        let share = |pick: fn(super::time_use::Shares<f64>) -> f64| {
            or_dash(one.time_ratios.map(pick), percent)
        };
        [
            one.pid.to_string(),
            one.workload
                .as_ref()
                .map_or(one.comm.clone(), |workload| format!("{} in {workload}", one.comm)),
            share(|all| all.launching),
            share(|all| all.copying),
            share(|all| all.waiting),
            share(|all| all.compiling),
            share(|all| all.before_input + all.elsewhere),
            share(|all| all.other_calls),
            one.verdict.name().to_owned(),
        ]
    });
    Table::new(
        "Host-side time",
        ["pid", "<name", "launch", "copy", "wait", "compile", "gaps", "other", "<verdict"],
        rows,
    )
}

fn allocation_tables(analysis: &ProfileAnalysis) -> Vec<Table> {
    let Some(all) = &analysis.allocations else { return Vec::new() };
    let title = format!(
        "Allocations ({}): {} made, {} freed, {} failed",
        all.pattern.replace('_', "-"),
        all.allocations,
        all.frees,
        all.failures
    );
    let kept = all.largest_never_freed.iter().map(|one| {
        [
            one.pid.to_string(),
            bytes(Some(one.bytes)),
            units::time(one.at_seconds),
            one.kind.clone(),
            one.address.clone(),
        ]
    });
    let kept_title =
        format!("Never freed: {}, with {}", all.never_freed, bytes(Some(all.never_freed_bytes)));
    vec![
        class_table(title, "<size", &all.sizes, units::bytes),
        Table::new(kept_title, ["pid", "size", "made at", "<kind", "<address"], kept),
    ]
}

/// Those that have rows, each cut to this many.
pub fn tables(analysis: &ProfileAnalysis, limit: usize) -> Vec<Table> {
    let transfers = |title, name, time, groups: &[Group]| {
        let row = |one: &Group| {
            let name = one.size.map_or(one.name.clone(), |size| format!("{}, {size}", one.name));
            [
                name,
                one.count.to_string(),
                bytes(one.bytes),
                or_dash(one.host_seconds.or(one.gpu_seconds), units::time),
            ]
        };
        Table::new(title, [name, "count", "bytes", time], groups.iter().map(row))
            .with_bars(groups.iter().map(|one| one.bytes.unwrap_or(0) as f64))
    };
    let usage = analysis.usage.iter().map(|one| {
        let shown = series::presentation(one.kind);
        [
            shown.title.to_owned(),
            (shown.show)(one.average),
            (shown.show)(one.peak),
            one.subject.clone(),
        ]
    });
    let gaps = analysis.gaps.iter().map(|gaps| {
        let [median, p99, longest] =
            [gaps.median_seconds, gaps.p99_seconds, gaps.longest_seconds].map(units::time);
        let title = format!(
            "Gaps between submissions: median {median}, 99th percentile {p99}, longest {longest}"
        );
        class_table(title, "<length", &gaps.lengths, units::time)
    });
    let errors = analysis
        .errors
        .iter()
        .map(|one| [one.count.to_string(), one.api.clone(), one.error.clone()]);
    let mut all = vec![
        process_table(analysis),
        group_table("Kernels on the GPU", "GPU time", &analysis.gpu_kernels, |group| {
            group.gpu_seconds
        }),
        transfers(
            "Memory operations on the GPU",
            "<operation",
            "GPU time",
            &analysis.gpu_memory_operations,
        ),
        group_table("Launches", "host time", &analysis.kernels, |group| Some(group.count as f64)),
        transfers("Copies", "<direction and size", "host time", &analysis.copies),
        group_table("Compilations and loads", "host time", &analysis.compilations, |group| {
            group.host_seconds
        }),
        Table::new("Use", ["<of", "average", "peak", "<by"], usage),
    ];
    all.extend(allocation_tables(analysis).into_iter().chain(gaps));
    all.push(Table::new("Errors", ["count", "<call", "<error"], errors));
    all.retain(|table| !table.rows.is_empty());
    for table in all.iter_mut().filter(|table| table.rows.len() > limit) {
        table.title += &format!(" (the first {limit} rows of {})", table.rows.len());
        table.rows.truncate(limit);
    }
    all
}

pub fn text_report(analysis: &ProfileAnalysis) -> String {
    let mut text = format!("{}\n", headline(analysis));
    text.extend(notes(analysis).map(|note| note + "\n"));
    text += &format!("\nVerdict: {}\n", analysis.verdict.name());
    text.extend(analysis.evidence.iter().map(|line| format!("  {line}\n")));
    text += &format!("  {}\n", analysis.verdict.advice());
    text.extend(tables(analysis, TEXT_ROWS).iter().map(Table::text));
    text
}

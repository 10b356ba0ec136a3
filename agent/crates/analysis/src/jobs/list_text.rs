//! Writes a list of jobs or of groups for a person, with a line for the total.

use warpwatch_model::jobs::{JobGrouping, JobKind};
use warpwatch_model::units::{self, or_dash, percent};

use super::document::JobsDocument;
use super::row::JobRow;
use super::wording::{ESTIMATE_NOTE, ending_words, energy, figure, hosts, observed};
use crate::plain_text::{ShowTime, duration, notes, safe_text, table_lines};
use crate::table::{Table, TableColumn};
use crate::why::counted;

pub const MAX_LISTED_JOBS: usize = 100;

pub fn list_text(document: &JobsDocument, at: ShowTime) -> String {
    let JobsDocument { by, jobs, total, caveats, .. } = document;
    if jobs.is_empty() {
        return safe_text([vec!["No job matches.".into()], notes(caveats)]);
    }
    let count = jobs.len().min(MAX_LISTED_JOBS);
    let listed = if by.is_some() { &jobs[..count] } else { &jobs[jobs.len() - count..] };
    let (mut table, cut) = match by {
        Some(by) => (
            group_table(*by, listed, total),
            (count < jobs.len()).then(|| format!("largest {count} of {} groups", jobs.len())),
        ),
        None => (
            job_table(listed, total, at),
            ((count as u64) < total.jobs).then(|| format!("newest {count} of {} jobs", total.jobs)),
        ),
    };
    table.columns.extend(FIGURES.map(TableColumn::right));
    for (cells, row) in table.rows.iter_mut().zip(listed.iter().chain([total])) {
        cells.extend(figures(row));
    }

    let cut = cut.map(|cut| {
        format!(
            "These are the {cut}. The total covers them all, and --csv and --json list them all."
        )
    });
    let mut remarks = Vec::from_iter(cut);
    if total.is_estimate {
        remarks.push(ESTIMATE_NOTE.into());
    }
    remarks.extend(notes(caveats));
    // The table stands alone, so it needs neither its title nor its indent.
    let lines = table_lines(table).into_iter().skip(1).map(|line| line.chars().skip(2).collect());
    safe_text([lines.collect(), remarks])
}

const FIGURES: [&str; 6] = ["GPU TIME", "BUSY", "%BUSY", "ENERGY", "STEPS", "OBSERVED"];

fn figures(row: &JobRow) -> [String; FIGURES.len()] {
    [
        figure(Some(row.held_gpu_seconds), row.is_estimate, duration),
        figure(row.busy_gpu_seconds, row.is_estimate, duration),
        or_dash(row.busy_ratio, percent),
        figure(row.energy_joules, row.is_estimate, energy),
        row.steps.map(|steps| units::count(steps as f64)).unwrap_or_default(),
        or_dash(row.observed_ratio, observed),
    ]
}

fn job_table(jobs: &[JobRow], total: &JobRow, at: ShowTime) -> Table {
    let row = |job: &JobRow| {
        let name = job.name.clone().unwrap_or_default();
        [
            // A process group's number alone tells a person nothing.
            match (job.kind, &job.comm) {
                (Some(JobKind::ProcessGroup), Some(comm)) => format!("{name} ({comm})"),
                _ => name,
            },
            job.user.clone().unwrap_or("-".into()),
            if total.hostnames.len() > 1 { hosts(&job.hostnames, 1) } else { String::new() },
            or_dash(job.start_timestamp_seconds, at),
            ending_words(job.ending).into(),
        ]
    };
    let mut last: [String; 5] = Default::default();
    last[0] = format!("Total of {}", counted(total.jobs, "job"));
    let columns = ["JOB", "USER", "HOSTS", "START", "ENDING"].map(TableColumn::left);
    Table::new("", columns, jobs.iter().map(row).chain([last]))
}

fn group_table(by: JobGrouping, groups: &[JobRow], total: &JobRow) -> Table {
    let heading = match by {
        JobGrouping::User => "USER",
        JobGrouping::Account => "ACCOUNT",
        JobGrouping::Partition => "PARTITION",
        JobGrouping::Namespace => "NAMESPACE",
        JobGrouping::Pod => "POD",
        JobGrouping::Container => "CONTAINER",
        JobGrouping::SlurmJob => "SLURM JOB",
        JobGrouping::Unit => "UNIT",
        JobGrouping::Hostname => "HOST",
        JobGrouping::Ending => "ENDING",
    };
    let no_value = if by == JobGrouping::Ending { "(running)" } else { "(none)" };
    let row =
        |group: &JobRow| [group.name.clone().unwrap_or(no_value.into()), group.jobs.to_string()];
    let rows = groups.iter().map(row).chain([["Total".into(), total.jobs.to_string()]]);
    Table::new("", [TableColumn::left(heading), TableColumn::right("JOBS")], rows)
}

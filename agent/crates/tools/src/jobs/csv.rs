//! Writes rows of jobs as CSV, in which no tenant's text can become a spreadsheet's formula.

use std::io::{self, Write};

use jiff::Timestamp;
use warpwatch_analysis::jobs::JobRow;
use warpwatch_model::text;

/// Spreadsheets in East Asian locales also take the full-width forms.
const FORMULA_STARTS: [char; 9] = ['=', '+', '-', '@', '＝', '＋', '－', '＠', '−'];

type Column = (&'static str, fn(&JobRow) -> Option<String>);

/// The names are those of the JSON's fields. An unknown value is an empty cell.
const COLUMNS: &[Column] = &[
    ("name", |row| row.name.as_deref().map(inert)),
    ("namespace", |row| row.workload.namespace.as_deref().map(inert)),
    ("pod", |row| row.workload.pod.as_deref().map(inert)),
    ("container", |row| row.workload.container.as_deref().map(inert)),
    ("slurm_job", |row| row.workload.slurm_job.as_deref().map(inert)),
    ("unit", |row| row.workload.unit.as_deref().map(inert)),
    ("comm", |row| row.comm.as_deref().map(inert)),
    ("user", |row| row.user.as_deref().map(inert)),
    ("account", |row| row.account.as_deref().map(inert)),
    ("partition", |row| row.partition.as_deref().map(inert)),
    ("hostnames", |row| Some(words(row.hostnames.iter().map(String::as_str)))),
    ("jobs", |row| Some(row.jobs.to_string())),
    ("running_jobs", |row| Some(row.running_jobs.to_string())),
    ("start_utc", |row| utc(row.start_timestamp_seconds?)),
    ("end_utc", |row| utc(row.end_timestamp_seconds?)),
    ("start_timestamp_seconds", |row| number(row.start_timestamp_seconds?)),
    ("end_timestamp_seconds", |row| number(row.end_timestamp_seconds?)),
    ("held_gpu_seconds", |row| number(row.held_gpu_seconds)),
    ("busy_gpu_seconds", |row| number(row.busy_gpu_seconds?)),
    ("busy_ratio", |row| number(row.busy_ratio?)),
    ("energy_joules", |row| number(row.energy_joules?)),
    ("is_estimate", |row| Some(row.is_estimate.to_string())),
    ("launches", |row| Some(row.launches?.to_string())),
    ("steps", |row| Some(row.steps?.to_string())),
    ("observed_ratio", |row| number(row.observed_ratio?)),
    ("never_used_seconds", |row| number(row.time_use_seconds.never_used)),
    ("before_first_kernel_seconds", |row| number(row.time_use_seconds.before_first_kernel)),
    ("working_seconds", |row| number(row.time_use_seconds.working)),
    ("waiting_for_data_seconds", |row| number(row.time_use_seconds.waiting_for_data)),
    ("idle_seconds", |row| number(row.time_use_seconds.idle)),
    ("stuck_seconds", |row| number(row.time_use_seconds.stuck)),
    ("after_last_kernel_seconds", |row| number(row.time_use_seconds.after_last_kernel)),
    ("unknown_seconds", |row| number(row.time_use_seconds.unknown)),
    ("ending", |row| Some(<&str>::from(row.ending?).into())),
    ("advice", |row| Some(words(row.advice.iter().map(|advice| advice.kind)))),
];

/// There is no row for the total, which would double a spreadsheet's own sums.
pub fn write_csv(rows: &[JobRow], out: impl Write) -> io::Result<()> {
    // `main` knows a reader that has left by its plain I/O error.
    let plain = |error: csv::Error| match error.into_kind() {
        csv::ErrorKind::Io(error) => error,
        other => io::Error::other(format!("{other:?}")),
    };
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(COLUMNS.iter().map(|(name, _)| name)).map_err(plain)?;
    for row in rows {
        let cells = COLUMNS.iter().map(|(_, cell)| cell(row).unwrap_or_default());
        writer.write_record(cells).map_err(plain)?;
    }
    writer.flush()
}

/// Six decimals keep a microsecond, and stay clear of an exponent.
fn number(value: f64) -> Option<String> {
    let digits = format!("{:.6}", value.max(0.0));
    value.is_finite().then(|| digits.trim_end_matches('0').trim_end_matches('.').to_owned())
}

fn utc(seconds: f64) -> Option<String> {
    Some(Timestamp::from_second(seconds as i64).ok()?.strftime("%Y-%m-%d %H:%M:%S").to_string())
}

fn words<'a>(words: impl Iterator<Item = &'a str>) -> String {
    words.map(inert).collect::<Vec<_>>().join(" ")
}

/// Escapes control characters, and puts an apostrophe before what could start a formula. In many
/// locales a spreadsheet splits at semicolons, so a cell can also begin after one of those.
fn inert(value: &str) -> String {
    let is_skipped = |first: char| {
        first.is_whitespace() || matches!(first, '"' | '\u{200b}'..='\u{200f}' | '\u{feff}')
    };
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches(is_skipped).starts_with(FORMULA_STARTS);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    text::long_name(value.as_bytes()).split(';').map(guard).collect::<Vec<_>>().join(";")
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    fn cells(row: JobRow) -> HashMap<String, String> {
        let mut written = Vec::new();
        write_csv(&[row], &mut written).unwrap();
        csv::Reader::from_reader(&written[..]).deserialize().next().unwrap().unwrap()
    }

    #[test]
    fn no_text_becomes_a_formula() {
        for (written, expected) in [
            ("=1+1", "'=1+1"),
            ("+1", "'+1"),
            ("-1", "'-1"),
            ("@SUM(A1)", "'@SUM(A1)"),
            ("  =1", "'  =1"),
            ("\u{3000}＝1", "'\u{3000}＝1"),
            ("\u{feff}＠a", "'\u{feff}＠a"),
            ("\t=1", r"\x09=1"),
            ("\r=1", r"\x0d=1"),
            ("a\n=1", r"a\x0a=1"),
            ("a;=1", "a;'=1"),
            ("a\",=1", "a\",=1"),
            ("team-a", "team-a"),
            ("1001", "1001"),
        ] {
            let text = || Some(written.to_owned());
            let mut row = JobRow { hostnames: [written.to_owned()].into(), ..JobRow::default() };
            [row.name, row.comm, row.user, row.account, row.partition] = [(); 5].map(|()| text());
            let labels = &mut row.workload;
            [labels.namespace, labels.pod, labels.container, labels.slurm_job, labels.unit] =
                [(); 5].map(|()| text());
            let cells = cells(row);
            assert_eq!(cells.values().filter(|cell| *cell == expected).count(), 11, "{cells:?}");
        }
    }

    #[test]
    fn numbers_stay_numbers_and_unknown_stays_empty() {
        let cells = cells(JobRow {
            start_timestamp_seconds: Some(1_796_083_200.25),
            held_gpu_seconds: 3600.0,
            busy_gpu_seconds: Some(1e-9),
            launches: Some(0),
            ..JobRow::default()
        });
        for (name, expected) in [
            ("start_timestamp_seconds", "1796083200.25"),
            ("start_utc", "2026-12-01 00:00:00"),
            ("held_gpu_seconds", "3600"),
            ("busy_gpu_seconds", "0"),
            ("launches", "0"),
            ("energy_joules", ""),
            ("steps", ""),
            ("end_utc", ""),
        ] {
            assert_eq!(cells[name], expected, "{name}");
        }
    }
}

//! Reads what `warpwatch jobs --json` has printed.

use anyhow::{Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use warpwatch_model::incident::Incident;
use warpwatch_model::jobs::JobRecord;
use warpwatch_model::text;

use super::document::JOBS_DOCUMENT_VERSION;
use super::gathered::GatheredJobs;

const NOT_JOBS: &str = "it is not what `warpwatch jobs --json` prints";
/// A later time is in milliseconds.
const MAX_TIMESTAMP: f64 = 1e11;
/// No real figure is near this, and sums of such figures stay finite.
const MAX_FIGURE: f64 = 1e18;

/// This is read first, since the rest of a later version may not parse.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
struct Heading {
    version: u32,
    jobs: Option<IgnoredAny>,
    by: Option<IgnoredAny>,
    records: Option<IgnoredAny>,
}

/// The rows are left out, since they are made again from the records.
#[derive(Deserialize)]
struct Contents {
    records: Vec<JobRecord>,
    #[serde(default)]
    incidents: Vec<Incident>,
    #[serde(default)]
    caveats: Vec<String>,
}

/// The text has one or more documents, one after another.
pub fn parse_saved_jobs(whole: &str, gathered: &mut GatheredJobs) -> Result<()> {
    // serde quotes the value that it refuses, which may be long.
    let brief = |error: serde_json::Error| {
        anyhow!("{NOT_JOBS}: {}", text::label(error.to_string().as_bytes()))
    };
    let whole = whole.trim_start_matches('\u{feff}');
    ensure!(!whole.trim().is_empty(), "it is empty");
    let mut headings = serde_json::Deserializer::from_str(whole).into_iter::<Heading>();
    let mut start = 0;
    while let Some(heading) = headings.next() {
        check_heading(&heading.map_err(brief)?)?;
        let document = &whole[start..headings.byte_offset()];
        start = headings.byte_offset();
        let Contents { records, incidents, caveats } =
            serde_json::from_str(document).map_err(brief)?;
        for record in records {
            check_record(&record)?;
            gathered.add_record(record);
        }
        for incident in incidents {
            ensure!(!incident.id.is_empty(), "one of its incidents has no id");
            gathered.add_incident(incident);
        }
        gathered.caveats.extend(caveats);
    }
    Ok(())
}

fn check_heading(Heading { version, jobs, by, records }: &Heading) -> Result<()> {
    ensure!(
        *version <= JOBS_DOCUMENT_VERSION,
        "it has version {version}, and this command reads up to {JOBS_DOCUMENT_VERSION}; use a \
         newer warpwatch"
    );
    match (records, by, jobs) {
        (Some(_), ..) => Ok(()),
        (None, Some(_), _) => bail!(
            "it was saved with --by, and has sums but no records; save it without --by, and give \
             --by when you merge"
        ),
        (None, None, Some(_)) => bail!("{NOT_JOBS}: its `records` are missing"),
        (None, None, None) => bail!(NOT_JOBS),
    }
}

/// Every field has a default, so that older records can be read. A record that lacks these would be
/// counted wrongly without a word.
fn check_record(record: &JobRecord) -> Result<()> {
    ensure!(!record.id.is_empty(), "one of its records has no id");
    let id = text::label(record.id.as_bytes());
    for (name, time) in [
        ("start_timestamp_seconds", record.start_timestamp_seconds),
        ("updated_timestamp_seconds", record.updated_timestamp_seconds),
        ("end_timestamp_seconds", record.last_timestamp_seconds()),
    ] {
        ensure!(time > 0.0 && time < MAX_TIMESTAMP, "the record {id} has no valid {name}");
    }
    for gpu in &record.gpus {
        for (name, figure) in [
            ("held_seconds", Some(gpu.held_seconds)),
            ("busy_seconds", gpu.busy_seconds),
            ("energy_joules", gpu.energy_joules),
        ] {
            let is_valid = figure.is_none_or(|figure| (0.0..MAX_FIGURE).contains(&figure));
            ensure!(is_valid, "the record {id} has an impossible {name}");
        }
    }
    Ok(())
}

//! Reads the reports in saved answers, and in the answers of peers.

use std::path::Path;

use anyhow::{Context as _, Result, anyhow, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;
use warpwatch_model::explanation::{EXPLANATION_VERSION, GatheredReports};
use warpwatch_model::host_report::{HOST_REPORT_VERSION, HostReport};
use warpwatch_model::text;

/// What tells the two kinds of document apart. It is read first, since the rest of a later version
/// may not parse.
#[derive(Deserialize)]
struct Heading {
    version: u32,
    hosts: Option<IgnoredAny>,
}

/// The file has answers of `why --json` or of `/api/v1/ranks`, one after another.
pub fn read(path: &Path, gathered: &mut GatheredReports) -> Result<()> {
    let contents = if path == "-" {
        std::io::read_to_string(std::io::stdin())
    } else {
        std::fs::read_to_string(path)
    };
    let contents = contents.with_context(|| format!("cannot read {}", path.display()))?;
    parse(contents.trim_start_matches('\u{feff}').as_bytes(), gathered)
        .with_context(|| format!("{} is not what `warpwatch why --json` prints", path.display()))
}

pub fn parse(whole: &[u8], gathered: &mut GatheredReports) -> Result<()> {
    // serde quotes the value that it refuses, which may be long.
    let brief = |error: serde_json::Error| anyhow!(text::label(error.to_string().as_bytes()));
    ensure!(!whole.trim_ascii().is_empty(), "it is empty");
    let mut headings = serde_json::Deserializer::from_slice(whole).into_iter::<Heading>();
    let mut start = 0;
    while let Some(heading) = headings.next() {
        let Heading { version, hosts } = heading.map_err(brief)?;
        let bytes = &whole[start..headings.byte_offset()];
        start = headings.byte_offset();
        let known = if hosts.is_some() { EXPLANATION_VERSION } else { HOST_REPORT_VERSION };
        ensure!(version == known, "this command reads version {known}, and not {version}");
        if hosts.is_some() {
            let saved: GatheredReports = serde_json::from_slice(bytes).map_err(brief)?;
            gathered.hosts.extend(saved.hosts);
            gathered.unanswered.extend(saved.unanswered);
        } else {
            gathered.hosts.push(serde_json::from_slice::<HostReport>(bytes).map_err(brief)?);
        }
    }
    Ok(())
}

//! Analyses a captured or imported profile, writes its files and prints its report.

use std::io::Write;
use std::path::Path;

use anyhow::Result;
use warpwatch_analysis::profile::{self, ProfileAnalysis};
use warpwatch_model::capture::Capture;

use crate::output::OutputFile;
use crate::progress::say;

pub struct ProfileFiles {
    timeline: OutputFile,
    /// This is `None` if the timeline goes to a pipe or a device, beside which nothing can be put.
    analysis: Option<AnalysisFiles>,
}

struct AnalysisFiles {
    json: OutputFile,
    html: OutputFile,
}

impl ProfileFiles {
    pub fn create(timeline_path: &Path) -> Result<Self> {
        let timeline = OutputFile::create(timeline_path)?;
        if !timeline.is_regular() {
            return Ok(Self { timeline, analysis: None });
        }
        let is_json = timeline_path.extension().is_some_and(|extension| extension == "json");
        let stem =
            if is_json { timeline_path.with_extension("") } else { timeline_path.to_owned() };
        let beside = |extension| OutputFile::create(&stem.with_added_extension(extension));
        let analysis =
            AnalysisFiles { json: beside("analysis.json")?, html: beside("analysis.html")? };
        Ok(Self { timeline, analysis: Some(analysis) })
    }

    /// Each file is tried even if another failed. The timeline is last, since it is the largest
    /// and may fill the disk.
    fn write(self, capture: &Capture, analysis: &ProfileAnalysis) -> Result<()> {
        let mut outcomes = Vec::new();
        let mut write = |file: OutputFile, fill: &dyn Fn(&mut dyn Write) -> Result<()>| {
            let path = file.path.clone();
            outcomes.push(file.write(fill).map(|()| path));
        };
        if let Some(AnalysisFiles { json, html }) = self.analysis {
            write(json, &|file| Ok(serde_json::to_writer_pretty(file, analysis)?));
            write(html, &|file| Ok(file.write_all(profile::html(capture, analysis).as_bytes())?));
        }
        write(self.timeline, &|file| profile::write_timeline(capture, file));
        for path in outcomes.iter().flatten() {
            say(format_args!("wrote {}", path.display()));
        }
        outcomes.into_iter().try_for_each(|outcome| outcome.map(drop))
    }
}

/// The files are written before the report is printed, since the terminal may have gone.
pub fn write_and_print(
    mut capture: Capture,
    files: Option<ProfileFiles>,
    json: bool,
) -> Result<()> {
    profile::prepare(&mut capture);
    let analysis = ProfileAnalysis::of(&capture);
    let written = files.map_or(Ok(()), |files| files.write(&capture, &analysis));
    let text = if json {
        serde_json::to_string_pretty(&analysis)? + "\n"
    } else {
        profile::text_report(&analysis)
    };
    written.and(std::io::stdout().write_all(text.as_bytes()).map_err(Into::into))
}

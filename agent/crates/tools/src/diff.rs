//! `warpwatch diff`: says what changed between two profiles.

use std::fs::File;
use std::io::{Read as _, Write as _};
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use warpwatch_analysis::diff::{ProfileDiff, SavedAnalysis, diff_text};

use crate::client::AgentFlags;

const ANALYSIS_EXTENSION: &str = "analysis.json";
/// An analysis is far smaller. The limit is for a device or a huge trace that is given by mistake.
const MAX_BYTES: u64 = 256 << 20;
const TIMELINE_START: &[u8] = br#"{"traceEvents""#;

#[derive(clap::Args)]
pub struct DiffFlags {
    /// Read the earlier profile from here
    ///
    /// Give any of the profile's files, the name that they all start with, or a folder that holds
    /// one profile. The name - means standard input.
    before: PathBuf,

    /// Read the later profile from here, which is given like the earlier one
    after: PathBuf,

    /// Print the comparison as JSON
    #[arg(long)]
    json: bool,

    /// No agent is needed, but scripts give these to every command.
    #[command(flatten)]
    _agent: AgentFlags,
}

pub fn run(options: &DiffFlags) -> Result<()> {
    ensure!(
        options.before != *"-" || options.after != *"-",
        "only one profile can be standard input"
    );
    let paths = [find_analysis(&options.before)?, find_analysis(&options.after)?];
    let load = |path: &Path| read(path).with_context(|| format!("cannot read {}", path.display()));
    let (before, after) = (load(&paths[0])?, load(&paths[1])?);
    let diff = ProfileDiff::of(paths.map(|path| path.display().to_string()), [&before, &after]);
    let text =
        if options.json { serde_json::to_string_pretty(&diff)? + "\n" } else { diff_text(&diff) };
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

/// Returns the analysis of the profile that the user means, or else the path as it is.
fn find_analysis(path: &Path) -> Result<PathBuf> {
    if path.is_dir() {
        return only_analysis_in(path);
    }
    let beside = match path.extension().and_then(|extension| extension.to_str()) {
        _ if path == "-" => return Ok(path.to_owned()),
        Some("html") => path.with_extension("json"),
        // `--json > step.json` makes an analysis with a timeline's name.
        _ if path.exists() && !is_timeline(path) => return Ok(path.to_owned()),
        Some("json") => path.with_extension(ANALYSIS_EXTENSION),
        _ => path.with_added_extension(ANALYSIS_EXTENSION),
    };
    Ok(if beside.is_file() { beside } else { path.to_owned() })
}

/// A pipe is left alone, since it can be read only once.
fn is_timeline(path: &Path) -> bool {
    let mut start = [0; TIMELINE_START.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == TIMELINE_START
}

fn only_analysis_in(folder: &Path) -> Result<PathBuf> {
    let name = folder.display();
    let entries = folder.read_dir().with_context(|| format!("cannot read {name}"))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let mut found: Vec<_> =
        paths.filter(|path| path.to_string_lossy().ends_with(ANALYSIS_EXTENSION)).collect();
    found.sort();
    match &found[..] {
        [] => bail!("{name} has no file that ends in .{ANALYSIS_EXTENSION}"),
        [only] => Ok(only.clone()),
        [first, ..] => {
            bail!("{name} has {} profiles; name one, such as {}", found.len(), first.display())
        }
    }
}

fn read(path: &Path) -> Result<SavedAnalysis> {
    let mut bytes = Vec::new();
    if path == "-" {
        std::io::stdin().take(MAX_BYTES).read_to_end(&mut bytes)?;
    } else {
        File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    }
    ensure!(
        (bytes.len() as u64) < MAX_BYTES,
        "it is too large for an analysis; {}",
        SavedAnalysis::TIMELINE_ADVICE
    );
    // A byte order mark decides the encoding, as in a file that PowerShell has redirected.
    SavedAnalysis::parse(&encoding_rs::UTF_8.decode(&bytes).0)
}

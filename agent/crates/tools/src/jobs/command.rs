//! The flags of `warpwatch jobs`, where they have it read, and what they have it print.

use std::io::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use strum::VariantArray as _;
use warpwatch_analysis::jobs::{
    GatheredJobs, JobsDocument, list_text, parse_saved_jobs, report_text,
};
use warpwatch_model::capture::Selector;
use warpwatch_model::jobs::{JobGrouping, JobsRequest};
use warpwatch_model::text;

use super::csv::write_csv;
use super::fetch;
use crate::client::AgentFlags;
use crate::history::HistoryClient;
use crate::json_line::print_json;
use crate::no_match::{self, Audience};
use crate::progress::say;
use crate::selector::SelectorFlags;
use crate::times::{WindowFlags, show_local};

#[derive(clap::Args)]
pub struct JobsFlags {
    #[command(flatten)]
    window: WindowFlags,

    /// Add the jobs up by this key, such as user or namespace
    ///
    /// The keys are user, account, partition, namespace, pod, container, slurm_job, unit, hostname
    /// and ending, which is how the job ended.
    #[arg(long, value_name = "KEY", value_parser = grouping)]
    by: Option<JobGrouping>,

    /// Print the jobs as JSON
    ///
    /// --from can read this output, unless it was made with --by.
    #[arg(long)]
    json: bool,

    /// Print the jobs as CSV
    #[arg(long, conflicts_with = "json")]
    csv: bool,

    /// Read the jobs from files that `warpwatch jobs --json` wrote, and ask no agent
    ///
    /// Use this to merge the jobs of several hosts. The name - means standard input.
    #[arg(long, value_name = "FILE", num_args = 1..)]
    from: Vec<PathBuf>,

    #[command(flatten)]
    select: SelectorFlags,

    #[command(flatten)]
    agent: AgentFlags,
}

impl JobsFlags {
    fn audience(&self) -> Audience {
        Audience::of_format(self.json || self.csv)
    }
}

/// This also takes the spellings that the selectors have.
fn grouping(value: &str) -> Result<JobGrouping, String> {
    let value = value.trim().to_lowercase().replace('-', "_");
    let name = match value.as_str() {
        "job" => "slurm_job",
        "host" | "node" => "hostname",
        name => name,
    };
    let keys = JobGrouping::VARIANTS;
    keys.iter().copied().find(|key| <&str>::from(key) == name).ok_or_else(|| {
        format!("expected one of {}", keys.iter().map(<&str>::from).collect::<Vec<_>>().join(", "))
    })
}

pub fn run(flags: &JobsFlags) -> Result<()> {
    flags.window.check()?;
    let filter = JobsRequest {
        since_timestamp_seconds: flags.window.since,
        until_timestamp_seconds: flags.window.until,
        select: flags.select.selector(),
    };
    if flags.from.is_empty() {
        return print_from_agent(flags, &filter);
    }
    let mut gathered = GatheredJobs::default();
    for path in &flags.from {
        read_saved(path, &mut gathered)
            .with_context(|| format!("cannot read {}", path.display()))?;
    }
    let choices = no_match::unmatched_jobs(&gathered, &filter.select);
    gathered.retain(&filter);
    print_gathered(flags, &gathered)?;
    choices.map_or(Ok(()), |choices| flags.audience().refuse(&choices, "job"))
}

fn read_saved(path: &Path, gathered: &mut GatheredJobs) -> Result<()> {
    let contents = if path == "-" {
        std::io::read_to_string(std::io::stdin())
    } else {
        std::fs::read_to_string(path)
    };
    parse_saved_jobs(&contents?, gathered)
}

/// The agent adds up what it can, so that a long history does not have to be fetched.
fn print_from_agent(flags: &JobsFlags, filter: &JobsRequest) -> Result<()> {
    let mut history = HistoryClient::new(flags.agent.control()?);
    // The empty list is printed all the same, for whatever merges the output of many hosts.
    let check_selector = |is_empty: bool| {
        if is_empty {
            no_match::check_history(&flags.agent, &filter.select, flags.audience())
        } else {
            Ok(())
        }
    };
    if let Some(by) = flags.by {
        if let Some(groups) = history.sums(filter.clone(), by)? {
            let is_empty = groups.is_empty();
            print(flags, &JobsDocument::of_groups(by, groups, history.caveats))?;
            return check_selector(is_empty);
        }
    } else if !flags.json
        && !flags.csv
        && let Some((newest, total)) = fetch::newest_of_many(&mut history, filter)?
    {
        return print(flags, &JobsDocument { total, ..JobsDocument::of_jobs(&newest) });
    }
    let gathered = fetch::all(history, filter)?;
    print_gathered(flags, &gathered)?;
    check_selector(gathered.records().len() == 0)
}

fn print_gathered(flags: &JobsFlags, gathered: &GatheredJobs) -> Result<()> {
    if let Some(by) = flags.by {
        return print(flags, &JobsDocument::grouped(gathered, by));
    }
    let may_be_report = !flags.json && !flags.csv && flags.select.selector() != Selector::default();
    if may_be_report && let Some(report) = report_text(gathered, &show_local) {
        return Ok(std::io::stdout().write_all(report.as_bytes())?);
    }
    print(flags, &JobsDocument::of_jobs(gathered))
}

fn print(flags: &JobsFlags, document: &JobsDocument) -> Result<()> {
    if flags.json {
        return print_json(document);
    }
    if flags.csv {
        for caveat in &document.caveats {
            say(format_args!("Note: {}", text::long_name(caveat.as_bytes())));
        }
        return Ok(write_csv(&document.jobs, std::io::stdout().lock())?);
    }
    let mut text = list_text(document, &show_local);
    if document.by.is_none()
        && document.jobs.len() > 1
        && flags.select.selector() != Selector::default()
    {
        text += "\nFor one job's report, narrow this with --since, --until or --pid.\n";
    }
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

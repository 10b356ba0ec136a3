//! What the commands do about a selector that matches nothing.

use anyhow::{Result, bail, ensure};
use warpwatch_analysis::jobs::GatheredJobs;
use warpwatch_model::capture::{Selector, SelectorChoices};
use warpwatch_model::history::IncidentsRequest;
use warpwatch_model::host_report::{HOST_REPORT_ROUTE, HostReport};
use warpwatch_model::jobs::{JobGrouping, JobsRequest};
use warpwatch_model::overview::Overview;
use warpwatch_model::workload::Workload;

use crate::client::{AgentClient, AgentFlags};
use crate::history::HistoryClient;
use crate::jobs::fetch;
use crate::progress::say;

pub const GPU_PROCESS: &str = "process on a GPU";

/// A recording may be opened before its job has begun.
#[derive(clap::Args)]
pub struct WaitFlag {
    /// Wait for the job to begin, even if its name looks like a typing mistake
    ///
    /// Without this option, --job 100 fails at once while job 1000 is running, because 100 is a
    /// part of that name.
    #[arg(long)]
    wait: bool,
}

impl WaitFlag {
    /// Fails if the selector looks like a slip for a running job. Otherwise this returns whether the
    /// recording has to wait for its job, and says so.
    pub fn check(&self, agent: &AgentClient, selector: &Selector) -> Result<bool> {
        let Some(choices) = unmatched(agent, selector) else { return Ok(false) };
        let explanation = choices.explain(GPU_PROCESS);
        ensure!(
            self.wait || !choices.has_near_miss(),
            "{explanation}; --wait waits for one that has not begun"
        );
        say(format_args!("warning: {explanation}; waiting for one to begin"));
        Ok(true)
    }
}

/// Fails unless a process on a GPU matches by now.
pub fn check_after_waiting(agent: &AgentClient, selector: &Selector) -> Result<()> {
    match unmatched(agent, selector) {
        Some(choices) => bail!("nothing was recorded: {}", choices.explain(GPU_PROCESS)),
        None => Ok(()),
    }
}

/// Returns the choices, if no process on a GPU has the selector's labels. The agent checks a pid
/// itself, and an agent that does not answer is reported by the request that follows.
fn unmatched(agent: &AgentClient, selector: &Selector) -> Option<SelectorChoices> {
    if selector.matches(&Workload::default()) {
        return None;
    }
    let overview: Overview = serde_json::from_slice(&agent.get("/api/v1/overview").ok()?).ok()?;
    let workloads = overview.processes.iter().map(|row| {
        let label = |name| row.labels.get(name).cloned();
        Workload {
            namespace: label("namespace"),
            pod: label("pod"),
            container: label("container"),
            slurm_job: label("slurm_job"),
            unit: label("unit"),
        }
    });
    let workloads: Vec<_> = workloads.collect();
    let has_sluid = |workload: &Workload| {
        workload.slurm_job.as_ref().is_some_and(|label| label.parse::<u32>().is_err())
    };
    if selector.slurm_job_id().is_some() && workloads.iter().any(has_sluid) {
        // Only this report has the numbers of such jobs. It can take stacks, so it is not the first choice.
        let report: HostReport =
            serde_json::from_slice(&agent.get(HOST_REPORT_ROUTE).ok()?).ok()?;
        let mut processes = report.processes.iter();
        if processes.any(|one| selector.matches_numbered(&one.workload, one.slurm_job_id)) {
            return None;
        }
    }
    let pids = overview.processes.iter().map(|row| Some(row.pid));
    Some(SelectorChoices::new(selector, pids.zip(&workloads))).filter(|choices| !choices.has_match)
}

/// Who reads a command's answer.
#[derive(Clone, Copy, PartialEq)]
pub enum Audience {
    Person,
    /// A script may ask every host about a job that only some have run.
    Program,
}

impl Audience {
    pub fn of_format(is_json_or_csv: bool) -> Self {
        if is_json_or_csv { Self::Program } else { Self::Person }
    }

    /// For after an empty answer has been printed. A program gets only a warning, since its exit
    /// status must not depend on what other jobs are called.
    pub fn refuse(self, choices: &SelectorChoices, subject: &str) -> Result<()> {
        self.refuse_because(&choices.explain(subject))
    }

    pub fn refuse_because(self, explanation: &str) -> Result<()> {
        ensure!(self == Self::Program, "{explanation}");
        say(format_args!("warning: {explanation}"));
        Ok(())
    }
}

/// For an empty answer from the history. That is no error if the selector matches at another time,
/// or matches a job that had no incident.
pub fn check_history(agent: &AgentFlags, selector: &Selector, audience: Audience) -> Result<()> {
    if *selector == Selector::default() {
        return Ok(());
    }
    let mut history = HistoryClient::new(agent.control()?);
    let at_any_time = JobsRequest { select: selector.clone(), ..JobsRequest::default() };
    let groups = history.sums(at_any_time, JobGrouping::Hostname)?;
    let incidents = IncidentsRequest { select: selector.clone(), ..IncidentsRequest::default() };
    if groups.is_none_or(|groups| !groups.is_empty()) || !history.incidents(incidents)?.is_empty() {
        return Ok(());
    }
    let every_job = JobsRequest::default();
    let jobs = match fetch::newest_of_many(&mut history, &every_job)? {
        Some((newest, _)) => newest,
        None => fetch::all(history, &every_job)?,
    };
    unmatched_jobs(&jobs, selector).map_or(Ok(()), |choices| audience.refuse(&choices, "job"))
}

/// Returns the choices, if the selector matches none of the jobs, whatever their time.
pub fn unmatched_jobs(jobs: &GatheredJobs, selector: &Selector) -> Option<SelectorChoices> {
    let filter = JobsRequest { select: selector.clone(), ..JobsRequest::default() };
    if *selector == Selector::default() || jobs.records().any(|record| filter.matches(record)) {
        return None;
    }
    let existing = jobs.records().map(|record| (record.pids.first().copied(), &record.workload));
    Some(SelectorChoices::new(selector, existing))
}

//! Writes an explanation for a person: the answer first, then its evidence.

use warpwatch_model::explanation::{Explanation, HostFinding, JobExplanation, StackGroup};
use warpwatch_model::text;

use super::wording::counted;

const MAX_STACK_GROUPS: usize = 5;
const MAX_FRAMES: usize = 12;
const MAX_LISTED: usize = 10;

pub fn explanation_text(explanation: &Explanation) -> String {
    let mut paragraphs: Vec<_> = explanation.jobs.iter().flat_map(job_paragraphs).collect();
    if explanation.jobs.is_empty() {
        paragraphs.push(vec![explanation.summary.clone()]);
    }
    // The jobs' own paragraphs say all that the findings of a hang do.
    let findings = explanation.findings.iter().filter(|found| !found.finding.kind.is_hang());
    let findings = findings.map(|HostFinding { hostname, finding }| {
        format!("{} on {hostname}: {}", finding.severity.name(), finding.summary)
    });
    let unanswered = explanation.sources.unanswered.iter();
    paragraphs.extend(list("Findings:", findings));
    paragraphs
        .extend(list("No answer:", unanswered.map(|no| format!("{}: {}", no.peer, no.error))));
    paragraphs.extend(list("Not known:", explanation.unknowns.iter().cloned()));

    // A peer or a saved file may have sent anything, so every line is made safe for a terminal.
    let safe_line = |line: &String| text::long_name(line.as_bytes()) + "\n";
    let paragraphs = paragraphs.iter().map(|lines| lines.iter().map(safe_line).collect::<String>());
    paragraphs.collect::<Vec<_>>().join("\n")
}

fn job_paragraphs(job: &JobExplanation) -> Vec<Vec<String>> {
    let size = counted(job.processes as u64, "process");
    let hosts = counted(job.hostnames.len() as u64, "host");
    let ending = if job.has_ended { ", as it was before it ended" } else { "" };
    let mut head = vec![format!("{}: {size} on {hosts}{ending}", job.title), job.summary.clone()];
    head.extend(job.evidence.iter().map(|line| format!("  - {line}")));
    head.extend(job.advice.iter().map(|advice| format!("  {advice}")));
    let mut paragraphs = vec![head];
    paragraphs.extend(job.stack_groups.iter().take(MAX_STACK_GROUPS).map(stack_lines));
    if let Some(more @ 1..) = job.stack_groups.len().checked_sub(MAX_STACK_GROUPS) {
        paragraphs.push(vec![format!("  --json has {}.", counted(more as u64, "more stack"))]);
    }
    paragraphs
}

fn stack_lines(group: &StackGroup) -> Vec<String> {
    let noun = if group.ranks.is_empty() { "process" } else { "rank" };
    let call = group.in_call.as_ref().map(|call| format!(", in {call}")).unwrap_or_default();
    let mut lines =
        vec![format!("  {} here{call}: {}", counted(group.processes as u64, noun), group.who)];
    let python = group.python.iter().map(|frame| match frame.line {
        Some(line) => format!("{} ({}:{line})", frame.function, frame.file),
        None => format!("{} ({})", frame.function, frame.file),
    });
    let native = group
        .native
        .iter()
        .map(|frame| format!("{} ({})", frame.function.as_deref().unwrap_or("?"), frame.module));
    lines.extend(
        first_of(python.chain(native), MAX_FRAMES).iter().map(|line| format!("    {line}")),
    );
    lines
}

fn list(heading: &str, items: impl Iterator<Item = String>) -> Option<Vec<String>> {
    let items = first_of(items, MAX_LISTED);
    let indented = items.iter().map(|item| format!("  {item}"));
    (!items.is_empty()).then(|| [heading.to_owned()].into_iter().chain(indented).collect())
}

fn first_of(mut lines: impl Iterator<Item = String>, limit: usize) -> Vec<String> {
    let mut first: Vec<_> = lines.by_ref().take(limit).collect();
    if let more @ 1.. = lines.count() {
        first.push(format!("and {more} more, which --json has"));
    }
    first
}

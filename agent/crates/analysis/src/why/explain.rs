//! Makes the explanation of the selected jobs from the agents' reports.

use std::collections::{BTreeMap, BTreeSet};

use warpwatch_model::explanation::{
    EXPLANATION_VERSION, Explanation, GatheredReports, HostFinding, JobExplanation, JobOutcome,
    NamedRank,
};
use warpwatch_model::finding::{FaultOrigin, Finding, FindingKind};
use warpwatch_model::host_report::{Activity, HostReport, ProcessReport};

use super::conclusion::Conclusion;
use super::facts::JobFacts;
use super::job::{self, Member};
use super::{merge, rules, stack_groups, steps, wording};

/// A whole job is explained if `is_selected` accepts any process of it.
pub fn explain(
    mut gathered: GatheredReports,
    is_selected: impl Fn(&HostReport, &ProcessReport) -> bool,
) -> Explanation {
    gathered.hosts = merge::without_repeats(gathered.hosts);
    gathered.unanswered.sort();
    gathered.unanswered.dedup();
    keep_selected_jobs(&mut gathered.hosts, is_selected);

    let mut jobs: Vec<_> = job::group(&gathered.hosts)
        .into_iter()
        .map(JobFacts::new)
        .filter(|facts| facts.members.iter().any(|member| member.activity != Activity::Exited))
        .map(|facts| (rules::conclude(&facts), facts))
        .filter(|(conclusion, facts)| {
            !has_ended(facts) || conclusion.outcome <= JobOutcome::CannotTell
        })
        .collect();
    jobs.sort_by_key(|(conclusion, facts)| (has_ended(facts), conclusion.outcome));
    // The ranks of a job that has ended must not seem to belong to a verdict on its successor.
    let current =
        jobs.chunk_by(|(_, a), (_, b)| has_ended(a) == has_ended(b)).next().unwrap_or_default();
    let named = |of: fn(&Conclusion, &JobFacts) -> Vec<usize>| {
        let lists = current.iter().enumerate().map(|(job, (conclusion, facts))| {
            of(conclusion, facts)
                .into_iter()
                .map(move |index| named_rank(job, &facts.members[index]))
        });
        lists.flatten().collect::<Vec<_>>()
    };
    let waited_for = named(|conclusion, _| conclusion.waited_for.clone());
    let (waiting, slow) = (named(waiting_members), named(|conclusion, _| conclusion.slow.clone()));
    let findings = findings(&gathered.hosts, &jobs, &waited_for);
    let jobs: Vec<_> = jobs.into_iter().map(describe_job).collect();
    let (verdict, summary) = match jobs.first() {
        Some(first) => (first.verdict, first.summary.clone()),
        None if gathered.unanswered.is_empty() => {
            (JobOutcome::NoJob, "The agents know no job on a GPU.".into())
        }
        None => (JobOutcome::CannotTell, "The agents that answered know no such job.".into()),
    };
    Explanation {
        version: EXPLANATION_VERSION,
        verdict,
        summary,
        jobs,
        waited_for,
        waiting,
        slow,
        findings,
        unknowns: unknowns(&gathered.hosts),
        sources: gathered,
    }
}

/// A saved answer must not carry the ranks and stacks of other tenants' jobs.
fn keep_selected_jobs(
    hosts: &mut [HostReport],
    is_selected: impl Fn(&HostReport, &ProcessReport) -> bool,
) {
    let selected = job::group(hosts)
        .into_iter()
        .filter(|job| job.iter().any(|member| is_selected(member.host, member.process)));
    let key = |hostname: &str, process: &ProcessReport| {
        (hostname.to_owned(), process.pid, process.start_ticks)
    };
    let kept: BTreeSet<_> =
        selected.flatten().map(|member| key(&member.host.hostname, member.process)).collect();
    for HostReport { hostname, processes, findings, .. } in hosts {
        processes.retain(|process| kept.contains(&key(hostname, process)));
        let pids: BTreeSet<_> = processes.iter().map(|process| process.pid).collect();
        findings.retain(|finding| {
            finding.origin != FaultOrigin::Job || finding.pids.iter().any(|pid| pids.contains(pid))
        });
    }
}

fn has_ended(facts: &JobFacts) -> bool {
    facts.members.iter().all(Member::has_exited)
}

fn waiting_members(conclusion: &Conclusion, facts: &JobFacts) -> Vec<usize> {
    let mut waiting = facts.waiting();
    waiting.retain(|index| !conclusion.waited_for.contains(index));
    waiting
}

fn named_rank(job: usize, member: &Member) -> NamedRank {
    let Member { host, process, activity, rank } = *member;
    NamedRank {
        job,
        hostname: host.hostname.clone(),
        pid: process.pid,
        rank,
        comm: process.comm.clone(),
        workload: process.workload.clone(),
        activity,
        step_pace: process.step_pace,
        fetching_seconds: process.fetching_seconds,
        stack: process.stack.clone(),
    }
}

fn describe_job((conclusion, facts): (Conclusion, JobFacts)) -> JobExplanation {
    let Conclusion { outcome, summary, mut evidence, advice, waited_for, .. } = conclusion;
    evidence.extend(steps::evidence(&facts, &waited_for));
    let first = facts.members[0].process;
    let titles: BTreeSet<_> =
        facts.members.iter().filter_map(|member| member.process.workload.title()).collect();
    let title = first.workload.title().unwrap_or_else(|| first.comm.clone());
    let hostnames: BTreeSet<_> = facts.members.iter().map(|member| &member.host.hostname).collect();
    let is_calm = outcome == JobOutcome::Running;
    JobExplanation {
        title: match titles.len() {
            ..=1 => title,
            count => format!("{title} and {} more", count - 1),
        },
        verdict: outcome,
        has_ended: has_ended(&facts),
        processes: facts.members.len(),
        hostnames: hostnames.into_iter().cloned().collect(),
        summary,
        evidence,
        advice: advice.map(str::to_owned),
        step_pace: steps::typical_pace(&facts),
        stack_groups: if is_calm { Vec::new() } else { stack_groups::group(&facts.members) },
    }
}

/// Lists what the agents have found about the jobs, and about the hosts that those run on.
fn findings(
    hosts: &[HostReport],
    jobs: &[(Conclusion, JobFacts)],
    waited_for: &[NamedRank],
) -> Vec<HostFinding> {
    let members = jobs.iter().flat_map(|(_, facts)| &facts.members);
    let in_use: BTreeSet<_> = members.map(|member| &member.host.hostname).collect();
    let named: BTreeSet<_> =
        waited_for.iter().map(|rank| (&rank.hostname, Some(rank.pid))).collect();
    let mut findings = Vec::new();
    for HostReport { hostname, findings: of_host, .. } in hosts {
        // One agent sees only its own ranks, so what all of them say together overrules it.
        let still_holds = |finding: &&Finding| {
            finding.kind != FindingKind::RankWaitedFor
                || named.contains(&(hostname, finding.subject.pid))
        };
        let relevant = of_host.iter().filter(|_| in_use.contains(hostname)).filter(still_holds);
        findings.extend(
            relevant.map(|finding| HostFinding {
                hostname: hostname.clone(),
                finding: finding.clone(),
            }),
        );
    }
    findings.sort_by_key(|HostFinding { finding, .. }| {
        (std::cmp::Reverse(finding.severity), finding.kind)
    });
    findings
}

fn unknowns(hosts: &[HostReport]) -> Vec<String> {
    let mut hostnames = BTreeMap::<_, Vec<_>>::new();
    for host in hosts {
        let stacks = host.processes.iter().filter_map(|process| process.stack.as_ref());
        let of_stacks =
            stacks.filter(|stack| stack.threads.is_empty()).flat_map(|stack| &stack.caveats);
        for unknown in host.unknowns.iter().chain(of_stacks).collect::<BTreeSet<_>>() {
            hostnames.entry(unknown).or_default().push(&host.hostname);
        }
    }
    let sentence = |(unknown, hostnames): (&String, Vec<&String>)| match hostnames.len() as u64 {
        1 => format!("on {}: {unknown}", hostnames[0]),
        count => {
            format!("on {} and {}: {unknown}", hostnames[0], wording::counted(count - 1, "other"))
        }
    };
    hostnames.into_iter().map(sentence).collect()
}

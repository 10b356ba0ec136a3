//! What a rule makes of a job, and the sentences that several rules share.

use warpwatch_model::explanation::JobOutcome;
use warpwatch_model::host_report::Activity;

use super::facts::JobFacts;
use super::job::Member;
use super::{sentences, stack_groups, steps, wording};

/// Evidence describes this many ranks, or other things of one kind, and counts the rest.
const MAX_DESCRIBED: usize = 4;
/// The evidence on a named rank without a stack begins with this.
pub const NO_STACK: &str = "no stack came with it";

/// Whether counts show that the others wait for a rank, or its state only suggests that.
#[derive(Clone, Copy)]
pub enum Certainty {
    Shown,
    Likely,
}

/// Members are known by their indices in the job.
pub struct Conclusion {
    pub outcome: JobOutcome,
    pub summary: String,
    pub evidence: Vec<String>,
    pub advice: Option<&'static str>,
    pub waited_for: Vec<usize>,
    pub slow: Vec<usize>,
}

impl Conclusion {
    pub fn new(outcome: JobOutcome, summary: impl Into<String>) -> Self {
        Self {
            outcome,
            summary: summary.into(),
            evidence: Vec::new(),
            advice: None,
            waited_for: Vec::new(),
            slow: Vec::new(),
        }
    }

    pub fn cannot_tell(facts: &JobFacts, summary: String) -> Self {
        let advice = if facts.lacks_ranks {
            "Ask all of the job's hosts, with --peer or --from. If they were all asked, check those \
             that the missing ranks ran on."
        } else {
            "Compare the ranks' stacks, and look for faults of their GPUs."
        };
        Self::new(JobOutcome::CannotTell, summary).with_blind_spots(facts).advise(advice)
    }

    /// Names the members that the others wait for, with all that is known of them.
    pub fn naming(facts: &JobFacts, members: Vec<usize>, certainty: Certainty) -> Self {
        let has_exited = |index: &usize| facts.members[*index].activity == Activity::Exited;
        let (outcome, advice) = if members.iter().all(has_exited) {
            (JobOutcome::RankDied, "Read that rank's log. If it has failed, the job cannot go on.")
        } else if members.iter().all(|index| steps::long_fetch(&facts.members[*index]).is_some()) {
            (JobOutcome::WaitedFor, steps::LOADER_ADVICE)
        } else if members
            .iter()
            .all(|index| facts.members[*index].process.checkpoint_bytes.is_some())
        {
            (
                JobOutcome::WaitedFor,
                "It seems to be writing a checkpoint, so give it time, and then check the storage.",
            )
        } else {
            (
                JobOutcome::WaitedFor,
                "Being waited for is not a fault in itself. Look at what it is doing, such as \
                 loading data, writing a checkpoint or waiting for a lock.",
            )
        };
        let mut conclusion = Self::new(outcome, waited_for_summary(facts, &members, certainty))
            .with_shortfalls(facts, &members)
            .with_activities(facts, &members)
            .advise(advice);
        let Member { host, process, .. } = facts.members[members[0]];
        if process.stack.is_none() && process.activity != Activity::Exited {
            let (pid, hostname) = (process.pid, &host.hostname);
            conclusion = conclusion
                .because(format!("{NO_STACK}: run `warpwatch stack --pid {pid}` on {hostname}"));
        }
        conclusion.waited_for = members;
        conclusion
    }

    pub fn because(mut self, evidence: impl Into<String>) -> Self {
        self.evidence.push(evidence.into());
        self
    }

    /// Adds the first few of these lines, and says how many more there are.
    pub fn because_of(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let mut lines = lines.into_iter();
        self.evidence.extend(lines.by_ref().take(MAX_DESCRIBED));
        match lines.count() {
            0 => self,
            more => self.because(format!("and {more} more like that")),
        }
    }

    pub fn with_shortfalls(self, facts: &JobFacts, members: &[usize]) -> Self {
        self.because_of(members.iter().flat_map(|index| {
            let shortfalls = facts.standings[*index].shortfalls.iter();
            shortfalls.map(|shortfall| sentences::shortfall(&facts.members, *index, shortfall))
        }))
    }

    pub fn with_activities(self, facts: &JobFacts, members: &[usize]) -> Self {
        self.because_of(members.iter().map(|index| sentences::activity(&facts.members[*index])))
    }

    pub fn with_blind_spots(self, facts: &JobFacts) -> Self {
        self.because_of(facts.blind_spots.iter().map(|spot| spot.reason.clone()))
    }

    pub fn advise(self, advice: &'static str) -> Self {
        Self { advice: Some(advice), ..self }
    }
}

/// The sentence has only what holds for all of the members.
fn waited_for_summary(facts: &JobFacts, members: &[usize], certainty: Certainty) -> String {
    let common = |of: &dyn Fn(usize) -> Option<String>| {
        let first = of(members[0])?;
        members[1..].iter().all(|index| of(*index).as_ref() == Some(&first)).then_some(first)
    };
    let (is, has) = if members.len() == 1 { ("is", "has") } else { ("are", "have") };
    let state = common(&|index| match &facts.members[index] {
        member if member.activity == Activity::Exited => Some(format!("{has} exited")),
        member => Some(format!("{is} in {}", stack_groups::location(member)?)),
    });
    let shortfall = common(&|index| {
        let brief = sentences::shortfall_in_brief(facts.standings[index].shortfalls.first()?);
        Some(format!("{has} issued {brief}"))
    });
    let fetch = common(&|index| {
        let waits = if members.len() == 1 { "waits for its" } else { "wait for their" };
        steps::long_fetch(&facts.members[index]).map(|_| format!("{waits} data loader"))
    });
    let clauses: Vec<_> = state.into_iter().chain(fetch).chain(shortfall).collect();
    let which = if clauses.is_empty() { "" } else { ", which " };
    let wait = match certainty {
        Certainty::Shown => "wait",
        Certainty::Likely => "seem to wait",
    };
    format!("The others {wait} for {}{which}{}.", facts.who(members), wording::joined(&clauses))
}

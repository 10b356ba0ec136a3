//! All that the rules know of one job.

use std::collections::BTreeSet;

use warpwatch_model::finding::{FaultOrigin, Finding, FindingKind, Severity};
use warpwatch_model::host_report::Activity;

use super::groups::RankGroup;
use super::job::Member;
use super::waits::{self, Standing};
use super::{numbering, wording};

/// Something that may hide a rank which these members wait for.
pub struct BlindSpot {
    pub members: Vec<usize>,
    pub reason: String,
}

/// A member is known by its index in `members`.
pub struct JobFacts<'a> {
    pub members: Vec<Member<'a>>,
    pub groups: Vec<RankGroup<'a>>,
    pub standings: Vec<Standing<'a>>,
    pub blind_spots: Vec<BlindSpot>,
    /// Whether the job has ranks that no agent has reported.
    pub lacks_ranks: bool,
}

impl<'a> JobFacts<'a> {
    pub fn new(mut members: Vec<Member<'a>>) -> Self {
        let size = numbering::number(&mut members);
        let stale = discount_stale_answers(&mut members);
        let groups = RankGroup::all_open(&members);
        let standings = waits::standings(&members, &groups);
        let seen: BTreeSet<_> = members.iter().filter_map(|member| member.rank).collect();
        let lacks_ranks = match size {
            Some(size) if groups.iter().all(|group| group.size <= size) => {
                seen.len() < size as usize
            }
            _ => groups.iter().any(RankGroup::lacks_ranks),
        };
        let mut facts = Self { members, groups, standings, blind_spots: Vec::new(), lacks_ranks };
        facts.find_blind_spots(seen, size);
        if !stale.is_empty() {
            let reason =
                format!("{}: the answer is from before the others stopped", facts.who(&stale));
            facts.blind_spots.insert(0, BlindSpot { members: stale, reason });
        }
        facts
    }

    pub fn those(&self, test: impl Fn(&Member, &Standing) -> bool) -> Vec<usize> {
        let indices = 0..self.members.len();
        indices.filter(|index| test(&self.members[*index], &self.standings[*index])).collect()
    }

    pub fn with_activity(&self, activity: Activity) -> Vec<usize> {
        self.those(|member, _| member.activity == activity)
    }

    /// The members that are known to wait.
    pub fn blocked(&self) -> Vec<usize> {
        self.those(|member, _| member.activity.is_blocked())
    }

    /// Those, and the silent ones that have issued what another rank has not.
    pub fn waiting(&self) -> Vec<usize> {
        self.those(|member, standing| {
            member.activity.is_blocked()
                || (standing.is_ahead && member.activity == Activity::Silent)
        })
    }

    /// Whether any rank can be waiting for another.
    pub fn has_peers(&self) -> bool {
        let mut communicators =
            self.members.iter().flat_map(|member| &member.process.communicators);
        self.lacks_ranks
            || communicators
                .any(|calls| calls.identity.as_ref().is_none_or(|identity| identity.size > 1))
    }

    /// A rank is known to be in a communicator only from its first operation there, so no count
    /// shows one that has not got that far.
    pub fn may_wait_for_a_first_call(&self) -> bool {
        self.groups.iter().any(RankGroup::lacks_ranks)
            || self.members.iter().any(|member| member.activity == Activity::InNccl)
    }

    pub fn who(&self, members: &[usize]) -> String {
        wording::who(members.iter().map(|index| &self.members[*index]))
    }

    /// The members that may be waiting for a rank although no count shows it.
    pub fn in_blind_spots(&self) -> BTreeSet<usize> {
        self.blind_spots.iter().flat_map(|spot| spot.members.iter().copied()).collect()
    }

    /// The agent's findings that concern one member, or a GPU of its.
    pub fn findings_of(&self, member: usize) -> impl Iterator<Item = &'a Finding> + use<'a> {
        let Member { host, process, .. } = self.members[member];
        host.findings.iter().filter(move |finding| {
            let is_on_its_gpu = finding.origin == FaultOrigin::Host
                && finding.subject.uuid.as_ref().is_some_and(|uuid| process.uuids.contains(uuid));
            is_on_its_gpu || finding.pids.contains(&process.pid)
        })
    }

    /// A fault of the member's GPU that can stop a collective.
    pub fn gpu_fault(&self, member: usize) -> Option<&'a Finding> {
        self.findings_of(member).find(|finding| {
            finding.kind == FindingKind::JobXid
                || (finding.origin == FaultOrigin::Host && finding.severity == Severity::Critical)
        })
    }

    fn find_blind_spots(&mut self, seen: BTreeSet<u32>, size: Option<u32>) {
        let mut spots = Vec::new();
        for group in &self.groups {
            if let Some(reason) = group.blind_spot() {
                let members = group.sides.values().map(|side| side.member).collect();
                spots.push(BlindSpot { members, reason });
            }
        }
        let ranks = self.those(|member, _| member.is_rank());
        let is_said_already = self.groups.iter().any(RankGroup::lacks_ranks);
        if let Some(size) = size.filter(|_| self.lacks_ranks && !is_said_already) {
            let missing = wording::missing_ranks(seen.into_iter(), size);
            let reason = format!("no agent that answered has seen {missing} of the job's {size}");
            spots.push(BlindSpot { members: ranks, reason });
        }

        let is_live = |member: &Member| member.activity != Activity::Exited;
        let mut add = |reason: &str, test: &dyn Fn(&Member) -> bool| {
            let members = self.those(|member, _| is_live(member) && test(member));
            if !members.is_empty() {
                let reason = format!("{}: {reason}", self.who(&members));
                spots.push(BlindSpot { members, reason });
            }
        };
        add(
            "a communicator could not be identified, as in an unknown version of NCCL",
            &|member| {
                let mut open = member.process.communicators.iter().filter(|calls| !calls.is_closed);
                open.any(|calls| calls.identity.is_none())
            },
        );
        add("graphs were launched, and collectives in them are not counted", &|member| {
            member.process.replays_graphs
                && !member.communicators().any(|(_, calls)| calls.is_in_graph)
        });
        let uses_nccl = self.members.iter().any(|member| member.communicators().next().is_some());
        add("no NCCL call has been seen, as when the agent started after the hang", &|member| {
            member.process.communicators.is_empty() && (member.is_rank() || !uses_nccl)
        });
        self.blind_spots = spots;
    }
}

/// What a rank did before the others stopped says nothing about the hang. Returns those ranks.
fn discount_stale_answers(members: &mut [Member]) -> Vec<usize> {
    let blocked = members.iter().filter(|member| member.activity.is_blocked());
    let latest =
        blocked.max_by(|a, b| a.host.timestamp_seconds.total_cmp(&b.host.timestamp_seconds));
    let Some(latest) = latest.copied() else { return Vec::new() };
    let mut stale = Vec::new();
    for (index, member) in members.iter_mut().enumerate() {
        if !member.was_seen_during_wait_of(&latest) {
            member.activity = Activity::Unknown;
            stale.push(index);
        }
    }
    stale
}

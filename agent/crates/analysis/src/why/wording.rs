//! Names ranks, hosts and calls in sentences that stay short for thousands of ranks.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use warpwatch_model::host_report::Activity;
use warpwatch_model::ranks::CommunicatorCall;
use warpwatch_model::units;

use super::job::Member;
use super::waits::Shortfall;

const MAX_RANGES: usize = 6;
const MAX_HOSTS: usize = 3;

/// Gives `1 rank` or `3 ranks`.
pub fn counted(count: impl Into<u64>, noun: &str) -> String {
    match count.into() {
        1 => format!("1 {noun}"),
        count if noun.ends_with('s') => format!("{count} {noun}es"),
        count => format!("{count} {noun}s"),
    }
}

/// Gives `rank 3` or `ranks 0-2, 4`.
fn rank_ranges(ranges: &[RangeInclusive<u32>]) -> String {
    let range_text = |range: &RangeInclusive<u32>| match (range.start(), range.end()) {
        (first, last) if first == last => first.to_string(),
        (first, last) => format!("{first}-{last}"),
    };
    let listed: Vec<_> = ranges.iter().take(MAX_RANGES).map(range_text).collect();
    let is_one = matches!(ranges, [only] if only.start() == only.end());
    let (noun, more) = (if is_one { "rank" } else { "ranks" }, ranges.len() > MAX_RANGES);
    format!("{noun} {}{}", listed.join(", "), if more { " and more" } else { "" })
}

/// Names the ranks below `size` that are not among `seen`, which is sorted.
pub fn missing_ranks(seen: impl Iterator<Item = u32>, size: u32) -> String {
    let (mut gaps, mut next) = (Vec::new(), 0);
    for rank in seen.filter(|rank| *rank < size).chain([size]) {
        if rank > next {
            gaps.push(next..=rank - 1);
        }
        next = rank.saturating_add(1);
    }
    rank_ranges(&gaps)
}

/// Gives `rank 137 on node-18`, `ranks 0-7 on node-1 and node-2`, or `process 42 on node-1`.
pub fn who<'m, 'a: 'm>(members: impl IntoIterator<Item = &'m Member<'a>>) -> String {
    let members: Vec<_> = members.into_iter().collect();
    let ranks: Option<BTreeSet<_>> = members.iter().map(|member| member.rank).collect();
    let names = match (ranks.filter(|ranks| ranks.len() == members.len()), &members[..]) {
        (Some(ranks), _) => {
            let ranks = Vec::from_iter(ranks);
            let runs = ranks.chunk_by(|rank, next| *rank == next - 1);
            rank_ranges(&runs.map(|run| run[0]..=run[run.len() - 1]).collect::<Vec<_>>())
        }
        (None, [only]) => format!("process {}", only.process.pid),
        (None, _) => counted(members.len() as u64, "process"),
    };
    let hosts: BTreeSet<_> = members.iter().map(|member| member.host.hostname.as_str()).collect();
    match Vec::from_iter(hosts).as_slice() {
        hosts if hosts.len() > MAX_HOSTS => format!("{names} on {} hosts", hosts.len()),
        [others @ .., last] if !others.is_empty() => {
            format!("{names} on {} and {last}", others.join(", "))
        }
        hosts => format!("{names} on {}", hosts.concat()),
    }
}

pub fn call(call: &CommunicatorCall) -> String {
    let root = call.peer.map(|root| format!(", root {root}")).unwrap_or_default();
    format!("{} (count {}, type {}{root})", call.function, call.count, call.data_type)
}

/// Gives what follows "has issued", such as `3 collectives fewer`.
pub fn shortfall_in_brief(shortfall: &Shortfall) -> String {
    let amount = match *shortfall {
        Shortfall::Collectives { issued, lead, .. } => counted(lead - issued, "collective"),
        Shortfall::Sends { missing, .. } => counted(missing, "send"),
        Shortfall::Receives { missing, .. } => counted(missing, "receive"),
    };
    format!("{amount} fewer")
}

/// Says of one member what it has not issued.
pub fn shortfall(job: &[Member], member: usize, shortfall: &Shortfall) -> String {
    let (name, brief) = (who([&job[member]]), shortfall_in_brief(shortfall));
    match *shortfall {
        Shortfall::Collectives { communicator, issued, lead, next } => {
            let next = next.map(|next| format!("; the next is {}", call(next))).unwrap_or_default();
            format!(
                "{name} has issued {} in communicator {communicator}, and others {lead}{next}",
                counted(issued, "collective")
            )
        }
        Shortfall::Sends { communicator, to: other, .. }
        | Shortfall::Receives { communicator, from: other, .. } => format!(
            "{name} has issued {brief} than {} expects in communicator {communicator}",
            who([&job[other]])
        ),
    }
}

/// Says what one member has been doing.
pub fn activity(member: &Member) -> String {
    let process = member.process;
    let silence = process.silent_seconds.map(|seconds| format!(" for {}", units::age(seconds)));
    let silence = silence.unwrap_or_default();
    let mut text = match (member.activity, &process.in_call) {
        (Activity::Working, _) => "still submits work, as in an evaluation or a slow step".into(),
        (Activity::WaitingForGpu, Some(call)) => format!("has been in {call}{silence}"),
        (Activity::WaitingForGpu, None) => format!("has waited for its GPU{silence}"),
        (Activity::OffGpu, _) => format!("has submitted no work{silence}, and its GPU has none"),
        (Activity::Silent, Some(call)) => {
            format!("has submitted no work{silence}, and is in {call}")
        }
        (Activity::Silent, None) => format!("has submitted no work{silence}"),
        (Activity::Failing, _) => "can no longer use its GPU".into(),
        (Activity::Exited, _) => match process.exited_seconds_ago {
            Some(seconds) => format!("exited {} ago", units::age(seconds)),
            None => "has exited".into(),
        },
        (Activity::Unknown, _) => "makes no call that the probes can see".into(),
    };
    if process.is_stopped {
        text += "; a signal or a debugger has stopped it";
    }
    if let Some(bytes) = process.checkpoint_bytes {
        let size = units::bytes(bytes as f64);
        text += &format!("; it has just copied {size} to the host, as for a checkpoint");
    }
    let name = who([member]);
    match member.rank {
        Some(_) => format!("{name} (process {}, {}) {text}", process.pid, process.comm),
        None => format!("{name} ({}) {text}", process.comm),
    }
}

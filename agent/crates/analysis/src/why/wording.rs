//! Names ranks and hosts in phrases that stay short for thousands of ranks.

use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use super::job::Member;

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

/// Gives `a`, `a and b` or `a, b and c`.
pub fn joined(parts: &[impl Borrow<str>]) -> String {
    match parts {
        [first @ .., last] if !first.is_empty() => {
            format!("{} and {}", first.join(", "), last.borrow())
        }
        _ => parts.concat(),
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
    if hosts.len() > MAX_HOSTS {
        format!("{names} on {} hosts", hosts.len())
    } else {
        format!("{names} on {}", joined(&Vec::from_iter(hosts)))
    }
}

//! Gives each process the number by which its job's logs know it. A process has a rank in each of its
//! communicators, and only one that spans the whole job numbers it as the job does.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use warpwatch_model::host_report::Activity;

use super::job::Member;

/// Sets the members' ranks, and sorts them by those. Returns how many ranks the job has, if that is known.
pub fn number(job: &mut [Member]) -> Option<u32> {
    let world_size = job.iter().filter_map(|member| member.process.launcher.world_size).max();
    let world = world_communicator(job, world_size);
    // Workers that a script has spawned all inherit its one rank.
    let mut taken = BTreeSet::new();
    let trusts_launcher = job
        .iter()
        .filter(|member| member.activity != Activity::Exited)
        .filter_map(|member| member.process.launcher.rank)
        .all(|rank| taken.insert(rank));
    for member in &mut *job {
        let in_world = member
            .communicators()
            .find(|(identity, _)| Some(identity.id.as_str()) == world.map(|(id, _)| id));
        let from_launcher = member.process.launcher.rank.filter(|_| trusts_launcher);
        let in_largest = member.communicators().min_by_key(|(identity, _)| Reverse(identity.size));
        member.rank = in_world
            .map(|(identity, _)| identity.rank)
            .or(from_launcher)
            .or(in_largest.map(|(identity, _)| identity.rank));
    }
    job.sort_by_key(|member| (member.rank.is_none(), member.rank));
    world.map(|(_, size)| size).or(world_size.filter(|_| trusts_launcher))
}

/// The id and size of the largest communicator that every user of NCCL in the job is in. Of equal
/// ones, that which was used first is taken.
fn world_communicator<'a>(job: &[Member<'a>], world_size: Option<u32>) -> Option<(&'a str, u32)> {
    let users = || job.iter().filter(|member| member.communicators().next().is_some());
    let has = |member: &Member, id: &str| member.communicators().any(|(own, _)| own.id == id);
    let candidates = users().next()?.communicators().map(|(identity, _)| identity);
    candidates
        .filter(|identity| Some(identity.size) >= world_size)
        .filter(|identity| users().all(|member| has(member, &identity.id)))
        .min_by_key(|identity| Reverse(identity.size))
        .map(|identity| (identity.id.as_str(), identity.size))
}

//! Works out from the counts who waits for whom. A rank that has stopped after issuing an operation
//! waits for each rank that has not issued its own side of it.

use warpwatch_model::host_report::Activity;
use warpwatch_model::ranks::{CommunicatorCall, PeerCalls};

use super::groups::{RankGroup, Side};
use super::job::Member;

/// What a rank has not issued, and another needs.
#[derive(Clone, Copy)]
pub enum Shortfall<'a> {
    Collectives {
        communicator: &'a str,
        issued: u64,
        /// The count of the stopped rank that has issued most.
        lead: u64,
        /// The first one that it lacks, if a rank that is ahead still has that among its last.
        next: Option<&'a CommunicatorCall>,
    },
    /// The member with this index has posted receives from it.
    Sends {
        communicator: &'a str,
        to: usize,
        missing: u64,
    },
    Receives {
        communicator: &'a str,
        from: usize,
        missing: u64,
    },
}

/// One member's place among the waits.
#[derive(Clone, Default)]
pub struct Standing<'a> {
    pub shortfalls: Vec<Shortfall<'a>>,
    /// Whether it has stopped after issuing what some other rank has not.
    pub is_ahead: bool,
}

impl Standing<'_> {
    /// Whether a chain of waits ends at this rank: it is behind somewhere, and ahead nowhere.
    pub fn ends_a_chain(&self) -> bool {
        !self.shortfalls.is_empty() && !self.is_ahead
    }
}

/// Returns the standing of each member of the job, in their order.
pub fn standings<'a>(job: &[Member<'a>], groups: &[RankGroup<'a>]) -> Vec<Standing<'a>> {
    let mut standings = vec![Standing::default(); job.len()];
    for group in groups {
        compare_collectives(job, group, &mut standings);
        compare_sends_and_receives(job, group, &mut standings);
    }
    standings
}

/// A rank with an idle GPU has finished what it issued, or was refused.
fn may_wait(job: &[Member], side: Side) -> bool {
    let member = &job[side.member];
    let is_waiting = member.activity.is_blocked() || member.activity == Activity::Silent;
    (is_waiting || member.died_waiting()) && !side.calls.is_closed
}

fn compare_collectives<'a>(
    job: &[Member<'a>],
    group: &RankGroup<'a>,
    standings: &mut [Standing<'a>],
) {
    let sides = group.counted_sides().map(|(_, side)| side);
    let fewest = sides.clone().map(|side| side.calls.collectives).min();
    // A rank that is ahead is never the cause, even if it cannot be seen to wait.
    for side in sides.clone().filter(|side| Some(side.calls.collectives) > fewest) {
        let member = &job[side.member];
        standings[side.member].is_ahead |= member.activity.has_stopped() || member.has_exited();
    }
    let waiters = sides.clone().filter(|side| may_wait(job, *side));
    let Some(leader) = waiters.max_by_key(|side| side.calls.collectives) else { return };
    let lead = leader.calls.collectives;
    let behind = sides.filter(|side| {
        side.calls.collectives < lead
            && job[side.member].was_seen_during_wait_of(&job[leader.member])
    });
    for side in behind {
        let issued = side.calls.collectives;
        let next = leader
            .calls
            .recent_collectives
            .iter()
            .find(|call| Some(call.sequence) == issued.checked_add(1));
        let shortfall = Shortfall::Collectives { communicator: group.id, issued, lead, next };
        standings[side.member].shortfalls.push(shortfall);
    }
}

fn compare_sends_and_receives<'a>(
    job: &[Member<'a>],
    group: &RankGroup<'a>,
    standings: &mut [Standing<'a>],
) {
    let communicator = group.id;
    for (rank, waiter) in group.counted_sides().filter(|(_, side)| may_wait(job, *side)) {
        for (peer, own) in &waiter.calls.peers {
            let Some(other) = group.sides.get(peer).filter(|side| {
                side.calls.is_fully_counted
                    && job[side.member].was_seen_during_wait_of(&job[waiter.member])
            }) else {
                continue;
            };
            let theirs = match other.calls.peers.get(&rank) {
                Some(calls) => *calls,
                None if other.calls.lacks_peers => continue,
                None => PeerCalls::default(),
            };
            // A small send fits NCCL's buffers and needs no receive to finish.
            let send_may_block = job[waiter.member].activity.is_blocked();
            let shortfall = if own.receives > theirs.sends {
                let missing = own.receives - theirs.sends;
                Shortfall::Sends { communicator, to: waiter.member, missing }
            } else if own.sends > theirs.receives && send_may_block {
                let missing = own.sends - theirs.receives;
                Shortfall::Receives { communicator, from: waiter.member, missing }
            } else {
                continue;
            };
            standings[waiter.member].is_ahead = true;
            standings[other.member].shortfalls.push(shortfall);
        }
    }
}

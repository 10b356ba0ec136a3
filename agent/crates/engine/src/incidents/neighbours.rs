//! Works out who else was on the GPU of a failed allocation, and what each held then.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use warpwatch_model::incident::Neighbour;
use warpwatch_model::process::ProcfsId;

use super::gpu_user::GpuUser;
use super::open_failure::{OpenFailure, Shortage};
use super::polls::MemoryReading;
use super::surroundings::Surroundings;

/// A reading that is older than this, as from before a pause, says nothing about the instant.
const OLDEST_READING: Duration = Duration::from_secs(60);

/// The processes on one GPU, or in one of its MIG instances.
#[derive(Default)]
pub struct Neighbourhood {
    pub victim: Neighbour,
    /// The one that held most comes first.
    pub neighbours: Vec<Neighbour>,
    /// How many more processes held memory that may have been there.
    pub unplaced: usize,
    pub memory: MemoryReading,
    pub reading_age: Option<Duration>,
    pub instance: Option<u32>,
}

pub fn neighbourhood(
    failure: &OpenFailure,
    shortage: &Shortage,
    around: &Surroundings,
) -> Neighbourhood {
    let uuid = around.gpus.uuid_or_only(failure.gpu);
    let mut entries = BTreeMap::new();
    let mut unplaced = BTreeMap::<ProcfsId, u64>::new();
    let mut have_left = BTreeSet::new();
    for holder in shortage.holders.iter().flatten() {
        let its_uuid = around.gpus.uuid_or_only(holder.gpu);
        if holder.has_left && holder.process != failure.process {
            have_left.extend((its_uuid == uuid).then_some(holder.user.id));
        } else if uuid.is_some() && its_uuid == uuid {
            let entry = entry_of(&mut entries, &holder.user);
            entry.is_partial |= holder.is_partial;
            add(&mut entry.allocated_bytes, holder.allocated_bytes);
        } else if uuid.is_none() || its_uuid.is_none() {
            let bytes = unplaced.entry(holder.user.id).or_default();
            *bytes = bytes.saturating_add(holder.allocated_bytes.unwrap_or(0));
        }
    }

    let mut polls = shortage.polls.iter().flatten();
    let poll = polls.find(|(polled, _)| Some(polled.as_str()) == uuid.as_deref());
    let poll =
        poll.map(|(_, poll)| poll).filter(|poll| poll.read_at + OLDEST_READING >= failure.at);
    let reading_age = poll.map(|poll| failure.at.saturating_sub(poll.read_at));
    if let Some(poll) = poll {
        let exits = around.exit_times();
        for listed in &poll.processes {
            // A holder was alive at the call's place in the ring, whatever the times say.
            let id = listed.user.id;
            let is_holder = entries.contains_key(&id) || unplaced.contains_key(&id);
            let has_gone =
                have_left.contains(&id) || exits.get(&id).is_some_and(|at| *at <= failure.at);
            if is_holder || !has_gone || id == failure.user.id {
                let entry = entry_of(&mut entries, &listed.user);
                add(&mut entry.memory_used_bytes, listed.memory_bytes);
                entry.memory_used_age_seconds =
                    entry.memory_used_bytes.and(reading_age).map(|age| age.as_secs_f64());
            }
        }
    }
    unplaced.retain(|id, bytes| {
        if let Some(entry) = entries.get_mut(id) {
            entry.is_partial |= *bytes > 0;
        }
        *bytes > 0 && !entries.contains_key(id) && *id != failure.user.id
    });

    let mut found = Neighbourhood {
        victim: entries.remove(&failure.user.id).unwrap_or_default(),
        unplaced: unplaced.len() + poll.map_or(0, |poll| poll.unidentified),
        memory: poll.map(|poll| poll.memory).unwrap_or_default(),
        reading_age,
        ..Neighbourhood::default()
    };
    // MIG instances do not share memory.
    let gpu = uuid.and_then(|uuid| around.polls.with_uuid(&uuid));
    if let Some(gpu) = gpu.filter(|gpu| gpu.has_instances) {
        found.instance = gpu.instance_of(failure.user.id);
        entries.retain(|id, _| {
            let both = gpu.instance_of(*id).zip(found.instance);
            found.unplaced += usize::from(both.is_none());
            both.is_some_and(|(its, victims)| its == victims)
        });
        let mut instances = poll.iter().flat_map(|poll| &poll.instance_memory);
        let own = instances.find(|(instance, _)| Some(*instance) == found.instance);
        found.memory = own.map(|(_, memory)| *memory).unwrap_or_default();
    }
    found.neighbours = entries.into_values().collect();
    found.neighbours.sort_by_key(|one| Reverse((one.held_bytes(), one.memory_used_bytes)));
    found
}

fn entry_of<'a>(
    entries: &'a mut BTreeMap<ProcfsId, Neighbour>,
    user: &GpuUser,
) -> &'a mut Neighbour {
    entries.entry(user.id).or_insert_with(|| Neighbour {
        pid: user.id.pid,
        comm: Some(user.comm()),
        workload: (*user.workload).clone(),
        ..Neighbour::default()
    })
}

fn add(sum: &mut Option<u64>, bytes: Option<u64>) {
    if let Some(bytes) = bytes {
        *sum = Some(sum.unwrap_or(0).saturating_add(bytes));
    }
}

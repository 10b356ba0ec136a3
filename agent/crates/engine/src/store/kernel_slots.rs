//! Chooses which of a workload's kernels get series of their own. There are `--max-kernels` slots,
//! and further kernels count as `other`.
//!
//! Half of the slots go to the first kernels seen. The rest are earned by a sustained rate, so that
//! start-up kernels cannot take them all. A kernel that has gone quiet gives up its slot when
//! another needs it. Its series then ends, and goes on from the same count if the kernel returns,
//! so no counter falls.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use warpwatch_model::ledger::{GpuTotals, KernelSeries};
use warpwatch_model::process::ProcessId;
use warpwatch_model::snapshot::InternedName;

use super::retention::Retention;
use crate::clock::Clock;

/// A slot is earned by `SUSTAINED_LAUNCHES` launches in each of `SUSTAINED_ROUNDS` rounds of about
/// a second. A job that queues a long step and then waits for it has quiet rounds between them.
const SUSTAINED_LAUNCHES: u64 = 5;
const SUSTAINED_ROUNDS: u32 = 3;
const MAX_QUIET_ROUNDS: u32 = 30;
const MAX_CANDIDATES: usize = 1024;
/// For each slot, the counts of this many kernels that have lost theirs are remembered.
const EVICTED_PER_SLOT: usize = 4;

/// These two series come before the slots in [`GpuTotals::kernels`].
const RESERVED_NAMES: [&str; 2] = ["unknown", "other"];
const UNKNOWN: usize = 0;
const OTHER: usize = 1;

/// One or more launches of a kernel.
pub struct Launches<'a> {
    pub name: Option<&'a InternedName>,
    pub count: u64,
    pub by: ProcessId,
}

struct Slot {
    name: InternedName,
    launched_at: Duration,
    /// The process that launched the kernel last, until that exits.
    launcher: Option<ProcessId>,
}

impl Slot {
    /// A live process may launch the kernel again, so that takes a whole retention period of silence.
    /// After an exit it is enough that the last count has been exported.
    fn is_quiet(&self, retention: Retention, clock: Clock) -> bool {
        match self.launcher {
            Some(_) => retention.has_passed(self.launched_at, clock),
            None => retention.has_been_exported(self.launched_at, clock),
        }
    }
}

/// A kernel without a slot, which may earn one.
struct Candidate {
    slot: Slot,
    launches_this_round: u64,
    busy_rounds: u32,
    quiet_rounds: u32,
}

/// The series of a kernel that has lost its slot, in the order of the workload's GPUs.
struct Evicted {
    name: Arc<str>,
    series: Vec<Option<KernelSeries>>,
}

pub struct KernelSlots {
    limit: usize,
    slots: Vec<Slot>,
    /// The key of these two maps is the name's id.
    slot_of: FxHashMap<u64, usize>,
    candidates: FxHashMap<u64, Candidate>,
    /// The slots that were quiet at the end of the last round, with the quietest last.
    quiet: Vec<(usize, Duration)>,
    /// The newest comes first.
    evicted: VecDeque<Evicted>,
}

impl KernelSlots {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            slots: Vec::new(),
            slot_of: FxHashMap::default(),
            candidates: FxHashMap::default(),
            quiet: Vec::new(),
            evicted: VecDeque::new(),
        }
    }

    /// The series in which these launches count, on the GPU with this index.
    #[inline]
    pub fn series<'a>(
        &mut self,
        launches: &Launches,
        by_gpu: &'a mut [GpuTotals],
        gpu_index: usize,
        clock: Clock,
    ) -> &'a mut KernelSeries {
        let index = match launches.name {
            None => UNKNOWN,
            Some(name) => match self.slot_of.get(&name.id) {
                Some(index) => {
                    let slot = &mut self.slots[*index];
                    slot.launched_at = clock.now;
                    slot.launcher = Some(launches.by);
                    RESERVED_NAMES.len() + index
                }
                None => {
                    let slot = Slot {
                        name: name.clone(),
                        launched_at: clock.now,
                        launcher: Some(launches.by),
                    };
                    let index = self.assign_or_add_candidate(slot, launches.count, by_gpu);
                    index.map_or(OTHER, |index| RESERVED_NAMES.len() + index)
                }
            },
        };
        entry(&mut by_gpu[gpu_index], index).get_or_insert_with(|| KernelSeries {
            name: match index.checked_sub(RESERVED_NAMES.len()) {
                Some(slot) => self.slots[slot].name.text.clone(),
                None => RESERVED_NAMES[index].into(),
            },
            created_at: clock.unix_now(),
            launches: 0,
            threads: 0,
        })
    }

    fn active_slots(&self) -> usize {
        self.slots.len() - self.quiet.len()
    }

    /// Gives a kernel that has no slot one of the first half, or else counts it as a candidate.
    fn assign_or_add_candidate(
        &mut self,
        slot: Slot,
        launches: u64,
        by_gpu: &mut [GpuTotals],
    ) -> Option<usize> {
        if self.active_slots() >= self.limit || RESERVED_NAMES.contains(&&*slot.name.text) {
            return None;
        }
        if self.active_slots() < self.limit.div_ceil(2) {
            return self.assign(slot, by_gpu);
        }
        let is_full = self.candidates.len() >= MAX_CANDIDATES;
        match self.candidates.get_mut(&slot.name.id) {
            Some(candidate) => {
                candidate.launches_this_round += launches;
                candidate.slot = slot;
            }
            // This is Misra and Gries's summary: all lose one launch, and frequent kernels remain.
            None if is_full => self.candidates.retain(|_, candidate| {
                candidate.launches_this_round = candidate.launches_this_round.saturating_sub(1);
                candidate.launches_this_round > 0 || candidate.busy_rounds > 0
            }),
            None => {
                let new = Candidate {
                    slot,
                    launches_this_round: launches,
                    busy_rounds: 0,
                    quiet_rounds: 0,
                };
                self.candidates.insert(new.slot.name.id, new);
            }
        }
        None
    }

    /// Uses a free slot, or else that of the quietest kernel. `None` if there is neither.
    fn assign(&mut self, slot: Slot, by_gpu: &mut [GpuTotals]) -> Option<usize> {
        let name = slot.name.clone();
        let index = if self.slots.len() < self.limit {
            self.slots.push(slot);
            self.slots.len() - 1
        } else {
            let index = self.pop_quiet_slot()?;
            let old = std::mem::replace(&mut self.slots[index], slot).name;
            self.slot_of.remove(&old.id);
            let series =
                by_gpu.iter_mut().map(|on_gpu| entry(on_gpu, RESERVED_NAMES.len() + index).take());
            self.evicted.push_front(Evicted { name: old.text, series: series.collect() });
            index
        };
        self.slot_of.insert(name.id, index);
        self.candidates.remove(&name.id);
        let returning = self.evicted.iter().position(|evicted| evicted.name == name.text);
        if let Some(returning) = returning.and_then(|position| self.evicted.remove(position)) {
            for (on_gpu, series) in by_gpu.iter_mut().zip(returning.series) {
                *entry(on_gpu, RESERVED_NAMES.len() + index) = series;
            }
        }
        self.evicted.truncate(self.limit * EVICTED_PER_SLOT);
        Some(index)
    }

    /// Passes over the slots whose kernels have been launched again since the round ended.
    fn pop_quiet_slot(&mut self) -> Option<usize> {
        loop {
            let (index, launched_at) = self.quiet.pop()?;
            if self.slots[index].launched_at == launched_at {
                return Some(index);
            }
        }
    }

    pub fn note_exit(&mut self, process: ProcessId) {
        for slot in &mut self.slots {
            slot.launcher.take_if(|launcher| *launcher == process);
        }
    }

    /// Finds the quiet kernels, and gives slots to the candidates that have earned one.
    pub fn end_round(&mut self, by_gpu: &mut [GpuTotals], retention: Retention, clock: Clock) {
        let quiet =
            self.slots.iter().enumerate().filter(|(_, slot)| slot.is_quiet(retention, clock));
        self.quiet = quiet.map(|(index, slot)| (index, slot.launched_at)).collect();
        self.quiet.sort_by_key(|(_, launched_at)| std::cmp::Reverse(*launched_at));

        let mut busy: Vec<_> = std::mem::take(&mut self.candidates).into_values().collect();
        busy.retain_mut(|candidate| {
            if candidate.launches_this_round >= SUSTAINED_LAUNCHES {
                candidate.busy_rounds += 1;
                candidate.quiet_rounds = 0;
            } else {
                candidate.quiet_rounds += 1;
            }
            candidate.busy_rounds > 0 && candidate.quiet_rounds <= MAX_QUIET_ROUNDS
        });
        busy.sort_by(|a, b| {
            let by_launches = b.launches_this_round.cmp(&a.launches_this_round);
            by_launches.then_with(|| a.slot.name.text.cmp(&b.slot.name.text))
        });
        // Half of the table stays free for new candidates, so that a full one is rarely scanned.
        for candidate in busy.into_iter().take(MAX_CANDIDATES / 2) {
            if self.active_slots() >= self.limit {
                self.candidates.clear();
                break;
            } else if candidate.busy_rounds >= SUSTAINED_ROUNDS {
                self.assign(candidate.slot, by_gpu);
            } else {
                let id = candidate.slot.name.id;
                self.candidates.insert(id, Candidate { launches_this_round: 0, ..candidate });
            }
        }
    }
}

#[inline]
fn entry(on_gpu: &mut GpuTotals, index: usize) -> &mut Option<KernelSeries> {
    if on_gpu.kernels.len() <= index {
        on_gpu.kernels.resize(index + 1, None);
    }
    &mut on_gpu.kernels[index]
}

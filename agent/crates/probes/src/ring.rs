//! Reads the ring, and the counters that the probes use when the ring is full.

use std::collections::{HashMap, HashSet};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use agent_common::event::Event;
use agent_common::maps::{ProbeCounters, ProcessEntry, SpillKey, SpillTotals, ThreadEntry};
use anyhow::{Context as _, Result};
use aya::Ebpf;
use aya::maps::{self, MapData, RingBuf};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Input;
use warpwatch_model::probes::{CallInFlight, MapSurvey};

use crate::config::MapSizes;
use crate::raw::MapValue;
use crate::watch::WatchList;

/// Writers could keep the reader busy for ever, so one turn reads at most this many events.
const EVENTS_PER_TURN: usize = 1 << 20;
/// How often the spill counters of ended processes are removed.
const CLEANING_INTERVAL: Duration = Duration::from_secs(1);

/// Takes what the ring holds. Its methods are called directly, so that they can be inlined.
pub trait EventConsumer {
    /// `record` is the event's bytes, for the event log.
    fn take_event(&mut self, event: Event, record: &[u8]);

    fn take_input(&mut self, input: Input);
}

pub struct RingReader {
    ring: RingBuf<MapData>,
    tallies: maps::Array<MapData, MapValue<ProbeCounters>>,
    spills: maps::HashMap<MapData, MapValue<SpillKey>, MapValue<SpillTotals>>,
    processes: maps::HashMap<MapData, u32, MapValue<ProcessEntry>>,
    threads: maps::HashMap<MapData, u32, MapValue<ThreadEntry>>,
    sizes: MapSizes,
    /// What the engine has been told so far. The kernel's counters are never reset, because a
    /// reset would race with the probes.
    told_tallies: ProbeCounters,
    told_spills: HashMap<SpillKey, SpillTotals>,
    cleaned_at: Instant,
    census_due: bool,
    pub watch_list: WatchList,
}

impl RingReader {
    pub(super) fn new(object: &mut Ebpf, sizes: MapSizes) -> Result<Self> {
        let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
        Ok(Self {
            ring: take("EVENTS")?.try_into().context("cannot map the ring")?,
            tallies: take("TALLIES")?.try_into()?,
            spills: take("SPILLS")?.try_into()?,
            processes: take("PROCESSES")?.try_into()?,
            threads: take("THREADS")?.try_into()?,
            sizes,
            told_tallies: ProbeCounters::default(),
            told_spills: HashMap::new(),
            cleaned_at: Instant::now(),
            census_due: false,
            watch_list: WatchList::new(take("WATCHED")?, take("WATCH_LIMIT")?)?,
        })
    }

    #[inline]
    pub(super) fn for_each_record(&mut self, mut take: impl FnMut(&[u8])) {
        for _ in 0..EVENTS_PER_TURN {
            let Some(record) = self.ring.next() else { break };
            take(&record);
        }
    }

    pub fn drain(&mut self, consumer: &mut impl EventConsumer) {
        self.for_each_record(|record| take_record(record, consumer));

        let Ok(MapValue(now)) = self.tallies.get(&0, 0) else { return };
        let before = std::mem::replace(&mut self.told_tallies, now);
        for (loss, count) in [
            (Loss::SpillMapFull, now.spill_map_full - before.spill_map_full),
            (Loss::LifecycleRingFull, now.lifecycle_ring_full - before.lifecycle_ring_full),
            (Loss::ProcessMapFull, now.process_map_full - before.process_map_full),
            (Loss::ThreadMapFull, now.thread_map_full - before.thread_map_full),
            (Loss::EntryNotSeen, now.span_unmatched - before.span_unmatched),
        ] {
            consumer.take_input(Input::Lost(loss, count));
        }
        self.census_due |= now.lifecycle_ring_full != before.lifecycle_ring_full;

        let cleaning_due =
            !self.told_spills.is_empty() && self.cleaned_at.elapsed() >= CLEANING_INTERVAL;
        if now.spilled != before.spilled || cleaning_due {
            self.collect_spills(consumer, cleaning_due);
        }
        if self.census_due {
            self.take_census(consumer);
        }
    }

    /// The calls that have not returned, and how many entries each map has.
    pub fn survey(&self) -> MapSurvey {
        // A walk starts over when its current entry is removed, so it can meet an entry twice.
        let threads = self.threads.iter().take(4 * self.sizes.threads).flatten();
        let threads: HashMap<_, _> = threads.map(|(tid, MapValue(thread))| (tid, thread)).collect();
        let processes: HashSet<_> =
            self.processes.keys().take(4 * self.sizes.processes).flatten().collect();
        let in_calls = threads.values().filter(|thread| thread.return_stack != 0);
        let entries = [
            ("processes", processes.len()),
            ("threads", threads.len()),
            ("spills", self.told_spills.len()),
        ];
        MapSurvey {
            calls_in_flight: in_calls.map(|thread| CallInFlight(thread.in_flight)).collect(),
            map_entries: entries.map(|(map, count)| (map.to_owned(), count)).into(),
        }
    }

    fn collect_spills(&mut self, consumer: &mut impl EventConsumer, clean: bool) {
        let entries: Vec<_> = self.spills.iter().take(self.sizes.spills).flatten().collect();
        for (MapValue(key), MapValue(totals)) in entries {
            let told = self.told_spills.insert(key, totals).unwrap_or_default();
            let new = SpillTotals {
                calls: totals.calls - told.calls,
                amount: totals.amount.wrapping_sub(told.amount),
                duration_ns: totals.duration_ns.wrapping_sub(told.duration_ns),
            };
            if new != SpillTotals::default() {
                consumer.take_input(Input::Spill(key, new));
                // This may be the first that the engine hears of a process that is gone already.
                self.census_due |= told.calls == 0;
            } else if clean && self.has_ended(&key) && self.spills.remove(&MapValue(key)).is_ok() {
                self.told_spills.remove(&key);
            }
        }
        if clean {
            self.cleaned_at = Instant::now();
        }
    }

    /// Whether nothing can add to this counter any more, and the engine has its last value.
    fn has_ended(&self, key: &SpillKey) -> bool {
        let owner = self.processes.get(&key.process.root_pid, 0);
        !owner.is_ok_and(|MapValue(owner)| owner.start_ns == key.process.start_ns)
            && self.spills.get(&MapValue(*key), 0).ok().map(|now| now.0)
                == self.told_spills.get(key).copied()
    }

    fn take_census(&mut self, consumer: &mut impl EventConsumer) {
        // A walk starts over when its current entry is removed. One that is cut short is retried.
        let longest_walk = 4 * self.sizes.processes;
        let walk = self
            .processes
            .iter()
            .take(longest_walk)
            .map(|entry| entry.map(|(_, MapValue(process))| (process.into(), process.comm)));
        if let Ok(live) = walk.collect::<Result<Vec<_>, _>>()
            && live.len() < longest_walk
        {
            consumer.take_input(Input::LiveProcesses(live));
            self.census_due = false;
        }
    }
}

#[inline(always)]
fn take_record(record: &[u8], consumer: &mut impl EventConsumer) {
    match Event::decode(record) {
        Some(event) => consumer.take_event(event, record),
        None => consumer.take_input(Input::Lost(Loss::Malformed, 1)),
    }
}

impl AsFd for RingReader {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.ring.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use agent_common::event::{Call, kind};

    use super::*;

    #[derive(Default)]
    struct Counts {
        events: u64,
        malformed: u64,
    }

    impl EventConsumer for Counts {
        fn take_event(&mut self, _: Event, _: &[u8]) {
            self.events += 1;
        }

        fn take_input(&mut self, input: Input) {
            if let Input::Lost(Loss::Malformed, count) = input {
                self.malformed += count;
            }
        }
    }

    #[test]
    fn a_record_that_is_no_event_counts_as_malformed() {
        let (call, mut counts) = (Call { kind: kind::CALL, ..Call::default() }, Counts::default());
        take_record(bytemuck::bytes_of(&call), &mut counts);
        take_record(&bytemuck::bytes_of(&call)[..16], &mut counts);
        take_record(bytemuck::bytes_of(&Call { kind: 200, ..call }), &mut counts);
        assert_eq!((counts.events, counts.malformed), (1, 2));
    }
}

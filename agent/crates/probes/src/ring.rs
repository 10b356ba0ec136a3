//! Reads the probes' ring buffer of events and their maps. When the ring is full, the probes add
//! calls to spill counters instead, which are read here too.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use agent_common::event::{Call, Event};
use agent_common::maps::{ProbeCounters, ProcessEntry, SpillKey, SpillTotals, ThreadEntry};
use anyhow::{Context as _, Result, bail};
use aya::Ebpf;
use aya::maps::{self, MapData, RingBuf};
use warpwatch_model::losses::Loss;
use warpwatch_model::messages::Input;
use warpwatch_model::probes::{CallInFlight, EntryRegisters, MapScan};

use crate::buffers::CallBuffers;
use crate::drain_limit::{DrainEnd, DrainProgress};
use crate::left_calls::LeftCalls;
use crate::raw::{MapValue, read_hash_map};
use crate::watch::WatchList;

/// A turn has two drains at most and a query waits for two turns at most, so it is answered well
/// before the engine counts as stuck.
const DRAIN_TIME: Duration = Duration::from_millis(500);
/// The spill counters of ended processes are removed this often.
const CLEANING_INTERVAL: Duration = Duration::from_secs(1);

/// Receives the events in the ring. Its methods are called directly, so that they can be inlined.
pub trait EventConsumer {
    /// `record` is the event's bytes, for the event log.
    fn take_event(&mut self, event: Event, record: &[u8]);

    fn take_input(&mut self, input: Input);

    /// This is called at the end of each drain.
    fn note_drain(&mut self, end: DrainEnd);
}

/// The spill counters as they were read, until the events from before that have been read too.
struct UnsentSpills {
    counters: Vec<(MapValue<SpillKey>, MapValue<SpillTotals>)>,
    mark: u64,
}

pub struct RingReader {
    ring: RingBuf<MapData>,
    buffers: CallBuffers,
    progress: DrainProgress,
    counters: maps::Array<MapData, MapValue<ProbeCounters>>,
    spills: maps::HashMap<MapData, MapValue<SpillKey>, MapValue<SpillTotals>>,
    processes: maps::HashMap<MapData, u32, MapValue<ProcessEntry>>,
    threads: maps::HashMap<MapData, u32, MapValue<ThreadEntry>>,
    /// These are the values that the engine has been sent so far. The kernel's counters are never
    /// reset, because a reset would race with the probes.
    sent_counters: ProbeCounters,
    sent_spills: HashMap<SpillKey, SpillTotals>,
    unsent_spills: Option<UnsentSpills>,
    /// Whether calls have spilled since the spill counters were last read.
    has_new_spills: bool,
    cleaned_at: Instant,
    /// Whether the engine may have missed an exec or an exit, and so needs the live processes.
    process_list_due: bool,
    pub watch_list: WatchList,
    pub left_calls: Arc<LeftCalls>,
}

impl RingReader {
    pub(super) fn new(object: &mut Ebpf) -> Result<Self> {
        let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
        let events = take("EVENTS")?;
        let maps::Map::RingBuf(data) = &events else { bail!("EVENTS is no ring") };
        Ok(Self {
            progress: DrainProgress::new(data.info()?.max_entries()),
            ring: events.try_into().context("cannot map the ring")?,
            buffers: CallBuffers::new(take("SLOTS")?.try_into()?),
            counters: take("COUNTERS")?.try_into()?,
            spills: take("SPILLS")?.try_into()?,
            processes: take("PROCESSES")?.try_into()?,
            threads: take("THREADS")?.try_into()?,
            sent_counters: ProbeCounters::default(),
            sent_spills: HashMap::new(),
            unsent_spills: None,
            has_new_spills: false,
            cleaned_at: Instant::now(),
            process_list_due: false,
            left_calls: Arc::default(),
            watch_list: WatchList::new(take("WATCHED")?, take("WATCH_LIMIT")?)?,
        })
    }

    pub(super) fn for_each_record(&mut self, take: impl FnMut(&[u8])) {
        self.read_until(Instant::now() + DRAIN_TIME, take);
    }

    #[inline]
    fn read_until(&mut self, deadline: Instant, mut take: impl FnMut(&[u8])) -> DrainEnd {
        let take_next = || {
            let record = self.ring.next()?;
            if !self.buffers.read(&record, |call| take(bytemuck::bytes_of(call))) {
                take(&record);
            }
            Some(record.len())
        };
        self.progress.read(take_next, || Instant::now() >= deadline)
    }

    /// Reads all that the ring and the spill counters hold now, or as much as there is time for.
    pub fn drain(&mut self, consumer: &mut impl EventConsumer) {
        let deadline = Instant::now() + DRAIN_TIME;
        // These are copied first and read last, so that their threads' earlier events come before.
        let slots_in_use = self.counters.get(&0, 0).map(|MapValue(counters)| counters.slots_in_use);
        let unwritten = self.buffers.copy_unwritten(slots_in_use.unwrap_or_default());
        let mut end = self.read_until(deadline, |record| take_record(record, consumer));
        for buffer in unwritten.iter().filter(|_| end != DrainEnd::OutOfTime) {
            let take = |call: &Call| take_record(bytemuck::bytes_of(call), consumer);
            self.buffers.read(bytemuck::bytes_of(buffer), take);
        }
        self.send_losses(consumer);

        // The engine has to hear that a capture began before it gets the calls that were captured.
        // The beginning is either in the ring when they are read, or among the stateful spills.
        self.send_spills_if_due(consumer);
        if self.unsent_spills.is_none() && (self.has_new_spills || self.is_cleaning_due()) {
            self.has_new_spills = false;
            let counters = read_hash_map(&self.spills).unwrap_or_default();
            self.unsent_spills = Some(UnsentSpills { counters, mark: self.progress.mark() });
            end = end.max(self.read_until(deadline, |record| take_record(record, consumer)));
            self.send_spills_if_due(consumer);
        }
        if self.process_list_due {
            self.send_live_processes(consumer);
            // An unread event may bring back a process whose exit was lost.
            self.process_list_due |= end == DrainEnd::OutOfTime;
        }
        consumer.note_drain(end);
    }

    fn send_losses(&mut self, consumer: &mut impl EventConsumer) {
        let Ok(MapValue(now)) = self.counters.get(&0, 0) else { return };
        let before = std::mem::replace(&mut self.sent_counters, now);
        for (loss, count) in [
            (Loss::SpillMapFull, now.spill_map_full - before.spill_map_full),
            (Loss::LifecycleRingFull, now.lifecycle_ring_full - before.lifecycle_ring_full),
            (Loss::ProcessMapFull, now.process_map_full - before.process_map_full),
            (Loss::ThreadMapFull, now.thread_map_full - before.thread_map_full),
            (Loss::EntryNotSeen, now.span_unmatched - before.span_unmatched),
            (Loss::RangeLost, now.ranges_lost - before.ranges_lost),
        ] {
            consumer.take_input(Input::Lost(loss, count));
        }
        self.process_list_due |= now.lifecycle_ring_full != before.lifecycle_ring_full;
        self.has_new_spills |= now.spilled != before.spilled;
    }

    fn is_cleaning_due(&self) -> bool {
        !self.sent_spills.is_empty() && self.cleaned_at.elapsed() >= CLEANING_INTERVAL
    }

    /// Reads the calls that have not returned, and how many entries each map has.
    pub fn scan_maps(&self) -> MapScan {
        let threads = read_hash_map(&self.threads).unwrap_or_default();
        let processes = read_hash_map(&self.processes).unwrap_or_default();
        let mut in_calls: Vec<_> = threads
            .iter()
            .map(|(_, MapValue(thread))| thread)
            .filter(|thread| thread.return_stack != 0)
            .collect();
        self.left_calls.remove_from(&mut in_calls);
        let entries = [
            ("processes", processes.len()),
            ("threads", threads.len()),
            ("spills", self.sent_spills.len()),
        ];
        MapScan {
            calls_in_flight: in_calls.into_iter().map(call_in_flight).collect(),
            map_entries: entries.map(|(map, count)| (map.to_owned(), count)).into(),
        }
    }

    /// Sends what each spill counter has gained, once the events from before that have been read.
    fn send_spills_if_due(&mut self, consumer: &mut impl EventConsumer) {
        let is_due = |unsent: &mut UnsentSpills| self.progress.has_passed(unsent.mark);
        let Some(unsent) = self.unsent_spills.take_if(is_due) else { return };
        let (mut spills, mut idle_keys) = (unsent.counters, Vec::new());
        spills.sort_by_key(|(MapValue(key), _)| key.flags & Call::STATEFUL == 0);
        for (MapValue(key), MapValue(totals)) in spills {
            let sent = self.sent_spills.insert(key, totals).unwrap_or_default();
            let new = SpillTotals {
                calls: totals.calls - sent.calls,
                amount: totals.amount.wrapping_sub(sent.amount),
                duration_ns: totals.duration_ns.wrapping_sub(sent.duration_ns),
            };
            if new != SpillTotals::default() {
                consumer.take_input(Input::Spill(key, new));
                // This may be the first that the engine hears of a process that is gone already.
                self.process_list_due |= sent.calls == 0;
            } else {
                idle_keys.push(key);
            }
        }
        if self.is_cleaning_due() {
            self.remove_ended_spills(idle_keys);
        }
    }

    fn remove_ended_spills(&mut self, idle_keys: Vec<SpillKey>) {
        for key in idle_keys {
            if self.has_ended(&key) && self.spills.remove(&MapValue(key)).is_ok() {
                self.sent_spills.remove(&key);
            }
        }
        self.cleaned_at = Instant::now();
    }

    /// Whether nothing can add to this counter any more, and the engine has its last value.
    fn has_ended(&self, key: &SpillKey) -> bool {
        let owner = self.processes.get(&key.process.root_pid, 0);
        !owner.is_ok_and(|MapValue(owner)| owner.start_ns == key.process.start_ns)
            && self.spills.get(&MapValue(*key), 0).ok().map(|now| now.0)
                == self.sent_spills.get(key).copied()
    }

    fn send_live_processes(&mut self, consumer: &mut impl EventConsumer) {
        // After a failure, the next drain tries again.
        let Ok(processes) = read_hash_map(&self.processes) else { return };
        let live =
            processes.into_iter().map(|(_, MapValue(process))| (process.into(), process.comm));
        consumer.take_input(Input::LiveProcesses(live.collect()));
        self.process_list_due = false;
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

fn call_in_flight(thread: &ThreadEntry) -> CallInFlight {
    let ThreadEntry { in_flight, return_address, return_stack, frame_pointer, .. } = *thread;
    let registers = EntryRegisters { return_address, return_stack, frame_pointer };
    CallInFlight { call: in_flight, registers }
}

#[cfg(test)]
mod tests {
    use agent_common::event::kind;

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

        fn note_drain(&mut self, _: DrainEnd) {}
    }

    #[test]
    fn a_record_that_is_no_event_counts_as_malformed() {
        let call = Call { kind: kind::CALL, ..Call::default() };
        let mut counts = Counts::default();
        take_record(bytemuck::bytes_of(&call), &mut counts);
        take_record(&bytemuck::bytes_of(&call)[..16], &mut counts);
        take_record(bytemuck::bytes_of(&Call { kind: 200, ..call }), &mut counts);
        assert_eq!((counts.events, counts.malformed), (1, 2));
    }
}

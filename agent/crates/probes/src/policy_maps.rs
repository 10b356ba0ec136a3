//! Writes the map that tells the entry probes which calls' ends are probed in each process, and
//! reads how often a sampled process has trapped.

use std::collections::{BTreeMap, HashMap};

use agent_common::policy::{ApiSet, DEFAULT_POLICY, HitCounts, ProcessPolicy};
use anyhow::{Context as _, Result};
use aya::Ebpf;
use aya::maps::{self, MapData};

use crate::raw::MapValue;

pub struct PolicyMaps {
    policies: maps::HashMap<MapData, u32, MapValue<ProcessPolicy>>,
    hit_counts: maps::HashMap<MapData, u32, MapValue<HitCounts>>,
    /// The calls whose ends are probed for good, by pid or for [`DEFAULT_POLICY`].
    lasting: BTreeMap<u32, ApiSet>,
    /// What each sampled process's present window adds to that.
    windows: HashMap<u32, ProcessPolicy>,
}

impl PolicyMaps {
    pub fn new(object: &mut Ebpf) -> Result<Self> {
        let mut take = |name| object.take_map(name).with_context(|| format!("no map {name}"));
        Ok(Self {
            policies: take("POLICIES")?.try_into()?,
            hit_counts: take("HIT_COUNTS")?.try_into()?,
            lasting: BTreeMap::new(),
            windows: HashMap::new(),
        })
    }

    pub fn set_lasting(&mut self, lasting: BTreeMap<u32, ApiSet>) {
        if self.lasting == lasting {
            return;
        }
        let before = std::mem::replace(&mut self.lasting, lasting);
        let others = before.into_keys().chain(self.windows.keys().copied());
        // The default comes last, so that no process loses its results on the way to its own policy.
        let pids: Vec<_> = self.lasting.keys().copied().rev().chain(others).collect();
        pids.into_iter().for_each(|pid| self.write(pid));
    }

    pub fn set_window(&mut self, pid: u32, window: ProcessPolicy) {
        if self.windows.insert(pid, window).is_none() {
            let _ = self.hit_counts.insert(pid, MapValue(HitCounts::default()), 0);
        }
        self.write(pid);
    }

    pub fn end_windows(&mut self, pid: u32) {
        self.windows.remove(&pid);
        self.write(pid);
        let _ = self.hit_counts.remove(&pid);
    }

    pub fn hit_counts(&self, pid: u32) -> HitCounts {
        self.hit_counts.get(&pid, 0).map(|MapValue(counts)| counts).unwrap_or_default()
    }

    /// A write that fails leaves the process with the default, which shows as calls without results.
    fn write(&mut self, pid: u32) {
        let (own, window) = (self.lasting.get(&pid), self.windows.get(&pid));
        if own.is_none() && window.is_none() {
            let _ = self.policies.remove(&pid);
            return;
        }
        let lasting = own.or(self.lasting.get(&DEFAULT_POLICY)).copied().unwrap_or_default();
        let window = window.copied().unwrap_or_default();
        let results = lasting.without(window.counted).union(window.results);
        let _ = self.policies.insert(pid, MapValue(ProcessPolicy { results, ..window }), 0);
    }
}

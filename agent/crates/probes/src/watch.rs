//! Writes the maps that make the probes report more about the processes that are being recorded.

use std::collections::HashMap;

use agent_common::maps::watch;
use anyhow::Result;
use aya::maps::{self, Map, MapData};

use crate::raw::read_hash_map;

pub struct WatchList {
    /// How much is reported for each pid. The probes add the children of a listed process.
    levels: maps::HashMap<MapData, u32, u32>,
    /// The highest level that applies to any process.
    limit: maps::Array<MapData, u32>,
    written_levels: HashMap<u32, u32>,
    written_limit: u32,
}

impl WatchList {
    pub(super) fn new(levels: Map, limit: Map) -> Result<Self> {
        Ok(Self {
            levels: levels.try_into()?,
            limit: limit.try_into()?,
            written_levels: HashMap::new(),
            written_limit: watch::OFF,
        })
    }

    /// Sets the level of each pid. A write that fails shows as calls without results.
    pub fn set(&mut self, levels: HashMap<u32, u32>, limit: u32) {
        let limit = if levels.is_empty() { watch::OFF } else { limit };
        if std::mem::replace(&mut self.written_limit, limit) != limit {
            let _ = self.limit.set(0, limit, 0);
        }
        let mut stale: Vec<_> = self.written_levels.keys().copied().collect();
        if levels.is_empty() && !stale.is_empty() {
            // The probes' own entries are removed only now. While anything is watched, they may be
            // children whose fork event is still in the ring.
            if let Ok(entries) = read_hash_map(&self.levels) {
                stale = entries.into_iter().map(|(pid, _)| pid).collect();
            }
        }
        for pid in stale.iter().filter(|pid| !levels.contains_key(pid)) {
            let _ = self.levels.remove(pid);
        }
        for (pid, level) in
            levels.iter().filter(|(pid, level)| self.written_levels.get(pid) != Some(level))
        {
            let _ = self.levels.insert(pid, level, 0);
        }
        self.written_levels = levels;
    }
}

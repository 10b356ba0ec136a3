//! The maps that tell the probes which processes to watch closely.

use std::collections::HashMap;

use agent_common::maps::{MAX_WATCHED, watch};
use anyhow::Result;
use aya::maps::{self, Map, MapData};

pub struct WatchList {
    levels: maps::HashMap<MapData, u32, u32>,
    limit: maps::Array<MapData, u32>,
    told_levels: HashMap<u32, u32>,
    told_limit: u32,
}

impl WatchList {
    pub(super) fn new(levels: Map, limit: Map) -> Result<Self> {
        let (levels, limit) = (levels.try_into()?, limit.try_into()?);
        Ok(Self { levels, limit, told_levels: HashMap::new(), told_limit: watch::OFF })
    }

    /// `levels` is by pid. What cannot be written shows as calls without results.
    pub fn set(&mut self, levels: HashMap<u32, u32>, limit: u32) {
        let limit = if levels.is_empty() { watch::OFF } else { limit };
        if std::mem::replace(&mut self.told_limit, limit) != limit {
            let _ = self.limit.set(0, limit, 0);
        }
        let mut stale: Vec<_> = self.told_levels.keys().copied().collect();
        if levels.is_empty() && !stale.is_empty() {
            // Any other time, the rest may be children whose fork is still in the ring.
            stale = self.levels.keys().take(MAX_WATCHED).flatten().collect();
        }
        for pid in stale.iter().filter(|pid| !levels.contains_key(pid)) {
            let _ = self.levels.remove(pid);
        }
        for (pid, level) in
            levels.iter().filter(|(pid, level)| self.told_levels.get(pid) != Some(level))
        {
            let _ = self.levels.insert(pid, level, 0);
        }
        self.told_levels = levels;
    }
}

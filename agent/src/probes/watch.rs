//! Tells the probes which processes to watch closely, and arranges for their calls' return probes.

use std::collections::HashMap;
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use agent_common::maps::{MAX_WATCHED, watch};
use anyhow::Result;
use aya::maps::{self, Map, MapData};

use crate::sys::Bell;

pub struct WatchList {
    levels: maps::HashMap<MapData, u32, u32>,
    limit: maps::Array<MapData, u32>,
    told_levels: HashMap<u32, u32>,
    told_limit: u32,
}

impl WatchList {
    pub(super) fn new(levels: Map, limit: Map) -> Result<Self> {
        let (levels, limit) = (levels.try_into()?, limit.try_into()?);
        Ok(Self { levels, limit, told_levels: HashMap::new(), told_limit: watch::NOT })
    }

    /// `levels` is by pid. What cannot be written shows as calls without results.
    pub fn set(&mut self, levels: HashMap<u32, u32>, limit: u32) {
        let limit = if levels.is_empty() { watch::NOT } else { limit };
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

/// Whether launches and async copies can await their returns.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Returns {
    #[default]
    NotYet,
    Ready,
    Impossible,
}

/// Without session probes, the probes' thread attaches return probes while the engine wants them.
pub struct ReturnDemand {
    state: Mutex<(bool, Returns)>,
    pub(super) changed: Bell,
}

impl ReturnDemand {
    pub fn new() -> io::Result<Self> {
        Ok(Self { state: Mutex::default(), changed: Bell::new()? })
    }

    fn lock(&self) -> MutexGuard<'_, (bool, Returns)> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn want(&self, is_wanted: bool) -> Returns {
        let mut state = self.lock();
        if std::mem::replace(&mut state.0, is_wanted) != is_wanted {
            self.changed.ring();
        }
        state.1
    }

    pub(super) fn answer(&self, returns: Returns) {
        self.lock().1 = returns;
    }

    /// If they are not wanted, they stop being ready in the same step, and so may be removed.
    pub(super) fn is_still_wanted(&self) -> bool {
        let mut state = self.lock();
        if !state.0 {
            state.1 = Returns::NotYet;
        }
        state.0
    }
}

//! Tells a hot process from a slow one, on kernels where the probes cannot do that for each thread.

use std::time::Duration;

use agent_common::policy::ApiSet;
use rustc_hash::FxHashMap;

const SECOND: Duration = Duration::from_secs(1);
/// This is the rate at which a session probe calls a thread hot. The engine takes calls in turns,
/// so a second can have one turn's calls too many.
const HOT_CALLS_PER_SECOND: u64 = 2000 * 5 / 4;
/// A hot process's rarer calls cost it little, so the probes stay on their ends.
const MIN_CALLS_OF_ONE_KIND: u64 = 100;
const COOLING_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct HotCalls {
    second_began: Duration,
    calls_by_api: FxHashMap<u8, u64>,
    calls: u64,
    hot: ApiSet,
    hot_at: Duration,
}

impl HotCalls {
    pub fn note(&mut self, api: u8, count: u64, now: Duration) {
        if now.saturating_sub(self.second_began) >= SECOND {
            self.second_began = now;
            self.calls_by_api.clear();
            self.calls = 0;
        }
        self.calls += count;
        *self.calls_by_api.entry(api).or_default() += count;
        if self.calls > HOT_CALLS_PER_SECOND {
            self.hot_at = now;
        }
    }

    /// The set only grows while the process is hot, since each change replaces links.
    pub fn calls(&mut self, now: Duration) -> Option<ApiSet> {
        if now.saturating_sub(self.hot_at) >= COOLING_TIME {
            self.hot = ApiSet::default();
        } else if self.calls > HOT_CALLS_PER_SECOND {
            let frequent = self.calls_by_api.iter().filter(|(_, n)| **n >= MIN_CALLS_OF_ONE_KIND);
            self.hot = self.hot.union(frequent.map(|(api, _)| *api).collect());
        }
        Some(self.hot).filter(|hot| !hot.is_empty())
    }
}

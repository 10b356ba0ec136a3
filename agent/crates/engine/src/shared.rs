//! The state that does not belong to any one process, and that handling each of them needs.

use std::time::Duration;

use warpwatch_model::losses::Losses;
use warpwatch_model::messages::Output;

use crate::clock::Clock;
use crate::config::Limits;
use crate::devices::gpu_registry::GpuRegistry;
use crate::driver::tables::DriverTables;
use crate::store::MetricStore;

pub struct SharedState {
    pub clock: Clock,
    pub store: MetricStore,
    pub gpus: GpuRegistry,
    pub driver_tables: DriverTables,
    pub losses: Losses,
    /// These are handed out at the end of the turn.
    pub outputs: Vec<Output>,
}

impl SharedState {
    pub fn new(limits: Limits, now: Duration) -> Self {
        Self {
            clock: Clock { now, unix_offset: Duration::ZERO },
            store: MetricStore::new(limits),
            gpus: GpuRegistry::new(limits.device_interval),
            driver_tables: DriverTables::default(),
            losses: Losses::default(),
            outputs: Vec::new(),
        }
    }
}

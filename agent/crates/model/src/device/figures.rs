//! The numbers that a device can report, in base units. Each is stored through the method for its
//! unit, which leaves out sentinels and what no device could mean.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

const MAX_CELSIUS: f64 = 250.0;
const MIN_CELSIUS: f64 = -60.0;
const MAX_WATTS: f64 = 20_000.0;
const MAX_MEGAHERTZ: u32 = 100_000;
/// Values from here up stand for "none" in NVIDIA's libraries.
const FIRST_SENTINEL_32: u32 = 0x7fff_fff0;
const FIRST_SENTINEL_64: u64 = 0x7fff_ffff_ffff_fff0;
pub const MAX_MEMORY_BYTES: u64 = 1 << 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Figure {
    Temperature,
    MemoryTemperature,
    SlowdownTemperature,
    ShutdownTemperature,
    Fan,
    Power,
    PowerLimit,
    Energy,
    SmClock,
    MemoryClock,
    MaxSmClock,

    Utilization,
    MemoryUtilization,
    EncoderUtilization,
    DecoderUtilization,
    EngineActivity,
    SmActivity,
    SmOccupancy,
    TensorActivity,
    Fp64Activity,
    Fp32Activity,
    Fp16Activity,
    MemoryBandwidth,

    MemoryUsed,
    MemoryFree,
    MemoryReserved,
    MemoryTotal,

    PowerCapped,
    HardwareSlowdown,
    SyncBoost,
    SoftwareThermal,
    HardwareThermal,
    PowerBrake,
    PowerCappedTime,
    ThermalTime,

    CorrectedErrors,
    UncorrectedErrors,
    LifetimeCorrectedErrors,
    LifetimeUncorrectedErrors,
    CorrectableRows,
    UncorrectableRows,
    RemapPending,
    RemapFailed,

    PcieGeneration,
    PcieMaxGeneration,
    PcieWidth,
    PcieMaxWidth,
    PcieTransmit,
    PcieReceive,
    PcieReplays,

    NvLinks,
    NvLinksUp,
    NvLinkTransmitted,
    NvLinkReceived,
    NvLinkReplays,
    NvLinkRecoveries,
    NvLinkCrcErrors,
    NvLinkPacketErrors,

    MigEnabled,
    VgpuLicensed,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Figures(BTreeMap<Figure, f64>);

impl Figures {
    pub fn get(&self, figure: Figure) -> Option<f64> {
        self.0.get(&figure).copied()
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend(&other.0);
    }

    pub fn within(&mut self, figure: Figure, value: Option<f64>, least: f64, most: f64) {
        self.0.extend(value.filter(|value| (least..=most).contains(value)).map(|v| (figure, v)));
    }

    pub fn celsius(&mut self, figure: Figure, celsius: Option<impl Into<f64>>) {
        self.within(figure, celsius.map(Into::into), MIN_CELSIUS, MAX_CELSIUS);
    }

    pub fn watts(&mut self, figure: Figure, watts: Option<f64>) {
        self.within(figure, watts, 0.0, MAX_WATTS);
    }

    pub fn percent(&mut self, figure: Figure, percent: Option<impl Into<f64>>) {
        self.within(figure, percent.map(|percent| percent.into() / 100.0), 0.0, 1.0);
    }

    pub fn megahertz(&mut self, figure: Figure, megahertz: Option<u32>) {
        self.count(figure, megahertz.filter(|clock| *clock <= MAX_MEGAHERTZ), 1e6);
    }

    pub fn flag(&mut self, figure: Figure, is_set: Option<bool>) {
        self.within(figure, is_set.map(f64::from), 0.0, 1.0);
    }

    /// `unit` is what one of them comes to in the figure's base unit.
    pub fn count(&mut self, figure: Figure, count: Option<u32>, unit: f64) {
        self.total(figure, count.filter(|count| *count < FIRST_SENTINEL_32).map(u64::from), unit);
    }

    pub fn total(&mut self, figure: Figure, total: Option<u64>, unit: f64) {
        let total = total.filter(|total| *total < FIRST_SENTINEL_64).map(|total| total as f64);
        // Dividing keeps 1500 thousandths exactly 1.5.
        let scale = |total| if unit < 1.0 { total / unit.recip().round() } else { total * unit };
        self.within(figure, total.map(scale), 0.0, f64::MAX);
    }

    /// The parts are believed only if they fit a believable total.
    pub fn memory(&mut self, total: Option<u64>, parts: &[(Figure, Option<u64>)]) {
        if total.is_some_and(|total| !(1..MAX_MEMORY_BYTES).contains(&total)) {
            return;
        }
        self.total(Figure::MemoryTotal, total, 1.0);
        for (figure, bytes) in parts {
            let fits = |bytes: &u64| *bytes <= total.unwrap_or(MAX_MEMORY_BYTES);
            self.total(*figure, bytes.filter(fits), 1.0);
        }
    }
}

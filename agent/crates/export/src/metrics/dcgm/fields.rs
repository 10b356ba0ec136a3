//! dcgm-exporter's default metrics, each with the figure that it is made from. DCGM calls them fields.

use warpwatch_model::device::Figure as F;

const MIB: f64 = (1 << 20) as f64;

pub struct Field {
    pub name: &'static str,
    pub help: &'static str,
    pub is_counter: bool,
    pub figure: F,
    pub unit: Unit,
    pub extent: Extent,
}

/// What a figure describes, which decides what a MIG instance shows.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    /// Every instance repeats the figure of its GPU.
    Board,
    /// Each instance has a figure of its own, or none.
    Instance,
}

#[derive(Clone, Copy)]
pub enum Unit {
    /// The figure's own unit, with the six decimals that dcgm-exporter prints.
    Decimal,
    /// The figure's own unit, as a whole number.
    Whole,
    Percent,
    Megahertz,
    Millijoules,
    Mebibytes,
    /// DCGM's "MB a second" for NVLink, which is 1,000 KiB a second.
    ThousandKibibytes,
}

impl Unit {
    /// Rounding gives back the integer that NVML reported, and cutting off is what DCGM does.
    pub fn convert(self, figure: f64) -> f64 {
        match self {
            Self::Decimal => (figure * 1e6).round() / 1e6,
            Self::Whole => figure.floor(),
            Self::Percent => (figure * 100.0).round(),
            Self::Megahertz => (figure / 1e6).round(),
            Self::Millijoules => (figure * 1e3).round(),
            Self::Mebibytes => (figure / MIB).floor(),
            Self::ThousandKibibytes => (figure / 1_024_000.0).floor(),
        }
    }
}

const fn of_board(name: &'static str, figure: F, unit: Unit, help: &'static str) -> Field {
    Field { name, help, is_counter: false, figure, unit, extent: Extent::Board }
}

const fn of_instance(name: &'static str, figure: F, unit: Unit, help: &'static str) -> Field {
    Field { extent: Extent::Instance, ..of_board(name, figure, unit, help) }
}

const fn counter(name: &'static str, figure: F, unit: Unit, help: &'static str) -> Field {
    Field { is_counter: true, ..of_board(name, figure, unit, help) }
}

/// `DCGM_FI_DEV_XID_ERRORS` is not here, since it is no figure.
pub const FIELDS: &[Field] = {
    use Unit::{Decimal, Mebibytes, Megahertz, Millijoules, Percent, ThousandKibibytes, Whole};
    &[
        of_board("DCGM_FI_DEV_SM_CLOCK", F::SmClock, Megahertz, "Clock of the SMs, in MHz."),
        of_board(
            "DCGM_FI_DEV_MEM_CLOCK",
            F::MemoryClock,
            Megahertz,
            "Clock of the memory, in MHz.",
        ),
        of_board(
            "DCGM_FI_DEV_MEMORY_TEMP",
            F::MemoryTemperature,
            Whole,
            "Temperature of the memory, in Celsius.",
        ),
        of_board(
            "DCGM_FI_DEV_GPU_TEMP",
            F::Temperature,
            Whole,
            "Temperature of the die, in Celsius.",
        ),
        of_board("DCGM_FI_DEV_POWER_USAGE", F::Power, Decimal, "Power that the board draws, in W."),
        counter(
            "DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION",
            F::Energy,
            Millijoules,
            "Energy used since the driver was loaded, in mJ.",
        ),
        counter(
            "DCGM_FI_DEV_PCIE_REPLAY_COUNTER",
            F::PcieReplays,
            Whole,
            "PCIe packets sent again.",
        ),
        of_instance(
            "DCGM_FI_DEV_GPU_UTIL",
            F::Utilization,
            Percent,
            "Time in which any kernel ran, in percent.",
        ),
        of_instance(
            "DCGM_FI_DEV_MEM_COPY_UTIL",
            F::MemoryUtilization,
            Percent,
            "Time with memory traffic, in percent.",
        ),
        of_instance(
            "DCGM_FI_DEV_ENC_UTIL",
            F::EncoderUtilization,
            Percent,
            "Use of the video encoder, in percent.",
        ),
        of_instance(
            "DCGM_FI_DEV_DEC_UTIL",
            F::DecoderUtilization,
            Percent,
            "Use of the video decoder, in percent.",
        ),
        of_instance(
            "DCGM_FI_DEV_FB_FREE",
            F::MemoryFree,
            Mebibytes,
            "Device memory that can be allocated, in MiB.",
        ),
        of_instance(
            "DCGM_FI_DEV_FB_USED",
            F::MemoryUsed,
            Mebibytes,
            "Device memory in use, in MiB.",
        ),
        of_instance(
            "DCGM_FI_DEV_FB_RESERVED",
            F::MemoryReserved,
            Mebibytes,
            "Device memory that the driver keeps, in MiB.",
        ),
        of_board(
            "DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL",
            F::NvLinkThroughput,
            ThousandKibibytes,
            "Data over all NVLinks in both directions, in 1,000 KiB a second.",
        ),
        of_board(
            "DCGM_FI_DEV_VGPU_LICENSE_STATUS",
            F::VgpuLicensed,
            Whole,
            "Whether the virtual GPU has its licence.",
        ),
        counter(
            "DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS",
            F::UncorrectableRows,
            Whole,
            "Memory rows replaced after uncorrectable errors.",
        ),
        counter(
            "DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS",
            F::CorrectableRows,
            Whole,
            "Memory rows replaced after correctable errors.",
        ),
        of_board(
            "DCGM_FI_DEV_ROW_REMAP_FAILURE",
            F::RemapFailed,
            Whole,
            "Whether a memory row's remapping has ever failed.",
        ),
        of_instance(
            "DCGM_FI_PROF_GR_ENGINE_ACTIVE",
            F::EngineActivity,
            Decimal,
            "Share of time with any compute or graphics work.",
        ),
        of_instance(
            "DCGM_FI_PROF_PIPE_TENSOR_ACTIVE",
            F::TensorActivity,
            Decimal,
            "Share of time in which the tensor cores worked.",
        ),
        of_instance(
            "DCGM_FI_PROF_DRAM_ACTIVE",
            F::MemoryBandwidth,
            Decimal,
            "Share of the peak memory bandwidth that was used.",
        ),
        of_instance(
            "DCGM_FI_PROF_PCIE_TX_BYTES",
            F::PcieTransmit,
            Whole,
            "Bytes a second that the device sends over PCIe.",
        ),
        of_instance(
            "DCGM_FI_PROF_PCIE_RX_BYTES",
            F::PcieReceive,
            Whole,
            "Bytes a second that the device receives over PCIe.",
        ),
    ]
};

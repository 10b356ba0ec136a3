//! The table that maps each figure of a device to its metric. The names here get the prefix `gpu_`,
//! `gpu_mig_` or `npu_`.

use warpwatch_model::device::Figure as F;

pub struct DeviceFamily {
    /// A name that ends in `_total` makes the family a counter, and any other a gauge.
    pub name: &'static str,
    pub help: &'static str,
    pub series: Series,
}

/// The series that one device has in a family.
pub enum Series {
    /// The device has a single series, with this figure.
    One(F),
    /// The device has a series for each value of a label. This holds the label's name, and each
    /// value with its figure.
    By(&'static str, &'static [(&'static str, F)]),
}

const fn one(name: &'static str, figure: F, help: &'static str) -> DeviceFamily {
    DeviceFamily { name, help, series: Series::One(figure) }
}

const fn by(
    name: &'static str,
    label: &'static str,
    figures: &'static [(&'static str, F)],
    help: &'static str,
) -> DeviceFamily {
    DeviceFamily { name, help, series: Series::By(label, figures) }
}

pub const FAMILIES: &[DeviceFamily] = &[
    one("temperature_celsius", F::Temperature, "Temperature of the die."),
    one("memory_temperature_celsius", F::MemoryTemperature, "Temperature of the memory."),
    by(
        "temperature_threshold_celsius",
        "threshold",
        &[("slowdown", F::SlowdownTemperature), ("shutdown", F::ShutdownTemperature)],
        "Temperature at which the device slows down or shuts down.",
    ),
    one(
        "fan_speed_ratio",
        F::Fan,
        "Intended fan speed, as a share of its maximum. It can exceed 1.",
    ),
    one("power_watts", F::Power, "Power that the board draws."),
    one("power_limit_watts", F::PowerLimit, "The power limit that is enforced."),
    one("energy_joules_total", F::Energy, "Energy used since the driver was loaded."),
    by(
        "clock_hertz",
        "clock",
        &[("sm", F::SmClock), ("memory", F::MemoryClock)],
        "Current clock speed.",
    ),
    by("clock_max_hertz", "clock", &[("sm", F::MaxSmClock)], "Highest clock speed."),
    one("utilization_ratio", F::Utilization, "Share of time in which any kernel ran."),
    one(
        "memory_utilization_ratio",
        F::MemoryUtilization,
        "Share of time in which memory was read or written.",
    ),
    one("encoder_utilization_ratio", F::EncoderUtilization, "Use of the video encoder."),
    one("decoder_utilization_ratio", F::DecoderUtilization, "Use of the video decoder."),
    one(
        "engine_active_ratio",
        F::EngineActivity,
        "Share of time with any compute or graphics work.",
    ),
    one("sm_active_ratio", F::SmActivity, "Share of the SMs that were busy."),
    one("sm_occupancy_ratio", F::SmOccupancy, "Active warps, as a share of the maximum."),
    by(
        "pipe_active_ratio",
        "pipe",
        &[
            ("tensor", F::TensorActivity),
            ("fp64", F::Fp64Activity),
            ("fp32", F::Fp32Activity),
            ("fp16", F::Fp16Activity),
        ],
        "Share of time in which the SMs did this kind of arithmetic.",
    ),
    one(
        "memory_bandwidth_ratio",
        F::MemoryBandwidth,
        "Share of the peak memory bandwidth that was used.",
    ),
    one("memory_used_bytes", F::MemoryUsed, "Device memory in use."),
    one("memory_free_bytes", F::MemoryFree, "Device memory that can be allocated."),
    one("memory_reserved_bytes", F::MemoryReserved, "Device memory that the driver keeps."),
    one("memory_total_bytes", F::MemoryTotal, "Device memory installed."),
    by(
        "throttled",
        "reason",
        &[
            ("power_cap", F::PowerCapped),
            ("hardware_slowdown", F::HardwareSlowdown),
            ("sync_boost", F::SyncBoost),
            ("software_thermal", F::SoftwareThermal),
            ("hardware_thermal", F::HardwareThermal),
            ("power_brake", F::PowerBrake),
        ],
        "Whether the clocks are held down for this reason.",
    ),
    by(
        "throttled_seconds_total",
        "reason",
        &[("power_cap", F::PowerCappedTime), ("thermal", F::ThermalTime)],
        "Time in which the clocks were held down.",
    ),
    by(
        "ecc_errors_total",
        "type",
        &[("corrected", F::CorrectedErrors), ("uncorrected", F::UncorrectedErrors)],
        "Memory errors since the driver was loaded.",
    ),
    by(
        "ecc_lifetime_errors_total",
        "type",
        &[("corrected", F::LifetimeCorrectedErrors), ("uncorrected", F::LifetimeUncorrectedErrors)],
        "Memory errors over the device's life.",
    ),
    by(
        "remapped_rows_total",
        "cause",
        &[("correctable", F::CorrectableRows), ("uncorrectable", F::UncorrectableRows)],
        "Memory rows replaced by spares.",
    ),
    one(
        "row_remap_pending",
        F::RemapPending,
        "Whether a memory row's remapping waits for a reset.",
    ),
    one("row_remap_failed", F::RemapFailed, "Whether a memory row's remapping has ever failed."),
    one(
        "pcie_link_generation",
        F::PcieGeneration,
        "Current PCIe generation. An idle device lowers it.",
    ),
    one(
        "pcie_link_max_generation",
        F::PcieMaxGeneration,
        "Highest PCIe generation that the device and its slot support.",
    ),
    one("pcie_link_width", F::PcieWidth, "PCIe lanes in use."),
    one(
        "pcie_link_max_width",
        F::PcieMaxWidth,
        "Most PCIe lanes that the device and its slot support.",
    ),
    by(
        "pcie_bytes_per_second",
        "direction",
        &[("transmit", F::PcieTransmit), ("receive", F::PcieReceive)],
        "PCIe throughput, as the device sees it.",
    ),
    one("pcie_replays_total", F::PcieReplays, "PCIe packets sent again."),
    one("nvlink_links", F::NvLinks, "NVLinks that the device has."),
    one("nvlink_links_up", F::NvLinksUp, "NVLinks that are active."),
    by(
        "nvlink_bytes_total",
        "direction",
        &[("transmit", F::NvLinkTransmitted), ("receive", F::NvLinkReceived)],
        "Data moved over all NVLinks.",
    ),
    by(
        "nvlink_errors_total",
        "type",
        &[
            ("replay", F::NvLinkReplays),
            ("recovery", F::NvLinkRecoveries),
            ("crc", F::NvLinkCrcErrors),
            ("packet", F::NvLinkPacketErrors),
        ],
        "Errors on all NVLinks.",
    ),
    one("mig_enabled", F::MigEnabled, "Whether the device is in MIG mode."),
    one("vgpu_licensed", F::VgpuLicensed, "Whether the virtual GPU has its licence."),
];

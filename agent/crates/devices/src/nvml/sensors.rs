//! A GPU's heat, power, clocks, memory and memory errors.

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, MemoryError, PerformancePolicy, TemperatureSensor, TemperatureThreshold,
};
use nvml_wrapper_sys::bindings as c;
use nvml_wrapper_sys::bindings::field_id;
use warpwatch_model::device::{Figure as F, Figures};

use super::calls::{Calls, or_if_missing};
use super::raw;

/// NVML documents that a fan can run above 100%.
const MAX_FAN_RATIO: f64 = 2.0;

/// Some drivers have another field under this number, but not those that lack the older call.
const THERMAL_TIME: u32 = 269;

/// Idleness, application clocks and display clocks lower the clock too, but are not throttling.
const THROTTLE_REASONS: [(F, u32); 6] = [
    (F::PowerCapped, c::nvmlClocksEventReasonSwPowerCap),
    (F::HardwareSlowdown, c::nvmlClocksThrottleReasonHwSlowdown),
    (F::SyncBoost, c::nvmlClocksEventReasonSyncBoost),
    (F::SoftwareThermal, c::nvmlClocksEventReasonSwThermalSlowdown),
    (F::HardwareThermal, c::nvmlClocksThrottleReasonHwThermalSlowdown),
    (F::PowerBrake, c::nvmlClocksThrottleReasonHwPowerBrakeSlowdown),
];

pub fn read(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    heat(device, figures, calls);
    power(device, figures, calls);
    clocks(device, figures, calls);
    memory(device, figures, calls);
    memory_errors(device, figures, calls);
    figures.flag(F::VgpuLicensed, raw::is_licensed(device).ok().flatten());
}

fn field(device: &Device, id: u32) -> Option<u64> {
    raw::fields(device, &[(id, 0)]).ok()?.pop()?
}

fn heat(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    let plain = device.temperature(TemperatureSensor::Gpu).map(f64::from);
    let celsius = or_if_missing(plain, || raw::versioned_temperature(device).map(f64::from));
    figures.celsius(F::Temperature, calls.value(celsius));

    // Boards without the sensor or the threshold answer 0.
    let mut above_zero = |figure, celsius: Option<u64>| {
        figures
            .celsius(figure, celsius.filter(|celsius| *celsius > 0).map(|celsius| celsius as f64));
    };
    above_zero(F::MemoryTemperature, field(device, field_id::NVML_FI_DEV_MEMORY_TEMP));
    for (figure, threshold) in [
        (F::SlowdownTemperature, TemperatureThreshold::Slowdown),
        (F::ShutdownTemperature, TemperatureThreshold::Shutdown),
    ] {
        above_zero(figure, calls.value(device.temperature_threshold(threshold)).map(u64::from));
    }
    let fan = calls.value(raw::fan_percent(device)).map(|percent| f64::from(percent) / 100.0);
    figures.within(F::Fan, fan, 0.0, MAX_FAN_RATIO);
}

fn power(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
    figures.watts(F::Power, calls.value(device.power_usage()).map(watts));
    let limit = calls.value(device.enforced_power_limit()).filter(|limit| *limit > 0);
    figures.watts(F::PowerLimit, limit.map(watts));
    figures.total(F::Energy, calls.value(device.total_energy_consumption()), 1e-3);
}

fn clocks(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    figures.megahertz(F::SmClock, calls.value(device.clock_info(Clock::SM)));
    figures.megahertz(F::MemoryClock, calls.value(device.clock_info(Clock::Memory)));
    figures.megahertz(F::MaxSmClock, calls.value(device.max_clock_info(Clock::SM)));

    let mask = calls.value(raw::clock_event_reasons(device)).filter(|mask| *mask < u32::MAX.into());
    for (figure, bit) in THROTTLE_REASONS {
        figures.flag(figure, mask.map(|mask| mask & u64::from(bit) != 0));
    }
    for (figure, id, policy) in [
        (F::PowerCappedTime, field_id::NVML_FI_DEV_PERF_POLICY_POWER, PerformancePolicy::Power),
        (F::ThermalTime, field_id::NVML_FI_DEV_PERF_POLICY_THERMAL, PerformancePolicy::Thermal),
    ] {
        let older = || {
            let time = device.violation_status(policy).map(|time| Some(time.violation_time));
            let newest = || Ok(field(device, THERMAL_TIME).filter(|_| figure == F::ThermalTime));
            or_if_missing(time, newest).ok().flatten()
        };
        figures.total(figure, field(device, id).or_else(older), 1e-9);
    }
}

pub fn utilization(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    let rates = calls.value(device.utilization_rates());
    figures.percent(F::Utilization, rates.as_ref().map(|rates| rates.gpu));
    figures.percent(F::MemoryUtilization, rates.map(|rates| rates.memory));
    for (figure, reading) in [
        (F::EncoderUtilization, device.encoder_utilization()),
        (F::DecoderUtilization, device.decoder_utilization()),
    ] {
        figures.percent(figure, calls.value(reading).map(|reading| reading.utilization));
    }
}

pub fn memory(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    let newer = device.memory_info().map(|all| (all.total, all.used, all.free, Some(all.reserved)));
    let older = || raw::first_memory_info(device).map(|all| (all.total, all.used, all.free, None));
    if let Some((total, used, free, reserved)) = calls.value(or_if_missing(newer, older)) {
        let parts = [
            (F::MemoryUsed, Some(used)),
            (F::MemoryFree, Some(free)),
            (F::MemoryReserved, reserved),
        ];
        figures.memory(Some(total), &parts);
    }
}

fn memory_errors(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    for (figure, kind, counter) in [
        (F::CorrectedErrors, MemoryError::Corrected, EccCounter::Volatile),
        (F::UncorrectedErrors, MemoryError::Uncorrected, EccCounter::Volatile),
        (F::LifetimeCorrectedErrors, MemoryError::Corrected, EccCounter::Aggregate),
        (F::LifetimeUncorrectedErrors, MemoryError::Uncorrected, EccCounter::Aggregate),
    ] {
        figures.total(figure, calls.value(device.total_ecc_errors(kind, counter)), 1.0);
    }
    if let Some([correctable, uncorrectable, pending, failed]) =
        calls.value(raw::remapped_rows(device))
    {
        figures.count(F::CorrectableRows, Some(correctable), 1.0);
        figures.count(F::UncorrectableRows, Some(uncorrectable), 1.0);
        figures.within(F::RemapPending, Some(pending.into()), 0.0, 1.0);
        figures.within(F::RemapFailed, Some(failed.into()), 0.0, 1.0);
    }
}

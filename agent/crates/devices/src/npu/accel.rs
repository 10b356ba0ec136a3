//! Accelerators with an upstream kernel driver: the accel class in sysfs, and its hwmon sensors.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, sync_channel};
use std::time::{Duration, Instant};

use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceIdentity, DeviceKind, Figure, Figures, PollScope,
    Vendor,
};
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_model::text;

use crate::config::DeviceConfig;
use crate::reader::{DeviceReader, no_devices, stall_limit};

const CLASS_FOLDER: &str = "/sys/class/accel";
const MAX_ENTRIES: usize = 256;

struct AccelReading {
    device: Device,
    busy_time: Option<BusyTime>,
}

/// A sample of the driver's counter of the time for which a device has been busy.
#[derive(Clone, Copy)]
struct BusyTime {
    sampled_at: Instant,
    total_us: u64,
}

impl BusyTime {
    /// Returns `None` if the counter has gone backwards, as after a reset of the device.
    fn utilization_since(self, earlier: Self) -> Option<f64> {
        let busy_us = self.total_us.checked_sub(earlier.total_us)?;
        let elapsed_us = (self.sampled_at - earlier.sampled_at).as_micros();
        Some((busy_us as f64 / elapsed_us as f64).min(1.0))
    }
}

pub struct AccelReader {
    stall_limit: Duration,
    /// The reads under way, by device index. Reading a sensor calls its driver, which may hang, so
    /// each read has a thread. A read that is stuck stays here, and its device is not read again.
    reads: HashMap<u32, Receiver<AccelReading>>,
    /// The previous sample of each device, by its index.
    busy_times: HashMap<u32, BusyTime>,
}

impl AccelReader {
    pub fn new(config: &DeviceConfig) -> Self {
        let stall_limit = stall_limit(config.interval);
        Self { stall_limit, reads: HashMap::new(), busy_times: HashMap::new() }
    }

    fn forget_finished_reads(&mut self) {
        let is_stuck = |read: &Receiver<_>| {
            matches!(read.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout))
        };
        self.reads.retain(|_, read| is_stuck(read));
    }

    fn finish_read(&mut self, index: u32, deadline: Instant) -> Option<Device> {
        let wait = deadline.saturating_duration_since(Instant::now());
        let AccelReading { mut device, busy_time } =
            self.reads.get(&index)?.recv_timeout(wait).ok()?;
        self.reads.remove(&index);
        if let Some(current) = busy_time
            && let Some(previous) = self.busy_times.insert(index, current)
        {
            device.figures.within(
                Figure::Utilization,
                current.utilization_since(previous),
                0.0,
                1.0,
            );
        }
        Some(device)
    }
}

impl DeviceReader for AccelReader {
    const SOURCE: Source = Source::npu_reader("accel");
    const KIND: DeviceKind = DeviceKind { class: DeviceClass::Npu, vendor: Vendor::Unknown };

    fn read(&mut self, _: PollScope) -> Result<Vec<Device>, SourceStatus> {
        self.forget_finished_reads();
        let folders = numbered_entries(Path::new(CLASS_FOLDER), "accel", "");
        if folders.is_empty() {
            return Err(no_devices(format!("{CLASS_FOLDER} has no devices")));
        }
        let mut started = Vec::new();
        for (index, folder) in folders {
            let identity = identify(index, &folder.join("device"));
            let is_stuck = self.reads.contains_key(&index);
            started.push((identity.clone(), is_stuck));
            if !is_stuck {
                let (sender, read) = sync_channel(1);
                let work = move || drop(sender.send(read_device(identity, &folder.join("device"))));
                let _ = std::thread::Builder::new().name("accel-read".into()).spawn(work);
                self.reads.insert(index, read);
            }
        }
        let deadline = Instant::now() + self.stall_limit;
        let finish = |(identity, is_stuck): (DeviceIdentity, bool)| {
            let device = if is_stuck { None } else { self.finish_read(identity.index, deadline) };
            device.unwrap_or_else(|| Device::without_readings(identity, DeviceCondition::Stalled))
        };
        Ok(started.into_iter().map(finish).collect())
    }

    fn release(&mut self) -> bool {
        self.busy_times.clear();
        self.forget_finished_reads();
        self.reads.is_empty()
    }
}

/// The entries named by a prefix, a number and a suffix, in the order of their numbers.
fn numbered_entries(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let name = entry.file_name();
        let number = name.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?;
        Some((number.parse().ok()?, entry.path()))
    });
    let mut entries: Vec<_> = entries.take(MAX_ENTRIES).collect();
    entries.sort();
    entries.dedup_by_key(|(number, _)| *number);
    entries
}

fn identify(index: u32, device: &Path) -> DeviceIdentity {
    let link_target_name =
        |link: &Path| Some(text::label(fs::read_link(link).ok()?.file_name()?.as_encoded_bytes()));
    let address = link_target_name(device);
    DeviceIdentity {
        index,
        // These devices have no UUID, and their bus address is the most stable name that they have.
        uuid: address.clone().or_else(|| Some(format!("accel{index}"))),
        model: link_target_name(&device.join("driver")),
        pci_address: address.filter(|address| address.split([':', '.']).count() == 4),
        ..DeviceIdentity::default()
    }
}

fn read_number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn read_device(identity: DeviceIdentity, device: &Path) -> AccelReading {
    let monitors = numbered_entries(&device.join("hwmon"), "hwmon", "");
    let sensors = |prefix, suffix| {
        let files =
            monitors.iter().flat_map(move |(_, folder)| numbered_entries(folder, prefix, suffix));
        files.map(|(_, file)| file).collect::<Vec<_>>()
    };
    let thermometers = sensors("temp", "_input");
    let power_meters = [sensors("power", "_input"), sensors("power", "_average")].concat();
    let mut figures = Figures::default();
    let mut millidegrees: Vec<i64> =
        thermometers.iter().filter_map(|file| read_number(file)).collect();
    millidegrees.sort_unstable();
    // Each plausible reading replaces the one before it, so the hottest of them remains.
    for reading in &millidegrees {
        figures.celsius(Figure::Temperature, Some(*reading as f64 / 1e3));
    }
    // Later meters may measure rails within the first, so they are not added to it.
    let microwatts = power_meters.first().and_then(|file| read_number::<i64>(file));
    figures.watts(Figure::Power, microwatts.map(|microwatts| microwatts as f64 / 1e6));
    // Only the intel_vpu driver has the next two files.
    figures
        .memory(None, &[(Figure::MemoryUsed, read_number(&device.join("npu_memory_utilization")))]);
    let busy_time = read_number(&device.join("npu_busy_time_us"))
        .map(|total_us| BusyTime { sampled_at: Instant::now(), total_us });

    let has_sensors = !thermometers.is_empty() || !power_meters.is_empty();
    let is_silent = has_sensors && millidegrees.is_empty() && microwatts.is_none();
    let condition = if is_silent { DeviceCondition::Lost } else { DeviceCondition::Up };
    let device = Device { figures, ..Device::without_readings(identity, condition) };
    AccelReading { device, busy_time }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(sim::seeded())]

        #[test]
        fn the_hottest_believable_sensor_counts(
            believable in prop::collection::vec(-20_000..150_000i32, 0..4),
            noise in prop::collection::vec("[^0-9]{0,4}|-?[1-9][0-9]{6,24}", 0..4),
        ) {
            let device = tempfile::tempdir().unwrap();
            let monitor = device.path().join("hwmon/hwmon3");
            fs::create_dir_all(&monitor).unwrap();
            for (number, text) in believable.iter().map(i32::to_string).chain(noise).enumerate() {
                fs::write(monitor.join(format!("temp{number}_input")), text + "\n").unwrap();
            }
            let figures = read_device(DeviceIdentity::default(), device.path()).device.figures;
            let hottest = believable.iter().max().map(|reading| f64::from(*reading) / 1e3);
            prop_assert_eq!(figures.get(Figure::Temperature), hottest);
        }
    }
}

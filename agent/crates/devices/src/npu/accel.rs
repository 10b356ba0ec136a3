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
use crate::reader::{DeviceReader, no_devices, patience};

const CLASS: &str = "/sys/class/accel";
const MAX_ENTRIES: usize = 256;

/// A device's reading, and its busy time so far in microseconds.
type Found = (Device, Option<(Instant, u64)>);

pub struct AccelReader {
    patience: Duration,
    /// Reading a sensor calls its driver, so each read has a thread. One that is stuck stays here.
    reads: HashMap<u32, Receiver<Found>>,
    busy_times: HashMap<u32, (Instant, u64)>,
}

impl AccelReader {
    pub fn new(config: &DeviceConfig) -> Self {
        let patience = patience(config.interval);
        Self { patience, reads: HashMap::new(), busy_times: HashMap::new() }
    }

    fn forget_finished_reads(&mut self) {
        let is_stuck = |read: &Receiver<_>| {
            matches!(read.recv_timeout(Duration::ZERO), Err(RecvTimeoutError::Timeout))
        };
        self.reads.retain(|_, read| is_stuck(read));
    }

    fn finish_read(&mut self, index: u32, deadline: Instant) -> Option<Device> {
        let wait = deadline.saturating_duration_since(Instant::now());
        let (mut device, busy) = self.reads.get(&index)?.recv_timeout(wait).ok()?;
        self.reads.remove(&index);
        if let Some((now, total)) = busy
            && let Some((then, before)) = self.busy_times.insert(index, (now, total))
        {
            let share = |busy: u64| (busy as f64 / (now - then).as_micros() as f64).min(1.0);
            device.figures.within(
                Figure::Utilization,
                total.checked_sub(before).map(share),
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
        let found = numbered(Path::new(CLASS), "accel", "");
        if found.is_empty() {
            return Err(no_devices(format!("{CLASS} has no devices")));
        }
        let mut started = Vec::new();
        for (index, folder) in found {
            let identity = identify(index, &folder.join("device"));
            let is_stuck = self.reads.contains_key(&index);
            started.push((identity.clone(), is_stuck));
            if !is_stuck {
                let (answer, read) = sync_channel(1);
                let work = move || drop(answer.send(read_device(identity, &folder.join("device"))));
                let _ = std::thread::Builder::new().name("accel-read".into()).spawn(work);
                self.reads.insert(index, read);
            }
        }
        let deadline = Instant::now() + self.patience;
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
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Vec<(u32, PathBuf)> {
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
    let target =
        |link: &Path| Some(text::label(fs::read_link(link).ok()?.file_name()?.as_encoded_bytes()));
    let address = target(device);
    DeviceIdentity {
        index,
        // These devices have no UUID, and their place on the bus is what lasts.
        uuid: address.clone().or_else(|| Some(format!("accel{index}"))),
        model: target(&device.join("driver")),
        pci_address: address.filter(|address| address.split([':', '.']).count() == 4),
        ..DeviceIdentity::default()
    }
}

fn number<T: std::str::FromStr>(file: &Path) -> Option<T> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn read_device(identity: DeviceIdentity, device: &Path) -> Found {
    let monitors = numbered(&device.join("hwmon"), "hwmon", "");
    let sensors = |prefix, suffix| {
        let files = monitors.iter().flat_map(move |(_, folder)| numbered(folder, prefix, suffix));
        files.map(|(_, file)| file).collect::<Vec<_>>()
    };
    let (thermometers, meters) = (
        sensors("temp", "_input"),
        [sensors("power", "_input"), sensors("power", "_average")].concat(),
    );
    let mut figures = Figures::default();
    let mut millidegrees: Vec<i64> = thermometers.iter().filter_map(|file| number(file)).collect();
    millidegrees.sort_unstable();
    // The hottest that is believable is stored last.
    for reading in &millidegrees {
        figures.celsius(Figure::Temperature, Some(*reading as f64 / 1e3));
    }
    // Later meters may be rails within the first, so they are not added to it.
    let microwatts = meters.first().and_then(|file| number::<i64>(file));
    figures.watts(Figure::Power, microwatts.map(|microwatts| microwatts as f64 / 1e6));
    // These two are intel_vpu's.
    figures.memory(None, &[(Figure::MemoryUsed, number(&device.join("npu_memory_utilization")))]);
    let busy = number(&device.join("npu_busy_time_us")).map(|busy| (Instant::now(), busy));

    let has_sensors = !thermometers.is_empty() || !meters.is_empty();
    let is_silent = has_sensors && millidegrees.is_empty() && microwatts.is_none();
    let condition = if is_silent { DeviceCondition::Lost } else { DeviceCondition::Up };
    (Device { figures, ..Device::without_readings(identity, condition) }, busy)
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
            for (place, text) in believable.iter().map(i32::to_string).chain(noise).enumerate() {
                fs::write(monitor.join(format!("temp{place}_input")), text + "\n").unwrap();
            }
            let (found, _) = read_device(DeviceIdentity::default(), device.path());
            let hottest = believable.iter().max().map(|reading| f64::from(*reading) / 1e3);
            prop_assert_eq!(found.figures.get(Figure::Temperature), hottest);
        }
    }
}

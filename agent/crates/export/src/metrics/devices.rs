//! The metrics of GPUs, their MIG devices, and NPUs.

use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceProcess, Figure, Figures,
};
use warpwatch_model::snapshot::Snapshot;

use super::workloads;
use super::writer::{FamilyWriter, Labels, UNKNOWN};
use crate::device_families::{DeviceFamily, FAMILIES, Series};

/// Each device with the labels that identify it.
type Rows<'a> = [(Labels, &'a Device)];

pub fn add(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let (gpus, npus) = (rows(snapshot, DeviceClass::Gpu), rows(snapshot, DeviceClass::Npu));
    add_devices(writer, "gpu", &gpus);
    add_memory_attribution(writer, &gpus);
    add_mig_devices(writer, &gpus);
    add_assignments(writer, snapshot);
    add_devices(writer, "npu", &npus);
    let statuses = npus.iter().filter_map(|(labels, npu)| {
        Some((labels.clone().with("status", npu.status.as_ref()?), 1.0))
    });
    writer.gauge(
        "npu_status",
        "Always 1; the label is the device's own word for its health.",
        statuses,
    );
    let states = npus.iter().filter_map(|(labels, npu)| {
        Some((labels.clone().with("pstate", npu.performance_state.as_ref()?), 1.0))
    });
    writer.gauge("npu_pstate", "Always 1; the label is the device's performance state.", states);
}

pub fn labels(snapshot: &Snapshot, uuid: Option<&str>, index: Option<u32>) -> Labels {
    Labels::default()
        .with("hostname", &snapshot.hostname)
        .with("uuid", uuid.unwrap_or(UNKNOWN))
        .with_optional("index", index)
}

fn rows(snapshot: &Snapshot, class: DeviceClass) -> Vec<(Labels, &Device)> {
    let labels = |device: &Device| {
        labels(snapshot, device.identity.uuid.as_deref(), Some(device.identity.index))
    };
    snapshot.devices_of(class).map(|device| (labels(device), device)).collect()
}

fn add_devices(writer: &mut FamilyWriter, prefix: &str, rows: &Rows) {
    let info = rows.iter().map(|(labels, Device { identity, .. })| {
        let labels = (labels.clone())
            .with_optional("model", identity.model.as_ref())
            .with_optional("driver_version", identity.driver_version.as_ref())
            .with_optional("pci_address", identity.pci_address.as_ref())
            .with_optional("minor", identity.minor);
        (labels, 1.0)
    });
    writer.gauge(&format!("{prefix}_info"), "Always 1; the labels describe the device.", info);
    let up = rows
        .iter()
        .map(|(labels, device)| (labels.clone(), (device.condition == DeviceCondition::Up).into()));
    writer.gauge(
        &format!("{prefix}_up"),
        "Whether the device answered the last poll and does not report itself as faulty.",
        up,
    );
    let counts = rows.iter().filter_map(|(labels, device)| {
        let mut pids: Vec<_> =
            device.processes.as_ref()?.iter().map(|process| process.pid).collect();
        // A process is listed once for each MIG device that it is on, in the order of pids.
        pids.dedup();
        Some((labels.clone(), pids.len() as f64))
    });
    writer.gauge(
        &format!("{prefix}_processes"),
        "Processes that the driver lists on the device.",
        counts,
    );
    let figures: Vec<_> =
        rows.iter().map(|(labels, device)| (labels.clone(), &device.figures)).collect();
    add_figures(writer, prefix, &figures);
}

fn add_figures(writer: &mut FamilyWriter, prefix: &str, rows: &[(Labels, &Figures)]) {
    for DeviceFamily { name, help, series } in FAMILIES {
        let samples = rows.iter().flat_map(|(labels, figures)| match series {
            Series::One(figure) => {
                Vec::from_iter(figures.get(*figure).map(|reading| (labels.clone(), reading)))
            }
            Series::By(label, values) => values
                .iter()
                .filter_map(|(value, figure)| {
                    figures.get(*figure).map(|reading| (labels.clone().with(label, value), reading))
                })
                .collect(),
        });
        let name = format!("{prefix}_{name}");
        if name.ends_with("_total") {
            writer.counter(&name, help, samples)
        } else {
            writer.gauge(&name, help, samples)
        }
    }
}

/// A GPU's used memory in bytes, split by who holds it.
struct MemoryAttribution {
    /// The memory of listed processes that the agent has identified.
    owned: f64,
    /// The memory of listed processes that the agent could not identify.
    unresolved: f64,
    /// The memory in use that no listed process holds.
    unaccounted: Option<f64>,
}

/// Returns `None` unless the memory of every process on the GPU is known.
fn attribute_memory(gpu: &Device) -> Option<MemoryAttribution> {
    let (mut owned, mut unresolved) = (0.0, 0.0);
    for process in gpu.processes.as_ref()? {
        let sum = if process.info.is_some() { &mut owned } else { &mut unresolved };
        *sum += process.memory_bytes? as f64;
    }
    // The total and the list are read moments apart, so their difference can be negative.
    let unaccounted =
        gpu.figures.get(Figure::MemoryUsed).map(|used| (used - owned - unresolved).max(0.0));
    Some(MemoryAttribution { owned, unresolved, unaccounted })
}

fn add_memory_attribution(writer: &mut FamilyWriter, gpus: &Rows) {
    let mut gauge = |name, help, read: fn(MemoryAttribution) -> Option<f64>| {
        let samples = gpus
            .iter()
            .filter_map(|(labels, gpu)| Some((labels.clone(), read(attribute_memory(gpu)?)?)));
        writer.gauge(name, help, samples);
    };
    gauge(
        "gpu_memory_owned_bytes",
        "Memory held by processes that the agent has identified.",
        |memory| Some(memory.owned),
    );
    gauge(
        "gpu_memory_unresolved_bytes",
        "Memory held by listed processes that have exited or that the agent cannot see.",
        |memory| Some(memory.unresolved),
    );
    gauge(
        "gpu_memory_unaccounted_bytes",
        "Memory in use that no listed process holds.",
        |memory| memory.unaccounted,
    );
}

fn add_mig_devices(writer: &mut FamilyWriter, gpus: &Rows) {
    let (mut info, mut counts, mut figures) = (Vec::new(), Vec::new(), Vec::new());
    for (labels, gpu) in gpus {
        for (position, instance) in gpu.instances.iter().enumerate() {
            let name = instance.uuid.clone().unwrap_or_else(|| format!("{UNKNOWN}-{position}"));
            let labels = labels
                .clone()
                .with("mig_uuid", name)
                .with_optional("gpu_instance", instance.gpu_instance);
            let described = (labels.clone())
                .with_optional("compute_instance", instance.compute_instance)
                .with_optional("profile", instance.profile.as_ref());
            info.push((described, 1.0));
            let is_on_instance = |process: &&DeviceProcess| process.instance == Some(position);
            let count = gpu.processes.iter().flatten().filter(is_on_instance).count() as f64;
            if instance.has_process_list {
                counts.push((labels.clone(), count));
            }
            figures.push((labels, &instance.figures));
        }
    }
    writer.gauge("gpu_mig_info", "Always 1; the labels describe the MIG device.", info);
    writer.gauge("gpu_mig_processes", "Processes that the driver lists on the MIG device.", counts);
    add_figures(writer, "gpu_mig", &figures);
}

fn add_assignments(writer: &mut FamilyWriter, snapshot: &Snapshot) {
    let samples = snapshot.assigned_devices.iter().map(|(assignment, count)| {
        let labels = workloads::with_workload(Labels::default(), &assignment.workload)
            .with("uuid", assignment.uuid.as_deref().unwrap_or(UNKNOWN))
            .with_optional("mig_uuid", assignment.mig_uuid.as_ref())
            .with("resource", &assignment.resource);
        (labels, *count as f64)
    });
    writer.gauge(
        "gpu_workload_assigned_devices",
        "Devices or shares that the kubelet has given to the container.",
        samples,
    );
}

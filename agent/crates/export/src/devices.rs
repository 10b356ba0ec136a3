//! The metrics of GPUs, their MIG devices and faults, and NPUs.

use warpwatch_model::device::{
    Device, DeviceClass, DeviceCondition, DeviceProcess, Figure, Figures,
};
use warpwatch_model::snapshot::{Snapshot, XidCount};

use crate::device_families::{FAMILIES, Family, Series};
use crate::family::{Labels, Page, UNKNOWN};
use crate::workloads;

type Rows<'a> = [(Labels, &'a Device)];

pub fn add(page: &mut Page, snapshot: &Snapshot) {
    let (gpus, npus) = (rows(snapshot, DeviceClass::Gpu), rows(snapshot, DeviceClass::Npu));
    add_devices(page, "gpu", &gpus);
    add_owners(page, &gpus);
    add_instances(page, &gpus);
    add_faults(page, snapshot);
    add_holdings(page, snapshot);
    add_devices(page, "npu", &npus);
    let statuses = npus.iter().filter_map(|(labels, npu)| {
        Some((labels.clone().with("status", npu.status.as_ref()?), 1.0))
    });
    page.gauge(
        "npu_status",
        "Always 1; the label is the device's own word for its health.",
        statuses,
    );
}

fn labels(snapshot: &Snapshot, uuid: Option<&str>, index: Option<u32>) -> Labels {
    Labels::default()
        .with("hostname", &snapshot.hostname)
        .with("uuid", uuid.unwrap_or(UNKNOWN))
        .with_known("index", index)
}

fn rows(snapshot: &Snapshot, class: DeviceClass) -> Vec<(Labels, &Device)> {
    let labels = |device: &Device| {
        labels(snapshot, device.identity.uuid.as_deref(), Some(device.identity.index))
    };
    snapshot.devices_of(class).map(|device| (labels(device), device)).collect()
}

fn add_devices(page: &mut Page, kind: &str, rows: &Rows) {
    let info = rows.iter().map(|(labels, Device { identity, .. })| {
        let labels = (labels.clone())
            .with_known("model", identity.model.as_ref())
            .with_known("driver_version", identity.driver_version.as_ref())
            .with_known("pci_address", identity.pci_address.as_ref())
            .with_known("minor", identity.minor);
        (labels, 1.0)
    });
    page.gauge(&format!("{kind}_info"), "Always 1; the labels describe the device.", info);
    let up = rows
        .iter()
        .map(|(labels, device)| (labels.clone(), (device.condition == DeviceCondition::Up).into()));
    page.gauge(&format!("{kind}_up"), "Whether the device answered the last poll and is well.", up);
    let counts = rows.iter().filter_map(|(labels, device)| {
        let mut pids: Vec<_> =
            device.processes.as_ref()?.iter().map(|process| process.pid).collect();
        pids.dedup();
        Some((labels.clone(), pids.len() as f64))
    });
    page.gauge(&format!("{kind}_processes"), "Processes that are listed on the device.", counts);
    let figures: Vec<_> =
        rows.iter().map(|(labels, device)| (labels.clone(), &device.figures)).collect();
    add_figures(page, kind, &figures);
}

fn add_figures(page: &mut Page, prefix: &str, rows: &[(Labels, &Figures)]) {
    for Family { name, help, series } in FAMILIES {
        let series = match series {
            Series::One(figure) => vec![(*figure, "", None)],
            Series::By(label, all) => {
                all.iter().map(|(value, figure)| (*figure, *label, Some(value))).collect()
            }
        };
        let samples = rows.iter().flat_map(|(labels, figures)| {
            series.iter().filter_map(|(figure, label, value)| {
                figures
                    .get(*figure)
                    .map(|reading| (labels.clone().with_known(label, *value), reading))
            })
        });
        let name = format!("{prefix}_{name}");
        if name.ends_with("_total") {
            page.counter(&name, help, samples)
        } else {
            page.gauge(&name, help, samples)
        }
    }
}

/// Bytes that named processes hold, that listed ones without a name hold, and the rest.
fn owners(gpu: &Device) -> Option<[Option<f64>; 3]> {
    let sum = |is_named| {
        let own =
            gpu.processes.as_ref()?.iter().filter(|process| process.info.is_some() == is_named);
        own.map(|process| process.memory_bytes).sum::<Option<u64>>().map(|bytes| bytes as f64)
    };
    let (owned, unresolved) = (sum(true)?, sum(false)?);
    // The two readings are moments apart.
    let rest = gpu.figures.get(Figure::MemoryUsed).map(|used| (used - owned - unresolved).max(0.0));
    Some([Some(owned), Some(unresolved), rest])
}

fn add_owners(page: &mut Page, gpus: &Rows) {
    let families = [
        ("gpu_memory_owned_bytes", "Memory of processes that the agent can name."),
        (
            "gpu_memory_unresolved_bytes",
            "Memory of listed processes that are gone or cannot be seen.",
        ),
        ("gpu_memory_unaccounted_bytes", "Memory in use that no listed process holds."),
    ];
    for (place, (name, help)) in families.into_iter().enumerate() {
        let samples =
            gpus.iter().filter_map(|(labels, gpu)| Some((labels.clone(), owners(gpu)?[place]?)));
        page.gauge(name, help, samples);
    }
}

fn add_instances(page: &mut Page, gpus: &Rows) {
    let (mut info, mut counts, mut figures) = (Vec::new(), Vec::new(), Vec::new());
    for (labels, gpu) in gpus {
        for (place, instance) in gpu.instances.iter().enumerate() {
            let name = instance.uuid.clone().unwrap_or_else(|| format!("{UNKNOWN}-{place}"));
            let labels = labels
                .clone()
                .with("mig_uuid", name)
                .with_known("gpu_instance", instance.gpu_instance);
            let described = (labels.clone())
                .with_known("compute_instance", instance.compute_instance)
                .with_known("profile", instance.profile.as_ref());
            info.push((described, 1.0));
            let is_on_it = |process: &&DeviceProcess| process.instance == Some(place);
            let count = gpu.processes.iter().flatten().filter(is_on_it).count() as f64;
            counts.extend(instance.has_process_list.then(|| (labels.clone(), count)));
            figures.push((labels, &instance.figures));
        }
    }
    page.gauge("gpu_mig_info", "Always 1; the labels describe the MIG device.", info);
    page.gauge("gpu_mig_processes", "Processes that are listed on the MIG device.", counts);
    add_figures(page, "gpu_mig", &figures);
}

fn add_faults(page: &mut Page, snapshot: &Snapshot) {
    let labels = |row: &XidCount| {
        labels(snapshot, row.uuid.as_deref(), row.index)
            .with_known("pci_address", row.pci_address.as_ref())
            .with("xid", row.code.map_or_else(|| "other".to_owned(), |code| code.to_string()))
    };
    let counts = snapshot.xids.iter().map(|row| (labels(row), row.count as f64));
    page.counter("gpu_xid_errors_total", "Faults that the driver has reported, by code.", counts);
    let times =
        snapshot.xids.iter().filter_map(|row| Some((labels(row), row.last_seen?.as_secs_f64())));
    page.gauge("gpu_xid_last_seen_timestamp_seconds", "When the fault was last reported.", times);
}

fn add_holdings(page: &mut Page, snapshot: &Snapshot) {
    let samples = snapshot.assigned_devices.iter().map(|(holding, count)| {
        let labels = workloads::with_labels(Labels::default(), &holding.workload)
            .with("uuid", holding.uuid.as_deref().unwrap_or(UNKNOWN))
            .with_known("mig_uuid", holding.mig_uuid.as_ref())
            .with("resource", &holding.resource);
        (labels, *count as f64)
    });
    page.gauge(
        "gpu_workload_assigned_devices",
        "Devices or shares that the kubelet has given to the container.",
        samples,
    );
}

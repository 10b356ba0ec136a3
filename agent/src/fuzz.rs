//! What the fuzz targets run. Each takes bytes that a tenant could choose, and checks more than
//! that nothing panics.
#![expect(clippy::unwrap_used, reason = "a panic is a finding")]

use std::collections::HashSet;
use std::time::Duration;

use agent_common::event::{Call, Event, kind};

use crate::engine::{Engine, Limits};
use crate::host::Cgroup;
use crate::{cuda, devices, export, probes, text};

fn assert_is_label(label: &str) {
    assert!(label.len() <= text::MAX_LABEL_BYTES && !label.contains(char::is_control), "{label:?}");
}

/// Decodes the bytes as one record, and then replays them as calls with the fields that a process
/// controls. The kernel vouches for the others, so those are kept in range.
pub fn events(data: &[u8]) {
    let _ = Event::decode(data);
    let second = Duration::from_secs(1);
    let limits = Limits {
        processes: 4,
        workloads: 2,
        kernels: 4,
        process_retention: 1000 * second,
        device_interval: second,
        custom_metrics: &[],
        record_metrics: &[],
    };
    let mut engine = Engine::new(String::new(), limits, Duration::ZERO);
    let mut now = Duration::ZERO;
    for record in data.chunks_exact(size_of::<Call>()).take(256) {
        let mut call: Call = bytemuck::pod_read_unaligned(record);
        now += Duration::from_millis(call.time_ns % 1024);
        engine.set_time(now, now);
        (call.time_ns, call.duration_ns) = (now.as_nanos() as u64, call.duration_ns % (1 << 40));
        (call.origin.pid, call.origin.start_ns) = (call.origin.pid % 8, 0);
        let about = agent_common::event::Lifecycle {
            origin: call.origin,
            comm: bytemuck::cast([call.stream, call.context]),
            ..Default::default()
        };
        engine.observe(match call.kind {
            kind::NAMED => Event::Named(&call, &record[size_of::<Call>() - 24..]),
            kind::START => Event::Start(&about),
            kind::FORK => Event::Fork(&about),
            kind::EXEC => Event::Exec(&about),
            kind::EXIT => Event::Exit(&about),
            _ => Event::Call(&call),
        });
        engine.tick();
    }
    engine.set_time(now + second, now + second);
    engine.tick();
    let page = export::prometheus_text(&engine.snapshot(&[])).unwrap();
    let mut seen = HashSet::new();
    for line in page.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once(' ').unwrap();
        assert!(seen.insert(series) && value.parse::<f64>().unwrap() >= 0.0, "{line}");
    }
}

pub fn elf(data: &[u8]) {
    let wanted = ["cuLaunchKernel", "cuMemcpy", "cuMemAlloc_v2"].into();
    for site in probes::elf::find(data, &wanted).iter().flat_map(|found| found.sites.values()) {
        assert!(site.file_offset < data.len() as u64);
    }
}

pub fn kernel_name(data: &[u8]) {
    assert_is_label(&cuda::short_kernel_name(data));
}

pub fn text_parsers(data: &[u8]) {
    let _ = crate::records::parse(data, &[]).map(|record| record.label());
    for Cgroup { pod_uid, container_id, container_name, slurm_job, unit } in
        [Cgroup::from_proc(data), Cgroup::from_probes(data)]
    {
        assert!(container_id.is_none_or(|id| id.len() == 64 && id.is_ascii()));
        [pod_uid, container_name, slurm_job, unit]
            .iter()
            .flatten()
            .for_each(|name| assert_is_label(name));
    }
    let mut log = devices::kernel_log::Parser::default();
    for xid in String::from_utf8_lossy(data).lines().filter_map(|line| log.read(line)) {
        [xid.uuid, xid.pci_address].iter().flatten().for_each(|name| assert_is_label(name));
    }
    for npu in devices::npu::rebellions_json::parse(data).into_iter().flatten() {
        [npu.identity.uuid, npu.identity.pci_address, npu.status]
            .iter()
            .flatten()
            .for_each(|name| assert_is_label(name));
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..crate::seeded() })]

        /// Mostly small numbers, so that handles and addresses meet again.
        #[test]
        fn every_target_takes_any_bytes(data in prop::collection::vec(prop_oneof![6 => Just(0), 2 => 0..4u8, 2 => any::<u8>()], 0..8000)) {
            [super::events, super::elf, super::kernel_name, super::text_parsers].iter().for_each(|target| target(&data));
        }
    }
}

//! A GPU's PCIe link and NVLinks.

use std::collections::BTreeMap;

use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::PcieUtilCounter;
use nvml_wrapper_sys::bindings::field_id;
use warpwatch_model::device::{Figure as F, Figures};

use super::calls::Calls;
use super::raw;

const KIB: f64 = 1024.0;
const MAX_LINKS: u64 = 64;
const ALL_LINKS: u32 = u32::MAX;

/// NVLink 5 has the last two, and earlier generations the first three.
const ERROR_FIELDS: [(F, u32); 5] = [
    (F::NvLinkReplays, field_id::NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY),
    (F::NvLinkCrcErrors, field_id::NVML_FI_DEV_NVLINK_ERROR_DL_CRC),
    (F::NvLinkRecoveries, field_id::NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY),
    (F::NvLinkRecoveries, field_id::NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS),
    (F::NvLinkPacketErrors, field_id::NVML_FI_DEV_NVLINK_COUNT_RCV_ERRORS),
];

pub fn pcie(device: &Device, figures: &mut Figures, calls: &mut Calls) {
    for (figure, reading) in [
        (F::PcieGeneration, device.current_pcie_link_gen()),
        (F::PcieMaxGeneration, device.max_pcie_link_gen()),
        (F::PcieWidth, device.current_pcie_link_width()),
        (F::PcieMaxWidth, device.max_pcie_link_width()),
    ] {
        figures.within(figure, calls.value(reading).map(f64::from), 1.0, 64.0);
    }
    figures.count(F::PcieReplays, calls.value(device.pcie_replay_counter()), 1.0);
    // This call watches the link for 20 ms. GPM's figure, where there is one, covers the interval.
    for (figure, counter) in
        [(F::PcieTransmit, PcieUtilCounter::Send), (F::PcieReceive, PcieUtilCounter::Receive)]
    {
        if figures.get(figure).is_none() {
            figures.count(figure, calls.value(device.pcie_throughput(counter)), KIB);
        }
    }
}

/// Each link's last error counts, so that the sums do not fall when a link stops answering.
#[derive(Default)]
pub struct NvLinks(BTreeMap<(F, u32), u64>);

impl NvLinks {
    pub fn read(&mut self, device: &Device, figures: &mut Figures, calls: &mut Calls) {
        let wanted = [
            (field_id::NVML_FI_DEV_NVLINK_LINK_COUNT, 0),
            (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_TX, ALL_LINKS),
            (field_id::NVML_FI_DEV_NVLINK_THROUGHPUT_DATA_RX, ALL_LINKS),
        ];
        let found = raw::fields(device, &wanted);
        let Ok(&[Some(count @ 1..=MAX_LINKS), sent, received]) = found.as_deref() else { return };
        figures.total(F::NvLinks, Some(count), 1.0);
        figures.total(F::NvLinkTransmitted, sent, KIB);
        figures.total(F::NvLinkReceived, received, KIB);

        let links = 0..count as u32;
        let states =
            links.clone().filter_map(|link| calls.value(device.link_wrapper_for(link).is_active()));
        figures.count(F::NvLinksUp, states.map(u32::from).reduce(|sum, up| sum + up), 1.0);

        let each =
            || links.clone().flat_map(|link| ERROR_FIELDS.map(|(figure, id)| (figure, id, link)));
        let wanted: Vec<_> = each().map(|(_, id, link)| (id, link)).collect();
        let counts = each().zip(raw::fields(device, &wanted).unwrap_or_default());
        let fresh: BTreeMap<_, _> = counts
            .filter_map(|((figure, _, link), count)| Some(((figure, link), count?)))
            .collect();
        self.0.extend(&fresh);
        for (figure, _) in ERROR_FIELDS {
            if fresh.keys().any(|(answered, _)| *answered == figure) {
                let counts = self.0.range((figure, 0)..=(figure, ALL_LINKS));
                figures.total(
                    figure,
                    Some(counts.fold(0, |sum, (_, n)| n.saturating_add(sum))),
                    1.0,
                );
            }
        }
    }
}

//! One poll of one GPU.

use nvml_wrapper::{Device as Handle, Nvml};
use warpwatch_model::device::{Device, DeviceCondition, DeviceIdentity, Figure, PollScope};
use warpwatch_model::source::SourceStatus;

use super::activity::Activity;
use super::calls::{Calls, as_label};
use super::links::{self, NvLinks};
use super::residents::{self, Sampler};
use super::xids::Watch;
use super::{mig, sensors, worker};

/// From this driver on, NVML gives pids in its caller's pid namespace.
const FIRST_TRANSLATING_DRIVER: [u32; 2] = [535, 113];

/// With what NVML refused the GPU for, if that is no fault of the GPU's.
pub type Reading = (Device, Option<SourceStatus>);

pub struct Gpu<'a, 'nvml> {
    nvml: &'a Nvml,
    watch: &'a Watch<'nvml>,
    identity: DeviceIdentity,
    reports_xids: bool,
    memory: Memory<'a>,
}

/// What one poll keeps for the next.
#[derive(Default)]
struct Memory<'a> {
    activity: Activity<'a>,
    nvlinks: NvLinks,
    sampler: Sampler,
}

impl<'a, 'nvml> Gpu<'a, 'nvml> {
    pub fn new(nvml: &'a Nvml, watch: &'a Watch<'nvml>, index: u32) -> Self {
        let identity = DeviceIdentity { index, ..DeviceIdentity::default() };
        Self { nvml, watch, identity, reports_xids: false, memory: Memory::default() }
    }

    pub fn read(&mut self, scope: PollScope) -> Reading {
        let found = self.nvml.device_by_index(self.identity.index);
        let calls = &mut Calls::default();
        let found =
            calls.value(found.and_then(|handle| Ok((as_label(Ok(handle.uuid()?)), handle))));
        let Some((uuid, handle)) = found else { return self.lost(calls) };
        if uuid != self.identity.uuid {
            self.identity = self.identify(&handle, uuid);
            worker::note_identity(&self.identity);
            self.reports_xids = self.watch.add(&handle, &self.identity);
            self.memory = Memory::default();
        }

        // Lists and modes come from the driver's own books, so only the sensors speak for the GPU.
        let (calls, lists) = (&mut Calls::default(), &mut Calls::default());
        let mut gpu = Device::without_readings(self.identity.clone(), DeviceCondition::Up);
        let is_split = lists.value(handle.mig_mode()).map(|mode| mode.current == 1);
        let parts = if is_split == Some(true) { mig::find(&handle) } else { Vec::new() };
        let (handles, instances): (Vec<_>, _) = parts.into_iter().unzip();
        gpu.instances = instances;
        gpu.processes = residents::list(&handle, &handles, &mut gpu.instances, lists);
        let is_translated = translates_pids(self.identity.driver_version.as_deref());
        gpu.processes
            .iter_mut()
            .flatten()
            .for_each(|process| process.is_translated = is_translated);

        if scope == PollScope::Everything {
            let figures = &mut gpu.figures;
            figures.flag(Figure::MigEnabled, is_split);
            sensors::read(&handle, figures, calls);
            self.memory.nvlinks.read(&handle, figures, calls);
            // Under MIG these mean nothing, and a 0 would call busy instances idle.
            if is_split != Some(true) {
                sensors::utilization(&handle, figures, calls);
                self.memory.sampler.add_utilization(&handle, gpu.processes.as_deref_mut());
            }
            mig::read_memory(&handles, &mut gpu.instances);
            self.memory.activity.read(&handle, is_split == Some(true), &mut gpu);
            links::pcie(&handle, &mut gpu.figures, calls);
        }
        match calls.condition() {
            DeviceCondition::Lost => self.lost(calls),
            _ if lists.lost => self.lost(lists),
            condition => (Device { condition, reports_xids: self.reports_xids, ..gpu }, None),
        }
    }

    fn lost(&self, calls: &Calls) -> Reading {
        let lost = Device::without_readings(self.identity.clone(), DeviceCondition::Lost);
        (Device { reports_xids: self.reports_xids, ..lost }, calls.refusal())
    }

    fn identify(&self, handle: &Handle, uuid: Option<String>) -> DeviceIdentity {
        DeviceIdentity {
            index: self.identity.index,
            uuid,
            model: as_label(handle.name()),
            driver_version: as_label(self.nvml.sys_driver_version()),
            pci_address: (handle.pci_info().ok())
                .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
            minor: handle.minor_number().ok(),
        }
    }
}

fn translates_pids(driver_version: Option<&str>) -> bool {
    let numbers = driver_version.into_iter().flat_map(|version| version.split('.'));
    numbers.map_while(|number| number.parse::<u32>().ok()).ge(FIRST_TRANSLATING_DRIVER)
}

//! Gathers the signs of one fault of a GPU. A fault usually shows as several Xids,
//! each from NVML and from the kernel's log, and in the next poll as well.

use std::collections::BTreeMap;
use std::time::Duration;

use warpwatch_model::device::{Device, DriverEvent, FALLEN_OFF_THE_BUS, LogEntry, PciGpus, Xid};
use warpwatch_model::finding::FindingKind;
use warpwatch_model::losses::{Loss, Losses};
use warpwatch_model::snapshot::FAULT_WINDOW;

use super::fault_incidents::record;
use super::gathered_fault::{FaultyDevice, GatheredFault, MAX_SYMPTOMS, SAME_FAULT};
use super::polls::RecentPolls;
use super::surroundings::Surroundings;
use super::symptoms::{GpuStates, Symptom};
use super::table::IncidentTable;
use crate::clock::Clock;
use crate::devices::faults::report_time::ReportTime;

/// In this time the other source reports too, and the labels of new processes arrive.
const GATHERING_TIME: Duration = Duration::from_secs(1);
const MAX_GATHERING: usize = 256;
const MAX_GPUS: usize = 256;

/// The latest fault of one GPU.
#[derive(Clone)]
pub struct GpuFault {
    /// When it was reported, on the monotonic clock.
    pub at: Duration,
    /// One line, such as `GPU 0 had Xid 79: the GPU fell off the bus`.
    pub summary: String,
}

#[derive(Default)]
pub struct FaultGatherer {
    states: GpuStates,
    gathering: Vec<GatheredFault>,
    /// The key is the GPU's UUID.
    latest: BTreeMap<String, GpuFault>,
    pub pci_gpus: PciGpus,
    dropped: u64,
}

impl FaultGatherer {
    pub fn latest(&self, uuid: &str) -> Option<&GpuFault> {
        self.latest.get(uuid)
    }

    pub fn has_pending(&self) -> bool {
        self.gathering.iter().any(|fault| fault.reported_at.is_some())
    }

    pub fn note_poll(&mut self, gpus: &[Device], polls: &RecentPolls, clock: Clock) {
        for gpu in gpus {
            let (uuid, pci_address) = (gpu.identity.uuid.clone(), gpu.identity.pci_address.clone());
            let device = FaultyDevice { uuid, pci_address };
            for symptom in self.states.changes(gpu) {
                self.add(
                    device.clone(),
                    symptom,
                    ReportTime::live(gpu.read_at, clock),
                    polls,
                    clock,
                );
            }
        }
    }

    pub fn note_xid(&mut self, xid: &Xid, polls: &RecentPolls, clock: Clock) {
        let evidence = format!("NVML reported Xid {}", xid.code);
        if let Some(symptom) = Symptom::of_xid(xid.code, None, evidence) {
            let device =
                FaultyDevice { uuid: xid.uuid.clone(), pci_address: xid.pci_address.clone() };
            self.add(device, symptom, ReportTime::live(xid.at, clock), polls, clock);
        }
    }

    pub fn note_log_entry(&mut self, entry: &LogEntry, polls: &RecentPolls, clock: Clock) {
        let Some((symptom, address)) = Symptom::of_log(&entry.event) else { return };
        let uuid = match &entry.event {
            DriverEvent::Xid(xid) => xid.uuid.clone(),
            _ => None,
        };
        let device = FaultyDevice { uuid, pci_address: Some(address.to_owned()) };
        self.add(device, symptom, ReportTime::new(entry.time, clock), polls, clock);
    }

    fn add(
        &mut self,
        mut device: FaultyDevice,
        symptom: Symptom,
        time: ReportTime,
        polls: &RecentPolls,
        clock: Clock,
    ) {
        // The history's recent incidents cannot show whether an older fault has been recorded.
        let is_recent =
            |at: &Duration| *at + FAULT_WINDOW > clock.unix_now() && !time.is_before_boot;
        let Some(unix_time) = time.unix.filter(is_recent) else { return };
        device.complete(polls);
        let index = self.gathering.iter().position(|fault| {
            fault.device.is(&device.uuid, &device.pci_address)
                && fault.reported_at.is_some() == time.read_at.is_some()
                && fault.unix_time.abs_diff(unix_time) <= SAME_FAULT
        });
        let fault = match index {
            Some(index) => &mut self.gathering[index],
            None if self.gathering.len() >= MAX_GATHERING => {
                self.dropped += 1;
                return;
            }
            None => self.gathering.push_mut(GatheredFault {
                device,
                symptoms: Vec::new(),
                unix_time,
                reported_at: time.read_at,
                noted_at: clock.now,
            }),
        };
        if fault.symptoms.iter().all(|known| known.evidence != symptom.evidence) {
            fault.symptoms.push(symptom);
            // The first Xid is the likeliest cause of the rest, but a lost GPU needs the most done.
            fault.symptoms.sort_by_key(|one| {
                (one.xid != Some(FALLEN_OFF_THE_BUS), one.kind != FindingKind::GpuFatalXid)
            });
            fault.symptoms.truncate(MAX_SYMPTOMS);
        }
        if let (Some(uuid), Some(at)) = (&fault.device.uuid, fault.reported_at)
            && (self.latest.len() < MAX_GPUS || self.latest.contains_key(uuid))
        {
            // A poll only confirms the Xid that came just before it.
            let summary = match self.latest.remove(uuid) {
                Some(known) if fault.symptoms[0].xid.is_none() && at <= known.at + SAME_FAULT => {
                    known.summary
                }
                _ => fault.device.summary(&fault.symptoms[0], polls),
            };
            self.latest.insert(uuid.clone(), GpuFault { at, summary });
        }
    }

    pub fn count_losses(&mut self, losses: &mut Losses) {
        losses.add(Loss::IncidentDropped, std::mem::take(&mut self.dropped));
    }

    /// Only the history can tell whether a fault from before the start has been recorded, so such a
    /// fault waits for it.
    pub fn record_due(&mut self, around: &Surroundings, table: &mut IncidentTable) {
        let now = around.clock.now;
        self.gathering.retain(|fault| now < fault.noted_at + FAULT_WINDOW);
        let is_due = |fault: &mut GatheredFault| match fault.reported_at {
            Some(_) => around.is_saving || now >= fault.noted_at + GATHERING_TIME,
            None => around.has_history && around.has_tried_sources,
        };
        for mut fault in self.gathering.extract_if(.., is_due) {
            fault.device.complete(around.polls);
            // A GPU that was given to a virtual machine is no longer this host's.
            let address = fault.device.pci_address.as_ref();
            if !address.is_some_and(|address| self.pci_gpus.given_away.contains(address)) {
                record(&fault, around, table);
            }
        }
    }
}

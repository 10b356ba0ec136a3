//! Keeps what the driver has reported about its devices, from NVML and from the kernel's log, for
//! as long as it stands. Judging it is left to the diagnosis.

mod gpu;
mod gpu_table;
mod jobs;
pub mod report_time;
mod switches;
mod table_full;

use std::time::Duration;

use warpwatch_model::device::{
    Device, DriverEvent, LogEntry, LoggedXid, PciGpus, Xid, XidClass, XidMeaning, XidSource,
};
use warpwatch_model::snapshot::{DriverFaults, XidCount};

use self::gpu_table::GpuFaultTable;
use self::jobs::JobXidTable;
use self::report_time::ReportTime;
use self::switches::SxidTable;
use self::table_full::{TableFull, count_loss};
use super::xids::XidCounter;
use crate::clock::Clock;
use crate::shared::SharedState;

#[derive(Default)]
pub struct FaultTracker {
    counter: XidCounter,
    gpus: GpuFaultTable,
    jobs: JobXidTable,
    switches: SxidTable,
}

impl FaultTracker {
    /// `gpus` is empty if NVML has failed or is paused.
    pub fn note_poll(&mut self, gpus: &[Device], poll_time: Duration, shared: &mut SharedState) {
        let clock = shared.clock;
        self.counter.note_poll(gpus);
        count_loss(self.gpus.note_poll(gpus, clock.now.saturating_sub(poll_time), clock), shared);
        self.jobs.note_poll(gpus, clock);
        count_loss(self.jobs.tie_waiting(&self.counter, shared), shared);
    }

    pub fn set_pci_gpus(&mut self, pci_gpus: PciGpus) {
        self.gpus.pci_gpus = pci_gpus;
    }

    /// Takes an Xid that comes without a message.
    pub fn add_xid(&mut self, xid: Xid, shared: &mut SharedState) {
        let seen_at = shared.clock.to_unix(xid.at);
        count_loss(self.gpus.add_event(&xid, seen_at), shared);
        self.counter.add(xid, seen_at);
    }

    pub fn add_log_entry(&mut self, LogEntry { time, event }: LogEntry, shared: &mut SharedState) {
        let time = ReportTime::new(time, shared.clock);
        let outcome = match event {
            DriverEvent::Xid(xid) => self.add_logged_xid(xid, time, shared),
            DriverEvent::Sxid(sxid) => self.switches.add(sxid, time),
            DriverEvent::InitFailed { pci_address, message } => {
                self.gpus.add_loss(pci_address, message, time)
            }
            DriverEvent::DriverStarted => {
                self.gpus.note_driver_start(time);
                self.switches.note_driver_start();
                Ok(())
            }
        };
        count_loss(outcome, shared);
    }

    fn add_logged_xid(
        &mut self,
        xid: LoggedXid,
        time: ReportTime,
        shared: &SharedState,
    ) -> Result<(), TableFull> {
        if let Some(seen_at) = time.unix {
            let source = match time.read_at {
                None => XidSource::LogBeforeStart,
                Some(_) if xid.is_code_implied => XidSource::LogWithoutCode,
                Some(_) => XidSource::Log,
            };
            let (uuid, pci_address) = (xid.uuid.clone(), Some(xid.pci_address.clone()));
            let at = time.read_at.unwrap_or_default();
            self.counter.add(Xid { code: xid.code, uuid, pci_address, at, source }, seen_at);
        }
        if XidMeaning::of(xid.code, xid.severity).class == XidClass::Job {
            self.jobs.add(xid, time, &self.counter, shared)
        } else {
            self.gpus.add_logged_xid(xid, time)
        }
    }

    pub fn xid_counts(&self, is_log_followed: bool) -> Vec<XidCount> {
        self.counter.counts(is_log_followed)
    }

    /// Also marks each device that needs recovery as faulty. `nvml_finds_no_gpu` tells an NVML
    /// that lists nothing from one that does not answer.
    pub fn standing(
        &self,
        devices: &mut [Device],
        nvml_finds_no_gpu: bool,
        clock: Clock,
    ) -> DriverFaults {
        let now = clock.unix_now();
        DriverFaults {
            xids: self.gpus.recent_xids(&self.counter, now),
            job_xids: self.jobs.recent(now),
            recoveries: self.gpus.recoveries(devices, &self.counter),
            missing_gpus: self.gpus.missing(nvml_finds_no_gpu, now),
            sxids: self.switches.counts(now),
        }
    }
}

//! The interface of a reader of one kind of device.

use std::time::Duration;

use warpwatch_model::device::{Device, DeviceClass, DeviceCondition, DeviceKind, PollScope};
use warpwatch_model::source::{Source, SourceStatus};
use warpwatch_runtime::check::CheckReport;
use warpwatch_runtime::sink::Sink;

/// After this a device counts as stalled. With the default interval that shows within 10 s.
pub fn patience(interval: Duration) -> Duration {
    interval.clamp(Duration::from_secs(1), Duration::from_secs(3))
}

/// Every method returns within a few seconds, whatever the driver does.
pub trait DeviceReader: Send {
    const SOURCE: Source;
    /// The class and the vendor of every device that it reads.
    const KIND: DeviceKind;

    /// Gives a reader whose devices report faults by themselves the way to pass those on.
    fn connect(&mut self, _sink: &Sink) {}

    fn read(&mut self, scope: PollScope) -> Result<Vec<Device>, SourceStatus>;

    /// Lets go of the driver and forgets its devices. Returns false while something is stuck in it.
    fn release(&mut self) -> bool;

    /// Polls once, for `doctor`. Most hosts have no device of most kinds, which is no problem.
    fn check(&mut self) -> CheckReport {
        let has_something_to_watch = self.read(PollScope::Everything).is_ok();
        CheckReport { checks: Vec::new(), has_something_to_watch }
    }
}

/// `None` while every device is late, which says nothing yet.
pub fn summarize(class: DeviceClass, devices: &[Device]) -> Option<SourceStatus> {
    let count = |wanted| devices.iter().filter(|device| device.condition == wanted).count();
    let (all, stalled, late) =
        (devices.len(), count(DeviceCondition::Stalled), count(DeviceCondition::Late));
    let silent = stalled + count(DeviceCondition::Lost);
    let (kind, reason) =
        if class == DeviceClass::Gpu { ("GPUs", "gpu_down") } else { ("NPUs", "npu_down") };
    let (reason, what) = match stalled {
        0 => (reason, "do not answer"),
        _ => ("stalled", "do not answer, and a call has not returned; the driver may be hung"),
    };
    let detail = format!("{silent} of {all} {kind} {what}");
    match silent {
        _ if late > 0 && silent + late == all => None,
        0 => Some(SourceStatus::healthy(format!("{kind} found: {all}"))),
        _ if silent == all => Some(SourceStatus::failed(reason, detail)),
        _ => Some(SourceStatus::degraded(reason, detail)),
    }
}

/// The status of a reader on a host that has none of its devices.
pub fn no_devices(detail: impl Into<String>) -> SourceStatus {
    SourceStatus::unsupported("no_devices", detail)
}

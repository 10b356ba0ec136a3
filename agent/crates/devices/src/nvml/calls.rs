//! What NVML's errors say: about the library as a whole, and about one GPU.

use nvml_wrapper::error::NvmlError;
use warpwatch_model::device::DeviceCondition;
use warpwatch_model::source::SourceStatus;
use warpwatch_model::text;

use super::worker::note_return;

pub type Outcome<T> = Result<T, NvmlError>;

pub fn explain(error: &NvmlError) -> SourceStatus {
    match error {
        NvmlError::LibloadingError(cause) => {
            let cause = std::error::Error::source(cause).unwrap_or(cause);
            SourceStatus::failed("library_unusable", format!("cannot load NVML: {cause}"))
        }
        NvmlError::FailedToLoadSymbol(cause) => {
            SourceStatus::failed("library_unusable", format!("the library is not NVML: {cause}"))
        }
        NvmlError::DriverNotLoaded => {
            SourceStatus::failed("driver_not_loaded", "the NVIDIA driver is not loaded")
                .waiting_for("it")
        }
        NvmlError::LibRmVersionMismatch => {
            SourceStatus::failed("version_mismatch", "NVML and the loaded driver differ in version")
                .with_fix("reload the driver or reboot")
        }
        NvmlError::NoPermission => {
            SourceStatus::failed("no_permission", "the agent may not open /dev/nvidia*")
                .with_fix("give it access")
        }
        other => SourceStatus::failed(
            "unreachable",
            format!("the agent cannot reach NVML ({other}), which says nothing about the GPUs"),
        )
        .with_fix("in a container, check that it can still open /dev/nvidia*"),
    }
}

/// What some of one GPU's calls in one poll say about the GPU itself.
#[derive(Default)]
pub struct Calls {
    pub lost: bool,
    needs_reset: bool,
    failed: bool,
    answered: bool,
    /// An error that is about the library or the agent.
    refusal: Option<SourceStatus>,
}

impl Calls {
    pub fn value<T>(&mut self, outcome: Outcome<T>) -> Option<T> {
        use NvmlError as E;
        note_return();
        match &outcome {
            Ok(_) => self.answered = true,
            Err(E::GpuLost) => self.lost = true,
            Err(E::ResetRequired) => self.needs_reset = true,
            Err(error @ (E::NoPermission | E::DriverNotLoaded | E::LibRmVersionMismatch)) => {
                self.refusal = Some(explain(error));
            }
            Err(E::NotSupported | E::NotFound | E::InvalidArg) => {}
            Err(error) if is_missing(error) => {}
            Err(_) => self.failed = true,
        }
        outcome.ok()
    }

    pub fn refusal(&self) -> Option<SourceStatus> {
        self.refusal.clone().filter(|_| !self.answered && !self.lost)
    }

    pub fn condition(&self) -> DeviceCondition {
        if self.lost || (!self.answered && (self.failed || self.refusal.is_some())) {
            DeviceCondition::Lost
        } else if self.needs_reset {
            DeviceCondition::Faulty
        } else {
            DeviceCondition::Up
        }
    }
}

fn is_missing(error: &NvmlError) -> bool {
    matches!(error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
}

/// Functions come and go between drivers.
pub fn or_if_missing<T>(outcome: Outcome<T>, other: impl FnOnce() -> Outcome<T>) -> Outcome<T> {
    match outcome {
        Err(error) if is_missing(&error) => other(),
        outcome => outcome,
    }
}

pub fn as_label(text: Outcome<String>) -> Option<String> {
    note_return();
    text.ok().filter(|text| !text.is_empty()).map(|text| text::label(text.as_bytes()))
}

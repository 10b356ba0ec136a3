//! What sort of device a reading is of.

use serde::{Deserialize, Serialize};

/// The class decides the prefix of a device's metrics, and its name in the views.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DeviceClass {
    #[default]
    Gpu,
    Npu,
}

impl DeviceClass {
    pub fn title(self) -> &'static str {
        match self {
            Self::Gpu => "GPU",
            Self::Npu => "NPU",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Vendor {
    Nvidia,
    Rebellions,
    /// The device was read through an interface that all vendors share.
    #[default]
    Unknown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceKind {
    pub class: DeviceClass,
    pub vendor: Vendor,
}

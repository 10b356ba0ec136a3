//! The class and the vendor of a device.

use serde::{Deserialize, Serialize};

/// The class decides the prefix of a device's metrics, and its name in the views.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    strum::IntoStaticStr,
)]
#[strum(serialize_all = "UPPERCASE")]
pub enum DeviceClass {
    #[default]
    Gpu,
    Npu,
}

impl DeviceClass {
    pub fn title(self) -> &'static str {
        self.into()
    }
}

/// The maker of a device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Vendor {
    Nvidia,
    Rebellions,
    /// The device was read through an interface that all vendors share.
    #[default]
    Unknown,
}

/// What sort of device a reading comes from. Devices are listed in this type's order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeviceKind {
    pub class: DeviceClass,
    pub vendor: Vendor,
}

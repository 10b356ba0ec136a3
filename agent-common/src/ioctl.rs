//! How to recognise the NVIDIA driver's ioctls, and where each keeps its status. The offsets are
//! those of the open kernel modules' headers in drivers 535 and 595.

/// The `api` of an ioctl's event. Its `stream` is a [`IoctlCommand`], and its `result` is the negative
/// errno, or else the status in the call's struct.
pub const API: u8 = 254;

pub const NVIDIA_MAJOR: u32 = 195;
pub const LAST_GPU_MINOR: u32 = 247;
pub const CONTROL_MINOR: u32 = 255;

/// `NV_ESC_IOCTL_XFER_CMD`, whose struct is another command's number, size and address.
pub const TRANSFER: u32 = 211;
pub const UVM_INITIALIZE: u32 = 0x3000_0001;

/// Which ioctl was made, and on which of the driver's device nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct IoctlCommand {
    /// The minor number of the control or GPU node; `None` for the UVM node.
    pub minor: Option<u8>,
    pub number: u32,
}

impl IoctlCommand {
    const UVM: u64 = 1 << 40;

    #[inline(always)]
    pub fn to_bits(self) -> u64 {
        self.minor.map_or(Self::UVM, |minor| u64::from(minor) << 32) | u64::from(self.number)
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { minor: (bits & Self::UVM == 0).then_some((bits >> 32) as u8), number: bits as u32 }
    }

    /// Returns the offset of the status field in the command's struct, which is `size` bytes long.
    ///
    /// A failed operation normally returns 0, and reports the failure only in that field. Layouts
    /// differ between drivers, so the size selects the layout. UVM commands carry no size, so those
    /// whose layout is known to differ are left out.
    #[inline(always)]
    pub fn status_offset(self, size: u32) -> Option<u64> {
        Some(match (self.minor.is_some(), self.number, size) {
            (true, 0x29, 16) => 12,
            (true, 0x2A | 0x2B, 32) => 28,
            (true, 0x2B, 48) | (true, 0x27 | 0x4E, 56) => 40,
            (true, 0x4F, 32) | (true, 0x34, 28) => 24,
            (true, 0x4A, 184) | (true, 0x35, 24) => 20,
            (true, 0x57, 56 | 64) | (true, 0x58, 40 | 48) => u64::from(size) - 8,
            (false, UVM_INITIALIZE, _) => 8,
            (false, 37, _) => 36,
            (false, 51, _) => 72,
            (false, 66, _) => 32,
            (false, 73, _) => 16,
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_command_survives_its_event() {
        for minor in [None, Some(0), Some(255)] {
            let command = IoctlCommand { minor, number: UVM_INITIALIZE };
            assert_eq!(IoctlCommand::from_bits(command.to_bits()), command);
        }
    }

    #[test]
    fn the_size_picks_the_layout_and_an_unknown_one_has_no_status() {
        let allocate = IoctlCommand { minor: Some(255), number: 0x2B };
        assert_eq!(
            [32, 48, 40].map(|size| allocate.status_offset(size)),
            [Some(28), Some(40), None]
        );
        assert_eq!(IoctlCommand { minor: None, number: 0x2B }.status_offset(32), None);
    }
}

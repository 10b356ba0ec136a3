//! The names of the directions of copies.

use agent_common::event::direction;

/// Returns the label for one of the codes in [`direction`].
pub fn direction_name(code: u8) -> &'static str {
    match code {
        direction::HOST_TO_DEVICE => "host_to_device",
        direction::DEVICE_TO_HOST => "device_to_host",
        direction::DEVICE_TO_DEVICE => "device_to_device",
        direction::HOST_TO_HOST => "host_to_host",
        direction::PEER => "peer",
        _ => "unknown",
    }
}

//! The one table of devices.

use super::*;

#[test]
fn a_device_that_two_readers_find_is_shown_once_as_its_vendor_has_it() {
    let at = |uuid: &str, address: &str| {
        let mut device = device(0, uuid, Vec::new());
        device.identity.pci_address = Some(address.to_owned());
        device
    };
    let mut replay = Replay::new();
    replay.read(ACCEL, vec![at("generic", "0000:3b:00.0"), at("only-generic", "0000:3c:00.0")]);
    replay.read(RBLN_SMI, vec![at("vendors", "0000:3b:00.0")]);
    replay.read(Source::NVML, vec![at("GPU-a", "0000:18:00.0")]);
    let uuids = |replay: &Replay| -> Vec<_> {
        replay.engine.snapshot().devices.into_iter().filter_map(|one| one.identity.uuid).collect()
    };
    assert_eq!(uuids(&replay), ["GPU-a", "vendors", "only-generic"]);

    replay.read(RBLN_SMI, Vec::new());
    assert_eq!(uuids(&replay), ["GPU-a", "generic", "only-generic"]);
}

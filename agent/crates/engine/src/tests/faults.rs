//! Xids from several witnesses.

use anyhow::Result;
use warpwatch_model::device::{Xid, XidSource};

use super::*;

const XIDS: &str = "gpu_xid_errors_total";

fn xid(code: u32, second: u64, source: XidSource) -> Xid {
    let (pci_address, at) = (Some("0000:3b:00.0".to_owned()), Duration::from_secs(second));
    Xid { code, uuid: None, pci_address, at, source }
}

#[test]
fn reports_are_one_fault_only_if_they_are_close_and_from_different_sourcees() -> Result<()> {
    use XidSource::{Log, LogWithoutCode, Nvml};
    for (reports, count) in [
        (&[(10, Nvml), (20, Nvml)][..], 2.0),
        (&[(10, Log), (20, Nvml)], 2.0),
        (&[(10, Log), (20, Log), (10, Nvml), (21, Nvml)], 2.0),
        (&[(10, Log), (10, Log), (10, Log), (11, Nvml)], 3.0),
        (&[(10, LogWithoutCode), (10, Nvml), (10, Log)], 1.0),
    ] {
        let mut replay = Replay::new();
        replay.poll(&[]);
        let xids = reports.iter().map(|(second, source)| xid(79, *second, *source));
        replay.engine.apply(Input::Xids(xids.collect()));
        replay.page().expect(XIDS, count)?;
    }
    Ok(())
}

#[test]
fn a_fault_waits_for_the_first_poll_and_codes_are_bounded() -> Result<()> {
    let mut replay = Replay::new();
    let codes = (1000..2000).chain([79]);
    replay.engine.apply(Input::Xids(codes.map(|code| xid(code, 10, XidSource::Log)).collect()));
    let mut gpu = device(0, "GPU-a", vec![]);
    gpu.identity.pci_address = Some("0000:3b:00.0".to_owned());
    replay.read(Source::NVML, vec![gpu]);
    let page = replay.page();
    assert_eq!(page.select(XIDS).len(), 66);
    page.expect(&format!("{XIDS} uuid=GPU-a"), 1001.0)?;
    page.expect(&format!("{XIDS} xid=79"), 1.0)
}

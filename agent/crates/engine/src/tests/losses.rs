//! Losses that only a fault in the probes could cause. The end-to-end tests provoke the others.

use agent_common::maps::{SpillKey, SpillTotals};
use warpwatch_model::cuda;

use super::*;

#[test]
fn a_call_that_is_in_no_table_counts_as_malformed() -> anyhow::Result<()> {
    let (mut replay, job) = (Replay::new(), process(7, 2));
    replay.start(job, "train", None);
    let launch = Call { kind: kind::CALL, ..replay.success(job, "cuLaunchKernel", 0, &[]) };
    let unknown_api = cuda::FIRST_CUSTOM_API - 1;
    assert!(Api::get(unknown_api).is_none());

    replay.engine.observe(Event::Call(&launch));
    replay.engine.observe(Event::Call(&Call { api: unknown_api, ..launch }));
    let key = SpillKey { api: unknown_api, ..SpillKey::default() };
    replay.engine.apply(Input::Spill(key, SpillTotals { calls: 10, ..SpillTotals::default() }));

    let page = replay.page();
    page.expect("warpwatch_events_lost_total reason=malformed", 11.0)?;
    page.expect(LAUNCHES, 1.0)
}

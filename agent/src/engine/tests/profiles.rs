//! Where a profile's window ends.

use super::*;
use crate::engine::recorder::Ending;
use crate::probes::Returns;

/// The engine's clock is set before the ring is read, so the ring can hold later calls.
#[test]
fn a_profile_keeps_calls_that_are_later_than_the_engines_clock() {
    for (max_events, ending, kept) in [(100, Ending::Now, 5), (3, Ending::IfDue, 3)] {
        let (mut replay, job) = (Replay::new(), process(1, 900));
        replay.start(job, "job", None);
        replay.record(profile_of(max_events));
        replay.engine.recorder.begin_waiting_ones(Some(Returns::Ready), replay.now);
        replay.pass_seconds(1);

        for later_ns in 1..=5 {
            let mut call = replay.success(job, "cuLaunchKernel", 0, &[]);
            call.time_ns += later_ns;
            replay.engine.observe(Event::Call(&call));
        }
        let mut capture = replay.engine.read_profile("1", ending, &Vec::new).unwrap();
        crate::profile::prepare(&mut capture);
        assert!(capture.is_over);
        assert_eq!(capture.spans.len(), kept);
    }
}

#[test]
fn a_profile_that_ends_before_a_process_is_identified_names_that_cause() {
    let (mut replay, job) = (Replay::new(), process(1, 900));
    let selector = Selector { container: Some("trainer".into()), ..Selector::default() };
    replay.record_selected(selector, profile_of(100));
    replay.engine.recorder.begin_waiting_ones(Some(Returns::Ready), replay.now);
    replay.pass_seconds(1);

    replay.lifecycle(kind::START, job, "job");
    (0..2).for_each(|_| replay.succeed(job, "cuLaunchKernel", 0, &[]));
    let capture = replay.engine.read_profile("1", Ending::Now, &Vec::new).unwrap();
    assert_eq!(
        Vec::from_iter(capture.setting.caveats),
        ["2 calls are left out, since their processes' labels were not known yet"]
    );
}

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Start(ProcessId, &'static str),
    Identify(ProcessId, Option<&'static str>),
    Exec(ProcessId, &'static str),
    Exit(ProcessId),
    Launch(ProcessId, u32),
    Poll(Vec<(ProcessId, &'static str)>),
    Pass(u64),
}

fn step() -> impl Strategy<Value = Step> {
    let id = || (0..4u32, 0..2u64).prop_map(|(pid, start)| process(pid, start));
    let word = || prop::sample::select(vec!["a", "b", "c"]);
    prop_oneof![
        1 => (id(), word()).prop_map(|(id, name)| Step::Start(id, name)),
        1 => (id(), prop::option::of(word())).prop_map(|(id, container)| Step::Identify(id, container)),
        1 => (id(), word()).prop_map(|(id, name)| Step::Exec(id, name)),
        1 => id().prop_map(Step::Exit),
        4 => (id(), 1..5u32).prop_map(|(id, times)| Step::Launch(id, times)),
        1 => prop::collection::vec((id(), word()), 0..3).prop_map(Step::Poll),
        1 => (0..1400u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 128, ..ProptestConfig::default() })]

    /// A run is shorter than the retention time, so no series may go either.
    #[test]
    fn any_order_of_events_conserves_counts_and_lowers_no_counter(steps in prop::collection::vec(step(), 1..60)) {
        let (mut replay, mut launched) = (Replay::new(), 0);
        let mut before = BTreeMap::new();
        for step in steps {
            match step {
                Step::Start(id, name) => replay.lifecycle(kind::START, id, name),
                Step::Identify(id, container) => replay.engine.apply(Input::Identified(id, Some((info(id, container), None)))),
                Step::Exec(id, name) => replay.lifecycle(kind::EXEC, id, name),
                Step::Exit(id) => replay.exit(id),
                Step::Launch(id, times) => {
                    replay.launch(id, times);
                    launched += times;
                }
                Step::Poll(residents) => replay.poll(&residents),
                Step::Pass(milliseconds) => replay.pass(Duration::from_millis(milliseconds)),
            }
            let counters = replay.page_now().samples.into_iter().filter(|sample| sample.name.ends_with("_total"));
            let now: BTreeMap<_, _> = counters.map(|sample| ((sample.name, sample.labels), sample.value)).collect();
            for (series, value) in &before {
                prop_assert!(now.get(series) >= Some(value), "{series:?} fell");
            }
            before = now;
        }
        let page = replay.page();
        prop_assert_eq!(page.sum(LAUNCHES).unwrap_or(0.0), f64::from(launched));
        prop_assert_eq!(page.sum(WORKLOAD_LAUNCHES).unwrap_or(0.0), f64::from(launched));
    }
}

use std::collections::BTreeMap;

use agent_common::maps::{SpillKey, SpillTotals};
use proptest::prelude::*;
use warpwatch_model::cuda::Operation;

use super::correlation::in_kernel;
use super::*;

#[derive(Clone, Debug)]
enum Step {
    Start(ProcessId, &'static str),
    Identify(ProcessId, Option<&'static str>),
    Exec(ProcessId, &'static str),
    Exit(ProcessId),
    Launch(ProcessId, u32),
    Poll(Vec<(ProcessId, &'static str)>),
    Spill(ProcessId, u32),
    Fork(ProcessId, ProcessId),
    LiveProcesses(Vec<ProcessId>),
    /// Any call of the table, with small operands that meet again.
    Other(ProcessId, prop::sample::Index, [u8; 4]),
    EndedIn(ProcessId, &'static str),
    Pause,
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
        1 => (id(), 1..900u32).prop_map(|(id, times)| Step::Spill(id, times)),
        1 => (id(), id()).prop_map(|(parent, child)| Step::Fork(parent, child)),
        1 => prop::collection::vec(id(), 0..4).prop_map(Step::LiveProcesses),
        6 => (id(), any::<prop::sample::Index>(), prop::array::uniform4(0..3u8)).prop_map(|(id, row, operands)| Step::Other(id, row, operands)),
        1 => (id(), word()).prop_map(|(id, container)| Step::EndedIn(id, container)),
        1 => Just(Step::Pause),
        1 => (0..1400u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, ..sim::seeded() })]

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
                Step::Poll(listed) => replay.poll(&listed),
                Step::Spill(id, times) => {
                    let key = SpillKey { process: in_kernel(id, "a"), api: Api::index_of("cuLaunchKernel"), ..SpillKey::default() };
                    replay.engine.apply(Input::Spill(key, SpillTotals { calls: times.into(), ..SpillTotals::default() }));
                    launched += times;
                }
                Step::Fork(parent, child) => replay.engine.observe(Event::Fork(&Lifecycle { origin: origin(child), parent: origin(parent), ..Lifecycle::default() })),
                Step::LiveProcesses(live) => replay.engine.apply(Input::LiveProcesses(live.iter().map(|id| (*id, comm("b"))).collect())),
                Step::Other(id, row, [context, operands @ ..]) => {
                    let rows: Vec<_> = (0..).map_while(Api::get).filter(|api| api.operation != Operation::Launch).collect();
                    replay.succeed(id, row.get(&rows).symbol, context.into(), &operands.map(u64::from));
                }
                Step::EndedIn(id, container) => {
                    replay.lifecycle(kind::CGROUPS, id, "");
                    replay.engine.apply(Input::Workload(id, info(id, Some(container)).workload, Arc::default()));
                }
                Step::Pause => replay.engine.apply(Input::ProbesUnloaded),
                Step::Pass(milliseconds) => replay.pass(Duration::from_millis(milliseconds)),
            }
            let counters = replay.page_now().samples.into_iter().filter(|sample| ["_total", "_count", "_bucket", "_sum"].iter().any(|end| sample.name.ends_with(end)));
            let now: BTreeMap<_, _> = counters.map(|sample| ((sample.name, sample.labels), sample.value)).collect();
            for (series, value) in &before {
                prop_assert!(now.get(series) >= Some(value), "{series:?} fell");
            }
            before = now;
        }
        let page = replay.page();
        prop_assert_eq!(page.sum(LAUNCHES).unwrap_or(0.0), f64::from(launched));
        prop_assert_eq!(page.sum("gpu_kernel_launches_total").unwrap_or(0.0), f64::from(launched));
        prop_assert_eq!(page.sum(WORKLOAD_LAUNCHES).unwrap_or(0.0), f64::from(launched));
    }
}

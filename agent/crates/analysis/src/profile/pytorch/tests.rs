//! Imports of made-up traces: their verdicts, and what is left out of them.

use std::io::Read as _;

use serde_json::json;

use super::Imported;
use crate::profile::verdict::ProfileVerdict;
use crate::profile::{ProfileAnalysis, prepare};

const NCCL: &str = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevKernelArgsStorage<4096ul>)";

/// Times are microseconds. The stream is the thread of a call.
fn event(category: &str, name: &str, stream: u32, start: i64, duration: i64) -> String {
    let args = json!({ "device": 0, "stream": stream });
    json!({ "ph": "X", "cat": category, "name": name, "pid": 1, "tid": stream,
            "ts": 1_000_000 + start, "dur": duration, "args": args })
    .to_string()
}

fn kernel(start: i64, duration: i64) -> String {
    event("kernel", "gemm", 7, start, duration)
}

fn call(name: &str, start: i64, duration: i64) -> String {
    event("cuda_runtime", name, 1, start, duration)
}

fn window(length: i64) -> String {
    event("Trace", "PyTorch Profiler (0)", 0, 0, length)
}

fn analyse_file(file: &[u8]) -> ProfileAnalysis {
    let mut capture = Imported::read(file, &[]).unwrap().capture;
    prepare(&mut capture);
    ProfileAnalysis::of(&capture)
}

fn analyse(events: &[String]) -> ProfileAnalysis {
    analyse_file(format!(r#"{{"traceEvents":[{}]}}"#, events.join(",")).as_bytes())
}

/// `step` gives the events of the step that starts at its argument.
fn analyse_steps(count: i64, length: i64, step: impl Fn(i64) -> Vec<String>) -> ProfileAnalysis {
    let events = (0..count).flat_map(|number| step(number * length));
    analyse(&events.chain([window(count * length)]).collect::<Vec<_>>())
}

#[track_caller]
fn expect(analysis: &ProfileAnalysis, verdict: ProfileVerdict, words: &str) {
    let evidence = analysis.evidence.join("\n");
    assert!(
        analysis.verdict == verdict && evidence.contains(words),
        "{:?}: {evidence}",
        analysis.verdict
    );
}

#[test]
fn busy_time_is_the_union_of_streams() {
    let with_second_stream_at = |offset| {
        analyse_steps(10, 100_000, |start| {
            let second = event("kernel", "other", 8, start + offset, 50_000);
            vec![call("cudaLaunchKernel", start, 5), kernel(start, 50_000), second]
        })
    };
    expect(&with_second_stream_at(0), ProfileVerdict::Unclear, "busy 50% of the 1 s");
    expect(&with_second_stream_at(50_000), ProfileVerdict::WaitingOnGpu, "busy 100%");
}

#[test]
fn collectives_are_told_from_computation_unless_that_hides_them() {
    let with_computation = |duration| {
        analyse_steps(10, 100_000, |start| {
            vec![kernel(start, duration), event("kernel", NCCL, 8, start + 10_000, 70_000)]
        })
    };
    let exposed = with_computation(10_000);
    expect(&exposed, ProfileVerdict::WaitingOnGpu, "nothing but collectives for 70%");
    assert!(exposed.advice.contains("slowest rank"));
    let hidden = with_computation(95_000);
    expect(&hidden, ProfileVerdict::WaitingOnGpu, "95% in computation, 5% idle");
}

#[test]
fn the_host_explains_why_the_gpu_was_idle() {
    let loading = analyse_steps(10, 130_000, |start| {
        let copy = event("gpu_memcpy", "Memcpy HtoD (Pinned -> Device)", 7, start, 10);
        let linked = |event: String| {
            event.replace("\"device\"", &format!("\"correlation\":{start},\"device\""))
        };
        let wait = call("cudaStreamSynchronize", start + 20, 99_980);
        let launch = call("cudaLaunchKernel", start + 10, 5);
        let copy_call = linked(call("cudaMemcpyAsync", start, 5));
        vec![copy_call, linked(copy), launch, kernel(start + 10, 99_990), wait]
    });
    expect(&loading, ProfileVerdict::StarvedOfInput, "idle for 21% of the time while the host got");

    let launching = |kernel_us| {
        analyse_steps(500, 50, |at| vec![call("cudaLaunchKernel", at, 35), kernel(at, kernel_us)])
    };
    expect(&launching(5), ProfileVerdict::LaunchBound, "busy 10%");
    expect(&launching(49), ProfileVerdict::WaitingOnGpu, "busy 98%");
}

#[test]
fn a_copy_behind_kernels_is_judged_by_its_time_on_the_gpu() {
    let with_kernel = |duration| {
        analyse_steps(10, duration + 15_000, |start| {
            let name = "Memcpy DtoH (Device -> Pageable)";
            let copy = event("gpu_memcpy", name, 7, start + duration, 15_000);
            vec![kernel(start, duration), copy, call("cudaMemcpyAsync", start, duration + 15_000)]
        })
    };
    expect(&with_kernel(100_000), ProfileVerdict::WaitingOnGpu, "13% in copies");
    expect(&with_kernel(1000), ProfileVerdict::CopyBound, "nothing but copy for 94%");
}

#[test]
fn impossible_times_are_left_out_with_a_caveat() {
    let good = || (0..10).map(|number| kernel(number * 10_000, 1000));
    for (odd, has_window, is_impossible) in [
        (kernel(5000, 3_400_000), true, true),
        (kernel(5000, 3_400_000), false, true),
        (kernel(5000, 50_000), true, true),
        (kernel(95_000, 3_400_000), true, true),
        (kernel(-1_000_000, 10), true, true),
        (kernel(5000, -7), true, true),
        // One overlaps the start of its successor, and the other has a stream of its own.
        (kernel(5000, 5020), true, false),
        (event("kernel", "gemm", 8, 5000, 90_000), true, false),
    ] {
        let events = good().chain([odd.clone()]).chain(has_window.then(|| window(100_000)));
        let analysis = analyse(&events.collect::<Vec<_>>());
        let kernels = &analysis.gpu_kernels[0];
        if is_impossible {
            assert_eq!((kernels.count, kernels.gpu_seconds), (10, Some(0.01)), "{odd}");
            assert_eq!(analysis.caveats, ["1 event with impossible times on the GPU was skipped"]);
            assert!(analysis.duration_seconds <= 0.1);
        } else {
            assert_eq!((kernels.count, analysis.caveats.len()), (11, 0), "{odd}");
        }
    }
}

#[test]
fn an_unreadable_event_is_skipped_and_counted_wherever_it_is() {
    let frame = |name: &[u8]| {
        [br#"{"ph": "X", "cat": "python_function", "name": ""#, name, br#"", "ts": 1, "dur": 1}"#]
            .concat()
    };
    let unreadable = [
        frame(br#"<string>(1): say "hello"#),
        frame(br#"f("a"}], {b"#),
        frame(b"bell\x07\nline"),
        frame(b"caf\xe9"),
        frame(br"C:\Users\"),
        br#"{"ph": "X", "cat": "kernel", "name": "k", "ts": "soon", "dur": 1}"#.to_vec(),
        br#"{"ph": "X", "cat": "kernel", "name": "k", "ts": 1, "dur": nan}"#.to_vec(),
        b"null".to_vec(),
    ];
    for (bad, position) in unreadable.iter().flat_map(|bad| [0, 1, 2].map(|at| (bad, at))) {
        let mut events = vec![kernel(0, 1).into_bytes(), kernel(5, 1).into_bytes()];
        events.splice(position..position, [bad.clone(), bad.clone()]);
        let trailer =
            br#"], "deviceProperties": [{"id": 0}, {"id": 1}], "baseTimeNanoseconds": 7000000000}"#;
        let file = [br#"{"traceEvents": ["#, &events.join(&b",\n"[..])[..], trailer].concat();
        let analysis = analyse_file(&file);
        let shown = String::from_utf8_lossy(&file);
        assert_eq!(analysis.gpu_kernels[0].count, 2, "{shown}");
        assert_eq!(analysis.caveats, ["2 events that could not be read were skipped"], "{shown}");
        assert_eq!(analysis.start_timestamp_seconds, 8.0, "{shown}");
    }
}

#[test]
fn endless_text_is_refused_at_a_limit_that_is_named() {
    for (start, filler, limit) in [
        (r#"{"traceEvents":[{"name":""#, b'a', "an event of over 4 MiB"),
        (r#"{"traceEvents":[{"name":"a"b"#, b'a', "an event of over 4 MiB"),
        (r#"{"traceEvents":["#, b'[', "an event of over 4 MiB"),
        (r#"{"traceEvents":["#, b' ', "an event of over 4 MiB"),
        (r#"{"traceName":""#, b'a', "in its first 16 MiB"),
        (r#"{"traceEvents":[],"traceName":""#, b'a', "over 16 MiB after its events"),
    ] {
        let file = start.as_bytes().chain(std::io::repeat(filler));
        let refusal = Imported::read(file, &[]).err().unwrap().to_string();
        assert!(refusal.contains(limit), "{refusal}");
    }
}

#[test]
fn annotations_give_steps_and_tell_whether_the_loader_starves_the_gpu() {
    let range = |name, start, length| event("user_annotation", name, 1, start, length);
    let with_kernel = |offset: i64, length: i64| {
        analyse_steps(5, 10_000, |at| {
            vec![
                range("ProfilerStep#7", at, 10_000),
                range("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", at, 6000),
                call("cudaLaunchKernel", at + 6000, 5),
                kernel(at + offset, length),
                range("Optimizer.step#SGD.step", at + 9000, 500),
            ]
        })
    };
    let starved = with_kernel(6000, 4000);
    expect(&starved, ProfileVerdict::StarvedOfInput, "data loader for 60% of each step");
    let steps = starved.steps.unwrap();
    assert_eq!((steps.count, steps.median_seconds), (4, 0.01));
    assert_eq!((&*starved.ranges[0].name, starved.ranges[0].count), ("ProfilerStep", 5));
    expect(&with_kernel(0, 9900), ProfileVerdict::WaitingOnGpu, "with 6 ms in its data loader");
}

//! The plots can be read, and say what they leave out.

use std::collections::BTreeSet;

use warpwatch_model::capture::{Capture, RecordedProcess, Sample, SampleKind, SampleSubject};

use super::plots;
use super::time_axis::TimeAxis;

const GIB: f64 = (1 << 30) as f64;

fn uuid(pid: u32) -> String {
    format!("GPU-{pid:08x}-1111-2222-3333-444444444444")
}

/// A profile of 10 s, in which each process has a GPU of its own.
fn profile(processes: u32) -> Capture {
    let mut capture = Capture::default();
    capture.info.end_ns = 10_000_000_000;
    for pid in 1..=processes {
        let (comm, gpus) = ("<python>".to_owned(), [(Some(0), uuid(pid))].into());
        capture.info.processes.insert(pid, RecordedProcess { comm, gpus, ..Default::default() });
    }
    capture
}

fn add(capture: &mut Capture, subject: SampleSubject, reading: SampleKind, value: f64) {
    capture.samples.push(Sample { time_ns: 0, subject, reading, value });
}

/// Returns each text that lies between `before` and `after`.
fn between<'a>(html: &'a str, before: &str, after: &str) -> Vec<&'a str> {
    html.split(before).skip(1).map(|rest| rest.split_once(after).unwrap().0).collect()
}

fn axes(html: &str, name: &str) -> Vec<String> {
    let axes = between(html, &format!("class=\"{name}\">"), "</div>");
    axes.iter().map(|axis| between(axis, "<span>", "</span>").join(", ")).collect()
}

#[test]
fn axes_start_at_zero_and_end_at_a_round_number_and_not_at_the_peak() {
    let mut capture = profile(1);
    let (gpu, process) = (SampleSubject::Gpu(uuid(1)), SampleSubject::Process(1));
    add(&mut capture, gpu.clone(), SampleKind::Utilization, 0.03);
    add(&mut capture, gpu.clone(), SampleKind::Temperature, 31.0);
    add(&mut capture, gpu.clone(), SampleKind::Power, 0.0);
    add(&mut capture, gpu, SampleKind::DeviceMemory, 71.3 * GIB);
    add(&mut capture, process.clone(), SampleKind::HostMemory, 0.9 * GIB);
    add(&mut capture, process, SampleKind::Allocated, 2.0 * GIB);
    let html = plots(&capture);
    let expected = [
        "100%, 50%, 0%",
        "100 °C, 50 °C, 0 °C",
        "100 W, 50 W, 0 W",
        "80 GiB, 40 GiB, 0 B",
        "1 GiB, 512 MiB, 0 B",
        "80 GiB, 40 GiB, 0 B",
    ];
    assert_eq!(axes(&html, "y-axis"), expected);
    assert_eq!(axes(&html, "x-axis"), ["0 s, 5 s, 10 s"; 6]);
    assert_eq!(between(&html, " d=\"", "\"")[0], "M0 97.0h1", "3% is drawn near the bottom");
}

#[test]
fn sixteen_gpus_all_look_different_and_are_named_after_their_processes() {
    let mut capture = profile(16);
    for pid in 1..=16 {
        add(&mut capture, SampleSubject::Gpu(uuid(pid)), SampleKind::Power, 300.0);
    }
    let html = plots(&capture);
    assert_eq!(BTreeSet::from_iter(between(&html, "<path class=\"", "\"")).len(), 16);
    assert!(html.contains(">GPU of &lt;python&gt; 10 (0000000a)</li>"), "{html}");
    assert!(!html.contains(&uuid(10)) && !html.contains("Only the"), "{html}");
}

#[test]
fn a_gpu_keeps_its_look_in_a_plot_that_lacks_another_gpu() {
    let mut capture = profile(2);
    add(&mut capture, SampleSubject::Gpu(uuid(1)), SampleKind::Temperature, 50.0);
    add(&mut capture, SampleSubject::Gpu(uuid(2)), SampleKind::Temperature, 50.0);
    add(&mut capture, SampleSubject::Gpu(uuid(2)), SampleKind::Power, 300.0);
    let html = plots(&capture);
    assert_eq!(between(&html, "<path class=\"", "\""), ["colour-0", "colour-1", "colour-1"]);
}

#[test]
fn a_plot_of_many_processes_draws_the_highest_and_says_so() {
    let mut capture = profile(40);
    for pid in 1..=40 {
        add(&mut capture, SampleSubject::Process(pid), SampleKind::HostMemory, f64::from(pid));
    }
    let html = plots(&capture);
    assert_eq!(BTreeSet::from_iter(between(&html, "<path class=\"", "\"")).len(), 16);
    assert!(html.contains("Only the 16 of 40 processes with the highest peaks"), "{html}");
    assert!(html.contains("&gt; 40</li>") && !html.contains("&gt; 24</li>"), "{html}");
}

/// Returns the rates of a profile of 20 s, with a burst of 80 launches at each of these times.
fn rates_of_bursts(times_ms: impl Iterator<Item = u64>) -> Vec<f64> {
    let mut capture = profile(1);
    capture.info.end_ns = 20_000_000_000;
    let launches = times_ms.flat_map(|time_ms| [time_ms * 1_000_000; 80]);
    TimeAxis::of(&capture.info).rates(launches).iter().map(|point| point.value).collect()
}

#[test]
fn a_steady_job_has_a_steady_rate_although_a_column_holds_one_step_or_two() {
    let rates = rates_of_bursts((0..20_000).step_by(98));
    assert_eq!(rates.len(), 120);
    assert!(rates.iter().all(|rate| (799.0..881.0).contains(rate)), "{rates:?}");
}

#[test]
fn a_stall_of_two_seconds_still_shows_in_a_rate() {
    let steps = (0..20_000).step_by(98).filter(|time_ms| !(10_500..12_500).contains(time_ms));
    assert_eq!(rates_of_bursts(steps)[66..72], [0.0; 6]);
}

#[test]
fn the_note_gives_the_interval_of_the_rates_and_that_of_the_samples() {
    for (seconds, of_rates, of_samples) in [(3, "300 ms", "25 ms"), (600, "5 s", "5 s")] {
        let mut capture = profile(1);
        capture.info.end_ns = seconds * 1_000_000_000;
        add(&mut capture, SampleSubject::Gpu(uuid(1)), SampleKind::Power, 300.0);
        let html = plots(&capture);
        assert_eq!(between(&html, "averages over intervals of ", ". "), [of_rates]);
        assert_eq!(between(&html, "sample in each interval of ", ", "), [of_samples]);
    }
}

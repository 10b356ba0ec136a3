//! The list and the report, as a person sees them.

use serde_json::json;
use warpwatch_model::jobs::{
    EndingKind, GpuTimeUse, JobGpu, JobGrouping, JobRecord, ObservationGap,
};

use super::made_up::{
    GIB, HOUR, START, ended, gather, gpu, incident, later, record, running, unused_gpu,
};
use crate::jobs::{GatheredJobs, JobsDocument, list_text, parse_saved_jobs, report_text};

fn at(seconds: f64) -> String {
    let seconds = (seconds - START) as u64;
    format!("2026-12-01 {:02}:{:02}:{:02} UTC", 9 + seconds / 3600, seconds / 60 % 60, seconds % 60)
}

/// A job that waits for data, leaves a GPU unused, and runs out of memory.
fn troubled() -> GatheredJobs {
    let time_use_seconds = GpuTimeUse {
        before_first_kernel: 240.0,
        working: 2000.0,
        waiting_for_data: 1300.0,
        unknown: 60.0,
        ..GpuTimeUse::default()
    };
    let starved = JobGpu {
        busy_seconds: Some(1850.0),
        sm_active_seconds: Some(1400.0),
        tensor_active_seconds: Some(800.0),
        energy_joules: Some(1_300_000.0),
        peak_memory_bytes: Some(75 * GIB),
        time_use_seconds,
        ..gpu("GPU-5e3b07c1-0000")
    };
    let mut job = ended(record("7", "node-1"), EndingKind::OutOfMemory);
    job.gpus = vec![starved, unused_gpu("GPU-91d4a6f2-0000")];
    job.steps.as_mut().unwrap().data_wait_seconds = 1300.0;
    job.steps.as_mut().unwrap().timed_seconds = 3267.0;
    job.unobserved_seconds = 60.0;
    job.gaps = vec![ObservationGap {
        start_timestamp_seconds: START + 600.0,
        end_timestamp_seconds: START + 660.0,
    }];
    job.ending.as_mut().unwrap().evidence = vec![
        "process 42 (python3) exited with status 1".into(),
        "cuMemAlloc had found no room for 8 GiB, and no kernel followed".into(),
    ];
    let mut gathered = gather([job]);
    gathered.add_incident(incident(json!({
        "hostname": "node-1", "comm": "python3", "summary": "An allocation of 8 GiB failed.",
        "requested_bytes": 8 * GIB, "allocated_bytes": 75 * GIB, "memory_total_bytes": 80 * GIB,
    })));
    gathered
}

/// Fails unless the manual shows this text as an example.
#[track_caller]
fn assert_in_manual(text: &str) {
    let manual = include_str!("../../../../../../docs/reference/job-reports.md");
    assert!(manual.contains(&format!("```text\n{text}```")), "the manual lacks:\n{text}");
}

#[test]
fn the_manuals_report_is_the_real_one() {
    assert_in_manual(&report_text(&troubled(), &at).unwrap());
}

#[test]
fn the_manuals_lists_are_the_real_ones() {
    let mut gathered = troubled();
    let mut of_other = running(later(record("9", "node-2"), 2.0 * HOUR));
    (of_other.owner.user, of_other.steps) = (Some("user2".into()), None);
    (of_other.gpus[0].is_estimate, of_other.gpus[0].energy_joules) = (true, None);
    for record in [later(record("8", "node-1"), HOUR), later(record("8", "node-2"), HOUR), of_other]
    {
        gathered.add_record(record);
    }
    assert_eq!(report_text(&gathered, &at), None);
    let texts =
        [JobsDocument::of_jobs(&gathered), JobsDocument::grouped(&gathered, JobGrouping::User)];
    assert_in_manual(&texts.map(|document| list_text(&document, &at)).join("\n"));
}

#[test]
fn a_report_of_many_hosts_stays_short_and_names_the_one_that_failed_first() {
    let on_host = |number: u32| {
        let kind = if number == 77 { EndingKind::Failed } else { EndingKind::Killed };
        let mut record = ended(record("7", &format!("n{number}")), kind);
        record.ending.as_mut().unwrap().evidence = vec!["It exited.".into()];
        record.gpus[0].busy_seconds = Some(if number == 99 { 36.0 } else { 3000.0 });
        record
    };
    let report = report_text(&gather((0..500).map(on_host)), &at).unwrap();
    assert!(report.contains("Why it ended\n  n77: failed\n    - It exited."), "{report}");
    assert!(report.contains("ENERGY\n  n99 ") && report.contains("and 496 more"), "{report}");
    assert!(report.contains("300k    60%  gemm") && report.lines().count() < 80, "{report}");
}

#[test]
fn what_is_unknown_or_estimated_says_so() {
    let blind = JobGpu { held_seconds: HOUR, is_estimate: true, ..JobGpu::default() };
    let record = JobRecord {
        gpus: vec![blind],
        launches: None,
        steps: None,
        unobserved_seconds: 1.0,
        ..record("7", "a")
    };
    let report = report_text(&gather([record]), &at).unwrap();
    for words in [
        "~1.00 h held\n",
        "Busy      not known\n",
        "Energy    not known\n",
        "99% of its time",
        "~ marks",
    ] {
        assert!(report.contains(words), "{words} is not in {report}");
    }
    assert!(!report.contains("Steps") && !report.contains("0%"), "{report}");
}

#[test]
fn each_mig_instance_has_a_row() {
    let gpus = [1, 2].map(|id| JobGpu { gpu_instance: Some(id), ..gpu("GPU-a") }).into();
    let report = report_text(&gather([JobRecord { gpus, ..record("7", "a") }]), &at).unwrap();
    assert!(report.contains("GPU-a MIG 1") && report.contains("GPU-a MIG 2"), "{report}");
}

#[test]
fn a_long_list_has_the_newest_and_the_total_of_all() {
    let gathered = gather((0..150).map(|job| later(record(&job.to_string(), "a"), f64::from(job))));
    let list = list_text(&JobsDocument::of_jobs(&gathered), &at);
    assert!(list.lines().nth(1).unwrap().starts_with("job 50 "), "{list}");
    assert!(list.contains("newest 100 of 150 jobs") && list.contains(" 150 h "), "{list}");
    let groups = list_text(&JobsDocument::grouped(&gathered, JobGrouping::SlurmJob), &at);
    assert!(groups.contains("largest 100 of 150 groups"), "{groups}");
}

#[test]
fn no_text_from_a_file_reaches_the_terminal_as_a_control_character() {
    let mut gathered = troubled();
    gathered.add_record(record("7", "node-2"));
    gathered.caveats.insert("a note".into());
    let mut saved = serde_json::to_string(&JobsDocument::of_jobs(&gathered)).unwrap();
    for word in [
        "node-1",
        "user1",
        "physics",
        "python3",
        "gemm",
        "H100",
        "GPU-5",
        "process 42",
        "An all",
        "a note",
    ] {
        assert!(saved.contains(word), "{word}");
        saved = saved.replace(&format!("\"{word}"), &format!(r#""\u001b\r\u009b\nFORGED{word}"#));
    }
    let mut gathered = GatheredJobs::default();
    parse_saved_jobs(&saved, &mut gathered).unwrap();
    for text in [
        report_text(&gathered, &at).unwrap(),
        list_text(&JobsDocument::of_jobs(&gathered), &at),
        list_text(&JobsDocument::grouped(&gathered, JobGrouping::User), &at),
    ] {
        assert!(
            text.contains(r"\x1b\x0d\xc2\x9b\x0aFORGED") && !text.contains("\nFORGED"),
            "{text}"
        );
        assert!(!text.contains(|one: char| one.is_control() && one != '\n'), "{text}");
    }
}

#[test]
fn a_job_whose_steps_went_unseen_has_no_count_of_them() {
    for (unseen_seconds, count) in [(1.0, Some(100)), (600.0, None)] {
        let mut job = record("7", "node-1");
        job.steps.as_mut().unwrap().unseen_seconds = unseen_seconds;
        assert_eq!(warpwatch_model::jobs::JobSums::of(&job).steps, count);
    }
}

//! Which records make one job, how they add up, and how saved documents merge.

use serde_json::{Value, json};
use warpwatch_model::history::IncidentsRequest;
use warpwatch_model::jobs::{
    EndingKind, JobGrouping, JobKey, JobKind, JobOwner, JobRecord, JobsRequest,
};

use super::made_up::{HOUR, START, ended, gather, incident, later, record, rows, running};
use crate::jobs::{GatheredJobs, JobsDocument, parse_saved_jobs};

fn saved(gathered: &GatheredJobs) -> String {
    serde_json::to_string(&JobsDocument::of_jobs(gathered)).unwrap()
}

fn read(files: &[&str]) -> GatheredJobs {
    let mut gathered = GatheredJobs::default();
    files.iter().for_each(|file| parse_saved_jobs(file, &mut gathered).unwrap());
    gathered
}

#[test]
fn the_hosts_of_a_batch_job_add_up_and_their_steps_do_not() {
    let nameless = JobRecord { owner: JobOwner::default(), ..record("7", "a") };
    let failed = later(ended(record("7", "b"), EndingKind::OutOfMemory), 2.0);
    let [job] = &rows([nameless, failed])[..] else { panic!() };
    assert_eq!(Vec::from_iter(&job.hostnames), ["a", "b"]);
    assert_eq!((job.jobs, job.launches, job.steps), (1, Some(2000), Some(100)));
    assert_eq!((job.held_gpu_seconds, job.energy_joules), (2.0 * HOUR, Some(3_600_000.0)));
    assert_eq!(job.start_timestamp_seconds, Some(START));
    assert_eq!(job.end_timestamp_seconds, Some(START + HOUR + 2.0));
    assert_eq!((job.user.as_deref(), job.ending), (Some("user1"), Some(EndingKind::OutOfMemory)));

    let [job] = &rows([record("7", "a"), running(record("7", "b"))])[..] else { panic!() };
    assert_eq!((job.end_timestamp_seconds, job.ending, job.running_jobs), (None, None, 1));
}

#[test]
fn the_runs_of_a_requeued_job_add_their_steps_and_the_last_gives_the_ending() {
    for (hostname, pause) in [("a", 1.0), ("b", 600.0)] {
        let first = ended(record("7", "a"), EndingKind::Killed);
        let [job] = &rows([first, later(record("7", hostname), HOUR + pause)])[..] else {
            panic!()
        };
        assert_eq!((job.steps, job.ending), (Some(200), Some(EndingKind::Completed)));
    }
}

#[test]
fn equal_names_are_not_one_job() {
    assert_eq!(rows([record("7", "a"), later(record("7", "b"), 60.0 * 24.0 * HOUR)]).len(), 2);
    let mut of_other = record("7", "b");
    of_other.owner.uid = Some(1001);
    assert_eq!(rows([record("7", "a"), of_other]).len(), 2);
    for (kind, name, expected) in [
        (JobKind::Batch, "pbs:7.server", 1),
        (JobKind::Batch, "htcondor:slot1_1", 3),
        (JobKind::Pod, "team/web", 3),
        (JobKind::Container, "web", 3),
        (JobKind::Unit, "infer.service", 3),
        (JobKind::ProcessGroup, "7", 3),
    ] {
        let on = |host| JobRecord { key: JobKey { kind, name: name.into() }, ..record("7", host) };
        assert_eq!(rows([on("a"), on("b"), later(on("a"), HOUR)]).len(), expected, "{name}");
    }
}

#[test]
fn a_group_has_every_field_and_counts_a_job_once() {
    let mut pod = JobRecord { owner: JobOwner::default(), steps: None, ..record("9", "a") };
    pod.workload = serde_json::from_value(json!({ "namespace": "team", "pod": "web" })).unwrap();
    pod.gpus[0].energy_joules = None;
    let gathered = gather([record("7", "a"), record("7", "b"), record("8", "a"), pod]);
    let by = |key| serde_json::to_value(JobsDocument::grouped(&gathered, key)).unwrap();
    let pick = |row: &Value, names: &[&str]| -> Value {
        names.iter().map(|name| row.get(name).unwrap().clone()).collect()
    };
    let names =
        ["user", "labels", "hostnames", "jobs", "steps", "held_gpu_seconds", "energy_joules"];
    let users = by(JobGrouping::User);
    assert_eq!(
        pick(&users["jobs"][0], &names),
        json!(["user1", {}, ["a", "b"], 2, 200, 10800.0, 5.4e6])
    );
    assert_eq!(pick(&users["jobs"][1], &names), json!([null, {}, ["a"], 1, null, 3600.0, null]));
    assert_eq!(
        by(JobGrouping::Pod)["jobs"][1]["labels"],
        json!({ "namespace": "team", "pod": "web" })
    );
    assert_eq!(by(JobGrouping::Ending)["jobs"][0]["ending"], "completed");
    let hosts = by(JobGrouping::Hostname);
    assert_eq!(
        pick(&hosts["jobs"][1], &["name", "jobs", "held_gpu_seconds"]),
        json!(["b", 1, 3600.0])
    );
    assert_eq!(pick(&hosts["total"], &["jobs", "held_gpu_seconds"]), json!([3, 14400.0]));
}

#[test]
fn merging_in_any_order_and_any_number_of_times_gives_the_same_bytes() {
    let awkward = |number: u32| {
        let mut record = later(record(&number.to_string(), "b"), f64::from(number) / 7.0);
        record.gpus[0].energy_joules = Some(f64::from(number).sqrt() * 1e5 / 3.0);
        record
    };
    let mut early = running(record("7", "a"));
    early.updated_timestamp_seconds -= 100.0;
    let not_final = JobRecord { is_final: false, launches: Some(9), ..record("7", "a") };
    let mut with_incident = gather([record("7", "a")]);
    with_incident.add_incident(incident(json!({ "count": 2 })));
    with_incident.caveats.insert("The disk was full.".into());
    let mut with_early = gather([early]);
    with_early.add_incident(incident(json!({ "timestamp_seconds": START })));
    let files = [with_early, gather([not_final]), with_incident, gather((1..300).map(awkward))];
    let [early, not_final, a, b] = &files.map(|file| saved(&file));

    assert_eq!(saved(&read(&[b])), *b);
    let merged = saved(&read(&[a, b]));
    assert!(merged.contains(r#""count":2"#) && merged.contains("The disk was full."));
    let together = format!("\u{feff}{b}\r\n{a}\n{b}");
    for files in [
        &[b.as_str(), a][..],
        &[a, a, b, b],
        &[&merged],
        &[&merged, a, &merged],
        &[early, not_final, a, b],
        &[b, a, not_final, early],
        &[&together],
    ] {
        assert!(saved(&read(files)) == merged);
    }
}

#[test]
fn a_window_sees_only_the_latest_copy() {
    let mut early = running(record("7", "a"));
    early.updated_timestamp_seconds = START + 10.0;
    let mut gathered = gather([early, record("7", "a")]);
    gathered
        .retain(&JobsRequest { until_timestamp_seconds: Some(START + 20.0), ..Default::default() });
    assert_eq!(gathered.records().len(), 0);
}

#[test]
fn a_file_that_cannot_be_merged_says_why() {
    let good = saved(&gather([record("7", "a")]));
    let grouped = JobsDocument::grouped(&gather([record("7", "a")]), JobGrouping::User);
    for (file, cause) in [
        (" \n".to_owned(), "it is empty"),
        ("name,user\n7,user1".into(), "is not what"),
        ("[]".into(), "is not what"),
        (good[..good.len() / 2].into(), "EOF"),
        (format!("{good}\nsrun: error"), "line 2"),
        (r#"{"version":1,"incidents":[]}"#.into(), "is not what"),
        (r#"{"version":1,"jobs":[]}"#.into(), "`records` are missing"),
        (r#"{"version":2,"records":7}"#.into(), "use a newer warpwatch"),
        (serde_json::to_string(&grouped).unwrap(), "saved with --by"),
        (r#"{"version":1,"records":[{}]}"#.into(), "has no id"),
        (r#"{"version":1,"records":[{"id":"x"}]}"#.into(), "x has no valid start"),
        (good.replace("1003600.0", "1796083200000"), "no valid updated_timestamp_seconds"),
        (
            good.replace(r#""held_seconds":3600.0"#, r#""held_seconds":-1"#),
            "impossible held_seconds",
        ),
    ] {
        let error = parse_saved_jobs(&file, &mut GatheredJobs::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{file}: {error}");
    }
}

#[test]
fn a_job_has_its_own_incidents_and_no_others() {
    let (other_job, after) = (json!({ "kind": "batch", "name": "8" }), START + HOUR + 5.0);
    let hit = json!([{ "job": { "kind": "batch", "name": "7" }, "labels": { "slurm_job": "7" } }]);
    for (fields, expected) in [
        (json!({}), true),
        (json!({ "pid": 43 }), true),
        (json!({ "job": null, "labels": {} }), true),
        (json!({ "timestamp_seconds": after, "last_timestamp_seconds": after }), true),
        (json!({ "job": null, "pid": null, "jobs_hit": hit }), true),
        (json!({ "job": other_job, "pid": 43, "waiting": [{ "pid": 42 }] }), true),
        (json!({ "hostname": "b" }), false),
        (json!({ "job": other_job, "pid": 43, "neighbours": [{ "pid": 42 }] }), false),
        (json!({ "pid": 43, "timestamp_seconds": after, "last_timestamp_seconds": after }), false),
        (json!({ "timestamp_seconds": 1, "last_timestamp_seconds": 2 }), false),
    ] {
        let mut gathered = gather([record("7", "a")]);
        gathered.add_incident(incident(fields.clone()));
        let document = JobsDocument::of_jobs(&gathered);
        assert_eq!(document.jobs[0].incident_ids.len(), usize::from(expected), "{fields}");
        assert_eq!(document.incidents.unwrap().len(), usize::from(expected));
    }
}

#[test]
fn a_selector_finds_a_fault_by_the_jobs_that_it_hit() {
    let hit = json!([{ "labels": { "slurm_job": "8" }, "pids": [50] }, { "labels": { "slurm_job": "9" } }]);
    let fault = incident(json!({ "pid": null, "labels": {}, "jobs_hit": hit }));
    let finds = |select: Value| {
        serde_json::from_value::<IncidentsRequest>(json!({ "select": select }))
            .unwrap()
            .matches(&fault)
    };
    assert_eq!([json!({}), json!({ "job": "9" }), json!({ "pid": 50 })].map(finds), [true; 3]);
    assert_eq!([json!({ "job": "7" }), json!({ "job": "9", "pid": 50 })].map(finds), [false; 2]);
}

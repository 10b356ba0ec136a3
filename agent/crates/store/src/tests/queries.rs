//! The filters, the sums and the pages.

use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::sample::select;
use strum::VariantArray as _;
use warpwatch_model::capture::Selector;
use warpwatch_model::history::{IncidentsRequest, JobSumsRequest, MAX_JOB_GROUPS, PageCursor};
use warpwatch_model::incident::HitJob;
use warpwatch_model::jobs::{
    EndingKind, GpuTimeUse, JobEnding, JobGroup, JobGrouping, JobSteps, JobSums,
};
use warpwatch_model::workload::Workload;

use super::*;

const FULL_ID: &str = "0123456789ab0123456789ab0123456789ab0123456789ab0123456789abcdef";

/// Few names, so that they often match. Some would mean something to SQL.
fn name() -> impl Strategy<Value = Option<String>> {
    let names =
        vec!["a", "A", "a/a", "/a", "a.service", "", "%", "'", "1", "0123456789ab", FULL_ID];
    maybe(select(names).prop_map(str::to_owned))
}

/// Quarters add up exactly, in any order.
fn seconds() -> impl Strategy<Value = f64> {
    (0..12_u8).prop_map(|quarters| f64::from(quarters) / 4.0)
}

prop_compose! {
    fn gpu()(
        held_seconds in seconds(),
        busy_seconds in maybe(seconds()),
        energy_joules in maybe(seconds()),
        is_estimate in prop::bool::weighted(0.1),
        [never_used, before_first_kernel, working, waiting_for_data, idle, stuck, after_last_kernel,
            unknown] in prop::array::uniform8(seconds()),
    ) -> JobGpu {
        let time_use_seconds = GpuTimeUse {
            never_used, before_first_kernel, working, waiting_for_data, idle, stuck,
            after_last_kernel, unknown,
        };
        JobGpu {
            held_seconds, busy_seconds, energy_joules, is_estimate, time_use_seconds,
            ..JobGpu::default()
        }
    }
}

prop_compose! {
    fn record()(
        [namespace, pod, container, slurm_job, unit, user, account, partition, hostname]
            in prop::array::uniform9(name()),
        uid in maybe(0..2_u32),
        pids in prop::collection::vec(select(vec![1, 11, 12]), 0..3),
        [start, updated, unobserved_seconds] in prop::array::uniform3(seconds()),
        end in maybe(seconds()),
        gpus in prop::collection::vec(gpu(), 0..3),
        slurm_job_id in maybe(select(vec![1, 11])),
        launches in maybe(any::<u64>()),
        steps in maybe(0..9_u64),
        ending in maybe(select(vec![EndingKind::Completed, EndingKind::OutOfMemory])),
    ) -> JobRecord {
        let slurm_job = slurm_job_id.map(|id| format!("s{id}")).or(slurm_job);
        JobRecord {
            hostname: hostname.unwrap_or_default(),
            workload: Workload { namespace, pod, container, slurm_job, unit },
            owner: JobOwner { uid, user, account, partition, slurm_job_id },
            start_timestamp_seconds: start,
            end_timestamp_seconds: end,
            updated_timestamp_seconds: updated,
            steps: steps.map(|count| JobSteps { count, ..JobSteps::default() }),
            ending: ending.map(|kind| JobEnding { kind, ..JobEnding::default() }),
            pids, unobserved_seconds, gpus, launches,
            ..JobRecord::default()
        }
    }
}

prop_compose! {
    fn request()(
        [since, until] in prop::array::uniform2(prop::option::weighted(0.3, seconds())),
        pid in prop::option::weighted(0.2, 1..3_u32),
        [pod, container, job, unit] in prop::array::uniform4(prop_oneof![Just(None), name()]),
        job_number in prop::option::weighted(0.2, 1..3_u32),
    ) -> JobsRequest {
        let job = job_number.map(|number| number.to_string()).or(job);
        let select = Selector { pid, pod, container, job, unit, ..Selector::default() };
        JobsRequest { since_timestamp_seconds: since, until_timestamp_seconds: until, select }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 12, max_shrink_iters: 50, ..sim::seeded() })]
    #[test]
    fn the_stored_filters_and_sums_are_those_of_the_records(
        mut records in prop::collection::vec(record(), 60),
        requests in prop::collection::vec((request(), select(JobGrouping::VARIANTS)), 100),
    ) {
        records.iter_mut().zip(0..).for_each(|(record, id)| record.id = format!("{id}"));
        let mut store = Store::new();
        store.offer_incident(incident("0", 1.0));
        store.write(records.clone());
        for (filter, by) in requests {
            let matching: Vec<_> = records.iter().filter(|one| filter.matches(one)).cloned().collect();
            prop_assert_eq!(&store.find(filter.clone()), &matching);
            let mut groups = BTreeMap::<_, JobSums>::new();
            for record in &matching {
                groups.entry(by.value_of(record)).or_default().add(&JobSums::of(record));
            }
            let groups = groups.into_iter().map(|(value, sums)| JobGroup { value, sums }).collect();
            let answer = store.handle.job_sums(&JobSumsRequest { filter, by }).unwrap();
            prop_assert_eq!(answer.groups, Some(groups));
        }
    }
}

#[test]
fn a_record_that_changes_between_two_pages_is_in_one_of_them() {
    let mut store = Store::new();
    store.write((0..400).map(|number| running(number, 1)));
    let first = store.handle.jobs(&JobPageRequest::default()).unwrap();
    store.write((0..400).rev().map(job));
    let request = JobPageRequest { after: first.next, ..JobPageRequest::default() };
    let second = store.handle.jobs(&request).unwrap();
    assert!(!second.records.is_empty() && second.next.is_none());
    let ids = first.records.into_iter().chain(second.records).map(|record| record.id);
    assert_eq!(ids.collect::<Vec<_>>(), store.ids());

    let request = JobPageRequest { after: Some(PageCursor("x".into())), ..request };
    assert!(store.handle.jobs(&request).unwrap_err().to_string().contains("cursor"));
}

#[test]
fn too_many_groups_are_left_to_the_client() {
    let mut store = Store::new();
    let of_its_own = |number: usize| JobRecord {
        id: number.to_string(),
        hostname: number.to_string(),
        ..JobRecord::default()
    };
    let request = JobSumsRequest { filter: JobsRequest::default(), by: JobGrouping::Hostname };
    store.write((0..MAX_JOB_GROUPS).map(of_its_own));
    assert_eq!(store.handle.job_sums(&request).unwrap().groups.unwrap().len(), MAX_JOB_GROUPS);
    store.write([of_its_own(MAX_JOB_GROUPS)]);
    assert_eq!(store.handle.job_sums(&request).unwrap().groups, None);
}

#[test]
fn incidents_are_selected_by_time_process_and_the_jobs_that_they_hit() {
    let mut store = Store::new();
    let workload = Workload { slurm_job: Some("7".into()), ..Workload::default() };
    let hit = HitJob { workload: workload.clone(), pids: vec![5], ..HitJob::default() };
    store.offer_incident(Incident { pid: Some(4), workload, ..incident("own", 10.0) });
    store.offer_incident(Incident { jobs_hit: vec![hit], ..incident("fault", 20.0) });
    store.offer_incident(Incident { last_timestamp_seconds: 30.0, ..incident("repeated", 5.0) });
    store.write([job(1)]);
    for (filter, expected) in [
        ("{}", "own fault repeated"),
        (r#"{"since_timestamp_seconds": 20}"#, "fault repeated"),
        (r#"{"until_timestamp_seconds": 10}"#, "repeated"),
        (r#"{"select": {"job": "7"}}"#, "own fault"),
        (r#"{"select": {"pid": 4}}"#, "own"),
        (r#"{"select": {"pid": 5}}"#, "fault"),
    ] {
        let filter: IncidentsRequest = serde_json::from_str(filter).unwrap();
        let page = store.handle.incidents(&IncidentPageRequest { filter, after: None }).unwrap();
        let ids: Vec<_> = page.incidents.into_iter().map(|incident| incident.id).collect();
        assert_eq!(ids.join(" "), expected);
    }
}

#[test]
fn the_latest_entries_are_those_that_ended_last_within_the_window() {
    let mut store = Store::new();
    let ended = |record| JobRecord { ending: Some(JobEnding::default()), ..record };
    let not_final = JobRecord { is_final: false, ..ended(job(2)) };
    for (id, age) in [("second", 20.0), ("first", 10.0), ("old", 900.0), ("third", 30.0)] {
        store.offer_incident(incident(id, START - age));
    }
    store.write([3, 1, 900, 4].map(job).map(ended).into_iter().chain([not_final, running(0, 1)]));
    let latest = |count| {
        let entries = store.handle.latest(START - 100.0, count).unwrap();
        let jobs = entries.jobs.into_iter().map(|record| record.id);
        jobs.chain(entries.incidents.into_iter().map(|incident| incident.id)).collect::<Vec<_>>()
    };
    assert_eq!(latest(2), ["job-1", "job-2", "first", "second"]);
    assert_eq!(latest(9), ["job-1", "job-2", "job-3", "job-4", "first", "second", "third"]);
}

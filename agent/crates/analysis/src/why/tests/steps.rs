//! What PyTorch's ranges add to an explanation.

use warpwatch_model::host_report::StepPace;

use super::*;

fn fetching(mut fleet: Fleet, rank: usize, seconds: f64) -> Fleet {
    fleet.rank(rank).fetching_seconds = Some(seconds);
    fleet
}

/// Rank 2 waits this long for data in each step of 500 ms, and for its GPU for this share.
fn training(data_wait_seconds: f64, wait_ratio: f64) -> Fleet {
    Fleet::hung(4, 1).each(|rank, process| {
        let (data_wait, wait_ratio) =
            if rank == 2 { (data_wait_seconds, wait_ratio) } else { (0.01, 0.7) };
        process.activity = Working;
        process.pace = Some(Pace { launches_per_second: 100.0, wait_ratio });
        process.step_pace =
            Some(StepPace { step_seconds: 0.5, data_wait_seconds: Some(data_wait) });
    })
}

#[test]
fn a_rank_that_is_waited_for_is_said_to_be_in_its_loader_only_if_it_is() {
    let hung = || Fleet::hung(4, 1).with(2, OffGpu, 1);
    let words =
        "rank 2 on node-3, which waits for its data loader and has issued 1 collective fewer";
    let explanation = fetching(hung(), 2, 31.0).expect(WaitedFor, &[2], words);
    let text = explanation_text(&explanation);
    assert_eq!(text.matches("been in a data loader's fetch for 31 s").count(), 1, "{text}");
    assert!(text.contains("Check the loader's workers"), "{text}");
    assert_eq!(explanation.waited_for[0].fetching_seconds, Some(31.0));

    let text = explanation_text(&fetching(hung(), 2, 0.01).expect(WaitedFor, &[2], ""));
    assert!(!text.contains("loader"), "{text}");
}

#[test]
fn a_job_whose_ranks_are_all_in_their_loaders_says_so() {
    let starved = Fleet::hung(2, 2).each(|rank, process| {
        (process.activity, process.in_call) = (OffGpu, None);
        process.fetching_seconds = Some(40.0 + rank as f64);
    });
    starved.expect(Idle, &[], "node-2 have been in a data loader's fetch for 40 s or more");
}

#[test]
fn a_slow_rank_is_blamed_on_its_loader_only_if_it_waits_for_that() {
    let words = "took 500 ms each, of which a typical rank waited 2% for data, and rank 2 on node-3 waited 62%";
    let explanation = training(0.31, 0.02).expect(SlowRank, &[], words);
    assert!(explanation.summary.ends_with("back, and waits for its data loader."));
    assert_eq!(explanation.jobs[0].step_pace.unwrap().step_seconds, 0.5);

    let explanation = training(0.01, 0.02).expect(SlowRank, &[], "waited 2% for data\n");
    assert!(explanation.summary.ends_with("holds the others back."));
    // Its GPU may hide the fetches, so those alone accuse nobody.
    assert!(training(0.15, 0.6).expect(Running, &[], "node-3 waited 30%").slow.is_empty());
}

#[test]
fn the_report_of_an_agent_that_knows_no_steps_is_read() {
    let report = r#"{"pid":7,"comm":"python3","activity":"working"}"#;
    let mut fleet = Fleet::hung(1, 1);
    *fleet.rank(0) = serde_json::from_str(report).unwrap();
    let explanation = fleet.expect(Running, &[], "");
    assert!(explanation.jobs[0].step_pace.is_none() && explanation.jobs[0].evidence.is_empty());
}

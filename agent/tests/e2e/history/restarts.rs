//! A running job's record, when its agent stops, pauses, dies or hands over to another.

use std::time::Duration;

use super::*;
use crate::rig::{LAUNCHES, await_at_least, await_reason, isolated, run};

const WRITES: &str = "warpwatch_history_writes_total";

fn held_seconds(record: &Value) -> f64 {
    record["gpus"].as_array().unwrap().iter().map(|gpu| number(&gpu["held_seconds"])).sum()
}

fn expect_no_time_twice(record: &Value) {
    let seconds = now() - number(&record["start_timestamp_seconds"]);
    assert!(held_seconds(record) + number(&record["unobserved_seconds"]) <= seconds, "{record:#}");
}

#[test]
#[ignore = "needs root"]
fn a_record_goes_on_across_a_restart_and_a_pause_and_the_counters_start_at_0() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let first = rig.agent(&[])?;
        let mut job = start_job(&library, 10)?;
        let id = await_launches(rig, &[10])?["records"][0]["id"].take();
        await_at_least(&first, "gpu_workload_held_seconds_total", 2.0)?;
        // Nobody asks for these before the agent stops.
        job.launch(5)?;
        stop(first)?;
        let stopped_by = now();
        job.launch(1000)?;

        let second = rig.agent(&[])?;
        job.launch(20)?;
        await_launches(rig, &[35])?;
        let page = second.await_sum(LAUNCHES, 20.0)?;
        page.expect("gpu_workload_kernel_launches_total", Some(20.0))?;
        assert!(page.sum("gpu_workload_held_seconds_total").unwrap() <= now() - stopped_by);

        run(&mut rig.client(&["pause"]))?;
        let paused_by = now();
        job.launch(1000)?;
        await_launches(rig, &[35])?;
        run(&mut rig.client(&["resume"]))?;
        job.launch(30)?;
        let record = await_launches(rig, &[65])?["records"][0].take();

        assert_eq!((&record["id"], &record["processes"]), (&id, &1.into()), "{record:#}");
        let gaps = record["gaps"].as_array().unwrap();
        assert_eq!(gaps.len(), 2, "{record:#}");
        for (gap, time) in gaps.iter().zip([stopped_by, paused_by]) {
            assert!(number(&gap["start_timestamp_seconds"]) <= time + 1.0, "{record:#}");
            assert!(number(&gap["end_timestamp_seconds"]) >= time, "{record:#}");
        }
        assert!(held_seconds(&record) >= 2.0, "{record:#}");
        expect_no_time_twice(&record);
        Ok(())
    })
}

#[test]
#[ignore = "needs root"]
fn a_killed_agent_has_saved_unasked_and_nothing_counts_twice() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let mut agent = rig.agent(&[])?;
        let mut job = start_job(&library, 1000)?;
        // One write may have been on its way already.
        let writes = agent.await_sum(LAUNCHES, 1000.0)?.sum(WRITES).unwrap();
        await_at_least(&agent, WRITES, writes + 2.0)?;
        let mut saved = 1000;
        for round in 0..3 {
            job.launch(1)?;
            std::thread::sleep(Duration::from_millis(300 * round));
            drop(agent);
            agent = rig.agent(&[])?;
            job.launch(100)?;
            let page = sim::eventually(|| {
                let page = ask(rig, "/v1/jobs", "")?;
                ensure!(page["records"][0]["launches"].as_u64() >= Some(saved + 100), "{page:#}");
                Ok(page)
            })?;
            let [record] = &page["records"].as_array().unwrap()[..] else { panic!("{page:#}") };
            let launches = record["launches"].as_u64().unwrap();
            assert!(launches <= saved + 101, "{record:#}");
            assert_eq!(record["gaps"].as_array().unwrap().len() as u64, round + 1, "{record:#}");
            expect_no_time_twice(record);
            saved = launches;
        }

        drop((agent, job));
        let _agent = rig.agent(&[])?;
        sim::eventually(|| {
            let record = await_launches(rig, &[saved])?["records"][0].take();
            ensure!(
                record["is_final"] == true && record["ending"]["kind"] == "unknown",
                "{record}"
            );
            Ok(())
        })
    })
}

#[test]
#[ignore = "needs root"]
fn a_second_agent_waits_for_the_folder_and_then_stores_nothing_twice() -> Result<()> {
    isolated(|rig| {
        let library = rig.small_host_libcuda()?;
        let (first, second) = (rig.agent(&[])?, rig.agent(&[])?);
        let page = await_reason(&second, "history", "in_use")?;
        page.expect(
            "gpu_finding_since_timestamp_seconds kind=source_unhealthy source=history",
            None,
        )?;
        assert!(second.log().contains("another agent is using it"), "{}", second.log());

        let mut long = start_job(&library, 10)?;
        await_launches(rig, &[10])?;
        start_job(&library, 3)?.finish()?;
        await_launches(rig, &[10, 3])?;
        second.await_sum(LAUNCHES, 13.0)?;
        stop(first)?;
        await_reason(&second, "history", "")?;
        await_launches(rig, &[10, 3])?;
        long.launch(20)?;
        await_launches(rig, &[30, 3])?;
        long.finish()?;
        sim::eventually(|| {
            let page = await_launches(rig, &[30, 3])?;
            let records = page["records"].as_array().unwrap();
            ensure!(records.iter().all(|record| record["is_final"] == true), "{page:#}");
            records.iter().for_each(expect_no_time_twice);
            Ok(())
        })?;
        second.scrape()?.expect("warpwatch_history_removed_total", Some(0.0))
    })
}

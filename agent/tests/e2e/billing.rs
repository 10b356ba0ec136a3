//! The query in docs/guides/billing.md, with the shipped rules, under promtool and on a real Prometheus.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, ensure};
use serde_json::{Value, json};
use sim::{Caller, Cgroups};

use crate::prometheus::{promtool, scraping};
use crate::rig::{FAST, ONE_GPU, Rig, isolated, run};

const HELD: &str = "gpu_workload_held_seconds_total";

fn documented_query(by: &str, window: &str) -> Result<String> {
    let page = std::fs::read_to_string(sim::repository().join("docs/guides/billing.md"))?;
    let query = page.split("```").find_map(|block| block.strip_prefix("promql"));
    Ok(query
        .context("no query")?
        .replace("by (account)", &format!("by ({by})"))
        .replace("30d", window))
}

/// One workload's series, a sample a minute from minute 0, in promtool's notation.
struct Case {
    name: &'static str,
    held: &'static str,
    start: &'static str,
    /// What it has to be billed in minutes 0 to 10, and in minutes 10 to 20.
    bills: [u32; 2],
}

const CASES: [Case; 8] = [
    Case { name: "one-second", held: "_x3 1 1 stale", start: "_x3 7 7 stale", bills: [1, 0] },
    Case {
        name: "one-second-at-edge",
        held: "_x10 1 1 stale",
        start: "_x10 7 7 stale",
        bills: [1, 0],
    },
    Case { name: "over-both-edges", held: "5000+60x25", start: "7x25", bills: [600, 600] },
    Case { name: "restart", held: "0+60x4 30+60x20", start: "7x4 8x20", bills: [570, 600] },
    Case {
        name: "restart-to-more",
        held: "_x2 1 50 50 stale",
        start: "_x2 7 8 8 stale",
        bills: [51, 0],
    },
    Case {
        name: "comes-back",
        held: "_x2 5 stale _x2 9 stale _x4 9 stale _x2 2 stale",
        start: "_x2 7 stale _x2 8 stale _x4 9 stale _x2 10 stale",
        bills: [14, 11],
    },
    Case {
        name: "missed-scrapes",
        held: "0+60x7 stale _x7 960+60x9",
        start: "7x7 stale _x7 7x9",
        bills: [420, 780],
    },
    Case { name: "no-owner", held: "_x12 3 3 stale", start: "_x12 7 7 stale", bills: [0, 3] },
];

#[test]
#[ignore = "needs Prometheus"]
fn the_query_bills_every_second_once_and_increase_does_not() -> Result<()> {
    let mut series = Vec::new();
    for Case { name, held, start, .. } in &CASES {
        let labels = format!(r#"job="warpwatch",instance="a",namespace="n",unit="{name}""#);
        let mut add = |metric: &str, more: &str, values: &str| {
            series.push(
                json!({ "series": format!("{metric}{{{labels},{more}}}"), "values": values }),
            );
        };
        for metric in [HELD, "gpu_workload_busy_seconds_total", "gpu_workload_energy_joules_total"]
        {
            add(metric, r#"uuid="GPU-a""#, held);
        }
        add("gpu_workload_usage_start_timestamp_seconds", r#"uuid="GPU-a""#, start);
        // The name and the account come late, which must not bill anything again.
        if *name != "no-owner" {
            add("gpu_workload_info", r#"user="1001""#, "1 1 stale");
            add("gpu_workload_info", &format!(r#"user="user1",account="{name}""#), "_x2 1x25");
        }
    }
    let mut checks = Vec::new();
    let mut expect = |query: String, minute: usize, sums: BTreeMap<String, u32>| {
        let billed = sums.into_iter().filter(|(_, sum)| *sum > 0);
        let samples: Vec<Value> =
            billed.map(|(labels, value)| json!({ "labels": labels, "value": value })).collect();
        let (expr, time) = (format!("({query}) != 0"), format!("{minute}m"));
        checks.push(json!({ "expr": expr, "eval_time": time, "exp_samples": samples }));
    };
    for (window, minute, parts) in [("10m", 10, 0..1), ("10m", 20, 1..2), ("20m", 20, 0..2)] {
        for by in ["account", "user", "namespace"] {
            let mut sums = BTreeMap::new();
            for case in &CASES {
                let labels = match (by, case.name) {
                    ("namespace", _) => r#"{namespace="n"}"#.to_owned(),
                    (_, "no-owner") => "{}".to_owned(),
                    ("user", _) => r#"{user="user1"}"#.to_owned(),
                    (_, name) => format!(r#"{{account="{name}"}}"#),
                };
                *sums.entry(labels).or_default() += case.bills[parts.clone()].iter().sum::<u32>();
            }
            for figure in ["held_seconds", "busy_seconds", "energy_joules"] {
                let query = documented_query(by, window)?.replace("held_seconds", figure);
                expect(query, minute, sums.clone());
            }
        }
    }
    let short_jobs = format!(r#"increase({HELD}{{unit=~"one-second.*"}}[20m])"#);
    expect(format!("count({short_jobs} == 0)"), 20, [("{}".to_owned(), 2)].into());

    let cases = json!({
        "rule_files": [sim::repository().join("deploy/prometheus/rules.yml")],
        "tests": [{ "interval": "1m", "input_series": series, "promql_expr_test": checks }],
    });
    let rig = Rig::new()?;
    run(promtool().args(["test", "rules"]).arg(rig.write("cases.yml", &cases.to_string())?))
        .map(drop)
}

#[test]
#[ignore = "needs root, Prometheus"]
fn a_real_job_of_one_second_is_billed_to_its_account_and_increase_misses_it() -> Result<()> {
    isolated(|rig| {
        let (cgroups, library) = (Cgroups::of_our_own(rig.path("cgroups"))?, rig.host_libcuda()?);
        let _gpus = rig.gpus(&ONE_GPU.replace("GPU-a", &sim::uuid(0)))?;
        let agent = rig.agent(FAST)?;

        let began = Instant::now();
        let mut command = std::process::Command::new(sim::caller());
        let job = Caller::spawn(command.env("SLURM_JOB_ACCOUNT", "physics"))?;
        let mut job = cgroups.put("slurm/uid_0/job_7/step_batch", job)?;
        job.open(&library)?;
        job.use_device(0)?;
        job.launch(1)?;
        std::thread::sleep(Duration::from_secs(1));
        job.finish()?;
        let lifetime = began.elapsed().as_secs_f64();
        let recorded = sim::eventually(|| {
            let listed: Value = serde_json::from_str(&run(&mut rig.client(&["jobs", "--json"]))?)?;
            let job = &listed["jobs"][0];
            ensure!(job["end_timestamp_seconds"].is_number(), "{listed}");
            job["held_gpu_seconds"].as_f64().context("no time")
        })?;
        // /proc gives a start in ticks of 10 ms.
        assert!((1.0..lifetime + 0.02).contains(&recorded), "{recorded} of {lifetime}");

        // As at the usual interval, the whole job has fallen between two scrapes.
        let prometheus = scraping(rig, &[agent.address])?;
        prometheus.await_answer(&documented_query("account", "30d")?, |answer| {
            let billed = answer.strip_prefix(r#"{account="physics"} => "#);
            billed
                .and_then(|sum| sum.parse::<f64>().ok())
                .is_some_and(|sum| (sum - recorded).abs() < 1e-3)
        })?;
        prometheus
            .await_answer(&format!("sum(increase({HELD}[30d]))"), |answer| answer == "{} => 0")
    })
}

//! Makes up the series that agents would serve for a job that stops, and runs the shipped rules on
//! them under promtool.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sim::Outside;

use crate::rig::run;

/// Each host is scraped once a minute, and its neighbour this many seconds later.
const STAGGER: u32 = 15;
const SCRAPE_INTERVAL: u32 = 60;
/// Times are seconds from the job's start.
pub const STOP: u32 = 190;
/// An alert has to fire within 4 minutes. This is the last evaluation before then.
const DEADLINE: u32 = 420;
const COLLECTIVES_PER_SECOND: u32 = 30;
/// The agent shows a count for this long after its process has exited.
const RETENTION: u32 = 90;

/// What a process does from [`STOP`] on.
#[derive(Clone, Copy, PartialEq)]
pub enum Activity {
    /// It is in `cuStreamSynchronize`, and its GPU is busy.
    Blocked,
    /// Its GPU is busy, and it is in no timed call. A side thread launches now and then.
    Polling,
    Idle,
    Launching,
    ReplayingGraphs,
    /// It does not stop at all.
    Training,
    /// It goes on issuing collectives, but by its other series it looks blocked.
    TrainingSlowly,
}

pub struct Membership {
    pub communicator: String,
    pub rank: usize,
    pub size: usize,
    /// The collectives that it issues beyond those of all ranks. `None` if it is not fully counted.
    pub lead: Option<u32>,
}

pub struct RankProcess {
    pub host: usize,
    /// Its workload's labels, as they are written in a selector.
    pub workload: String,
    pub memberships: Vec<Membership>,
    pub activity: Activity,
    pub has_utilization: bool,
    pub exits_at: Option<u32>,
}

pub struct Fleet {
    /// A process's pid is 100 more than its index.
    pub processes: Vec<RankProcess>,
    /// This host's agent stops answering at this time.
    pub silent_host: Option<(usize, u32)>,
    /// The last second for which there are series.
    pub end: u32,
}

impl Fleet {
    /// One Slurm job on `hosts`, whose ranks are all level in the communicator `world`, and blocked.
    pub fn new(hosts: usize, ranks_per_host: usize) -> Self {
        let size = hosts * ranks_per_host;
        let process = |rank| RankProcess {
            host: rank / ranks_per_host,
            workload: r#"slurm_job="77""#.to_owned(),
            memberships: vec![Membership {
                communicator: "world".into(),
                rank,
                size,
                lead: Some(3),
            }],
            activity: Activity::Blocked,
            has_utilization: true,
            exits_at: None,
        };
        Self { processes: (0..size).map(process).collect(), silent_host: None, end: 900 }
    }

    /// Leaves this rank three collectives behind in `world`.
    pub fn behind(mut self, rank: usize, activity: Activity) -> Self {
        self.processes[rank].memberships[0].lead = Some(0);
        self.with(rank, |process| process.activity = activity)
    }

    /// Adds a communicator of these processes, each with its lead.
    pub fn communicator(mut self, id: &str, members: &[(usize, Option<u32>)]) -> Self {
        for (rank, &(process, lead)) in members.iter().enumerate() {
            let membership =
                Membership { communicator: id.into(), rank, size: members.len(), lead };
            self.processes[process].memberships.push(membership);
        }
        self
    }

    pub fn with(mut self, rank: usize, change: impl FnOnce(&mut RankProcess)) -> Self {
        change(&mut self.processes[rank]);
        self
    }

    pub fn with_all(mut self, change: impl FnMut(&mut RankProcess)) -> Self {
        self.processes.iter_mut().for_each(change);
        self
    }

    /// Adds another fleet's processes, on hosts of their own.
    pub fn beside(mut self, other: Self) -> Self {
        let hosts = self.processes.iter().map(|process| process.host + 1).max().unwrap();
        self.processes.extend(other.with_all(|process| process.host += hosts).processes);
        self
    }

    fn series(&self) -> Vec<Value> {
        let mut series = BTreeMap::new();
        for (index, process) in self.processes.iter().enumerate() {
            let host = process.host;
            let mut add = |name: &str, labels: &str, value: &dyn Fn(u32) -> Option<u32>| {
                let name = format!("{name}{{instance=\"node-{host}:9477\",{labels}}}");
                series.entry(name).or_insert_with(|| self.scrapes(host, value));
            };
            add("gpu_up", &format!("hostname=\"node-{host}\""), &|_| Some(1));
            let labels = format!("pid=\"{}\",comm=\"python3\",{}", 100 + index, process.workload);
            let exit = process.exits_at.unwrap_or(self.end + 1);
            let gauge = |time, value| (time < exit).then_some(value);
            let counter = |time, value| (time < exit + RETENTION).then_some(value);
            let stopped_for = |time: u32| time.min(exit).saturating_sub(STOP);
            let is = |activity| u32::from(process.activity == activity);

            add("gpu_process_blocked_seconds", &labels, &|time| {
                gauge(
                    time,
                    (is(Activity::Blocked) + is(Activity::TrainingSlowly)) * stopped_for(time),
                )
            });
            if process.has_utilization {
                add("gpu_process_utilization_ratio", &labels, &|time| {
                    gauge(time, u32::from(time < STOP || process.activity != Activity::Idle))
                });
            }
            add("gpu_process_kernel_launches_total", &labels, &|time| {
                let later = 500 * (is(Activity::Launching) + is(Activity::Training));
                let ticks = is(Activity::Polling) * stopped_for(time) / 2;
                counter(time, 500 * time.min(STOP) + later * stopped_for(time) + ticks)
            });
            if process.activity == Activity::ReplayingGraphs {
                add("gpu_process_graph_launches_total", &labels, &|time| counter(time, time / 10));
            }
            for &Membership { ref communicator, rank, size, lead } in &process.memberships {
                let id = format!("communicator=\"{communicator}\"");
                let labels = format!("{labels},{id},rank=\"{rank}\"");
                add("gpu_process_rank_info", &labels, &|time| gauge(time, 1));
                add("gpu_communicator_ranks", &id, &|time| counter(time, size as u32));
                let Some(lead) = lead else { continue };
                add("gpu_process_collectives_total", &labels, &|time| {
                    let goes_on = is(Activity::Training) + is(Activity::TrainingSlowly);
                    let seconds = time.min(STOP) + goes_on * stopped_for(time);
                    counter(time, COLLECTIVES_PER_SECOND * seconds + lead)
                });
            }
        }
        series.into_iter().map(|(name, values)| json!({"series": name, "values": values})).collect()
    }

    /// One series' values in promtool's notation.
    fn scrapes(&self, host: usize, value: &dyn Fn(u32) -> Option<u32>) -> String {
        let sample = |time| match (value(time), self.silent_host) {
            _ if time % SCRAPE_INTERVAL != host as u32 * STAGGER % SCRAPE_INTERVAL => "_".into(),
            (_, Some((silent, since))) if silent == host && time >= since => "stale".into(),
            (Some(value), _) => value.to_string(),
            (None, _) => "stale".to_owned(),
        };
        (0..=self.end).step_by(STAGGER as usize).map(sample).collect::<Vec<_>>().join(" ")
    }

    /// Fails unless these alerts fire by the deadline, and no other ever does. Each is its name, the
    /// number of its host, and its rank if it has one.
    pub fn expect(&self, alerts: &[(&str, usize, Option<usize>)]) -> Result<()> {
        let samples = alerts.iter().map(|(name, host, rank)| {
            let rank = rank.map(|rank| format!(",rank=\"{rank}\"")).unwrap_or_default();
            let labels = format!("{{alertname={name:?},hostname=\"node-{host}\"{rank}}}");
            json!({ "labels": labels, "value": 1 })
        });
        let samples: Vec<_> = samples.collect();
        let firing = r#"ALERTS{alertstate="firing"}"#;
        let checks =
            [(firing.to_owned(), DEADLINE), (format!("last_over_time({firing}[1h])"), self.end)];
        let checks = checks.map(|(alerts, time)| {
            let query = format!("count by (alertname, hostname, rank) ({alerts})");
            json!({ "expr": query, "eval_time": format!("{time}s"), "exp_samples": samples })
        });
        self.test("promql_expr_test", json!(checks))
    }

    /// Fails unless exactly this one alert of its name fires at the deadline.
    pub fn expect_in_full(&self, name: &str, labels: Value, annotations: Value) -> Result<()> {
        let alerts = json!([{ "exp_labels": labels, "exp_annotations": annotations }]);
        let time = format!("{DEADLINE}s");
        self.test(
            "alert_rule_test",
            json!([{ "alertname": name, "eval_time": time, "exp_alerts": alerts }]),
        )
    }

    fn test(&self, kind: &str, checks: Value) -> Result<()> {
        let rules = sim::repository().join("deploy/prometheus/rules.yml");
        let interval = format!("{STAGGER}s");
        let test = json!({ "interval": interval, "input_series": self.series(), kind: checks });
        let file = json!({ "rule_files": [rules], "evaluation_interval": "1m", "tests": [test] });
        let saved = tempfile::NamedTempFile::new()?;
        std::fs::write(&saved, file.to_string())?;
        let mut promtool = Command::new(Outside::Prometheus.path().join("promtool"));
        run(promtool.args(["test", "rules"]).arg(saved.path())).map(drop)
    }
}

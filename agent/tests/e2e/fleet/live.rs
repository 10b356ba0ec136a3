//! The rules and the dashboard's row on a real Prometheus, which scrapes three agents that each
//! have a network namespace and two ranks of one job.

use std::process::Command;

use anyhow::Result;
use serde_json::{Value, json};
use sim::{Agent, Caller, Gpus, NCCL_FOLDER_VARIABLE, Outside, Process, Prometheus};

use crate::rig::{FAST, Rig, isolated_with_network, read_json, run, wrapped};

const RANKS_PER_NODE: usize = 2;
/// The rules' times, each with a shorter one for scrapes that are a second apart.
const SHORTER_TIMES: [(&str, &str); 4] = [
    ("offset 1m", "offset 3s"),
    ("offset 2m", "offset 6s"),
    ("for: 1m", "for: 2s"),
    ("blocked_seconds > 30", "blocked_seconds > 2"),
];

struct Node {
    ranks: Vec<Process>,
    agent: Agent,
    /// This process keeps the network namespace.
    _holder: Caller,
    _rig: Rig,
}

fn ip(wrapper: &[&str], words: &str) -> Result<()> {
    run(&mut wrapped(wrapper, Command::new("ip").args(words.split(' ')))).map(drop)
}

impl Node {
    fn start(number: usize, shared: &Rig) -> Result<Self> {
        let holder = Caller::spawn(Command::new("unshare").arg("--net").arg(sim::caller()))?;
        let pid = holder.pid().to_string();
        let (outside, inside) = (["env"], ["nsenter", "--net", "--target", &pid]);
        ip(&outside, &format!("link add node{number} type veth peer name eth0 netns {pid}"))?;
        ip(&outside, &format!("address add 10.0.{number}.1/24 dev node{number}"))?;
        ip(&outside, &format!("link set node{number} up"))?;
        ip(&inside, &format!("address add 10.0.{number}.2/24 dev eth0"))?;
        ip(&inside, "link set eth0 up")?;

        // Each node has its own copies of the libraries, so its agent sees only its own ranks.
        let rig = Rig::new()?;
        let gpu = |index| format!("gpu uuid={} live=1 utilization=0\n", sim::uuid(index));
        let gpus = rig.gpus(&(gpu(0) + &gpu(1)))?;
        let driver = rig.libcuda("libcuda.so.1")?;
        let nccl = rig.install(&sim::libnccl(), "libnccl.so.2")?;
        let mut command = rig.command(FAST);
        command.arg("--libcuda").arg(driver).arg("--libnccl").arg(&nccl);
        command.arg(format!("--listen=10.0.{number}.2:9477"));
        let agent =
            rig.start(&mut wrapped(&inside, command.arg(format!("--hostname=node-{number}"))))?;

        let start_rank = |device: usize| {
            let mut rank = Command::new("python3");
            rank.arg(sim::training_script()).arg(&nccl).args(["--stall-rank=3", "--stall-step=60"]);
            rank.env("RANK", (number * RANKS_PER_NODE + device).to_string());
            rank.env("LOCAL_RANK", device.to_string()).env("WORLD_SIZE", "6");
            rank.env(Gpus::VARIABLE, gpus.folder()).env(NCCL_FOLDER_VARIABLE, shared.path(""));
            Process::spawn(&mut wrapped(&inside, &rank))
        };
        let ranks = (0..RANKS_PER_NODE).map(start_rank).collect::<Result<_>>()?;
        Ok(Self { ranks, agent, _holder: holder, _rig: rig })
    }
}

fn start_prometheus(rig: &Rig, nodes: &[Node]) -> Result<Prometheus> {
    let mut rules = std::fs::read_to_string(sim::repository().join("deploy/prometheus/rules.yml"))?;
    for (shipped, shorter) in SHORTER_TIMES {
        assert!(rules.contains(shipped), "{shipped}");
        rules = rules.replace(shipped, shorter);
    }
    rig.write("rules.yml", &rules)?;
    let targets: Vec<_> = nodes.iter().map(|node| node.agent.address).collect();
    let config = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": ["rules.yml"],
        "scrape_configs": [{ "job_name": "warpwatch", "static_configs": [{ "targets": targets }] }],
    });
    Prometheus::start(&Outside::Prometheus.path(), &rig.path(""), &config.to_string())
}

/// The queries of the dashboard's last row, with nothing selected.
fn dashboard_queries() -> Result<Vec<String>> {
    let dashboard = read_json(&sim::repository().join("deploy/grafana/dashboard.json"))?;
    let mut rows = dashboard["panels"].as_array().unwrap().split(|panel| panel["type"] == "row");
    let query = |panel: &Value| {
        let query = panel["targets"][0]["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
        query.replace("$namespace", ".*").replace("$slurm_job", ".*")
    };
    Ok(rows.next_back().unwrap().iter().map(query).collect())
}

#[test]
#[ignore = "needs root, Prometheus, Python, iproute2"]
fn prometheus_names_a_rank_among_three_hosts_as_it_stalls_and_then_exits() -> Result<()> {
    isolated_with_network(|rig| {
        let mut nodes =
            (0..3).map(|number| Node::start(number, rig)).collect::<Result<Vec<_>>>()?;
        let prometheus = start_prometheus(rig, &nodes)?;
        let await_ever_fired = |expected: &[&str]| {
            let query = r#"count by (alertname, hostname, rank)
                (last_over_time(ALERTS{alertname=~"GpuRank.*", alertstate="firing"}[1h]))"#;
            prometheus.await_answer(query, |answer| answer == expected.join("\n"))
        };
        let waited_for = r#"{alertname="GpuRankWaitedFor", hostname="node-1", rank="3"} => 1"#;
        await_ever_fired(&[waited_for])?;

        let [named, uncounted, rate] = <[String; 3]>::try_from(dashboard_queries()?).unwrap();
        let pid = format!("pid=\"{}\"", nodes[1].ranks[1].pid());
        prometheus
            .await_answer(&named, |answer| answer.contains(&pid) && answer.ends_with("=> 3"))?;
        prometheus.await_answer(&uncounted, |answer| answer.ends_with("=> 0"))?;
        prometheus
            .await_answer(&rate, |answer| answer.contains("=>") && !answer.ends_with("=> 0"))?;

        nodes[1].ranks.pop();
        let exited = r#"{alertname="GpuRankExited", hostname="node-1", rank="3"} => 1"#;
        await_ever_fired(&[exited, waited_for])?;

        nodes[2].agent.process.0.kill()?;
        let unseen = r#"{alertname="GpuRanksUnseen", hostname="node-2"} => 1"#;
        await_ever_fired(&[exited, waited_for, unseen])?;
        prometheus.await_answer(&uncounted, |answer| answer.ends_with("=> 2"))
    })
}

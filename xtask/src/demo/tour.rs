//! The demo without a scenario: a node with several kinds of job, and a table of their figures.

use std::io::{Read as _, Write as _};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use sim::Page;

use super::node::Node;
use super::scenario;

/// Each job's name in the table, and the labels that select its processes.
pub const JOBS: [(&str, &str); 4] = [
    ("job 4711", "slurm_job=4711"),
    ("job 4712", "slurm_job=4712"),
    ("serving/chat-0", "pod=chat-0"),
    ("speech/notebook", "pod=notebook"),
];
pub const REFRESH: Duration = Duration::from_secs(3);

/// Starts the agent and the tour's jobs, which run until the result is dropped.
pub fn start(program: &Path, folder: &Path, listen: &str) -> Result<Node> {
    let mut node = Node::start(program, folder, listen, "")?;
    report_kernels(&node)?;
    scenario::start_hanging_job(&mut node)?;
    scenario::start_other_jobs(&mut node)?;
    Ok(node)
}

/// Sends kernel records to the agent, as a training job's profiler would. The simulator takes 100
/// ns for each block.
fn report_kernels(node: &Node) -> Result<()> {
    let record = |(name, blocks): (&str, u64)| {
        let (device, duration) = (sim::uuid(4), blocks * 100);
        json!({ "type": "kernel", "name": name, "device": device, "duration_ns": duration })
    };
    let kernels = [("sim::gemm", 22_000), ("sim::elementwise", 2_000)];
    let body = kernels.map(|kernel| record(kernel).to_string()).join("\n");
    let mut socket = UnixStream::connect(node.path("run/records.sock"))?;
    write!(socket, "POST /v1/records HTTP/1.0\r\ncontent-length: {}\r\n\r\n{body}", body.len())?;
    let mut answer = String::new();
    socket.read_to_string(&mut answer)?;
    ensure!(answer.contains(" 200 "), "the agent refused the records: {answer}");
    Ok(())
}

pub struct Tour {
    pub is_hang_explained: bool,
    last_page: Page,
    scraped_at: Instant,
}

impl Tour {
    pub fn begin(node: &Node, program: &Path) -> Result<Self> {
        println!(
            "Look at  http://{address}/\n\
             or run   curl -s {address}/metrics | grep ^gpu_process\n\
             or       {program} top --address {address}\n\
             or       sudo {program} why --runtime-dir {sockets} --job 4711\n\
             or       sudo {program} profile --runtime-dir {sockets} --job 4712 --duration 2s\n\n\
             The notebook leaks memory. One of job 4711's four ranks is about to stall, and\n\
             `warpwatch why` will say where. Ctrl-C ends the demo.",
            address = node.agent.address,
            program = program.display(),
            sockets = node.path("run").display(),
        );
        let last_page = node.agent.scrape()?;
        Ok(Self { is_hang_explained: false, last_page, scraped_at: Instant::now() })
    }

    /// Prints the jobs' figures since the last call, and once what `why` says of the hang.
    pub fn refresh(&mut self, node: &Node) -> Result<()> {
        if !self.is_hang_explained {
            let text = node.output_of("why --job 4711")?;
            self.is_hang_explained = text.contains("The others wait for");
            if self.is_hang_explained {
                print!("\n`warpwatch why --job 4711` says:\n\n{text}");
            }
        }
        let page = node.agent.scrape()?;
        print_jobs(&self.last_page, &page, self.scraped_at.elapsed());
        (self.last_page, self.scraped_at) = (page, Instant::now());
        Ok(())
    }
}

fn print_jobs(before: &Page, now: &Page, elapsed: Duration) {
    println!("\nSIMULATED JOB    LAUNCHES/s  GRAPHS/s  COPIED MB/s  ALLOCATED MiB  BLOCKED s");
    for (name, labels) in JOBS {
        let sum = |page: &Page, metric: &str| page.sum(&format!("gpu_process_{metric} {labels}"));
        let rate = |metric| {
            Some((sum(now, metric)? - sum(before, metric).unwrap_or(0.0)) / elapsed.as_secs_f64())
        };
        let cell = |value: Option<f64>, scale: f64| {
            value.map_or("-".to_owned(), |value| format!("{:.0}", value / scale))
        };
        println!(
            "{name:<16} {:>10} {:>9} {:>12} {:>14} {:>10}",
            cell(rate("kernel_launches_total"), 1.0),
            cell(rate("graph_launches_total"), 1.0),
            cell(rate("memcpy_bytes_total"), 1e6),
            cell(sum(now, "allocated_bytes"), f64::from(1 << 20)),
            cell(sum(now, "blocked_seconds"), 1.0),
        );
    }
}

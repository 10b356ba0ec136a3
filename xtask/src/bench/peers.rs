//! How long `warpwatch why` takes to ask 512 agents and explain their 4,096 ranks, with and without
//! one more that never answers. The peers are stand-ins that serve prepared reports.

use std::io::{BufRead as _, BufReader, Write as _};
use std::net::{SocketAddr, TcpListener};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use super::figure::Figure;
use super::fixture::Bench;

const HOSTS: u32 = 512;
const RANKS_PER_HOST: u32 = 8;
const RANKS: u32 = HOSTS * RANKS_PER_HOST;
const STALLED_RANK: u32 = 137;
/// An agent takes at most this long for its stacks, and all the peers take that time at once.
const STACK_TIME: Duration = Duration::from_secs(3);
const LIMIT_SECONDS: f64 = 10.0;

pub fn run(bench: &Bench) -> Result<Vec<Figure>> {
    let peers =
        (0..HOSTS).map(|host| serve(report(host).to_string())).collect::<Result<Vec<_>>>()?;
    let never_answers = TcpListener::bind("127.0.0.1:0")?;
    let with_one_hung = [&peers[..], &[never_answers.local_addr()?]].concat();
    Ok(vec![
        Figure::new(
            format!("why, {HOSTS} peers that each take 3 s: s"),
            time(bench, &peers)?,
            LIMIT_SECONDS,
        ),
        Figure::new(
            "why, those and one that hangs: s",
            time(bench, &with_one_hung)?,
            LIMIT_SECONDS,
        ),
    ])
}

fn time(bench: &Bench, peers: &[SocketAddr]) -> Result<f64> {
    let mut command = Command::new(bench.agent);
    command.arg("why").env("WARPWATCH_RUNTIME_DIR", bench.folder.path().join("no-agent"));
    let began = Instant::now();
    let output = command.args(peers.iter().map(|peer| format!("--peer={peer}"))).output()?;
    let seconds = began.elapsed().as_secs_f64();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    let whole =
        format!("{RANKS} processes on {HOSTS} hosts\nThe others wait for rank {STALLED_RANK} on");
    ensure!(text.contains(&whole), "the answer is wrong or not whole:\n{text}");
    Ok(seconds)
}

/// The server answers once for each of the two runs.
fn serve(body: String) -> Result<SocketAddr> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    std::thread::spawn(move || {
        for stream in listener.incoming().take(2).flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            std::thread::sleep(STACK_TIME);
            // A failure shows in the command's answer.
            let _ =
                write!(&stream, "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        }
    });
    Ok(address)
}

fn report(host: u32) -> Value {
    let ranks = host * RANKS_PER_HOST..(host + 1) * RANKS_PER_HOST;
    json!({
        "version": 1, "hostname": format!("node-{host}"), "timestamp_seconds": 1000.0,
        "agent_start_timestamp_seconds": 1.0,
        "findings": [], "unknowns": [], "processes": ranks.map(process).collect::<Vec<_>>(),
    })
}

/// A rank in three communicators, with a stack as deep as PyTorch's.
fn process(rank: u32) -> Value {
    let is_stalled = rank == STALLED_RANK;
    let communicator = |id: String, rank: u32, size: u32, issued: u64| {
        let call = |sequence| {
            json!({ "sequence": sequence, "function": "ncclAllReduce", "count": 6_553_600,
                    "data_type": 7, "peer": null, "timestamp_seconds": 969.123_456 })
        };
        json!({
            "identity": { "id": id, "rank": rank, "size": size }, "is_fully_counted": true,
            "collectives": issued, "recent_collectives": (issued - 15..=issued).map(call).collect::<Vec<_>>(),
        })
    };
    let (host, local) = (rank / RANKS_PER_HOST, rank % RANKS_PER_HOST);
    let file = "/opt/venv/lib/python3.12/site-packages/torch/nn/modules/module.py";
    let python = vec![
        json!({ "function": "_call_impl", "file": file, "line": 1750 + u32::from(is_stalled) });
        30
    ];
    let native = vec![
        json!({ "function": "_PyEval_EvalFrameDefault", "module": "libpython3.12.so.1.0" });
        32
    ];
    json!({
        "pid": 1000 + local, "comm": "python3", "labels": { "slurm_job": "77" }, "silent_seconds": 30.0,
        "activity": if is_stalled { "off_gpu" } else { "waiting_for_gpu" },
        "communicators": [
            communicator("world".into(), rank, RANKS, if is_stalled { 997 } else { 1000 }),
            communicator(format!("tensor-{host}"), local, RANKS_PER_HOST, 5000),
            communicator(format!("data-{local}"), host, HOSTS, 3000),
        ],
        "stack": { "pid": 1000 + local, "threads": [{ "python": python, "native": native }] },
    })
}

//! Slow, stalled, oversized and many HTTP clients, on a page of some megabytes.

use std::io::{Read as _, Write as _};
use std::net::TcpStream;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use sim::{Agent, PATIENCE};

use super::host::{Host, LAUNCHES};

const PROCESSES: u32 = 700;
const MAX_GROWTH: u64 = 48 << 20;

fn send(agent: &Agent, request: &str) -> Result<TcpStream> {
    let mut stream = TcpStream::connect(agent.address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 4096)?;
    // The agent may hang up before it has read it all.
    let _ = stream.write_all(request.as_bytes());
    Ok(stream)
}

fn scrape(agent: &Agent) -> Result<()> {
    agent.scrape()?.expect(LAUNCHES, f64::from(PROCESSES))
}

pub fn run(host: &Host) -> Result<String> {
    let agent = host.agent("log", &["--process-retention", "1h"])?;
    // Each error code is a series, so few processes make a large page.
    for _ in 0..PROCESSES {
        let mut caller = host.caller()?;
        caller.launch(1)?;
        (0..32).try_for_each(|code| caller.call_failing(5000 + code, "cuCtxSynchronize"))?;
    }
    let page_bytes = agent.await_sum(LAUNCHES, f64::from(PROCESSES))?.text.len();
    let memory = agent.process.anonymous_bytes()?;

    let mut answer = [0; 12];
    send(&agent, &format!("GET /metrics HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(1 << 20)))?
        .read_exact(&mut answer)?;
    ensure!(answer.ends_with(b"431"), "an oversized request got {}", answer.escape_ascii());

    let scrapers = std::thread::scope(|threads| {
        let scrapers: Vec<_> = (0..100).map(|_| threads.spawn(|| agent.text("/metrics"))).collect();
        scrapers
            .into_iter()
            .map(|scraper| scraper.join().map_err(|_| anyhow!("a panic"))?)
            .collect::<Result<Vec<_>>>()
    })?;
    ensure!(scrapers.iter().all(|page| page.len() > page_bytes * 9 / 10), "a page was cut short");

    // Each client waits for its first byte before the next connects, so that the agent renders a
    // separate page for each.
    let stall = |_| {
        let mut stream = send(&agent, &"GET /metrics HTTP/1.1\r\n\r\n".repeat(8))?;
        stream.read_exact(&mut [0])?;
        Ok(stream)
    };
    let _stalled = (0..40).map(stall).collect::<Result<Vec<_>>>()?;
    scrape(&agent)?;
    let growth = agent.process.anonymous_bytes()?.saturating_sub(memory);
    ensure!(growth < MAX_GROWTH, "stalled readers hold {growth} bytes");

    let slow = (0..300).map(|_| send(&agent, "GET /met")).collect::<Result<Vec<_>>>()?;
    let began = Instant::now();
    agent.text("/healthz")?;
    let waited = began.elapsed();
    scrape(&agent)?;
    for mut stream in slow {
        let outcome = stream.read_to_end(&mut Vec::new()).map_err(|error| error.kind());
        ensure!(outcome != Err(std::io::ErrorKind::WouldBlock), "a slow request is never ended");
    }
    Ok(format!(
        "100 scrapers got {} KiB each; 40 stalled readers held {} MiB; behind 300 slow requests, an answer took {waited:.1?}",
        page_bytes >> 10,
        growth >> 20
    ))
}

//! `warpwatch import`: sends a saved PyTorch trace to the agent as records, and analyses it.

use std::fs::File;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result, bail, ensure};
use hyper::{Method, StatusCode};
use serde::Serialize;
use warpwatch_analysis::profile::Imported;
use warpwatch_model::control::{RECORDS_ROUTE, RECORDS_SOCKET, RecordsReceipt};

use crate::child;
use crate::client::{AgentClient, AgentFlags, SLOW_TIMEOUT};
use crate::profile_files::{ProfileFiles, write_and_print};
use crate::progress::{self, say};
use crate::signals::{CaughtSignals, STOP_SIGNALS};

const BATCH_BYTES: usize = 1 << 20;
/// A batch is sent at most this often, a second apart, while the agent limits the rate.
const MAX_TRIES: u32 = 30;

#[derive(clap::Args)]
pub struct ImportFlags {
    /// Read the trace that torch.profiler saved in this .json or .json.gz file
    file: PathBuf,

    /// Say that the trace ran on the GPU with this UUID [default: unknown]
    ///
    /// If the trace has several GPUs, repeat the option for its devices 0, 1 and so on. `nvidia-smi
    /// -L` lists the UUIDs.
    #[arg(long, value_name = "UUID", value_parser = parse_uuid)]
    device: Vec<String>,

    /// Add the records to the open trace or profile that has this correlation id
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Only print the analysis, which needs no agent
    #[arg(long)]
    no_send: bool,

    /// Also write the trace to this file as a profile's timeline, with the analysis beside it
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the analysis as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: AgentFlags,
}

#[derive(Serialize)]
struct CorrelatedRecord<'a, R> {
    #[serde(flatten)]
    record: R,
    correlation_id: Option<&'a str>,
}

fn parse_uuid(text: &str) -> Result<String, &'static str> {
    let is_uuid = text.starts_with("GPU-") || text.starts_with("MIG-");
    is_uuid.then(|| text.to_owned()).ok_or("expected a UUID, as `nvidia-smi -L` gives it")
}

pub fn run(options: &ImportFlags) -> Result<()> {
    let name = options.file.display();
    let file = File::open(&options.file).with_context(|| format!("cannot read {name}"))?;
    let is_input =
        |output: &PathBuf| output.canonicalize().ok() == options.file.canonicalize().ok();
    ensure!(!options.output.as_ref().is_some_and(is_input), "--output would replace {name}");
    let agent = (!options.no_send)
        .then(|| options.agent.socket(RECORDS_SOCKET).map(AgentClient::Socket))
        .transpose()?;
    if let Some(agent) = &agent {
        // An empty batch shows that the agent is there, before the slow reading of the file.
        send_batch(agent, &[]).context("to analyse the file without an agent, add --no-send")?;
    }
    let bar = progress::bar(
        file.metadata().ok().map(|metadata| metadata.len()).filter(|length| *length > 0),
    );
    let imported = Imported::read(bar.with_message("reading").wrap_read(file), &options.device);
    let imported = imported.with_context(|| format!("cannot import {name}"))?;
    let files = options.output.as_deref().map(ProfileFiles::create).transpose()?;

    let correlation_id = options.correlation_id.clone().or_else(child::inherited_correlation_id);
    let sent = agent.map_or(Ok(()), |agent| send_all(&agent, &imported, correlation_id.as_deref()));
    write_and_print(imported.capture, files, options.json).and(sent)
}

fn send_all(agent: &AgentClient, imported: &Imported, correlation_id: Option<&str>) -> Result<()> {
    let signals = CaughtSignals::catch(&STOP_SIGNALS)?;
    let bar = progress::bar(None).with_message("sending");
    let mut records = imported.records().peekable();
    let mut sent = 0;
    while records.peek().is_some() && signals.take().is_none() {
        let mut lines = Vec::new();
        let mut bytes = 0;
        while let Some(record) = records.next_if(|_| bytes < BATCH_BYTES) {
            let line = serde_json::to_string(&CorrelatedRecord { record, correlation_id })?;
            bytes += line.len();
            lines.push(line);
        }
        send_batch(agent, &lines).with_context(|| format!("stopped after {sent} records"))?;
        sent += lines.len();
        bar.tick();
    }
    drop(bar);
    ensure!(records.peek().is_none(), "interrupted after {sent} records");
    say(format_args!("sent {sent} records"));
    Ok(())
}

/// If the agent says that the sender is over its rate, this waits and sends the remaining lines.
fn send_batch(agent: &AgentClient, mut lines: &[String]) -> Result<()> {
    for _ in 0..MAX_TRIES {
        let reply = agent.exchange(
            Method::POST,
            RECORDS_ROUTE,
            lines.join("\n").into_bytes(),
            SLOW_TIMEOUT,
        )?;
        let receipt: RecordsReceipt = serde_json::from_slice(&reply.body)?;
        match (reply.status, receipt.errors.into_iter().next()) {
            (_, Some(refusal)) => bail!("the agent refused a record: {}", refusal.error),
            (StatusCode::OK, _) => return Ok(()),
            (StatusCode::TOO_MANY_REQUESTS, _) => {
                lines = lines.get(receipt.accepted as usize..).unwrap_or_default()
            }
            _ => bail!("{}", receipt.error.unwrap_or_default()),
        }
        std::thread::sleep(Duration::from_secs(1));
    }
    bail!("the agent keeps saying that this sender is over its rate limit")
}

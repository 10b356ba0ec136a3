//! `warpwatch trace`: one operation's GPU work, as spans of a distributed trace.

use std::ffi::OsString;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use warpwatch_analysis::profile::Table;
use warpwatch_analysis::trace::{Trace, ids};
use warpwatch_export::otlp;
use warpwatch_model::capture::{Selector, TraceStatus};
use warpwatch_model::control::{FinishRequest, RecordingOpened, TraceRequest};

use crate::child::{self, CORRELATION_VARIABLE, Child, Interrupts};
use crate::client::{Agent, Connection};
use crate::flag_values;
use crate::output::Output;
use crate::profile::announce;
use crate::progress::say;
use crate::selector::SelectorFlags;

const TRACEPARENT: &str = "TRACEPARENT";
/// A trace around a command also ends when the command that started it has gone.
const RUN_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Subcommand)]
pub enum TraceCommand {
    /// Open a trace of the selected processes, or of all, and print its id
    Start {
        #[command(flatten)]
        about: About,

        #[command(flatten)]
        select: SelectorFlags,

        /// A trace that is not finished after this long expires
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = flag_values::interval)]
        timeout: Duration,

        /// Print its ids and its traceparent as JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        agent: Connection,
    },
    /// Close a trace, export it and print its analysis
    Finish {
        /// What start printed, or the correlation id
        id: String,

        /// How the operation ended
        #[arg(long, value_parser = flag_values::one_of(TraceStatus::CHOICES), default_value = "ok")]
        status: TraceStatus,

        #[command(flatten)]
        delivery: Delivery,
    },
    /// Trace a command and its descendants
    Run {
        #[command(flatten)]
        about: About,

        #[command(flatten)]
        delivery: Delivery,

        /// It gets TRACEPARENT, and its exit status decides the trace's status
        #[arg(last = true, required = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// Show the open traces
    List {
        /// Print them as JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        agent: Connection,
    },
}

#[derive(clap::Args)]
pub struct About {
    /// The operation's name
    name: String,

    /// Hosts that are given the same one share a trace id, unless TRACEPARENT gives that [default:
    /// a new one]
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// An attribute of the operation's span; repeatable
    #[arg(long, value_name = "K=V", value_parser = tag)]
    tag: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct Delivery {
    /// Also write the trace to this file, as JSON
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the trace and its analysis as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: Connection,
}

fn tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl About {
    fn start(&self, agent: &Agent, select: Selector, timeout: Duration) -> Result<RecordingOpened> {
        let mut traceparent = std::env::var(TRACEPARENT).ok().filter(|header| !header.is_empty());
        if traceparent.take_if(|header| ids::parse_traceparent(header).is_none()).is_some() {
            say(format_args!(
                "warning: {TRACEPARENT} is not in W3C's form, so this is a new trace"
            ));
        }
        let has_command = select.caller;
        let order = TraceRequest {
            name: self.name.clone(),
            select,
            correlation_id: self.correlation_id.clone().or_else(child::inherited_correlation_id),
            traceparent,
            tags: self.tag.iter().cloned().collect(),
            timeout_seconds: Some(timeout.as_secs_f64()),
        };
        let opened: RecordingOpened = agent.call("/v1/traces", &order)?;
        announce(
            &opened,
            has_command,
            &format!("tracing as {}", opened.trace_id.as_deref().unwrap_or_default()),
        );
        Ok(opened)
    }
}

/// All that can be checked before a trace is closed, since that cannot be undone.
struct Finisher {
    agent: Agent,
    file: Option<Output>,
    sender: Option<otlp::Sender>,
    json: bool,
}

impl Finisher {
    fn new(delivery: &Delivery) -> Result<Self> {
        Ok(Self {
            agent: delivery.agent.control()?,
            file: delivery.output.as_deref().map(Output::create).transpose()?,
            sender: otlp::Settings::from_environment(otlp::TRACES)?
                .map(otlp::Sender::new)
                .transpose()?,
            json: delivery.json,
        })
    }

    fn finish(mut self, id: &str, status: TraceStatus) -> Result<()> {
        let path = format!("/v1/traces/{}/finish", utf8_percent_encode(id, NON_ALPHANUMERIC));
        let mut trace: Trace = self
            .agent
            .call(&path, &FinishRequest { status, skip_export: self.sender.is_some() })?;
        if let Some(sender) = &mut self.sender {
            otlp::send_trace(sender, &mut trace);
        }
        let json = serde_json::to_string_pretty(&trace)? + "\n";
        let written = self
            .file
            .map_or(Ok(()), |file| file.write(|file| Ok(file.write_all(json.as_bytes())?)));
        let shown =
            std::io::stdout().write_all(if self.json { json } else { trace.text() }.as_bytes());
        written.and(trace.export_error.map_or(Ok(()), |error| Err(anyhow!(error))))?;
        Ok(shown?)
    }
}

/// Returns the exit status of a command that it ran, or 0.
pub fn run(command: &TraceCommand) -> Result<u8> {
    match command {
        TraceCommand::Start { about, select, timeout, json, agent } => {
            let opened = about.start(&agent.control()?, select.selector(), *timeout)?;
            writeln!(
                std::io::stdout(),
                "{}",
                if *json { serde_json::to_string_pretty(&opened)? } else { opened.id }
            )?;
        }
        TraceCommand::Finish { id, status, delivery } => {
            Finisher::new(delivery)?.finish(id, *status)?
        }
        TraceCommand::Run { about, delivery, command } => {
            return trace_command(about, delivery, command);
        }
        TraceCommand::List { json, agent } => {
            let traces: Vec<serde_json::Value> =
                serde_json::from_slice(&agent.control()?.get("/v1/traces")?)?;
            let row = |trace: &serde_json::Value| {
                ["id", "correlation_id", "name"]
                    .map(|key| trace[key].as_str().unwrap_or_default().to_owned())
            };
            let table = Table::new(
                "Open traces",
                ["<id", "<correlation id", "<name"],
                traces.iter().map(row),
            );
            writeln!(
                std::io::stdout(),
                "{}",
                if *json {
                    serde_json::to_string_pretty(&traces)?
                } else {
                    table.text().trim().to_owned()
                }
            )?;
        }
    }
    Ok(0)
}

fn trace_command(about: &About, delivery: &Delivery, words: &[OsString]) -> Result<u8> {
    let (finisher, interrupts) = (Finisher::new(delivery)?, Interrupts::catch_for_a_child()?);
    let opened = about.start(
        &finisher.agent,
        Selector { caller: true, ..Selector::default() },
        RUN_TIMEOUT,
    )?;
    let variables = [
        (TRACEPARENT, opened.traceparent.as_deref().unwrap_or_default()),
        (CORRELATION_VARIABLE, &opened.correlation_id),
    ];
    let ended = Child::spawn(words, &variables, delivery.json)
        .and_then(|mut child| Ok((child.wait(&interrupts)?, child.was_interrupted)));
    let status = match &ended {
        Ok((_, true)) => TraceStatus::Cancelled,
        Ok((status, _)) if status.success() => TraceStatus::Ok,
        _ => TraceStatus::Error,
    };
    // A job that did its work has not failed because its trace could not be delivered.
    if let Err(error) = finisher.finish(&opened.id, status) {
        say(format_args!("warpwatch: {error:#}"));
    }
    Ok(child::exit_code(ended?.0))
}

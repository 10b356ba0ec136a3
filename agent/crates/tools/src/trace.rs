//! `warpwatch trace`: one operation's GPU work, as spans of a distributed trace.

use std::ffi::OsString;
use std::io::Write as _;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use warpwatch_analysis::profile::{Table, TableColumn};
use warpwatch_analysis::trace::{Trace, ids};
use warpwatch_export::otlp;
use warpwatch_model::capture::{Selector, TraceStatus};
use warpwatch_model::control::{FinishRequest, OpenTraceRow, RecordingOpened, TraceRequest};

use crate::child::{self, CORRELATION_VARIABLE, ChildStdout, UserCommand};
use crate::client::{AgentClient, AgentFlags, QUICK_TIMEOUT, SLOW_TIMEOUT};
use crate::flag_values;
use crate::no_match::WaitFlag;
use crate::output::OutputFile;
use crate::progress::{announce_recording, say};
use crate::selector::SelectorFlags;
use crate::signals::CaughtSignals;

const TRACEPARENT: &str = "TRACEPARENT";
/// The trace of `trace run` needs no real timeout, since it expires when `trace run` has exited.
const RUN_TIMEOUT: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(clap::Subcommand)]
pub enum TraceCommand {
    /// Open a trace and print its id
    ///
    /// The trace covers the selected processes, or every process if you select none.
    Start {
        #[command(flatten)]
        operation: OperationFlags,

        #[command(flatten)]
        select: SelectorFlags,

        #[command(flatten)]
        wait: WaitFlag,

        /// Let the trace expire if it is not finished after this long
        #[arg(long, value_name = "TIME", default_value = "1h", value_parser = flag_values::interval)]
        timeout: Duration,

        /// Print the trace's ids and its W3C traceparent as JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        agent: AgentFlags,
    },
    /// Close a trace, export it and print its analysis
    ///
    /// The trace is sent where this command's `OTEL_*` variables say, or else where the agent's
    /// variables say.
    Finish {
        /// Finish the trace with this id, which is what `trace start` printed or the correlation id
        id: String,

        /// Record that the operation ended in this way
        #[arg(long, value_parser = flag_values::one_of(TraceStatus::CHOICES), default_value = "ok")]
        status: TraceStatus,

        #[command(flatten)]
        delivery: DeliveryFlags,
    },
    /// Run a command, and trace it and its descendants
    ///
    /// If the agent cannot be reached, the command runs without a trace.
    Run {
        #[command(flatten)]
        operation: OperationFlags,

        #[command(flatten)]
        delivery: DeliveryFlags,

        /// Run this command
        ///
        /// The command gets the variable TRACEPARENT. Its exit status decides the trace's status,
        /// and warpwatch exits with it too.
        #[arg(last = true, required = true, value_name = "COMMAND")]
        command: Vec<OsString>,
    },
    /// List the open traces
    List {
        /// Print the list as JSON
        #[arg(long)]
        json: bool,

        #[command(flatten)]
        agent: AgentFlags,
    },
}

#[derive(clap::Args)]
pub struct OperationFlags {
    /// Give the operation this name, such as epoch-3
    name: String,

    /// Join the trace with those of other hosts that are given this id [default: a new id]
    ///
    /// The trace id is made from this id, unless the variable TRACEPARENT gives a trace id.
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Add this attribute to the operation's span, such as model=large; can be repeated
    #[arg(long, value_name = "K=V", value_parser = parse_tag)]
    tag: Vec<(String, String)>,
}

#[derive(clap::Args)]
pub struct DeliveryFlags {
    /// Also write the trace to this file, as JSON
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the trace and its analysis as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: AgentFlags,
}

fn parse_tag(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.into(), value.into())).ok_or("expected KEY=VALUE")
}

impl OperationFlags {
    /// Fails if the name, a tag or the correlation id is one that the agent would refuse.
    fn request(&self, select: Selector, timeout: Duration) -> Result<TraceRequest> {
        let mut traceparent = std::env::var(TRACEPARENT).ok().filter(|header| !header.is_empty());
        if traceparent.take_if(|header| ids::parse_traceparent(header).is_none()).is_some() {
            say(format_args!(
                "warning: {TRACEPARENT} is not a valid W3C traceparent, so this is a new trace"
            ));
        }
        let request = TraceRequest {
            name: self.name.clone(),
            select,
            correlation_id: self.correlation_id.clone().or_else(child::inherited_correlation_id),
            traceparent,
            tags: self.tag.iter().cloned().collect(),
            timeout_seconds: Some(timeout.as_secs_f64()),
        };
        request.check().map_err(anyhow::Error::msg)?;
        Ok(request)
    }
}

fn start_trace(agent: &AgentClient, request: &TraceRequest) -> Result<RecordingOpened> {
    // A trace waits for no probes, and `trace run` must not hold its command back for long.
    let opened: RecordingOpened = agent.call("/v1/traces", request, QUICK_TIMEOUT)?;
    let headline = format!("tracing as {}", opened.trace_id.as_deref().unwrap_or_default());
    announce_recording(&opened, &request.select, &headline);
    Ok(opened)
}

impl DeliveryFlags {
    fn create_file(&self) -> Result<Option<OutputFile>> {
        self.output.as_deref().map(OutputFile::create).transpose()
    }
}

/// Closes a trace and delivers it. Closing cannot be undone, so whatever can fail is set up first.
struct TraceFinisher {
    agent: AgentClient,
    file: Option<OutputFile>,
    /// This is `None` if the command has no OTEL_* variables, and the agent exports the trace.
    sender: Option<otlp::Sender>,
    json: bool,
}

impl TraceFinisher {
    fn new(delivery: &DeliveryFlags, file: Option<OutputFile>) -> Result<Self> {
        Ok(Self {
            agent: delivery.agent.control()?,
            file,
            sender: otlp::Settings::from_environment(otlp::TRACES)?
                .map(otlp::Sender::new)
                .transpose()?,
            json: delivery.json,
        })
    }

    fn finish(mut self, id: &str, status: TraceStatus) -> Result<()> {
        let path = format!("/v1/traces/{}/finish", utf8_percent_encode(id, NON_ALPHANUMERIC));
        let request = FinishRequest { status, skip_export: self.sender.is_some() };
        let mut trace: Trace = self.agent.call(&path, &request, SLOW_TIMEOUT)?;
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

/// Returns the exit status of the user's command for `trace run`, and otherwise 0.
pub fn run(command: &TraceCommand) -> Result<u8> {
    match command {
        TraceCommand::Start { operation, select, wait, timeout, json, agent } => {
            let request = operation.request(select.selector(), *timeout)?;
            let agent = agent.control()?;
            wait.check(&agent, &request.select)?;
            let opened = start_trace(&agent, &request)?;
            writeln!(
                std::io::stdout(),
                "{}",
                if *json { serde_json::to_string_pretty(&opened)? } else { opened.id }
            )?;
        }
        TraceCommand::Finish { id, status, delivery } => {
            TraceFinisher::new(delivery, delivery.create_file()?)?.finish(id, *status)?
        }
        TraceCommand::Run { operation, delivery, command } => {
            return run_traced(operation, delivery, command);
        }
        TraceCommand::List { json, agent } => {
            let traces: Vec<OpenTraceRow> =
                serde_json::from_slice(&agent.control()?.get("/v1/traces")?)?;
            let row = |trace: &OpenTraceRow| {
                [trace.id.clone(), trace.correlation_id.clone(), trace.name.clone()]
            };
            let table = Table::new(
                "Open traces",
                ["id", "correlation id", "name"].map(TableColumn::left),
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

/// A mistake on the command line stops this before the command runs. If anything else prevents the
/// trace, the command runs without one, since the job matters more than its trace.
fn run_traced(
    operation: &OperationFlags,
    delivery: &DeliveryFlags,
    words: &[OsString],
) -> Result<u8> {
    let request =
        operation.request(Selector { caller: true, ..Selector::default() }, RUN_TIMEOUT)?;
    let file = delivery.create_file()?;
    let stdout = ChildStdout::for_json_flag(delivery.json);
    let signals = CaughtSignals::catch_for_a_child()?;
    let started = TraceFinisher::new(delivery, file)
        .and_then(|finisher| Ok((start_trace(&finisher.agent, &request)?, finisher)));
    let (opened, finisher) = match started {
        Ok(started) => started,
        Err(error) => {
            // The user may have pressed Ctrl-C while the agent did not answer.
            ensure!(!signals.is_stop_pending(), "interrupted before the command was started");
            say(format_args!("warning: the command runs without a trace: {error:#}"));
            return UserCommand::spawn(words, &[], stdout)?.wait(&signals).map(child::exit_code);
        }
    };
    let variables = [
        (TRACEPARENT, opened.traceparent.as_deref().unwrap_or_default()),
        (CORRELATION_VARIABLE, &opened.correlation_id),
    ];
    let mut was_interrupted = false;
    let ended = UserCommand::spawn(words, &variables, stdout).and_then(|mut child| {
        let status = child.wait(&signals)?;
        was_interrupted = child.was_interrupted;
        Ok(status)
    });
    let status = match &ended {
        Ok(_) if was_interrupted => TraceStatus::Cancelled,
        Ok(status) if status.success() => TraceStatus::Ok,
        _ => TraceStatus::Error,
    };
    // A job that did its work has not failed because its trace could not be delivered.
    if let Err(error) = finisher.finish(&opened.id, status) {
        say(format_args!("warpwatch: {error:#}"));
    }
    Ok(child::exit_code(ended?))
}

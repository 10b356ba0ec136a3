//! `warpwatch profile`: records every call of a job, and says what holds it back.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use warpwatch_model::capture::{Capture, PartTrailer, Selector};
use warpwatch_model::control::{PROFILE_FORMAT, ProfileFormat, ProfileRequest, RecordingOpened};

use crate::child::{self, CORRELATION_VARIABLE, ChildStdout, UserCommand};
use crate::client::{AgentClient, AgentFlags, SLOW_TIMEOUT};
use crate::flag_values;
use crate::no_match::{self, WaitFlag};
use crate::profile_files::{ProfileFiles, write_and_print};
use crate::progress::{self, announce_recording, say};
use crate::selector::SelectorFlags;
use crate::signals::{CaughtSignals, STOP_SIGNALS};

const READ_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum ProfileDetail {
    Memory,
    #[value(alias = "device")]
    Devices,
    Cpu,
    None,
}

#[derive(clap::Args)]
pub struct ProfileFlags {
    #[command(flatten)]
    select: SelectorFlags,

    #[command(flatten)]
    wait: WaitFlag,

    /// Stop after this long, such as 10s [default: at Ctrl-C, or when the process or the command
    /// ends]
    #[arg(long, value_name = "TIME", value_parser = flag_values::interval)]
    duration: Option<Duration>,

    /// Also include the records that applications send with this id [default: a new id]
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// Choose what to record besides launches, copies and waits, with commas between the values
    ///
    /// The value memory records allocations, devices records the GPUs' readings, and cpu records
    /// the use of the CPU.
    #[arg(long, value_enum, value_delimiter = ',', default_value = "memory,devices,cpu")]
    detail: Vec<ProfileDetail>,

    /// Stop after this many events
    ///
    /// A million events take about 200 MB, both in memory and in the file.
    #[arg(long, value_name = "COUNT", default_value = "1000000", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: u64,

    /// Write the timeline to this file [default: warpwatch-TIME.json]
    ///
    /// Perfetto can open the timeline. The analysis is written beside it, in files that end in
    /// .analysis.json and .analysis.html.
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the analysis as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: AgentFlags,

    /// Run this command, and profile it and its descendants
    ///
    /// The command runs as the same user as warpwatch, which exits with the command's exit status.
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["pid", "pod", "container", "job", "unit"])]
    command: Vec<OsString>,
}

/// Returns the exit status of the user's command, or 0 if there is none.
pub fn run(options: &ProfileFlags) -> Result<u8> {
    let has_command = !options.command.is_empty();
    let select = Selector { caller: has_command, ..options.select.selector() };
    ensure!(
        select != Selector::default(),
        "say what to profile: --pid, --pod, --container, --job, --unit or -- COMMAND"
    );
    let stamp = humantime::format_rfc3339_seconds(std::time::SystemTime::now())
        .to_string()
        .replace([':', '-'], "");
    let default = PathBuf::from(format!("warpwatch-{stamp}-{}.json", std::process::id()));
    let agent = options.agent.control()?;
    let files = ProfileFiles::create(options.output.as_ref().unwrap_or(&default))?;
    let waits_for_job = options.wait.check(&agent, &select)?;
    let signals = if has_command {
        CaughtSignals::catch_for_a_child()
    } else {
        CaughtSignals::catch(&STOP_SIGNALS)
    }?;
    let request = ProfileRequest {
        format: ProfileFormat(PROFILE_FORMAT),
        version: env!("CARGO_PKG_VERSION").to_owned(),
        select,
        correlation_id: options.correlation_id.clone().or_else(child::inherited_correlation_id),
        seconds: options.duration.map(|length| length.as_secs_f64()),
        max_events: options.max_events,
        memory: options.detail.contains(&ProfileDetail::Memory),
        devices: options.detail.contains(&ProfileDetail::Devices),
        cpu: options.detail.contains(&ProfileDetail::Cpu),
    };
    let opened: RecordingOpened = agent.call("/v1/profiles", &request, SLOW_TIMEOUT)?;
    announce_recording(
        &opened,
        &request.select,
        "profiling; Ctrl-C stops it and keeps what was captured",
    );

    let mut child = None;
    if has_command {
        let variables = [(CORRELATION_VARIABLE, &*opened.correlation_id)];
        match UserCommand::spawn(
            &options.command,
            &variables,
            ChildStdout::for_json_flag(options.json),
        ) {
            Ok(spawned) => child = Some(spawned),
            Err(error) => {
                let _ = agent.post(&format!("/v1/profiles/{}/stop", opened.id), &());
                return Err(error);
            }
        }
    }
    // With a command the bar is hidden, since it would be drawn over the command's output.
    let length = options.duration.map(|length| length.as_millis() as u64);
    let bar = if has_command { ProgressBar::hidden() } else { progress::bar(length) };
    let capture = fetch_capture(&agent, &opened.id, &signals, &mut child, bar);
    if waits_for_job && capture.info.processes.is_empty() && capture.spans.is_empty() {
        no_match::check_after_waiting(&agent, &request.select)?;
    }
    let reported = write_and_print(capture, Some(files), options.json);
    let Some(mut child) = child else { return reported.map(|()| 0) };
    // A failure to write the profile must not replace the command's exit status.
    if let Err(error) = reported {
        say(format_args!("warpwatch: {error:#}"));
    }
    child.wait(&signals).map(child::exit_code)
}

/// Nothing follows the part if the agent is older than ranges and diagnoses.
fn decode_part(bytes: &[u8]) -> Result<Capture> {
    let (part, rest) = postcard::take_from_bytes(bytes)?;
    let PartTrailer { diagnosis, ranges } = serde_json::from_slice(rest).unwrap_or_default();
    Ok(Capture { diagnosis, ranges, ..part })
}

/// Fetches the parts of the profile until it is over. If the agent goes away, the result has what
/// was fetched until then.
fn fetch_capture(
    agent: &AgentClient,
    id: &str,
    signals: &CaughtSignals,
    child: &mut Option<UserCommand>,
    bar: ProgressBar,
) -> Capture {
    let mut capture = Capture::default();
    let began = Instant::now();
    // This is the time from the start to the agent's last answer.
    let mut answered_ns = 0;
    while !capture.is_over {
        let signal = signals.take();
        if let (Some(child), Some(signal)) = (child.as_mut(), signal) {
            child.forward_signal(signal);
        }
        let should_stop = signal.is_some_and(|signal| STOP_SIGNALS.contains(&signal))
            || child.as_mut().is_some_and(UserCommand::has_ended);
        let action = if should_stop { "stop" } else { "read" };
        let part = agent.post(&format!("/v1/profiles/{id}/{action}"), &());
        match part.and_then(|bytes| decode_part(&bytes)) {
            Ok(part) => capture.append(part),
            Err(error) => {
                capture.is_over = true;
                capture.cut_short = Some(format!("{error:#}"));
                capture.info.end_ns = capture.info.start_ns + answered_ns;
            }
        }
        answered_ns = began.elapsed().as_nanos() as u64;
        bar.set_position(began.elapsed().as_millis() as u64);
        bar.set_message(format!("{} events", capture.spans.len()));
        if !capture.is_over {
            std::thread::sleep(READ_INTERVAL);
        }
    }
    capture
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_is_read_with_or_without_what_follows_it() {
        let decode = |trailer: &str| {
            let part = postcard::to_stdvec(&Capture::default()).unwrap();
            let part = decode_part(&[&part, trailer.as_bytes()].concat()).unwrap();
            (part.diagnosis.is_some(), part.ranges.len())
        };
        let ranges = r#""ranges":[{"pid":1,"tid":1,"name":2,"start_ns":3,"duration_ns":4}]"#;
        assert_eq!(decode(""), (false, 0));
        assert_eq!(decode(r#"{"findings":[],"shared_gpus":[]}"#), (true, 0));
        assert_eq!(decode(&format!("{{{ranges}}}")), (false, 1));
        assert_eq!(decode(&format!(r#"{{"findings":[],{ranges},"later":1}}"#)), (true, 1));
    }
}

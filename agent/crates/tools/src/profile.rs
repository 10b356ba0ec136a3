//! `warpwatch profile`: records every call of a job, and says what holds it back.

use std::ffi::OsString;
use std::io::Write as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use indicatif::ProgressBar;
use warpwatch_analysis::profile::{self, ProfileAnalysis};
use warpwatch_model::capture::{Capture, Selector};
use warpwatch_model::control::{ProfileRequest, RecordingOpened};

use crate::child::{self, CORRELATION_VARIABLE, Child, Interrupts};
use crate::client::{Agent, Connection};
use crate::flag_values;
use crate::output::Output;
use crate::progress::{self, say};
use crate::selector::SelectorFlags;

const READ_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Extra {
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

    /// Stop after this long [default: at Ctrl-C, or when the process or the command ends]
    #[arg(long, value_name = "TIME", value_parser = flag_values::interval)]
    duration: Option<Duration>,

    /// Also takes in the records that carry this id [default: a new one]
    #[arg(long, value_name = "ID")]
    correlation_id: Option<String>,

    /// What to record beside launches, copies and waits: allocations, the GPUs' readings, CPU use
    #[arg(long, value_enum, value_delimiter = ',', default_value = "memory,devices,cpu")]
    detail: Vec<Extra>,

    /// Stop after this many events. A million take about 200 MB, in memory and in the file
    #[arg(long, value_name = "COUNT", default_value = "1000000", value_parser = clap::value_parser!(u64).range(1..))]
    max_events: u64,

    /// The timeline. The analysis goes beside it, as .analysis.json and .analysis.html [default:
    /// warpwatch-TIME.json]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Print the analysis as JSON
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    agent: Connection,

    /// Run this, and profile it and its descendants
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["pid", "pod", "container", "job", "unit"])]
    command: Vec<OsString>,
}

/// The timeline, and the analysis in two forms.
pub struct Files(Output, Option<[Output; 2]>);

impl Files {
    pub fn create(timeline: &Path) -> Result<Self> {
        let main = Output::create(timeline)?;
        let is_json = timeline.extension().is_some_and(|extension| extension == "json");
        let stem = if is_json { timeline.with_extension("") } else { timeline.to_owned() };
        let beside = |extension| Output::create(&stem.with_added_extension(extension));
        let others = main
            .is_regular()
            .then(|| anyhow::Ok([beside("analysis.json")?, beside("analysis.html")?]));
        Ok(Self(main, others.transpose()?))
    }

    /// Each is tried, whatever became of the others, and the largest last.
    fn write(&self, capture: &Capture, analysis: &ProfileAnalysis) -> Result<()> {
        let mut outcomes = Vec::new();
        if let Some([json, html]) = &self.1 {
            outcomes
                .push((json, json.write(|file| Ok(serde_json::to_writer_pretty(file, analysis)?))));
            outcomes.push((
                html,
                html.write(|file| Ok(file.write_all(profile::html(capture, analysis).as_bytes())?)),
            ));
        }
        outcomes.push((&self.0, self.0.write(|file| profile::write_timeline(capture, file))));
        for (file, _) in outcomes.iter().filter(|(_, outcome)| outcome.is_ok()) {
            say(format_args!("wrote {}", file.path.display()));
        }
        outcomes.into_iter().try_for_each(|(_, outcome)| outcome)
    }
}

/// Writes the files first, since the terminal may have gone.
pub fn present(mut capture: Capture, files: Option<&Files>, json: bool) -> Result<()> {
    profile::prepare(&mut capture);
    let analysis = ProfileAnalysis::of(&capture);
    let written = files.map_or(Ok(()), |files| files.write(&capture, &analysis));
    let text = if json {
        serde_json::to_string_pretty(&analysis)? + "\n"
    } else {
        profile::text_report(&analysis)
    };
    written.and(std::io::stdout().write_all(text.as_bytes()).map_err(Into::into))
}

/// Returns the command's exit status, or 0.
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
    let (agent, files) =
        (options.agent.control()?, Files::create(options.output.as_ref().unwrap_or(&default))?);
    let interrupts = if has_command {
        Interrupts::catch_for_a_child()
    } else {
        Interrupts::catch(&child::STOPS)
    }?;
    let order = ProfileRequest {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        select,
        correlation_id: options.correlation_id.clone().or_else(child::inherited_correlation_id),
        seconds: options.duration.map(|length| length.as_secs_f64()),
        max_events: options.max_events,
        memory: options.detail.contains(&Extra::Memory),
        devices: options.detail.contains(&Extra::Devices),
        cpu: options.detail.contains(&Extra::Cpu),
    };
    let opened: RecordingOpened = agent.call("/v1/profiles", &order)?;
    announce(&opened, has_command, "profiling; Ctrl-C stops it and keeps what was captured");

    let spawn = || {
        Child::spawn(
            &options.command,
            &[(CORRELATION_VARIABLE, &opened.correlation_id)],
            options.json,
        )
    };
    let give_up = |_: &_| drop(agent.post(&format!("/v1/profiles/{}/stop", opened.id), &()));
    let mut child = has_command.then(spawn).transpose().inspect_err(give_up)?;
    // A bar would be drawn over the command's own output.
    let length = options.duration.map(|length| length.as_millis() as u64);
    let bar = if has_command { ProgressBar::hidden() } else { progress::bar(length) };
    let capture = collect(&agent, &opened.id, &interrupts, &mut child, bar);
    let presented = present(capture, Some(&files), options.json);
    let Some(mut child) = child else { return presented.map(|()| 0) };
    // The job's status is the one that counts.
    presented.unwrap_or_else(|error| say(format_args!("warpwatch: {error:#}")));
    child.wait(&interrupts).map(child::exit_code)
}

pub fn announce(opened: &RecordingOpened, has_command: bool, what: &str) {
    opened.caveats.iter().for_each(|caveat| say(format_args!("warning: {caveat}")));
    if opened.processes == 0 && !has_command {
        say("note: no process that matches has called the driver yet");
    }
    say(format_args!("{what} (correlation id {})", opened.correlation_id));
}

fn collect(
    agent: &Agent,
    id: &str,
    interrupts: &Interrupts,
    child: &mut Option<Child>,
    bar: ProgressBar,
) -> Capture {
    let (mut capture, began, mut heard_ns) = (Capture::default(), Instant::now(), 0);
    while !capture.is_over {
        let signal = interrupts.take();
        child.as_mut().zip(signal).into_iter().for_each(|(child, signal)| child.pass_on(signal));
        let action = if signal.is_some_and(|signal| child::STOPS.contains(&signal))
            || child.as_mut().is_some_and(Child::has_ended)
        {
            "stop"
        } else {
            "read"
        };
        let part = agent.post(&format!("/v1/profiles/{id}/{action}"), &());
        match part.and_then(|bytes| Ok(postcard::from_bytes(&bytes)?)) {
            Ok(part) => capture.append(part),
            Err(error) => {
                (capture.is_over, capture.cut_short) = (true, Some(format!("{error:#}")));
                capture.info.end_ns = capture.info.start_ns + heard_ns;
            }
        }
        heard_ns = began.elapsed().as_nanos() as u64;
        bar.set_position(began.elapsed().as_millis() as u64);
        bar.set_message(format!("{} events", capture.spans.len()));
        std::thread::sleep(if capture.is_over { Duration::ZERO } else { READ_INTERVAL });
    }
    capture
}
